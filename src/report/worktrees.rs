//! Worktrees that are removed or kept.

use std::path::PathBuf;

use serde_json::{Value, json};

use crate::base::text::one_line;
use crate::worktree::remove::{Saved, Tidied};

pub fn line(Tidied { tree, work, saved }: &Tidied, is_done: bool) -> String {
    let (removed, is_saved) =
        if is_done { ("are removed", "is saved") } else { ("would be removed", "would be saved") };
    match (work, saved.words(is_saved)) {
        (Some(work), _) => {
            format!("{} is kept in {}: it has {}", tree.branch, tree.path.display(), one_line(work, 600))
        }
        (None, Some(words)) => format!("{} and its worktree {removed}; {words}", tree.branch),
        (None, None) => format!("{} and its worktree {removed}: they hold no work", tree.branch),
    }
}

pub fn json(trees: &[Tidied]) -> Value {
    let tree = |Tidied { tree, work, saved }: &Tidied| json!({"branch": tree.branch, "path": tree.path.to_string_lossy(), "kept": work, "saved": saved_json(saved)});
    trees.iter().map(tree).collect()
}

pub fn saved_json(Saved { refs, folder, files }: &Saved) -> Value {
    json!({"refs": refs, "folder": folder.as_ref().map(|folder| folder.to_string_lossy()), "files": paths_json(files)})
}

pub fn paths_json(paths: &[PathBuf]) -> Value {
    paths.iter().map(|path| path.to_string_lossy()).collect()
}
