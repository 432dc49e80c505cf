//! The one loop. Each round is a pass (observe, plan, and carry out what is due) and then a wait.
//!
//! Commands and the supervisor differ only in their `Intent`, and in a `Goal` that says when they are satisfied.

pub mod converge;
mod execute;
mod observe;
mod pass;
pub mod supervise;
mod wait;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use crate::base::error::{Class, Error, Result};
use crate::base::names::{AgentName, LaunchId, TeamName};
use crate::base::time::Time;
use crate::machine::context::TeamContext;
use crate::model::snapshot::ObserveOptions;
use crate::model::team::Team;
use crate::plan::Intent;
use crate::plan::requeue::Requeue;
use crate::plan::verdict::Verdict;
use crate::store::{Lock, TeamDir};

pub use pass::{Pass, revive_supervisor};
pub use wait::Pace;

pub struct Engine<'a> {
    pub ctx: &'a mut TeamContext,
    pub intent: Intent,
    role: Role,
    /// The team of the last pass.
    team: Option<Arc<Team>>,
    /// The launch that each agent had when this run first planned another. Any process may go on to make that.
    replaced: BTreeMap<AgentName, Option<LaunchId>>,
    /// What tmux last said of a command that it did not carry out.
    complaint: Option<String>,
    /// How old an observation may be for keys and stops to rest on it.
    fresh_for: Duration,
    /// When anything was last seen to change, and how each agent stood then.
    changed: Time,
    verdicts: Vec<Verdict>,
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    /// Its passes hold the team's lock, and carry out what is due.
    Act,
    /// It takes no lock, stores nothing, touches no pane, and sees to it that a supervisor acts.
    Watch,
}

/// What a round found.
pub enum Round {
    Passed(Box<Pass>),
    /// A `down` is at work, so nobody else acts.
    Closing,
    /// The team has gone down, or another has taken its name.
    Down,
}

pub enum Next<T> {
    Finish(T),
    /// Take the next pass at once.
    Again,
    /// Wait for this, but no longer than until that time.
    Wait(Requeue, Option<Time>),
}

pub trait Goal {
    type Output;

    /// How closely it polls screens.
    const PACE: Pace;

    /// A round that failed is unknown: the goal ends the run with that error, or tries again.
    fn judge(&mut self, engine: &mut Engine<'_>, round: Result<&mut Round>) -> Result<Next<Self::Output>>;

    /// The files whose change ends a wait. The team's own, for a goal that only watches.
    fn files(&self, dir: &TeamDir) -> Vec<PathBuf> {
        dir.stored_files().into()
    }

    /// The supervisor's claim, through which commands end a wait.
    fn claim(&self) -> Option<&Lock> {
        None
    }

    /// A command has ended a wait.
    fn called(&mut self, _engine: &mut Engine<'_>) {}

    /// Its process ends right after the pass that starts agents.
    fn leaves_at_once(&self) -> bool {
        false
    }
}

impl<'a> Engine<'a> {
    pub fn acting(ctx: &'a mut TeamContext, intent: Intent) -> Self {
        let changed = ctx.now();
        Engine {
            ctx,
            intent,
            role: Role::Act,
            team: None,
            replaced: BTreeMap::new(),
            complaint: None,
            fresh_for: execute::FRESH_FOR,
            changed,
            verdicts: Vec::new(),
        }
    }

    /// Its passes show what the supervisor would do. `team` stands in for the stored one while the ledger is lost.
    pub fn watching(ctx: &'a mut TeamContext, team: Arc<Team>, observe_options: ObserveOptions) -> Self {
        let intent = Intent { observe_options, ..Intent::supervisor() };
        Engine { role: Role::Watch, team: Some(team), ..Engine::acting(ctx, intent) }
    }

    /// `first` is a pass that the caller has taken, with the lock that it has held since, if the engine acts.
    pub fn run<G: Goal>(&mut self, mut first: Option<(Option<Lock>, Pass)>, goal: &mut G) -> Result<G::Output> {
        // A hook wakes the supervisor itself, and a command that acts looks often enough.
        let mut watched = Vec::new();
        loop {
            // Stamped before the pass, so that a change during it is not missed.
            let stamp = |file: PathBuf| (file.clone(), self.ctx.dir.disk.stamp(&file));
            let files: Vec<_> = goal.files(&self.ctx.dir).into_iter().chain(watched.drain(..)).map(stamp).collect();
            let mut round = self.round(first.take(), goal.leaves_at_once());
            match &round {
                Ok(Round::Passed(pass)) if self.role == Role::Watch => watched = self.journals(&pass.snapshot),
                Ok(Round::Passed(pass)) if self.intent.is_supervisor() => {
                    watched = wait::transcripts_under_budget(&pass.snapshot)
                }
                _ => {}
            }
            match goal.judge(self, round.as_mut().map_err(|error| error.clone()))? {
                Next::Finish(output) => return Ok(output),
                Next::Again => {}
                Next::Wait(requeue, deadline) => {
                    let pass = if let Ok(Round::Passed(pass)) = &round { Some(&**pass) } else { None };
                    if self.wait(pass, requeue, deadline, &files, goal) {
                        goal.called(self);
                    }
                }
            }
        }
    }
}

impl Round {
    pub fn pass(&mut self) -> Option<&mut Pass> {
        if let Round::Passed(pass) = self { Some(pass) } else { None }
    }

    /// Takes the pass out, for a goal that finishes with it.
    pub fn take_pass(&mut self) -> Option<Pass> {
        if let Round::Passed(pass) = std::mem::replace(self, Round::Down) { Some(*pass) } else { None }
    }
}

pub fn taken_down(team: &TeamName) -> Error {
    Error::failed(format!("team {team} was taken down meanwhile")).of(Class::Conflict)
}

pub fn applied_again(team: &TeamName) -> Error {
    Error::failed(format!("team {team} was applied again while it went down")).of(Class::Conflict)
}

pub fn lost_ledger(team: &TeamName) -> Error {
    Error::failed(format!("team {team} has lost its ledger"))
        .hint("`ensemble apply` rebuilds it from the panes, and restarts nobody")
}
