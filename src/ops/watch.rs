//! `apply --watch`: applies each save of the manifest, and repairs drift in between.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::apply::{self, Applied, Options, Proposal};
use super::select::{Opened, Target};
use super::{Listener, Watcher};
use crate::base::error::{Error, Result};
use crate::base::time::Time;
use crate::engine::converge::{Converge, WaitPolicy};
use crate::engine::{Engine, Goal, Next, Pace, Pass, Round};
use crate::manifest::find;
use crate::model::launch::LaunchFlags;
use crate::model::snapshot::ObserveOptions;
use crate::model::team::{Overrides, Team};
use crate::model::team_info::TeamInfo;
use crate::plan::requeue::Requeue;
use crate::plan::verdict::Verdict;
use crate::plan::{Intent, Plan};
use crate::store::disk::{Disk, Stamp, SystemDisk};
use crate::store::{TeamDir, TeamInfoFile};
use crate::sys::process::Interrupt;

/// Editors write in several steps, so a save counts once the files have been unchanged for this long.
const DEBOUNCE: Duration = Duration::from_millis(300);
const DRIFT_CHECK: Duration = Duration::from_secs(1);
/// Repairs in a row that left something to repair. After this many it waits for a save.
const MAX_REPAIRS: u32 = 30;

pub enum Event<'a> {
    Applied(&'a Applied),
    /// A save was invalid, or tmux failed. The last good team stays.
    Refused(&'a Error),
}

pub enum Ended {
    Interrupted,
    TeamDown,
}

/// Passes everything on to the front, and cuts a wait short for a save or for Ctrl-C.
struct FileWatcher<'a, W> {
    front: &'a mut W,
    interrupt: Interrupt,
    files: Vec<(PathBuf, Option<Stamp>)>,
    changed: Option<Instant>,
}

fn stamp(file: &Path) -> Option<Stamp> {
    SystemDisk.stamp(file)
}

/// The goal between two applies: a save, or drift to repair.
struct Change<'a, 'b, W> {
    watcher: &'a mut FileWatcher<'b, W>,
    /// Drift is not looked for before then.
    next_check: Time,
    /// The last save was invalid. The fix may be outside the watched files, so the manifest is retried regularly.
    is_invalid: bool,
    is_repairing: bool,
}

#[derive(PartialEq)]
enum Found {
    Save,
    /// Drift, or a reason to look whether the manifest has become valid.
    Drift,
    Interrupt,
    TeamDown,
}

impl<W> Goal for Change<'_, '_, W> {
    type Output = Found;
    const PACE: Pace = Pace::OBSERVER;

    fn judge(&mut self, engine: &mut Engine<'_>, round: Result<&mut Round>) -> Result<Next<Found>> {
        let now = engine.ctx.now();
        let is_check_due = now >= self.next_check;
        let has_drifted = |pass: &Pass| pass.snapshot.stored.is_none() || needs_repair(&pass.plan);
        Ok(Next::Finish(match round {
            _ if self.watcher.interrupt.is_received() => Found::Interrupt,
            Ok(Round::Down) if TeamInfo::read(&engine.ctx.dir)?.is_some_and(|info| !info.is_up()) => Found::TeamDown,
            _ if self.watcher.has_save() => Found::Save,
            Ok(Round::Passed(pass))
                if is_check_due && (self.is_invalid || (self.is_repairing && has_drifted(pass))) =>
            {
                Found::Drift
            }
            Ok(Round::Down) | Err(_) if is_check_due => Found::Drift,
            _ => {
                let quiet = self.watcher.changed.map(|changed| now + DEBOUNCE.saturating_sub(changed.elapsed()));
                return Ok(Next::Wait(
                    Requeue::At(if is_check_due { now + DRIFT_CHECK } else { self.next_check }),
                    quiet,
                ));
            }
        }))
    }

    fn files(&self, _: &TeamDir) -> Vec<PathBuf> {
        self.watcher.files.iter().map(|(file, _)| file.clone()).collect()
    }
}

fn needs_repair(plan: &Plan) -> bool {
    !plan.placements.is_empty() || plan.changing().next().is_some()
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
        self.changed.is_some_and(|changed| changed.elapsed() >= DEBOUNCE)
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
        self.interrupt.is_received() || self.has_save()
    }
}

/// Fails only if the first apply does.
pub fn watch<W: Watcher>(first: &Options, front: &mut W, report: impl Fn(&mut W, Event<'_>)) -> Result<Ended> {
    let mut file_watcher = FileWatcher { front, interrupt: Interrupt::catch(), files: Vec::new(), changed: None };
    file_watcher.follow(find::local_files(&first.manifest).into_iter().chain([first.manifest.clone()]));
    let applied = apply::apply(first, &mut file_watcher)?;
    report(file_watcher.front, Event::Applied(&applied));
    let flags = LaunchFlags { force: first.flags.force, ..LaunchFlags::default() };
    // The team of this command's last apply, which is all that its flags cover.
    let (mut ctx, mut given) = (applied.ctx, applied.proposal.team);
    let later = Options {
        overrides: Overrides { name: first.overrides.name.clone(), ..Overrides::default() },
        reset: false,
        abandon: Vec::new(),
        flags,
        ..first.clone()
    };
    let (mut repairs, mut invalid, mut last_error) = (0, false, String::new());
    loop {
        let next_check = ctx.now() + DRIFT_CHECK;
        let mut goal =
            Change { watcher: &mut file_watcher, next_check, is_invalid: invalid, is_repairing: repairs < MAX_REPAIRS };
        let intent = Intent { flags, automatic: true, ..Intent::default() };
        let mut engine = Engine::watching(&mut ctx, given.clone(), ObserveOptions::default());
        engine.intent = intent.clone();
        let is_saved = match engine.run(None, &mut goal)? {
            Found::Interrupt => return Ok(Ended::Interrupted),
            Found::TeamDown => return Ok(Ended::TeamDown),
            found => found == Found::Save,
        };
        if ctx.now().since(next_check) > DRIFT_CHECK / 2 && repairs < MAX_REPAIRS {
            repairs = 0;
        }
        let result = if is_saved || (invalid && file_watcher.changed.is_none() && apply::is_valid(&later)) {
            (file_watcher.changed, repairs, last_error) = (None, 0, String::new());
            let result = apply::apply(&later, &mut file_watcher);
            invalid = result.as_ref().is_err_and(|error| error.exit == crate::base::error::Exit::Usage);
            result.map(Some)
        } else if repairs < MAX_REPAIRS {
            let result = repair(&Target::of_info(&ctx.info), intent, &given, &mut file_watcher);
            repairs = if matches!(result, Ok(Some(_))) { repairs + 1 } else { 0 };
            // Only a whole apply rebuilds a lost ledger.
            invalid |= result.is_err();
            if repairs == MAX_REPAIRS {
                file_watcher.warn("the team keeps drifting, so it is not repaired again until the next save");
            }
            result
        } else {
            Ok(None)
        };
        match result {
            Ok(Some(applied)) => {
                report(file_watcher.front, Event::Applied(&applied));
                if repairs == 0 {
                    given = applied.proposal.team;
                }
                ctx = applied.ctx;
            }
            Err(error) if error.message != last_error && !file_watcher.interrupt.is_received() => {
                report(file_watcher.front, Event::Refused(&error));
                last_error = error.message;
            }
            _ => {}
        }
    }
}

/// Converges on the stored team, not on the file, which may be invalid or half saved. `None` if nothing was due.
fn repair(
    target: &Target,
    mut intent: Intent,
    given: &Arc<Team>,
    watcher: &mut dyn Watcher,
) -> Result<Option<Applied>> {
    let (lock, Opened { mut ctx, team, listing }) = target.lock(watcher)?;
    let Pass { snapshot, plan, .. } = Pass::take(&mut ctx, team.clone(), Some(listing), &intent)?;
    intent.limit_flags_to(given.clone(), &snapshot, &plan);
    let pass = Pass::of(team, snapshot, &intent);
    if ctx.info.is_closing() || !needs_repair(&pass.plan) {
        return Ok(None);
    }
    let proposal = Proposal::of_stored(&pass, &ctx.info);
    watcher.planned(&proposal);
    let outcome = Converge::new(WaitPolicy::Usual, None, watcher).run(&mut ctx, intent, Some(lock), pass)?;
    Ok(Some(Applied { proposal, outcome, ctx }))
}
