//! Corrects the variables that a release without expansion stored, for a start that no `apply` has preceded.

use crate::base::error::Result;
use crate::machine::context::TeamContext;
use crate::manifest::source::Disk;
use crate::manifest::{Inputs, Local, Manifest, Scrutiny};
use crate::model::team::Team;
use crate::ops::manifest_inputs::local_inputs;
use crate::store::environment::Environments;

/// Reads the env files again, with the variables of the last `apply`. An agent whose spec has been edited
/// since is left to the next `apply`. The caller holds the team's lock.
pub fn correct_unexpanded_values(ctx: &TeamContext, team: &Team) -> Result<()> {
    if team.agents.values().all(|agent| agent.spec.env_file.is_empty()) {
        return Ok(());
    }
    let Some(mut stored) = Environments::try_read(&ctx.dir) else { return Ok(()) };
    let (before, variables) = (stored.clone(), stored.of_last_apply());
    let inputs = Inputs { ports: &ctx.info.ports, ..local_inputs(Scrutiny::Run, &ctx.info.overrides, &variables) };
    let manifest = Manifest::load(&ctx.info.manifest, &Disk, Local::Merge);
    let Ok(resolved) = manifest.and_then(|manifest| manifest.resolve(&inputs)) else { return Ok(()) };
    let mut declared = resolved.team(&ctx.info.id);
    let in_use = || team.agents.values().map(|agent| agent.spec.fingerprint()).collect();
    resolved.keep_unexpanded_specs(&mut declared, &ctx.info.id, in_use);
    for (name, values) in &resolved.env {
        let [declared, applied] = [&declared, team].map(|team| team.agents.get(name).map(|agent| &agent.spec));
        if declared == applied && stored.declared_for(name) != Some(values) {
            stored.redeclare(name, values, &resolved.secret_values);
        }
    }
    if stored == before { Ok(()) } else { stored.write(&ctx.dir) }
}
