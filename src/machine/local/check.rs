//! Runs a phase's check, and tells from the files that it leaves how far it has come.

use std::fs::File;
use std::os::unix::process::CommandExt;
use std::process::{Command as Process, Stdio};

use crate::base::error::{Context, Result};
use crate::base::names::TeamId;
use crate::machine::context::TeamContext;
use crate::model::phase_progress::PhaseProgress;
use crate::model::process::Family;
use crate::model::snapshot::Check;
use crate::model::stop::StopSignal;
use crate::model::team::{DEFAULT_STOP_TIMEOUT, Team};
use crate::store::environment::{Environments, home_of, quote_output};
use crate::store::{TeamDir, write_private};
use crate::sys::process::{family, marker};

pub fn state(dir: &TeamDir, phase_progress: &PhaseProgress) -> Result<Check> {
    // It writes its status before it lets go of the lock.
    let (is_running, files) = (dir.is_check_running(phase_progress), dir.check(phase_progress));
    let Ok(status) = std::fs::read_to_string(files.with_extension("status")) else {
        return Ok(if is_running { Check::Running } else { Check::Absent });
    };
    let output = File::open(files.with_extension("out")).map(|file| quote_output(file, &dir.secrets()));
    Ok(Check::Ended { passed: status.trim() == "0", output: output.unwrap_or_default().into() })
}

/// Signals them now, and waits for them beside the passes.
pub fn cancel(team: &TeamId, server: Option<i32>) -> Result<()> {
    let mut running = [Family::marked(format!("{team}/check"))];
    family::signal(&mut running, StopSignal::Term, server)?;
    if !running[0].members.is_empty() {
        // The next check has the same marker, so from here on only these and their children count.
        running[0].marker = "\0".into();
        std::thread::spawn(move || family::end(&mut running, DEFAULT_STOP_TIMEOUT, server));
    }
    Ok(())
}

/// It outlives a supervisor that is killed, and leaves its status for the next. Its input is the lock that shows it runs.
///
/// If files change while it runs, its result is of no one content, so it runs again. A change during that second run is
/// taken for the check's own doing, and so is a new file, in later rounds too: those are listed in the worktree's git folder.
/// Untracked files count only in a worktree, where they are work.
/// A list begins with `/`, which names no file, since programs differ on an empty one.
const CHECK: &str = r#"files=$1 place=$2; shift 2
own=
[ "$place" = checkout ] || own=$(git rev-parse --git-path ensemble-check-files 2>/dev/null)
untracked() {
  [ -z "$own" ] || git ls-files -z --others --exclude-standard :/ 2>/dev/null | LC_ALL=C tr '\0' '\n' | LC_ALL=C grep -avxFf "$1"
}
[ -z "$own" ] || [ -s "$own" ] || echo / >"$own"
{ echo /; untracked "$own"; } >"$files.names"
content() {
  { git rev-parse HEAD; git --no-optional-locks diff-index --patch --binary HEAD
    LC_ALL=C tr '\n' '\0' <"$files.names" | xargs -0 cksum --; } 2>/dev/null | cksum
}
before=$(content)
"$@" </dev/null >"$files.out" 2>&1; status=$?
[ "$(content)" = "$before" ] || { "$@" </dev/null >"$files.out" 2>&1; status=$?; }
[ -z "$own" ] || { echo /; untracked "$files.names"; } >"$own"
echo $status >"$files.new"; mv "$files.new" "$files.status""#;

pub fn start(ctx: &TeamContext, team: &Team, phase_progress: &PhaseProgress) -> Result<()> {
    let Some((phase, check)) =
        team.phases.get(&phase_progress.phase).and_then(|phase| Some((phase, phase.check.as_ref()?)))
    else {
        return Ok(());
    };
    let (files, place) = (ctx.dir.check(phase_progress), team.checked_in(phase));
    let Some(running) = ctx.dir.lock_check(phase_progress)? else { return Ok(()) };
    let env = place
        .or(phase.agents.first())
        .and_then(|name| Environments::read(&ctx.dir).inherited_by(name))
        .unwrap_or_default();
    let home = home_of(&env);
    let spec = place.and_then(|name| team.agents.get(name)).map(|agent| &agent.spec);
    let folder = spec.map(|spec| crate::worktree::folder_of(&ctx.dir, team, spec, &home));
    let mut process = Process::new("/bin/sh");
    process
        .args(["-c", CHECK, "sh"])
        .arg(&files)
        .arg(if spec.is_some_and(|spec| spec.worktree.is_some()) { "worktree" } else { "checkout" })
        .args(check.argv())
        .current_dir(folder.as_deref().unwrap_or(team.folder()));
    process.env_clear().envs(env).env("ENSEMBLE_TEAM", &*team.name);
    process.envs(spec.into_iter().flat_map(|spec| spec.port_variables()));
    marker::mark(&mut process, &ctx.dir.markers(), &format!("{}/check", ctx.info.id));
    let dir = ctx.dir.clone();
    write_private(&files.with_extension("out"), b"")?;
    match process.stdin(running.into_stdio()).stdout(Stdio::null()).stderr(Stdio::null()).process_group(0).spawn() {
        Ok(mut child) => drop(std::thread::spawn(move || child.wait().map(|_| super::supervisor::wake(&dir)))),
        Err(error) => {
            std::fs::write(
                files.with_extension("out"),
                format!("cannot start it in {}: {error}", process.get_current_dir().unwrap_or(team.folder()).display()),
            )
            .context(|| "keep the check's output".into())?;
            write_private(&files.with_extension("status"), b"127")?;
        }
    }
    Ok(())
}
