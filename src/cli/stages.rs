//! The fronts for `phase`, `sweep` and `merge`.

use serde_json::json;

use super::apply::show_outcome;
use super::console::{Console, print, print_json};
use crate::base::error::{Exit, Result};
use crate::base::text::{count, list, one_line, without_controls};
use crate::ops::select::Target;
use crate::ops::{merge, phase, sweep};
use crate::report::{self, JSON_FORMAT};
use crate::trees::merge::Merged;

pub fn show_phase(target: &Target, console: &mut Console) -> Result<Exit> {
    let (pass, course) = phase::show(target, console)?;
    if console.json {
        print_json(&report::phase::json(&pass, &course))
    } else {
        print(report::phase::text(&pass, &course))
    }
    Ok(Exit::Done)
}

pub fn move_phase(target: &Target, options: &phase::Options<'_>, console: &mut Console) -> Result<Exit> {
    let (site, proposal, outcome) = phase::go(target, options, console)?;
    match &outcome {
        Some(outcome) => show_outcome(outcome, &site, false, || report::plan::wire(&proposal), console),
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

pub fn merge(target: &Target, who: Option<&str>, dry_run: bool, console: &mut Console) -> Result<Exit> {
    let merge::Merges { trials, skipped } = merge::merge(target, who, dry_run, console)?;
    let merged: Vec<(&str, &Merged)> =
        trials.iter().flat_map(|trial| trial.branches.iter().map(|branch| (&*trial.into, branch))).collect();
    if console.json {
        let merged: Vec<_> = merged.iter().map(|(into, it)| json!({"branch": it.tree.branch, "into": into, "committed": it.committed, "files": it.files})).collect();
        let skipped: Vec<_> =
            skipped.iter().map(|(tree, agent)| json!({"branch": tree.branch, "agent": agent})).collect();
        print_json(
            &json!({"format": JSON_FORMAT, "team": target.name, "dry_run": dry_run, "merged": merged, "skipped": skipped}),
        );
        return Ok(Exit::Done);
    }
    for (into, Merged { tree, committed, files, .. }) in &merged {
        let first = if committed.is_empty() {
            String::new()
        } else {
            format!(", with a commit of {}", count(committed.len(), "uncommitted file"))
        };
        print(match (files.is_empty(), if dry_run { "would be merged" } else { "merged" }) {
            (true, _) => format!("{}: {into} has all its commits", tree.branch),
            (_, verb) => format!("{}: {verb} into {into}{first}: {}", tree.branch, one_line(&list(files), 400)),
        });
    }
    skipped.iter().for_each(|(tree, agent)| print(format!("{}: left, since {agent} is not finished", tree.branch)));
    if merged.is_empty() && skipped.is_empty() {
        print(format!("Team {} has no branches.", target.name));
    }
    Ok(Exit::Done)
}
