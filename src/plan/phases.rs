//! Which phase the team is to be in. The rest of the plan is then made for that phase.

use super::{Inputs, Intent};
use crate::base::digest::digest;
use crate::base::names::AgentName;
use crate::base::text::{count, list, one_line};
use crate::base::time::{Time, show_duration};
use crate::model::held_up::time_lost;
use crate::model::phase_progress::{PhaseProgress, PhaseState, PhaseTransition, Rejection};
use crate::model::snapshot::{Activity, Check, ObservedAgent, Presence, Snapshot};
use crate::model::team::Team;
use crate::model::team::phase::{Exhausted, Phase};

/// A check that is lost, as in a reboot, is started again until it has been this often.
const MOST_CHECK_STARTS: u32 = 3;

struct PhasePlanner<'a> {
    team: &'a Team,
    snapshot: &'a Snapshot,
    now: Time,
}

pub fn transition(team: &Team, snapshot: &Snapshot, now: Time, intent: &Intent) -> Option<PhaseTransition> {
    let mut transition = choose_transition(team, snapshot, now, intent)?;
    if !transition.phase_progress.is_moving() {
        transition.phase_progress.ended_task = Some(task_hash(team));
    }
    Some(transition)
}

fn task_hash(team: &Team) -> String {
    digest(team.values.get("task"))
}

fn choose_transition(team: &Team, snapshot: &Snapshot, now: Time, intent: &Intent) -> Option<PhaseTransition> {
    let (first, planner) = (team.phases.keys().next()?, PhasePlanner { team, snapshot, now });
    let Some(phase_progress) =
        snapshot.phase_progress.as_ref().filter(|phase_progress| phase_progress.team_id == snapshot.team_id)
    else {
        return Some(planner.begin(first, intent.flags.resume));
    };
    if intent.moves.is_none() && planner.has_new_task(phase_progress) {
        let mut phase_progress = phase_progress.clone();
        phase_progress.forget_task();
        return Some(planner.enter(phase_progress, first, false, "the task is new, so the phases begin again".into()));
    }
    let Some(phase) = team.phases.get(&phase_progress.phase) else {
        return planner.reroute(phase_progress.clone());
    };
    match &intent.moves {
        Some(asked) if asked.from == phase_progress.serial => {
            let mut phase_progress = planner.with_results(phase_progress, phase, None);
            phase_progress.failures.clear();
            planner
                .go(phase_progress, asked.to.as_deref(), asked.closes_at_once, "as asked".into())
                .filter(|transition| Some(&transition.phase_progress) != snapshot.phase_progress.as_ref())
        }
        _ if intent.is_supervisor() && phase_progress.is_moving() => planner.advance(phase_progress, phase),
        _ => None,
    }
}

/// It moves on by the time that limits and budgets take from the phase's agents.
pub fn deadline(team: &Team, snapshot: &Snapshot, phase_progress: &PhaseProgress) -> Option<Time> {
    let phase = team.phases.get(&phase_progress.phase)?;
    let timeout = phase.timeout.filter(|_| phase_progress.is_moving())?;
    let agents = phase.agents.iter().filter_map(|name| snapshot.agents.get(name));
    Some(phase_progress.since + timeout + time_lost(agents, phase_progress.since, snapshot.now))
}

/// Names one sending of the phase's prompt. It changes with the entry and with an edit, and not with the results.
pub fn prompt_key(team: &Team, phase_progress: &PhaseProgress, name: &AgentName) -> Option<String> {
    let text = team.phase_prompt(&phase_progress.phase, name, |phase| format!("{{{{ results {phase:?} }}}}"))?;
    Some(format!("{}/{}/{}", phase_progress.team_id, phase_progress.serial, digest([text])))
        .filter(|_| !phase_progress.is_guessed)
}

pub fn owes_prompt(
    team: &Team,
    phase_progress: &PhaseProgress,
    name: &AgentName,
    observed: Option<&ObservedAgent>,
) -> bool {
    let sent = observed.and_then(|observed| observed.history.record.prompted.as_ref()).map(|(key, _)| key);
    prompt_key(team, phase_progress, name).is_some_and(|key| sent != Some(&key))
}

/// Whether the agent has ended its part in this round, and if so whether it failed.
pub fn outcome(team: &Team, phase_progress: &PhaseProgress, observed: &ObservedAgent) -> Option<bool> {
    let prompt = observed.history.record.prompted.as_ref().map(|(_, id)| *id);
    let awaits_prompt = owes_prompt(team, phase_progress, &observed.name, Some(observed))
        || observed
            .history
            .queued()
            .is_some_and(|queued| queued.is_brief() || queued.progress.mail.map(|batch| batch.first) <= prompt)
        || prompt.is_some_and(|id| observed.mail.holds_up_to(id));
    let said = observed
        .result()
        .filter(|(id, _)| *id > phase_progress.after_message && !awaits_prompt)
        .map(|(_, failed)| failed);
    let ended = observed
        .launch()
        .filter(|launch| launch.kind.is_none() && launch.stop.is_none())
        .and_then(|launch| launch.ended);
    said.or(ended
        .filter(|(_, at)| *at > phase_progress.since && !observed.is_running())
        .map(|_| !observed.has_exited_cleanly()))
}

/// A plain process, such as a server, is waited for only in a phase that has no other agents.
pub fn awaited<'a>(team: &Team, phase: &'a Phase) -> Vec<&'a AgentName> {
    let has_kind = |name: &&AgentName| team.agents.get(*name).is_some_and(|agent| agent.spec.kind.is_some());
    let with_kind: Vec<&AgentName> = phase.agents.iter().filter(has_kind).collect();
    if with_kind.is_empty() { phase.agents.iter().collect() } else { with_kind }
}

impl PhasePlanner<'_> {
    /// Whether the phases have ended, and did so with another task. While they go on, an edit only sends prompts again.
    fn has_new_task(&self, phase_progress: &PhaseProgress) -> bool {
        // An earlier release stored no hash.
        let ended_task = || phase_progress.ended_task.clone().or(self.snapshot.stored.as_deref().map(task_hash));
        !phase_progress.is_moving()
            && self.team.values.contains_key("task")
            && ended_task().is_some_and(|ended| ended != task_hash(self.team))
    }

    fn begin(&self, first: &str, resumes: bool) -> PhaseTransition {
        let PhasePlanner { team, snapshot, .. } = self;
        let running: Vec<&AgentName> = snapshot
            .agents
            .values()
            .filter(|observed| observed.pane.is_some())
            .map(|observed| &observed.name)
            .collect();
        let lost = snapshot.phase_progress.as_ref().filter(|phase_progress| phase_progress.is_lost());
        let is_guessed =
            (snapshot.stored.is_none() || lost.is_some()) && running.iter().any(|name| team.is_phased(name));
        let misfit = |phase: &&String| {
            let closed = running.iter().filter(|name| team.is_dormant(Some(phase), name)).count();
            (closed, team.phases[*phase].agents.iter().filter(|name| !running.contains(name)).count())
        };
        let earlier = snapshot.phase_progress.clone().filter(|phase_progress| {
            resumes
                && *phase_progress.state() != PhaseState::Complete
                && !self.has_new_task(phase_progress)
                && team.phases.contains_key(&phase_progress.phase)
        });
        let (phase, why) = match (&earlier, team.phases.keys().min_by_key(misfit)) {
            (_, Some(fitting)) if is_guessed => (fitting.clone(), "the ledger is lost, and the running agents fit it"),
            (Some(earlier), _) => (earlier.phase.clone(), "where the team was at `down`"),
            _ => (first.to_owned(), "the first phase"),
        };
        let mut phase_progress = earlier.or(lost.cloned()).unwrap_or_default();
        (phase_progress.team_id, phase_progress.resumes) = (snapshot.team_id.clone(), resumes);
        if let Some(last) = snapshot.phase_progress.as_ref().filter(|_| resumes) {
            phase_progress.rejections.clone_from(&last.rejections);
        }
        let mut transition = self.enter(phase_progress, &phase, false, why.into());
        (transition.from, transition.phase_progress.is_guessed) = (None, is_guessed);
        transition
    }

    /// An edit has renamed or removed the phase. The ones before it are not gone through again.
    fn reroute(&self, mut phase_progress: PhaseProgress) -> Option<PhaseTransition> {
        let (new, old, gone) = (
            &self.team.phases,
            &self.snapshot.stored.as_deref().unwrap_or(self.team).phases,
            phase_progress.phase.clone(),
        );
        let place = old.get_index_of(&gone).unwrap_or(0);
        if let Some((name, _)) =
            new.get_index(place).filter(|(name, _)| !old.contains_key(*name) && old.len() == new.len())
        {
            phase_progress.rename(name);
            return stay(phase_progress, format!("it was named {gone}"));
        }
        let passed = old.keys().take(place).filter_map(|name| new.get_index_of(name)).max();
        let why = format!("phase {gone} is no longer in the manifest");
        match new.get_index(passed.map_or(0, |passed| passed + 1)) {
            Some((name, _)) => Some(self.enter(phase_progress, name, false, why)),
            None => {
                phase_progress.phase.clone_from(new.last()?.0);
                self.go(phase_progress, None, false, why)
            }
        }
    }

    fn enter(
        &self,
        mut phase_progress: PhaseProgress,
        phase: &str,
        closes_at_once: bool,
        why: String,
    ) -> PhaseTransition {
        let from = Some(phase_progress.phase.clone());
        let leaving =
            self.snapshot.agents.keys().filter(|name| closes_at_once && self.team.is_dormant(Some(phase), name));
        phase_progress.enter(phase, leaving.cloned().collect(), self.snapshot.last_message, self.now);
        PhaseTransition { phase_progress, from, enters: true, why }
    }

    fn go(
        &self,
        mut phase_progress: PhaseProgress,
        to: Option<&str>,
        closes_at_once: bool,
        why: String,
    ) -> Option<PhaseTransition> {
        match to {
            Some(phase) => Some(self.enter(phase_progress, phase, closes_at_once, why)),
            None => {
                phase_progress.complete();
                stay(phase_progress, why)
            }
        }
    }

    fn with_results(&self, phase_progress: &PhaseProgress, phase: &Phase, more: Option<String>) -> PhaseProgress {
        let said = |name: &AgentName| {
            let observed = self.snapshot.agents.get(name)?;
            let earlier = observed.mail.done.filter(|(id, _)| {
                *id > phase_progress.after_message && matches!(phase_progress.state(), PhaseState::Checking(_))
            });
            let failed = if outcome(self.team, phase_progress, observed).or(earlier.map(|(_, failed)| failed))? {
                " (failed)"
            } else {
                ""
            };
            Some(format!("{name}{failed}: {}", observed.mail.result).trim_end().to_owned())
        };
        let results: Vec<String> = phase.agents.iter().filter_map(said).chain(more).collect();
        let mut phase_progress = phase_progress.clone();
        phase_progress.previous = Some(phase_progress.phase.clone());
        phase_progress.results.insert(phase_progress.phase.clone(), results.join("\n"));
        phase_progress
    }

    fn advance(&self, phase_progress: &PhaseProgress, phase: &Phase) -> Option<PhaseTransition> {
        let awaited = awaited(self.team, phase);
        let of = |name: &AgentName| outcome(self.team, phase_progress, self.snapshot.agents.get(name)?);
        let failed: Vec<&&AgentName> = awaited.iter().filter(|name| of(name) == Some(true)).collect();
        let is_late = deadline(self.team, self.snapshot, phase_progress).is_some_and(|deadline| self.now >= deadline);
        let starts = phase_progress.check_starts();
        let fail = |cause: String, output: Option<&str>| self.fail(phase_progress, phase, cause, output);
        let is_all_done = awaited.iter().all(|name| of(name).is_some());
        let tree = |name: &AgentName| self.team.agents.get(name)?.spec.worktree.as_ref();
        let checked = self.team.checked_in(phase);
        let is_author = |observed: &&ObservedAgent| {
            awaited.contains(&&observed.name)
                || checked.is_some_and(|name| {
                    *name == observed.name || (tree(name).is_some() && tree(name) == tree(&observed.name))
                })
        };
        let mut authors = self.snapshot.agents.values().filter(|observed| observed.kind.is_some()).filter(is_author);
        let has_gone_on = |observed: &&ObservedAgent| {
            observed.has_worked_since(phase_progress.check_began)
                || observed.mail.done_at > Some(phase_progress.check_began)
        };
        if starts > 0
            && let Some(observed) = authors.clone().find(has_gone_on)
        {
            let why = format!("{} went on during the check, so that does not count", observed.name);
            let mut next = phase_progress.clone();
            next.discard_check();
            return stay(next, why);
        }
        let is_at_work = |observed: &ObservedAgent| {
            observed.result().is_none()
                && (observed.presence == Presence::Running(Activity::Busy)
                    || observed.has_background_job
                    || observed.history.is_in_flight())
        };
        match (&self.snapshot.check, &phase.check) {
            // One of them has a message on its way.
            (Check::Ended { .. }, _)
                if !is_late && authors.clone().any(|observed| observed.is_running() && observed.is_past_done()) =>
            {
                None
            }
            (Check::Ended { passed: true, .. }, _) if starts > 0 => self.pass(phase_progress, phase),
            (Check::Ended { output, .. }, Some(check)) if starts > 0 => {
                let last = output
                    .lines()
                    .rfind(|line| !line.trim().is_empty())
                    .map(|line| format!(" ({})", one_line(line, 120)));
                fail(format!("the check `{check}` failed{}", last.unwrap_or_default()), Some(output))
            }
            _ if starts == 0 && !failed.is_empty() && is_all_done => fail(format!("{} failed", list(failed)), None),
            (_, None) if starts > 0 || is_all_done => self.pass(phase_progress, phase),
            _ if is_late => fail(
                format!("its timeout of {} was over", phase.timeout.map(show_duration).unwrap_or_default()),
                Some(""),
            ),
            (Check::Running, _) => None,
            _ if starts >= MOST_CHECK_STARTS => fail("its check was killed again and again".into(), Some("")),
            _ if starts > 0 || (is_all_done && !authors.any(is_at_work)) => {
                let mut next = phase_progress.clone();
                next.start_check(self.now);
                stay(next, String::new())
            }
            _ => None,
        }
    }

    fn pass(&self, phase_progress: &PhaseProgress, phase: &Phase) -> Option<PhaseTransition> {
        let mut next = self.with_results(phase_progress, phase, None);
        next.failures.remove(&phase_progress.phase);
        next.rejections.remove(&phase_progress.phase);
        let mut transition = self.go(
            next,
            self.team.phase_after(&phase_progress.phase),
            true,
            format!("{} passed", phase_progress.phase),
        )?;
        // Neither what a person is typing nor a job in the background was given up by the agent's `done`.
        transition.phase_progress.closing.retain(|name| {
            !self.snapshot.agents.get(name).is_some_and(|observed| {
                observed.has_background_job
                    || (observed.presence == Presence::Running(Activity::Draft { ours: false })
                        && !observed.may_be_in_turn())
            })
        });
        Some(transition)
    }

    /// `output` is there for a cause that no agent's result tells of.
    fn fail(
        &self,
        phase_progress: &PhaseProgress,
        phase: &Phase,
        cause: String,
        output: Option<&str>,
    ) -> Option<PhaseTransition> {
        let name = &phase_progress.phase;
        let mut next = self.with_results(
            phase_progress,
            phase,
            output.map(|output| format!("In phase {name}, {cause}.\n{output}").trim_end().to_owned()),
        );
        next.rejections.insert(name.clone(), Rejection { cause: cause.clone(), at: self.now });
        let failures = *next.failures.entry(name.clone()).and_modify(|failures| *failures += 1).or_insert(1);
        let used_up = format!("{cause}, after {}", count(failures as usize, "round"));
        match (&phase.on_fail, phase.on_exhausted) {
            (Some(again), _) if failures < phase.max_rounds => {
                self.go(next, Some(again), true, format!("in {name}, {cause}"))
            }
            (_, Exhausted::Next) => {
                next.failures.remove(name);
                self.go(next, self.team.phase_after(name), true, format!("in {name}, {used_up}"))
            }
            (Some(_), _) => {
                next.halt(format!("{used_up}, which is its max_rounds"));
                stay(next, used_up)
            }
            (None, _) => {
                next.halt(cause.clone());
                stay(next, cause)
            }
        }
    }
}

fn stay(phase_progress: PhaseProgress, why: String) -> Option<PhaseTransition> {
    Some(PhaseTransition { phase_progress, from: None, enters: false, why })
}

impl Inputs<'_> {
    /// Whether the agent is to have no pane, because of the phase or because it traces one that is stopped.
    pub(super) fn is_dormant(&self, name: &AgentName) -> bool {
        let traced = self.team.agents.get(name).and_then(|agent| self.observed.get(agent.follows.as_ref()?));
        self.team.is_dormant(self.phase_progress.map(|phase_progress| &*phase_progress.phase), name)
            || traced.is_some_and(|observed| self.is_stopping(observed))
    }

    /// Whether its phase has begun, so that it is started with no `apply`.
    pub(super) fn is_woken(&self, name: &AgentName, observed: Option<&ObservedAgent>) -> bool {
        let is_next = |phase_progress: &PhaseProgress| {
            // A `down` that was held back has closed it in this round.
            if observed.is_some_and(|observed| {
                let record = &observed.history.record;
                record.is_retired() && record.closed_at >= Some(phase_progress.since)
            }) {
                return false;
            }
            let record = observed.map(|observed| &observed.history.record).filter(|record| !record.is_retired());
            let launch = record.and_then(|record| record.launch.as_ref());
            // A launch that a crash cut short has no process.
            let is_due = launch.is_none_or(|launch| {
                launch
                    .ended
                    .map_or(launch.process.is_none() && !observed.is_some_and(ObservedAgent::is_running), |(_, at)| {
                        at <= phase_progress.since
                    })
            });
            is_due
                && phase_progress.is_moving()
                && self.team.is_in(&phase_progress.phase, name)
                && !record.is_some_and(|record| record.is_stopped())
        };
        !self.is_dormant(name)
            && (observed.is_some_and(|observed| observed.history.record.is_dormant())
                || self.phase_progress.is_some_and(is_next))
    }
}
