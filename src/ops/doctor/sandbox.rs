//! Whether this computer has what its agents' sandboxes need.

use super::Check;
use crate::agents::role::sandbox::obstacle;
use crate::model::kind::{Kind, Program};
use crate::model::team::role::RoleKey;
use crate::model::team::{Agent, Team};

pub fn check(team: &Team) -> Vec<Check> {
    let program_of = |Agent { spec, .. }: &Agent| {
        let kind = Kind::resolve(spec.kind.as_ref()?, team.declared_kind(spec))?;
        kind.role_adapter(RoleKey::Sandbox).filter(|_| spec.role.sandbox && spec.host.is_none())
    };
    let check = |program: Program| {
        let (name, _) = team.agents.iter().find(|(_, agent)| program_of(agent) == Some(program))?;
        Some(match obstacle(program, std::env::var_os("PATH").as_deref()) {
            None => Check::ok("sandbox", format!("{name}: nothing that it needs is missing")),
            Some(obstacle) => Check::fault("sandbox", format!("{name}: {}", obstacle.cause), obstacle.fix),
        })
    };
    Program::all().into_iter().filter_map(check).collect()
}
