//! The commands of users and agents. Each is a task that runs the real operation, and checks what that reports.

use std::collections::BTreeMap;
use std::time::Duration;

use ensemble::base::error::{Exit, Result};
use ensemble::base::names::TeamName;
use ensemble::engine::converge::{Listener, Outcome, WaitPolicy};
use ensemble::manifest::Scrutiny;
use ensemble::manifest::memory::Memory;
use ensemble::model::launch::LaunchFlags;
use ensemble::model::message::{Manner, Message, MessageKind, USER};
use ensemble::ops::apply::{self, Loaded, Proposal};
use ensemble::ops::messages::send;
use ensemble::ops::select::Target;
use ensemble::ops::{Watcher, down, phase, start_stop, status, wait};
use ensemble::plan::Ask;
use ensemble::plan::messages::MessageStatus;
use ensemble::plan::verdict::{Finding, Verdict};

use crate::agent::{Agent, Kind};
use crate::computer::Program;
use crate::machine::SimulatedMachine;
use crate::manifest::{Manifest, SECRET};
use crate::promises::{Request, Scope, aliases};
use crate::tasks::{Role, Task};
use crate::world::{FAR, World, trace, with};

const MANIFEST: &str = "simulated-team.toml";
const EVIDENCE: &str = "2 success has evidence";

#[derive(Clone, Debug)]
pub enum Command {
    Apply { flags: LaunchFlags, policy: WaitPolicy },
    DryRun,
    Send { to: String, text: String, policy: WaitPolicy, manner: Manner },
    Answer,
    Steer { ask: Ask, who: String, force: bool },
    Down { force: bool },
    PhaseNext { force: bool },
    Status,
    Wait { who: String },
}

/// What a command has told its user.
#[derive(Default)]
pub struct Report {
    pub exit: Option<Exit>,
    pub proposal: Option<Proposal>,
    pub verdicts: Vec<Verdict>,
    pub phase: Option<String>,
}

struct Terminal;

impl Watcher for Terminal {}

impl Listener for Terminal {
    fn progress(&mut self, _: &[Verdict]) {}

    fn warn(&mut self, warning: &str) {
        with(|world| {
            trace!(world, "warns: {warning}");
            world.check_secret(warning, "a warning");
        });
    }
}

pub fn target() -> Target {
    Target { machine: &SimulatedMachine, name: TeamName::made_valid("app"), manifest: None, socket: None }
}

pub fn load(text: &str) -> (apply::Options, Loaded) {
    let variables = BTreeMap::from([("KEY".into(), SECRET.into())]);
    let files: [(&str, &[u8]); 5] =
        [(MANIFEST, text.as_bytes()), ("program", b""), ("claude", b""), ("ssh", b""), ("tell", b"")];
    let resolved = Memory(&files).resolve_with(Scrutiny::Run, &variables);
    let resolved = resolved.unwrap_or_else(|error| panic!("{text}\n{}", error.detail.unwrap().text));
    let options = apply::Options { manifest: format!("/app/{MANIFEST}").into(), ..apply::Options::default() };
    let (name, overrides) = (target().name, Default::default());
    let machine = &SimulatedMachine;
    (
        options,
        Loaded {
            machine,
            variables,
            name,
            is_named_by_folder: false,
            socket: None,
            local: None,
            overrides,
            ports: Default::default(),
            resolved,
            notes: Vec::new(),
        },
    )
}

impl World {
    /// `then` gets its report, unless it is killed.
    pub fn run(&mut self, command: Command, manifest: &Manifest, then: impl FnOnce(Report) + 'static) -> usize {
        let arguments = || manifest.copies().into_iter().map(|(name, agent)| (name, agent.launch.argument.clone()));
        let request = match &command {
            Command::Apply { flags, .. } => Some((Scope::Apply(arguments().collect()), flags.force)),
            Command::Steer { ask: Ask::Stop | Ask::Restart, who, force } => Some((Scope::Agent(who.clone()), *force)),
            Command::Down { force } => Some((Scope::Down, *force)),
            Command::Steer { .. } | Command::PhaseNext { .. } => Some((Scope::Start, false)),
            _ => None,
        };
        let name = format!("{command:?}").split(' ').next().unwrap().to_lowercase();
        let role = if matches!(command, Command::DryRun) { Role::DryRun } else { Role::Command };
        let mut task = Task { name, role, ..Task::default() };
        if let Some((scope, is_forced)) = request {
            let index = self.audit.requests.len();
            self.audit.requests.push(Request {
                scope,
                task: self.tasks.len(),
                began_at: self.now,
                is_forced,
                ended_at: None,
            });
            task.epilogue = Some(Box::new(move |world, _| world.audit.requests[index].ended_at = Some(world.now)));
        }
        trace!(self, "a user runs {command:?}");
        let manifest = manifest.clone();
        self.spawn(task, move || {
            let report = perform(command, &manifest).unwrap_or_else(|error| {
                Terminal.warn(&error.message);
                Report { exit: Some(error.exit), ..Report::default() }
            });
            let findings = || report.verdicts.iter().map(|verdict| format!("{} {:?}", verdict.agent, verdict.finding));
            with(|world| trace!(world, "exits {:?} {:?}", report.exit.unwrap(), findings().collect::<Vec<_>>()));
            then(report);
        })
    }

    /// The agent's turn ends a moment after its `done` has returned.
    pub fn say_done(&mut self, pid: i32, fails: bool) {
        let Some(agent) = self.agent(pid) else { return };
        (agent.is_winding_up, agent.has_said_done) = (true, true);
        let (from, turn) = (agent.name.to_string(), agent.turns);
        // A lead that takes this twice breaks the promise of "once".
        let result = format!("result-{}", self.number());
        let wind_up = move |world: &mut World, is_killed: bool| {
            // In a night, no task may run out of time.
            if is_killed && world.night.is_some() {
                return world.say_done(pid, fails);
            }
            let delay = world.delay(2000);
            world.after(delay, move |world| {
                if world.agent(pid).is_some_and(|agent| agent.turns == turn) {
                    world.end_turn(pid);
                }
            });
        };
        if self.programs[&pid].computer == FAR {
            trace!(self, "{} says done on the host", self.describe(pid));
            let (id, time, to) = (self.computers[FAR].messages.len() as i64 + 1, self.time(), USER.to_owned());
            let sort = if fails { MessageKind::Fail } else { MessageKind::Done };
            self.computers[FAR].messages.push(Message {
                id,
                time,
                from,
                to,
                sort,
                text: result,
                recipients: vec![],
                withdrawn: vec![],
            });
            self.note_change();
            return wind_up(self, false);
        }
        let name = format!("done of {from}");
        self.spawn(Task { name, parent: Some(pid), epilogue: Some(Box::new(wind_up)), ..Task::default() }, move || {
            if let Err(error) = send::done(&target(), &format!("{result}: I used {SECRET}"), fails, &mut Terminal) {
                Terminal.warn(&error.message);
            }
        });
    }

    /// Whether that agent lives, and did when this task last looked. One launched under another name since `began` is another.
    fn has_seen(&self, name: &str, began: i64) -> bool {
        let agents = self.tasks[self.task_id()].looks.iter().flat_map(|look| &look.agents);
        agents.filter(|(pid, _)| self.is_alive(**pid)).any(|(pid, agent)| {
            *agent.name == *name || (aliases(name).contains(&agent.name.to_string()) && self.programs[pid].born < began)
        })
    }

    /// A receipt on a screen may be for a prompt that a person has submitted in place of ours.
    fn has_taken(&self, name: &str, text: &str) -> bool {
        let is_it = |agent: &Agent| aliases(name).contains(&agent.name.to_string());
        let mut launches = self.programs.values().filter_map(|program| program.agent.as_ref());
        self.takers(text).any(is_it)
            || launches.any(|agent| is_it(agent) && agent.is_shared && agent.kind != Kind::Claude)
    }

    fn check_verdicts(&mut self, outcome: &Outcome, message: Option<&str>) {
        for Verdict { agent, finding } in &outcome.last.verdicts {
            let brief = outcome.last.team.agents.get(agent).and_then(|agent| agent.brief.as_deref());
            let claim = match finding {
                Finding::Briefed | Finding::Unanswered => brief,
                Finding::Message(MessageStatus::Delivered) => message,
                _ => None,
            };
            if let Some(text) = claim.filter(|text| outcome.waited && !self.has_taken(agent, text)) {
                self.breaks(EVIDENCE, format!("{agent} is reported as {finding:?}, and has not taken {text}"));
            }
        }
    }

    fn check_steering(&mut self, ask: Ask, names: &[String], began: i64) {
        for name in names {
            let is_it = |program: &&Program| {
                program.agent.as_ref().is_some_and(|agent| aliases(name).contains(&agent.name.to_string()))
            };
            let mut launches = self.programs.values().filter(is_it);
            let is_so = match ask {
                Ask::Stop => !self.has_seen(name, began),
                Ask::Start => launches.any(|program| program.ended_at.is_none_or(|at| at >= began)),
                Ask::Restart => launches.any(|program| program.born >= began),
            };
            if !is_so {
                self.breaks(EVIDENCE, format!("{ask:?} of {name} exits 0, and that has not happened"));
            }
        }
    }

    fn check_down(&mut self, team_id: &str) {
        let looked_at = self.task().looks.each_ref().map(|look| look.at);
        let left = self.programs.iter().find(|(_, program)| {
            let is_ours = if program.computer == FAR {
                program.born < looked_at[FAR]
            } else {
                program.marker.starts_with(team_id)
            };
            program.ending.is_none() && !program.marker.is_empty() && is_ours
        });
        if let Some((&pid, _)) = left {
            self.breaks("6 nothing left behind", format!("down exits 0, and {} lives", self.describe(pid)));
        }
    }

    /// The team's id, and how many phases it has entered.
    pub fn phase_entry(&self) -> Option<(String, u32)> {
        let sql = "SELECT record ->> 'life', record ->> 'serial' FROM course";
        self.files.ledger()?.query_row(sql, [], |row| Ok((row.get(0)?, row.get(1)?))).ok()
    }
}

fn report(outcome: Outcome, message: Option<&str>) -> Report {
    with(|world| world.check_verdicts(&outcome, message));
    Report {
        exit: Some(outcome.exit()),
        proposal: None,
        verdicts: outcome.last.verdicts,
        phase: outcome.last.plan.phase,
    }
}

fn perform(command: Command, manifest: &Manifest) -> Result<Report> {
    let (target, wait_policy, began) = (target(), WaitPolicy::Usual, with(|world| world.now));
    let done = Report { exit: Some(Exit::Done), ..Report::default() };
    Ok(match command {
        Command::Apply { flags, policy } => {
            let (options, loaded) = load(&manifest.text());
            let options = apply::Options { flags, wait_policy: policy, ..options };
            let applied = apply::apply_loaded(&options, loaded, &mut Terminal)?;
            Report { proposal: Some(applied.proposal), ..report(applied.outcome, None) }
        }
        Command::DryRun => {
            let (options, loaded) = load(&manifest.text());
            Report { proposal: Some(apply::dry_run_loaded(&options, loaded, &mut Terminal)?), ..done }
        }
        Command::Answer => Report { exit: Some(crate::answers::answer()?), ..done },
        Command::Send { to, text, policy, manner } => {
            let options =
                send::Options { to: &to, text: &text, key: None, wait_policy: policy, is_from_user: true, manner };
            send::send(&target, &options, &mut Terminal)?.outcome.map_or(done, |outcome| report(outcome, Some(&text)))
        }
        Command::Steer { ask, who, force } => {
            let flags = LaunchFlags { force, ..LaunchFlags::default() };
            let options = start_stop::Options { ask, flags, forget: false, wait_policy };
            let changed = start_stop::steer(&target, &[&who], &options, &mut Terminal)?;
            if changed.outcome.exit() == Exit::Done {
                let team = &changed.proposal.team;
                let names =
                    team.agents.keys().filter(|name| (who == "all" || name.starts_with(&who)) && !team.is_phased(name));
                let names: Vec<String> = names.map(|name| name.to_string()).collect();
                with(|world| world.check_steering(ask, &names, began));
            }
            report(changed.outcome, None)
        }
        Command::Down { force } => {
            let options = down::Options { force, dry_run: false, abandon: Vec::new(), wait_policy };
            match down::down(&target, &options, &mut Terminal)? {
                Some(down::Closed { ctx, outcome: Some(outcome), .. }) => {
                    if outcome.exit() == Exit::Done {
                        with(|world| world.check_down(&ctx.info.id));
                    }
                    report(outcome, None)
                }
                _ => done,
            }
        }
        Command::PhaseNext { force } => {
            let seen = with(|world| world.phase_entry());
            let (_, proposal, outcome) = phase::go(
                &target,
                &phase::Options { to: "next", from: None, dry_run: false, force, wait_policy },
                &mut Terminal,
            )?;
            if let Some(((team_id, serial), moved)) = seen.zip(proposal.plan.transition)
                && (moved.phase_progress.team_id != team_id
                    || moved.phase_progress.serial != serial + u32::from(moved.enters))
            {
                let how = format!("phase next skips to {}", moved.phase_progress.line());
                with(|world| world.breaks("a command acts on the state that it saw", how));
            }
            outcome.map_or(done, |outcome| report(outcome, None))
        }
        Command::Status => status::look(&target, status::Detail::States, &mut Terminal).map(|_| done)?,
        Command::Wait { who } => {
            wait::wait(&target, &[&who], wait::Until::Ready, Some(Duration::from_secs(2)), &mut Terminal)
                .map(|_| done)?
        }
    })
}
