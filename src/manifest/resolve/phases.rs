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
use crate::manifest::tree::{Node, Span, Value};
use crate::model::team::phase::{Exhausted, Phase, USUAL_ROUNDS};
use crate::model::team::spec::{Command, Spec};
use crate::model::team::{Agent, Conduct};
use crate::model::tmux_names::title_glob;

impl Resolver<'_> {
    pub fn phases(&mut self, roster: &Roster) {
        let (Some(phases), Value::List(nodes)) = (&self.raw.phases, &self.tree.get_or_self("phases").value) else {
            return;
        };
        let names: Vec<&str> = phases.iter().filter_map(|phase| phase.name.as_deref()).collect();
        for (keys, node) in phases.iter().zip(nodes) {
            let phase = self.phase(keys, node, roster, &names);
            let at = node.get_or_self("name").at;
            match &keys.name {
                None if self.diagnostics.has_error_in(node) => {}
                None => self.report(Problem::new(node.at, "this phase has no `name`")),
                Some(name) if name == "next" => {
                    self.report(Problem::new(at, "`next` is a reserved name").hint("`ensemble phase next` uses it"))
                }
                Some(name) if self.team.phases.contains_key(name) => {
                    self.report(Problem::new(at, format!("two phases are named `{name}`")))
                }
                Some(name) if self.check_name("phase", name, at) => {
                    self.team.phases.insert(name.clone(), phase);
                }
                Some(_) => {}
            }
        }
    }

    fn phase(&mut self, keys: &raw::Phase, node: &Node, roster: &Roster, names: &[&str]) -> Phase {
        let listed = keys.agents.as_ref().map(|agents| agents.items()).unwrap_or_default();
        let mut seen = HashSet::new();
        let mut agents: Vec<AgentName> =
            listed.iter().flat_map(|name| self.members(roster, name, node.get_or_self("agents"))).collect();
        agents.retain(|name| seen.insert(name.clone()));
        if agents.is_empty() && !self.diagnostics.has_errors() {
            self.report(
                Problem::new(node.get_or_self("agents").at, "this phase has no agents")
                    .hint("name at least one that is not turned off"),
            );
        }
        if let Some(prompt) = &keys.prompt {
            // The prompt is only checked here. Its values do not count as used, so that a plan shows their edits as
            // updates: a later phase's prompt leads to no other action.
            let (used, at) = (self.team.used_values.clone(), node.get_or_self("prompt").at);
            self.expand(prompt, at, Scope::default());
            self.team.used_values = used;
            for (span, name) in template::placeholders(prompt) {
                let is_optional = template::follows_dollar(prompt, &span);
                let at = self.diagnostics.narrow(at, &prompt[span]);
                if !is_optional && let Some(phase) = name.strip_prefix("results.") {
                    self.check_phase(phase, at, names);
                }
                self.store_references(name, &agents, at, is_optional);
            }
        }
        if let Some(phase) = &keys.on_fail {
            self.check_phase(phase, node.get_or_self("on_fail").at, names);
        }
        let on_fail = self.raw.phases.iter().flatten().find(|other| other.name.is_some() && other.name == keys.on_fail);
        let has_kind =
            |name: &String| self.team.named(name).iter().any(|name| self.team.agents[name].spec.kind.is_some());
        if on_fail.is_some_and(|on_fail| {
            on_fail.prompt.is_none() && on_fail.agents.iter().flat_map(|agents| agents.items()).any(has_kind)
        }) {
            let problem = Problem::new(
                node.get_or_self("on_fail").at,
                "that phase has no `prompt`, so its agents are told nothing in a later round",
            );
            self.report(Problem { is_warning: true, ..problem.hint("give it a prompt that uses {{ results }}") });
        }
        let check_in = keys
            .check_in
            .as_ref()
            .map(|name| self.members(roster, name, node.get_or_self("check_in")))
            .unwrap_or_default();
        if check_in.len() > 1 {
            self.report(
                Problem::new(node.get_or_self("check_in").at, "`check_in` names several agents")
                    .help(format!("name one, such as {}", check_in[0])),
            );
        }
        if let Some(host) = check_in.first().and_then(|name| self.team.location_of(name)) {
            let problem = Problem::new(
                node.get_or_self("check_in").at,
                format!("a check runs on this machine, and that agent on {host}"),
            );
            self.report(problem.hint("leave `check_in` out, and put ssh in the check's command"));
        }
        Phase {
            agents,
            prompt: keys
                .prompt
                .as_ref()
                .map(|prompt| prompt.replace("\r\n", "\n").trim_end().to_owned())
                .filter(|prompt| !prompt.is_empty()),
            check: keys.check.as_ref().and_then(|check| self.expand_command(check, node.get_or_self("check").at)),
            check_in: check_in.into_iter().next(),
            timeout: keys.timeout.as_ref().and_then(|timeout| self.duration(timeout, node.get_or_self("timeout").at)),
            on_fail: keys.on_fail.clone(),
            max_rounds: keys.max_rounds.unwrap_or(USUAL_ROUNDS),
            on_exhausted: keys.on_exhausted.unwrap_or(Exhausted::Stop),
        }
    }

    fn check_phase(&mut self, name: &str, at: Span, names: &[&str]) {
        if !names.contains(&name) {
            self.report(
                Problem::new(at, format!("unknown phase `{}`", one_line(name, 80)))
                    .help(suggestion(name, names.iter().copied())),
            );
        }
    }

    /// A command that is no agent's, such as a check, with its placeholders filled.
    pub fn expand_command(&mut self, command: &Command, at: Span) -> Option<Command> {
        match command {
            Command::Shell(line) if !line.trim().is_empty() => {
                Some(Command::Shell(self.expand(line, at, Scope::default())))
            }
            Command::Direct(words) if words.first().is_some_and(|program| !program.trim().is_empty()) => {
                let mut words: Vec<String> = words.iter().map(|word| self.expand(word, at, Scope::default())).collect();
                words[0] = self.rebase_program(std::mem::take(&mut words[0]), at);
                Some(Command::Direct(words))
            }
            _ => {
                self.report(Problem::new(at, "this command is empty"));
                None
            }
        }
    }

    pub fn sweep(&mut self) {
        let Some(raw::Sweep { titles: Some(titles) }) = &self.raw.sweep else { return };
        let node = self.tree.get_or_self("sweep").get_or_self("titles");
        for title in titles.items() {
            if let Err(cause) = title_glob(title) {
                self.report(Problem::new(node.item_or_self(title).at, cause));
            }
        }
        self.team.sweep = titles.items().to_vec();
    }

    /// Adds a trace pane as a plain process, so that it is started, placed and closed like any other.
    pub fn trace(
        &mut self,
        of: &AgentName,
        file: &str,
        at: Span,
        roster: &Roster,
        env: &mut BTreeMap<AgentName, BTreeMap<String, String>>,
    ) {
        let is_free = |name: &AgentName| !roster.groups.contains_key(&**name) && !roster.group_of.contains_key(name);
        let name = match AgentName::parse(&format!("{of}-trace")) {
            Some(name) if is_free(&name) && !file.is_empty() => name,
            _ => {
                let message = format!("`trace` needs a file, and the name {of}-trace for its pane");
                return self.report(Problem::new(at, message));
            }
        };
        let file = file
            .strip_prefix("~/")
            .map_or_else(|| shell::quote(Path::new(".").join(file)), |rest| format!("~/{}", shell::quote(rest)));
        let spec = Spec {
            command: Some(Command::Shell(format!("exec tail -n 100 -F {file}"))),
            host: self.team.location_of(of),
            ..Spec::default()
        };
        let agent = Agent { follows: Some(of.clone()), ..Agent::added(spec, Conduct::default()) };
        env.insert(name.clone(), BTreeMap::new());
        self.team.agents.insert(name, agent);
    }
}
