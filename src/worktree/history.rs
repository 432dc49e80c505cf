//! Questions about commits, and new commits that no branch points to yet. Nothing here changes a file or a ref.

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use super::git::{Git, fields, path};
use crate::base::error::Result;
use crate::model::backlog::trailer;

/// How many commits are searched for a squash. If it is missed, the only effect is that the worktree is kept.
const MAX_SQUASH_CANDIDATES: usize = 50;
/// The mode of a submodule's pointer.
pub const GITLINK: &str = "160000";

/// What a merge would give. With conflicts, its files have git's markers.
pub struct MergedTree {
    pub id: String,
    pub conflicts: Vec<PathBuf>,
}

/// One path that differs between two tree objects. A side is `None` if it has no such path.
pub struct Difference {
    pub path: PathBuf,
    pub old: Option<TreeEntry>,
    pub new: Option<TreeEntry>,
}

pub struct TreeEntry {
    pub mode: String,
    pub id: String,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Signing {
    /// As `commit.gpgSign` says.
    AsConfigured,
    /// For a commit that is only looked at, or only saved.
    Never,
}

impl Difference {
    pub fn old_pointer(&self) -> Option<&str> {
        pointer(&self.old)
    }

    /// The commit that a submodule at this path is to be at.
    pub fn new_pointer(&self) -> Option<&str> {
        pointer(&self.new)
    }
}

fn pointer(side: &Option<TreeEntry>) -> Option<&str> {
    side.as_ref().filter(|entry| entry.mode == GITLINK).map(|entry| entry.id.as_str())
}

/// Reads the output of a diff with `--raw -z --no-renames`.
fn parse_differences(bytes: &[u8]) -> Vec<Difference> {
    let (mut fields, mut differences) = (fields(bytes), Vec::new());
    while let (Some(header), Some(name)) = (fields.next(), fields.next()) {
        let header = String::from_utf8_lossy(header);
        if let [old_mode, new_mode, old, new, _] =
            header.trim_start_matches(['\n', ':']).split(' ').collect::<Vec<_>>()[..]
        {
            let side = |mode: &str, id: &str| {
                (mode != "000000").then(|| TreeEntry { mode: mode.to_owned(), id: id.to_owned() })
            };
            differences.push(Difference { path: path(name), old: side(old_mode, old), new: side(new_mode, new) });
        }
    }
    differences
}

impl Git<'_> {
    /// The id of the commit that `revision` names. `None` if there is no such name.
    pub fn commit(self, revision: &str) -> Result<Option<String>> {
        let verify = || self.call("rev-parse --quiet --verify --end-of-options");
        if let Ok(Some(id)) = verify().arg(format!("{revision}^{{commit}}")).optional_text() {
            return Ok(Some(id));
        }
        // That cannot tell a name that is missing from one whose commit is.
        let id = verify().arg(revision).optional_text()?;
        // A worktree that git has only begun to make has a HEAD of zeros.
        let id = id.filter(|id| id.bytes().any(|digit| digit != b'0'));
        id.map(|id| self.call("rev-parse --verify").arg(format!("{id}^{{commit}}")).text()).transpose()
    }

    pub fn branch_tip(self, branch: &str) -> Result<Option<String>> {
        self.commit(&format!("refs/heads/{branch}"))
    }

    pub fn has_commit(self, id: &str) -> Result<bool> {
        Ok(self.call("cat-file --batch-check").input([id], b'\n').text()?.contains(" commit "))
    }

    pub fn tree_of(self, commit: &str) -> Result<String> {
        self.call("rev-parse --verify").arg(format!("{commit}^{{tree}}")).text()
    }

    pub fn message_of(self, commit: &str) -> Result<String> {
        self.call("rev-list -1 --no-commit-header --format=%B").arg(commit).text()
    }

    /// False in a bare repository, and inside a `.git` folder.
    pub fn is_work_tree(self) -> Result<bool> {
        Ok(self.call("rev-parse --is-inside-work-tree").text()? == "true")
    }

    /// The branch that is checked out. `None` if HEAD is detached.
    pub fn branch(self) -> Result<Option<String>> {
        // A landing asks this often. A repository with a reftable has `.invalid` in the file.
        let head = self.known_git_dir().and_then(|folder| std::fs::read_to_string(folder.join("HEAD")).ok());
        let name = head.as_deref().and_then(|head| head.trim_end().strip_prefix("ref: refs/heads/"));
        if let Some(name) = name.filter(|name| *name != ".invalid") {
            return Ok(Some(name.to_owned()));
        }
        Ok(Some(self.call("branch --show-current").text()?).filter(|name| !name.is_empty()))
    }

    /// Each commit that a ref has pointed at, with the reflog's message.
    pub fn reflog(self, name: &str) -> Result<Vec<(String, String)>> {
        let lines = self.call("log --walk-reflogs --format=%H%x20%gs").args([name, "--"]).lines()?;
        Ok(lines.iter().filter_map(|line| line.split_once(' ')).map(|(id, step)| (id.into(), step.into())).collect())
    }

    pub fn setting(self, key: &str) -> Result<Option<String>> {
        self.call("config --get").arg(key).optional_text()
    }

    /// Whether a boolean setting is on.
    pub fn is_enabled(self, key: &str) -> Result<bool> {
        Ok(self.call("config --bool").arg(key).optional_text()?.as_deref() == Some("true"))
    }

    /// A setting whose value is a path, which need not be UTF-8.
    pub fn path_setting(self, key: &str) -> Result<Option<PathBuf>> {
        let value = self.call("config -z --get").arg(key).optional_bytes()?;
        Ok(value.and_then(|value| fields(&value).next().map(path)))
    }

    pub fn is_ancestor(self, earlier: &str, later: &str) -> Result<bool> {
        Ok(earlier == later || self.call("merge-base --is-ancestor").args([earlier, later]).optional_text()?.is_some())
    }

    pub fn fork_point(self, one: &str, other: &str) -> Result<Option<String>> {
        self.call("merge-base").args([one, other]).optional_text()
    }

    pub fn differences(self, old: &str, new: &str) -> Result<Vec<Difference>> {
        let raw = self.call("diff-tree -r --raw -z --no-renames --ignore-submodules=none").args([old, new]).bytes()?;
        Ok(parse_differences(&raw))
    }

    /// What each commit after `old` up to `new` has changed, the newest first.
    pub fn changes_between(self, old: &str, new: &str, only: Option<&Path>) -> Result<Vec<Difference>> {
        let words = "--literal-pathspecs log --topo-order --raw -z --no-abbrev --no-renames --no-relative --format= \
                     --diff-merges=first-parent --ignore-submodules=none";
        Ok(parse_differences(&self.call(words).args([&format!("{old}..{new}"), "--"]).args(only).bytes()?))
    }

    /// A message for one commit that stands for those after `old` up to `new`.
    pub fn subjects(self, old: &str, new: &str) -> Result<String> {
        Ok(self.call("log --reverse --no-merges --format=%s").arg(format!("{old}..{new}")).lines()?.join("\n\n"))
    }

    /// Each task's id with its commit, among the commits after `old` up to `new`, the newest first.
    pub fn tasks_between(self, old: Option<&str>, new: &str) -> Result<Vec<(String, String)>> {
        // Without the limits, git maps a long history's whole pack.
        let words = "-c core.packedGitLimit=8m -c core.packedGitWindowSize=2m rev-list --no-commit-header \
                     --format=%H%n%B%x00 --fixed-strings --grep";
        let rows =
            self.call(words).args([trailer::KEY, new]).args(old.map(|old| format!("^{old}"))).arg("--").bytes()?;
        let mut found = Vec::new();
        for row in fields(&rows).map(String::from_utf8_lossy) {
            let (commit, message) = row.trim_start().split_once('\n').unwrap_or_default();
            found.extend(trailer::ids(message).map(|id| (id.to_owned(), commit.to_owned())));
        }
        Ok(found)
    }

    /// The tasks that `tip` has landed and `target` has not, the oldest first.
    pub fn missing_tasks(self, target: &str, tip: &str) -> Result<indexmap::IndexSet<String>> {
        let own = self.tasks_between(Some(target), tip)?;
        let known = if own.is_empty() { Vec::new() } else { self.tasks_between(None, target)? };
        let known: HashSet<String> = known.into_iter().map(|(id, _)| id).collect();
        Ok(own.into_iter().rev().map(|(id, _)| id).filter(|id| !known.contains(id)).collect())
    }

    pub fn files_of(self, commit: &str) -> Result<HashSet<PathBuf>> {
        Ok(self.call("ls-tree -r -z --name-only --full-tree").arg(commit).paths()?.into_iter().collect())
    }

    pub fn changed_files(self, old: &str, new: &str) -> Result<Vec<PathBuf>> {
        Ok(self.differences(old, new)?.into_iter().map(|difference| difference.path).collect())
    }

    /// Merges two commits without touching any index or file.
    pub fn merged_tree(self, ours: &str, theirs: &str) -> Result<MergedTree> {
        let mut call = self.call("merge-tree --write-tree --name-only --no-messages -z").args([ours, theirs]);
        let output = call.output()?;
        let mut words = fields(&output.stdout);
        match (output.status.code(), words.next()) {
            (Some(0 | 1), Some(id)) => {
                let mut conflicts: Vec<PathBuf> = words.map(path).collect();
                // A renamed folder can conflict with no file to blame.
                if conflicts.is_empty() && !output.status.success() {
                    conflicts.push(".".into());
                }
                Ok(MergedTree { id: String::from_utf8_lossy(id).into_owned(), conflicts })
            }
            (Some(129), _) => Err(call.failure(&output).hint("this needs git 2.38 or later")),
            _ => Err(call.failure(&output)),
        }
    }

    /// The options that make ensemble the author. Empty if git has a user configured.
    pub fn identity(self) -> Result<&'static [&'static str]> {
        // The repositories that are known to have a user. A landing makes several commits, and git is asked once.
        static WITH_USER: Mutex<BTreeSet<PathBuf>> = Mutex::new(BTreeSet::new());
        let known = || WITH_USER.lock().unwrap_or_else(PoisonError::into_inner);
        if known().contains(self.folder) {
            return Ok(&[]);
        }
        if self.call("var GIT_COMMITTER_IDENT").output()?.status.success() {
            known().insert(self.folder.to_owned());
            return Ok(&[]);
        }
        Ok(&["-c", "user.name=ensemble", "-c", "user.email=ensemble@localhost"])
    }

    pub fn new_commit(self, tree_id: &str, parents: &[&str], message: &str, signing: Signing) -> Result<String> {
        let signs = signing == Signing::AsConfigured && self.is_enabled("commit.gpgSign")?;
        let call =
            self.call("--no-pager").args(self.identity()?).args(["commit-tree", tree_id]).args(signs.then_some("-S"));
        let made = call.args(parents.iter().flat_map(|parent| ["-p", parent])).input([message], b'\n').text();
        made.map_err(
            |error| if signs { error.hint("commit.gpgSign is set, so the commit must be signed") } else { error },
        )
    }

    /// Whether `target` has all that `tip` changed, and its tasks' trailers: by a merge, a rebase or a squash.
    pub fn contains_changes(self, target: &str, tip: &str) -> Result<bool> {
        if self.is_ancestor(tip, target)? {
            return Ok(true);
        } else if !self.missing_tasks(target, tip)?.is_empty() {
            return Ok(false);
        }
        let Some(fork) = self.fork_point(target, tip)? else { return Ok(false) };
        let files = self.changed_files(&fork, tip)?;
        // Commits that cancel each other out are still work that exists nowhere else. A merge commit alone is not work.
        if files.is_empty() {
            return Ok(self.call("rev-list -1 --no-merges").arg(format!("{target}..{tip}")).bytes()?.is_empty());
        }
        // The target may have changed the same lines again since the squash. `git cherry` would overlook white space.
        let earlier = self.call("--literal-pathspecs rev-list --reverse").arg(format!("{fork}..{target}")).arg("--");
        let earlier = earlier.args(files.iter().take(MAX_SQUASH_CANDIDATES)).lines()?;
        for commit in std::iter::once(target).chain(earlier.iter().take(MAX_SQUASH_CANDIDATES).map(String::as_str)) {
            let merged = self.merged_tree(commit, tip)?;
            // The fork point must be the same: from an older one, a change that reverts landed work would look like no
            // change.
            if merged.conflicts.is_empty()
                && merged.id == self.tree_of(commit)?
                && self.fork_point(commit, tip)?.as_ref() == Some(&fork)
            {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
