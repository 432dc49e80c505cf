//! `[worktree]`, `[merge]`, an agent's `worktree`, and the `branch` and `tree` values of templates.

use std::collections::BTreeSet;
use std::path::{Component, Path};

use super::text::Scope;
use super::{Resolver, Scrutiny};
use crate::base::names::AgentName;
use crate::base::template;
use crate::base::text::{one_line, suggestion};
use crate::manifest::diagnostic::Problem;
use crate::manifest::raw::{self, OrFalse};
use crate::manifest::tree::{Node, Place};
use crate::model::team::spec::{Command, Spec};
use crate::model::team::{Merge, Worktrees};
use crate::store::TeamDir;
use crate::worktree;

/// The agent and the key that a placeholder such as `branch` or `agents.lead.tree` stands for.
pub fn tree_placeholder<'a>(name: &'a str, own: Option<&'a str>) -> Option<(&'a str, &'a str)> {
    let (agent, key) = match name.strip_prefix("agents.") {
        Some(rest) => rest.split_once('.')?,
        None => (own?, name),
    };
    ["branch", "tree"].contains(&key).then_some((agent, key))
}

impl Resolver<'_> {
    pub fn worktrees(&mut self) {
        let (Some(keys), node) = (&self.raw.worktree, self.tree.near("worktree")) else { return };
        let copy: Vec<String> = keys.copy.iter().flat_map(|copy| copy.items()).cloned().collect();
        for name in &copy {
            let is_inside =
                Path::new(name).components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
            if !is_inside || name.starts_with('~') || glob::Pattern::new(name).is_err() {
                self.problem(Problem::new(
                    node.near("copy").item(name).at,
                    "`copy` takes paths or globs inside the repository, from its top",
                ));
            }
        }
        self.team.worktree = Worktrees {
            base: keys.base.as_ref().map(|base| self.expand(base, node.near("base").at, Scope::default())),
            copy,
            setup: keys.setup.as_ref().and_then(|setup| self.helper_command(setup, node.near("setup").at)),
        };
    }

    /// The name of the agent's tree.
    pub fn worktree(&mut self, (key, node): (&raw::Worktree, &Node), spec: &Spec, scope: Scope<'_>) -> Option<String> {
        let name = match key {
            raw::Worktree::Own(wanted) => scope.agent.filter(|_| *wanted)?.0.to_owned(),
            raw::Worktree::Shared(name) => self.expand(name, node.at, scope),
        };
        if let Some(host) = &spec.host {
            let problem =
                Problem::new(node.at, format!("a worktree is made on this machine, and this agent runs on {host}"));
            self.problem(problem.hint("give it worktree = false, and a checkout of its own there as `cwd`"));
            return None;
        }
        let cwd = self.locate(&spec.cwd);
        if self.inputs.scrutiny != Scrutiny::Review
            && cwd.is_dir()
            && self.checked_repositories.insert(cwd.clone())
            && let Some(obstacle) = worktree::obstacle(&cwd, self.team.worktree.base())
        {
            let problem =
                Problem::new(node.at, obstacle).hint("`git init` and a first commit make a repository to start from");
            self.problem(Problem { is_warning: self.inputs.scrutiny == Scrutiny::Validate, ..problem });
        }
        self.check_name("worktree", &name, node.at).then_some(name)
    }

    pub fn merge(&mut self) {
        let (Some(keys), node) = (&self.raw.merge, self.tree.near("merge")) else { return };
        let mut command = |key: &str, value: &Option<OrFalse<Command>>| match self.unless_false(value, node, key)? {
            Command::Shell(line) if line.is_empty() => None,
            Command::Direct(words) if words.is_empty() => None,
            command => self.helper_command(command, node.near(key).at),
        };
        let (check, on_landed) = (command("check", &keys.check), command("on_landed", &keys.on_landed));
        let into = self.unless_false(&keys.into, node, "into");
        let into = into.map(|into| self.expand(into, node.near("into").at, Scope::default()).trim().to_owned());
        let timeout = self.unless_false(&keys.timeout, node, "timeout").filter(|text| !text.is_empty());
        let timeout = timeout.and_then(|text| self.duration(text, node.near("timeout").at));
        if timeout.is_some_and(|timeout| timeout.is_zero()) {
            self.problem(Problem::new(node.near("timeout").at, "`timeout` must be more than 0"));
        }
        let into = into.filter(|into| !into.is_empty());
        self.team.merge = Merge { check, strategy: keys.strategy, timeout, into, on_landed };
    }

    fn unless_false<'a, T>(&mut self, value: &'a Option<OrFalse<T>>, table: &Node, key: &str) -> Option<&'a T> {
        match value.as_ref()? {
            OrFalse::Value(value) => return Some(value),
            OrFalse::Flag(false) => {}
            OrFalse::Flag(true) => self.problem(
                Problem::new(table.near(key).at, format!("`{key}` cannot be true"))
                    .hint("give it as text, or false to unset it"),
            ),
        }
        None
    }

    /// Stores what a placeholder in a phase's prompt stands for, since that is filled only when it is sent.
    pub fn keep_tree_values(&mut self, name: &str, agents: &[AgentName], at: Place) {
        for own in agents {
            if self.team.agents.get(own).is_some_and(|agent| agent.spec.kind.is_some())
                && let Some((agent, key)) = tree_placeholder(name, Some(own))
                && let Some(value) = self.tree_value(agent, key, at)
            {
                self.team.tree_values.insert(format!("agents.{agent}.{key}"), value);
            }
        }
    }

    /// The agent's `branch` or `tree`. With `None`, the placeholder stays as it was typed.
    pub fn tree_value(&mut self, agent: &str, key: &str, at: Place) -> Option<String> {
        let (name, cwd) = match self.declared_tree(agent, at) {
            Ok(found) => found,
            Err(problem) => {
                if self.reported_tree_values.insert(agent.to_owned()) {
                    self.problem(problem);
                }
                return None;
            }
        };
        let (team, is_review) = (&self.team.name, self.inputs.scrutiny == Scrutiny::Review);
        if key == "tree" {
            // A review is the same on any machine, and the state folder is not.
            let dir = TeamDir::of(team).ok().filter(|_| !is_review)?;
            return Some(dir.worktrees().join(name).to_string_lossy().into_owned());
        }
        let cwd = self.locate(&cwd);
        let prefix = self.branch_prefixes.entry(cwd).or_insert_with_key(|cwd| {
            let repository = if is_review { None } else { worktree::repository_of(cwd) };
            let found = repository.and_then(|(top, _)| worktree::branch_prefix(&top, team).ok());
            found.unwrap_or_else(|| worktree::usual_branch(team, ""))
        });
        Some(format!("{prefix}{name}"))
    }

    /// The name of an agent's tree, and its `cwd`. They come from the raw manifest, since text may name a later agent.
    fn declared_tree(&self, agent: &str, at: Place) -> Result<(String, String), Problem> {
        let (raw, shown) = (self.raw, one_line(agent, 80));
        let groups = || raw.agents.iter().flatten();
        let count = |keys: &raw::Agent| keys.count.or(raw.defaults.as_ref().and_then(|defaults| defaults.count));
        let copy = agent.rsplit_once('-').and_then(|(group, index)| Some((group, index.parse::<u32>().ok()?)));
        let named = |name: &str| raw.agents.as_ref()?.get(name);
        let (keys, copies): (&raw::Agent, Vec<(String, u32)>) = if let Some(keys) = named(agent) {
            let numbered = |count: u32| (1..=count.min(2)).map(|index| (format!("{agent}-{index}"), index)).collect();
            (keys, count(keys).map_or_else(|| vec![(agent.to_owned(), 1)], numbered))
        } else if let Some((group, index)) = copy
            && let Some(keys) =
                named(group).filter(|keys| count(keys).is_some_and(|count| count == 0 || (1..=count).contains(&index)))
        {
            (keys, vec![(agent.to_owned(), index)])
        } else {
            let help = suggestion(agent, groups().map(|(name, _)| name.as_str()));
            return Err(Problem::new(at, format!("unknown agent `{shown}`")).help(help));
        };
        let defaults = raw.defaults.as_ref();
        let worktree = keys.worktree.as_ref().or(defaults.and_then(|defaults| defaults.worktree.as_ref()));
        let cwd = keys.cwd.as_ref().or(defaults.and_then(|defaults| defaults.cwd.as_ref())).map_or("", String::as_str);
        let mut found = BTreeSet::new();
        for (name, index) in copies {
            let fill = |text: &str| {
                template::fill(text, |key| match key {
                    "team" => Some(self.team.name.to_string()),
                    "agent" => Some(name.clone()),
                    "index" => Some(index.to_string()),
                    _ => self.team.values.get(key).cloned(),
                })
            };
            match worktree {
                Some(raw::Worktree::Own(true)) => found.insert((name.clone(), fill(cwd))),
                Some(raw::Worktree::Shared(shared)) => found.insert((fill(shared), fill(cwd))),
                _ => continue,
            };
        }
        if found.iter().map(|(name, _)| name).collect::<BTreeSet<_>>().len() > 1 {
            return Err(Problem::new(at, format!("`{shown}` has several worktrees"))
                .help(format!("name one copy, such as {shown}-1")));
        }
        found.pop_first().ok_or_else(|| {
            let problem = Problem::new(at, format!("`{shown}` has no worktree, so this stays as it is typed"));
            Problem { is_warning: true, ..problem.hint("worktree = true gives it one") }
        })
    }
}
