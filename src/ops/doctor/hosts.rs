//! Whether each host answers, and has tmux and what its agents need.

use serde::{Deserialize, Serialize};

use super::{Check, Health, check_programs, check_tmux};
use crate::base::error::Result;
use crate::base::names::TeamId;
use crate::base::time::Time;
use crate::machine::context::TeamContext;
use crate::machine::hosts::protocol::VERSION;
use crate::machine::hosts::{self, HostCall};
use crate::machine::{Machine, System};
use crate::model::team::Team;
use crate::model::team::spec::locate;
use crate::model::team_info::TeamInfo;

/// With the PATH that is declared for any agent.
#[derive(Serialize, Deserialize)]
pub struct Checkup(super::Paths);

impl HostCall for Checkup {
    const NAME: &'static str = "checkup";
    type Reply = Vec<Check>;

    fn run(self, _: &mut TeamContext, team: &Team) -> Result<Vec<Check>> {
        let mut checks = vec![Check::ok("ensemble", VERSION), check_tmux()];
        let mut own = team.clone();
        own.agents.retain(|_, agent| agent.spec.host.take().is_some());
        for (name, agent) in &own.agents {
            let cwd = locate(&agent.spec.cwd, team.folder(), team.folder());
            let fault = || {
                Check::fault(
                    "folder",
                    format!("{}, where {name} runs, does not exist", cwd.display()),
                    "create it there",
                )
            };
            checks.extend((!cwd.is_dir()).then(fault));
        }
        check_programs(&own, &self.0, false, &mut checks);
        Ok(checks)
    }
}

pub fn check(team: &Team, paths: &super::Paths) -> Vec<Check> {
    let mut info = TeamInfo::new(TeamId::of_parts(&[]), team.name.clone(), &team.manifest, "".as_ref(), Time::now());
    info.add_hosts(team, &System.host_name());
    let calls = info.hosts.keys().map(|name| (name.clone(), (Checkup(paths.clone()), Default::default())));
    let of_host = |(host, reply): (_, Result<(Vec<Check>, _)>)| {
        let name = format!("host {host}");
        let checks = match reply {
            Ok((checks, _)) => checks,
            Err(error) => {
                return vec![Check {
                    detail: error.message.replacen(&format!("{name}: "), "", 1),
                    ..Check::of_error(&name, error, "")
                }];
            }
        };
        let line = |check: &Check| {
            if check.name == "program" || check.health != Health::Ok {
                check.detail.clone()
            } else {
                format!("{} {}", check.name, check.detail)
            }
        };
        checks.into_iter().map(|check| Check { name: name.clone(), detail: line(&check), ..check }).collect()
    };
    hosts::dispatch(&info, team, calls.collect(), || ()).0.into_iter().flat_map(of_host).collect()
}
