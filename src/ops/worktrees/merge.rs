//! `merge`: lands each finished worktree in turn. A failure in one does not stop the others.

use std::collections::HashMap;
use std::path::PathBuf;

use super::users::{Progress, Users};
use super::{Selection, Skipped, TeamWorktrees};
use crate::base::error::{Error, Exit, Result};
use crate::base::names::TeamName;
use crate::base::shell;
use crate::base::text::{list, list_paths, without_controls};
use crate::model::secrets::Redacted;
use crate::model::team::spec::Command;
use crate::ops::select::Target;
use crate::ops::{Quiet, Watcher};
use crate::sys::process::Interrupt;
use crate::worktree::check::{Failure, Landed};
use crate::worktree::content::Extent;
use crate::worktree::land::Trial;
use crate::worktree::work::{self, Message, Work};
use crate::worktree::{Signing, Worktree};

/// How often a landing starts over because its target has moved.
const MAX_TRIES: usize = 5;

pub struct Options<'a> {
    pub selection: Selection<'a>,
    pub message: Option<&'a str>,
    pub no_check: bool,
    pub force: bool,
    pub dry_run: bool,
}

pub struct Merges {
    pub team: TeamName,
    /// Each worktree's outcome, with the branch that its work is on.
    pub outcomes: Vec<(String, Outcome)>,
}

pub enum Outcome {
    Merged(Merged),
    Skipped(Skipped),
    Failed(Failed),
}

#[derive(Default)]
pub struct Merged {
    pub into: String,
    /// The target's new commit. `None` if it had all the work, or in a dry run.
    pub commit: Option<String>,
    pub files: Vec<PathBuf>,
    /// The files that were uncommitted in the worktree.
    pub committed: Vec<PathBuf>,
    pub is_checked: bool,
    pub notes: Vec<String>,
    /// How `on_landed` failed.
    pub hook: Option<Failure>,
}

pub struct Failed {
    pub error: Error,
    pub conflicts: Vec<PathBuf>,
    /// The end of what the check printed.
    pub output: Redacted,
}

/// Progress that is reported to the caller during the merge.
pub enum Step<'a> {
    Checking { branch: &'a str, check: &'a Command },
    Ended { branch: &'a str, outcome: &'a Outcome },
}

impl Outcome {
    fn exit(&self) -> Exit {
        match self {
            Outcome::Merged(merged) if merged.hook.is_some() => Exit::Failed,
            Outcome::Merged(_) => Exit::Done,
            Outcome::Skipped(skipped) => skipped.exit,
            Outcome::Failed(failed) => failed.error.exit,
        }
    }

    fn failed(error: Error) -> Outcome {
        Outcome::Failed(Failed { error, conflicts: Vec::new(), output: Redacted::default() })
    }
}

impl Merges {
    pub fn exit(&self) -> Exit {
        self.outcomes.iter().map(|(_, outcome)| outcome.exit()).max().unwrap_or(Exit::Done)
    }
}

struct Merger<'a> {
    team: &'a TeamWorktrees,
    options: &'a Options<'a>,
    interrupt: Interrupt,
    show: &'a mut dyn FnMut(Step<'_>),
    /// In a dry run: the commit that each target would be at by now, keyed by its branch and its real tip.
    dry_run_tips: HashMap<(String, String), String>,
}

pub fn merge(
    target: &Target,
    options: &Options<'_>,
    watcher: &mut dyn Watcher,
    show: &mut dyn FnMut(Step<'_>),
) -> Result<Merges> {
    if options.message.is_some_and(|text| without_controls(text).trim().is_empty()) {
        return Err(
            Error::usage("the message is empty").hint("leave --message out to use what the agent said with `done`")
        );
    }
    let team =
        TeamWorktrees::open(target, options.selection.who, watcher)?.without_queue(options.selection.who, true)?;
    team.require_merge_settings()?;
    let mut merger = Merger { team: &team, options, interrupt: Interrupt::catch(), show, dry_run_tips: HashMap::new() };
    let mut outcomes = Vec::new();
    for worktree in &team.worktrees {
        let mut branch = worktree.branch.clone();
        let outcome =
            merger.merge_worktree(worktree, &mut branch, watcher).unwrap_or_else(|error| Some(Outcome::failed(error)));
        if let Some(outcome) = outcome {
            (merger.show)(Step::Ended { branch: &branch, outcome: &outcome });
            outcomes.push((branch, outcome));
        }
        if outcomes.last().is_some_and(|(_, outcome)| outcome.exit() == Exit::Interrupted) {
            break;
        }
    }
    Ok(Merges { team: team.target.name.clone(), outcomes })
}

impl Merger<'_> {
    fn signing(&self) -> Signing {
        if self.options.dry_run { Signing::Never } else { Signing::AsConfigured }
    }

    /// `None` for a worktree that was never made. `branch` is set to the branch that the work is on.
    fn merge_worktree(
        &mut self,
        worktree: &Worktree,
        branch: &mut String,
        watcher: &mut dyn Watcher,
    ) -> Result<Option<Outcome>> {
        let (team, Options { selection, dry_run, .. }) = (self.team, self.options);
        let landing_lock = if *dry_run { None } else { Some(team.lock_landing(&self.interrupt, watcher)?) };
        let team_lock = if *dry_run { None } else { Some(team.dir.lock()?) };
        let users = team.users_of(worktree, &mut Quiet)?;
        let is_named = selection.who.is_some();
        let reason_to_leave_files = match (users.progress(is_named), users.at_work()) {
            (_, Some(at_work)) if is_named => return Ok(Some(Outcome::Skipped(at_work))),
            (Progress::Unfinished(skipped), _) => {
                return Ok(Some(self.skip_if_rejected(worktree, &users).unwrap_or(Outcome::Skipped(skipped))));
            }
            (_, Some(at_work)) => return Ok(Some(Outcome::Skipped(Skipped { exit: Exit::Done, ..at_work }))),
            _ if let Some(doubt) = self.skip_if_doubtful(&users) => {
                return Ok(Some(self.skip_if_rejected(worktree, &users).unwrap_or(doubt)));
            }
            (Progress::OnlyCommits(reason), None) => Some(reason),
            (Progress::Finished, None) => None,
        };
        if !dry_run {
            worktree.repair()?;
        }
        let mut worktree = worktree.reread()?;
        let extent = if reason_to_leave_files.is_some() { Extent::Commits } else { Extent::WithUncommitted };
        let Some(content) = worktree.content(extent)? else { return Ok(None) };
        drop(team_lock);

        let text = self.options.message.map(without_controls).or(users.message.clone());
        let message = Message { text, is_required: self.options.message.is_some() };
        let work = worktree.work_for(content, &self.target_of(&worktree)?, message, self.signing())?;
        branch.clone_from(&work.branch);
        let mut outcome = self.land(&mut worktree, &work, &users)?;
        drop(landing_lock);
        if let Outcome::Merged(merged) = &mut outcome {
            if let Some(reason) = reason_to_leave_files {
                merged.notes.push(format!("only its commits are taken, since {reason}"));
            }
            if let Some(phase) = &users.awaited
                && !merged.files.is_empty()
            {
                merged.notes.push(format!("phase {phase} has not passed it yet"));
            }
            merged.hook = self.run_hook(&work, &users, merged);
        }
        Ok(Some(outcome))
    }

    fn target_of(&self, worktree: &Worktree) -> Result<work::Target> {
        let mut target = worktree.target(self.team.target_branch(self.options.selection.into))?;
        if let Some(tip) = self.dry_run_tips.get(&(target.branch.clone(), target.tip.clone())) {
            target.tip.clone_from(tip);
        }
        Ok(target)
    }

    fn land(&mut self, worktree: &mut Worktree, work: &Work, users: &Users) -> Result<Outcome> {
        let (team, options) = (self.team, self.options);
        let check = team.team.merge.check.as_ref().filter(|_| !options.no_check && !options.dry_run);
        // The tree object on which the check has passed.
        let mut passed = None;
        for _ in 0..MAX_TRIES {
            let target = self.target_of(worktree)?;
            if !options.dry_run {
                worktree.undo_interrupted_landing(&target)?;
            }
            let trial =
                worktree.try_landing(work, &target, team.team.merge.strategy.unwrap_or_default(), self.signing())?;
            if !matches!(trial, Trial::Nothing)
                && let Some(held) = self.skip_if_rejected(worktree, users)
            {
                return Ok(held);
            } else if let Some(obstacle) = &work.content.obstacle {
                return Err(obstacle.clone());
            }
            let candidate = match trial {
                Trial::Nothing => return Ok(self.conclude(worktree, work, &target, Merged::default())),
                Trial::Conflict(conflicts) => return Ok(self.conflict(worktree, work, &target, conflicts)),
                Trial::Clean(candidate) => candidate,
            };
            worktree.check_landable(&target, &candidate)?;
            let mut merged =
                Merged { files: candidate.files.clone(), is_checked: check.is_some(), ..Merged::default() };
            if options.dry_run {
                let real = worktree.target(Some(&target.branch))?;
                self.dry_run_tips.insert((real.branch, real.tip), candidate.commit);
                return Ok(self.conclude(worktree, work, &target, merged));
            }
            if let Some(check) = check
                && passed.as_ref() != Some(&candidate.content)
            {
                (self.show)(Step::Checking { branch: &work.branch, check });
                let runner = team.runner(&self.interrupt);
                if let Some((_, failure)) =
                    runner.check(&team.dir, worktree, &candidate.commit, &team.team, &[check])?
                {
                    return Ok(self.failed_check(worktree, &target, failure));
                }
                passed = Some(candidate.content.clone());
                // A review may have ended while the check ran, or an agent have taken its result back.
                let users = team.users_of(worktree, &mut Quiet)?;
                if let Some(held) = self.skip_if_rejected(worktree, &users).or(self.skip_if_doubtful(&users)) {
                    return Ok(held);
                }
                *worktree = worktree.reread()?;
            }
            if let Some(left) = worktree.land(&work.commit, &work.branch, &target, &candidate)? {
                if !left.is_empty() {
                    merged.notes.push(format!(
                        "these submodules have changes of their own, and stay at their old commits: {}",
                        list_paths(&left)
                    ));
                }
                return Ok(self.conclude(worktree, work, &target, Merged { commit: Some(candidate.commit), ..merged }));
            }
        }
        Err(Error::failed(format!("its target moved {MAX_TRIES} times while it was being merged"))
            .hint("run the command again; nothing was changed"))
    }

    fn skip_if_doubtful(&self, users: &Users) -> Option<Outcome> {
        if self.options.selection.who.is_some() || self.options.force {
            return None;
        }
        users.doubt().map(Outcome::Skipped)
    }

    fn skip_if_rejected(&self, worktree: &Worktree, users: &Users) -> Option<Outcome> {
        if self.options.force {
            return None;
        }
        let reason = users.rejection.clone()?;
        let [diff, discard] = ["diff", "discard"].map(|verb| self.team.command(&format!("{verb} {}", worktree.name)));
        let hint = format!("{diff} shows it, {discard} drops it, and --force lands it all the same");
        Some(Outcome::Skipped(Skipped { agent: users.author(), reason, hint: Some(hint), exit: Exit::Unproven }))
    }

    fn sync_command(&self, worktree: &Worktree) -> String {
        let into =
            self.options.selection.into.map(|into| format!(" --into {}", shell::quote(into))).unwrap_or_default();
        self.team.command(&format!("sync {}{into}", worktree.name))
    }

    fn conflict(&self, worktree: &Worktree, work: &Work, target: &work::Target, conflicts: Vec<PathBuf>) -> Outcome {
        let error = Error::failed(format!("it conflicts with {} in {}", target.branch, list_paths(&conflicts)));
        let hint = if worktree.is_usable() {
            format!(
                "{} brings the conflict into its worktree, for its agent or you to resolve; then merge again",
                self.sync_command(worktree)
            )
        } else {
            format!(
                "`git merge {}` on {} brings the conflict into your checkout",
                shell::quote(&work.branch),
                target.branch
            )
        };
        Outcome::Failed(Failed { error: error.hint(hint), conflicts, output: Redacted::default() })
    }

    fn failed_check(&self, worktree: &Worktree, target: &work::Target, Failure { cause, output }: Failure) -> Outcome {
        let hint = format!(
            "{} is unchanged; {} brings it into the worktree, where the work can be mended",
            target.branch,
            self.sync_command(worktree)
        );
        Outcome::Failed(Failed { error: Error::failed(cause).hint(hint), conflicts: Vec::new(), output })
    }

    /// Finishes a landing. The target already has the work, so a failure here is only a note.
    fn conclude(&self, worktree: &Worktree, work: &Work, target: &work::Target, mut merged: Merged) -> Outcome {
        (merged.into, merged.committed) = (target.branch.clone(), work.content.uncommitted.clone());
        merged.notes.extend(work.notes());
        match if self.options.dry_run { Ok(Vec::new()) } else { worktree.catch_up(work) } {
            Ok(refs) if refs.is_empty() => {}
            Ok(refs) => merged
                .notes
                .push(format!("what the worktree had committed or staged instead is saved under {}", list(refs))),
            Err(error) => merged.notes.push(format!("the worktree still shows these files as uncommitted: {error}")),
        }
        if worktree.has_work_beside(work, target).unwrap_or(true) {
            merged
                .notes
                .push(format!("its agent has left {}, which has other commits; those are not merged", worktree.branch));
        }
        Outcome::Merged(merged)
    }

    fn run_hook(&self, work: &Work, users: &Users, merged: &Merged) -> Option<Failure> {
        let (commit, agent) = (merged.commit.as_ref()?, &users.author());
        let landed = Landed { branch: &work.branch, into: &merged.into, commit, agent, task: None };
        self.team.runner(&self.interrupt).on_landed(&self.team.team, &landed)
    }
}
