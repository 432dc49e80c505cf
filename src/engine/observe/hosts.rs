//! The observation of a host, which also fetches what its agents have said.

use std::collections::BTreeMap;
use std::time::Instant;

use serde::{Deserialize, Serialize};

use super::{ObserveOptions, STALE};
use crate::assess::{KnownAgents, Observation, sight};
use crate::base::error::{Error, Result};
use crate::base::names::{AgentName, HostName};
use crate::base::time::{self, Time};
use crate::events::add_and_announce;
use crate::machine::context::TeamContext;
use crate::machine::hosts::protocol::FencingToken;
use crate::machine::hosts::{self, HostCall};
use crate::model::message::{Message, NewMessage, USER};
use crate::model::record::{Delivery, History};
use crate::model::secrets::without_secrets;
use crate::model::snapshot::{ObservedAgent, Presence};
use crate::model::team::Team;
use crate::model::team_info::TeamInfo;
use crate::model::transcript::Event;
use crate::store::HostNote;
use crate::store::environment::Environments;

/// A smaller change of a clock's offset is the link's delay. Following it would make old times move.
const CLOCK_SLACK: u64 = 1000;
const MESSAGES_AT_ONCE: u32 = 500;

#[derive(Serialize, Deserialize)]
pub struct Observe {
    known: KnownAgents,
    note: HostNote,
    is_detailed: bool,
    is_dry: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Observed {
    observation: Observation,
    /// When the team's part there began. Its messages are numbered from then.
    began: Time,
    messages: Vec<Message>,
    has_more: bool,
}

impl HostCall for Observe {
    const NAME: &'static str = "look";
    type Reply = Observed;

    fn run(self, ctx: &mut TeamContext, team: &Team) -> Result<Observed> {
        time::set_offset(self.note.offset);
        let (now, mut listing) = (Time::now(), ctx.list_for(self.known.histories.values())?);
        let mut observation = sight(ctx, team, &mut listing, &self.known, now, self.is_detailed)?;
        observation.tmux_state.knows_team =
            TeamInfo::read(&ctx.dir)?.is_some() || !observation.tmux_state.windows.is_empty();
        let secrets = Environments::own().secret_values();
        observation.all_mut().for_each(|observed| pack(observed, &self.known, &secrets));

        // The host remembers too what has been taken, so that a lost ledger brings no message twice.
        let stored = ctx.ledger.host_note(USER)?;
        let taken = [stored.taken, self.note.taken].into_iter().filter(|(began, _)| *began == ctx.info.began).max();
        let taken = taken.unwrap_or((ctx.info.began, 0));
        if !self.is_dry && ctx.ledger.generation()?.is_some() {
            if taken != stored.taken {
                ctx.ledger.store_host_note(USER, &HostNote { taken, ..stored })?;
            }
            keep_roster(ctx, team, &self.known)?;
        }
        let (end, messages) = (ctx.ledger.last_message()?, ctx.ledger.messages(taken.1, MESSAGES_AT_ONCE)?);
        Ok(Observed {
            observation,
            began: ctx.info.began,
            has_more: messages.last().is_some_and(|last| last.id < end),
            messages,
        })
    }
}

/// Leaves out the texts that the other end has or does not need, and the secrets that only this end knows.
fn pack(observed: &mut ObservedAgent, known: &KnownAgents, secrets: &[String]) {
    observed
        .history
        .deliveries
        .iter_mut()
        .filter(|delivery| known_text(known, &observed.name, delivery).is_some())
        .for_each(|delivery| delivery.text.clear());
    if let Some(
        Event::Prompt(text)
        | Event::Said(text)
        | Event::Ended(text)
        | Event::Error(text)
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
    texts.into_iter().flatten().for_each(|text| *text = without_secrets(text, secrets));
}

fn known_text<'a>(known: &'a KnownAgents, name: &AgentName, delivery: &Delivery) -> Option<&'a String> {
    known.histories.get(name)?.deliveries.iter().find(|own| own.token == delivery.token).map(|own| &own.text)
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

/// Each host's agents, and why they are unknown if they are.
type Observations = BTreeMap<HostName, (Observation, Option<Error>)>;

/// Looks at all the team's hosts at once, and again until it has all that their agents had said.
pub fn look(
    ctx: &TeamContext,
    team: &Team,
    known: &BTreeMap<HostName, KnownAgents>,
    observe_options: &ObserveOptions,
) -> Result<Observations> {
    let mut may_be_stale = true;
    loop {
        let (started, mut has_more) = (Instant::now(), false);
        let observations = look_once(ctx, team, known, observe_options, &mut has_more)?;
        // A host that took long to fail has made the others' screens old. The next time it fails at once.
        let is_stale = started.elapsed() > STALE && observations.values().any(|(_, fault)| fault.is_some());
        if !(has_more || (is_stale && std::mem::take(&mut may_be_stale))) {
            return Ok(observations);
        }
    }
}

fn look_once(
    ctx: &TeamContext,
    team: &Team,
    known: &BTreeMap<HostName, KnownAgents>,
    observe_options: &ObserveOptions,
    any_has_more: &mut bool,
) -> Result<Observations> {
    let (mut calls, mut notes) = (BTreeMap::new(), BTreeMap::new());
    for (name, known) in
        known.iter().filter(|(name, _)| observe_options.only.as_ref().is_none_or(|only| only.contains(*name)))
    {
        let stored = ctx.ledger.host_note(name)?;
        let measured = ctx.info.hosts.get(name).and_then(|host_info| hosts::clock_offset(name, &host_info.host));
        let note = HostNote {
            offset: measured.filter(|offset| offset.abs_diff(stored.offset) > CLOCK_SLACK).unwrap_or(stored.offset),
            ..stored
        };
        let look = Observe {
            known: known.clone(),
            note,
            is_detailed: observe_options.is_detailed || team.has_listeners(),
            is_dry: observe_options.is_dry,
        };
        calls.insert(name.clone(), (look, FencingToken::default()));
        notes.insert(name, (stored, note));
    }
    let (mut replies, ()) = hosts::dispatch(&ctx.info, team, calls, || ());
    let of_host = |(name, known): (&HostName, &KnownAgents)| {
        let (Observed { mut observation, began, messages, has_more }, fencing_token) = match replies.remove(name) {
            Some(Ok(reply)) => reply,
            failure => {
                let fault = failure
                    .and_then(Result::err)
                    .unwrap_or_else(|| Error::failed(format!("host {name} was not asked")));
                return Ok((name.clone(), (unknown(team, name, known), Some(fault))));
            }
        };
        observation.tmux_state.fencing_token = fencing_token;
        for observed in observation.all_mut() {
            observed.resolve_kind();
            for delivery in &mut observed.history.deliveries {
                known_text(known, &observed.name, delivery).into_iter().for_each(|text| delivery.text.clone_from(text));
            }
        }
        let (stored, note) = notes[name];
        let note = HostNote { taken: messages.last().map_or(note.taken, |last| (began, last.id)), ..note };
        if !observe_options.is_dry && note != stored {
            ctx.ledger.together(|| {
                messages.iter().try_for_each(|message| {
                    take_in(ctx, team, format!("{name}/{}/{}", began.0, message.id), message)
                })?;
                ctx.ledger.store_host_note(name, &note)
            })?;
            *any_has_more |= has_more && ctx.ledger.host_note(name)? != stored;
        }
        Ok((name.clone(), (observation, None)))
    };
    known.iter().map(of_host).collect()
}

/// By its key it is stored once, however often and by whomever it is fetched.
fn take_in(ctx: &TeamContext, team: &Team, key: String, message: &Message) -> Result<()> {
    let Message { from, to, sort, text, .. } = message;
    let recipients: Vec<AgentName> = message.recipients.iter().map(|(name, _)| name.clone()).collect();
    add_and_announce(ctx, team, &NewMessage { from, to, recipients: &recipients, sort: *sort, text, key: Some(key) })
        .map(drop)
}

fn unknown(team: &Team, host: &HostName, known: &KnownAgents) -> Observation {
    let declared = team.agents.iter().filter(|(_, agent)| agent.spec.host.as_ref() == Some(host));
    let declared = declared.map(|(name, _)| (name.clone(), History::default()));
    let observed = |(name, history): (AgentName, History)| {
        let mut observed = ObservedAgent { presence: Presence::Unknown, ..ObservedAgent::new(name.clone(), history) };
        observed.resolve_kind();
        (name, observed)
    };
    Observation { agents: declared.chain(known.histories.clone()).map(observed).collect(), ..Observation::default() }
}
