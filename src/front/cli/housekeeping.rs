//! The fronts for `doctor` and `gc`.

use std::path::Path;

use serde_json::json;

use super::console::{Console, print, print_json};
use crate::base::error::{Error, Exit, Result};
use crate::base::text::{count, list, one_line};
use crate::manifest::find;
use crate::ops::doctor::{self, Check, Health};
use crate::ops::gc::{self, Leftover};
use crate::report::{BOLD, GREEN, JSON_FORMAT, PLAIN, RED, YELLOW, aligned, paint};

pub fn doctor(file: Option<&Path>, probe: bool, console: &mut Console) -> Result<Exit> {
    let manifest = if file.is_some() { Some(find::manifest(file)?) } else { find::nearby()? };
    let checks = doctor::doctor(manifest.as_deref(), probe, console)?;
    let faults = checks.iter().filter(|check| check.health == Health::Fault).count();
    if console.json {
        print_json(&json!({"format": JSON_FORMAT, "ok": faults == 0, "checks": checks}));
    } else {
        let cells = |check: &Check| {
            let (style, sign) = match check.health {
                Health::Ok => (GREEN, "✓"),
                Health::Warning => (YELLOW, "!"),
                Health::Fault => (RED, "✗"),
            };
            vec![(style, sign.to_owned()), (BOLD, check.name.clone()), (PLAIN, one_line(&check.detail, 500))]
        };
        for (check, line) in checks.iter().zip(aligned(&checks.iter().map(cells).collect::<Vec<_>>())) {
            print(format!("  {line}"));
            check.fix.iter().for_each(|fix| print(format!("       {} {}", paint(BOLD, "fix:"), one_line(fix, 500))));
        }
        print(if faults == 0 { "No faults.".to_owned() } else { format!("{}.", count(faults, "fault")) });
    }
    Ok(if faults == 0 { Exit::Done } else { Exit::Failed })
}

pub fn gc(force: bool, console: &mut Console) -> Result<Exit> {
    let leftovers = gc::gc(force, console)?;
    if console.json {
        let team = |leftover: &Leftover| {
            let processes: Vec<_> =
                leftover.processes.iter().map(|(pid, name)| json!({"pid": pid, "name": name})).collect();
            json!({"team": leftover.team, "processes": processes, "secrets": leftover.has_secrets, "unsent": leftover.unsent, "worktrees": crate::report::worktrees::json(&leftover.worktrees), "saved": leftover.saved.iter().map(|folder| folder.to_string_lossy()).collect::<Vec<_>>(), "folder": leftover.old_folder.as_ref().map(|folder| folder.to_string_lossy())})
        };
        print_json(
            &json!({"format": JSON_FORMAT, "cleared": force, "leftovers": leftovers.iter().map(team).collect::<Vec<_>>()}),
        );
    } else {
        let items = |leftover: &Leftover| {
            let processes =
                leftover.processes.iter().map(|(pid, name)| format!("process {pid} ({})", one_line(name, 40)));
            let secrets = leftover.has_secrets.then(|| "its private file of variables".to_owned());
            let folder = leftover.old_folder.as_ref().map(|folder| {
                format!("{}, unused for over {} days", folder.display(), gc::HISTORY_KEPT.as_secs() / 86_400)
            });
            processes
                .chain(secrets)
                .chain(leftover.worktrees.iter().map(|removal| removal.line(force)))
                .chain(
                    leftover
                        .saved
                        .iter()
                        .map(|folder| format!("saved files in {}, kept until you delete them", folder.display())),
                )
                .chain(folder)
                .chain((leftover.unsent > 0).then(|| {
                    format!(
                        "{} for webhooks, kept until `ensemble webhooks --resend` or `--drop`",
                        count(leftover.unsent, "unsent event")
                    )
                }))
                .map(|item| vec![(BOLD, one_line(&leftover.team, 64)), (PLAIN, item)])
                .collect::<Vec<_>>()
        };
        aligned(&leftovers.iter().flat_map(items).collect::<Vec<_>>())
            .iter()
            .for_each(|line| print(format!("  {line}")));
        print(match (leftovers.is_empty(), force) {
            (true, _) => "Dead teams have left nothing.",
            _ if leftovers.iter().all(|leftover| {
                leftover.processes.is_empty()
                    && !leftover.has_secrets
                    && leftover.old_folder.is_none()
                    && leftover.worktrees.is_empty()
            }) =>
            {
                "There is nothing else."
            }
            (_, true) => "Cleared. Recent history and unmerged work are kept.",
            (_, false) => "Nothing was changed. `ensemble gc --force` clears these.",
        });
    }
    let survivors: Vec<&i32> = leftovers.iter().flat_map(|leftover| &leftover.survivors).collect();
    if survivors.is_empty() {
        Ok(Exit::Done)
    } else {
        Err(Error::failed(format!("the processes {} outlived KILL, so their teams' files are kept", list(survivors))))
    }
}
