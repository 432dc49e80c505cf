//! `[worktree]`, `[merge]`, an agent's `worktree`, and the `branch` and `tree` values of templates.

use std::collections::BTreeSet;
use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use super::text::{Scope, worktree_placeholder};
use super::{Resolver, Scrutiny};
use crate::base::names::AgentName;
use crate::base::template;
use crate::base::text::{one_line, suggestion};
use crate::manifest::diagnostic::Problem;
use crate::manifest::raw::{self, OrFalse};
use crate::manifest::tree::{Node, Span};
use crate::model::team::spec::{Command, Spec};
use crate::model::team::{Merge, Worktrees};

impl Resolver<'_> {
    pub fn worktrees(&mut self) {
        let (Some(keys), node) = (&self.raw.worktree, self.tree.get_or_self("worktree")) else { return };
        let copy: Vec<String> = keys.copy.iter().flat_map(|copy| copy.items()).cloned().collect();
        for name in &copy {
            let is_inside =
                Path::new(name).components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
            if !is_inside || name.starts_with('~') || glob::Pattern::new(name).is_err() {
                self.report(Problem::new(
                    node.get_or_self("copy").item_or_self(name).at,
                    "`copy` takes paths or globs inside the repository, from its top",
                ));
            }
        }
        self.team.worktree = Worktrees {
            base: keys.base.as_ref().map(|base| self.expand(base, node.get_or_self("base").at, Scope::default())),
            copy,
            setup: keys.setup.as_ref().and_then(|setup| self.expand_command(setup, node.get_or_self("setup").at)),
        };
    }

    /// The name of the agent's worktree.
    pub fn worktree(&mut self, (key, node): (&raw::Worktree, &Node), spec: &Spec, scope: Scope<'_>) -> Option<String> {
        let name = match key {
            raw::Worktree::Own(false) => return None,
            raw::Worktree::Own(true) => scope.agent?.0.to_owned(),
            raw::Worktree::Shared(name) => self.expand(name, node.at, scope),
        };
        if let Some(host) = &spec.host {
            if self.is_named_in_queue(scope.agent?.0) {
                return self.check_name("worktree", &name, node.at).then_some(name);
            }
            let cause = format!("only the queue's agents have a worktree on a host, and this agent runs on {host}");
            let hint = "give it worktree = false, and a checkout of its own there as `cwd`";
            self.report(Problem::new(node.at, cause).hint(hint));
            return None;
        }
        self.check_repository(self.locate(&spec.cwd), node.at);
        self.check_name("worktree", &name, node.at).then_some(name)
    }

    /// Reports a folder from which no worktree can be made.
    pub fn check_repository(&mut self, cwd: PathBuf, at: Span) {
        if self.inputs.scrutiny != Scrutiny::Review
            && self.inputs.computer.is_folder(&cwd)
            && self.checked_repositories.insert(cwd.clone())
            && let Some(obstacle) = self.inputs.computer.worktree_obstacle(&cwd, self.team.worktree.base())
        {
            let problem =
                Problem::new(at, obstacle).hint("`git init` and a first commit make a repository to start from");
            self.report(Problem { is_warning: self.inputs.scrutiny == Scrutiny::Validate, ..problem });
        }
    }

    pub fn merge(&mut self) {
        let (Some(keys), node) = (&self.raw.merge, self.tree.get_or_self("merge")) else { return };
        let check = self.optional_command(&keys.check, node.get_or_self("check").at);
        let on_landed = self.optional_command(&keys.on_landed, node.get_or_self("on_landed").at);
        let (into, timeout) =
            (self.optional_text(&keys.into, node, "into"), self.period(&keys.timeout, node, "timeout"));
        self.team.merge = Merge { check, strategy: keys.strategy, timeout, into, on_landed };
    }

    /// `None` if it is missing, `false` or empty.
    pub fn optional_command(&mut self, value: &Option<OrFalse<Command>>, at: Span) -> Option<Command> {
        self.expand_command(given_command(value)?, at)
    }

    /// The same for the text under `key` in a table.
    pub fn optional_text(&mut self, value: &Option<OrFalse<String>>, table: &Node, key: &str) -> Option<String> {
        let text = self.expand(value.as_ref()?.value()?, table.get_or_self(key).at, Scope::default());
        Some(text.trim().to_owned()).filter(|text| !text.is_empty())
    }

    /// The same for a duration, which cannot be 0.
    pub fn period(&mut self, value: &Option<OrFalse<String>>, table: &Node, key: &str) -> Option<Duration> {
        let (text, at) = (value.as_ref()?.value().filter(|text| !text.is_empty())?, table.get_or_self(key).at);
        let period = self.duration(text, at)?;
        if period.is_zero() {
            self.report(Problem::new(at, format!("`{key}` must be more than 0")));
        }
        Some(period)
    }

    /// Stores the value of a `branch` or `tree` placeholder in a phase's prompt, which is filled only when it is sent.
    /// One that `is_optional` may name an agent that has no worktree.
    pub fn store_worktree_values(&mut self, name: &str, agents: &[AgentName], at: Span, is_optional: bool) {
        for own in agents {
            if self.team.agents.get(own).is_some_and(|agent| agent.spec.kind.is_some())
                && let Some((agent, key)) = worktree_placeholder(name, Some(own))
                && (!is_optional || self.has_worktree(agent, at))
                && let Some(value) = self.worktree_value(agent, key, at)
            {
                self.team.tree_values.insert(format!("agents.{agent}.{key}"), value);
            }
        }
    }

    pub fn has_worktree(&self, agent: &str, at: Span) -> bool {
        self.declared_worktree(agent, at).is_ok()
    }

    /// The agent's `branch` or `tree`. With `None`, the placeholder stays as it was typed.
    pub fn worktree_value(&mut self, agent: &str, key: &str, at: Span) -> Option<String> {
        let (name, cwd) = match self.declared_worktree(agent, at) {
            Ok(found) => found,
            Err(problem) => {
                if self.reported_without_worktree.insert(agent.to_owned()) {
                    self.report(problem);
                }
                return None;
            }
        };
        let (team, computer) = (&self.team.name, self.inputs.computer);
        // A review is the same on any machine, so it looks at neither the state folder nor the repository.
        let is_review = self.inputs.scrutiny == Scrutiny::Review;
        if key == "tree" {
            if is_review {
                return None;
            }
            return Some(computer.worktrees_folder(team)?.join(name).to_string_lossy().into_owned());
        }
        let cwd = self.locate(&cwd);
        let known = self.branch_prefixes.entry(cwd);
        let prefix = known.or_insert_with_key(|cwd| computer.branch_prefix(team, (!is_review).then_some(cwd)));
        Some(format!("{prefix}{name}"))
    }

    /// The name of an agent's worktree, and its `cwd`. They come from the raw manifest, since text may name a later agent.
    fn declared_worktree(&self, agent: &str, at: Span) -> Result<(String, String), Problem> {
        let (raw, shown) = (self.raw, one_line(agent, 80));
        let groups = || raw.agents.iter().flatten();
        let count = |keys: &raw::Agent| keys.count.or(raw.defaults.as_ref().and_then(|defaults| defaults.count));
        let copy = agent.rsplit_once('-').and_then(|(group, index)| Some((group, index.parse::<u32>().ok()?)));
        let named = |name: &str| raw.agents.as_ref()?.get(name);
        // Two copies are enough to tell whether they share a worktree.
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

/// The command, unless it is missing, `false` or empty.
pub fn given_command(value: &Option<OrFalse<Command>>) -> Option<&Command> {
    value.as_ref()?.value().filter(|command| match command {
        Command::Shell(line) => !line.is_empty(),
        Command::Direct(words) => !words.is_empty(),
    })
}
