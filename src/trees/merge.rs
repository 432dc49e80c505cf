//! Merges trees' branches into the checkout that they came from.
//!
//! Every commit and merge is first made as loose objects, which no branch, index or file knows of. Only if all of them
//! succeed is the checkout moved, by one fast-forward.

use std::path::Path;

use super::Tree;
use super::git::Git;
use crate::base::error::{Context, Error, Result};
use crate::base::text::list;

pub struct Merged {
    pub tree: Tree,
    /// The uncommitted files that are committed on its branch first.
    pub committed: Vec<String>,
    /// The files that the merge changes. Empty if the checkout has it all.
    pub files: Vec<String>,
    new_tip: Option<String>,
}

pub struct Trial {
    repository: std::path::PathBuf,
    pub into: String,
    pub branches: Vec<Merged>,
    head: String,
}

/// The trees are of one repository. With each is whether its uncommitted changes are to be committed.
pub fn try_out(repository: &Path, trees: Vec<(Tree, bool)>) -> Result<Trial> {
    let (git, unchanged) = (Git::at(repository), "nothing was changed");
    let into = git.branch()?.ok_or_else(|| {
        Error::failed(format!("{} is on no branch", repository.display()))
            .hint(format!("check out the one to merge into; {unchanged}"))
    })?;
    let dirty = |files: Vec<String>| {
        Error::failed(format!("{} has uncommitted changes: {}", repository.display(), list(files)))
            .hint(format!("commit or stash them; {unchanged}"))
    };
    let mut head =
        git.commit("HEAD")?.ok_or_else(|| Error::failed(format!("{} has no commit", repository.display())))?;
    let mut branches = Vec::new();
    for (tree, commits) in trees {
        let Some(tip) = tree.tip()? else { continue };
        if tree.exists() && Git::at(&tree.path).commit("HEAD")?.as_ref() != Some(&tip) {
            return Err(Error::failed(format!(
                "the worktree {} has left its branch {}",
                tree.path.display(),
                tree.branch
            ))
            .hint(format!("merge that one by hand; {unchanged}")));
        }
        let (committed, new_tip) = if commits { commit_changes(&tree, &tip)? } else { (Vec::new(), None) };
        let (tip, before) = (new_tip.as_ref().unwrap_or(&tip), head.clone());
        if Some(tip) != tree.start.as_ref() && !git.holds(&head, tip)? {
            head = match git.is_ancestor(&head, tip)? {
                true => tip.clone(),
                false => {
                    let merged = git.merged_tree(&head, tip)?.map_err(|files| {
                        Error::failed(format!(
                            "{} conflicts with {into}, or with a branch before it, in: {}",
                            tree.branch,
                            list(files)
                        ))
                        .hint(format!(
                            "{unchanged}; merge the others by name, and resolve this one in {}",
                            tree.path.display()
                        ))
                    })?;
                    git.new_commit(&merged, &[&head, tip], &format!("Merge branch '{}'", tree.branch))?
                }
            };
        }
        let files = git.names(&["diff", "--name-only", "--no-renames", "-z", &before, &head])?;
        branches.push(Merged { tree, committed, files, new_tip });
    }
    let is_incoming = |file: &String| branches.iter().any(|branch| branch.files.contains(file));
    let (tracked, all) = (git.changes(false)?, git.changes(true)?);
    // git would overwrite an ignored file without a word.
    let added = git.names(&["diff", "--name-only", "--no-renames", "--diff-filter=A", "-z", "HEAD", &head])?;
    let ignored = added.into_iter().filter(|file| !all.contains(file) && repository.join(file).is_file());
    let in_the_way: Vec<String> =
        all.iter().filter(|file| tracked.contains(file) || is_incoming(file)).cloned().chain(ignored).collect();
    if !in_the_way.is_empty() && branches.iter().any(|branch| !branch.files.is_empty()) {
        return Err(dirty(in_the_way));
    }
    Ok(Trial { repository: repository.to_owned(), into, branches, head })
}

/// Copies, such as `.env`, are never committed.
fn commit_changes(tree: &Tree, tip: &str) -> Result<(Vec<String>, Option<String>)> {
    let files: Vec<String> = tree.uncommitted()?.into_iter().filter(|file| !tree.is_copied(file)).collect();
    if files.is_empty() {
        return Ok((files, None));
    }
    let refuse = |what: &str, mut names: Vec<String>| {
        names.dedup();
        let error = Error::failed(format!("the worktree {} has {what}: {}", tree.path.display(), list(&names)));
        if names.is_empty() { Ok(()) } else { Err(error.hint("see to that there; nothing was changed")) }
    };
    refuse("unresolved conflicts", Git::at(&tree.path).names(&["diff", "--name-only", "--diff-filter=U", "-z"])?)?;
    refuse("a repository of its own", files.iter().filter(|file| file.ends_with('/')).cloned().collect())?;
    let own_index = tree.path.join(Git::at(&tree.path).run(&["rev-parse", "--git-path", "index"])?);
    let index = tree.path.with_extension(format!("index-{}", std::process::id()));
    let git = Git::at(&tree.path).with_index(&index);
    let write = || {
        // From its own index, which knows of ignored files that were added by force. With that one's time, so that git
        // still rereads a file that changed just as the index was written.
        let written = own_index.metadata().and_then(|metadata| metadata.modified());
        let copy = std::fs::copy(&own_index, &index).and_then(|_| std::fs::File::open(&index)?.set_modified(written?));
        copy.context(|| format!("copy {}", own_index.display()))?;
        git.run(&["add", "--all"])?;
        tree.copied
            .iter()
            .try_for_each(|copy| git.run(&["--literal-pathspecs", "reset", "--quiet", tip, "--", copy]).map(drop))?;
        git.new_commit(&git.run(&["write-tree"])?, &[tip], &format!("Commit the work in worktree {}", tree.name))
    };
    let commit = write();
    let _ = std::fs::remove_file(&index);
    Ok((files, Some(commit?)))
}

impl Trial {
    pub fn carry_out(&self) -> Result<()> {
        Git::at(&self.repository).run(&["merge", "--quiet", "--ff-only", &self.head])?;
        // The files stay as they are, and the branch catches up with them.
        let mut moved = self.branches.iter().filter_map(|branch| Some((&branch.tree, branch.new_tip.as_ref()?)));
        moved.try_for_each(|(tree, tip)| Git::at(&tree.path).run(&["reset", "--quiet", "--mixed", tip]).map(drop))
    }
}
