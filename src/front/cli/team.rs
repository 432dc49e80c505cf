//! The fronts for the commands that act on a running team.

use serde_json::json;

use super::apply::{show_outcome, show_plan};
use super::args;
use super::console::{Console, eprint, print, print_error, print_json};
use crate::base::error::{Exit, Result};
use crate::base::text::count;
use crate::engine::converge::WaitPolicy;
use crate::model::inbox::ItemType;
use crate::model::launch::LaunchFlags;
use crate::model::outbox::unsent_warning;
use crate::model::snapshot::Resumable;
use crate::ops::down::{self, Closed};
use crate::ops::select::Target;
use crate::ops::{Listener, adopt, redeliver, start_stop};
use crate::plan::{Ask, Kill};
use crate::report::{self, JSON_FORMAT};

pub fn redeliver(target: &Target, who: &[&str], wait_policy: WaitPolicy, console: &mut Console) -> Result<Exit> {
    let (ctx, outcome) = redeliver::redeliver(target, who, wait_policy, console)?;
    show_outcome(&outcome, &ctx, false, || json!({"format": JSON_FORMAT, "team": target.name}), console);
    match (outcome.waited, outcome.last.verdicts.is_empty()) {
        _ if console.json => {}
        (false, _) => print("Queued. Nothing is proven."),
        (true, true) => print("No running agent has an unproven brief, so nothing was sent."),
        (true, false) => {}
    }
    Ok(outcome.exit())
}

pub fn stop(target: &Target, args: &args::Stop, console: &mut Console) -> Result<Exit> {
    let flags = LaunchFlags { force: args.force, ..LaunchFlags::default() };
    let wait_policy = args::wait_policy(false, args.timeout);
    let options = start_stop::Options { ask: Ask::Stop, flags, forget: args.forget, wait_policy };
    steer(target, &args.agents.names(), &options, args.dry_run, console)
}

pub fn start(target: &Target, args: &args::Start, console: &mut Console) -> Result<Exit> {
    let flags = LaunchFlags { fresh: args.fresh, ..LaunchFlags::default() };
    let options = start_stop::Options { ask: Ask::Start, flags, forget: false, wait_policy: args.wait.wait_policy() };
    steer(target, &args.agents.names(), &options, args.dry_run, console)
}

pub fn restart(target: &Target, args: &args::Restart, console: &mut Console) -> Result<Exit> {
    let flags = LaunchFlags { fresh: args.fresh, force: args.force, ..LaunchFlags::default() };
    let options = start_stop::Options { ask: Ask::Restart, flags, forget: false, wait_policy: args.wait.wait_policy() };
    steer(target, &args.agents.names(), &options, args.dry_run, console)
}

fn steer(
    target: &Target,
    who: &[&str],
    options: &start_stop::Options,
    dry_run: bool,
    console: &mut Console,
) -> Result<Exit> {
    if dry_run {
        return Ok(show_plan(&start_stop::dry_run(target, who, options, console)?, console));
    }
    let start_stop::Changed { ctx, proposal, outcome } = start_stop::steer(target, who, options, console)?;
    show_outcome(&outcome, &ctx, false, || report::plan::wire(&proposal), console);
    if !outcome.waited && !console.json {
        print("Nothing is proven.");
    }
    Ok(outcome.exit())
}

pub fn adopt(target: &Target, pane: &str, agent: &str, kind: Option<&str>, console: &mut Console) -> Result<Exit> {
    let adopt::Adopted { pane, agent, kind, is_declared } = adopt::adopt(target, pane, agent, kind, console)?;
    console.clear();
    if console.json {
        print_json(
            &json!({"format": JSON_FORMAT, "team": target.name, "agent": agent, "pane": pane, "kind": kind, "declared": is_declared}),
        );
        return Ok(Exit::Done);
    }
    print(format!(
        "Pane {pane} is now {agent} ({}) of team {}, and `down` will close it.",
        kind.as_deref().unwrap_or("a plain process"),
        target.name
    ));
    print(match is_declared {
        true => "`ensemble apply` moves it into place and sends any brief, and does not restart it.".to_owned(),
        false => format!(
            "Add [agents.{agent}] to the manifest to give it a place and a brief. Until then `apply` leaves it as it is."
        ),
    });
    Ok(Exit::Done)
}

pub fn down(target: &Target, args: &args::Down, console: &mut Console) -> Result<Exit> {
    let (abandon, wait_policy) = (args.abandon.clone(), args::wait_policy(false, args.timeout));
    let options = down::Options { force: args.force, dry_run: args.dry_run, abandon, wait_policy };
    let team = &target.name;
    let Some(closed) = down::down(target, &options, console)? else {
        if console.json {
            print_json(&report::plan::down_wire(team, None))
        } else {
            print(format!("Team {team} is not running."))
        }
        return Ok(Exit::Done);
    };
    let Closed { ctx, kills, outcome, worktrees, .. } = &closed;
    let Some(outcome) = outcome else {
        if console.json {
            print_json(&report::plan::down_wire(team, Some(&closed)))
        } else {
            print(report::plan::down_text(&closed))
        }
        closed.faults.iter().for_each(print_error);
        return Ok(if closed.faults.is_empty() { Exit::Done } else { Exit::Unproven });
    };
    show_outcome(outcome, ctx, true, || report::plan::down_wire(team, Some(&closed)), console);
    worktrees.iter().filter(|_| !console.json).for_each(|removal| print(removal.line(true)));
    unsent_warning(team, &closed.unsent).into_iter().for_each(|warning| console.warn(&warning));
    let left: u32 = outcome.last.snapshot.agents.values().map(|observed| observed.mail.waiting).sum();
    if left > 0 && outcome.exit() == Exit::Done {
        console.warn(&format!(
            "{} had not been delivered; only `apply --resume` still delivers them",
            count(left as usize, "message")
        ));
    }
    let unread = outcome.last.plan.items.iter().filter(|item| item.kind == ItemType::Message).count();
    if unread > 0 && outcome.exit() == Exit::Done {
        console.warn(&format!("{} to you had no answer; see `ensemble feed --team {team}`", count(unread, "message")));
    }
    let is_closed = |kill: &&Kill| outcome.last.verdicts.iter().all(|verdict| verdict.agent != kill.agent);
    let closed = count(kills.iter().filter(is_closed).count(), "agent");
    match outcome.exit() {
        Exit::Done if console.json => {}
        Exit::Done => {
            let can_resume = outcome.last.snapshot.all().any(|observed| {
                observed.resumable == Resumable::Yes && observed.kind.as_ref().is_some_and(|kind| kind.resume.is_some())
            });
            let next = if can_resume { " The next apply starts fresh, unless it is given --resume." } else { "" };
            print(format!("Team {team} is down: {closed} closed.{next}"));
        }
        _ => eprint(format!("Team {team} is not down yet: {closed} closed, {} left.", outcome.last.verdicts.len())),
    }
    Ok(outcome.exit())
}
