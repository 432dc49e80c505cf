//! The observation of this computer, for the team that is run from here or for one that has it as a host.

use std::collections::BTreeMap;
use std::time::Duration;

use super::facts::LocalFacts;
use crate::agents::transcript::recap::recap_of;
use crate::assess::{KnownAgents, assess, known_text};
use crate::base::error::{Error, Result};
use crate::base::git;
use crate::base::names::{AgentName, PaneId};
use crate::base::os_text::StoredPath;
use crate::base::time::{self, Time};
use crate::machine::calls::{Observe, ObservedHere, ObservedHost};
use crate::machine::context::TeamContext;
use crate::machine::hosts::HostCall;
use crate::model::dialog::Dialog;
use crate::model::kind::Program;
use crate::model::message::USER;
use crate::model::pane::{Depth, Listing};
use crate::model::record::History;
use crate::model::secrets::Secrets;
use crate::model::snapshot::{Detail, ObservedAgent};
use crate::model::team::Team;
use crate::model::team_info::TeamInfo;
use crate::model::transcript::Event;
use crate::store::environment::Environments;
use crate::store::{HostNote, TeamInfoFile};
use crate::sys::process::ProcessIdExt;
use crate::sys::tmux::Tmux;
use crate::sys::{process, sweep};

const MESSAGES_AT_ONCE: u32 = 500;

pub fn observe(
    ctx: &TeamContext,
    team: &Team,
    listing: Option<Listing>,
    known: &KnownAgents,
    is_detailed: bool,
) -> Result<ObservedHere> {
    // No screen may be older than the time that it is judged at.
    let now = Time::now();
    let mut listing = listing.map_or_else(|| list_with_screens(ctx, known), Ok)?;
    let facts = LocalFacts { tmux: &ctx.tmux, server: listing.server, dir: &ctx.dir };
    let mut observation = assess(&ctx.info, team, &mut listing, known, &facts, now)?;
    observation.tmux_state.socket = StoredPath(ctx.tmux.socket.clone());
    for observed in observation.all_mut() {
        if let Some(reason) = &mut observed.hook_refusal {
            *reason = ctx.dir.secrets_or_own().redact(reason).into();
        }
        if is_detailed && (observed.pane.is_some() || !observed.history.record.is_retired()) {
            observed.detail = Some(Detail { recap: recap_of(observed), branch: branch(ctx, team, observed) });
        }
    }
    let helpers = match &observation.tmux_state.session {
        Some(session) if !team.sweep.is_empty() => sweep::helpers(&ctx.tmux, &listing, session.id, &team.sweep)?,
        _ => Vec::new(),
    };
    Ok(ObservedHere { now, observation, helpers })
}

/// The panes, with the screens that an observation of these agents is likely to need.
fn list_with_screens(ctx: &TeamContext, known: &KnownAgents) -> Result<Listing> {
    let screen = |History { record, .. }: &History| {
        let launch = record
            .launch
            .as_ref()
            .filter(|launch| launch.ended.is_none() && !record.is_retired() && !record.is_stopped())?;
        let depth = if Program::named(launch.kind.as_ref()?).is_some() { Depth::InputBox } else { Depth::Screen };
        Some((PaneId(launch.pane?), depth))
    };
    let listing = ctx.tmux.list_with_screens(&known.histories.values().filter_map(screen).collect::<Vec<_>>())?;
    checked(&ctx.tmux, listing, Some(&ctx.info))
}

pub fn list_panes(tmux: &Tmux, info: Option<&TeamInfo>) -> Result<Listing> {
    checked(tmux, tmux.list()?, info)
}

fn branch(ctx: &TeamContext, team: &Team, observed: &ObservedAgent) -> Option<String> {
    let declared = || {
        let spec = observed.launch()?.spec.as_ref()?;
        Some(crate::worktree::folder_of(&ctx.dir, team, spec, &std::env::home_dir().unwrap_or_default()))
    };
    let running =
        if observed.is_running() { observed.pane.as_ref().and_then(|pane| process::cwd(pane.pid)) } else { None };
    git::checkout(&running.or_else(declared)?).branch
}

impl HostCall for Observe {
    const NAME: &'static str = "look";
    type Reply = ObservedHost;

    fn run(self, ctx: &mut TeamContext, team: &Team) -> Result<ObservedHost> {
        time::set_offset(self.note.offset);
        let mut observation = observe(ctx, team, None, &self.known, self.is_detailed)?.observation;
        observation.tmux_state.knows_team =
            TeamInfo::read(&ctx.dir)?.is_some() || !observation.tmux_state.windows.is_empty();
        observation.tmux_state.queries = super::queries::waiting(&ctx.dir);
        let secrets = Environments::own().secrets();
        observation.all_mut().for_each(|observed| pack(observed, &self.known, &secrets));

        // The host remembers too what has been taken, so that a lost ledger brings no message twice.
        let stored = ctx.ledger.host_note(USER)?;
        let taken = [stored.taken, self.note.taken].into_iter().filter(|(began, _)| *began == ctx.info.began).max();
        let taken = taken.unwrap_or((ctx.info.began, 0));
        if !self.is_dry && ctx.ledger.generation()?.is_some() {
            if taken != stored.taken {
                ctx.ledger.store_host_note(USER, &HostNote { taken, ..stored })?;
                ctx.ledger.forget_fetched(if stored.taken.0 == taken.0 { stored.taken.1 } else { 0 }, taken.1)?;
            }
            keep_roster(ctx, team, &self.known)?;
        }
        let (end, messages) = (ctx.ledger.last_message()?, ctx.ledger.messages_to_forward(taken.1, MESSAGES_AT_ONCE)?);
        Ok(ObservedHost {
            observation,
            began: ctx.info.began,
            has_more: messages.last().is_some_and(|last| last.id < end),
            messages,
        })
    }
}

/// Leaves out the texts that the other end has or does not need, and the secrets that only this end knows.
fn pack(observed: &mut ObservedAgent, known: &KnownAgents, secrets: &Secrets) {
    observed
        .history
        .deliveries
        .iter_mut()
        .filter(|delivery| known_text(known, &observed.name, delivery).is_some())
        .for_each(|delivery| delivery.text.clear());
    let is_detailed = observed.detail.is_some();
    if let Some(Event::Ended(answer)) =
        observed.last_entry.as_mut().map(|entry| &mut entry.event).filter(|_| is_detailed)
    {
        *answer = secrets.redact(answer).into();
    } else if let Some(
        Event::Prompt(text)
        | Event::Said(text)
        | Event::Ended(text)
        | Event::Error(text, _)
        | Event::ToolCall { said: text, .. },
    ) = observed.last_entry.as_mut().map(|entry| &mut entry.event)
    {
        text.clear();
    }
    let texts = [
        observed.screen.as_mut().map(|screen| &mut screen.text),
        observed.refusal.as_mut().map(|refusal| &mut refusal.message),
        observed.detail.as_mut().and_then(|detail| detail.recap.preview.as_mut()),
    ];
    let asked = observed.dialog.iter_mut().flat_map(|Dialog { text, note, choices, .. }| {
        choices.iter_mut().map(|choice| &mut choice.label).chain([text]).chain(note)
    });
    texts.into_iter().flatten().chain(asked).for_each(|text| *text = secrets.redact_screen(text).into());
}

/// `send` and `done` on the host must know who is in the team, and which launch is whose, with no link.
fn keep_roster(ctx: &mut TeamContext, team: &Team, known: &KnownAgents) -> Result<()> {
    if !team.agents.is_empty() && ctx.ledger.generation()?.is_some_and(|stored| *stored.team != *team) {
        ctx.ledger.store_generation(team.clone().into())?;
    }
    let launches = |histories: &BTreeMap<AgentName, History>| -> Vec<_> {
        histories
            .iter()
            .map(|(name, history)| {
                (name.clone(), history.record.launch.as_ref().map(|launch| (launch.id.clone(), launch.process)))
            })
            .collect()
    };
    if launches(&ctx.ledger.histories()?) == launches(&known.histories) {
        return Ok(());
    }
    let records: BTreeMap<AgentName, History> = known
        .histories
        .iter()
        .map(|(name, history)| (name.clone(), History { record: history.record.clone(), deliveries: Vec::new() }))
        .collect();
    ctx.ledger.together(|| ctx.ledger.forget_agents().and_then(|()| ctx.ledger.save(&records)))
}

/// A cleaner of /tmp can remove the socket of a server that still runs. Its agents are then unknown, not absent.
fn checked(tmux: &Tmux, listing: Listing, info: Option<&TeamInfo>) -> Result<Listing> {
    let other = info
        .filter(|info| *info.socket == tmux.socket)
        .and_then(|info| info.server)
        .filter(|server| Some(server.pid) != listing.server);
    let Some(server) = other else { return Ok(listing) };
    // A server that was told to exit closes its socket a moment before it ends.
    for _ in 0..100 {
        if !server.is_alive() {
            return Ok(listing);
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    Err(Error::failed(format!(
        "the team's tmux server (pid {}) still runs, but its socket {} is gone",
        server.pid,
        tmux.socket.display()
    ))
    .hint(format!("`kill -USR1 {}` makes it create the socket again", server.pid)))
}
