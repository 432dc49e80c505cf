//! The queue's target in its repository: which tasks it has, and the commits that go onto it.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::git::Git;
use super::history::Signing;
use super::land::{Candidate, Trial};
use super::work::Target;
use super::{Worktree, checkout, origin, prefix_in, prefixes, repository_of, team_of_branch};
use crate::base::error::{Error, Result};
use crate::base::git::common_dir;
use crate::model::backlog::progress::Change;
use crate::model::backlog::{Branches, OtherTarget};
use crate::model::secrets::Secrets;
use crate::model::team::Team;
use crate::model::team::queue::DEFAULT_TARGET;
use crate::store::TeamDir;
use crate::store::environment::{Variables, home_of};

/// How much of a diff a reviewer is sent, and of one line of it. A terminal in line mode would cut a longer line.
const MAX_DIFF_BYTES: usize = 64 << 10;
const MAX_DIFF_LINE: usize = 240;

/// The repository that tasks land in, or on a host the one that their worktrees are made from.
pub struct Repository {
    pub top: PathBuf,
    /// The environment for git. With `None`, git gets this process's.
    variables: Option<Arc<Variables>>,
}

/// The commits that the queue's branches are at.
pub struct Tips {
    pub target: Option<String>,
    /// The tip of a remote's branch with the target's name, which is all that a fresh clone has.
    pub remote: Option<String>,
    pub base: Option<String>,
    /// The last commit of the base that the target has taken in.
    pub taken: Option<String>,
}

/// The ref that holds the last commit of the base that the target has taken in.
pub(super) fn taken_ref(target: &str) -> String {
    format!("refs/ensemble/base/{target}")
}

impl Repository {
    pub fn at(top: PathBuf, variables: Variables) -> Repository {
        Repository { top, variables: (!variables.is_empty()).then(|| Arc::new(variables)) }
    }

    /// The repository of the queue's first worker on this machine, else the one that holds the manifest.
    pub fn of_queue(team: &Team, variables: Variables) -> Result<Repository> {
        let workers = team.queue.iter().flat_map(|queue| &queue.workers).filter_map(|name| team.agents.get(name));
        let found = match workers.map(|agent| &agent.spec).find(|spec| spec.host.is_none()) {
            Some(spec) => origin(team, spec, &home_of(&variables)),
            None => repository_of(team.folder()),
        };
        let (top, _) = found.ok_or_else(|| Error::failed("the queue's repository is gone"))?;
        Ok(Repository::at(top, variables))
    }

    pub(super) fn git(&self) -> Git<'_> {
        Git::at(&self.top).with_variables(self.variables.as_deref())
    }

    /// The worktree of that name as it is on record, whether or not it exists.
    pub fn worktree(&self, dir: &TeamDir, name: &str, prefix: &str) -> Result<Worktree> {
        let unrecorded = || Worktree::new(dir, name, &self.top, format!("{prefix}{name}"));
        let worktree = Worktree::read(&dir.worktrees().join(name))?.unwrap_or_else(unrecorded);
        Ok(Worktree { variables: self.variables.clone(), ..worktree })
    }

    /// The files that change when one of these branches moves.
    pub fn ref_files(&self, branches: &Branches) -> Vec<PathBuf> {
        let loose = branches.base.iter().chain([&branches.target]).map(|name| Path::new("refs/heads").join(name));
        let names =
            loose.chain(["packed-refs", "reftable/tables.list", &taken_ref(&branches.target)].map(PathBuf::from));
        common_dir(&self.top).map(|common| names.map(|name| common.join(name)).collect()).unwrap_or_default()
    }

    /// Chooses the target and its base, which is the branch that the checkout is on. A target that is the repository's
    /// trunk gets no base, so that no other branch is ever merged into it.
    pub fn choose_branches(&self, team: &str, into: Option<&str>) -> Result<Branches> {
        let git = self.git();
        if common_dir(&self.top).is_some_and(|common| common.join("shallow").exists()) {
            let cause =
                format!("{} is a shallow clone, whose history cannot say which tasks have landed", self.top.display());
            return Err(Error::usage(cause).hint("`git fetch --unshallow --filter=blob:none` brings that history"));
        }
        let prefix = prefix_in(git, team)?;
        let target = into.map_or_else(|| format!("{prefix}{DEFAULT_TARGET}"), str::to_owned);
        let is_trunk = into.is_some() && {
            let defaults = git.call("for-each-ref --format=%(symref:lstrip=3) refs/remotes/*/HEAD").lines()?;
            ["main", "master"].contains(&target.as_str()) || defaults.contains(&target)
        };
        let base = git.branch()?.filter(|base| *base != target && !is_trunk);
        Ok(Branches { prefix, target, into: into.map(str::to_owned), base })
    }

    pub fn tips(&self, Branches { target, base, .. }: &Branches) -> Result<Tips> {
        let [own, base] = [Some(target), base.as_ref()].map(|name| name.map(|name| format!("refs/heads/{name}")));
        let mut call = self.git().call("for-each-ref --sort=-committerdate --format=%(objectname)%20%(refname)");
        call = call.args(own.iter().chain(&base)).args([format!("refs/remotes/*/{target}"), taken_ref(target)]);
        let output = call.output()?;
        // git passes over a damaged ref with a warning, and the target would seem to be new.
        if !output.status.success() || String::from_utf8_lossy(&output.stderr).contains("broken") {
            return Err(call.failure(&output));
        }
        let rows = String::from_utf8_lossy(&output.stdout).into_owned();
        let find = |is_it: &dyn Fn(&str) -> bool| {
            rows.lines()
                .filter_map(|row| row.split_once(' '))
                .find(|(_, name)| is_it(name))
                .map(|(id, _)| id.to_owned())
        };
        Ok(Tips {
            target: find(&|name| Some(name) == own.as_deref()),
            remote: find(&|name| name.starts_with("refs/remotes/") && name.ends_with(target)),
            base: find(&|name| Some(name) == base.as_deref()),
            taken: find(&|name| name == taken_ref(target)),
        })
    }

    /// The default targets of all teams that have commits beyond `tip`.
    pub fn targets_beyond(&self, tip: &str) -> Result<Vec<OtherTarget>> {
        let patterns = ["refs/heads", "refs/remotes/*"]
            .into_iter()
            .flat_map(|root| prefixes("*").map(|prefix| format!("{root}/{prefix}{DEFAULT_TARGET}")));
        let call = self.git().call("for-each-ref --format=%(objectname)%20%(refname:lstrip=2) --no-merged").arg(tip);
        let mut targets = Vec::new();
        for (commit, branch) in call.args(patterns).lines()?.iter().filter_map(|row| row.split_once(' ')) {
            let Some(team) = team_of_branch(branch) else { continue };
            let landed = self.tasks_between(Some(tip), commit)?.into_iter().map(|(id, _)| id).collect();
            targets.push(OtherTarget { team: team.to_owned(), branch: branch.to_owned(), landed });
        }
        Ok(targets)
    }

    pub fn commit(&self, revision: &str) -> Result<String> {
        let missing = || Error::failed(format!("{revision} is no commit of {}", self.top.display()));
        self.git().commit(revision)?.ok_or_else(missing)
    }

    pub fn is_ancestor(&self, earlier: &str, later: &str) -> Result<bool> {
        self.git().is_ancestor(earlier, later)
    }

    /// Each task's id with its commit, among the commits after `old` up to `new`, the newest first.
    pub fn tasks_between(&self, old: Option<&str>, new: &str) -> Result<Vec<(String, String)>> {
        self.git().tasks_between(old, new)
    }

    /// The work up to `head` as one commit, and whether that changes nothing.
    pub fn squash(&self, head: &str, target: &Target, message: &str) -> Result<(Change, bool)> {
        let git = self.git();
        let unrelated = || Error::failed(format!("its work has no commit in common with {}", target.branch));
        let parent = git.fork_point(&target.tip, head)?.ok_or_else(unrelated)?;
        let trees = git.call("rev-parse").args([head, &parent].map(|commit| format!("{commit}^{{tree}}"))).lines()?;
        let commit = git.new_commit(&format!("{head}^{{tree}}"), &[&parent], message, Signing::AsConfigured)?;
        Ok((Change { head: head.to_owned(), commit, parent }, trees.first() == trees.last()))
    }

    /// The change on top of `tip`. If the target has not moved, that is the very commit that was reviewed.
    pub fn rebased(&self, change: &Change, tip: &str) -> Result<Trial> {
        let git = self.git();
        if change.parent == tip {
            return Ok(Trial::Clean(Candidate::of_commit(change.commit.clone())));
        }
        let merged = git.merged_tree(tip, &change.commit)?;
        if !merged.conflicts.is_empty() {
            return Ok(Trial::Conflict(merged.conflicts));
        }
        let message = git.message_of(&change.commit)?;
        let commit = git.new_commit(&merged.id, &[tip], &message, Signing::AsConfigured)?;
        Ok(Trial::Clean(Candidate::of_commit(commit)))
    }

    /// A commit's message and diff, cut to what a prompt can hold.
    pub fn describe(&self, commit: &str, secrets: &Secrets) -> Result<String> {
        let whole =
            self.git().call("diff-tree --always --format=%B --stat --patch --find-renames").arg(commit).text()?;
        let mut text = String::new();
        // A secret that was cut would no longer be found.
        for line in secrets.redact(&whole).lines() {
            if text.len() > MAX_DIFF_BYTES {
                return Ok(format!("{text}(The rest is left out. `git show {commit}` has all of it.)"));
            }
            let mut chars = line.chars();
            text.extend(chars.by_ref().take(MAX_DIFF_LINE));
            text += if chars.next().is_some() { " (cut)\n" } else { "\n" };
        }
        Ok(text)
    }

    /// Fails if the target is checked out, and the manifest has not named it.
    pub fn check_not_in_use(&self, Branches { target, into, .. }: &Branches) -> Result<()> {
        if into.is_none()
            && let Some((_, Some(folder))) = self.git().tip_and_holder(target)?
            && folder.exists()
        {
            return Err(Error::failed(format!("{target} is checked out in {}", folder.display()))
                .hint("switch to another branch there, or to its commit with `git switch --detach`"));
        }
        Ok(())
    }

    /// Moves a target that nobody has checked out. False if it is no longer at its tip.
    pub fn move_target(&self, target: &Target, commit: &str) -> Result<bool> {
        checkout::compare_and_swap(
            self.git(),
            &format!("refs/heads/{}", target.branch),
            &target.tip,
            commit,
            "ensemble queue",
        )
    }
}
