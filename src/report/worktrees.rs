//! Worktrees that are removed or kept.

use std::path::PathBuf;

use serde_json::{Value, json};

use crate::worktree::remove::{Removal, Saved};

pub fn json(removals: &[Removal]) -> Value {
    let to_json = |Removal { worktree, kept_because, saved }: &Removal| {
        let path = worktree.path.to_string_lossy();
        json!({"branch": worktree.branch, "path": path, "kept": kept_because, "saved": saved_json(saved)})
    };
    removals.iter().map(to_json).collect()
}

pub fn saved_json(Saved { refs, folder, files }: &Saved) -> Value {
    json!({"refs": refs, "folder": folder.as_ref().map(|folder| folder.to_string_lossy()), "files": paths_json(files)})
}

pub fn paths_json(paths: &[PathBuf]) -> Value {
    paths.iter().map(|path| path.to_string_lossy()).collect()
}
