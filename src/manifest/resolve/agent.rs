//! One agent: its own keys over the defaults that can apply to it.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use super::Resolver;
use super::roster::Roster;
use super::text::Scope;
use crate::base::names::{AgentName, Location};
use crate::base::text::{one_line, suggestion, without_controls};
use crate::base::time::parse_duration;
use crate::manifest::diagnostic::{Problem, lookalike_help};
use crate::manifest::source::{ReadError, read_text};
use crate::manifest::tree::{Node, Span};
use crate::manifest::{MAX_PROMPT, raw};
use crate::model::kind::{self, Kind, Pattern};
use crate::model::team::spec::{Command, Spec};
use crate::model::team::{Agent, Conduct, DEFAULT_SETTLE, DEFAULT_STOP_TIMEOUT, Restart};

/// The keys that a plain process cannot have.
const NEED_A_KIND: [&str; 5] = ["prompt", "prompt_file", "model", "permissions", "trust"];

/// A table of agent keys, and where it was written.
#[derive(Clone, Copy)]
pub struct Layer<'a> {
    pub keys: &'a raw::Agent,
    pub node: &'a Node,
}

/// An agent's own table, and `[defaults]` beneath it.
#[derive(Clone, Copy)]
pub struct Layers<'a> {
    pub own: Layer<'a>,
    pub defaults: Option<Layer<'a>>,
}

impl<'a> Layers<'a> {
    /// The agent's own value for `key`, else the default.
    pub fn get<T>(self, key: &str, value: impl Fn(&'a raw::Agent) -> &'a Option<T>) -> Option<(&'a T, &'a Node)> {
        let from = |layer: Layer<'a>| Some((value(layer.keys).as_ref()?, layer.node.get_or_self(key)));
        from(self.own).or_else(|| from(self.defaults?))
    }

    fn with_defaults_if(self, apply: bool) -> Self {
        if apply { self } else { Self { defaults: None, ..self } }
    }

    fn has_own(self, key: &str) -> bool {
        self.own.node.get(key).is_some_and(|node| !matches!(node.value, crate::manifest::tree::Value::Null))
    }
}

impl Resolver<'_> {
    /// Adds every agent to the team, and returns their declared variables.
    pub fn agents(&mut self, roster: &Roster) -> BTreeMap<AgentName, BTreeMap<String, String>> {
        let (raw, tree) = (self.raw, self.tree);
        let defaults = raw.defaults.as_ref().map(|keys| Layer { keys, node: tree.get_or_self("defaults") });
        let mut declared = BTreeMap::new();
        for (group, copies) in &roster.groups {
            let Some(keys) = raw.agents.as_ref().and_then(|agents| agents.get(group)) else { continue };
            let layers = Layers { own: Layer { keys, node: tree.get_or_self("agents").get_or_self(group) }, defaults };
            let kind = self.agent_kind(group, layers);
            let after = self.after(roster, group, layers);
            for (name, index) in copies.iter().zip(1..) {
                let scope = Scope { agent: Some((name, index)), env: false };
                let spec = self.spec(layers, kind.as_ref(), scope);
                let env = self.declared_env(layers, &spec, scope);
                self.check_folder_and_program(layers, &spec, kind.as_ref().map(|kind| &kind.1), &env.values);
                let brief = kind.as_ref().and_then(|(_, kind)| self.brief(layers, kind, scope));
                let conduct = Conduct { after: after.clone(), ..self.conduct(layers, kind.is_some(), scope) };
                let group = AgentName::parse(group).filter(|group| group != name);
                self.team
                    .agents
                    .insert(name.clone(), Agent { group, spec, is_monitor: false, follows: None, brief, conduct });
                declared.insert(name.clone(), env.values);
                self.unexpanded.insert(name.clone(), env.unexpanded);
                if let Some((file, node)) = layers.get("trace", |keys| &keys.trace) {
                    let file = self.path(file, node.at, scope, &self.team.location_of(name));
                    self.trace(name, &file, node.at, roster, &mut declared);
                }
            }
        }
        declared
    }

    fn agent_kind(&mut self, group: &str, layers: Layers<'_>) -> Option<(String, Kind)> {
        // A default kind must not turn `command = "npm run dev"` into something that gets typed into.
        let is_plain = layers.has_own("command") && !NEED_A_KIND.iter().any(|key| layers.has_own(key));
        let own = layers.own.node;
        let Some((name, node)) = layers.with_defaults_if(!is_plain).get("kind", |keys| &keys.kind) else {
            // A misspelt or mistyped `kind` or `command` has been reported as that.
            if self.has_error_in_layers(layers) {
                return None;
            }
            if layers.get("command", |keys| &keys.command).is_none() {
                let problem = Problem::new(own.key_at, format!("agent `{group}` has neither a `kind` nor a `command`"));
                self.report(problem.hint(
                    "add kind = \"claude\" (or codex, gemini, …) for an AI agent, or a command for a plain process",
                ));
                return None;
            }
            for key in NEED_A_KIND.into_iter().filter(|key| layers.has_own(key)) {
                let problem = Problem::new(
                    own.get_or_self(key).key_at,
                    format!("`{key}` needs a `kind`, and `{group}` is a plain process"),
                );
                self.report(problem.hint("ensemble never guesses a kind, and never types into a plain process"));
            }
            return None;
        };
        for key in ["ready", "settle"].into_iter().filter(|key| layers.has_own(key)) {
            let problem = Problem::new(
                own.get_or_self(key).key_at,
                format!("`{key}` is for plain processes, and `{group}` has a kind"),
            );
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
                self.report(Problem::new(node.at, format!("unknown kind `{}`", one_line(name, 80))).help(help));
            }
            Some(kind) if kind.command.is_none() && layers.get("command", |keys| &keys.command).is_none() => {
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

    fn has_error_in_layers(&self, layers: Layers<'_>) -> bool {
        std::iter::once(layers.own).chain(layers.defaults).any(|layer| self.diagnostics.has_error_in(layer.node))
    }

    fn spec(&mut self, layers: Layers<'_>, kind: Option<&(String, Kind)>, scope: Scope<'_>) -> Spec {
        let mut spec = Spec {
            kind: kind.map(|kind| kind.0.clone()),
            command: self.command(layers, kind, scope),
            host: layers.get("host", |keys| &keys.host).and_then(|(name, node)| self.location(name, node.at, scope)),
            ..Spec::default()
        };
        if let Some((args, node)) = layers.get("args", |keys| &keys.args) {
            spec.args = args.iter().map(|arg| self.expand(&arg.0, node.item_or_self(&arg.0).at, scope)).collect();
        }
        if let Some((cwd, node)) = layers.get("cwd", |keys| &keys.cwd) {
            spec.cwd = self.path(cwd, node.at, scope, &spec.host);
        }
        if let Some((files, node)) = layers.get("env_file", |keys| &keys.env_file) {
            spec.env_file =
                files.items().iter().map(|file| self.path(file, node.item_or_self(file).at, scope, &None)).collect();
        }
        spec.worktree = layers.get("worktree", |keys| &keys.worktree).and_then(|key| self.worktree(key, &spec, scope));
        let Some((name, kind)) = kind else { return spec };
        if let Some((model, node)) = layers.get("model", |keys| &keys.model) {
            spec.model = Some(self.expand(model, node.at, scope)).filter(|model| !model.is_empty());
        }
        if let Some((&level, node)) = layers.get("permissions", |keys| &keys.permissions) {
            if kind.permission_args(level).is_some() {
                spec.permissions = Some(level);
            } else if layers.has_own("permissions") && self.kind(name).is_some() {
                let problem =
                    Problem::new(node.at, format!("kind `{name}` has no arguments for permissions = \"{level}\""));
                self.report(problem.help(format!("give them as permissions.{level} = [...] under [kinds.{name}]")));
            }
        }
        spec
    }

    fn path(&mut self, path: &str, at: Span, scope: Scope<'_>, host: &Location) -> String {
        let path = self.expand(path, at, scope);
        self.normalize_path(&path, host)
    }

    fn command(&mut self, layers: Layers<'_>, kind: Option<&(String, Kind)>, scope: Scope<'_>) -> Option<Command> {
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
                Command::Direct(words.iter().map(|word| self.expand(word, node.item_or_self(word).at, scope)).collect())
            }
        })
    }

    /// To YAML, curly quotes around a value are part of it.
    pub fn check_curly_quotes(&mut self, value: &str, at: Span) {
        let source = self.diagnostics.text(at.file);
        let bare = source.get(at.range()) == Some(value) && !source[..at.range().start].ends_with(['"', '\'']);
        if bare && value.starts_with(['“', '‘', '„']) && value.ends_with(['”', '’', '“']) {
            self.report(
                Problem::new(at, "this value is wrapped in curly quotes").hint("use straight ones, \" or ', around it"),
            );
        }
    }

    fn brief(&mut self, layers: Layers<'_>, kind: &Kind, scope: Scope<'_>) -> Option<String> {
        let inherit_help = layers.get("kind", |keys| &keys.kind).and_then(|(name, _)| kind::inherit::help(name));
        let layers = layers.with_defaults_if(!layers.has_own("prompt") && !layers.has_own("prompt_file"));
        let (text, node) =
            match (layers.get("prompt", |keys| &keys.prompt), layers.get("prompt_file", |keys| &keys.prompt_file)) {
                (None, None) => return None,
                (Some(_), Some((_, node))) => {
                    self.report(
                        Problem::new(node.key_at, "both `prompt` and `prompt_file` are given")
                            .hint("keep one of the two"),
                    );
                    return None;
                }
                (Some((prompt, node)), None) => {
                    self.check_curly_quotes(prompt, node.at);
                    (self.expand(prompt, node.at, scope), node)
                }
                (None, Some((path, node))) => {
                    let file = self.prompt_file(path, node.at, scope)?;
                    let text = self.diagnostics.text(file).to_owned();
                    (self.expand(&text, Span::new(file, 0..text.len()), scope), node)
                }
            };
        if kind.ready.is_none() && !self.diagnostics.has_errors() {
            let problem = Problem::new(
                node.key_at,
                "this agent's kind has no `ready` regex, so ensemble could only type blindly",
            );
            let help = inherit_help.as_deref().unwrap_or("add `ready` to the kind, such as ready = '>\\s*$'");
            self.report(problem.hint(help));
        }
        // An editor's last newline, or a CRLF checkout, must not count as an edit of the brief.
        Some(without_controls(&text).trim_end().to_owned()).filter(|text| !text.is_empty())
    }

    /// Reads the file once, and returns its number in `diagnostics`.
    fn prompt_file(&mut self, path: &str, at: Span, scope: Scope<'_>) -> Option<u32> {
        let path = self.path(path, at, scope, &None);
        let path = self.locate(&path);
        if let Some(&known) = self.prompt_files.get(&path) {
            return known;
        }
        let name = self.inputs.files.display_name(&path);
        let problem = match read_text(self.inputs.files, &path, MAX_PROMPT) {
            Ok(text) if !text.trim().is_empty() => {
                let file = self.diagnostics.add_source(&path, name, text);
                self.prompt_files.insert(path, Some(file));
                return Some(file);
            }
            Ok(_) => Problem::new(at, format!("cannot read the prompt file {name}: it is empty")),
            Err(ReadError::TooLarge) => Problem::new(at, format!("{name} is over the limit of 1 MiB for a prompt")),
            Err(ReadError::Missing) => Problem::new(at, format!("the prompt file {name} does not exist"))
                .hint("paths start from the manifest's folder"),
            Err(error) => Problem::new(at, format!("cannot read the prompt file {name}: {error}")),
        };
        self.report(problem);
        self.prompt_files.insert(path, None);
        None
    }

    fn after(&mut self, roster: &Roster, group: &str, layers: Layers<'_>) -> Vec<AgentName> {
        let Some((names, node)) = layers.get("after", |keys| &keys.after) else { return Vec::new() };
        let mut after: Vec<AgentName> =
            names.items().iter().flat_map(|name| self.members(roster, name, node)).collect();
        // A default `after` skips the agents that it names, which would otherwise wait for themselves.
        if !layers.has_own("after")
            && after.iter().any(|name| roster.group_of.get(name).is_some_and(|own| own == group))
        {
            return Vec::new();
        }
        let mut seen = HashSet::new();
        after.retain(|name| seen.insert(name.clone()));
        after
    }

    fn conduct(&mut self, layers: Layers<'_>, has_kind: bool, scope: Scope<'_>) -> Conduct {
        let ready = layers.get("ready", |keys| &keys.ready).map(|(ready, node)| {
            let ready = Pattern::new(self.expand(ready.text(), node.at, scope));
            self.check_pattern(&ready, node.at);
            ready
        });
        let settle = layers.get("settle", |keys| &keys.settle).and_then(|(text, node)| self.duration(text, node.at));
        let stop_timeout =
            layers.get("stop_timeout", |keys| &keys.stop_timeout).and_then(|(text, node)| self.duration(text, node.at));
        Conduct {
            after: Vec::new(),
            ready: if has_kind { None } else { ready },
            settle: if has_kind { DEFAULT_SETTLE } else { settle.unwrap_or(DEFAULT_SETTLE) },
            restart: layers.get("restart", |keys| &keys.restart).map_or(Restart::Never, |(restart, _)| *restart),
            trust: has_kind && layers.get("trust", |keys| &keys.trust).is_some_and(|(trust, _)| *trust),
            stop_timeout: stop_timeout.unwrap_or(DEFAULT_STOP_TIMEOUT),
        }
    }

    pub fn duration(&mut self, text: &str, at: Span) -> Option<Duration> {
        match parse_duration(text) {
            Ok(duration) => Some(duration),
            Err(cause) => {
                self.report(Problem::new(at, cause));
                None
            }
        }
    }

    pub fn check_pattern(&mut self, pattern: &Pattern, at: Span) {
        if let Err(cause) = pattern.check() {
            self.report(
                Problem::new(at, format!("invalid regex: {cause}"))
                    .hint("put `\\` before a character such as ( [ . ? to match it as text"),
            );
        }
    }
}
