//! The goal of the commands that change a team: every agent is proven, or cannot get further without a person.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

use super::{Engine, Goal, Next, Pace, Pass, Round};
use crate::base::error::{Error, Exit, Result};
use crate::base::names::{AgentName, HostName};
use crate::base::time::Time;
use crate::machine::context::TeamContext;
use crate::model::pane::Screen;
use crate::model::team_info::TeamState;
use crate::plan::requeue::Requeue;
use crate::plan::verdict::{Finding, Standing, Verdict, verdicts};
use crate::plan::{Fresh, Intent, Plan, Step};
use crate::store::{Lock, TeamDir};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(120);
/// How long a dialog, a draft or a turn in the way is given to pass, when no timeout was asked for.
const GRACE: Duration = Duration::from_secs(3);
/// Restarts and notices do not wait longer than this for the end of a command.
const SUPERVISOR_DELAY: Duration = Duration::from_millis(500);
/// A plan that is carried out this often with no effect is an error.
const MOST_REPEATS: u32 = 5;

#[derive(Clone, Copy, Debug, Default)]
pub enum WaitPolicy {
    /// Do what is due, and wait for no evidence.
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

pub struct Outcome {
    pub last: Pass,
    /// False if the run returned without waiting, so that nothing new is proven.
    pub waited: bool,
    pub timed_out: bool,
    /// The message that the verdicts are about.
    pub message: Option<crate::model::message::MessageId>,
    /// Why each host that mattered could not be reached.
    pub faults: Vec<Error>,
}

impl Outcome {
    pub fn exit(&self) -> Exit {
        let counts = |verdict: &&Verdict| {
            self.waited
                || matches!(
                    verdict.finding,
                    Finding::Held(_) | Finding::ActionFailed(_) | Finding::Superseded | Finding::Unreachable
                )
        };
        let exit = self.last.verdicts.iter().filter(counts).map(|verdict| verdict.finding.exit()).max();
        let is_incomplete = (self.timed_out && !self.last.plan.placements.is_empty()) || !self.faults.is_empty();
        exit.unwrap_or(Exit::Done).max(if is_incomplete { Exit::Unproven } else { Exit::Done })
    }
}

pub struct Converge<'a> {
    policy: WaitPolicy,
    /// The agents to wait for and report on. `None` is all of them.
    focus: Option<Vec<AgentName>>,
    listener: &'a mut dyn Listener,
    started: Time,
    has_summoned: bool,
    /// The time is up, and this is the pass that stores what stays unproven.
    is_last_pass: bool,
    /// The plan that was last carried out, and how often in a row.
    repeated: (Plan, u32),
    /// The verdicts that have stood since that time.
    unchanged: Option<(Vec<Verdict>, Time)>,
    /// What an earlier run left uncertain is checked once. Only this run's own deliveries are waited for.
    given_up: Vec<AgentName>,
    /// The screens of the agents in `intent.died`, as they died.
    last_screens: Vec<(AgentName, Option<Screen>)>,
    /// The agents that this run had launched before its latest pass.
    launched: BTreeSet<AgentName>,
}

impl<'a> Converge<'a> {
    pub fn new(policy: WaitPolicy, focus: Option<Vec<AgentName>>, listener: &'a mut dyn Listener) -> Self {
        Converge {
            policy,
            focus,
            listener,
            started: Time::default(),
            has_summoned: false,
            is_last_pass: false,
            repeated: (Plan::default(), 0),
            unchanged: None,
            given_up: Vec::new(),
            last_screens: Vec::new(),
            launched: BTreeSet::new(),
        }
    }

    /// Begins with a pass that was taken under `lock`. What is left to do is handed to the supervisor, except by a
    /// `down`, which does that itself.
    pub fn run(mut self, ctx: &mut TeamContext, intent: Intent, lock: Option<Lock>, first: Pass) -> Result<Outcome> {
        self.started = ctx.now();
        let uncertain = first.verdicts.iter().filter(|verdict| verdict.finding == Finding::Uncertain);
        self.given_up = uncertain.map(|verdict| verdict.agent.clone()).collect();
        let (is_closing, is_for_all) = (intent.closing, self.focus.is_none() && intent.message.is_none());
        let mut outcome = Engine::acting(ctx, intent).run(Some((lock, first)), &mut self)?;
        if let Some(warning) = ctx.ledger.take_warning() {
            self.listener.warn(&warning);
        }
        if !is_closing {
            ctx.hand_over(outcome.last.requeue().is_some() || ctx.info.state() == TeamState::Closing)?;
        }
        let Pass { snapshot, verdicts, .. } = &mut outcome.last;
        for (name, screen) in std::mem::take(&mut self.last_screens) {
            if let Some(observed) = snapshot.agents.get_mut(&name) {
                observed.screen = screen;
            }
        }
        verdicts.retain(|verdict| self.is_in_focus(&verdict.agent));
        let is_there = |verdict: &Verdict, host: &HostName| {
            snapshot.agents.get(&verdict.agent).is_some_and(|observed| observed.host.as_ref() == Some(host))
        };
        let hosts = snapshot
            .hosts
            .iter()
            .filter(|(host, _)| is_for_all || verdicts.iter().any(|verdict| is_there(verdict, host)));
        outcome.faults = hosts.filter_map(|(_, state)| state.as_ref().err().cloned()).collect();
        Ok(outcome)
    }

    fn is_in_focus(&self, agent: &AgentName) -> bool {
        self.focus.as_ref().is_none_or(|focus| focus.contains(agent))
    }

    fn deadline(&self) -> Time {
        self.started + if let WaitPolicy::Timeout(timeout) = self.policy { timeout } else { DEFAULT_TIMEOUT }
    }

    fn note_launches(&mut self, intent: &mut Intent, pass: &Pass) {
        for Verdict { agent, finding } in &pass.verdicts {
            if matches!(finding, Finding::Died { .. })
                && intent.launched.contains(agent)
                && intent.died.insert(agent.clone(), finding.clone()).is_none()
            {
                let screen = pass.snapshot.agents.get(agent).and_then(|observed| observed.screen.clone());
                self.last_screens.push((agent.clone(), screen));
            }
        }
        for launch in pass.plan.launches() {
            if launch.opening == crate::plan::Opening::Fresh(Fresh::Gone) && self.launched.remove(&launch.agent) {
                self.listener.warn(&format!("{}'s conversation is gone, so it starts fresh", launch.agent));
            } else if launch.wait.is_none() && matches!(launch.opening, crate::plan::Opening::Resume(_)) {
                self.launched.insert(launch.agent.clone());
            }
        }
    }

    /// Fails if the same plan has been carried out again and again.
    fn check_effect(&mut self, plan: &Plan, complaint: Option<&str>) -> Result<()> {
        // Other processes may have done the steps between two of these, or started new processes to signal.
        let may_repeat = plan.steps.iter().any(|(_, step)| matches!(step, Step::PasteMessages | Step::Stop(_)));
        self.repeated = (plan.clone(), if *plan == self.repeated.0 && !may_repeat { self.repeated.1 + 1 } else { 0 });
        if self.repeated.1 < MOST_REPEATS {
            return Ok(());
        }
        Err(match complaint {
            Some(said) if said.contains("space") || said.contains("too small") => Error::failed(format!("tmux failed: {said}"))
                .hint("the window is too small for its panes: enlarge the attached terminal, or spread them over more windows"),
            Some(said) if said.starts_with("host ") => Error::failed(said),
            Some(said) => Error::failed(format!("tmux failed: {said}")),
            None => Error::failed("tmux does not keep the changes that ensemble makes")
                .hint("a hook in its configuration may undo them; -v shows each call"),
        })
    }

    fn is_settled(&mut self, watched: Vec<Verdict>, now: Time) -> bool {
        self.given_up.retain(|name| {
            watched.iter().any(|verdict| verdict.agent == *name && verdict.finding == Finding::Uncertain)
        });
        let since = self.unchanged.take().filter(|(verdicts, _)| *verdicts == watched).map_or(now, |(_, since)| since);
        let waits_for_people = matches!(self.policy, WaitPolicy::Timeout(_)) || now.since(since) < GRACE;
        let is_settled = watched.iter().all(|verdict| match verdict.finding.standing() {
            Standing::Proven | Standing::Failed => true,
            Standing::Pending => false,
            Standing::Stuck => {
                !waits_for_people || verdict.finding.is_beyond_people() || self.given_up.contains(&verdict.agent)
            }
        });
        self.unchanged = Some((watched, since));
        is_settled
    }
}

impl Goal for Converge<'_> {
    type Output = Outcome;
    const PACE: Pace = Pace::COMMAND;

    fn judge(&mut self, engine: &mut Engine<'_>, round: Result<&mut Round>) -> Result<Next<Outcome>> {
        let (round, now) = (round?, engine.ctx.now());
        let gone = super::taken_down(&engine.ctx.info.name);
        let Some(pass) = round.pass() else { return Err(gone) };
        self.note_launches(&mut engine.intent, pass);
        let watched: Vec<Verdict> =
            pass.verdicts.iter().filter(|verdict| self.is_in_focus(&verdict.agent)).cloned().collect();
        self.listener.progress(&watched);
        if pass.has_acted {
            self.check_effect(&pass.plan, engine.complaint.as_deref())?;
        }
        // A launch or a kill that has been decided on is seen through, whatever the time. Its own stages are limited.
        let is_own = |agent: &AgentName| engine.intent.message.is_none() && self.is_in_focus(agent);
        let is_changing = pass.plan.changing().any(is_own);
        let is_under_way = pass.plan.renames().next().is_some() || pass.plan.under_way().any(is_own);
        // Other senders' messages could keep a `send` busy for ever.
        let is_delivered = engine.intent.message.is_some()
            && watched.iter().all(|verdict| verdict.finding.standing() == Standing::Proven);
        let is_settled = !pass.has_acted && self.is_settled(watched, now);
        let (waited, timed_out) = match self.policy {
            _ if self.is_last_pass => (true, true),
            _ if self.listener.has_had_enough() => (false, false),
            WaitPolicy::None if !is_under_way => (false, false),
            _ if is_delivered => (true, false),
            _ if now >= self.deadline() && !is_changing && !is_under_way => {
                let unproven = pass.verdicts.iter().filter(|verdict| verdict.finding.awaits_evidence());
                (engine.intent.unproven, self.is_last_pass) =
                    (unproven.map(|verdict| verdict.agent.clone()).collect(), true);
                return Ok(Next::Again);
            }
            _ if is_settled => (true, false),
            _ => {
                if !self.has_summoned && !engine.intent.closing && now.since(self.started) >= SUPERVISOR_DELAY {
                    self.has_summoned = pass.requeue().is_some()
                        && pass.snapshot.has_panes()
                        && engine.ctx.summon_supervisor(true).is_ok();
                }
                if pass.has_acted {
                    self.unchanged = None;
                    return Ok(Next::Again);
                }
                return Ok(Next::Wait(Requeue::Screens, Some(self.deadline()).filter(|deadline| now < *deadline)));
            }
        };
        let mut last = round.take_pass().ok_or(gone)?;
        if last.has_acted && (!waited || timed_out) {
            last.verdicts = verdicts(&last.team, &last.snapshot, &last.plan, now, &engine.intent);
        }
        if timed_out {
            last.verdicts.iter_mut().for_each(|verdict| verdict.finding.stop_waiting());
        }
        Ok(Next::Finish(Outcome { last, waited, timed_out, message: engine.intent.message, faults: Vec::new() }))
    }

    fn files(&self, _: &TeamDir) -> Vec<PathBuf> {
        Vec::new()
    }

    fn leaves_at_once(&self) -> bool {
        matches!(self.policy, WaitPolicy::None)
    }
}
