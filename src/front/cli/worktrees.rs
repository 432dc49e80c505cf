//! The fronts for `merge`, `sync` and `discard`.

use super::args;
use super::console::{Console, eprint, print, print_error, print_json};
use super::each::for_each_name;
use crate::base::error::{Error, Exit, Result};
use crate::base::text::without_controls;
use crate::ops::Listener;
use crate::ops::select::Target;
use crate::ops::worktrees::merge::{self, Outcome, Step};
use crate::ops::worktrees::{Selection, discard, sync};
use crate::report::landing;

/// Runs once for each name, or with no name once for all worktrees.
pub fn for_selection<T>(
    args: &args::WorktreeSelection,
    mut run: impl FnMut(Selection<'_>) -> Result<T>,
    join: impl Fn(&mut T, T),
) -> Result<(T, Exit)> {
    let into = args.into.as_deref();
    if args.agents.is_empty() {
        return Ok((run(Selection { who: None, into })?, Exit::Done));
    }
    for_each_name(&args.agents, |name| run(Selection { who: Some(name), into }), join)
}

pub fn print_failure(branch: &str, what: &str, error: &Error) {
    print_error(&Error { message: format!("{branch} {what}: {error}"), ..error.clone() });
}

pub fn merge(target: &Target, args: &args::Merge, console: &mut Console) -> Result<Exit> {
    let (&args::Merge { no_check, force, dry_run, .. }, json) = (args, console.json);
    if dry_run && args.worktrees.agents.len() > 1 {
        console.warn("each is tried alone; `ensemble merge --dry-run` with no name also finds conflicts between them");
    }
    let merge = |selection: Selection<'_>| {
        let options = merge::Options { selection, message: args.message.as_deref(), no_check, force, dry_run };
        merge::merge(target, &options, console, &mut |step| match step {
            Step::Checking { branch, check } => {
                eprint(without_controls(&format!("{branch}: running `{check}` on the merged result")))
            }
            Step::Ended { branch, outcome } => show_merge(branch, outcome, dry_run, json),
        })
    };
    let (merges, exit) = for_selection(&args.worktrees, merge, |all, more| all.outcomes.extend(more.outcomes))?;
    if json {
        print_json(&landing::merge_json(&merges, dry_run));
    } else if merges.outcomes.is_empty() {
        print(format!(
            "Team {} has no branches. An agent without a `worktree` changes its folder directly.",
            merges.team
        ));
    }
    Ok(merges.exit().max(exit))
}

/// Whatever makes the command fail goes to standard error, with --json too.
fn show_merge(branch: &str, outcome: &Outcome, dry_run: bool, json: bool) {
    let fail = |what: &str, error: &Error, output: &str| {
        if !output.trim().is_empty() {
            eprint(landing::quoted(output));
        }
        print_failure(branch, what, error);
    };
    match outcome {
        Outcome::Merged(merged) => {
            if !json {
                print(landing::merged(branch, merged, dry_run));
            }
            if let Some(failure) = &merged.hook {
                fail(
                    "has landed, but its `on_landed` did not succeed",
                    &Error::failed(&failure.cause).hint("a second merge does not run it again, so run it by hand"),
                    &failure.output,
                );
            }
        }
        Outcome::Skipped(skipped) if skipped.exit != Exit::Done => eprint(landing::skipped(branch, skipped)),
        Outcome::Skipped(_) if json => {}
        Outcome::Skipped(skipped) => print(landing::skipped(branch, skipped)),
        Outcome::Failed(failed) => fail("is not merged", &failed.error, &failed.output),
    }
}

pub fn sync(
    target: &Target,
    worktrees: &args::WorktreeSelection,
    dry_run: bool,
    console: &mut Console,
) -> Result<Exit> {
    let sync = |selection: Selection<'_>| sync::sync(target, selection, dry_run, console);
    let (syncs, exit) = for_selection(worktrees, sync, |all, more| all.outcomes.extend(more.outcomes))?;
    if console.json {
        print_json(&landing::sync_json(&syncs, dry_run));
    } else if syncs.outcomes.is_empty() {
        print(format!(
            "Team {} has no branches. An agent without a `worktree` changes its folder directly.",
            syncs.team
        ));
    }
    for (worktree, outcome) in &syncs.outcomes {
        match outcome {
            sync::Outcome::Failed(error) => print_failure(&worktree.branch, "is not synced", error),
            sync::Outcome::Skipped(skipped) if skipped.exit != Exit::Done => {
                eprint(landing::skipped(&worktree.branch, skipped))
            }
            _ if console.json => {}
            sync::Outcome::Synced { from, synced, handed_to } => {
                print(landing::synced(worktree, from, synced, handed_to.as_deref(), dry_run))
            }
            sync::Outcome::Skipped(skipped) => print(landing::skipped(&worktree.branch, skipped)),
        }
    }
    Ok(syncs.exit().max(exit))
}

pub fn discard(target: &Target, who: &[String], dry_run: bool, console: &mut Console) -> Result<Exit> {
    let discard = |name: &str| discard::discard(target, name, dry_run, console);
    let (discards, exit) = for_each_name(who, discard, |all, more| all.outcomes.extend(more.outcomes))?;
    if console.json {
        print_json(&landing::discard_json(&discards, dry_run));
    }
    for (worktree, outcome) in &discards.outcomes {
        match outcome {
            Ok(_) if console.json => {}
            Ok(saved) => print(landing::discarded(worktree, saved, dry_run)),
            Err(error) => print_failure(&worktree.branch, "is not discarded", error),
        }
    }
    Ok(discards.exit().max(exit))
}
