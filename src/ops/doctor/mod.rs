//! `doctor`: checks the machine by trying things, and says how to fix each fault. It changes nothing itself.

mod hosts;
pub mod inside;
mod probe;
mod sandbox;
mod server;
mod signals;

use std::collections::BTreeSet;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::{Watcher, gc, select, status};
use crate::agents::program::{is_installed, program_path};
use crate::base::error::{Error, Result};
use crate::base::names::AgentName;
use crate::base::shell::find_program;
use crate::base::text::{count, list};
use crate::manifest::source::Disk;
use crate::manifest::{Inputs, Local, Manifest, Resolved, Scrutiny, find};
use crate::model::kind::{Kind, built_in_names};
use crate::model::team::Team;
use crate::model::team::spec::Command;
use crate::model::team_info::TeamInfo;
use crate::ops::manifest_inputs::local_inputs;
use crate::store::{self, Ledger, TeamInfoFile};
use crate::sys::tmux::{self, Tmux};

pub use hosts::Checkup;

/// The PATH of each agent that declares one.
type Paths = std::collections::BTreeMap<AgentName, String>;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Health {
    Ok,
    Warning,
    Fault,
}

#[derive(Serialize, Deserialize)]
pub struct Check {
    pub name: String,
    pub health: Health,
    pub detail: String,
    pub fix: Option<String>,
}

impl Check {
    fn ok(name: &str, detail: impl Into<String>) -> Check {
        Check { name: name.to_owned(), health: Health::Ok, detail: detail.into(), fix: None }
    }

    fn fault(name: &str, detail: impl Into<String>, fix: impl Into<String>) -> Check {
        Check { health: Health::Fault, fix: Some(fix.into()), ..Check::ok(name, detail) }
    }

    fn warning(name: &str, detail: impl Into<String>, fix: impl Into<String>) -> Check {
        Check { health: Health::Warning, ..Check::fault(name, detail, fix) }
    }

    fn of_error(name: &str, error: Error, fix: &str) -> Check {
        Check::fault(name, error.message, error.hints.into_iter().next().unwrap_or(fix.to_owned()))
    }
}

pub fn doctor(manifest: Option<&Path>, with_probe: bool, watcher: &mut dyn Watcher) -> Result<Vec<Check>> {
    let mut checks = vec![check_tmux()];
    let has_tmux = checks[0].health == Health::Ok;
    let resolved = match manifest {
        Some(path) => check_manifest(path, &mut checks)?,
        None => None,
    };
    let installed: Vec<&str> = built_in_names().filter(|name| is_installed(name)).collect();
    match manifest {
        Some(_) => {}
        None if installed.is_empty() => checks.push(Check::warning(
            "agents",
            "no agent program is on PATH",
            "install claude, codex, gemini or another kind",
        )),
        None => checks.push(Check::ok("agents", format!("on PATH: {}", list(&installed)))),
    }
    checks.extend(check_state());
    checks.extend(server::check());
    if has_tmux {
        checks.extend(check_teams(watcher));
        let team = resolved.as_ref().map(|resolved| resolved.team(""));
        let kinds = team
            .as_ref()
            .map(|team| team.agents.values().filter_map(|agent| agent.spec.kind.as_deref()).collect())
            .unwrap_or(installed.clone());
        let info = manifest.map(select::team_infos_of).transpose()?.and_then(|mut team_infos| team_infos.pop());
        checks.extend(team.iter().filter(|_| info.is_none()).flat_map(signals::of_declared));
        checks.extend(team.iter().flat_map(sandbox::check));
        let tmux = info.map_or_else(
            || Tmux::wanted(team.as_ref().and_then(|team| team.socket.as_deref())),
            |info| Tmux::at(info.socket.0),
        );
        checks.extend(inside::compare(&tmux, &kinds));
    }
    match (with_probe, manifest, &resolved) {
        (false, ..) => {}
        (_, Some(_), None) => {
            checks.push(Check::warning("probe", "not run, since the manifest has faults", "mend those first"))
        }
        _ => checks.extend(probe::probe(resolved.as_ref(), &installed)?),
    }
    Ok(checks)
}

fn check_tmux() -> Check {
    let version = Tmux::require_program()
        .and_then(|()| tmux::version())
        .and_then(|version| tmux::check_version(&version).map(|()| version));
    version
        .map_or_else(|error| Check::of_error("tmux", error, "install tmux again"), |version| Check::ok("tmux", version))
}

fn check_machines(resolved: &Resolved, in_shell_only: bool, checks: &mut Vec<Check>) {
    let paths = resolved.env.iter().filter_map(|(name, env)| Some((name.clone(), env.get("PATH")?.clone()))).collect();
    let team = resolved.team("");
    check_programs(&team, &paths, in_shell_only, checks);
    checks.extend(hosts::check(&team, &paths));
}

/// The same checks that `apply` makes before it touches anything, and the programs inside shell commands too.
fn check_manifest(path: &Path, checks: &mut Vec<Check>) -> Result<Option<Resolved>> {
    let mut overrides = select::team_infos_of(path)?.pop().map(|info| info.overrides).unwrap_or_default();
    // A missing task is no fault of the machine.
    overrides.task.get_or_insert_default();
    let environment = std::env::vars_os().collect();
    let inputs = local_inputs(Scrutiny::Run, &overrides, &environment);
    let resolved = match Manifest::load(path, &Disk, Local::Merge).and_then(|manifest| manifest.resolve(&inputs)) {
        Ok(resolved) => resolved,
        Err(Error { detail: Some(detail), .. }) => {
            let text = |problem: &serde_json::Value, key: &str| problem[key].as_str().map(str::to_owned);
            checks.extend(detail.json.iter().map(|problem| {
                let detail = format!(
                    "{}:{}: {}",
                    text(problem, "file").unwrap_or_default(),
                    problem["line"],
                    text(problem, "message").unwrap_or_default()
                );
                Check::fault(
                    "manifest",
                    detail,
                    text(problem, "help").unwrap_or("`ensemble validate` shows the line".into()),
                )
            }));
            let lenient = Manifest::load(path, &Disk, Local::Merge)
                .and_then(|manifest| manifest.resolve(&Inputs { scrutiny: Scrutiny::Review, ..inputs }));
            lenient.iter().for_each(|resolved| check_machines(resolved, true, checks));
            return Ok(None);
        }
        Err(error) => return Err(error),
    };
    checks.push(Check::ok("manifest", find::shown(path)));
    check_machines(&resolved, false, checks);
    Ok(Some(resolved))
}

/// `in_shell_only` leaves out the programs that the manifest's own checks have covered.
fn check_programs(team: &Team, paths: &Paths, in_shell_only: bool, checks: &mut Vec<Check>) {
    let (home, mut told) = (std::env::home_dir().unwrap_or_default(), BTreeSet::new());
    for (name, agent) in team.agents.iter().filter(|(_, agent)| !agent.is_monitor && agent.spec.host.is_none()) {
        let of_kind = || Kind::resolve(agent.spec.kind.as_ref()?, team.declared_kind(&agent.spec))?.command;
        let program = match agent.spec.command.clone().or_else(of_kind) {
            Some(Command::Direct(words)) => words.into_iter().next().filter(|_| !in_shell_only),
            Some(Command::Shell(line)) => crate::base::shell::first_program(&line),
            None => None,
        };
        let Some(program) = program.filter(|program| told.insert(program.clone())) else { continue };
        let path = paths.get(name).map(Into::into).or_else(|| std::env::var_os("PATH"));
        let cwd = crate::model::team::spec::locate(&agent.spec.cwd, team.folder(), &home);
        checks.push(
            match find_program(
                &program_path(&agent.spec, &program, team.folder(), &home).to_string_lossy(),
                path.as_deref(),
                &cwd,
            ) {
                Some(found) => Check::ok("program", format!("{program} is {}", found.display())),
                None => Check::fault(
                    "program",
                    format!("`{program}`, which {name} runs, was not found"),
                    "install it, or add its folder to PATH",
                ),
            },
        );
    }
}

fn check_state() -> Vec<Check> {
    const NAME: &str = "state folder";
    const LITTLE_ROOM: u64 = 10 << 20;
    let (root, dirs) = match store::root().and_then(|root| Ok((root, store::team_dirs()?))) {
        Ok(found) => found,
        Err(error) => return vec![Check::of_error(NAME, error, "set ENSEMBLE_STATE_DIR to a folder of your own")],
    };
    let existing = root.ancestors().find(|folder| folder.exists()).unwrap_or(&root);
    let is_writable = existing.is_dir() && nix::unistd::access(existing, nix::unistd::AccessFlags::W_OK).is_ok();
    let mut checks = vec![match store::room_left(existing) {
        _ if !is_writable => Check::fault(
            NAME,
            format!("{} cannot be written", root.display()),
            "mend its owner or mode, or set ENSEMBLE_STATE_DIR",
        ),
        Some(room) if room < LITTLE_ROOM => {
            Check::fault(NAME, format!("the disk of {} is full", root.display()), "free some space")
        }
        _ => Check::ok(NAME, root.display().to_string()),
    }];
    for dir in dirs {
        let shown = crate::base::shell::quote(dir.path());
        if dir.path().metadata().is_ok_and(|metadata| metadata.permissions().mode() & 0o077 != 0) {
            checks.push(Check::fault(NAME, format!("others may enter {shown}"), format!("chmod -R go-rwx {shown}")));
        }
        match TeamInfo::read(&dir).and_then(|_| Ledger::find_damage(&dir)) {
            Ok(damage) => checks.extend(
                damage
                    .map(|damage| Check::fault("ledger", damage, "`ensemble apply` rebuilds it, and restarts nobody")),
            ),
            Err(error) => checks.push(Check::of_error("ledger", error, "mend the file's owner or mode")),
        }
    }
    checks
}

fn check_teams(watcher: &mut dyn Watcher) -> Vec<Check> {
    let mut checks = Vec::new();
    for team in
        status::teams(&mut super::Quiet).unwrap_or_default().iter().filter(|team| team.up && team.fault.is_none())
    {
        checks.extend(signals::of_running(team));
        if !team.has_ledger {
            checks.push(Check::warning(
                "ledger",
                format!("team {} runs without one", team.name),
                "`ensemble apply` rebuilds it, and restarts nobody",
            ));
        } else if team.needs_supervisor && team.supervisor.is_none() {
            checks.push(Check::warning(
                "supervisor",
                format!("team {} needs one, and has none", team.name),
                "`ensemble apply` starts it",
            ));
        }
    }
    match gc::gc(false, watcher) {
        Err(error) => checks.push(Check::of_error("leftovers", error, "run `ensemble gc`")),
        Ok(leftovers) => {
            let telling: Vec<_> =
                leftovers.iter().filter(|leftover| !leftover.processes.is_empty() || leftover.has_secrets).collect();
            checks.extend(telling.is_empty().then(|| Check::ok("leftovers", "none")));
            checks.extend(telling.into_iter().map(|leftover| {
                let what = match leftover.processes.len() {
                    0 => "its private file of variables".to_owned(),
                    number => format!(
                        "{} (pid {})",
                        count(number, "stray"),
                        list(leftover.processes.iter().map(|process| process.0))
                    ),
                };
                Check::warning(
                    "leftovers",
                    format!("team {} has no pane, and left {what}", leftover.team),
                    "`ensemble apply` brings it back; `ensemble gc --force` clears it",
                )
            }));
        }
    }
    checks
}
