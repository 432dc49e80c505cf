//! The fronts for `diff`, `merge`, `sync` and `discard`.

use std::io::{IsTerminal, PipeWriter, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::process::{Child, Command, Stdio};

use anstream::ColorChoice;
use serde_json::json;

use super::args;
use super::console::{Console, eprint, print, print_error, print_json, wants_colour};
use crate::base::error::{Context, Error, Exit, Result};
use crate::base::text::without_controls;
use crate::ops::select::Target;
use crate::ops::worktrees::diff::{self, Diff, Diffs};
use crate::ops::worktrees::merge::{self, Outcome, Step};
use crate::ops::worktrees::{Selection, discard, sync};
use crate::report::{BOLD, JSON_FORMAT, landing, paint};
use crate::sys::process::Interrupt;

fn selection(worktrees: &args::WorktreeSelection) -> Selection<'_> {
    Selection { who: worktrees.agent.as_deref(), into: worktrees.into.as_deref() }
}

fn print_failure(branch: &str, what: &str, error: &Error) {
    print_error(&Error { message: format!("{branch} {what}: {error}"), ..error.clone() });
}

pub fn merge(target: &Target, args: &args::Merge, console: &mut Console) -> Result<Exit> {
    let (args::Merge { no_check, force, dry_run, .. }, json) = (args, console.json);
    let options = merge::Options {
        selection: selection(&args.worktrees),
        message: args.message.as_deref(),
        no_check: *no_check,
        force: *force,
        dry_run: *dry_run,
    };
    let merges = merge::merge(target, &options, console, &mut |step| match step {
        Step::Checking { branch, check } => {
            eprint(without_controls(&format!("{branch}: running `{check}` on the merged result")))
        }
        Step::Ended { branch, outcome } => show_merge(branch, outcome, *dry_run, json),
    })?;
    if json {
        print_json(&landing::merge_json(&merges, *dry_run));
    } else if merges.outcomes.is_empty() {
        print(format!("Team {} has no branches.", merges.team));
    }
    Ok(merges.exit())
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
                    &Error::failed(&failure.cause),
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
    let syncs = sync::sync(target, selection(worktrees), dry_run, console)?;
    if console.json {
        print_json(&landing::sync_json(&syncs, dry_run));
        return Ok(syncs.exit());
    } else if syncs.outcomes.is_empty() {
        print(format!("Team {} has no branches.", syncs.team));
    }
    for (worktree, outcome) in &syncs.outcomes {
        match outcome {
            sync::Outcome::Synced { from, synced, handed_to } => {
                print(landing::synced(worktree, from, synced, handed_to.as_deref(), dry_run))
            }
            sync::Outcome::Skipped(skipped) if skipped.exit != Exit::Done => {
                eprint(landing::skipped(&worktree.branch, skipped))
            }
            sync::Outcome::Skipped(skipped) => print(landing::skipped(&worktree.branch, skipped)),
            sync::Outcome::Failed(error) => print_failure(&worktree.branch, "is not synced", error),
        }
    }
    Ok(syncs.exit())
}

pub fn discard(target: &Target, who: &str, dry_run: bool, console: &mut Console) -> Result<Exit> {
    let discards = discard::discard(target, who, dry_run, console)?;
    if console.json {
        print_json(&landing::discard_json(&discards, dry_run));
        return Ok(discards.exit());
    }
    for (worktree, outcome) in &discards.outcomes {
        match outcome {
            Ok(saved) => print(landing::discarded(worktree, saved, dry_run)),
            Err(error) => print_failure(&worktree.branch, "is not discarded", error),
        }
    }
    Ok(discards.exit())
}

pub fn diff(target: &Target, args: &args::Diff, console: &mut Console) -> Result<Exit> {
    let Diffs { team, worktrees, .. } = diff::diff(target, selection(&args.worktrees), console)?;
    let (mut diffs, mut failures) = (Vec::new(), Vec::new());
    for (worktree, diff) in worktrees {
        match diff {
            Ok(mut diff) => {
                diff.command.args(args.stat.then_some("--stat"));
                diffs.push((worktree, diff));
            }
            Err(error) => failures.push((worktree.branch, error)),
        }
    }
    if console.json {
        let mut shown = Vec::new();
        for (worktree, diff) in &mut diffs {
            let output = diff.command.args(["--no-color", "--no-ext-diff", "--"]).stderr(Stdio::inherit()).output();
            let output = output.context(|| "run git".into())?;
            if !output.status.success() {
                return Err(Error::failed(format!("git diff failed ({})", output.status)));
            }
            shown.push(landing::diff_json(worktree, diff, &String::from_utf8_lossy(&output.stdout)));
        }
        let failed: Vec<_> = failures.iter().map(|(branch, error)| landing::failed_json(branch, error)).collect();
        print_json(&json!({"format": JSON_FORMAT, "team": team, "worktrees": shown, "failed": failed}));
    } else if let Some((worktree, _)) = diffs.first() {
        let is_terminal = std::io::stdout().is_terminal();
        let has_colours =
            ColorChoice::global() == ColorChoice::Always || (wants_colour() && worktree.has_colours(is_terminal)?);
        let pager = if is_terminal { worktree.pager()? } else { None };
        page(diffs.into_iter().map(|(_, diff)| diff), pager.as_deref(), has_colours)?;
    } else if failures.is_empty() {
        print(format!("Team {team} has no branches."));
    }
    for (branch, error) in &failures {
        print_failure(branch, "cannot be shown", error);
    }
    Ok(failures.iter().map(|(_, error)| error.exit).max().unwrap_or(Exit::Done))
}

/// All the diffs go through one pager.
fn page(diffs: impl Iterator<Item = Diff>, pager: Option<&str>, has_colours: bool) -> Result<()> {
    // Ctrl-C is the pager's to handle, and it must not be left on the terminal beside the shell.
    let _interrupt = pager.map(|_| Interrupt::catch());
    let (pager, out) = match pager {
        Some(pager) => start_pager(pager).map(|(child, pipe)| (Some(child), OwnedFd::from(pipe))),
        None => std::io::stdout().as_fd().try_clone_to_owned().map(|out| (None, out)),
    }
    .context(|| "start the pager".into())?;
    let written = write_diffs(diffs, out.into(), has_colours);
    if let Some(mut pager) = pager {
        let status = pager.wait().context(|| "wait for the pager".into())?;
        if status.code() == Some(127) {
            return Err(
                Error::failed("git's pager was not found").hint("set GIT_PAGER or core.pager, or pipe the output")
            );
        }
    }
    written
}

fn start_pager(pager: &str) -> std::io::Result<(Child, PipeWriter)> {
    let (reader, writer) = std::io::pipe()?;
    let mut command = Command::new("/bin/sh");
    // As git does: less then shows colours, and ends by itself if all fits on the screen.
    for (key, value) in [("LESS", "FRX"), ("LV", "-c")] {
        if std::env::var_os(key).is_none() {
            command.env(key, value);
        }
    }
    Ok((command.args(["-c", pager]).stdin(reader).spawn()?, writer))
}

/// A closed pipe is not a failure.
fn write_diffs(diffs: impl Iterator<Item = Diff>, mut out: std::fs::File, has_colours: bool) -> Result<()> {
    let columns = terminal_size::terminal_size().map(|(width, _)| ("COLUMNS", width.0.to_string()));
    for (index, mut diff) in diffs.enumerate() {
        let heading = without_controls(&landing::diff_heading(&diff));
        let heading = if has_colours { paint(BOLD, heading) } else { heading };
        if let Err(error) = writeln!(out, "{}{heading}", if index > 0 { "\n" } else { "" }) {
            super::console::note_write_failure(error);
            break;
        }
        diff.command.args([if has_colours { "--color=always" } else { "--no-color" }, "--"]).envs(columns.clone());
        let status = out.try_clone().and_then(|out| diff.command.stdout(out).status()).context(|| "run git".into())?;
        match status.code() {
            Some(0) => {}
            Some(141) | None => break,
            Some(_) => return Err(Error::failed(format!("git diff failed ({status})"))),
        }
    }
    Ok(())
}
