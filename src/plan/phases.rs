//! Which phase the team is to be in. The rest of the plan is then made for that phase.

use super::{Inputs, Request};
use crate::base::digest::digest;
use crate::base::names::AgentName;
use crate::base::text::{count, list, one_line};
use crate::base::time::{Time, show_duration};
use crate::observe::{Activity, Check, Life, Seen, Snapshot};
use crate::state::course::{Course, PhaseState, Rejection};
use crate::team::Team;
use crate::team::phase::{Exhausted, Phase};

/// A check that is lost, as in a reboot, is started again until it has been this often.
const MOST_CHECK_STARTS: u32 = 3;

/// What `phase next|NAME` asks for.
#[derive(Clone, Debug)]
pub struct Move {
    /// The entry that the user saw. Once the team has left it, nothing more is asked.
    pub from: u32,
    /// `None` is past the last phase.
    pub to: Option<String>,
    pub closes_at_once: bool,
}

/// A change of the stored course.
#[derive(Clone, Debug, PartialEq)]
pub struct Passage {
    pub course: Course,
    /// The phase that is left or entered again, if any.
    pub from: Option<String>,
    pub enters: bool,
    pub why: String,
}

struct Steering<'a> {
    team: &'a Team,
    snapshot: &'a Snapshot,
    now: Time,
}

pub fn passage(team: &Team, snapshot: &Snapshot, now: Time, request: &Request) -> Option<Passage> {
    let (first, steering) = (team.phases.keys().next()?, Steering { team, snapshot, now });
    let Some(course) = snapshot.course.as_ref().filter(|course| course.life == snapshot.life) else {
        return Some(steering.begin(first, request.flags.resume));
    };
    let Some(phase) = team.phases.get(&course.phase) else {
        return steering.reroute(course.clone());
    };
    match &request.moves {
        Some(asked) if asked.from == course.serial => {
            let mut course = steering.with_results(course, phase, None);
            course.failures.clear();
            steering
                .go(course, asked.to.as_deref(), asked.closes_at_once, "as asked".into())
                .filter(|passage| Some(&passage.course) != snapshot.course.as_ref())
        }
        _ if request.is_supervisor() && course.is_moving() => steering.advance(course, phase),
        _ => None,
    }
}

pub fn deadline(team: &Team, course: &Course) -> Option<Time> {
    Some(course.since + team.phases.get(&course.phase)?.timeout.filter(|_| course.is_moving())?)
}

/// Names one sending of the phase's prompt. It changes with the entry and with an edit, and not with the results.
pub fn prompt_key(team: &Team, course: &Course, name: &AgentName) -> Option<String> {
    let text = team.phase_prompt(&course.phase, name, |phase| format!("{{{{ results {phase:?} }}}}"))?;
    Some(format!("{}/{}/{}", course.life, course.serial, digest([text]))).filter(|_| !course.is_guessed)
}

pub fn owes_prompt(team: &Team, course: &Course, name: &AgentName, seen: Option<&Seen>) -> bool {
    let sent = seen.and_then(|seen| seen.history.record.prompted.as_ref()).map(|(key, _)| key);
    prompt_key(team, course, name).is_some_and(|key| sent != Some(&key))
}

/// Whether the agent has ended its part in this round, and if so whether it failed.
pub fn outcome(team: &Team, course: &Course, seen: &Seen) -> Option<bool> {
    let prompt = seen.history.record.prompted.as_ref().map(|(_, id)| *id);
    let awaits_prompt = owes_prompt(team, course, &seen.name, Some(seen))
        || seen
            .history
            .queued()
            .is_some_and(|queued| queued.is_brief() || queued.progress.mail.map(|batch| batch.first) <= prompt)
        || prompt.is_some_and(|id| seen.mail.holds_up_to(id));
    let said = seen.result().filter(|(id, _)| *id > course.after_message && !awaits_prompt).map(|(_, failed)| failed);
    let ended = seen
        .launch()
        .filter(|launch| launch.kind.is_none() && launch.stopping.is_none())
        .and_then(|launch| launch.ended);
    said.or(ended.filter(|(_, at)| *at > course.since && !seen.is_running()).map(|_| !seen.is_finished()))
}

/// A plain process, such as a server, is waited for only in a phase that has no other agents.
pub fn awaited<'a>(team: &Team, phase: &'a Phase) -> Vec<&'a AgentName> {
    let has_kind = |name: &&AgentName| team.agents.get(*name).is_some_and(|agent| agent.spec.kind.is_some());
    let with_kind: Vec<&AgentName> = phase.agents.iter().filter(has_kind).collect();
    if with_kind.is_empty() { phase.agents.iter().collect() } else { with_kind }
}

impl Steering<'_> {
    fn begin(&self, first: &str, resumes: bool) -> Passage {
        let Steering { team, snapshot, .. } = self;
        let running: Vec<&AgentName> =
            snapshot.agents.values().filter(|seen| seen.pane.is_some()).map(|seen| &seen.name).collect();
        let is_guessed = snapshot.stored.is_none() && running.iter().any(|name| team.is_phased(name));
        let misfit = |phase: &&String| {
            let closed = running.iter().filter(|name| team.is_dormant(Some(phase), name)).count();
            (closed, team.phases[*phase].agents.iter().filter(|name| !running.contains(name)).count())
        };
        let earlier = snapshot.course.clone().filter(|course| {
            resumes && course.state != PhaseState::Complete && team.phases.contains_key(&course.phase)
        });
        let (phase, why) = match (&earlier, team.phases.keys().min_by_key(misfit)) {
            (_, Some(fitting)) if is_guessed => (fitting.clone(), "the ledger is lost, and the running agents fit it"),
            (Some(earlier), _) => (earlier.phase.clone(), "where the team was at `down`"),
            _ => (first.to_owned(), "the first phase"),
        };
        let mut course = Course { life: snapshot.life.clone(), resumes, ..earlier.unwrap_or_default() };
        if let Some(last) = snapshot.course.as_ref().filter(|_| resumes) {
            course.rejections.clone_from(&last.rejections);
        }
        let passage = self.enter(course, &phase, false, why.into());
        Passage { from: None, course: Course { is_guessed, ..passage.course }, ..passage }
    }

    /// An edit has renamed or removed the phase. The ones before it are not gone through again.
    fn reroute(&self, mut course: Course) -> Option<Passage> {
        let (new, old, gone) =
            (&self.team.phases, &self.snapshot.stored.as_deref().unwrap_or(self.team).phases, course.phase.clone());
        let place = old.get_index_of(&gone).unwrap_or(0);
        if let Some((name, _)) =
            new.get_index(place).filter(|(name, _)| !old.contains_key(*name) && old.len() == new.len())
        {
            course.rounds.insert(name.clone(), course.round());
            course.failures.extend(course.failures.get(&gone).map(|failures| (name.clone(), *failures)));
            let rejection = course.rejections.remove(&gone);
            course.rejections.extend(rejection.map(|rejection| (name.clone(), rejection)));
            let state = course.state.clone();
            return self.stay(Course { phase: name.clone(), ..course }, state, format!("it was named {gone}"));
        }
        let passed = old.keys().take(place).filter_map(|name| new.get_index_of(name)).max();
        let why = format!("phase {gone} is no longer in the manifest");
        match new.get_index(passed.map_or(0, |passed| passed + 1)) {
            Some((name, _)) => Some(self.enter(course, name, false, why)),
            None => self.stay(Course { phase: new.last()?.0.clone(), ..course }, PhaseState::Complete, why),
        }
    }

    fn enter(&self, mut course: Course, phase: &str, closes_at_once: bool, why: String) -> Passage {
        let from = Some(std::mem::replace(&mut course.phase, phase.to_owned()));
        *course.rounds.entry(phase.to_owned()).or_default() += 1;
        let leaving =
            self.snapshot.agents.keys().filter(|name| closes_at_once && self.team.is_dormant(Some(phase), name));
        let course = Course {
            serial: course.serial + 1,
            since: self.now,
            after_message: self.snapshot.last_message,
            state: PhaseState::Open,
            closing: leaving.cloned().collect(),
            is_guessed: false,
            ..course
        };
        Passage { course, from, enters: true, why }
    }

    fn stay(&self, course: Course, state: PhaseState, why: String) -> Option<Passage> {
        Some(Passage { course: Course { state, ..course }, from: None, enters: false, why })
    }

    fn go(&self, course: Course, to: Option<&str>, closes_at_once: bool, why: String) -> Option<Passage> {
        match to {
            Some(phase) => Some(self.enter(course, phase, closes_at_once, why)),
            None => self.stay(course, PhaseState::Complete, why),
        }
    }

    fn with_results(&self, course: &Course, phase: &Phase, more: Option<String>) -> Course {
        let said = |name: &AgentName| {
            let seen = self.snapshot.agents.get(name)?;
            let earlier = seen
                .mail
                .done
                .filter(|(id, _)| *id > course.after_message && matches!(course.state, PhaseState::Checking(_)));
            let failed =
                if outcome(self.team, course, seen).or(earlier.map(|(_, failed)| failed))? { " (failed)" } else { "" };
            Some(format!("{name}{failed}: {}", seen.mail.result).trim_end().to_owned())
        };
        let results: Vec<String> = phase.agents.iter().filter_map(said).chain(more).collect();
        let mut course = Course { previous: Some(course.phase.clone()), ..course.clone() };
        course.results.insert(course.phase.clone(), results.join("\n"));
        course
    }

    fn advance(&self, course: &Course, phase: &Phase) -> Option<Passage> {
        let awaited = awaited(self.team, phase);
        let of = |name: &AgentName| outcome(self.team, course, self.snapshot.agents.get(name)?);
        let failed: Vec<&&AgentName> = awaited.iter().filter(|name| of(name) == Some(true)).collect();
        let is_late = deadline(self.team, course).is_some_and(|deadline| self.now >= deadline);
        let starts = if let PhaseState::Checking(starts) = course.state { starts } else { 0 };
        let fail = |cause: String, output: Option<&str>| self.fail(course, phase, cause, output);
        let is_all_done = awaited.iter().all(|name| of(name).is_some());
        let tree = |name: &AgentName| self.team.agents.get(name)?.spec.worktree.as_ref();
        let checked = self.team.checked_in(phase);
        let is_author = |seen: &&Seen| {
            awaited.contains(&&seen.name)
                || checked
                    .is_some_and(|name| *name == seen.name || (tree(name).is_some() && tree(name) == tree(&seen.name)))
        };
        let mut authors = self.snapshot.agents.values().filter(|seen| seen.kind.is_some()).filter(is_author);
        let has_gone_on =
            |seen: &&Seen| seen.has_worked_since(course.check_began) || seen.mail.done_at > Some(course.check_began);
        if starts > 0
            && let Some(seen) = authors.clone().find(has_gone_on)
        {
            let why = format!("{} went on during the check, so that does not count", seen.name);
            return self.stay(course.clone(), PhaseState::Open, why);
        }
        let is_at_work = |seen: &Seen| {
            seen.result().is_none() && (seen.life == Life::Running(Activity::Busy) || seen.history.is_in_flight())
        };
        match (&self.snapshot.check, &phase.check) {
            // One of them has a message on its way.
            (Check::Ended { .. }, _)
                if !is_late && authors.clone().any(|seen| seen.is_running() && seen.is_past_done()) =>
            {
                None
            }
            (Check::Ended { passed: true, .. }, _) if starts > 0 => self.pass(course, phase),
            (Check::Ended { output, .. }, Some(check)) if starts > 0 => {
                let last = output
                    .lines()
                    .rfind(|line| !line.trim().is_empty())
                    .map(|line| format!(" ({})", one_line(line, 120)));
                fail(format!("the check `{check}` failed{}", last.unwrap_or_default()), Some(output))
            }
            _ if starts == 0 && !failed.is_empty() && is_all_done => fail(format!("{} failed", list(failed)), None),
            (_, None) if starts > 0 || is_all_done => self.pass(course, phase),
            _ if is_late => fail(
                format!("its timeout of {} was over", phase.timeout.map(show_duration).unwrap_or_default()),
                Some(""),
            ),
            (Check::Running, _) => None,
            _ if starts >= MOST_CHECK_STARTS => fail("its check was killed again and again".into(), Some("")),
            _ if starts > 0 || (is_all_done && !authors.any(is_at_work)) => {
                let course = Course { check_began: self.now, ..course.clone() };
                self.stay(course, PhaseState::Checking(starts + 1), String::new())
            }
            _ => None,
        }
    }

    fn pass(&self, course: &Course, phase: &Phase) -> Option<Passage> {
        let mut next = self.with_results(course, phase, None);
        next.failures.remove(&course.phase);
        next.rejections.remove(&course.phase);
        let mut passage =
            self.go(next, self.team.phase_after(&course.phase), true, format!("{} passed", course.phase))?;
        // What a person is typing was not given up by the agent's `done`.
        passage.course.closing.retain(|name| {
            !self.snapshot.agents.get(name).is_some_and(|seen| {
                seen.life == Life::Running(Activity::Draft { ours: false }) && !seen.may_be_in_turn()
            })
        });
        Some(passage)
    }

    /// `output` is there for a cause that no agent's result tells of.
    fn fail(&self, course: &Course, phase: &Phase, cause: String, output: Option<&str>) -> Option<Passage> {
        let name = &course.phase;
        let mut next = self.with_results(
            course,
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
            (Some(_), _) => self.stay(next, PhaseState::Halted(format!("{used_up}, which is its max_rounds")), used_up),
            (None, _) => self.stay(next, PhaseState::Halted(cause.clone()), cause),
        }
    }
}

impl Inputs<'_> {
    /// Whether the agent is to have no pane, because of the phase or because it traces one that is stopped.
    pub(super) fn is_dormant(&self, name: &AgentName) -> bool {
        let traced = self.team.agents.get(name).and_then(|agent| self.seen.get(agent.follows.as_ref()?));
        self.team.is_dormant(self.course.map(|course| &*course.phase), name)
            || traced.is_some_and(|seen| self.is_stopping(seen))
    }

    /// Whether its time has come, so that it is started with no `apply`.
    pub(super) fn is_woken(&self, name: &AgentName, seen: Option<&Seen>) -> bool {
        let is_next = |course: &Course| {
            let record = seen.map(|seen| &seen.history.record).filter(|record| !record.retired);
            let launch = record.and_then(|record| record.launch.as_ref());
            // A launch that a crash cut short has no process.
            let is_due = launch.is_none_or(|launch| {
                launch.ended.map_or(launch.process.is_none() && !seen.is_some_and(Seen::is_running), |(_, at)| {
                    at <= course.since
                })
            });
            is_due
                && course.is_moving()
                && self.team.is_in(&course.phase, name)
                && !record.is_some_and(|record| record.stopped)
        };
        !self.is_dormant(name)
            && (seen.is_some_and(|seen| seen.history.record.dormant) || self.course.is_some_and(is_next))
    }
}
