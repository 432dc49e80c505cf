//! Carries out the part of a plan that is due. It decides nothing.
//!
//! Each step stores its intents, gives every machine one errand, and stores what came of those.

mod keys;
mod launch;
mod notify;
mod phase;
mod stop;
mod watchdog;

use std::collections::BTreeMap;

use crate::base::error::{Class, Error, Result};
use crate::base::names::{AgentName, HostName, Location};
use crate::base::os_text::encode;
use crate::base::time::Time;
use crate::machine::context::TeamContext;
use crate::machine::hosts::{self, HostCall};
use crate::model::mark;
use crate::model::record::{History, Record, Stage};
use crate::model::snapshot::{ObservedAgent, Presence, Snapshot, mark_for};
use crate::model::team::{Occasion, Team};
use crate::model::team_info::TeamInfo;
use crate::plan::{Action, Kill, Plan, Step, Why};
use crate::store::Lock;
use crate::sys::tmux::script::{Line, Script, tmux};

pub use keys::SendKeys;
pub use notify::finish_notifying;
pub use stop::{Census, Stopping};

/// What became of a plan's launches and kills. One agent's failure does not stop the others.
#[derive(Default)]
pub struct Done {
    pub launched: Vec<AgentName>,
    pub failed: BTreeMap<AgentName, String>,
    /// What tmux said of a command that it did not carry out.
    pub complaint: Option<String>,
    /// The new panes of this machine start their agents once this is dropped.
    pub gate: Option<Lock>,
}

struct Executor<'a> {
    ctx: &'a mut TeamContext,
    team: &'a Team,
    snapshot: &'a mut Snapshot,
    now: Time,
    done: Done,
    /// Hosts on which an errand has failed, and why. Nothing more is tried there in this pass.
    lost: BTreeMap<HostName, Error>,
}

/// The caller holds the team's lock, and has held it since before `snapshot` was taken.
pub fn execute(ctx: &mut TeamContext, team: &Team, snapshot: &mut Snapshot, plan: &Plan) -> Result<Done> {
    let renames: Vec<_> = plan
        .actions
        .iter()
        .filter_map(|action| if let Action::Rename { from, to } = action { Some((from, to)) } else { None })
        .collect();
    if !renames.is_empty() {
        // The next pass finds the agents under their new names, and does the rest.
        return renames.into_iter().try_for_each(|(from, to)| ctx.ledger.rename(from, to)).map(|()| Done::default());
    }
    let mut executor = Executor { ctx, team, snapshot, now: Time::now(), done: Done::default(), lost: BTreeMap::new() };
    executor.change_phase(plan)?;
    executor.update_records(plan)?;
    executor.send_keys(plan)?;
    executor.stop(plan)?;
    executor.launch_and_place(plan)?;
    executor.retire(plan)?;
    executor.report_losses(plan);
    Ok(executor.done)
}

/// Keeps a copy of the card in tmux, for when the state folder is lost.
pub fn copy_team_info(ctx: &TeamContext, snapshot: &Snapshot) -> Result<()> {
    let mut script = Script::for_server(snapshot.here.server);
    snapshot.here.session.iter().for_each(|session| script.line(mark_session(&ctx.info, session.id)));
    ctx.tmux.run(&script).map(drop)
}

/// Marks a pane that is being adopted, if it is still the same and nobody's.
pub fn claim_pane(
    ctx: &TeamContext,
    server: Option<i32>,
    pane: &crate::model::pane::Pane,
    name: &AgentName,
    history: &History,
) -> Result<()> {
    let text = mark_for(&ctx.info, name, history).map(|mark| mark.text(pane.id, pane.pid)).unwrap_or_default();
    let set = |option: &str, value: &str| tmux!("set-option", "-p", "-t", pane.id, option, value);
    let mut script = Script::for_server(server);
    let facts = [("pane_pid", &*pane.pid.to_string()), (mark::PANE, &pane.mark_text)];
    script.line(set(mark::PANE, &text).then(set("remain-on-exit", "on")).only_if(pane.id, &facts, None));
    ctx.tmux.run(&script).map(drop)
}

pub fn mark_session(info: &TeamInfo, session: crate::base::names::SessionId) -> Line {
    tmux!("set-option", "-t", session, mark::SESSION, mark::session_mark(session, &info.id)).then(tmux!(
        "set-option",
        "-t",
        session,
        mark::TEAM_INFO,
        encode(info.to_json())
    ))
}

impl Executor<'_> {
    fn agent_mut(&mut self, name: &AgentName) -> &mut ObservedAgent {
        self.snapshot.agents.entry(name.clone()).or_insert_with(|| ObservedAgent::new(name.clone(), History::default()))
    }

    fn save<'n>(&self, names: impl IntoIterator<Item = &'n AgentName>) -> Result<()> {
        self.ctx.ledger.save(
            names
                .into_iter()
                .filter_map(|name| self.snapshot.agents.get(name))
                .map(|observed| (&observed.name, &observed.history)),
        )
    }

    fn server(&self, location: &Location) -> Option<i32> {
        self.snapshot.tmux_state(location)?.server
    }

    fn is_lost(&self, location: &Location) -> bool {
        location.as_ref().is_some_and(|host| self.lost.contains_key(host))
    }

    /// Runs the errands, all at once. A host on which one fails is left out of the replies.
    fn dispatch<E: HostCall>(&mut self, mut calls: BTreeMap<Location, E>) -> Result<BTreeMap<Location, E::Reply>> {
        let own = calls.remove(&None);
        let with_fencing_token = |(location, call): (Location, E)| {
            let fencing_token = self.snapshot.tmux_state(&location).filter(|_| !self.is_lost(&location))?.fencing_token;
            Some((location?, (call, fencing_token)))
        };
        let (on_hosts, info) = (calls.into_iter().filter_map(with_fencing_token).collect(), self.ctx.info.clone());
        let (on_hosts, own) =
            hosts::dispatch(&info, self.team, on_hosts, || own.map(|call| call.run(self.ctx, self.team)));
        let mut replies: BTreeMap<Location, E::Reply> =
            own.transpose()?.map(|reply| (None, reply)).into_iter().collect();
        for (host, reply) in on_hosts {
            match reply {
                Ok((reply, fencing_token)) => {
                    let location = Some(host);
                    self.snapshot
                        .tmux_state_mut(&location)
                        .filter(|_| E::ACTS_WITHIN.is_some())
                        .into_iter()
                        .for_each(|tmux_state| tmux_state.fencing_token = fencing_token);
                    replies.insert(location, reply);
                }
                Err(error) => _ = self.lost.insert(host, error),
            }
        }
        Ok(replies)
    }

    /// Where the link broke, the next look tells what was done. Where the host said why it could not, that is a failure.
    fn report_losses(&mut self, plan: &Plan) {
        for (host, error) in std::mem::take(&mut self.lost) {
            let is_there = |name: &&AgentName| {
                [
                    self.team.location_of(name),
                    self.snapshot.agents.get(*name).and_then(|observed| observed.host.clone()),
                ]
                .contains(&Some(host.clone()))
            };
            let agents =
                plan.due_launches().map(|launch| &launch.agent).chain(plan.due_kills().map(|kill| &kill.agent));
            let failed = agents.filter(is_there).filter(|_| error.class != Class::Unreachable);
            self.done.failed.extend(failed.map(|name| (name.clone(), error.message.clone())));
            self.done.complaint = Some(error.message.clone());
            self.snapshot.hosts.insert(host, Err(error));
        }
    }

    /// The steps that touch only the ledger. A brief for an agent that is being launched is queued with the launch.
    fn update_records(&mut self, plan: &Plan) -> Result<()> {
        let mut touched = Vec::new();
        for (name, step) in &plan.steps {
            match step {
                Step::Withdraw => self.agent_mut(name).history.retire(|delivery| delivery.stage() == Stage::Queued),
                Step::Want(wanted) => self.agent_mut(name).history.record.wanted = *wanted,
                Step::GiveUp => self.agent_mut(name).history.record.gave_up = true,
                Step::Notice { key, notifies, .. } => {
                    let (now, record) = (self.now, &mut self.agent_mut(name).history.record);
                    record.noticed.clone_from(key);
                    record.notices.retain(|&at| now.since(at) < crate::plan::notices::MINUTE);
                    record.notices.extend(notifies.then_some(now));
                }
                Step::NoticeDone(id, _) => self.agent_mut(name).history.record.noticed_done = *id,
                Step::Nudge => self.nudge(name)?,
                Step::Stall => self.stall(name)?,
                Step::Bounce(token) => {
                    let bounced = self.agent_mut(name).history.progress_mut(token);
                    bounced.into_iter().for_each(|progress| (progress.stage, progress.retired) = (Stage::Failed, true));
                }
                Step::RestoreHeader => self
                    .agent_mut(name)
                    .history
                    .record
                    .conversation
                    .iter_mut()
                    .for_each(|conversation| conversation.mended = true),
                _ => continue,
            }
            touched.push(name);
        }
        let launching: std::collections::HashSet<&AgentName> = plan.launches().map(|launch| &launch.agent).collect();
        for deliver in plan.delivers().filter(|deliver| !deliver.queued && !launching.contains(&deliver.agent)) {
            self.queue_brief(&deliver.agent)?;
            touched.push(&deliver.agent);
        }
        for action in &plan.actions {
            if let Action::Prompt { agent, is_due: true } = action {
                self.post_prompt(agent)?;
                touched.push(agent);
            }
        }
        self.ctx.ledger.together(|| self.save(touched).and_then(|()| self.announce_notices(plan)))?;
        for (name, step) in &plan.steps {
            match step {
                Step::Notice { occasion: Some(occasion), notifies: true, .. } | Step::NoticeDone(_, occasion) => {
                    self.notify(name, *occasion)
                }
                Step::Stall => self.notify(name, Occasion::Stalled),
                _ => {}
            }
        }
        if plan.expires { self.announce_expiry() } else { Ok(()) }
    }

    fn queue_brief(&mut self, name: &AgentName) -> Result<()> {
        let brief = self.team.agents.get(name).and_then(|agent| agent.brief.as_ref());
        brief.map_or(Ok(()), |brief| self.agent_mut(name).history.queue_brief(brief))
    }

    fn retire(&mut self, plan: &Plan) -> Result<()> {
        let killed = plan.due_kills().filter(|kill| {
            !self.is_lost(&kill.location) && kill.why != Why::Double && !self.done.failed.contains_key(&kill.agent)
        });
        let killed: Vec<&Kill> = killed.collect();
        for kill in &killed {
            let observed = self.agent_mut(&kill.agent);
            observed.end_turn();
            (observed.pane, observed.presence) = (None, Presence::Gone);
            let record = std::mem::take(&mut observed.history.record);
            let kept = Record {
                launch: record.launch,
                conversation: record.conversation,
                voided: record.voided,
                standing: record.standing,
                broken_turn: record.broken_turn,
                failed_at: record.failed_at,
                noticed_done: record.noticed_done,
                introduced: record.introduced,
                prompted: record.prompted,
                ..Record::default()
            };
            observed.history.record = match kill.why {
                Why::Stop => Record { stopped: true, restarts: record.restarts, ..kept },
                Why::Phase => Record { stopped: true, dormant: true, restarts: record.restarts, ..kept },
                _ => Record { retired: true, ..kept },
            };
            observed.history.retire(|delivery| delivery.stage() == Stage::Queued && kill.why == Why::Undeclared);
        }
        self.save(killed.iter().map(|kill| &kill.agent))
    }
}
