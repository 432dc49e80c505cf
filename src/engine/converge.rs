//! The one loop: take the team's lock, observe, plan, execute, release. Waiting happens outside the lock.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::execute::execute;
use super::observe::observe;
use crate::base::error::{Class, Error, Exit, Result};
use crate::base::names::{AgentName, HostName};
use crate::base::time::Time;
use crate::machine::context::TeamContext;
use crate::machine::local::supervisor;
use crate::model::pane::{Listing, Screen};
use crate::model::record::Stage;
use crate::model::snapshot::Snapshot;
use crate::model::team::Team;
use crate::model::team_info::TeamInfo;
use crate::plan::messages::MessageStatus;
use crate::plan::requeue::requeue;
use crate::plan::verdict::{Finding, Standing, Verdict, verdicts};
use crate::plan::{Plan, Request, Step, plan};
use crate::store::Lock;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(120);
/// How long a dialog, a draft or a turn in the way is given to pass, when no timeout was asked for.
const GRACE: Duration = Duration::from_secs(3);
const FIRST_PAUSE: Duration = Duration::from_millis(4);
const LONGEST_PAUSE: Duration = Duration::from_millis(80);
/// A plan that is carried out this often with no effect is an error.
const MOST_REPEATS: u32 = 5;

#[derive(Clone, Copy, Debug, Default)]
pub enum WaitPolicy {
    /// Do what is due, and wait for nothing.
    None,
    #[default]
    Usual,
    /// Wait this long for anything, even for a person to answer a dialog.
    Timeout(Duration),
}

/// Who is told how a run goes.
pub trait Listener {
    fn progress(&mut self, verdicts: &[Verdict]);
    fn warn(&mut self, warning: &str);
    /// Ends the waiting early. What is left goes to the supervisor.
    fn has_had_enough(&mut self) -> bool {
        false
    }
}

/// One observation, and what follows from it.
pub struct Pass {
    pub team: Arc<Team>,
    pub snapshot: Snapshot,
    pub plan: Plan,
    pub verdicts: Vec<Verdict>,
}

impl Pass {
    pub fn take(ctx: &mut TeamContext, team: Arc<Team>, listing: Option<Listing>, request: &Request) -> Result<Pass> {
        let mut snapshot = observe(ctx, &team, listing, &request.observe_options)?;
        snapshot.followed = request.message.map_or(Ok(Vec::new()), |id| ctx.ledger.stages(id))?;
        let now = snapshot.now;
        let plan = plan(&team, &snapshot, now, request);
        let verdicts = verdicts(&team, &snapshot, &plan, now, request);
        Ok(Pass { team, snapshot, plan, verdicts })
    }

    pub fn needs_supervisor(&self) -> bool {
        (self.team.is_supervised() || requeue(&self.team, &self.snapshot, &self.plan, &self.verdicts).is_some())
            && self.snapshot.has_panes()
    }

    /// For a command that only waits, and would wait in vain if the supervisor had been killed.
    pub fn revive_supervisor(&self, ctx: &TeamContext) {
        let has_work = self.snapshot.all().any(|observed| {
            observed.is_running() && (observed.mail.waiting > 0 || observed.history.has_open_delivery())
        });
        let is_watched = self.snapshot.is_run || self.team.is_supervised();
        if (has_work || is_watched)
            && requeue(&self.team, &self.snapshot, &self.plan, &self.verdicts).is_some()
            && supervisor::find(&ctx.dir).is_none()
        {
            let _ = supervisor::summon(ctx);
        }
    }
}

pub struct Outcome {
    pub last: Pass,
    /// False if the run returned without waiting, so that nothing new is proven.
    pub waited: bool,
    pub timed_out: bool,
    /// Why each host that mattered could not be reached.
    pub faults: Vec<Error>,
}

impl Outcome {
    fn new(last: Pass, waited: bool, timed_out: bool) -> Outcome {
        Outcome { last, waited, timed_out, faults: Vec::new() }
    }

    pub fn exit(&self) -> Exit {
        let counts = |verdict: &&Verdict| {
            self.waited || matches!(verdict.finding, Finding::Held(_) | Finding::ActionFailed(_) | Finding::Unreachable)
        };
        let exit =
            self.last.verdicts.iter().filter(counts).map(|verdict| verdict.finding.exit()).max().unwrap_or(Exit::Done);
        exit.max(if (self.timed_out && !self.last.plan.placements.is_empty()) || !self.faults.is_empty() {
            Exit::Unproven
        } else {
            Exit::Done
        })
    }
}

pub struct Run<'a> {
    complaint: Option<String>,
    /// Agents that start all at once would take the processors from what this run still has to store.
    gate: Option<Lock>,
    /// The screens of the agents in `request.died`, as they died.
    last_screens: Vec<(AgentName, Option<Screen>)>,
    pub ctx: &'a mut TeamContext,
    pub request: Request,
    pub patience: WaitPolicy,
    /// The agents to wait for and report on. `None` is all of them.
    pub focus: Option<Vec<AgentName>>,
}

impl<'a> Run<'a> {
    pub fn new(
        ctx: &'a mut TeamContext,
        request: Request,
        patience: WaitPolicy,
        focus: Option<Vec<AgentName>>,
    ) -> Self {
        Run { complaint: None, gate: None, last_screens: Vec::new(), ctx, request, patience, focus }
    }

    fn no_effect(&self) -> Error {
        match &self.complaint {
            Some(said) if said.contains("space") || said.contains("too small") => {
                crate::sys::tmux::failed(said).hint("the window is too small for its panes: enlarge the attached terminal, or spread them over more windows")
            }
Some(said) if said.starts_with("host ") => Error::failed(said.clone()),
Some(said) => crate::sys::tmux::failed(said),
            None => Error::failed("tmux does not keep the changes that ensemble makes").hint("a hook in its configuration may undo them; -v shows each call"),
        }
    }

    /// Converges, beginning with a pass that was taken under `lock`. What is left to do is handed to the supervisor.
    pub fn converge(&mut self, lock: Lock, first: Pass, listener: &mut dyn Listener) -> Result<Outcome> {
        let mut outcome = self.run(lock, first, listener)?;
        if outcome.last.needs_supervisor() && !self.request.closing {
            // It decides to end only under the lock, so with that held it is either woken or started.
            let lock = self.ctx.dir.lock()?;
            if TeamInfo::read(&self.ctx.dir)?.is_some_and(|info| info.up && !info.closing) {
                supervisor::ensure(self.ctx, &lock)?;
            }
        } else {
            supervisor::wake(&self.ctx.dir);
        }
        let Pass { snapshot, verdicts, .. } = &mut outcome.last;
        for (name, screen) in std::mem::take(&mut self.last_screens) {
            snapshot.agents.get_mut(&name).into_iter().for_each(|observed| observed.screen = screen.clone());
        }
        verdicts.retain(|verdict| self.is_in_focus(verdict));
        let is_for_all = self.focus.is_none() && self.request.message.is_none();
        let matters = |host: &HostName| {
            is_for_all
                || verdicts.iter().any(|verdict| {
                    snapshot.agents.get(&verdict.agent).is_some_and(|observed| observed.host.as_ref() == Some(host))
                })
        };
        outcome.faults = snapshot
            .hosts
            .iter()
            .filter(|(host, _)| matters(host))
            .filter_map(|(_, tmux_state)| tmux_state.clone().err())
            .collect();
        Ok(outcome)
    }

    fn is_in_focus(&self, verdict: &Verdict) -> bool {
        self.focus.as_ref().is_none_or(|focus| focus.contains(&verdict.agent))
    }

    fn note_deaths(&mut self, pass: &Pass) {
        for Verdict { agent, finding } in
            pass.verdicts.iter().filter(|verdict| matches!(verdict.finding, Finding::Died { .. }))
        {
            if self.request.launched.contains(agent)
                && self.request.died.insert(agent.clone(), finding.clone()).is_none()
            {
                self.last_screens.push((
                    agent.clone(),
                    pass.snapshot.agents.get(agent).and_then(|observed| observed.screen.clone()),
                ));
            }
        }
    }

    fn run(&mut self, lock: Lock, first: Pass, listener: &mut dyn Listener) -> Result<Outcome> {
        let deadline =
            Instant::now() + if let WaitPolicy::Timeout(timeout) = self.patience { timeout } else { DEFAULT_TIMEOUT };
        let (mut lock, mut pass, mut pause) = (lock, first, FIRST_PAUSE);
        let (mut last_plan, mut repeats, mut acted_once) = (Plan::default(), 0, false);
        let mut unchanged: Option<(Vec<Verdict>, Instant)> = None;
        // What an earlier run left uncertain gets one look. Only this run's own deliveries are waited for.
        let mut given_up: Vec<AgentName> = pass
            .verdicts
            .iter()
            .filter(|verdict| verdict.finding == Finding::Uncertain)
            .map(|verdict| verdict.agent.clone())
            .collect();
        loop {
            self.note_deaths(&pass);
            let watched: Vec<Verdict> =
                pass.verdicts.iter().filter(|verdict| self.is_in_focus(verdict)).cloned().collect();
            listener.progress(&watched);
            let timed_out = acted_once && Instant::now() >= deadline;
            if acted_once && listener.has_had_enough() {
                self.record(&pass)?;
                return Ok(Outcome::new(pass, false, false));
            }
            if timed_out {
                give_up_on_evidence(&mut pass);
                self.record(&pass)?;
                return Ok(Outcome::new(pass, true, timed_out));
            }
            for launch in pass.plan.due_launches().filter(|launch| self.request.launched.contains(&launch.agent)) {
                listener.warn(&format!("{}'s conversation is gone, so it starts fresh", launch.agent));
            }
            let renames = pass.plan.actions.iter().any(|action| matches!(action, crate::plan::Action::Rename { .. }));
            let acted = self.act(&mut pass)?;
            // Restarts and notices must not have to wait for the end of a long apply.
            if !acted_once && !self.ctx.info.closing && pass.team.is_supervised() && pass.snapshot.has_panes() {
                supervisor::ensure(self.ctx, &lock)?;
            }
            if self.gate.is_some() && matches!(self.patience, WaitPolicy::None) {
                self.ctx.ledger.settle();
            }
            drop((lock, self.gate.take()));
            acted_once = !renames;

            if matches!(self.patience, WaitPolicy::None) && !renames {
                pass.verdicts = verdicts(&pass.team, &pass.snapshot, &pass.plan, Time::now(), &self.request);
                return Ok(Outcome::new(pass, false, timed_out));
            } else if self.request.message.is_some()
                && watched.iter().all(|verdict| verdict.finding.standing() == Standing::Proven)
            {
                // Other senders' messages could keep it busy for ever.
                return Ok(Outcome::new(pass, true, timed_out));
            } else if acted {
                // Another process may have done the steps between two posts.
                let posts = pass.plan.steps.iter().any(|(_, step)| *step == Step::Post);
                repeats = if pass.plan == last_plan && !posts { repeats + 1 } else { 0 };
                if repeats >= MOST_REPEATS {
                    return Err(self.no_effect());
                }
                (last_plan, pause, unchanged) = (pass.plan, FIRST_PAUSE, None);
            } else {
                given_up.retain(|name| {
                    pass.verdicts.iter().any(|verdict| verdict.agent == *name && verdict.finding == Finding::Uncertain)
                });
                let since = match unchanged.take() {
                    Some((verdicts, since)) if verdicts == watched => since,
                    _ => Instant::now(),
                };
                if self.is_settled(&watched, &given_up, since) {
                    return Ok(Outcome::new(pass, true, timed_out));
                }
                unchanged = Some((watched, since));
                std::thread::sleep(pause.min(deadline.saturating_duration_since(Instant::now())));
                pause = (pause * 3 / 2).min(LONGEST_PAUSE);
            }
            (lock, pass) = self.next(&pass.team)?;
        }
    }

    fn is_settled(&self, verdicts: &[Verdict], given_up: &[AgentName], unchanged_since: Instant) -> bool {
        let waits_for_people = matches!(self.patience, WaitPolicy::Timeout(_)) || unchanged_since.elapsed() < GRACE;
        verdicts.iter().all(|verdict| match verdict.finding.standing() {
            Standing::Proven | Standing::Failed => true,
            Standing::Pending => false,
            Standing::Stuck => {
                !waits_for_people
                    || matches!(
                        verdict.finding,
                        Finding::LeftToApply
                            | Finding::Unreachable
                            | Finding::Message(MessageStatus::Uncertain | MessageStatus::Unreachable)
                    )
                    || given_up.contains(&verdict.agent)
            }
        })
    }

    /// Later passes follow the stored generation, so that racing applies agree on the newest one.
    fn next(&mut self, team: &Arc<Team>) -> Result<(Lock, Pass)> {
        let lock = self.ctx.dir.lock()?;
        let info = TeamInfo::read(&self.ctx.dir)?.filter(|info| info.id == self.ctx.info.id);
        let stored = self.ctx.ledger.generation()?.map(|generation| generation.team);
        let team = match info.zip(stored) {
            _ if self.request.closing => team.clone(),
            Some((info, stored)) if info.up && (self.ctx.info.closing || !info.closing) => {
                self.ctx.info = info;
                stored
            }
            _ => {
                return Err(
                    Error::failed(format!("team {} was taken down meanwhile", self.ctx.info.name)).of(Class::Conflict)
                );
            }
        };
        Ok((lock, Pass::take(self.ctx, team, None, &self.request)?))
    }

    pub fn record(&self, pass: &Pass) -> Result<()> {
        self.ctx.ledger.save(
            pass.snapshot
                .agents
                .values()
                .filter(|observed| observed.learned)
                .map(|observed| (&observed.name, &observed.history)),
        )
    }

    /// Stored before anything is started on a host, so that `down` cannot miss it.
    fn note_hosts_in_use(&mut self, Pass { team, snapshot, plan, .. }: &Pass) -> Result<()> {
        let mut is_changed = false;
        for (host, host_info) in self.ctx.info.hosts.iter_mut().filter(|(_, host_info)| !host_info.is_used) {
            let location = Some(host.clone());
            host_info.is_used = snapshot.tmux_state(&location).is_some_and(|tmux_state| tmux_state.knows_team)
                || plan.due_launches().any(|launch| team.location_of(&launch.agent) == location);
            is_changed |= host_info.is_used;
        }
        if is_changed { self.ctx.info.write(&self.ctx.dir) } else { Ok(()) }
    }

    /// Stores what the pass learned, and does what is due. Returns whether anything was.
    pub fn act(&mut self, pass: &mut Pass) -> Result<bool> {
        self.record(pass)?;
        self.note_hosts_in_use(pass)?;
        let is_due = pass.plan.is_due();
        if is_due {
            tracing::debug!(actions = pass.plan.actions.len(), steps = ?pass.plan.steps, placements = pass.plan.placements.len(), "due");
            let done = execute(self.ctx, &pass.team, &mut pass.snapshot, &pass.plan)?;
            self.request.launched.extend(done.launched);
            self.request.failed.extend(done.failed);
            (self.complaint, self.gate) = (done.complaint, done.gate);
        }
        self.ctx.note_server(pass.snapshot.here.server.filter(|_| !self.request.closing))?;
        Ok(is_due)
    }
}

fn give_up_on_evidence(pass: &mut Pass) {
    for verdict in &mut pass.verdicts {
        verdict.finding = match verdict.finding {
            Finding::AwaitsEvidence => Finding::Uncertain,
            Finding::Message(MessageStatus::AwaitsEvidence) => Finding::Message(MessageStatus::Uncertain),
            _ => continue,
        };
        let Some(observed) = pass.snapshot.agents.get_mut(&verdict.agent) else { continue };
        let submitted = observed.history.deliveries.iter_mut().filter(|delivery| delivery.stage() == Stage::Submitted);
        submitted.for_each(|delivery| delivery.progress.stage = Stage::Uncertain);
        observed.learned = true;
    }
}
