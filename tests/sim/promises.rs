//! The promises that are checked at every effect, against what is true in the simulated world. The numbers are their
//! places in docs/guarantees.md. `commands` checks what each command reports, and `calm` how a run ends.
//!
//! A screen can change between a look and a key, and nothing can prevent that. So a key or a stop is judged by what
//! was true when its task last looked, and that look must be recent.

use std::collections::{BTreeMap, BTreeSet};

use ensemble::machine::calls::{Input, Keys};
use ensemble::model::process::Family;
use ensemble::model::team::Team;

use crate::agent::{Agent, Kind, State};
use crate::manifest::{BROKEN, SECRET};
use crate::tasks::Role;
use crate::world::HERE;
use crate::world::{World, trace};

/// A look that is older than this is no ground for a key.
const FRESH: i64 = 2500;

#[derive(Default)]
pub struct Audit {
    /// The first promise that was broken.
    pub broken: Option<String>,
    pub is_off: bool,
    /// Faults and people are still about.
    pub is_stormy: bool,
    pub requests: Vec<Request>,
    /// Each message and brief that was submitted, with the name and the conversation of the agent that took it.
    pub taken: Vec<(String, i32)>,
    /// The dialog that each answer is for, by the answer's id, and the dialogs that have had a key.
    pub answers: BTreeMap<String, u64>,
    pub answered: BTreeSet<u64>,
    tokens: BTreeSet<String>,
    /// Each result that was reported, with its lead.
    reports: BTreeSet<(String, String)>,
    /// The processes whose stop has been checked.
    stopping: BTreeSet<i32>,
    /// The agents that a `down` has stopped, with its request and the entry of a phase that the team was in.
    closed_by_down: BTreeMap<String, (usize, Option<(String, u32)>)>,
    /// How many effects ensemble has had, and how often a `down` has ended the team's last processes.
    pub effects: u64,
    pub clearings: u64,
    pub ledger_lost_at: Option<i64>,
}

/// A command that may start or end agents.
pub struct Request {
    pub scope: Scope,
    pub task: usize,
    pub began_at: i64,
    pub is_forced: bool,
    pub ended_at: Option<i64>,
}

pub enum Scope {
    /// With each agent's argument.
    Apply(BTreeMap<String, String>),
    /// `start` or `phase next`, which give no cause for a stop.
    Start,
    /// `stop` or `restart`, of an agent, a group or `all`.
    Agent(String),
    Down,
}

#[derive(Default)]
pub struct Look {
    pub at: i64,
    pub agents: BTreeMap<i32, Agent>,
    pub dialogs: BTreeMap<i32, u64>,
}

/// The names that an agent may have by now: `count` renames the first copy.
pub fn aliases(name: &str) -> [String; 2] {
    [name.to_owned(), name.strip_suffix("-1").map_or(format!("{name}-1"), str::to_owned)]
}

/// Without a regex for the input box, that is the only draft which can be seen.
fn has_text_after_paste(agent: &Agent) -> bool {
    agent.is_typed_after_paste && agent.input.contains("[ensemble")
}

impl World {
    /// With neither a mark nor a record, nothing tells how it was launched.
    pub fn is_unknowable(&self, pid: i32) -> bool {
        self.audit.ledger_lost_at.is_some() && !self.programs[&pid].was_marked
    }

    pub fn breaks(&mut self, promise: &str, how: String) {
        if !self.audit.is_off && !self.current.is_some_and(|task| self.tasks[task].is_killed) {
            trace!(self, "BROKEN: {how}");
            self.audit.broken.get_or_insert(format!("{promise}: {how}"));
        }
    }

    pub fn note_look(&mut self, computer: usize) {
        let here = self.agents().filter(|(pid, _)| self.programs[pid].computer == computer);
        let look =
            Look { at: self.now, agents: here.map(|(pid, agent)| (pid, agent.clone())).collect(), ..Look::default() };
        self.task().looks[computer] = look;
    }

    pub fn check_own(&mut self, pid: i32, verb: &str) {
        if self.programs[&pid].marker.is_empty() {
            self.breaks("1 only its own", format!("it {verb} {}", self.describe(pid)));
        }
    }

    pub fn check_effect(&mut self, effect: &str) {
        self.audit.effects += 1;
        if self.current.is_some_and(|task| self.tasks[task].role == Role::DryRun) {
            self.breaks("8 the plan is the truth", format!("a dry run tries to {effect}"));
        }
    }

    pub fn check_secret(&mut self, text: &str, place: &str) {
        if text.contains(SECRET) {
            self.breaks("7 secrets stay put", format!("a secret reaches {place}"));
        }
    }

    pub fn check_unlocked(&mut self, verb: &str) {
        if self.files.holds_team_lock(self.task_id()) {
            self.breaks("nothing waits under the lock", format!("it {verb} while it holds the team's lock"));
        }
    }

    pub fn check_keys(&mut self, computer: usize, Input { pane, keys, mark }: &Input) {
        if let (Keys::Stroke(_, sight), Some(keyed)) = (keys, mark.as_ref().and_then(|mark| mark.keyed.as_ref())) {
            // It is judged as it lands.
            let shown = self.task().answers.filter(|_| sight.dialog.is_some());
            return self.audit.answers.extend(shown.map(|dialog| (keyed.by.clone(), dialog)));
        }
        if self.night.is_some() && matches!(keys, Keys::Paste(_)) {
            self.check_night_paste(pane.pid);
        }
        let (now, who) = (self.now, self.describe(pane.pid));
        let task = self.task();
        let look = &task.looks[computer];
        // A host refuses late keys by their fencing token. And where every call is slow, keys must go in the end.
        let is_old = computer == HERE && now - look.at > FRESH << task.hangs.saturating_sub(1).min(8);
        let Some(seen) = look.agents.get(&pane.pid) else { return };
        let is_mixed = match seen.kind {
            Kind::Bot => has_text_after_paste(seen),
            _ => seen.has_draft,
        };
        let (promise, how) = match keys {
            _ if is_old => ("9 only a person answers", "on a screen that is seconds old"),
            _ if matches!(seen.state, State::Dialog { .. }) => ("9 only a person answers", "at a dialog"),
            Keys::Enter | Keys::Submit(_) if is_mixed => ("5 no work lost", "and submits a person's draft"),
            Keys::Paste(_) | Keys::Command(_) if !seen.input.is_empty() || seen.state != State::Idle => {
                ("5 no work lost", "which is not at an empty input box")
            }
            _ => return,
        };
        self.breaks(promise, format!("it types into {who} {how}"));
    }

    pub fn check_prompt(&mut self, pid: i32, prompt: &str) {
        let headers = prompt.lines().filter_map(|line| line.split_once("[ensemble: ")?.1.rsplit_once(", id "));
        for token in headers.map(|(_, token)| token).collect::<BTreeSet<_>>() {
            if !self.audit.tokens.insert(token.to_owned()) {
                self.breaks("3 once", format!("{} takes the delivery {token} again", self.describe(pid)));
            }
        }
        let lead = self.programs[&pid].agent.as_ref().unwrap().name.to_string();
        for report in prompt.split(" is done:\n").skip(1).filter_map(|rest| rest.split([':', ' ', '\n']).next()) {
            if !self.audit.reports.insert((report.to_owned(), lead.clone())) {
                self.breaks("3 once", format!("{} takes the report of {report} again", self.describe(pid)));
            }
        }
        let words = prompt.split(|c: char| !c.is_ascii_alphanumeric() && c != '-');
        for word in words.filter(|word| word.starts_with("brief-") || word.starts_with("message-")) {
            let word = word.trim_end_matches(|c: char| !c.is_ascii_digit());
            let agent = self.programs[&pid].agent.as_ref().unwrap();
            // An edit can bring an earlier brief back.
            let may_repeat =
                word.starts_with("brief-") && (prompt.contains("replaces your last brief") || self.is_unknowable(pid));
            let is_passed_on = self
                .audit
                .taken
                .iter()
                .rfind(|(taken, _)| taken == word)
                .is_some_and(|(_, earlier)| self.may_pass_on(*earlier, pid));
            if !may_repeat
                && !is_passed_on
                && self.takers(word).any(|earlier| {
                    earlier.conversation == agent.conversation
                        || (word.starts_with("message-") && earlier.name == agent.name)
                })
            {
                self.breaks("3 once", format!("{} takes {word} again", self.describe(pid)));
            }
            self.audit.taken.push((word.to_owned(), pid));
        }
    }

    /// The agents that have taken that brief or message.
    pub fn takers<'a>(&'a self, text: &'a str) -> impl Iterator<Item = &'a Agent> {
        let takers = self.audit.taken.iter().filter(move |(taken, _)| taken == text);
        takers.filter_map(|(_, pid)| self.programs[pid].agent.as_ref())
    }

    /// The other live processes of the same agent.
    fn twins(&self, pid: i32) -> impl Iterator<Item = i32> {
        let names = aliases(&self.programs[&pid].agent.as_ref().unwrap().name);
        self.agents()
            .filter(move |(other, agent)| *other != pid && names.contains(&agent.name.to_string()))
            .map(|(pid, _)| pid)
    }

    /// A late call can leave a second process on the other computer, and the next `apply` closes that.
    pub fn check_launch(&mut self, pid: i32) {
        if self.twins(pid).any(|twin| self.programs[&twin].computer == self.programs[&pid].computer) {
            self.breaks("4 the least change", format!("{} is launched while it runs", self.describe(pid)));
        }
        let name = self.programs[&pid].agent.as_ref().unwrap().name.to_string();
        let Some((down, entry)) = self.audit.closed_by_down.remove(&name) else { return };
        let began = self.audit.requests[down].began_at;
        let may_have_asked =
            |request: &Request| !matches!(request.scope, Scope::Down) && request.ended_at.is_none_or(|at| at >= began);
        if entry.is_some() && entry == self.phase_entry() && !self.audit.requests.iter().any(may_have_asked) {
            self.breaks("4 the least change", format!("{} is launched again after down closed it", self.describe(pid)));
        }
    }

    /// A pane is closed or used again only once its agent has been stopped.
    pub fn check_close(&mut self, pid: i32) {
        self.check_own(pid, "closes the pane of");
        if self.agent(pid).is_some() && !self.audit.stopping.contains(&pid) {
            self.breaks("5 no work lost", format!("{} is ended with no stop", self.describe(pid)));
        }
    }

    pub fn check_signal(&mut self, computer: usize, team: &Team, family: &Family) {
        if family.root.is_none_or(|root| !self.audit.stopping.contains(&root.pid)) {
            self.check_stop(computer, team, family);
        }
    }

    /// An agent is stopped only for a cause, and one that is at work only by a `--force` that was meant for that.
    pub fn check_stop(&mut self, computer: usize, team: &Team, family: &Family) {
        let of_launch = |pid: &i32| self.programs[pid].marker == family.marker;
        let Some(pid) = self.agents().map(|(pid, _)| pid).find(of_launch) else { return };
        self.audit.stopping.insert(pid);
        let Some(seen) = self.task().looks[computer].agents.get(&pid).cloned() else { return };
        let (who, names, born) = (self.describe(pid), aliases(&seen.name), self.programs[&pid].born);
        trace!(self, "begins to stop {who}");
        let is_own_down = |request: &Request| request.task == self.task_id() && matches!(request.scope, Scope::Down);
        if let Some(down) = self.audit.requests.iter().position(is_own_down).filter(|_| !self.files.is_full) {
            self.audit.closed_by_down.insert(seen.name.to_string(), (down, self.phase_entry()));
        }
        let declared = names.iter().find_map(|name| team.agents.get_key_value(name.as_str()));
        let argument = declared.map(|(_, agent)| &agent.spec.args[0]);
        // `count` gives an agent's worktree another name.
        let is_edited =
            argument != Some(&seen.args[0]) || declared.is_some_and(|(_, agent)| agent.spec.worktree != seen.worktree);
        let covers = |request: &&Request| match &request.scope {
            _ if request.ended_at.is_some_and(|at| at < born) => false,
            Scope::Apply(arguments) => is_edited && names.iter().find_map(|name| arguments.get(name)) == argument,
            Scope::Agent(who) => who == "all" || seen.name.starts_with(who.as_str()),
            Scope::Down => true,
            Scope::Start => false,
        };
        let requests: Vec<&Request> = self.audit.requests.iter().filter(covers).collect();
        let is_asked = requests.iter().any(|request| !matches!(request.scope, Scope::Apply(_)));
        // The end of a phase closes its agents whatever they are doing.
        let is_phased = declared.is_some_and(|(name, _)| team.is_phased(name));
        // The queue starts an agent anew for each task, and ends one that is overdue whatever it is doing.
        let is_in_queue = team.is_in_queue(&seen.name);
        let is_overdue = is_in_queue && self.may_be_overdue(born);
        let has_cause = is_edited
            || is_asked
            || is_phased
            || is_in_queue
            || self.twins(pid).next().is_some()
            || self.is_unknowable(pid);
        // Its kind has gone with the ledger, so it passes for a plain process.
        let is_unknown = self.audit.ledger_lost_at.is_some()
            && seen.kind != Kind::Claude
            && !team.kinds.contains_key(&format!("{:?}", seen.kind).to_lowercase());
        let is_forced = is_phased || is_overdue || is_unknown || requests.iter().any(|request| request.is_forced);
        if !has_cause {
            self.breaks("4 the least change", format!("{who} is stopped, though it runs as declared"));
        } else if argument.is_some_and(|argument| argument == BROKEN) && !is_asked && !is_phased {
            self.breaks("5 no work lost", format!("{who} is stopped for a launch that cannot work"));
        } else if !is_forced && self.has_work(&seen, born) {
            self.breaks("5 no work lost", format!("{who} is stopped with no --force for that, while {:?}", seen.state));
        }
    }

    fn has_work(&self, agent: &Agent, born: i64) -> bool {
        // With only a screen to go by, a turn that a person began right after a `done` looks like the same turn.
        let may_seem_done = agent.has_said_done && agent.is_shared && agent.kind != Kind::Claude;
        // A lost ledger was the only record that the agent had been ready.
        let is_forgotten = self.audit.ledger_lost_at.is_some_and(|at| at >= born);
        match agent.state {
            State::Working => !agent.is_winding_up && !may_seem_done,
            State::Dialog { is_in_turn } => is_in_turn,
            _ => agent.has_draft && !is_forgotten && (agent.kind != Kind::Bot || has_text_after_paste(agent)),
        }
    }
}
