//! One agent, from the keys of its tables.

use std::collections::BTreeMap;

use indexmap::IndexSet;

use super::Resolver;
use super::layers::{Layers, NEED_A_KIND};
use super::roster::Roster;
use super::text::Scope;
use crate::base::names::{AgentName, split_copy};
use crate::base::template;
use crate::base::text::{one_line, suggestion};
use crate::manifest::diagnostic::{Problem, lookalike_help};
use crate::manifest::env_file::Variables;
use crate::manifest::raw::{self, OneOrMany};
use crate::model::kind::{self, Kind, Pattern};
use crate::model::team::spec::{Command, Spec};
use crate::model::team::{Agent, Conduct, DEFAULT_SETTLE, DEFAULT_STOP_TIMEOUT, Restart};

/// What all the copies that have the same tables have in common.
struct Common<'a> {
    layers: Layers<'a>,
    kind: Option<(String, Kind)>,
    after: Vec<AgentName>,
    reports_to: Vec<AgentName>,
}

impl<'a> Resolver<'a> {
    /// Adds every agent to the team, and returns their declared variables.
    pub fn agents(&mut self, roster: &Roster) -> BTreeMap<AgentName, BTreeMap<String, String>> {
        let mut declared = BTreeMap::new();
        for (group, copies) in &roster.groups {
            // A group that is turned off is checked too. One whose every copy has a table need not be complete.
            let is_needed = copies.is_empty() || copies.iter().any(|name| !self.copy_tables.contains(&**name));
            let of_group = if is_needed { self.common(roster, group, None) } else { None };
            for name in copies {
                let index = split_copy(name).filter(|_| **name != **group).map(|(_, index)| index);
                let of_copy = if self.copy_tables.contains(&**name) { self.common(roster, group, index) } else { None };
                let Some(common) = of_copy.as_ref().or(of_group.as_ref()) else { continue };
                let scope = Scope { agent: Some((name, index.unwrap_or(1))), ..Scope::default() };
                let env = self.add_agent(name, group, common, scope);
                declared.insert(name.clone(), env);
                if let Some((file, node)) = common.layers.get("trace", |keys| &keys.trace) {
                    let file = self.path(file, node.at, scope, &self.team.location_of(name));
                    self.trace(name, &file, node.at, roster, &mut declared);
                }
            }
        }
        declared
    }

    fn common(&mut self, roster: &Roster, group: &str, index: Option<u32>) -> Option<Common<'a>> {
        let layers = self.layers(group, index)?;
        let name = index.map_or(group.to_owned(), |index| format!("{group}-{index}"));
        let kind = self.agent_kind(&name, &layers);
        let after = self.linked_agents(roster, group, &layers, "after", |keys| &keys.after);
        let reports_to = self.linked_agents(roster, group, &layers, "reports_to", |keys| &keys.reports_to);
        Some(Common { reports_to: if kind.is_some() { reports_to } else { Vec::new() }, layers, kind, after })
    }

    /// Adds the agent to the team, and returns its declared variables.
    fn add_agent(
        &mut self,
        name: &AgentName,
        group: &str,
        common: &Common<'a>,
        scope: Scope<'_>,
    ) -> BTreeMap<String, String> {
        let (layers, kind) = (&common.layers, common.kind.as_ref());
        let (spec, env) = self.launch(name, layers, kind, None, scope);
        let brief = kind.and_then(|(name, kind)| self.brief(layers, name, kind, scope));
        let conduct = Conduct {
            after: common.after.clone(),
            reports_to: common.reports_to.clone(),
            ..self.conduct(layers, kind.is_some(), scope)
        };
        let group = AgentName::parse(group).filter(|group| group != name);
        let (role, passed) = (layers.role().cloned(), self.passed_variables(&spec, &env.values));
        let fallbacks = self.fallbacks(name, &spec, layers, scope);
        let mut agent = Agent { group, role, fallbacks, passed, brief, ..Agent::added(spec, conduct) };
        agent.conduct.budget = self.agent_budget(layers, &agent);
        self.team.agents.insert(name.clone(), agent);
        self.unexpanded.insert(name.clone(), env.unexpanded);
        env.values
    }

    /// The spec and the variables that these tables give. For a fallback, `place` is the agent's own spec, whose host,
    /// folder and worktree it takes.
    pub(super) fn launch(
        &mut self,
        name: &AgentName,
        layers: &Layers<'a>,
        kind: Option<&(String, Kind)>,
        place: Option<&Spec>,
        scope: Scope<'_>,
    ) -> (Spec, Variables) {
        self.used_tables.extend(layers.iter().map(|layer| std::ptr::from_ref(layer.keys)));
        let env_files = self.listed_files(layers.get("env_file", |keys| &keys.env_file), scope);
        let mut spec = Spec {
            env_file: env_files.iter().map(|file| file.path.clone()).collect(),
            ports: self.ports_of(name),
            ..self.spec(layers, kind, place, scope)
        };
        let mut env = self.declared_env(layers, &env_files, &spec, scope);
        self.check_folder_and_program(layers, &spec, kind.map(|kind| &kind.1), &env.values);
        self.add_role(&mut spec, &mut env.values, layers, kind, scope);
        self.check_server_programs(&spec, &env.values);
        (spec, env)
    }

    pub(super) fn agent_kind(&mut self, agent: &str, layers: &Layers<'a>) -> Option<(String, Kind)> {
        let has_command = layers.get("command", |keys| &keys.command).is_some();
        if let Some(node) = layers.explicit_mention("command").filter(|node| node.unsets())
            && layers.mentions("command") == 1
        {
            self.report(Problem::new(node.at, "`command` is empty"));
        }
        let Some((name, node)) = layers.kind() else {
            // A misspelt or mistyped `kind`, `command` or `role` has been reported as that.
            if layers.iter().any(|layer| self.diagnostics.has_error_in(layer.node)) {
                return None;
            }
            if !has_command {
                let cause = format!("agent `{agent}` has neither a `kind` nor a `command`");
                self.report(Problem::new(layers.own_node().key_at, cause).hint(
                    "add kind = \"claude\" (or codex, gemini, …) for an AI agent, or a command for a plain process",
                ));
                return None;
            }
            for (key, node) in NEED_A_KIND.into_iter().filter_map(|key| Some((key, layers.explicit(key)?))) {
                let problem =
                    Problem::new(node.key_at, format!("`{key}` needs a `kind`, and `{agent}` is a plain process"));
                self.report(problem.hint("ensemble never guesses a kind, and never types into a plain process"));
            }
            return None;
        };
        for (key, node) in ["ready", "settle"].into_iter().filter_map(|key| Some((key, layers.explicit(key)?))) {
            let problem =
                Problem::new(node.key_at, format!("`{key}` is for plain processes, and `{agent}` has a kind"));
            self.report(
                problem.help(format!("readiness of a kind is set by `ready` under [kinds.{}]", one_line(name, 64))),
            );
        }
        let kind = self.kind(name);
        match &kind {
            None if self.tree.get_or_self("kinds").get(name).is_none() => {
                let known = kind::built_in_names()
                    .map(|name| -> &str { name })
                    .chain(self.team.kinds.keys().map(String::as_str));
                let help = lookalike_help(name).or_else(|| suggestion(name, known));
                self.report(Problem::unknown(node.at, "kind", name).help(help));
            }
            Some(kind) if kind.command.is_none() && !has_command => {
                let at = self.tree.get_or_self("kinds").get_or_self(name);
                if !self.diagnostics.has_error_in(at) {
                    let problem = Problem::new(at.key_at, format!("kind `{name}` has no `command`"));
                    self.report(problem.help(kind::inherit::help(name)));
                }
            }
            _ => {}
        }
        // An unknown kind still has its other keys checked.
        Some((name.clone(), kind.unwrap_or_default()))
    }

    /// A spec with only the keys that say where the agent works: `host`, `cwd` and `worktree`.
    fn place(&mut self, layers: &Layers<'a>, scope: Scope<'_>) -> Spec {
        let host = layers.get("host", |keys| &keys.host).and_then(|(name, node)| self.location(name, node.at, scope));
        let mut spec = Spec { host, ..Spec::default() };
        if let Some((cwd, node)) = layers.get("cwd", |keys| &keys.cwd) {
            spec.cwd = self.path(cwd, node.at, scope, &spec.host);
        }
        spec.worktree = layers.get("worktree", |keys| &keys.worktree).and_then(|key| self.worktree(key, &spec, scope));
        spec
    }

    fn spec(
        &mut self,
        layers: &Layers<'a>,
        kind: Option<&(String, Kind)>,
        place: Option<&Spec>,
        scope: Scope<'_>,
    ) -> Spec {
        let Spec { host, cwd, worktree, .. } = place.cloned().unwrap_or_else(|| self.place(layers, scope));
        let mut spec = Spec { kind: kind.map(|kind| kind.0.clone()), host, cwd, worktree, ..Spec::default() };
        spec.command = self.command(layers, kind, spec.host.is_none(), scope);
        if let Some((args, node)) = layers.get("args", |keys| &keys.args) {
            spec.args = args.iter().map(|arg| self.expand(&arg.0, node.item_or_self(&arg.0).at, scope)).collect();
        }
        let Some((name, kind)) = kind else { return spec };
        if let Some((model, node)) = layers.get("model", |keys| &keys.model) {
            spec.model = Some(self.expand(model, node.at, scope)).filter(|model| !model.is_empty());
        }
        if let Some((&level, node)) = layers.get("permissions", |keys| &keys.permissions) {
            if kind.permission_args(level).is_some() {
                spec.permissions = Some(level);
            } else if layers.explicit("permissions").is_some() && self.kind(name).is_some() {
                let problem =
                    Problem::new(node.at, format!("kind `{name}` has no arguments for permissions = \"{level}\""));
                self.report(problem.help(format!("give them as permissions.{level} = [...] under [kinds.{name}]")));
            }
        }
        spec
    }

    fn command(
        &mut self,
        layers: &Layers<'a>,
        kind: Option<&(String, Kind)>,
        is_local: bool,
        scope: Scope<'_>,
    ) -> Option<Command> {
        let (command, node) = match layers.get("command", |keys| &keys.command) {
            Some((raw::Command::Shell(line), node)) => (Command::Shell(line.clone()), node),
            Some((raw::Command::Direct(words), node)) => {
                (Command::Direct(words.iter().map(|word| word.0.clone()).collect()), node)
            }
            None => {
                let name = &kind?.0;
                (
                    self.team.kinds.get(name)?.command.clone()?,
                    self.tree.get_or_self("kinds").get_or_self(name).get_or_self("command"),
                )
            }
        };
        let first = match &command {
            Command::Shell(line) => line.trim(),
            Command::Direct(words) => words.first().map_or("", |word| word.trim()),
        };
        if first.is_empty() {
            self.report(Problem::new(node.at, "`command` is empty"));
            return None;
        }
        self.check_curly_quotes(first, node.at);
        Some(match command {
            Command::Shell(line) => Command::Shell(self.expand(&line, node.at, scope)),
            Command::Direct(words) => {
                let mut words: Vec<String> =
                    words.iter().map(|word| self.expand(word, node.item_or_self(word).at, scope)).collect();
                if let Some(program) = words.first_mut().filter(|_| is_local) {
                    *program = self.rebase_program(std::mem::take(program), node.at);
                }
                Command::Direct(words)
            }
        })
    }

    fn brief(&mut self, layers: &Layers<'a>, name: &str, kind: &Kind, scope: Scope<'_>) -> Option<String> {
        let (text, node) = self.text_or_file(layers, "prompt", |keys| &keys.prompt, |keys| &keys.prompt_file, scope)?;
        if kind.ready.is_none() && !self.diagnostics.has_errors() {
            let problem = Problem::new(
                node.key_at,
                "this agent's kind has no `ready` regex, so ensemble could only type blindly",
            );
            let help = kind::inherit::help(name);
            self.report(problem.hint(help.as_deref().unwrap_or("add `ready` to the kind, such as ready = '>\\s*$'")));
        }
        Some(text)
    }

    /// The agents that `after` or `reports_to` names. If that is a default, it does not apply to those agents
    /// themselves.
    fn linked_agents(
        &mut self,
        roster: &Roster,
        group: &str,
        layers: &Layers<'a>,
        key: &str,
        value: fn(&raw::Agent) -> &Option<OneOrMany>,
    ) -> Vec<AgentName> {
        let Some((names, node)) = layers.get(key, value) else { return Vec::new() };
        let others: IndexSet<AgentName> =
            names.items().iter().flat_map(|name| self.members(roster, name, node)).collect();
        if layers.explicit(key).is_none()
            && others.iter().any(|name| roster.group_of.get(name).is_some_and(|own| own == group))
        {
            return Vec::new();
        }
        others.into_iter().collect()
    }

    fn conduct(&mut self, layers: &Layers<'a>, has_kind: bool, scope: Scope<'_>) -> Conduct {
        let ready = layers.get("ready", |keys| &keys.ready).map(|(ready, node)| {
            let ready = self.expand(ready.text(), node.at, scope);
            // A port has no number before the team is applied.
            let sample = template::fill(&ready, |name| name.contains("ports.").then(|| "1".to_owned()));
            self.check_pattern(&Pattern::new(sample), node.at);
            Pattern::new(ready)
        });
        let settle = layers.get("settle", |keys| &keys.settle).and_then(|(text, node)| self.duration(text, node.at));
        let stop_timeout =
            layers.get("stop_timeout", |keys| &keys.stop_timeout).and_then(|(text, node)| self.duration(text, node.at));
        Conduct {
            after: Vec::new(),
            reports_to: Vec::new(),
            ready: if has_kind { None } else { ready },
            settle: if has_kind { DEFAULT_SETTLE } else { settle.unwrap_or(DEFAULT_SETTLE) },
            restart: layers.get("restart", |keys| &keys.restart).map_or(Restart::Never, |(restart, _)| *restart),
            trust: has_kind && layers.get("trust", |keys| &keys.trust).is_some_and(|(trust, _)| *trust),
            stop_timeout: stop_timeout.unwrap_or(DEFAULT_STOP_TIMEOUT),
            budget: None,
            on_limit: layers.get("on_limit", |keys| &keys.on_limit).filter(|_| has_kind).map(|(on_limit, _)| *on_limit),
        }
    }
}
