//! A change of phase, its prompts and its check. The new course is stored before any agent is closed or started.

use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command as Process, Stdio};

use serde_json::json;

use super::Executor;
use crate::base::error::{Context, Result};
use crate::base::names::AgentName;
use crate::base::text::list;
use crate::engine::observe::Check;
use crate::events::{Event, announce};
use crate::machine::local::supervisor;
use crate::model::message::{ENSEMBLE, MessageKind, NewMessage};
use crate::model::phase_progress::{PhaseProgress, PhaseState};
use crate::model::team::webhook::Topic;
use crate::plan::phases::{PhaseTransition, prompt_key};
use crate::plan::{Plan, Why};
use crate::report::{self, describe};
use crate::store::environment::Environments;
use crate::store::write_private;
use crate::sys::process::family;
use crate::sys::process::launch::LAUNCH_VARIABLE;
use crate::sys::sweep;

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

impl Executor<'_> {
    pub(super) fn change_phase(&mut self, plan: &Plan) -> Result<()> {
        sweep::close(&self.ctx.tmux, self.snapshot.here.server, plan.swept())?;
        let Some(transition @ PhaseTransition { phase_progress, enters, .. }) = &plan.transition else { return Ok(()) };
        let stays_checking = matches!(phase_progress.state, PhaseState::Checking(_));
        let starts_check = stays_checking && self.snapshot.check == Check::Absent;
        // A check from before a lost ledger may still run too.
        if starts_check || (self.snapshot.check == Check::Running && !stays_checking) {
            family::end_marked(format!("{}/check", self.ctx.info.id), self.snapshot.here.server)?;
        }
        let closed: Vec<&AgentName> =
            plan.kills().filter(|kill| kill.why == Why::Phase && kill.pane.is_some()).map(|kill| &kill.agent).collect();
        let closed = if closed.is_empty() { String::new() } else { format!("; closes {}", list(closed)) };
        let line = describe::transition(transition);
        self.ctx.ledger.together(|| {
            self.ctx.ledger.store_phase_progress(phase_progress, *enters, &format!("{line}{closed}"))?;
            let state = report::phase::state(phase_progress);
            let details = json!({"phase": phase_progress.phase, "round": phase_progress.round(), "state": state, "from": transition.from, "cause": transition.why});
            let event = Event { topic: Topic::Phase, key: format!("{}/{state}", phase_progress.serial), text: line, details };
            if stays_checking { Ok(()) } else { announce(self.ctx, self.team, event) }
        })?;
        self.snapshot.phase_progress = Some(phase_progress.clone());
        if starts_check {
            return self.start_check(phase_progress);
        }
        let members = self
            .snapshot
            .agents
            .values_mut()
            .filter(|observed| *enters && self.team.is_in(&phase_progress.phase, &observed.name));
        let members: Vec<AgentName> = members
            .map(|observed| {
                observed.history.record.begin_task(phase_progress.after_message);
                observed.history.record.launch_failure = None;
                observed.name.clone()
            })
            .collect();
        self.save(&members)
    }

    pub(super) fn post_prompt(&mut self, name: &AgentName) -> Result<()> {
        let Some(phase_progress) = &self.snapshot.phase_progress else { return Ok(()) };
        let text = self.team.phase_prompt(&phase_progress.phase, name, |phase| phase_progress.results_of(phase));
        let Some((text, key)) = text.zip(prompt_key(self.team, phase_progress, name)) else { return Ok(()) };
        // An agent that starts fresh within the phase gets it again.
        let launch = self.agent_mut(name).launch().map(|launch| launch.id.to_string()).unwrap_or_default();
        let recipients = std::slice::from_ref(name);
        let new_message = NewMessage {
            from: ENSEMBLE,
            to: name,
            recipients,
            sort: MessageKind::Phase,
            text: &text,
            key: Some(format!("{key}/{launch}")),
        };
        let id = self.ctx.ledger.add_message(&new_message)?.id;
        self.agent_mut(name).history.record.prompted = Some((key, id));
        Ok(())
    }

    fn start_check(&self, phase_progress: &PhaseProgress) -> Result<()> {
        let Some((phase, check)) =
            self.team.phases.get(&phase_progress.phase).and_then(|phase| Some((phase, phase.check.as_ref()?)))
        else {
            return Ok(());
        };
        let (files, place) = (self.ctx.dir.check(phase_progress), self.team.checked_in(phase));
        let Some(running) = self.ctx.dir.lock_check(phase_progress)? else { return Ok(()) };
        let env = place
            .or(phase.agents.first())
            .and_then(|name| Environments::read(&self.ctx.dir).inherited_by(name))
            .unwrap_or_default();
        let home = env.get(std::ffi::OsStr::new("HOME")).map(PathBuf::from).unwrap_or_default();
        let spec = place.and_then(|name| self.team.agents.get(name)).map(|agent| &agent.spec);
        let folder = spec.map(|spec| crate::worktree::folder_of(&self.ctx.dir, self.team, spec, &home));
        let mut process = Process::new("/bin/sh");
        process
            .args(["-c", CHECK, "sh"])
            .arg(&files)
            .arg(if spec.is_some_and(|spec| spec.worktree.is_some()) { "worktree" } else { "checkout" })
            .args(check.argv())
            .current_dir(folder.as_deref().unwrap_or(self.team.folder()));
        process
            .env_clear()
            .envs(env)
            .env("ENSEMBLE_TEAM", &*self.team.name)
            .env(LAUNCH_VARIABLE, format!("{}/check", self.ctx.info.id));
        let dir = self.ctx.dir.clone();
        write_private(&files.with_extension("out"), b"")?;
        match process.stdin(running.into_file()).stdout(Stdio::null()).stderr(Stdio::null()).process_group(0).spawn() {
            Ok(mut child) => drop(std::thread::spawn(move || child.wait().map(|_| supervisor::wake(&dir)))),
            Err(error) => {
                std::fs::write(
                    files.with_extension("out"),
                    format!(
                        "cannot start it in {}: {error}",
                        process.get_current_dir().unwrap_or(self.team.folder()).display()
                    ),
                )
                .context(|| "keep the check's output".into())?;
                write_private(&files.with_extension("status"), b"127")?;
            }
        }
        Ok(())
    }
}
