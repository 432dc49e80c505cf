//! The fronts for `doctor`, `gc` and `sweep`.

use serde_json::json;

use super::console::{Console, print, print_json};
use super::{args, selection};
use crate::base::error::{Error, Exit, Result};
use crate::base::text::{count, list, without_controls};
use crate::manifest::find;
use crate::ops::doctor::{self, Health};
use crate::ops::{gc, sweep};
use crate::report::{self, JSON_FORMAT};

pub fn doctor(manifest: &args::Manifest, probe: bool, console: &mut Console) -> Result<Exit> {
    let manifest = match selection::manifest(manifest)?.0 {
        Some(file) => Some(find::manifest(Some(&file))?),
        None => find::nearby()?,
    };
    let checks = doctor::doctor(manifest.as_deref(), probe, console)?;
    let faults = checks.iter().filter(|check| check.health == Health::Fault).count();
    if console.json {
        print_json(&json!({"format": JSON_FORMAT, "ok": faults == 0, "checks": checks}));
    } else {
        print(report::doctor::text(&checks, faults));
    }
    Ok(if faults == 0 { Exit::Done } else { Exit::Failed })
}

pub fn gc(force: bool, console: &mut Console) -> Result<Exit> {
    let leftovers = gc::gc(force, console)?;
    if console.json {
        print_json(&report::gc::json(&leftovers, force));
    } else {
        print(report::gc::text(&leftovers, force));
    }
    let survivors: Vec<&i32> = leftovers.iter().flat_map(|leftover| &leftover.survivors).collect();
    if survivors.is_empty() {
        return Ok(Exit::Done);
    }
    Err(Error::failed(format!("the processes {} outlived KILL, so their teams' files are kept", list(survivors)))
        .hint("run `ensemble gc --force` again once they have ended"))
}

pub fn sweep(titles: &[String], only_list: bool, console: &Console) -> Result<Exit> {
    let helpers = sweep::sweep(titles, only_list)?;
    if console.json {
        let panes: Vec<_> = helpers.iter().map(|helper| json!({"pane": helper.pane, "title": helper.title})).collect();
        print_json(&json!({"format": JSON_FORMAT, "closed": !only_list, "panes": panes}));
    } else if only_list {
        helpers.iter().for_each(|helper| print(format!("{}\t{}", helper.pane, without_controls(&helper.title))));
    } else if !helpers.is_empty() {
        print(format!("Closed {}: {}.", count(helpers.len(), "pane"), list(helpers.iter().map(|helper| helper.pane))));
    }
    Ok(Exit::Done)
}
