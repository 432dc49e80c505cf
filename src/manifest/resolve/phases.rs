//! `[[phases]]`, `[sweep]`, and the trace panes.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;

use super::Resolver;
use super::roster::Roster;
use super::text::Scope;
use crate::base::names::AgentName;
use crate::base::text::{one_line, suggestion};
use crate::base::{shell, template};
use crate::manifest::diagnostic::Problem;
use crate::manifest::raw;
use crate::manifest::tree::{Node, Place, Value};
use crate::model::team::phase::{Exhausted, Phase, USUAL_ROUNDS};
use crate::model::team::spec::{Command, Spec};
use crate::model::team::{Agent, Conduct};

impl Resolver<'_> {
    pub fn phases(&mut self, roster: &Roster) {
        let (Some(phases), Value::List(nodes)) = (&self.raw.phases, &self.tree.near("phases").value) else { return };
        let names: Vec<&str> = phases.iter().filter_map(|phase| phase.name.as_deref()).collect();
        for (keys, node) in phases.iter().zip(nodes) {
            let phase = self.phase(keys, node, roster, &names);
            let at = node.near("name").at;
            match &keys.name {
                None if self.diagnostics.has_error_in(node) => {}
                None => self.problem(Problem::new(node.at, "this phase has no `name`")),
                Some(name) if name == "next" => {
                    self.problem(Problem::new(at, "`next` is a reserved name").hint("`ensemble phase next` uses it"))
                }
                Some(name) if self.team.phases.contains_key(name) => {
                    self.problem(Problem::new(at, format!("two phases are named `{name}`")))
                }
                Some(name) if self.check_name("phase", name, at) => drop(self.team.phases.insert(name.clone(), phase)),
                Some(_) => {}
            }
        }
    }

    fn phase(&mut self, keys: &raw::Phase, node: &Node, roster: &Roster, names: &[&str]) -> Phase {
        let listed = keys.agents.as_ref().map(|agents| agents.items()).unwrap_or_default();
        let mut observed = HashSet::new();
        let mut agents: Vec<AgentName> =
            listed.iter().flat_map(|name| self.members(roster, name, node.near("agents"))).collect();
        agents.retain(|name| observed.insert(name.clone()));
        if agents.is_empty() && !self.diagnostics.has_errors() {
            self.problem(
                Problem::new(node.near("agents").at, "this phase has no agents")
                    .hint("name at least one that is not turned off"),
            );
        }
        if let Some(prompt) = &keys.prompt {
            // An edit of a value must show in a plan, and a later phase's prompt shows it through no action.
            let (used, at) = (self.team.used_values.clone(), node.near("prompt").at);
            self.expand(prompt, at, Scope::default());
            self.team.used_values = used;
            for (span, name) in template::placeholders(prompt) {
                let at = self.diagnostics.narrow(at, &prompt[span]);
                name.strip_prefix("results.").into_iter().for_each(|phase| self.check_phase(phase, at, names));
                self.keep_tree_values(name, &agents, at);
            }
        }
        keys.on_fail.iter().for_each(|phase| self.check_phase(phase, node.near("on_fail").at, names));
        let again = self.raw.phases.iter().flatten().find(|other| other.name.is_some() && other.name == keys.on_fail);
        let has_kind =
            |name: &String| self.team.named(name).iter().any(|name| self.team.agents[name].spec.kind.is_some());
        if again.is_some_and(|again| {
            again.prompt.is_none() && again.agents.iter().flat_map(|agents| agents.items()).any(has_kind)
        }) {
            let problem = Problem::new(
                node.near("on_fail").at,
                "that phase has no `prompt`, so its agents are told nothing in a later round",
            );
            self.problem(Problem { is_warning: true, ..problem.hint("give it a prompt that uses {{ results }}") });
        }
        if keys.max_rounds == Some(0) {
            self.problem(Problem::new(node.near("max_rounds").at, "`max_rounds` must be at least 1"));
        }
        let check_in =
            keys.check_in.as_ref().map(|name| self.members(roster, name, node.near("check_in"))).unwrap_or_default();
        if check_in.len() > 1 {
            self.problem(
                Problem::new(node.near("check_in").at, "`check_in` names several agents")
                    .help(format!("name one, such as {}", check_in[0])),
            );
        }
        if let Some(host) = check_in.first().and_then(|name| self.team.location_of(name)) {
            let problem = Problem::new(
                node.near("check_in").at,
                format!("a check runs on this machine, and that agent on {host}"),
            );
            self.problem(problem.hint("leave `check_in` out, and put ssh in the check's command"));
        }
        Phase {
            agents,
            prompt: keys
                .prompt
                .as_ref()
                .map(|prompt| prompt.replace("\r\n", "\n").trim_end().to_owned())
                .filter(|prompt| !prompt.is_empty()),
            check: keys.check.as_ref().and_then(|check| self.helper_command(check, node.near("check").at)),
            check_in: check_in.into_iter().next(),
            timeout: keys.timeout.as_ref().and_then(|timeout| self.duration(timeout, node.near("timeout").at)),
            on_fail: keys.on_fail.clone(),
            max_rounds: keys.max_rounds.unwrap_or(USUAL_ROUNDS),
            on_exhausted: keys.on_exhausted.unwrap_or(Exhausted::Stop),
        }
    }

    fn check_phase(&mut self, name: &str, at: Place, names: &[&str]) {
        if !names.contains(&name) {
            self.problem(
                Problem::new(at, format!("unknown phase `{}`", one_line(name, 80)))
                    .help(suggestion(name, names.iter().copied())),
            );
        }
    }

    pub fn helper_command(&mut self, command: &Command, at: Place) -> Option<Command> {
        match command {
            Command::Shell(line) if !line.trim().is_empty() => {
                Some(Command::Shell(self.expand(line, at, Scope::default())))
            }
            Command::Direct(words) if !words.is_empty() => {
                Some(Command::Direct(words.iter().map(|word| self.expand(word, at, Scope::default())).collect()))
            }
            _ => {
                self.problem(Problem::new(at, "this command is empty"));
                None
            }
        }
    }

    pub fn sweep(&mut self) {
        let node = self.tree.near("sweep").near("titles");
        self.team.sweep = self
            .raw
            .sweep
            .iter()
            .filter_map(|sweep| sweep.titles.as_ref())
            .flat_map(|titles| titles.items())
            .cloned()
            .collect();
        for title in self.team.sweep.clone() {
            crate::sys::sweep::pattern(&title)
                .err()
                .into_iter()
                .for_each(|cause| self.problem(Problem::new(node.item(&title).at, cause)));
        }
    }

    /// Adds a trace pane as a plain process, so that it is made, placed and closed like any other.
    pub fn trace(
        &mut self,
        of: &AgentName,
        file: &str,
        at: Place,
        roster: &Roster,
        env: &mut BTreeMap<AgentName, BTreeMap<String, String>>,
    ) {
        let is_free = |name: &AgentName| !roster.groups.contains_key(&**name) && !roster.group_of.contains_key(name);
        let Some(name) = AgentName::parse(&format!("{of}-trace")).filter(is_free).filter(|_| !file.is_empty()) else {
            return self
                .problem(Problem::new(at, format!("`trace` needs a file, and the name {of}-trace for its pane")));
        };
        let file = file
            .strip_prefix("~/")
            .map_or_else(|| shell::quote(Path::new(".").join(file)), |rest| format!("~/{}", shell::quote(rest)));
        let spec = Spec {
            command: Some(Command::Shell(format!("exec tail -n 100 -F {file}"))),
            host: self.team.location_of(of),
            ..Spec::default()
        };
        let agent = Agent {
            group: None,
            spec,
            is_monitor: false,
            follows: Some(of.clone()),
            brief: None,
            conduct: Conduct::default(),
        };
        env.insert(name.clone(), BTreeMap::new());
        self.team.agents.insert(name, agent);
    }
}
