//! The front for `phase`.

use super::apply::{show_outcome, show_plan};
use super::args;
use super::console::{Console, print, print_json};
use crate::base::error::{Exit, Result};
use crate::ops::phase;
use crate::ops::select::Target;
use crate::report;

pub fn show(target: &Target, console: &mut Console) -> Result<Exit> {
    let (pass, phase_progress) = phase::show(target, console)?;
    if console.json {
        print_json(&report::phase::json(&pass, &phase_progress))
    } else {
        print(report::phase::text(&pass, &phase_progress))
    }
    Ok(Exit::Done)
}

pub fn go(target: &Target, to: &str, args: &args::Phase, console: &mut Console) -> Result<Exit> {
    let args::Phase { dry_run, force, .. } = *args;
    let options = phase::Options { to, from: None, dry_run, force, wait_policy: args.wait.wait_policy() };
    let (ctx, proposal, outcome) = phase::go(target, &options, console)?;
    let Some(outcome) = outcome else { return Ok(show_plan(&proposal, console)) };
    show_outcome(&outcome, &ctx, false, || report::plan::wire(&proposal), console);
    Ok(outcome.exit())
}
