//! Which copies each agent has, by its `count` and by `scale`, and which tables override one copy.

use super::Resolver;
use super::layers::Layers;
use super::text::Scope;
use crate::base::names::split_copy;
use crate::base::template;
use crate::base::text::{count, one_line};
use crate::manifest::MAX_AGENTS;
use crate::manifest::check::too_many_agents;
use crate::manifest::diagnostic::Problem;
use crate::manifest::raw::{self, Count};
use crate::manifest::tree::Node;

/// The copies of one table under `[agents]`.
#[derive(Clone, Default)]
pub struct Copies {
    /// What its `count` says.
    declared: Option<u32>,
    /// The numbers of its copies. `None` for an agent that is not counted.
    pub indexes: Option<Vec<u32>>,
    /// It has a variable or a `scale` for its count, so the manifest may name a copy that is not there now.
    pub is_variable: bool,
}

/// Whether the agent's `count` comes from that variable.
pub fn is_counted_by(raw: &raw::Manifest, tree: &Node, agent: &str, variable: &str) -> bool {
    let count = Layers::of(raw, tree, &[agent]).and_then(|layers| layers.get("count", |keys| &keys.count));
    let Some((Count::Template(text), _)) = count else { return false };
    template::placeholders(text).any(|(_, name)| name.strip_prefix("vars.") == Some(variable))
}

impl<'a> Resolver<'a> {
    /// The tables of an agent that is not counted, of a group as a whole, or of the copy with that index.
    pub fn layers(&self, group: &str, index: Option<u32>) -> Option<Layers<'a>> {
        let copy = index.map(|index| format!("{group}-{index}")).filter(|copy| self.copy_tables.contains(copy));
        Layers::of(self.raw, self.tree, &copy.as_deref().into_iter().chain([group]).collect::<Vec<_>>())
    }

    /// Sorts the tables under `[agents]` into groups, with their copies, and overrides of one copy.
    pub fn count_copies(&mut self) {
        let mut names: Vec<&'a String> = self.raw.agents.iter().flatten().map(|(name, _)| name).collect();
        // A group comes before its copies.
        names.sort_by_key(|name| name.len());
        for name in &names {
            let Some(layers) = self.layers(name, None) else { continue };
            if self.overrides_a_copy(name, &layers) {
                self.copy_tables.insert((*name).clone());
            } else {
                let copies = self.copies_of(name, &layers);
                self.copies.insert((*name).clone(), copies);
            }
        }
        // A plain process that runs beside each copy of a scaled group gets the same copies.
        for name in names.into_iter().filter(|name| !self.inputs.overrides.scale.contains_key(*name)) {
            let mut scaled = self.inputs.overrides.scale.keys();
            if let Some(copies) = scaled.find(|group| self.scales_with(name, group)).and_then(|it| self.copies.get(it))
            {
                self.copies.insert(name.clone(), copies.clone());
            }
        }
    }

    fn copies_of(&mut self, name: &str, layers: &Layers<'a>) -> Copies {
        let count = layers.get("count", |keys| &keys.count);
        let declared = count.map(|(count, node)| match count {
            Count::Number(number) => *number,
            Count::Template(text) if self.check_count(count, node) => self.count_in(text, node).unwrap_or(1),
            Count::Template(_) => 1,
        });
        let scaled = self.inputs.overrides.scale.get(name);
        // One over the limit is enough for the roster to report.
        let first = |count: u32| (1..=count).take(MAX_AGENTS + 1).collect();
        Copies {
            declared,
            indexes: scaled.map(|indexes| indexes.iter().copied().collect()).or_else(|| declared.map(first)),
            is_variable: scaled.is_some() || matches!(count, Some((Count::Template(_), _))),
        }
    }

    /// Whether it is a number within the limit, or has a placeholder.
    pub fn check_count(&mut self, count: &Count, node: &Node) -> bool {
        let problem = match count {
            Count::Number(number) if *number as usize > MAX_AGENTS => too_many_agents(node.at),
            Count::Template(text) if !text.is_empty() && template::placeholders(text).next().is_none() => {
                let is_number = text.trim().parse::<i64>().is_ok();
                let hint = if is_number { "remove the quotes" } else { r#"for a variable, write "{{ vars.NAME }}""# };
                Problem::new(node.at, "`count` must be a whole number, not text").hint(hint)
            }
            _ => return true,
        };
        self.report(problem);
        false
    }

    fn count_in(&mut self, text: &str, node: &Node) -> Option<u32> {
        let filled = self.expand(text, node.at, Scope::default());
        let number = filled.trim().parse().ok();
        // An unknown variable has been reported as that.
        if number.is_none() && !(filled.contains("vars.") && self.diagnostics.has_errors()) {
            let problem = Problem::new(node.at, format!("`count` comes to `{}`", one_line(&filled, 40)));
            self.report(problem.hint("give the variable a whole number, 0 or more"));
        }
        number
    }

    /// Whether the table is named after a copy, and so is no agent of its own.
    fn overrides_a_copy(&mut self, name: &str, layers: &Layers<'a>) -> bool {
        let Some((group, index)) = split_copy(name) else { return false };
        let Some(declared) = self.copies.get(group).and_then(|copies| copies.declared) else { return false };
        let Some(of_group) = self.layers(group, None) else { return false };
        let node = layers.own_node();
        let is_fixed = matches!(of_group.get("count", |keys| &keys.count), Some((Count::Number(_), _)));
        if index > declared && is_fixed {
            // Manifests of earlier releases use such a table for an agent of its own, so a complete one still is that.
            let stands_alone = layers.mentions("kind") + layers.mentions("command") > 0
                && layers.mentions("role") + of_group.mentions("role") == 0;
            let effect = if stands_alone { "is an agent of its own" } else { "has no effect until it is scaled up" };
            if declared > 0 || stands_alone {
                let cause = format!("`{group}` has {}, so this table {effect}", count(declared as usize, "agent"));
                let hint = "with a `count` from a variable, such a table always overrides one copy";
                self.report(Problem::new(node.key_at, cause).hint(hint).into_warning());
            }
            if stands_alone {
                return false;
            }
        }
        if let Some(own) = node.get("count") {
            let problem = Problem::new(own.key_at, format!("`{name}` is one copy of `{group}`, and has no `count`"));
            self.report(problem.help(format!("set it under [agents.{group}], or give this agent another name")));
        }
        true
    }

    /// Whether `name` is a plain process with a copy in the worktree of each copy of `group`. Then it scales with that.
    fn scales_with(&self, name: &str, group: &str) -> bool {
        let declared = |name: &str| self.copies.get(name)?.declared;
        let worktrees = |name: &str| {
            let layers = self.layers(name, None)?;
            let [first, second] = [1, 2].map(|index| self.worktree_name(&layers, &format!("{name}-{index}"), index));
            first.zip(second).filter(|(first, second)| first != second)
        };
        declared(name).is_some_and(|count| declared(group) == Some(count))
            && self.layers(name, None).is_some_and(|layers| layers.kind().is_none())
            && worktrees(name).is_some_and(|own| worktrees(group) == Some(own))
    }
}
