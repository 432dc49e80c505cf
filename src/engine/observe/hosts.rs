//! Observes the team's hosts, and stores what their agents have said.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::STALE;
use crate::assess::{KnownAgents, Observation, known_text};
use crate::base::error::{Error, Result};
use crate::base::names::{AgentName, HostName};
use crate::base::time::Time;
use crate::events::add_and_announce;
use crate::machine::calls::{Observe, ObservedHost};
use crate::machine::context::TeamContext;
use crate::model::fencing::FencingToken;
use crate::model::message::{Manner, Message, NewMessage};
use crate::model::record::History;
use crate::model::snapshot::{ObserveOptions, ObservedAgent, Presence};
use crate::model::team::Team;
use crate::store::HostNote;

/// A smaller change of a clock's offset is the link's delay. Following it would make old times move.
const CLOCK_SLACK: u64 = 1000;

/// Each host's agents, and why they are unknown if they are.
type Observations = BTreeMap<HostName, (Observation, Option<Error>)>;

/// An observation of the hosts from before the team's lock was taken.
pub struct Early {
    team: Arc<Team>,
    known: BTreeMap<HostName, KnownAgents>,
    at: Time,
    observations: Observations,
}

impl Early {
    /// The observation, if it is recent and nobody has changed the records that it used.
    pub(super) fn if_current(
        self,
        team: &Team,
        known: &BTreeMap<HostName, KnownAgents>,
        now: Time,
    ) -> Option<Observations> {
        (std::ptr::eq(&*self.team, team) && self.known == *known && now.since(self.at) < STALE)
            .then_some(self.observations)
    }
}

/// Even if the result is not used, a host that has failed here fails at once under the lock.
pub fn observe_early(ctx: &mut TeamContext, team: &Arc<Team>, options: &ObserveOptions) -> Option<Early> {
    if ctx.info.hosts.is_empty() {
        return None;
    }
    let known = super::Records::read(ctx, team, false).ok()?.on_hosts;
    let observations = observe(ctx, team, &known, options).ok()?;
    Some(Early { team: team.clone(), known, at: ctx.now(), observations })
}

/// Observes all the team's hosts at once, and again until it has all that their agents had said.
pub(super) fn observe(
    ctx: &mut TeamContext,
    team: &Team,
    known: &BTreeMap<HostName, KnownAgents>,
    options: &ObserveOptions,
) -> Result<Observations> {
    let mut may_be_stale = true;
    loop {
        let (started, mut has_more) = (ctx.now(), false);
        let observations = observe_once(ctx, team, known, options, &mut has_more)?;
        // A host that took long to fail has made the others' screens old. The next time it fails at once.
        let is_stale = ctx.now().since(started) > STALE && observations.values().any(|(_, fault)| fault.is_some());
        if !(has_more || (is_stale && std::mem::take(&mut may_be_stale))) {
            return Ok(observations);
        }
    }
}

fn observe_once(
    ctx: &mut TeamContext,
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
        let measured = measured_offset(ctx, name);
        let note = HostNote {
            offset: measured.filter(|offset| offset.abs_diff(stored.offset) > CLOCK_SLACK).unwrap_or(stored.offset),
            ..stored
        };
        let look = Observe {
            known: known.clone(),
            note,
            is_detailed: observe_options.is_detailed
                || team.has_listeners()
                || team.agents.values().any(|agent| !agent.fallbacks.is_empty()),
            is_dry: observe_options.is_dry,
        };
        calls.insert(Some(name.clone()), (look, FencingToken::default()));
        notes.insert(name, (stored, note));
    }
    let mut replies = ctx.machine.observe_hosts(ctx, team, calls);
    let of_host = |(name, known): (&HostName, &KnownAgents)| {
        let (ObservedHost { mut observation, began, messages, has_more }, fencing_token) =
            match replies.remove(&Some(name.clone())) {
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
                if let Some(text) = known_text(known, &observed.name, delivery) {
                    delivery.text.clone_from(text);
                }
            }
        }
        let (stored, note) = notes[name];
        // By the larger offset, a `done` never seems to come before the prompt that it answers.
        let offset = measured_offset(ctx, name).map_or(note.offset, |measured| measured.max(note.offset));
        let note = HostNote { taken: messages.last().map_or(note.taken, |last| (began, last.id)), ..note };
        if !observe_options.is_dry && note != stored {
            ctx.ledger.together(|| {
                messages.iter().try_for_each(|message| {
                    take_in(ctx, team, format!("{name}/{}/{}", began.0, message.id), message, offset)
                })?;
                ctx.ledger.store_host_note(name, &note)
            })?;
            *any_has_more |= has_more && ctx.ledger.host_note(name)? != stored;
        }
        Ok((name.clone(), (observation, None)))
    };
    known.iter().map(of_host).collect()
}

/// What must be added to the host's times to get this computer's, if a link to it is open.
fn measured_offset(ctx: &TeamContext, host: &HostName) -> Option<i64> {
    ctx.machine.clock_offset(host, &ctx.info.hosts.get(host)?.host)
}

/// By its key it is stored once, however often and by whomever it is fetched. It keeps the time at which it was sent,
/// since a `done` does not cover a turn that began while the link was cut.
fn take_in(ctx: &TeamContext, team: &Team, key: String, message: &Message<String>, offset: i64) -> Result<()> {
    let Message { from, to, sort, text, time, .. } = message;
    let sent_at = Some(Time(time.0.saturating_add(offset)).max(ctx.info.began).min(ctx.now()));
    let recipients: Vec<AgentName> = message.recipients.iter().map(|(name, _)| name.clone()).collect();
    add_and_announce(
        ctx,
        team,
        &NewMessage {
            from,
            to,
            recipients: &recipients,
            sort: *sort,
            text,
            key: Some(key),
            sent_at,
            manner: Manner::Plain,
        },
    )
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
