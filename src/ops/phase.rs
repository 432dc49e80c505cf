//! `phase`: where a team is in its phases, and moving it by hand.

use super::Watcher;
use super::apply::Proposal;
use super::select::{Opened, Target};
use super::status::{Detail, look};
use crate::base::error::{Error, Exit, Result};
use crate::base::text::{list, suggestion};
use crate::converge::{Outcome, Pass, Patience, Run};
use crate::plan::phases::Move;
use crate::plan::{Request, Scope, Wait, Why};
use crate::report::describe;
use crate::site::Site;
use crate::state::course::{Course, PhaseState};

pub struct Options<'a> {
    /// A phase's name, or `next`.
    pub to: &'a str,
    pub dry_run: bool,
    pub force: bool,
    pub patience: Patience,
}

fn course_of(pass: &Pass) -> Result<Course> {
    let course = pass.snapshot.course_now().filter(|course| pass.team.phases.contains_key(&course.phase));
    course.cloned().ok_or_else(|| {
        Error::usage(format!("team {} has no phases", pass.team.name))
            .hint("add [[phases]] to its manifest, then run `ensemble apply`")
    })
}

pub fn show(target: &Target, watcher: &mut dyn Watcher) -> Result<(Pass, Course)> {
    let (site, pass) = look(target, Detail::States, watcher)?.ok_or_else(|| target.not_running())?;
    pass.revive_supervisor(&site);
    course_of(&pass).map(|course| (pass, course))
}

/// There is no outcome of a dry run.
pub fn go(
    target: &Target,
    options: &Options<'_>,
    watcher: &mut dyn Watcher,
) -> Result<(Site, Proposal, Option<Outcome>)> {
    let (lock, Opened { mut site, team, listing }) = target.lock(watcher)?;
    let mut request = Request { scope: Scope::Upkeep, ..Request::default() };
    let course = course_of(&Pass::take(&mut site, team.clone(), Some(listing.clone()), &request)?)?;
    let to = match options.to {
        "next" if course.state == PhaseState::Complete => {
            return Err(Error::usage(format!("team {} is through its last phase", team.name))
                .hint("name a phase to go back to"));
        }
        "next" => team.phase_after(&course.phase),
        name if team.phases.contains_key(name) => Some(name),
        name => {
            let hint = suggestion(name, team.phases.keys().map(String::as_str))
                .unwrap_or(format!("its phases: {}", list(team.phases.keys())));
            return Err(Error::usage(format!("team {} has no phase `{name}`", team.name)).hint(hint));
        }
    };
    let mut take = |closes_at_once: bool| {
        request.moves = Some(Move { from: course.serial, to: to.map(str::to_owned), closes_at_once });
        Pass::take(&mut site, team.clone(), Some(listing.clone()), &request)
    };
    let mut pass = take(options.force)?;
    if !options.dry_run {
        let held = pass.plan.kills().find_map(|kill| {
            if let (Why::Phase, Some(Wait::Held(hold))) = (kill.why, &kill.wait) {
                Some((&kill.agent, hold))
            } else {
                None
            }
        });
        if let Some((agent, hold)) = held {
            return Err(Error::failed(format!(
                "the team stays in phase {}: {agent} would be closed, and {}",
                course.phase,
                describe::hold(*hold)
            ))
            .hint("run the command again when it is free, or pass --force")
            .with_exit(Exit::Unproven));
        }
        pass = take(true)?;
    }
    let proposal = Proposal::of_stored(&pass, &site.card);
    if options.dry_run {
        return Ok((site, proposal, None));
    }
    watcher.planned(&proposal);
    let focus = to.and_then(|phase| team.phases.get(phase)).map(|phase| phase.agents.clone()).unwrap_or_default();
    let outcome = Run::new(&mut site, request, options.patience, Some(focus)).converge(lock, pass, watcher)?;
    Ok((site, proposal, Some(outcome)))
}
