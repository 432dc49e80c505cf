//! How the queue's target takes in the branch that it follows, its base.

use std::collections::{HashMap, HashSet};

use super::history::Signing;
use super::land::Candidate;
use super::target::{Repository, taken_ref};
use super::work::Target;
use crate::base::error::{Error, Result};
use crate::base::text::list_paths;
use crate::model::backlog::{Branches, trailer};

impl Repository {
    /// Creates the target's branch at `target.tip`, unless it exists.
    pub fn create_target(&self, target: &Target) -> Result<()> {
        let (git, name) = (self.git(), format!("refs/heads/{}", target.branch));
        if git.commit(&name)?.is_some() {
            return Ok(());
        }
        // An earlier branch with this name may have left its record of the base.
        git.call("update-ref -d").arg(taken_ref(&target.branch)).run()?;
        git.call("update-ref").args([&name, &target.tip, ""]).run()
    }

    /// Records the base's tip, if the default target has it.
    pub fn note_base(&self, Branches { target, base, into, .. }: &Branches) -> Result<()> {
        let git = self.git();
        if let (Some(base), None) = (base, into)
            && let (Some(base), Some(tip)) = (git.branch_tip(base)?, git.branch_tip(target)?)
            && git.is_ancestor(&base, &tip)?
        {
            git.call("update-ref").args([taken_ref(target), base]).run()?;
        }
        Ok(())
    }

    /// The commit that the target moves to as it takes in the base's tip. With `may_restart`, the target's history may
    /// be replaced by one that starts from that tip. That is safe only for the default target, with no task in work.
    pub fn with_base(&self, target: &Target, base: &Target, may_restart: bool) -> Result<Candidate> {
        let git = self.git();
        let commit = match git.commit(&taken_ref(&target.branch))? {
            _ if git.is_ancestor(&target.tip, &base.tip)? => base.tip.clone(),
            Some(taken) if !git.is_ancestor(&taken, &base.tip)? => {
                if !may_restart {
                    return Err(Error::failed(format!(
                        "{} has lost commits that {} has from it",
                        base.branch, target.branch
                    ))
                    .hint("they are taken out once no task is in work"));
                }
                self.rebuilt(target, base, &taken)?
            }
            _ if git.is_ancestor(&base.tip, &target.tip)? => target.tip.clone(),
            _ => self.merged(target, base, may_restart)?,
        };
        Ok(Candidate::of_commit(commit))
    }

    /// A merge of the base into the target. With `may_restart`, just the base's tip if that has all the target's work.
    fn merged(&self, target: &Target, base: &Target, may_restart: bool) -> Result<String> {
        let git = self.git();
        let own = git.tasks_between(Some(&base.tip), &target.tip)?;
        let theirs: HashMap<String, String> = git.tasks_between(Some(&target.tip), &base.tip)?.into_iter().collect();
        // The target's oldest tasks, for as long as the base has them too, each with its commit on both branches.
        let shared: Vec<_> = own.iter().rev().map_while(|(id, commit)| Some((commit, theirs.get(id)?))).collect();
        let (content, mut other) = (git.tree_of(&base.tip)?, base.tip.clone());
        // If the base has squashed those tasks, their last commit becomes a parent of the base's side, so that their
        // changes are not merged twice. That is skipped if the base has only cherry-picked some of them, since the
        // merge would then take the others out of the target.
        if let Some((commit, squash)) = shared.last()
            && let merged = git.merged_tree(squash, commit)?
            && merged.conflicts.is_empty()
            && merged.id == git.tree_of(squash)?
        {
            other = git.new_commit(&content, &[&base.tip, commit], "Note a squash", Signing::Never)?;
        }
        let merged = git.merged_tree(&target.tip, &other)?;
        if !merged.conflicts.is_empty() {
            let (files, [base, target]) = (list_paths(&merged.conflicts), [base, target].map(|it| &it.branch));
            return Err(Error::failed(format!("{base} conflicts with {target} in {files}"))
                .hint(format!("tasks go on without its new commits until you merge {target} into it")));
        } else if may_restart && shared.len() == own.len() && merged.id == content {
            return Ok(base.tip.clone());
        }
        let message = format!("Merge branch '{}' into {}", base.branch, target.branch);
        git.new_commit(&merged.id, &[&target.tip, &base.tip], &message, Signing::AsConfigured)
    }

    /// The target's own commits on top of a base that was amended, rebased or is another branch now. A merge would
    /// bring back what the base has dropped since `taken`. The old tip is saved under a ref.
    fn rebuilt(&self, target: &Target, base: &Target, taken: &str) -> Result<String> {
        let git = self.git();
        let ahead = |of: &[&str]| {
            git.call("rev-list --reverse --topo-order --no-merges").args([&target.tip, "--not"]).args(of).lines()
        };
        let own: HashSet<String> = ahead(&[&base.tip, taken])?.into_iter().collect();
        let theirs: HashSet<String> =
            git.tasks_between(Some(&target.tip), &base.tip)?.into_iter().map(|(id, _)| id).collect();
        let mut tip = base.tip.clone();
        for commit in ahead(&[&base.tip])? {
            let message = git.message_of(&commit)?;
            let ids: Vec<&str> = trailer::ids(&message).collect();
            let stays = if ids.is_empty() { own.contains(&commit) } else { ids.iter().any(|id| !theirs.contains(*id)) };
            if !stays {
                continue;
            }
            // With this parent, a merge brings only that one commit's change.
            let onto =
                git.new_commit(&git.tree_of(&tip)?, &[&format!("{commit}^")], "Note a rebase", Signing::Never)?;
            let merged = git.merged_tree(&onto, &commit)?;
            if !merged.conflicts.is_empty() {
                let (files, [base, target]) = (list_paths(&merged.conflicts), [base, target].map(|it| &it.branch));
                return Err(Error::failed(format!("{target} has commits that {base} has lost, and without them it conflicts in {files}"))
                    .hint(format!("rebase it yourself with `git rebase --onto {base} {taken:.12} {target}`, then run `git update-ref -d {}`", taken_ref(target))));
            }
            tip = git.new_commit(&merged.id, &[&tip], &message, Signing::AsConfigured)?;
        }
        let name = target.branch.split_once(['/', '-']).map_or(&*target.branch, |(_, name)| name);
        git.call("update-ref").args([&format!("refs/ensemble/saved/{name}/{:.12}", target.tip), &target.tip]).run()?;
        Ok(tip)
    }
}
