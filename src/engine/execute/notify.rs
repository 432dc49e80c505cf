//! Tells of agents' states: to webhooks, and to the `[notify]` command on its standard input.

use std::process::Command as Process;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use serde_json::json;

use super::Executor;
use crate::base::error::Result;
use crate::base::names::AgentName;
use crate::base::text::{last_lines, one_line};
use crate::base::{JSON_FORMAT, child};
use crate::events::{Event, agent_line, announce};
use crate::model::secrets::{quote_screen, without_secrets};
use crate::model::team::Occasion;
use crate::model::team::spec::Spec;
use crate::model::team::webhook::Topic;
use crate::plan::{Plan, Step};
use crate::store::environment::Environments;
use crate::sys::process::launch::LAUNCH_VARIABLE;

const LIMIT: Duration = Duration::from_secs(30);
static RUNNING: AtomicUsize = AtomicUsize::new(0);

/// Waits for the commands that are still running, each of which has its own time limit.
pub fn finish_notifying() {
    while RUNNING.load(Ordering::Acquire) > 0 {
        std::thread::sleep(Duration::from_millis(10));
    }
}

impl Executor<'_> {
    /// A `done` is announced as it is stored, and so is not among these.
    pub(super) fn announce_notices(&self, plan: &Plan) -> Result<()> {
        for (name, step) in &plan.steps {
            let topic = match step {
                Step::Notice { occasion, .. } => occasion.and_then(Topic::of),
                Step::Stall => Some(Topic::Stalled),
                _ => None,
            };
            let Some((topic, observed)) = topic.zip(self.snapshot.agents.get(name)) else { continue };
            let cause = observed.ending().map(|ending| format!("it {ending}"));
            let cause = cause.or(observed.refusal.as_ref().map(|refusal| refusal.message.clone()));
            let screen = observed.screen.as_ref().map(|screen| last_lines(&screen.text, 15).to_owned());
            let preview =
                if matches!(topic, Topic::Blocked | Topic::Failed) { screen } else { observed.recap().preview };
            let details = json!({"agent": name, "result": null, "cause": cause, "preview": preview});
            let text = agent_line(name, topic, cause.as_deref().unwrap_or_default());
            announce(self.ctx, self.team, Event { topic, key: format!("{name}/{}", self.now.0), text, details })?;
        }
        Ok(())
    }

    /// It runs beside the loop, so a slow command holds up nothing.
    pub(super) fn notify(&self, name: &AgentName, occasion: Occasion) {
        let notify = self.team.notify.as_ref().filter(|notify| notify.events.contains(&occasion));
        let (Some(notify), Some(observed)) = (notify, self.snapshot.agents.get(name)) else { return };
        let environments = Environments::read(&self.ctx.dir);
        let (secrets, env) = (environments.secret_values(), environments.inherited_by(name).unwrap_or_default());
        let result = observed.last_result().and_then(|(id, _)| self.ctx.ledger.message(id).ok()?).map(|done| done.text);
        let details = json!({
            "format": JSON_FORMAT,
            "event": occasion,
            "time": self.now.to_string(),
            "team": self.team.name,
            "agent": name,
            "kind": observed.launch().and_then(|launch| launch.kind.as_ref()),
            "state": observed.state(self.now),
            "pane": observed.pane.as_ref().map(|pane| pane.id),
            "ending": observed.ending().map(|ending| ending.to_string()),
            "result": result.map(|text| without_secrets(&text, &secrets)),
            "preview": observed.recap().preview.map(|preview| quote_screen(&preview, &secrets, 3).join("\n")),
            "screen": observed.screen.as_ref().map(|screen| quote_screen(&screen.text, &secrets, 15)),
        });
        let argv = notify.command.argv();
        let Some((program, args)) = argv.split_first() else { return };
        let home = env.get(std::ffi::OsStr::new("HOME")).map(std::path::PathBuf::from).unwrap_or_default();
        let mut process = Process::new(Spec::default().program_path(program, self.team.folder(), &home));
        process.args(args).current_dir(self.team.folder()).env_clear().envs(env).env("ENSEMBLE_TEAM", &*self.team.name);
        // With these, the command can use the team's tmux server, and `down` finds what it leaves.
        process
            .envs(std::env::var_os("TMUX").map(|server| ("TMUX", server)))
            .env(LAUNCH_VARIABLE, format!("{}/notify", self.ctx.info.id));
        let dir = self.ctx.dir.clone();
        RUNNING.fetch_add(1, Ordering::AcqRel);
        std::thread::spawn(move || {
            match child::run(&mut process, format!("{details}\n").as_bytes(), LIMIT) {
                Ok(output) if output.status.success() => {}
                Ok(output) => {
                    let said = quote_screen(&String::from_utf8_lossy(&output.stderr), &secrets, 1).concat();
                    dir.note(&format!("the notify command failed ({}): {}", output.status, one_line(&said, 200)));
                }
                Err(error) => dir.note(&format!("the notify command failed: {error}")),
            }
            RUNNING.fetch_sub(1, Ordering::AcqRel);
        });
    }
}
