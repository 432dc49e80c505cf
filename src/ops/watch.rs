//! `apply --watch`: applies each save of the manifest, and repairs drift in between.

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use super::apply::{self, Applied, Options, Proposal};
use super::select::{Opened, Target};
use super::{Listener, Watcher};
use crate::base::error::{Error, Result};
use crate::engine::converge::{Pass, Run, WaitPolicy};
use crate::manifest::find;
use crate::model::record::LaunchFlags;
use crate::model::team::Overrides;
use crate::model::team_info::TeamInfo;
use crate::plan::Request;
use crate::plan::verdict::Verdict;
use crate::store::TeamDir;
use crate::sys::process::Interrupt;

/// Editors write in several steps, so a save counts once the files have been unchanged for this long.
const QUIET: Duration = Duration::from_millis(300);
const FILE_CHECK: Duration = Duration::from_millis(40);
const DRIFT_CHECK: Duration = Duration::from_secs(1);
/// Repairs in a row that left something to repair. After this many it waits for a save.
const MOST_REPAIRS: u32 = 30;

pub enum Event<'a> {
    Applied(&'a Applied),
    /// A save was invalid, or tmux failed. The last good team stays.
    Refused(&'a Error),
}

pub enum Ended {
    Interrupted,
    TeamDown,
}

type Stamp = Option<(u64, u64, i64, i64)>;

/// Passes everything on to the front, and cuts a wait short for a save or for Ctrl-C.
struct FileWatcher<'a, W> {
    front: &'a mut W,
    interrupt: Interrupt,
    files: Vec<(PathBuf, Stamp)>,
    changed: Option<Instant>,
}

fn stamp(file: &PathBuf) -> Stamp {
    std::fs::metadata(file)
        .ok()
        .map(|metadata| (metadata.ino(), metadata.len(), metadata.ctime(), metadata.ctime_nsec()))
}

impl<W> FileWatcher<'_, W> {
    fn follow(&mut self, files: impl IntoIterator<Item = PathBuf>) {
        for file in files {
            if !self.files.iter().any(|(known, _)| *known == file) {
                self.files.push((file.clone(), stamp(&file)));
            }
        }
    }

    fn has_save(&mut self) -> bool {
        for (file, known) in &mut self.files {
            if std::mem::replace(known, stamp(file)) != *known {
                self.changed = Some(Instant::now());
            }
        }
        self.changed.is_some_and(|changed| changed.elapsed() >= QUIET)
    }
}

impl<W: Watcher> Watcher for FileWatcher<'_, W> {
    fn planned(&mut self, proposal: &Proposal) {
        self.follow(proposal.sources.iter().map(|(file, _)| file).chain(&proposal.other_files).cloned());
        self.front.planned(proposal);
    }
}

impl<W: Watcher> Listener for FileWatcher<'_, W> {
    fn progress(&mut self, verdicts: &[Verdict]) {
        self.front.progress(verdicts);
    }

    fn warn(&mut self, warning: &str) {
        self.front.warn(warning);
    }

    fn has_had_enough(&mut self) -> bool {
        self.interrupt.came() || self.has_save()
    }
}

/// Fails only if the first apply does.
pub fn watch<W: Watcher>(first: &Options, front: &mut W, report: impl Fn(&mut W, Event<'_>)) -> Result<Ended> {
    let mut file_watcher = FileWatcher { front, interrupt: Interrupt::catch(), files: Vec::new(), changed: None };
    file_watcher.follow(find::local_files(&first.manifest).into_iter().chain([first.manifest.clone()]));
    let applied = apply::apply(first, &mut file_watcher)?;
    report(file_watcher.front, Event::Applied(&applied));
    let (mut target, flags) =
        (Target::of_info(&applied.ctx.info), LaunchFlags { force: first.flags.force, ..LaunchFlags::default() });
    drop(applied);
    let later = Options {
        overrides: Overrides { name: first.overrides.name.clone(), ..Overrides::default() },
        reset: false,
        abandon: Vec::new(),
        flags,
        ..first.clone()
    };
    let (mut checked, mut repairs, mut invalid, mut last_error) = (Instant::now(), 0, false, String::new());

    while !file_watcher.interrupt.came() {
        std::thread::sleep(FILE_CHECK);
        let (is_saved, is_check_due) = (file_watcher.has_save(), checked.elapsed() >= DRIFT_CHECK);
        if !is_saved && !is_check_due {
            continue;
        } else if !TeamInfo::read(&TeamDir::of(&target.name)?)?.is_none_or(|info| info.up) {
            return Ok(Ended::TeamDown);
        }
        // What an invalid save lacks, such as a new prompt file, may be in none of the files that are followed.
        let result = if is_saved || (invalid && file_watcher.changed.is_none() && apply::is_valid(&later)) {
            (file_watcher.changed, repairs, last_error) = (None, 0, String::new());
            let result = apply::apply(&later, &mut file_watcher);
            invalid = result.as_ref().is_err_and(|error| error.exit == crate::base::error::Exit::Usage);
            result.map(Some)
        } else if repairs < MOST_REPAIRS {
            let result = repair(&target, flags, &mut file_watcher);
            repairs = if matches!(result, Ok(Some(_))) { repairs + 1 } else { 0 };
            // Only a whole apply rebuilds a lost ledger.
            invalid |= result.is_err();
            if repairs == MOST_REPAIRS {
                file_watcher.warn("the team keeps drifting, so it is not repaired again until the next save");
            }
            result
        } else {
            Ok(None)
        };
        checked = Instant::now();
        match result {
            Ok(Some(applied)) => {
                target = Target::of_info(&applied.ctx.info);
                report(file_watcher.front, Event::Applied(&applied));
            }
            Err(error) if error.message != last_error && !file_watcher.interrupt.came() => {
                report(file_watcher.front, Event::Refused(&error));
                last_error = error.message;
            }
            _ => {}
        }
    }
    Ok(Ended::Interrupted)
}

/// Converges on the stored team, not on the file, which may be invalid or half saved. `None` if nothing was due.
fn repair(target: &Target, flags: LaunchFlags, watcher: &mut dyn Watcher) -> Result<Option<Applied>> {
    let (lock, Opened { mut ctx, team, listing }) = target.lock(watcher)?;
    let request = Request { flags, automatic: true, ..Request::default() };
    let mut pass = Pass::take(&mut ctx, team, Some(listing), &request)?;
    if ctx.info.closing {
        return Ok(None);
    }
    let mut run = Run::new(&mut ctx, request, WaitPolicy::Usual, None);
    if pass.plan.placements.is_empty()
        && pass.plan.due_launches().next().is_none()
        && pass.plan.due_kills().next().is_none()
    {
        return run.act(&mut pass).map(|_| None);
    }
    let proposal = Proposal::of_stored(&pass, &run.ctx.info);
    watcher.planned(&proposal);
    let outcome = run.converge(lock, pass, watcher)?;
    Ok(Some(Applied { proposal, outcome, ctx }))
}
