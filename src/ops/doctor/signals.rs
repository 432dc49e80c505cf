//! Which signals each agent has, from the best down.

use super::Check;
use crate::base::text::list;
use crate::model::hooks::{Hooks, Signals};
use crate::model::kind::Kind;
use crate::model::team::Team;
use crate::ops::status::TeamStatus;

const NAME: &str = "signals";

/// For a team that is not up: what its agents' kinds can give.
pub fn of_declared(team: &Team) -> Vec<Check> {
    let check = |(name, agent): (_, &crate::model::team::Agent)| {
        let kind = Kind::resolve(agent.spec.kind.as_ref()?, team.declared_kind(&agent.spec))?;
        let has_hooks = kind.program.is_some() && kind.hooks != Some(false);
        Some(Check::ok(NAME, format!("{name}, once started: {}", words(&kind, has_hooks, kind.program.is_some()))))
    };
    team.agents.iter().filter_map(check).collect()
}

pub fn of_running(team: &TeamStatus) -> Vec<Check> {
    let mut checks = Vec::new();
    for agent in &team.agents {
        let Some((kind, Signals { hooks, has_files, has_tools })) = &agent.signals else { continue };
        let own = words(kind, matches!(hooks, Hooks::Heard(_)), *has_files);
        let tools = if *has_tools { "; it has the MCP tools" } else { "" };
        let about_hooks = match hooks {
            _ if kind.program.is_none() => "",
            Hooks::Heard(_) => "",
            Hooks::Absent => "; it was started without hooks",
            Hooks::Silent => "; no hook has fired: a setting or a policy turns them off, or it has had no prompt yet",
        };
        checks.push(Check::ok(NAME, format!("{}/{}: {own}{tools}{about_hooks}", team.name, agent.name)));
    }
    checks
}

fn words(kind: &Kind, has_hooks: bool, has_files: bool) -> String {
    let all = [("hooks", has_hooks), ("files", has_files), ("title", kind.title_busy.is_some()), ("screen", true)];
    list(all.into_iter().filter(|(_, has)| *has).map(|(name, _)| name))
}
