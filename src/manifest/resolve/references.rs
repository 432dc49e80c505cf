//! What text may say of an agent: its `branch`, its `tree` and its `ports`.
//!
//! These come from the raw manifest, since text may name a later agent.

use std::collections::BTreeSet;

use super::layers::Layers;
use super::{Resolver, Scrutiny};
use crate::base::names::{AgentName, split_copy};
use crate::base::template;
use crate::base::text::{one_line, suggestion};
use crate::manifest::diagnostic::Problem;
use crate::manifest::raw;
use crate::manifest::tree::Span;

/// The agent and the key that a placeholder such as `branch`, `ports.PORT` or `agents.lead.tree` stands for.
pub fn reference<'a>(name: &'a str, own: Option<&'a str>) -> Option<(&'a str, &'a str)> {
    let (agent, key) = match name.strip_prefix("agents.") {
        Some(rest) => rest.split_once('.')?,
        None => (own?, name),
    };
    (["branch", "tree"].contains(&key) || key.starts_with("ports.")).then_some((agent, key))
}

/// An agent that text names.
pub struct NamedAgent<'a> {
    pub name: String,
    pub group: String,
    pub index: u32,
    pub layers: Layers<'a>,
}

impl<'a> Resolver<'a> {
    /// Stores what the placeholder `name` is for each of `agents`, for a phase's or the queue's prompt, which is filled
    /// only when it is sent. With `is_optional`, as for `${{ name }}`, a missing value is not reported.
    pub fn store_references(&mut self, name: &str, agents: &[AgentName], at: Span, is_optional: bool) {
        for own in agents {
            if self.team.agents.get(own).is_some_and(|agent| agent.spec.kind.is_some())
                && let Some((agent, key)) = reference(name, Some(own))
                && (!is_optional || self.can_refer(agent, key, at))
                && let Some(value) = self.referred_value(agent, key, at)
            {
                self.team.tree_values.insert(format!("agents.{agent}.{key}"), value);
            }
        }
    }

    pub fn can_refer(&self, agent: &str, key: &str, at: Span) -> bool {
        match key.strip_prefix("ports.") {
            Some(port) => self.declared_port(agent, port, at).is_ok(),
            None => self.declared_worktree(agent, at).is_ok(),
        }
    }

    /// The value of that agent's `key`. With `None`, the placeholder stays as it was typed.
    pub fn referred_value(&mut self, agent: &str, key: &str, at: Span) -> Option<String> {
        let value = match key.strip_prefix("ports.") {
            Some(port) => self.declared_port(agent, port, at).map(|port| port.map(|port| port.to_string())),
            None => self.declared_worktree(agent, at).map(|(name, cwd)| self.worktree_value(key, &name, &cwd)),
        };
        value.unwrap_or_else(|problem| {
            if self.reported_references.insert(problem.message.clone()) {
                self.report(problem);
            }
            None
        })
    }

    fn worktree_value(&mut self, key: &str, name: &str, cwd: &str) -> Option<String> {
        let (team, computer) = (&self.team.name, self.inputs.computer);
        // A review is the same on any machine, so it looks at neither the state folder nor the repository.
        let is_review = self.inputs.scrutiny == Scrutiny::Review;
        if key == "tree" {
            if is_review {
                return None;
            }
            return Some(computer.worktrees_folder(team)?.join(name).to_string_lossy().into_owned());
        }
        let cwd = self.locate(cwd);
        let known = self.branch_prefixes.entry(cwd);
        let prefix = known.or_insert_with_key(|cwd| computer.branch_prefix(team, (!is_review).then_some(cwd)));
        Some(format!("{prefix}{name}"))
    }

    /// The agent of that name, or the first two copies of that group, which are enough to tell what they share.
    pub fn agents_named(&self, agent: &str, at: Span) -> Result<Vec<NamedAgent<'a>>, Problem> {
        let copy = |group: &str, index: u32| {
            let (name, layers) = (format!("{group}-{index}"), self.layers(group, Some(index))?);
            Some(NamedAgent { name, group: group.to_owned(), index, layers })
        };
        if let Some(copies) = self.copies.get(agent) {
            let alone = |layers| NamedAgent { name: agent.to_owned(), group: agent.to_owned(), index: 1, layers };
            return Ok(match &copies.indexes {
                Some(indexes) => indexes.iter().take(2).filter_map(|&index| copy(agent, index)).collect(),
                None => self.layers(agent, None).map(alone).into_iter().collect(),
            });
        } else if let Some((group, index)) = split_copy(agent)
            && let Some(copies) = self.copies.get(group)
            && let Some(indexes) = &copies.indexes
            && (copies.is_variable || indexes.is_empty() || indexes.contains(&index))
        {
            return Ok(copy(group, index).into_iter().collect());
        }
        let help = suggestion(agent, self.raw.agents.iter().flatten().map(|(name, _)| name.as_str()));
        Err(Problem::unknown(at, "agent", agent).help(help))
    }

    /// One agent of the team, by its full name.
    pub fn find_agent(&self, agent: &str) -> Option<NamedAgent<'a>> {
        self.agents_named(agent, Span::default()).ok()?.pop()
    }

    pub fn layers_of(&self, agent: &str) -> Option<Layers<'a>> {
        Some(self.find_agent(agent)?.layers)
    }

    /// `text` with the values that need no other agent. It reports nothing.
    fn fill_quietly(&self, text: &str, name: &str, index: u32) -> String {
        template::fill(text, |key| match key {
            "team" => Some(self.team.name.to_string()),
            "agent" => Some(name.to_owned()),
            "index" => Some(index.to_string()),
            _ => self.team.values.get(key).cloned(),
        })
    }

    pub fn worktree_name(&self, layers: &Layers<'_>, name: &str, index: u32) -> Option<String> {
        Some(match layers.get("worktree", |keys| &keys.worktree)?.0 {
            raw::Worktree::Own(_) => name.to_owned(),
            raw::Worktree::Shared(shared) => self.fill_quietly(shared, name, index),
        })
    }

    /// The name of an agent's worktree, and its `cwd`.
    fn declared_worktree(&self, agent: &str, at: Span) -> Result<(String, String), Problem> {
        let shown = one_line(agent, 80);
        let mut found = BTreeSet::new();
        for NamedAgent { name, index, layers, .. } in self.agents_named(agent, at)? {
            let cwd = layers.get("cwd", |keys| &keys.cwd);
            let cwd = cwd.map(|(cwd, node)| self.rebase(&self.fill_quietly(cwd, &name, index), node.at));
            found.extend(self.worktree_name(&layers, &name, index).map(|name| (name, cwd.unwrap_or_default())));
        }
        if found.iter().map(|(name, _)| name).collect::<BTreeSet<_>>().len() > 1 {
            return Err(Problem::new(at, format!("`{shown}` has several worktrees"))
                .help(format!("name one copy, such as {shown}-1")));
        }
        found.pop_first().ok_or_else(|| {
            let problem = Problem::new(at, format!("`{shown}` has no worktree, so this stays as it is typed"));
            problem.hint("worktree = true gives it one").into_warning()
        })
    }
}
