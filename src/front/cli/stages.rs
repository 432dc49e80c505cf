//! The fronts for `phase` and `sweep`.

use serde_json::json;

use super::apply::show_outcome;
use super::console::{Console, print, print_json};
use crate::base::error::{Exit, Result};
use crate::base::text::{count, list, without_controls};
use crate::ops::select::Target;
use crate::ops::{phase, sweep};
use crate::report::{self, JSON_FORMAT};

pub fn show_phase(target: &Target, console: &mut Console) -> Result<Exit> {
    let (pass, phase_progress) = phase::show(target, console)?;
    if console.json {
        print_json(&report::phase::json(&pass, &phase_progress))
    } else {
        print(report::phase::text(&pass, &phase_progress))
    }
    Ok(Exit::Done)
}

pub fn move_phase(target: &Target, options: &phase::Options<'_>, console: &mut Console) -> Result<Exit> {
    let (ctx, proposal, outcome) = phase::go(target, options, console)?;
    match &outcome {
        Some(outcome) => show_outcome(outcome, &ctx, false, || report::plan::wire(&proposal), console),
        None if console.json => print_json(&report::plan::wire(&proposal)),
        None => print(report::plan::text(&proposal, true)),
    }
    Ok(outcome.map_or(Exit::Done, |outcome| outcome.exit()))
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
