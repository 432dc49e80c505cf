//! `[roles]`, and the keys that make an agent what it is whichever program it runs.

use std::collections::{BTreeMap, BTreeSet};

use indexmap::IndexMap;

use super::Resolver;
use super::cycles::cycles;
use super::layers::Layers;
use super::text::Scope;
use crate::base::digest::digest_json;
use crate::base::text::{one_line, suggestion};
use crate::manifest::diagnostic::{Problem, lookalike_help};
use crate::manifest::raw::{self, OneOrMany};
use crate::manifest::tree::Node;
use crate::model::kind::Kind;
use crate::model::team::role::{Content, ContentId, Role, RoleKey};
use crate::model::team::spec::Spec;

const MAX_COMMANDS: usize = 500;

impl<'a> Resolver<'a> {
    /// Checks every `role`, and what the schema says of a role. The rest is checked with each agent that has it.
    pub fn roles(&mut self) {
        let (raw, tree) = (self.raw, self.tree);
        let tables = |under: &'static str, all: &'a Option<IndexMap<String, raw::Agent>>| {
            all.iter().flatten().map(move |(name, keys)| (keys, tree.get_or_self(under).get_or_self(name)))
        };
        let names: Vec<&str> = raw.roles.iter().flatten().map(|(name, _)| name.as_str()).collect();
        for (name, (keys, node)) in names.iter().zip(tables("roles", &raw.roles)) {
            self.check_name("role", name, node.key_at);
            if let Some(count) = &keys.count {
                self.check_count(count, node.get_or_self("count"));
            }
        }
        let defaults = raw.defaults.iter().map(|keys| (keys, tree.get_or_self("defaults")));
        for (keys, node) in tables("roles", &raw.roles).chain(tables("agents", &raw.agents)).chain(defaults) {
            self.check_file_lists(keys, node);
            let Some(role) = keys.role.as_deref().filter(|role| !role.is_empty()) else { continue };
            if tree.get("roles").and_then(|roles| roles.get(role)).is_none() && !self.diagnostics.is_full() {
                let help = lookalike_help(role).or_else(|| suggestion(role, names.iter().copied()));
                let help = help.unwrap_or("declare it under [roles], or `include` a file that does".into());
                let problem = Problem::unknown(node.get_or_self("role").at, "role", role);
                self.report(problem.help(help));
            }
        }
        let Some(roles) = &raw.roles else { return };
        let base = |role: &Option<String>| role.iter().filter_map(|name| roles.get_index_of(name)).collect();
        for cycle in cycles(&roles.values().map(|keys| base(&keys.role)).collect::<Vec<_>>()) {
            let cycle: Vec<&str> = cycle.into_iter().map(|index| names[index]).collect();
            let at = tree.get_or_self("roles").get_or_self(cycle[0]).get_or_self("role").at;
            self.report(Problem::new(at, format!("`role` forms a cycle: {}", cycle.join(" -> "))).hint("remove one"));
        }
    }

    /// Records each role, server and override, with a hash of those that no agent has, so that a plan shows their
    /// edits.
    pub fn record_definitions(&mut self) {
        let raw = self.raw;
        let copies = raw.agents.iter().flatten().filter(|(name, _)| self.copy_tables.contains(*name));
        let roles = raw.roles.iter().flatten().map(|(name, keys)| (format!("roles.{name}"), keys));
        for (key, keys) in roles.chain(copies.map(|(name, keys)| (format!("agents.{name}"), keys))) {
            let is_used = self.used_tables.contains(&std::ptr::from_ref(keys));
            self.team.definitions.insert(key, (!is_used).then(|| digest_json(keys)));
        }
        for (name, keys) in raw.mcp.iter().flatten() {
            let is_used =
                self.team.agents.values().flat_map(|agent| agent.specs()).any(|spec| spec.role.mcp.contains_key(name));
            self.team.definitions.insert(format!("mcp.{name}"), (!is_used).then(|| digest_json(keys)));
        }
    }

    /// Gives the spec its role keys, and adds the variables of its servers to `env`.
    pub fn add_role(
        &mut self,
        spec: &mut Spec,
        env: &mut BTreeMap<String, String>,
        layers: &Layers<'a>,
        kind: Option<&(String, Kind)>,
        scope: Scope<'_>,
    ) {
        spec.role.files = self.launch_files(layers, scope);
        let Some((name, kind)) = kind else { return };
        let instructions =
            self.text_or_file(layers, "instructions", |keys| &keys.instructions, |keys| &keys.instructions_file, scope);
        let (mcp, variables) = self.servers(layers, env, scope);
        spec.role = Role {
            instructions: instructions.map(|(text, _)| self.store_content(Content::Text(text))),
            mcp,
            allow: self.commands("allow", layers.get("allow", |keys| &keys.allow), scope),
            deny: self.commands("deny", layers.get("deny", |keys| &keys.deny), scope),
            skills: self.skills(layers, scope),
            effort: layers.get("effort", |keys| &keys.effort).map(|(effort, _)| *effort),
            sandbox: layers.get("sandbox", |keys| &keys.sandbox).is_some(),
            files: std::mem::take(&mut spec.role.files),
        };
        for key in RoleKey::ALL {
            let Some(cause) = spec.role.has(key).then(|| kind.cannot_honour(key, spec)).flatten() else { continue };
            let from_file = || layers.explicit("instructions_file").filter(|_| key == RoleKey::Instructions);
            match layers.explicit(key.name()).or_else(from_file) {
                Some(_) if self.kind(name).is_none() => {}
                Some(node) => {
                    let problem = Problem::new(node.key_at, format!("kind `{name}` cannot honour `{}`", key.name()));
                    self.report(problem.help(cause));
                }
                None => self.warn_of_skipped_guard(key, name, layers),
            }
            spec.role.unset(key);
        }
        if !spec.role.mcp.is_empty() {
            env.extend(variables);
        }
    }

    /// A default skips a kind that cannot honour it. For a key that restrains an agent, that must not go unnoticed.
    fn warn_of_skipped_guard(&mut self, key: RoleKey, kind: &str, layers: &Layers<'a>) {
        let node = layers.iter().find_map(|layer| layer.node.get(key.name()));
        if let Some(node) = node.filter(|_| [RoleKey::Deny, RoleKey::Sandbox].contains(&key)) {
            let cause = format!("the default `{}` skips agents of kind `{kind}`, which cannot honour it", key.name());
            let help = format!("give them {} = false to say that this is meant", key.name());
            self.report_on_apply_too(Problem::new(node.key_at, cause).help(help).into_warning());
        }
    }

    /// The team holds each content once, by its hash.
    pub fn store_content(&mut self, content: Content) -> ContentId {
        let id = ContentId::of(&content.bytes());
        self.team.contents.entry(id.clone()).or_insert(content);
        id
    }

    /// The rules under `allow` or `deny`. They are sorted, so that another order restarts nobody.
    fn commands(&mut self, key: &str, given: Option<(&OneOrMany, &Node)>, scope: Scope<'_>) -> Vec<String> {
        let Some((commands, node)) = given else { return Vec::new() };
        if commands.items().len() > MAX_COMMANDS {
            self.report(Problem::new(node.key_at, format!("`{key}` is over the limit of {MAX_COMMANDS} commands")));
            return Vec::new();
        }
        let mut all = BTreeSet::new();
        for (index, command) in commands.items().iter().enumerate() {
            let at = node.item_at_or_self(index).at;
            let command = self.expand(command, at, scope).split_whitespace().collect::<Vec<_>>().join(" ");
            if let Some(help) = bad_rule_help(&command) {
                let cause = format!("`{}` is not the first words of a command", one_line(&command, 80));
                self.report(Problem::new(at, cause).help(help));
            } else {
                all.insert(command);
            }
        }
        all.into_iter().collect()
    }
}

/// How to mend a rule that the programs would not all read as the same command. `None` for a good one.
fn bad_rule_help(command: &str) -> Option<String> {
    let help = if command.is_empty() {
        "remove the empty item"
    } else if let Some(help) = lookalike_help(command) {
        return Some(help);
    } else if command.starts_with("Bash(") || command.contains('*') {
        r#"write the words alone: "git push" covers every command that starts with them"#
    } else if command.contains(", ") {
        r#"give each command an item of its own: ["git diff", "cargo test"]"#
    } else if command.split(' ').next().is_some_and(|program| program.contains('=')) {
        "leave out the variables before the program"
    } else if command.contains(|c: char| c.is_control() || "|&;<>()$`\\\"'?[]{},#".contains(c)) {
        "use plain words, with no quotes, patterns or shell syntax; put anything longer in a script"
    } else {
        return None;
    };
    Some(help.to_owned())
}
