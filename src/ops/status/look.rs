//! Observes a team without its lock, once or until a goal is met. Every command that only reads uses this.

use std::collections::BTreeSet;

use super::Detail;
use crate::base::error::Result;
use crate::base::names::{AgentName, HostName};
use crate::engine::{Engine, Goal, Pass};
use crate::machine::context::TeamContext;
use crate::model::snapshot::ObserveOptions;
use crate::model::team_info::TeamInfo;
use crate::ops::Watcher;
use crate::ops::select::{Opened, Target};
use crate::plan::Intent;
use crate::store::{Ledger, TeamDir, TeamInfoFile};

/// One observation of a team that is up. It takes no lock, and stores nothing of what it learns.
pub fn look(target: &Target, detail: Detail, watcher: &mut dyn Watcher) -> Result<Option<(TeamContext, Pass)>> {
    look_at(target, None, detail, watcher)
}

/// With an agent or a group, it does not wait for the hosts of the others.
pub fn look_at(
    target: &Target,
    who: Option<&str>,
    detail: Detail,
    watcher: &mut dyn Watcher,
) -> Result<Option<(TeamContext, Pass)>> {
    Ok(first_pass(target, who, detail, watcher)?.map(|(ctx, pass, _)| (ctx, pass)))
}

/// Observes the team until the goal is satisfied. `goal` makes that from the first pass. `None` if the team is not up.
pub fn watch<'a, G: Goal>(
    target: &Target,
    who: Option<&str>,
    watcher: &'a mut dyn Watcher,
    goal: impl FnOnce(&Pass, &'a mut dyn Watcher) -> Result<G>,
) -> Result<Option<G::Output>> {
    let Some((mut ctx, pass, options)) = first_pass(target, who, Detail::States, watcher)? else { return Ok(None) };
    let mut goal = goal(&pass, watcher)?;
    Engine::watching(&mut ctx, pass.team.clone(), options).run(Some((None, pass)), &mut goal).map(Some)
}

fn first_pass(
    target: &Target,
    who: Option<&str>,
    detail: Detail,
    watcher: &mut dyn Watcher,
) -> Result<Option<(TeamContext, Pass, ObserveOptions)>> {
    let dir = target.dir()?;
    let mut only = None;
    if let Some(info) = TeamInfo::read(&dir)?.filter(TeamInfo::is_up) {
        if let Some(who) = who
            && !info.hosts.is_empty()
        {
            only = hosts_of(&dir, who);
        }
        target.machine.connect(&info.hosts_where(|name, _| only.as_ref().is_none_or(|only| only.contains(name))));
    }
    let Some(Opened { mut ctx, team, listing }) = target.open(None, watcher)? else { return Ok(None) };
    let observe_options = ObserveOptions { is_detailed: detail > Detail::States, only, ..ObserveOptions::default() };
    let intent = Intent { observe_options, ..Intent::supervisor() };
    let pass = Pass::take(&mut ctx, team, Some(listing), &intent)?;
    crate::ops::warn_of_damage(&ctx.ledger, watcher);
    if pass.snapshot.stored.is_none() && ctx.ledger.damage().is_none() {
        watcher.warn("the team's ledger is missing, so nothing is restarted or delivered; `ensemble apply` rebuilds it from the panes' marks");
    }
    Ok(Some((ctx, pass, intent.observe_options)))
}

/// Where those agents are declared, and where they were launched.
fn hosts_of(dir: &TeamDir, who: &str) -> Option<BTreeSet<HostName>> {
    let mut ledger = Ledger::read(dir).ok()?;
    let (team, histories) = (ledger.generation().ok()??.team, ledger.histories().ok()?);
    let launched = |name: &AgentName| histories.get(name)?.record.launch.as_ref()?.host.clone();
    let agents = Some(team.named(who)).filter(|agents| !agents.is_empty())?;
    Some(agents.iter().flat_map(|name| [team.location_of(name), launched(name)]).flatten().collect())
}
