//! `scale`: an apply with an override of how many copies an agent has.

use std::collections::BTreeSet;

use super::Watcher;
use super::apply::Options;
use super::select::{self, Target};
use super::status::{self, Detail};
use crate::base::error::{Error, Result};
use crate::base::names::split_copy;
use crate::manifest::MAX_AGENTS;
use crate::model::team::Team;
use crate::plan::scale::copies_to_keep;

/// The options of the apply that gives each agent that many copies.
pub fn options(target: &Target, counts: &[(String, u32)], watcher: &mut dyn Watcher) -> Result<Options> {
    let (ctx, pass) = status::look(target, Detail::States, watcher)?.ok_or_else(|| target.not_running())?;
    let info = ctx.info.refuse_on_host()?;
    // If the manifest cannot be read, the apply says why.
    let declared = select::declared(&info);
    let mut options = Options::of_info(&info);
    for (group, count) in counts {
        let team = declared.as_ref().unwrap_or(&pass.team);
        check(team, group, *count)?;
        let is_counted = !team.agents.contains_key(group.as_str());
        if is_counted || *count != 1 {
            let copies: BTreeSet<u32> = copies_to_keep(&pass.team, &pass.snapshot, group, *count as usize);
            options.overrides.scale.insert(group.clone(), copies);
        }
    }
    Ok(options)
}

fn check(team: &Team, group: &str, count: u32) -> Result<()> {
    let declared = team.agents.iter().filter(|(_, agent)| !agent.is_view());
    let groups: BTreeSet<&str> = declared
        .map(|(name, agent)| &**agent.group.as_ref().unwrap_or(name))
        .chain(team.turned_off.keys().map(String::as_str))
        .collect();
    if let Some((own, _)) = split_copy(group).filter(|(own, _)| groups.contains(own) && !groups.contains(group)) {
        Err(Error::usage(format!("{group} is one copy of {own}")).hint(format!("write {own}={count}")))
    } else if !groups.contains(group) {
        Err(select::no_such_agent(&team.name, group, groups))
    } else if count > 1 && team.agents.get(group).is_some_and(|agent| agent.spec.worktree.as_deref() == Some(group)) {
        let cause = format!("{group} has no `count`, so its first copy would start anew in another worktree");
        Err(Error::usage(cause).hint(format!("merge its work, then add `count = {count}` to [agents.{group}]")))
    } else if count as usize > MAX_AGENTS {
        Err(Error::usage(format!("{count} copies are over the limit of 1,000 agents")).hint("ask for fewer"))
    } else {
        Ok(())
    }
}
