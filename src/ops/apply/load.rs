//! Reads a manifest for an apply, under the name and with the overrides that its team has.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::{Options, ports};
use crate::base::error::{Error, Result};
use crate::base::names::{HostName, TeamName};
use crate::base::text::list;
use crate::machine::{Machine, System, context};
use crate::manifest::source::Disk;
use crate::manifest::{Inputs, Local, Manifest, Resolved, Scrutiny, find};
use crate::model::ports::Ports;
use crate::model::team::Overrides;
use crate::model::team::host::Host;
use crate::model::team_info::TeamInfo;
use crate::ops::manifest_inputs::local_inputs;
use crate::ops::select;
use crate::store::environment::Variables;
use crate::store::{Lock, TeamDir, TeamInfoFile};
use crate::sys::tmux::Tmux;

/// A manifest that is valid on this machine, with the overrides that are in force.
pub struct Loaded {
    pub machine: &'static dyn Machine,
    /// What agents inherit.
    pub variables: Variables,
    pub name: TeamName,
    pub is_named_by_folder: bool,
    pub socket: Option<String>,
    pub local: Option<PathBuf>,
    pub overrides: Overrides,
    pub ports: Ports,
    pub resolved: Resolved,
    pub notes: Vec<String>,
}

fn variables() -> Variables {
    std::env::vars_os().collect()
}

/// `kept` are the team's overrides and ports, if the caller knows them better than `team.json` does.
pub fn load(options: &Options, kept: Option<(&Overrides, &Ports)>) -> Result<Loaded> {
    let manifest = Manifest::load(&options.manifest, &Disk, Local::Merge)?;
    let (info, notes) = running_team(options, &manifest)?;
    let is_first_try = kept.is_none();
    let kept = kept.or(info.as_ref().map(|info| (&info.overrides, &info.ports)));
    let (mut kept, ports) = kept.map(|(overrides, ports)| (overrides.clone(), ports.clone())).unwrap_or_default();
    if options.flags.resume && info.is_none() && is_first_try {
        // The conversations that go on would otherwise be sent the manifest's own task.
        let dir = TeamDir::of(&options.overrides.name.clone().unwrap_or_else(|| manifest.name()))?;
        let earlier = TeamInfo::read(&dir)?.filter(|earlier| *earlier.manifest == manifest.path);
        kept = earlier.and_then(|earlier| earlier.last_overrides).unwrap_or_default();
    }
    // Of a `scale` and a `--var` for the same count, the later holds.
    kept.scale.retain(|agent, _| !options.overrides.vars.keys().any(|name| manifest.is_counted_by(agent, name)));
    kept.name = kept.name.or(info.as_ref().and_then(|info| info.overrides.name.clone()));
    // The name says which team this is, so it cannot be reset.
    let overrides = options.overrides.clone().over(if options.reset {
        Overrides { name: kept.name, ..Overrides::default() }
    } else {
        kept
    });
    let name = overrides.name.clone().unwrap_or_else(|| manifest.name());
    let is_named_by_folder = overrides.name.is_none() && manifest.declared_name().is_none();
    let (socket, local) = (manifest.socket().map(str::to_owned), manifest.local.clone());
    let resolved = match manifest
        .resolve(&Inputs { ports: &ports, ..local_inputs(Scrutiny::Run, &overrides, &variables()) })
    {
        // The manifest may be missing an override that was lost with `team.json`, and that tmux still has.
        Err(error) if info.is_none() && is_first_try => {
            let found = context::find(&System, &TeamDir::of(&name)?, &name, Some(&options.manifest), socket.as_deref())
                .ok()
                .and_then(|found| found.info);
            let found = found.filter(|info| info.is_up() && *info.manifest == options.manifest);
            return found.map_or(Err(error), |info| load(options, Some((&info.overrides, &info.ports))));
        }
        resolved => resolved?,
    };
    Tmux::require_program()?;
    Ok(Loaded {
        machine: &System,
        variables: variables(),
        name,
        is_named_by_folder,
        socket,
        local,
        overrides,
        ports,
        resolved,
        notes,
    })
}

/// Reads the manifest again with the ports that it asks for, if the team lacks some. With `is_for_real`, the lock that is
/// returned keeps other teams from choosing the same until these are stored.
pub fn add_ports(options: &Options, loaded: &mut Loaded, dir: &TeamDir, is_for_real: bool) -> Result<Option<Lock>> {
    let mut lock = None;
    // It repeats only if the manifest is edited between two readings.
    while !loaded.resolved.wanted_ports.iter().all(|key| loaded.ports.contains_key(key)) {
        if is_for_real && lock.is_none() {
            lock = Some(dir.lock_ports()?);
        }
        ports::add_missing(loaded.machine, dir, &loaded.resolved.wanted_ports, &mut loaded.ports)?;
        *loaded = load(options, Some((&loaded.overrides, &loaded.ports)))?;
    }
    Ok(lock)
}

/// The `TeamInfo` of the team that this manifest runs as. A name given by `--name` stays with the team like any
/// override.
fn running_team(options: &Options, manifest: &Manifest) -> Result<(Option<TeamInfo>, Vec<String>)> {
    let name = options.overrides.name.clone().unwrap_or_else(|| manifest.name());
    let info = TeamInfo::read(&TeamDir::of(&name)?)?
        .filter(|info| info.is_up() && (*info.manifest == manifest.path || !info.manifest.exists()));
    if info.is_some() || options.overrides.name.is_some() {
        return Ok((info, Vec::new()));
    }
    let (mut named, renamed): (Vec<TeamInfo>, Vec<TeamInfo>) =
        select::team_infos_of(&manifest.path)?.into_iter().partition(|info| info.overrides.name.is_some());
    if named.len() > 1 {
        let names = list(named.iter().map(|info| &info.name));
        return Err(Error::usage(format!("{} runs as several teams: {names}", find::shown(&manifest.path)))
            .hint("choose one with --name"));
    }
    // A team that is named after its folder keeps that name, and so its worktrees, when the folder is renamed.
    if named.is_empty()
        && manifest.declared_name().is_none()
        && let Some(mut info) = select::moved_to(&manifest.path, &name)?
    {
        let note = format!("team {} ran from {}, which has moved here", info.name, info.manifest.display());
        info.overrides.name = Some(info.name.clone());
        return Ok((Some(info), vec![note]));
    }
    let note = |info: &TeamInfo| {
        format!("this manifest also runs as team {0}, under its earlier name; `ensemble down {0}` ends that", info.name)
    };
    Ok((named.pop(), renamed.iter().map(note).collect()))
}

/// Opens the links to the hosts that the team has or is to have.
pub fn connect(loaded: &Loaded) -> Result<()> {
    let mut hosts: BTreeMap<HostName, Host> = loaded.resolved.hosts_in_use().collect();
    for (name, host_info) in TeamInfo::read(&loaded.machine.team_dir(&loaded.name)?)?
        .into_iter()
        .filter(|info| info.is_up())
        .flat_map(|info| info.hosts)
    {
        hosts.entry(name).or_insert(host_info.host);
    }
    loaded.machine.connect(&hosts);
    Ok(())
}
