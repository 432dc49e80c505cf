//! Worktrees that are removed or kept.

use serde_json::{Value, json};

use crate::base::text::one_line;
use crate::trees::Tidied;

pub fn line(Tidied { tree, work }: &Tidied, is_done: bool) -> String {
    match work {
        Some(work) => format!("{} is kept in {}: it has {}", tree.branch, tree.path.display(), one_line(work, 400)),
        None => format!(
            "{} and its worktree {}: they hold no work",
            tree.branch,
            if is_done { "are removed" } else { "would be removed" }
        ),
    }
}

pub fn json(trees: &[Tidied]) -> Value {
    trees
        .iter()
        .map(|Tidied { tree, work }| json!({"branch": tree.branch, "path": tree.path.to_string_lossy(), "kept": work}))
        .collect()
}
