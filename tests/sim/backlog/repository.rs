//! What there is of git: the user's branch, the target as a chain of commits, and the members' worktrees.

use std::collections::BTreeMap;
use std::sync::Arc;

use ensemble::base::error::{Error, Result};
use ensemble::model::backlog::{Branches, TargetState};

use crate::tasks::step;
use crate::world::{World, trace, with};

#[derive(Default)]
pub struct Repository {
    pub base: Vec<Commit>,
    /// It is empty until the branch is made.
    pub target: Vec<Commit>,
    /// By the agent's name.
    pub trees: BTreeMap<String, Tree>,
    /// Each commit that has been made of a worker's files.
    pub changes: BTreeMap<String, Collected>,
    /// Each merge of a change with the target that has passed its checks.
    pub candidates: BTreeMap<String, Candidate>,
}

#[derive(Clone)]
pub struct Commit {
    pub id: String,
    pub trailer: Option<String>,
    /// The newest commit of the base that it has.
    pub base: String,
    /// `[merge] check` fails on it.
    pub is_broken: bool,
}

pub struct Tree {
    pub assignment: String,
    pub task: String,
    pub start: String,
    pub is_changed: bool,
}

pub struct Collected {
    pub trailer: String,
    pub is_approved: bool,
}

#[derive(Clone)]
pub struct Candidate {
    pub change: String,
    pub parent: String,
}

impl Repository {
    /// The target's tip, or the commit that it is to start from.
    pub fn tip(&self) -> &Commit {
        self.target.last().or(self.base.last()).unwrap()
    }

    pub fn find(&self, id: &str) -> &Commit {
        self.target.iter().chain(&self.base).find(|commit| commit.id == id).unwrap()
    }

    /// Moves the target, if it is still at `before`.
    pub fn swap(&mut self, before: &str, commit: Commit) -> bool {
        let is_there = self.target.last().is_some_and(|tip| tip.id == before);
        self.target.extend(is_there.then_some(commit));
        is_there
    }

    pub fn landings(&self, task: &str) -> usize {
        self.target.iter().filter(|commit| commit.trailer.as_deref() == Some(task)).count()
    }

    /// Whether that commit of the target has the task in its history.
    pub fn reaches(&self, commit: &str, task: &str) -> bool {
        let mut history = self.target.iter().rev().skip_while(|own| own.id != commit);
        history.any(|own| own.trailer.as_deref() == Some(task))
    }
}

impl World {
    pub fn commit_id(&mut self) -> String {
        format!("c{}", self.number())
    }

    pub fn commit_on_base(&mut self, is_broken: bool) {
        let id = self.commit_id();
        trace!(self, "a person commits {id} on the base, which breaks the check: {is_broken}");
        self.backlog.repository.base.push(Commit { base: id.clone(), id, trailer: None, is_broken });
        self.note_change();
    }

    pub fn commit_on_target(&mut self) {
        let (id, tip) = (self.commit_id(), self.backlog.repository.tip().clone());
        if self.backlog.repository.swap(&tip.id, Commit { id, trailer: None, ..tip.clone() }) {
            trace!(self, "a person commits on the target");
            self.note_change();
        }
    }
}

pub fn read_target() -> Result<TargetState> {
    step();
    with(|world| {
        if world.one_in(world.odds.call) {
            trace!(world, "fault in reading the target");
            return Err(Error::failed("git did not answer"));
        }
        let repository = &world.backlog.repository;
        let (tip, base) = (repository.tip(), repository.base.last().unwrap());
        let landed = repository.target.iter().filter_map(|commit| Some((commit.trailer.clone()?, commit.id.clone())));
        Ok(TargetState {
            branches: Branches {
                prefix: "ensemble/app/".into(),
                target: "ensemble/app/landed".into(),
                into: None,
                base: Some("main".into()),
            },
            tip: tip.id.clone(),
            exists: !repository.target.is_empty(),
            behind: (tip.base != base.id).then(|| base.id.clone()),
            landed: Arc::new(landed.collect()),
            landed_on_base: Arc::default(),
        })
    })
}
