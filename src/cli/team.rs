//! The fronts for the commands that act on a running team.

use serde_json::json;

use super::apply::show_outcome;
use super::console::{Console, eprint, print, print_error, print_json};
use crate::base::error::{Exit, Result};
use crate::base::text::count;
use crate::converge::Patience;
use crate::ops::down::Closed;
use crate::ops::select::Target;
use crate::ops::{down, redeliver, status};
use crate::report::{self, JSON_FORMAT};

pub fn status(target: &Target, console: &mut Console) -> Result<Exit> {
    let status = status::status(target, console)?;
    if console.json {
        print_json(&report::status::json(&status))
    } else {
        print(report::status::text(&status))
    }
    status.fault.iter().for_each(print_error);
    Ok(status.exit())
}

pub fn redeliver(target: &Target, who: &str, patience: Patience, console: &mut Console) -> Result<Exit> {
    let (site, outcome) = redeliver::redeliver(target, who, patience, console)?;
    show_outcome(&outcome, &site, false, || json!({"format": JSON_FORMAT, "team": target.name}), console);
    match (outcome.waited, outcome.last.verdicts.is_empty()) {
        _ if console.json => {}
        (false, _) => print("Queued. Nothing is proven."),
        (true, true) => print("No running agent has an unproven brief, so nothing was sent."),
        (true, false) => {}
    }
    Ok(outcome.exit())
}

pub fn down(target: &Target, options: &down::Options, console: &mut Console) -> Result<Exit> {
    let team = &target.name;
    let Some(Closed { site, kills, outcome }) = down::down(target, options, console)? else {
        if console.json {
            print_json(&report::plan::down_json(team, &[]))
        } else {
            print(format!("Team {team} is not running."))
        }
        return Ok(Exit::Done);
    };
    let Some(outcome) = outcome else {
        if console.json {
            print_json(&report::plan::down_json(team, &kills))
        } else {
            print(report::plan::down_text(&kills))
        }
        return Ok(Exit::Done);
    };
    show_outcome(&outcome, &site, true, || report::plan::down_json(team, &kills), console);
    let closed = count(kills.len().saturating_sub(outcome.last.verdicts.len()), "agent");
    match outcome.exit() {
        Exit::Done if console.json => {}
        Exit::Done => print(format!("Team {team} is down: {closed} closed.")),
        _ => eprint(format!("Team {team} is not down yet: {closed} closed, {} left.", outcome.last.verdicts.len())),
    }
    Ok(outcome.exit())
}
