//! Adds hosts to a team, and removes them.

use crate::base::error::{Error, Exit, Result};
use crate::base::names::HostName;
use crate::base::text::one_line;
use crate::engine::Pass;
use crate::engine::converge::Outcome;
use crate::machine::Calls;
use crate::machine::calls::LeaveHost;
use crate::machine::context::TeamContext;
use crate::model::snapshot::Snapshot;
use crate::model::team_info::TeamInfo;
use crate::store::TeamInfoFile;

/// Cleans up each host that the team no longer uses, and adds the errors to the outcome. The caller holds the lock.
pub fn leave_unused(ctx: &mut TeamContext, outcome: &mut Outcome, watcher: &mut dyn super::Watcher) -> Result<()> {
    let Pass { team, snapshot, .. } = &outcome.last;
    let in_use = team.hosts_in_use();
    let unused = ctx.info.hosts.keys().filter(|host| !in_use.contains(host)).filter_map(|host| {
        let tmux_state = snapshot.tmux_state(&Some(host.clone())).filter(|tmux_state| tmux_state.windows.is_empty())?;
        Some((
            Some(host.clone()),
            (LeaveHost { taken: ctx.ledger.host_note(host).unwrap_or_default() }, tmux_state.fencing_token),
        ))
    });
    let calls: Calls<LeaveHost> = unused.collect();
    if calls.is_empty() {
        return Ok(());
    }
    let replies = ctx.machine.leave_hosts(ctx, team, calls);
    for (name, reply) in replies {
        match reply {
            Ok((kept, _)) => {
                if let Some((host, folder)) = name.as_ref().zip(kept) {
                    watcher.warn(&format!("host {host} keeps what exists nowhere else in {}", one_line(&folder, 400)));
                }
                ctx.info.hosts.retain(|host, _| Some(host) != name.as_ref())
            }
            Err(error) => outcome.faults.push(error),
        }
    }
    ctx.info.write(&ctx.dir)
}

/// A new address is taken only if it leads to the same machine. Otherwise the agents at the old one would be forgotten.
pub fn check_new_routes(old: &TeamInfo, new: &TeamInfo, snapshot: &Snapshot) -> Result<()> {
    let is_rerouted = |name: &&HostName| {
        old.hosts
            .get(*name)
            .zip(new.hosts.get(*name))
            .is_some_and(|(old, new)| new.is_used && old.host.route != new.host.route)
    };
    for name in new.hosts.keys().filter(is_rerouted) {
        let abandon = format!("if the old machine is gone for good, pass --abandon {name}");
        match snapshot.hosts.get(name) {
            Some(Ok(tmux_state)) if tmux_state.knows_team => {}
            Some(Err(error)) => {
                return Err(error
                    .clone()
                    .hint("its new address is not stored until it answers")
                    .with_exit(Exit::Unproven));
            }
            _ => {
                return Err(Error::usage(format!(
                    "host {name} now leads to a machine that does not have the team's agents"
                ))
                .hint("to move them, give the new machine a new name under [hosts]")
                .hint(abandon));
            }
        }
    }
    Ok(())
}

pub fn warn_of_abandoned(hosts: &[HostName], watcher: &mut dyn super::Watcher) {
    hosts.iter().for_each(|host| {
        watcher.warn(&format!(
            "whatever the team has on host {host} is left running; end its tmux session there if it comes back"
        ))
    });
}

/// Adds a hint for an unreachable host that blocks a `down`, or that is no longer in the manifest.
pub fn add_way_out(outcome: &mut Outcome) {
    let Pass { team, snapshot, .. } = &outcome.last;
    for (host, tmux_state) in snapshot.hosts.iter().filter(|(host, _)| !team.hosts_in_use().contains(host)) {
        let fault =
            outcome.faults.iter_mut().find(|fault| tmux_state.as_ref().is_err_and(|own| own.message == fault.message));
        fault.into_iter().for_each(|fault| {
            fault.hints.push(format!("if it is gone for good, --abandon {host} forgets it, and whatever runs there"))
        });
    }
}
