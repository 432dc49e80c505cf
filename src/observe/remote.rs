//! The observation of a host, which also fetches what its agents have said.

use std::collections::BTreeMap;
use std::time::Instant;

use serde::{Deserialize, Serialize};

use super::machine::{Known, Sighting, sight};
use super::{Gaze, Life, STALE, Seen};
use crate::base::error::{Error, Result};
use crate::base::names::{AgentName, HostName};
use crate::base::time::{self, Time};
use crate::hosts::{self, Errand, protocol::Ticket};
use crate::site::Site;
use crate::state::environment::{Environments, without_secrets};
use crate::state::mail::{Letter, Message, USER};
use crate::state::record::{Delivery, History};
use crate::state::{Card, HostNote};
use crate::team::Team;
use crate::transcript::Event;
use crate::webhooks::post_and_announce;

/// A smaller change of a clock's offset is the link's delay. Following it would make old times move.
const CLOCK_SLACK: u64 = 1000;
const MESSAGES_AT_ONCE: u32 = 500;

#[derive(Serialize, Deserialize)]
pub struct Look {
    known: Known,
    note: HostNote,
    is_detailed: bool,
    is_dry: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Findings {
    sighting: Sighting,
    /// When the team's part there began. Its messages are numbered from then.
    began: Time,
    messages: Vec<Message>,
    has_more: bool,
}

impl Errand for Look {
    const NAME: &'static str = "look";
    type Reply = Findings;

    fn run(self, site: &mut Site, team: &Team) -> Result<Findings> {
        time::set_offset(self.note.offset);
        let (now, mut listing) = (Time::now(), site.list_for(self.known.histories.values())?);
        let mut sighting = sight(site, team, &mut listing, &self.known, now, self.is_detailed)?;
        sighting.ground.knows_team = Card::read(&site.dir)?.is_some() || !sighting.ground.windows.is_empty();
        let secrets = Environments::own().secret_values();
        sighting.all_mut().for_each(|seen| pack(seen, &self.known, &secrets));

        // The host remembers too what has been taken, so that a lost ledger brings no message twice.
        let stored = site.ledger.host_note(USER)?;
        let taken = [stored.taken, self.note.taken].into_iter().filter(|(began, _)| *began == site.card.began).max();
        let taken = taken.unwrap_or((site.card.began, 0));
        if !self.is_dry && site.ledger.generation()?.is_some() {
            if taken != stored.taken {
                site.ledger.store_host_note(USER, &HostNote { taken, ..stored })?;
            }
            keep_roster(site, team, &self.known)?;
        }
        let (end, messages) = (site.ledger.last_message()?, site.ledger.messages(taken.1, MESSAGES_AT_ONCE)?);
        Ok(Findings {
            sighting,
            began: site.card.began,
            has_more: messages.last().is_some_and(|last| last.id < end),
            messages,
        })
    }
}

/// Leaves out the texts that the other end has or does not need, and the secrets that only this end knows.
fn pack(seen: &mut Seen, known: &Known, secrets: &[String]) {
    seen.history
        .deliveries
        .iter_mut()
        .filter(|delivery| known_text(known, &seen.name, delivery).is_some())
        .for_each(|delivery| delivery.text.clear());
    if let Some(
        Event::Prompt(text)
        | Event::Said(text)
        | Event::Ended(text)
        | Event::Error(text)
        | Event::ToolCall { said: text, .. },
    ) = seen.last_entry.as_mut().map(|entry| &mut entry.event)
    {
        text.clear();
    }
    let texts = [
        seen.screen.as_mut().map(|screen| &mut screen.text),
        seen.refusal.as_mut().map(|refusal| &mut refusal.message),
        seen.detail.as_mut().and_then(|detail| detail.recap.preview.as_mut()),
    ];
    texts.into_iter().flatten().for_each(|text| *text = without_secrets(text, secrets));
}

fn known_text<'a>(known: &'a Known, name: &AgentName, delivery: &Delivery) -> Option<&'a String> {
    known.histories.get(name)?.deliveries.iter().find(|own| own.token == delivery.token).map(|own| &own.text)
}

/// `send` and `done` on the host must know who is in the team, and which launch is whose, with no link.
fn keep_roster(site: &mut Site, team: &Team, known: &Known) -> Result<()> {
    if !team.agents.is_empty() && site.ledger.generation()?.is_some_and(|stored| *stored.team != *team) {
        site.ledger.store_generation(team.clone().into())?;
    }
    let launches = |histories: &BTreeMap<AgentName, History>| -> Vec<_> {
        histories
            .iter()
            .map(|(name, history)| {
                (name.clone(), history.record.launch.as_ref().map(|launch| (launch.id.clone(), launch.process)))
            })
            .collect()
    };
    if launches(&site.ledger.histories()?) == launches(&known.histories) {
        return Ok(());
    }
    let records: BTreeMap<AgentName, History> = known
        .histories
        .iter()
        .map(|(name, history)| (name.clone(), History { record: history.record.clone(), deliveries: Vec::new() }))
        .collect();
    site.ledger.together(|| site.ledger.forget_agents().and_then(|()| site.ledger.save(&records)))
}

/// Each host's agents, and why they are unknown if they are.
type Sightings = BTreeMap<HostName, (Sighting, Option<Error>)>;

/// Looks at all the team's hosts at once, and again until it has all that their agents had said.
pub fn look(site: &Site, team: &Team, known: &BTreeMap<HostName, Known>, gaze: &Gaze) -> Result<Sightings> {
    let mut may_be_stale = true;
    loop {
        let (started, mut has_more) = (Instant::now(), false);
        let sightings = look_once(site, team, known, gaze, &mut has_more)?;
        // A host that took long to fail has made the others' screens old. The next time it fails at once.
        let is_stale = started.elapsed() > STALE && sightings.values().any(|(_, fault)| fault.is_some());
        if !(has_more || (is_stale && std::mem::take(&mut may_be_stale))) {
            return Ok(sightings);
        }
    }
}

fn look_once(
    site: &Site,
    team: &Team,
    known: &BTreeMap<HostName, Known>,
    gaze: &Gaze,
    any_has_more: &mut bool,
) -> Result<Sightings> {
    let (mut errands, mut notes) = (BTreeMap::new(), BTreeMap::new());
    for (name, known) in known.iter().filter(|(name, _)| gaze.only.as_ref().is_none_or(|only| only.contains(*name))) {
        let stored = site.ledger.host_note(name)?;
        let measured = site.card.hosts.get(name).and_then(|outpost| hosts::clock_offset(name, &outpost.host));
        let note = HostNote {
            offset: measured.filter(|offset| offset.abs_diff(stored.offset) > CLOCK_SLACK).unwrap_or(stored.offset),
            ..stored
        };
        let look = Look {
            known: known.clone(),
            note,
            is_detailed: gaze.is_detailed || team.has_listeners(),
            is_dry: gaze.is_dry,
        };
        errands.insert(name.clone(), (look, Ticket::default()));
        notes.insert(name, (stored, note));
    }
    let (mut replies, ()) = hosts::dispatch(&site.card, team, errands, || ());
    let of_host = |(name, known): (&HostName, &Known)| {
        let (Findings { mut sighting, began, messages, has_more }, ticket) = match replies.remove(name) {
            Some(Ok(reply)) => reply,
            failure => {
                let fault = failure
                    .and_then(Result::err)
                    .unwrap_or_else(|| Error::failed(format!("host {name} was not asked")));
                return Ok((name.clone(), (unknown(team, name, known), Some(fault))));
            }
        };
        sighting.ground.ticket = ticket;
        for seen in sighting.all_mut() {
            seen.resolve_kind();
            for delivery in &mut seen.history.deliveries {
                known_text(known, &seen.name, delivery).into_iter().for_each(|text| delivery.text.clone_from(text));
            }
        }
        let (stored, note) = notes[name];
        let note = HostNote { taken: messages.last().map_or(note.taken, |last| (began, last.id)), ..note };
        if !gaze.is_dry && note != stored {
            site.ledger.together(|| {
                messages.iter().try_for_each(|message| {
                    take_in(site, team, format!("{name}/{}/{}", began.0, message.id), message)
                })?;
                site.ledger.store_host_note(name, &note)
            })?;
            *any_has_more |= has_more && site.ledger.host_note(name)? != stored;
        }
        Ok((name.clone(), (sighting, None)))
    };
    known.iter().map(of_host).collect()
}

/// By its key it is stored once, however often and by whomever it is fetched.
fn take_in(site: &Site, team: &Team, key: String, message: &Message) -> Result<()> {
    let Message { from, to, sort, text, .. } = message;
    let recipients: Vec<AgentName> = message.recipients.iter().map(|(name, _)| name.clone()).collect();
    post_and_announce(site, team, &Letter { from, to, recipients: &recipients, sort: *sort, text, key: Some(key) })
        .map(drop)
}

fn unknown(team: &Team, host: &HostName, known: &Known) -> Sighting {
    let declared = team.agents.iter().filter(|(_, agent)| agent.spec.host.as_ref() == Some(host));
    let declared = declared.map(|(name, _)| (name.clone(), History::default()));
    let seen = |(name, history): (AgentName, History)| {
        let mut seen = Seen { life: Life::Unknown, ..Seen::new(name.clone(), history) };
        seen.resolve_kind();
        (name, seen)
    };
    Sighting { agents: declared.chain(known.histories.clone()).map(seen).collect(), ..Sighting::default() }
}
