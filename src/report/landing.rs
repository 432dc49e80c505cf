//! The results of `merge`, `diff`, `sync` and `discard`.

use serde_json::{Value, json};

use super::worktrees::{paths_json, saved_json};
use super::{BOLD, GREY, JSON_FORMAT, paint};
use crate::base::error::Error;
use crate::base::text::{count, list_paths};
use crate::ops::worktrees::Skipped;
use crate::ops::worktrees::diff::Diff;
use crate::ops::worktrees::discard::Discards;
use crate::ops::worktrees::merge::{self, Merged, Merges};
use crate::ops::worktrees::sync::{self, Syncs};
use crate::worktree::Worktree;
use crate::worktree::remove::Saved;
use crate::worktree::sync::Synced;

pub fn merged(branch: &str, merged: &Merged, dry_run: bool) -> String {
    let Merged { into, files, committed, .. } = merged;
    let verb = if dry_run { "would be merged" } else { "merged" };
    let checked = if merged.is_checked { " after its check" } else { "" };
    let first = match committed.len() {
        0 => String::new(),
        number => format!("; with a commit of {}", count(number, "uncommitted file")),
    };
    let line = match (files.is_empty(), &merged.commit) {
        (true, None) => format!("{branch}: {into} has all its commits"),
        (true, Some(_)) => format!("{branch}: {verb} into {into}, which changed no file"),
        (false, _) => format!("{branch}: {verb} into {into}{checked}: {}{first}", list_paths(files)),
    };
    merged.notes.iter().fold(line, |text, note| text + "\n" + &paint(GREY, format!("  note: {note}")))
}

pub fn skipped(branch: &str, Skipped { reason, hint, .. }: &Skipped) -> String {
    let line = format!("{branch}: left, since {reason}");
    hint.iter().fold(line, |line, hint| format!("{line}\n  {} {hint}", paint(BOLD, "hint:")))
}

/// What a command printed, set apart from ensemble's own words.
pub fn quoted(output: &str) -> String {
    output.trim_end().lines().map(|line| format!("  {} {line}", paint(GREY, "│"))).collect::<Vec<_>>().join("\n")
}

fn skipped_json(branch: &str, skipped: &Skipped) -> Value {
    json!({"branch": branch, "agent": skipped.agent, "reason": skipped.reason})
}

pub fn failed_json(branch: &str, error: &Error) -> Value {
    json!({"branch": branch, "error": error.message, "hints": error.hints})
}

pub fn merge_json(merges: &Merges, dry_run: bool) -> Value {
    let (mut merged, mut skipped, mut failed) = (Vec::new(), Vec::new(), Vec::new());
    for (branch, outcome) in &merges.outcomes {
        match outcome {
            merge::Outcome::Merged(it) => merged.push(json!({
                "branch": branch,
                "into": it.into,
                "committed": paths_json(&it.committed),
                "files": paths_json(&it.files),
                "commit": it.commit,
                "checked": it.is_checked,
                "notes": it.notes,
                "on_landed_error": it.hook.as_ref().map(|failure| &failure.cause),
            })),
            merge::Outcome::Skipped(it) => skipped.push(skipped_json(branch, it)),
            merge::Outcome::Failed(it) => {
                let mut entry = failed_json(branch, &it.error);
                (entry["conflicts"], entry["output"]) = (paths_json(&it.conflicts), json!(it.output));
                failed.push(entry);
            }
        }
    }
    json!({"format": JSON_FORMAT, "team": merges.team, "dry_run": dry_run, "merged": merged, "skipped": skipped, "failed": failed})
}

pub fn diff_heading(diff: &Diff) -> String {
    let Diff { branch, into, files, uncommitted, conflicts, .. } = diff;
    let mut heading = match files.len() {
        0 => format!("{branch}: {into} has all its work"),
        number => format!("{branch}: {} for {into}", count(number, "file")),
    };
    if !files.is_empty() && !uncommitted.is_empty() {
        heading += &format!(", {} uncommitted", uncommitted.len());
    }
    if !conflicts.is_empty() {
        heading += &format!("; it conflicts in {}, so it is shown from where it forked", list_paths(conflicts));
    }
    for note in diff.notes.iter().filter(|_| diff.obstacle.is_none()) {
        heading += &format!("\n  note: {note}");
    }
    diff.obstacle
        .iter()
        .fold(heading, |heading, obstacle| format!("{heading}\n  it cannot be merged as it is: {obstacle}"))
}

pub fn diff_json(worktree: &Worktree, diff: &Diff, text: &str) -> Value {
    json!({
        "name": worktree.name,
        "path": worktree.path.to_string_lossy(),
        "branch": diff.branch,
        "into": diff.into,
        "files": paths_json(&diff.files),
        "uncommitted": paths_json(&diff.uncommitted),
        "conflicts": paths_json(&diff.conflicts),
        "obstacle": diff.obstacle,
        "notes": diff.notes,
        "diff": text,
    })
}

pub fn synced(worktree: &Worktree, from: &str, synced: &Synced, handed_to: Option<&str>, dry_run: bool) -> String {
    let (branch, conflicts) = (&worktree.branch, list_paths(&synced.conflicts));
    let is = if dry_run { "would be" } else { "is" };
    let mut text = match handed_to {
        _ if synced.conflicts.is_empty() && synced.files.is_empty() => format!("{branch}: it has all of {from}"),
        _ if synced.conflicts.is_empty() => format!("{branch}: {from} {is} merged in: {}", list_paths(&synced.files)),
        Some(agent) => format!("{branch}: it conflicts with {from} in {conflicts}; {agent} {is} asked to resolve that"),
        None if dry_run => {
            format!("{branch}: it conflicts with {from} in {conflicts}, and no agent runs there to resolve that")
        }
        None => format!(
            "{branch}: it conflicts with {from} in {conflicts}, and no agent runs there\n  {} the merge is under way in {}; resolve it there, then merge again",
            paint(BOLD, "hint:"),
            worktree.path.display()
        ),
    };
    if !synced.committed.is_empty() {
        text += &format!("\n  its uncommitted work {is} committed first: {}", list_paths(&synced.committed));
    }
    if !synced.replaced.is_empty() {
        text += &format!("\n  what `copy` or `setup` made {is} replaced: {}", list_paths(&synced.replaced));
    }
    synced
        .saved
        .iter()
        .fold(text, |text, name| format!("{text}\n  another version that was staged is saved under {name}"))
}

pub fn sync_json(syncs: &Syncs, dry_run: bool) -> Value {
    let (mut done, mut skipped, mut failed) = (Vec::new(), Vec::new(), Vec::new());
    for (Worktree { branch, .. }, outcome) in &syncs.outcomes {
        match outcome {
            sync::Outcome::Synced { from, synced, handed_to } => done.push(json!({
                "branch": branch,
                "from": from,
                "files": paths_json(&synced.files),
                "committed": paths_json(&synced.committed),
                "conflicts": paths_json(&synced.conflicts),
                "replaced": paths_json(&synced.replaced),
                "handed_to": handed_to,
            })),
            sync::Outcome::Skipped(it) => skipped.push(skipped_json(branch, it)),
            sync::Outcome::Failed(error) => failed.push(failed_json(branch, error)),
        }
    }
    json!({"format": JSON_FORMAT, "team": syncs.team, "dry_run": dry_run, "synced": done, "skipped": skipped, "failed": failed})
}

pub fn discarded(worktree: &Worktree, saved: &Saved, dry_run: bool) -> String {
    let (starts, is_saved) = if dry_run { ("would start", "would be saved") } else { ("starts", "is saved") };
    let words = saved.words(is_saved).unwrap_or("it held no work".into());
    let line = format!("{}: its worktree {starts} afresh; {words}", worktree.branch);
    let mut hints =
        Vec::from_iter(saved.refs.first().map(|name| format!("`git branch NAME {name}` brings the work back")));
    for repository in saved.repositories() {
        hints
            .push(format!("`git fetch {} HEAD` in its submodule brings that one's commits back", repository.display()));
    }
    hints.iter().filter(|_| !dry_run).fold(line, |line, hint| format!("{line}\n  {} {hint}", paint(BOLD, "hint:")))
}

pub fn discard_json(discards: &Discards, dry_run: bool) -> Value {
    let (mut done, mut failed) = (Vec::new(), Vec::new());
    for (worktree, outcome) in &discards.outcomes {
        match outcome {
            Ok(saved) => {
                done.push(json!({"branch": worktree.branch, "ref": saved.refs.first(), "saved": saved_json(saved)}))
            }
            Err(error) => failed.push(failed_json(&worktree.branch, error)),
        }
    }
    json!({"format": JSON_FORMAT, "team": discards.team, "dry_run": dry_run, "discarded": done, "failed": failed})
}
