//! The front for `diff`, with its pager.

use std::io::{IsTerminal, PipeWriter, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::process::{Child, Command, ExitStatus, Stdio};

use anstream::ColorChoice;
use serde_json::json;

use super::args;
use super::console::{Console, print, print_json, wants_colour};
use super::worktrees::{for_selection, print_failure};
use crate::base::error::{Context, Error, Exit, Result};
use crate::base::text::without_controls;
use crate::ops::select::Target;
use crate::ops::worktrees::diff::{self, Diff, Diffs};
use crate::report::{BOLD, JSON_FORMAT, landing, paint};
use crate::sys::process::Interrupt;

pub fn diff(target: &Target, args: &args::Diff, console: &mut Console) -> Result<Exit> {
    // Agents may share a worktree.
    let join = |all: &mut Diffs, mut more: Diffs| {
        more.worktrees.retain(|(new, _)| all.worktrees.iter().all(|(known, _)| known.branch != new.branch));
        all.worktrees.extend(more.worktrees);
    };
    let (Diffs { team, worktrees, .. }, exit) =
        for_selection(&args.worktrees, |selection| diff::diff(target, selection, console), join)?;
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
                return Err(git_failed(output.status));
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
        print(format!("Team {team} has no branches. An agent without a `worktree` changes its folder directly."));
    }
    for (branch, error) in &failures {
        print_failure(branch, "cannot be shown", error);
    }
    Ok(failures.iter().map(|(_, error)| error.exit).fold(exit, Exit::max))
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
            Some(_) => return Err(git_failed(status)),
        }
    }
    Ok(())
}

fn git_failed(status: ExitStatus) -> Error {
    Error::failed(format!("git diff failed ({status})")).hint("git's own message, above, says why")
}
