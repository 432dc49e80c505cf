//! `doctor --probe`: asks each kind for a sum of random numbers. An echo of the question cannot hold the answer.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};

use serde_json::json;

use super::Check;
use crate::agents::argv::probe_argv;
use crate::agents::program::program_path;
use crate::base::child;
use crate::base::digest::random_hex;
use crate::base::error::{Context, Result};
use crate::base::text::one_line;
use crate::manifest::Resolved;
use crate::model::kind::Kind;
use crate::model::refusal::RefusalCause;
use crate::model::secrets::Secrets;
use crate::model::team::spec::{Spec, locate};
use crate::store::{self, write_private};
use crate::sys::process::launch::own_path;

const LIMIT: Duration = Duration::from_secs(60);
/// How long a kind that is asked in a pane has for its answer, once it has taken the question.
const ANSWER_LIMIT: Duration = Duration::from_secs(20);

/// One agent of a kind, as the manifest launches it.
struct Subject {
    name: String,
    kind: Kind,
    declared: Option<Kind>,
    spec: Spec,
    cwd: PathBuf,
    folder: PathBuf,
    env: BTreeMap<String, String>,
    trust: bool,
}

pub fn probe(resolved: Option<&Resolved>, installed: &[&str]) -> Result<Vec<Check>> {
    let mut subjects: Vec<Subject> = Vec::new();
    let home = std::env::home_dir().unwrap_or_default();
    if let Some((resolved, team)) = resolved.map(|resolved| (resolved, resolved.team(""))) {
        for (agent_name, agent) in team.agents.iter().filter(|(_, agent)| agent.spec.host.is_none()) {
            let (declared, spec) = (team.declared_kind(&agent.spec).cloned(), agent.spec.clone());
            let Some((name, kind)) =
                spec.kind.clone().and_then(|name| Some((name.clone(), Kind::resolve(&name, declared.as_ref())?)))
            else {
                continue;
            };
            let (cwd, env) =
                (locate(&spec.cwd, team.folder(), &home), resolved.env.get(agent_name).cloned().unwrap_or_default());
            // Agents of one kind may have different keys.
            if !subjects
                .iter()
                .any(|other| (&other.name, &other.env, &other.spec.command) == (&name, &env, &spec.command))
            {
                subjects.push(Subject {
                    name,
                    kind,
                    declared,
                    spec,
                    cwd,
                    folder: team.folder().to_owned(),
                    env,
                    trust: agent.conduct.trust,
                });
            }
        }
    } else {
        let here = std::env::current_dir().unwrap_or(home);
        let subject = |name: &&str| {
            let spec = Spec { kind: Some(name.to_string()), ..Spec::default() };
            Some(Subject {
                name: name.to_string(),
                kind: Kind::resolve(name, None)?,
                declared: None,
                spec,
                cwd: here.clone(),
                folder: here.clone(),
                env: BTreeMap::new(),
                trust: false,
            })
        };
        subjects.extend(installed.iter().filter_map(subject));
    }
    std::thread::scope(|scope| {
        let threads: Vec<_> = subjects.iter().map(|subject| scope.spawn(|| subject.check())).collect();
        threads.into_iter().filter_map(|thread| thread.join().ok()).collect()
    })
}

impl Subject {
    fn check(&self) -> Result<Check> {
        let operand = || random_hex::<2>().map(|hex| 10_000 + u32::from_str_radix(&hex, 16).unwrap_or(0));
        let (a, b) = (operand()?, operand()?);
        let (question, sum) = (format!("What is {a} + {b}? Answer with the number alone."), (a + b).to_string());
        let has_sum =
            |text: &str| text.replace([',', '_'], "").split(|c: char| !c.is_ascii_digit()).any(|number| number == sum);
        let said =
            if self.kind.probe.is_some() { self.ask_once(&question) } else { self.ask_in_pane(&question, &has_sum)? };
        let name = format!("probe {}", self.name);
        let variables =
            std::env::vars_os().filter_map(|(_, value)| value.into_string().ok()).chain(self.env.values().cloned());
        let quoted =
            Secrets::new(variables.filter(|value| value.len() >= 8 && !value.starts_with('/'))).redact_screen(&said);
        Ok(match quoted.lines().rfind(|line| is_login_error(line)) {
            _ if has_sum(&said) => Check::ok(&name, format!("{a} + {b} = {sum}")),
            Some(line) => Check::fault(
                &name,
                format!("its login or key is refused: {}", one_line(line, 200)),
                format!("log in with {} itself, or mend its key", self.name),
            ),
            None => {
                let last = quoted.lines().rfind(|line| !line.trim().is_empty()).unwrap_or("nothing");
                Check::fault(
                    &name,
                    format!("it did not give the sum; it said: {}", one_line(last, 200)),
                    format!("run {} by hand in its folder, and see why", self.name),
                )
            }
        })
    }

    /// By the kind's mode for one question. What it prints is taken only from a run that succeeded.
    fn ask_once(&self, question: &str) -> String {
        let argv = probe_argv(&self.spec, &self.kind, question);
        let Some((program, args)) = argv.split_first() else { return String::new() };
        let mut command =
            Command::new(program_path(&self.spec, program, &self.folder, &std::env::home_dir().unwrap_or_default()));
        command.args(args).current_dir(&self.cwd).envs(&self.env).envs(self.kind.probe_env.iter().flatten());
        match child::run(&mut command, b"", LIMIT) {
            Ok(output) if output.status.success() => String::from_utf8_lossy(&output.stdout).into_owned(),
            Ok(output) => String::from_utf8_lossy(&[output.stdout, output.stderr].join(&b'\n')).into_owned(),
            Err(error) => error.to_string(),
        }
    }

    /// As a team of one, on a tmux server and in a state folder of its own. Returns its screen.
    fn ask_in_pane(&self, question: &str, has_sum: &dyn Fn(&str) -> bool) -> Result<String> {
        let name = format!("probe-{}", random_hex::<4>()?);
        let folder = store::root()?.join(&name);
        let home = std::env::home_dir().unwrap_or_default();
        let mut command = self.spec.command.clone();
        if let Some(crate::model::team::spec::Command::Direct(words)) = &mut command {
            words.iter_mut().take(1).for_each(|program| {
                *program = program_path(&self.spec, program, &self.folder, &home).to_string_lossy().into_owned()
            });
        }
        let agent = json!({"kind": self.name, "command": command, "args": self.spec.args, "model": self.spec.model, "cwd": self.cwd.to_string_lossy(), "trust": self.trust, "prompt": question});
        let kinds: BTreeMap<_, _> = self.declared.iter().map(|kind| (&self.name, kind)).collect();
        // JSON is YAML too.
        write_private(
            &folder.join("team.yaml"),
            format!(
                "{:#}",
                json!({"name": name, "tmux": {"socket": name}, "kinds": kinds, "agents": {"probe": agent}})
            )
            .as_bytes(),
        )?;
        let program = own_path().context(|| "find ensemble's own program".into())?;
        let ensemble = |args: &[&str]| {
            let mut command = Command::new(&program);
            child::run(
                command
                    .args(args)
                    .current_dir(&folder)
                    .envs(&self.env)
                    .env("ENSEMBLE_STATE_DIR", &folder)
                    .env_remove("ENSEMBLE_TEAM"),
                b"",
                2 * LIMIT,
            )
        };
        let applied = ensemble(&["apply", "--json"]).ok();
        let is_taken = applied.as_ref().is_some_and(|output| output.status.success());
        let tmux = crate::sys::tmux::Tmux::wanted(Some(&name));
        let screen = || {
            let panes: Vec<_> = tmux
                .list()
                .ok()?
                .panes
                .iter()
                .filter(|pane| pane.claim.is_some())
                .map(|pane| (pane.id, crate::model::pane::Depth::History))
                .collect();
            tmux.capture(None, &panes).ok()?.into_values().next().map(|screen| screen.text)
        };
        let deadline = Instant::now() + ANSWER_LIMIT;
        let mut said = screen().unwrap_or_default();
        while is_taken && !has_sum(&said) && !is_login_error(&said) && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(100));
            said = screen().unwrap_or_default();
        }
        let _ = ensemble(&["down", "--force"]);
        let _ = std::fs::remove_dir_all(&folder);
        Ok(said)
    }
}

fn is_login_error(text: &str) -> bool {
    RefusalCause::of_words(text) == RefusalCause::Login
}
