//! The fronts for `inbox` and `answer`.

use std::path::Path;

use super::console::{Console, eprint, print, print_error, print_json};
use super::messages::text_of;
use super::{args, selection};
use crate::base::error::{Exit, Result};
use crate::front::output;
use crate::model::inbox::Reply;
use crate::ops::select::{Purpose, Target};
use crate::ops::status::TeamStatus;
use crate::ops::{answer, inbox};
use crate::report;

pub fn inbox(given: Option<&Path>, all: bool, console: &mut Console) -> Result<Exit> {
    let target = if all { None } else { selection::team_nearby(given, console)? };
    let teams = match &target {
        Some(target) => vec![inbox::of_team(target, console)?],
        None => inbox::all(console)?,
    };
    teams.iter().for_each(|team| output::include_team(&Target::named(team.name.clone())));
    if console.json {
        print_json(&report::inbox::wire(&teams));
    } else {
        print(report::inbox::text(&teams, target.is_none()));
    }
    teams.iter().flat_map(|team| team.fault.iter().chain(&team.unreachable)).for_each(print_error);
    Ok(teams.iter().map(TeamStatus::exit).max().unwrap_or(Exit::Done))
}

pub fn answer(args: &args::Answer, console: &mut Console) -> Result<Exit> {
    let text = || text_of(&args.more.after(args.deny.iter().chain(&args.text)));
    let reply = match args {
        args::Answer { deny: Some(_), .. } => Reply::Deny(text()?),
        args::Answer { text: Some(_), .. } => Reply::Text(text()?),
        args::Answer { choice: Some(number), .. } => Reply::Choice(*number),
        args::Answer { allow: true, .. } => Reply::Allow,
        _ => Reply::Dismiss,
    };
    let target = match &args.team {
        Some(team) => Target::choose(Some(team), Purpose::Own)?,
        None => answer::team_of(&args.id, console)?,
    };
    output::include_team(&target);
    let wait_policy = args::wait_policy(args.no_wait, args.timeout);
    let options = answer::Options { id: &args.id, reply, is_from_user: false, wait_policy };
    let answered = answer::answer(&target, &options, &mut console.warnings_only())?;
    match answered.exit {
        _ if console.json => print_json(&report::inbox::answered_wire(&answered)),
        Exit::Done => print(report::inbox::answered_text(&answered)),
        _ => eprint(report::inbox::answered_text(&answered)),
    }
    Ok(answered.exit)
}
