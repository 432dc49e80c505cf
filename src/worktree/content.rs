//! A worktree's content as git objects: its last commit, and the uncommitted changes on top.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use super::git::{Git, fields, words_and_path};
use super::history::Signing;
use super::listing::{Change, Listing};
use super::provided::Provided;
use super::record::Sidecar;
use super::{Worktree, files};
use crate::base::error::{Context, Error, Result};
use crate::base::text::list_paths;

/// A worktree's last commit, and the branch that it is on.
#[derive(Clone)]
pub struct Head {
    /// `None` if it is detached.
    pub branch: Option<String>,
    pub commit: String,
}

/// How much of a worktree is read.
#[derive(Clone, Copy, PartialEq)]
pub enum Extent {
    Commits,
    WithUncommitted,
}

pub struct Content {
    pub head: Head,
    pub extent: Extent,
    /// `head` is somebody else's commit, which the agent has only checked out, and there are uncommitted changes on top
    /// of it.
    pub is_borrowed: bool,
    /// The other side of a merge that has been begun in the worktree.
    pub merging: Vec<String>,
    /// The id of the tree object that includes the uncommitted changes. `None` if there is nothing to commit.
    pub snapshot: Option<String>,
    pub uncommitted: Vec<PathBuf>,
    /// Uncommitted files that are left out, though somebody may have worked on them.
    pub withheld: Vec<PathBuf>,
    /// Files of the merge under way that still conflict.
    pub unresolved: Vec<PathBuf>,
    /// Why committing this content would be wrong, or would leave something out.
    pub obstacle: Option<Error>,
}

/// A temporary index. A copy of the worktree's own also knows the ignored files that were added by force.
pub(super) struct ScratchIndex {
    pub path: PathBuf,
    _folder: tempfile::TempDir,
}

impl ScratchIndex {
    pub fn empty() -> Result<Self> {
        let folder = tempfile::tempdir().context(|| "make a temporary folder".into())?;
        Ok(ScratchIndex { path: folder.path().join("index"), _folder: folder })
    }

    pub fn of(git: Git<'_>) -> Result<Self> {
        let (scratch, own) = (Self::empty()?, git.git_path("index")?);
        // The copy keeps the original's mtime, so that git still rereads a file that changed just as the index was
        // written.
        let written = own.metadata().and_then(|metadata| metadata.modified());
        let copy = fs::copy(&own, &scratch.path).and_then(|_| File::open(&scratch.path)?.set_modified(written?));
        copy.context(|| format!("copy {}", own.display())).map(|()| scratch)
    }
}

impl Git<'_> {
    pub(super) fn remove_from_index(self, names: &[&PathBuf]) -> Result<()> {
        if names.is_empty() {
            Ok(())
        } else {
            self.call("update-index --force-remove -z --stdin").input(names, 0).run()
        }
    }

    /// A commit of what is staged, without the files that conflict.
    pub(super) fn commit_index(self, head: Option<&str>) -> Result<String> {
        let scratch = ScratchIndex::of(self)?;
        let git = self.with_index(&scratch.path);
        let rows = git.call("ls-files --unmerged -z").bytes()?;
        let conflicts: Vec<PathBuf> = fields(&rows).filter_map(words_and_path).map(|(_, path)| path).collect();
        git.remove_from_index(&conflicts.iter().collect::<Vec<_>>())?;
        git.new_commit(&git.call("write-tree").text()?, head.as_slice(), "What was staged", Signing::Never)
    }
}

impl Worktree {
    /// The tip of the worktree's own branch, whatever it has checked out.
    fn own_head(&self) -> Result<Option<Head>> {
        self.common_dir()?;
        Ok(self.repository().branch_tip(&self.branch)?.map(|commit| Head { branch: Some(self.branch.clone()), commit }))
    }

    /// The worktree's HEAD, on whichever branch, else the tip of its own branch. `None` if it has neither.
    pub(super) fn head(&self) -> Result<Option<Head>> {
        if let Some(git) = self.git()
            && let Some(commit) = git.commit("HEAD")?
        {
            return Ok(Some(Head { branch: git.branch()?, commit }));
        }
        self.own_head()
    }

    /// Like `head`, but gives the worktree's own branch if the agent has only checked out somebody else's commit, as a
    /// reviewer does.
    pub(super) fn work_head(&self) -> Result<Option<Head>> {
        let head = self.head()?;
        if let Some(head) = &head
            && head.branch.as_ref() != Some(&self.branch)
            && let Some(git) = self.git()
        {
            let steps: Vec<_> = git.reflog("HEAD")?.into_iter().filter(|(commit, _)| *commit == head.commit).collect();
            if !steps.is_empty() && steps.iter().all(|(_, step)| step.starts_with("checkout:")) {
                return Ok(self.own_head()?.or(Some(head.clone())));
            }
        }
        Ok(head)
    }

    /// Reads the worktree's content, writing only loose objects. `None` if the worktree was never made.
    pub fn content(&self, extent: Extent) -> Result<Option<Content>> {
        let Some(head) = self.work_head()? else {
            let error =
                Error::failed(format!("its branch is gone, and so is what git knew of {}", self.path.display()));
            return if self.was_made() { Err(error.hint("`git reflog` may still have its commits")) } else { Ok(None) };
        };
        let mut content = Content {
            head,
            extent,
            is_borrowed: false,
            merging: Vec::new(),
            snapshot: None,
            uncommitted: Vec::new(),
            withheld: Vec::new(),
            unresolved: Vec::new(),
            obstacle: None,
        };
        let Some(git) = self.git_if_usable() else { return Ok(Some(content)) };
        let operation = git.operation()?;
        if let Some(name) = operation.filter(|name| *name != "merge") {
            content.obstacle =
                Some(self.refusal(&format!("is in the middle of a {name}"), "finish or abort that there"));
        }
        if extent == Extent::WithUncommitted {
            if operation == Some("merge") {
                let heads = fs::read_to_string(git.git_path("MERGE_HEAD")?).context(|| "read MERGE_HEAD".into())?;
                content.merging = heads.lines().map(str::to_owned).collect();
            }
            self.add_uncommitted(git, &mut content)?;
        } else if operation == Some("merge") {
            content.obstacle = Some(
                self.refusal("is in the middle of a merge", "merge it once its agent is done, or commit that there"),
            );
        }
        Ok(Some(content))
    }

    /// An error that says what is wrong with this worktree.
    pub(super) fn refusal(&self, what: &str, hint: &str) -> Error {
        Error::failed(format!("the worktree {} {what}", self.path.display())).hint(hint)
    }

    fn add_uncommitted(&self, git: Git<'_>, content: &mut Content) -> Result<()> {
        let (listing, provided) = (Listing::take(git)?, Provided::of(self));
        let (left_out, changes): (Vec<&Change>, Vec<&Change>) =
            listing.changes.iter().partition(|change| provided.is_left_out(change) && !change.is_conflict());
        let (repositories, changes): (Vec<&Change>, Vec<&Change>) = changes
            .into_iter()
            .partition(|change| change.is_untracked() && files::is_folder(&self.path.join(&change.path)));
        let inner = listing.in_submodules.iter().filter(|name| !provided.is_copy(name) && !provided.is_untouched(name));
        let inner: Vec<PathBuf> = inner.cloned().collect();
        content.withheld =
            left_out.iter().map(|it| &it.path).filter(|name| provided.may_be_work(name)).cloned().collect();
        let has_changes = !changes.is_empty() || !content.merging.is_empty();
        if has_changes && let Some(head) = self.head()? {
            content.is_borrowed = head.commit != content.head.commit;
            content.head = head;
        }
        content.unresolved = self.unresolved(git, content, &changes)?;
        let repositories: Vec<PathBuf> = repositories.iter().map(|change| change.path.clone()).collect();
        let mut of_setup = Vec::new();
        if self.sidecar(Sidecar::SetupBegun).exists() {
            of_setup.extend(changes.iter().map(|change| change.path.clone()));
        }
        for (names, what, hint) in [
            (&of_setup, "files that may be from a setup that has not ended", "commit them there, or move them away"),
            (&content.unresolved, "unresolved conflicts", "resolve them there, then run the command again"),
            (
                &listing.behind,
                "a submodule that is behind its pointer",
                "`git submodule update` it there, or `git add` it to keep that",
            ),
            (&repositories, "a repository of its own", "move it away, or have git ignore it"),
            (&inner, "uncommitted files in a submodule's folder", "commit them in that submodule, or move them away"),
        ] {
            if !names.is_empty() && content.obstacle.is_none() {
                content.obstacle = Some(self.refusal(&format!("has {what}: {}", list_paths(names)), hint));
            }
        }
        if !has_changes {
            return Ok(());
        } else if git.commit("HEAD")?.is_none() {
            let hint = format!("`git switch {}` there goes back to its own", self.branch);
            content.obstacle = Some(self.refusal("is on a branch with no commit", &hint));
            return Ok(());
        }

        let snapshot = self.write_snapshot(git, &changes, &left_out)?;
        content.uncommitted = git.changed_files(&content.head.commit, &snapshot)?;
        content.snapshot = Some(snapshot);
        Ok(())
    }

    /// Writes the tree object that has HEAD's files with `changes`, and without `left_out` even if those are staged.
    fn write_snapshot(&self, git: Git<'_>, changes: &[&Change], left_out: &[&Change]) -> Result<String> {
        let scratch = ScratchIndex::of(git)?;
        let git = git.with_index(&scratch.path);
        let staged: Vec<&PathBuf> =
            left_out.iter().filter(|change| change.is_staged()).map(|change| &change.path).collect();
        if !staged.is_empty() {
            git.call("--literal-pathspecs reset --quiet --pathspec-from-file=- --pathspec-file-nul HEAD")
                .input(staged, 0)
                .run()?;
        }
        let is_gone = |change: &Change| {
            (change.unstaged == b'D' && !change.is_conflict()) || !files::exists_in(&self.path, &change.path)
        };
        let (gone, present): (Vec<&Change>, Vec<&Change>) =
            changes.iter().filter(|change| change.unstaged != b' ').partition(|change| is_gone(change));
        git.remove_from_index(&gone.iter().map(|change| &change.path).collect::<Vec<_>>())?;
        // Unlike `git add`, this also takes files outside a sparse checkout's cone.
        git.call("update-index --add --replace -z --stdin")
            .input(present.iter().map(|change| &change.path), 0)
            .run()?;
        git.call("write-tree").text()
    }

    /// An error if the uncommitted changes are on top of somebody else's commits, which `target` lacks.
    pub(super) fn borrowed(&self, content: &Content, target: &str) -> Result<Option<Error>> {
        let (git, Head { branch, commit }) = (self.repository(), &content.head);
        let own = git.branch_tip(&self.branch)?.unwrap_or(target.to_owned());
        if !content.is_borrowed || git.is_ancestor(commit, target)? || git.is_ancestor(commit, &own)? {
            return Ok(None);
        }
        let place = branch.clone().unwrap_or(format!("commit {commit:.12}"));
        let what = format!(
            "has only checked out {place}, and has uncommitted files on top: {}",
            list_paths(&content.uncommitted)
        );
        let hint =
            format!("commit them there to land both, or `git switch {}` there to land only its own work", self.branch);
        Ok(Some(self.refusal(&what, &hint)))
    }

    /// In a merge, a file counts as resolved once it has been edited and has no markers, whether or not it was staged.
    fn unresolved(&self, git: Git<'_>, content: &Content, changes: &[&Change]) -> Result<Vec<PathBuf>> {
        let unmerged = changes.iter().filter(|change| change.is_conflict()).map(|change| change.path.clone());
        let [theirs] = &content.merging[..] else { return Ok(unmerged.collect()) };
        let begun = files::mtime_of(&git.git_path("MERGE_HEAD")?);
        let (mut names, mut untouched) = (git.merged_tree(&content.head.commit, theirs)?.conflicts, Vec::new());
        for change in changes.iter().filter(|change| change.is_conflict()) {
            let file = self.path.join(&change.path);
            // git puts markers only into a text that both sides changed.
            let had_markers =
                change.staged == change.unstaged && fs::read(&file).is_ok_and(|bytes| !bytes.contains(&0));
            if !had_markers && files::mtime_of(&file).is_some_and(|edited| Some(edited) <= begun) {
                untouched.push(change.path.clone());
            }
        }
        names.extend(unmerged);
        names.sort();
        names.dedup();
        names.retain(|name| untouched.contains(name) || has_markers(&self.path.join(name)));
        Ok(names)
    }

    /// Moves HEAD to `commit` and leaves the files unchanged. Does nothing if HEAD has moved since `content` was read.
    /// Returns the ref under which a replaced staged version was saved.
    pub(super) fn reset_head_to(&self, content: &Content, commit: &str) -> Result<Option<String>> {
        let Some(git) = self.git_if_usable() else { return Ok(None) };
        if git.commit("HEAD")?.as_ref() != Some(&content.head.commit) {
            return Ok(None);
        }
        let mut saved = None;
        if git.status()?.iter().any(Change::has_own_version_staged) {
            saved = Some(self.save_commit(&git.commit_index(Some(&content.head.commit))?)?);
        }
        git.call("--no-pager")
            .args(git.identity()?)
            .args(["reset", "--quiet", "--mixed", commit])
            .uninterrupted()
            .run()?;
        Ok(saved)
    }
}

impl Content {
    /// A commit with the whole content. If nothing is uncommitted, that is HEAD.
    pub(super) fn commit(&self, git: Git<'_>, message: &str, signing: Signing) -> Result<String> {
        match &self.snapshot {
            Some(snapshot) if !self.uncommitted.is_empty() || !self.merging.is_empty() => {
                let parents: Vec<&str> =
                    std::iter::once(&self.head.commit).chain(&self.merging).map(String::as_str).collect();
                git.new_commit(snapshot, &parents, message, signing)
            }
            _ => Ok(self.head.commit.clone()),
        }
    }
}

fn has_markers(file: &Path) -> bool {
    let bytes = fs::read(file).unwrap_or_default();
    let has = |marker: &[u8]| bytes.split(|&byte| byte == b'\n').any(|line| line.starts_with(marker));
    has(b"<<<<<<< ") && has(b">>>>>>> ")
}
