//! A team's coming to a host and its leaving.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::base::error::{Context, Error, Exit, Result};
use crate::base::names::HostName;
use crate::engine::converge::{Outcome, Pass};
use crate::machine::context::{self, TeamContext};
use crate::machine::hosts::{self, HostCall};
use crate::model::message::USER;
use crate::model::snapshot::Snapshot;
use crate::model::team::Team;
use crate::model::team_info::TeamInfo;
use crate::store::HostNote;

/// Ends what is left of the team on a host that has none of its panes, and removes its folder.
#[derive(Serialize, Deserialize)]
pub struct LeaveHost {
    taken: HostNote,
}

impl HostCall for LeaveHost {
    const NAME: &'static str = "leave";
    const ACTS_WITHIN: Option<Duration> = Some(Duration::from_secs(60));
    type Reply = ();

    fn run(self, ctx: &mut TeamContext, _: &Team) -> Result<()> {
        let listing = context::list(&ctx.tmux, Some(&ctx.info))?;
        if context::has_panes(&listing, &ctx.info.id) {
            return Err(Error::failed("the team still has panes there"));
        }
        super::down::end_strays(&ctx.info.id, listing.server)?;
        let taken = [self.taken, ctx.ledger.host_note(USER)?].into_iter().filter(|note| note.taken.0 == ctx.info.began);
        if ctx.ledger.last_message()? > taken.map(|note| note.taken.1).max().unwrap_or(0) {
            return Err(
                Error::failed("some of its agents' messages have not been fetched").hint("run the command again")
            );
        }
        let folder = ctx.dir.root().unwrap_or(ctx.dir.path());
        std::fs::remove_dir_all(folder).context(|| format!("remove {}", folder.display()))
    }
}

/// Leaves each host that the team has no more use for. The caller holds the lock. Returns why any could not be left.
pub fn leave_unused(ctx: &mut TeamContext, team: &Team, snapshot: &Snapshot) -> Result<Vec<Error>> {
    let in_use = team.hosts_in_use();
    let unused = ctx.info.hosts.keys().filter(|host| !in_use.contains(host)).filter_map(|host| {
        let tmux_state = snapshot.tmux_state(&Some(host.clone())).filter(|tmux_state| tmux_state.windows.is_empty())?;
        Some((
            host.clone(),
            (LeaveHost { taken: ctx.ledger.host_note(host).unwrap_or_default() }, tmux_state.fencing_token),
        ))
    });
    let (replies, ()) = hosts::dispatch(&ctx.info, team, unused.collect(), || ());
    if replies.is_empty() {
        return Ok(Vec::new());
    }
    let mut faults = Vec::new();
    for (name, reply) in replies {
        match reply {
            Ok(_) => {
                ctx.info.hosts.remove(&name).into_iter().for_each(|host_info| hosts::hang_up(&name, &host_info.host))
            }
            Err(error) => faults.push(error),
        }
    }
    ctx.info.write(&ctx.dir).map(|()| faults)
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

/// The hint for a host that stands in the way of a `down`, or that has left the manifest.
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
