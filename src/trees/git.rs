//! The git program, in one folder.

use std::ffi::OsStr;
use std::path::Path;
use std::process::{Command, Output};
use std::time::Duration;

use crate::base::child;
use crate::base::error::{Error, Result};
use crate::base::text::one_line;

const LIMIT: Duration = Duration::from_secs(300);
/// A squash is looked for among this many commits. One that is not found only keeps its tree.
const MOST_TRIED: usize = 50;
/// A git hook that runs ensemble has these, and they would point git at another repository.
const MISLEADING: [&str; 5] = ["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_PREFIX"];

#[derive(Clone, Copy)]
pub struct Git<'a> {
    folder: &'a Path,
    index: Option<&'a Path>,
}

impl<'a> Git<'a> {
    pub fn at(folder: &'a Path) -> Self {
        Git { folder, index: None }
    }

    /// With an index of its own, so that the folder's stays as it is.
    pub fn with_index(self, index: &'a Path) -> Self {
        Git { index: Some(index), ..self }
    }

    pub fn output(self, args: &[impl AsRef<OsStr>]) -> Result<Output> {
        let mut git = Command::new("git");
        MISLEADING.iter().for_each(|key| _ = git.env_remove(key));
        git.arg("--no-optional-locks")
            .arg("-C")
            .arg(self.folder)
            .args(args)
            .envs(self.index.map(|index| ("GIT_INDEX_FILE", index)));
        child::run(git.env("LC_ALL", "C"), b"", LIMIT)
            .map_err(|error| Error::failed(format!("cannot run git: {error}")).hint("worktrees need git on PATH"))
    }

    /// Its output, without the last line break.
    pub fn run(self, args: &[impl AsRef<OsStr>]) -> Result<String> {
        let output = self.output(args)?;
        if !output.status.success() {
            let said = one_line(&String::from_utf8_lossy(&output.stderr), 500);
            return Err(Error::failed(format!("git failed in {}: {said}", self.folder.display())));
        }
        Ok(String::from_utf8_lossy(&output.stdout).trim_end_matches('\n').to_owned())
    }

    /// The names that a command with `-z` prints.
    pub fn names(self, args: &[&str]) -> Result<Vec<String>> {
        Ok(self.run(args)?.split('\0').filter(|name| !name.is_empty()).map(str::to_owned).collect())
    }

    pub fn commit(self, revision: &str) -> Result<Option<String>> {
        let output =
            self.output(&["rev-parse", "--quiet", "--verify", "--end-of-options", &format!("{revision}^{{commit}}")])?;
        Ok(output.status.success().then(|| String::from_utf8_lossy(&output.stdout).trim().to_owned()))
    }

    /// `None` if HEAD is detached.
    pub fn branch(self) -> Result<Option<String>> {
        Ok(Some(self.run(&["branch", "--show-current"])?).filter(|name| !name.is_empty()))
    }

    pub fn is_ancestor(self, earlier: &str, later: &str) -> Result<bool> {
        Ok(self.output(&["merge-base", "--is-ancestor", earlier, later])?.status.success())
    }

    /// Changed files, and with `untracked` those that are neither tracked nor ignored.
    pub fn changes(self, untracked: bool) -> Result<Vec<String>> {
        let which = if untracked { "--untracked-files=all" } else { "--untracked-files=no" };
        let rows = self.names(&["status", "--porcelain", "-z", "--no-renames", "--ignore-submodules=none", which])?;
        Ok(rows.iter().filter_map(|row| Some(row.get(3..)?.to_owned())).collect())
    }

    /// The tree that a merge would give, or the files that would conflict. Nothing is changed.
    pub fn merged_tree(self, ours: &str, theirs: &str) -> Result<Result<String, Vec<String>>> {
        let output =
            self.output(&["merge-tree", "--write-tree", "--name-only", "--no-messages", "-z", ours, theirs])?;
        let text = String::from_utf8_lossy(&output.stdout);
        let mut words = text.split('\0').filter(|word| !word.is_empty()).map(str::to_owned);
        match (output.status.code(), words.next()) {
            (Some(0), Some(tree)) => Ok(Ok(tree)),
            (Some(1), Some(_)) => Ok(Err(words.collect())),
            _ => Err(Error::failed(format!(
                "git cannot try the merge: {}",
                one_line(&String::from_utf8_lossy(&output.stderr), 200)
            ))
            .hint("this needs git 2.38 or later")),
        }
    }

    /// A commit that no branch points to yet. It is the user's, or ensemble's where git knows no user.
    pub fn new_commit(self, tree: &str, parents: &[&str], message: &str) -> Result<String> {
        let has_user = self.output(&["var", "GIT_COMMITTER_IDENT"])?.status.success();
        let user =
            ["-c", "user.name=ensemble", "-c", "user.email=ensemble@localhost"].into_iter().filter(|_| !has_user);
        let parents = parents.iter().flat_map(|parent| ["-p", parent]);
        self.run(&user.chain(["commit-tree", tree, "-m", message]).chain(parents).collect::<Vec<_>>())
    }

    /// Whether `target` has all that `tip` changed: by a merge, a rebase or a squash.
    pub fn holds(self, target: &str, tip: &str) -> Result<bool> {
        if self.is_ancestor(tip, target)? {
            return Ok(true);
        }
        let Ok(fork) = self.run(&["merge-base", target, tip]) else { return Ok(false) };
        let tree = |commit: &str| self.run(&["rev-parse", &format!("{commit}^{{tree}}")]);
        // Commits that cancel each other out are still work that exists nowhere else.
        if tree(tip)? == tree(&fork)? {
            return Ok(false);
        }
        // The target may have changed the same lines again since the squash. `git cherry` would overlook white space.
        let files = self.names(&["diff", "--name-only", "--no-renames", "-z", &fork, tip])?;
        let range = format!("{fork}..{target}");
        let args = ["--literal-pathspecs", "rev-list", "--reverse", &range, "--"]
            .into_iter()
            .chain(files.iter().take(MOST_TRIED).map(String::as_str));
        let earlier = self.run(&args.collect::<Vec<_>>())?;
        for commit in std::iter::once(target).chain(earlier.lines().take(MOST_TRIED)) {
            let own = tree(commit)?;
            if self.merged_tree(commit, tip).is_ok_and(|merged| merged == Ok(own)) {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
