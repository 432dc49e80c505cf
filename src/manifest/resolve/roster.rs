//! Which agents there are: names, counted copies, and whom they wait for and report to.

use std::collections::HashMap;

use indexmap::IndexMap;

use super::Resolver;
use super::cycles::cycles;
use crate::base::digest::digest_json;
use crate::base::names::AgentName;
use crate::base::text::suggestion;
use crate::manifest::MAX_AGENTS;
use crate::manifest::check::too_many_agents;
use crate::manifest::diagnostic::Problem;
use crate::manifest::tree::{Node, Span};
use crate::model::team::{Agent, Conduct};

/// The names of the team's agents. It is made first, so that any agent can refer to any other.
#[derive(Default)]
pub struct Roster {
    /// Each table under `[agents]`, with its copies.
    pub groups: IndexMap<String, Vec<AgentName>>,
    /// The table that declares each agent.
    pub group_of: HashMap<AgentName, String>,
}

impl Resolver<'_> {
    pub fn roster(&mut self) -> Roster {
        let mut roster = Roster::default();
        let (raw, agents) = (self.raw, self.tree.get_or_self("agents"));
        if raw.agents.is_none() && !self.diagnostics.has_errors() {
            self.report(
                Problem::new(agents.key_at, "the manifest has no `agents`")
                    .hint("add a table such as [agents.lead] with kind = \"claude\""),
            );
        }
        let mut taken: HashMap<String, String> = HashMap::new();
        for (group, keys) in raw.agents.iter().flatten() {
            // A table that overrides one copy declares no agent.
            let Some(indexes) = self.copies.get(group).map(|copies| copies.indexes.clone()) else { continue };
            let node = agents.get_or_self(group);
            if ["all", "user"].contains(&group.to_lowercase().as_str()) {
                self.report(
                    Problem::new(node.key_at, format!("`{group}` is a reserved name"))
                        .hint("commands use `all` and `user` as addresses; choose another"),
                );
                continue;
            }
            let count = indexes.as_ref().map(Vec::len);
            if roster.group_of.len() + count.unwrap_or(1) > MAX_AGENTS {
                let at = node.get("count").map_or(node.key_at, |count| count.at);
                self.report(too_many_agents(at));
                break;
            }
            let copies: Vec<String> = indexes.iter().flatten().map(|index| format!("{group}-{index}")).collect();
            if !std::iter::once(group).chain(&copies).all(|name| self.reserve_name(name, node.key_at, &mut taken)) {
                continue;
            }
            if count == Some(0) {
                self.team.turned_off.insert(group.clone(), digest_json(keys));
            }
            let names = if count.is_some() { &copies[..] } else { std::slice::from_ref(group) };
            let names: Vec<AgentName> = names.iter().filter_map(|name| AgentName::parse(name)).collect();
            roster.group_of.extend(names.iter().map(|name| (name.clone(), group.clone())));
            roster.groups.insert(group.clone(), names);
        }
        roster
    }

    /// Whether the name is valid and not yet taken. `taken` has each name so far under its lowercase form.
    fn reserve_name(&mut self, name: &str, at: Span, taken: &mut HashMap<String, String>) -> bool {
        let problem = match taken.insert(name.to_lowercase(), name.to_owned()) {
            None => return self.check_name("agent", name, at),
            Some(other) if other == name => Problem::new(at, format!("two agents are named `{name}`"))
                .hint("`count` names its copies NAME-1, NAME-2 and so on"),
            Some(other) => Problem::new(at, format!("the names `{other}` and `{name}` differ only in case"))
                .hint("rename one of them"),
        };
        self.report(problem);
        false
    }

    /// The agents that a name in a list stands for. `node` is the list.
    pub fn members(&mut self, roster: &Roster, name: &str, node: &Node) -> Vec<AgentName> {
        if let Some(copies) = roster.groups.get(name) {
            return copies.clone();
        }
        if let Some((name, _)) = roster.group_of.get_key_value(name) {
            return vec![name.clone()];
        }
        // Naming a copy that is turned off or scaled away is allowed, and an agent that was refused is already
        // reported.
        let is_turned_off = self.agents_named(name, node.at).is_ok();
        let are_agents_refused = self.raw.agents.is_none();
        if !is_turned_off
            && !are_agents_refused
            && self.tree.get_or_self("agents").get(name).is_none()
            && !self.diagnostics.is_full()
        {
            let known = roster.groups.iter().flat_map(|(group, copies)| {
                std::iter::once(group.as_str())
                    .chain(copies.iter().map(|copy| &**copy).filter(move |copy| copy != group))
            });
            self.report(Problem::unknown(node.item_or_self(name).at, "agent", name).help(suggestion(name, known)));
        }
        Vec::new()
    }

    /// Checks `after` and `reports_to` across the team.
    pub fn check_links(&mut self) {
        self.check_cycles("after", |conduct| &conduct.after, "none of these could ever start; remove one `after`");
        self.check_cycles(
            "reports_to",
            |conduct| &conduct.reports_to,
            "each report would set off the next; remove one",
        );
        let is_plain = |lead: &&AgentName| self.team.agents.get(*lead).is_some_and(|lead| lead.spec.kind.is_none());
        let bad_recipient = |(name, agent): (&AgentName, &Agent)| {
            let leads = &agent.conduct.reports_to;
            let (cause, hint) = match leads.iter().find(is_plain) {
                Some(lead) => {
                    (format!("`{lead}` is a plain process, and cannot get a report"), "name an agent that has a `kind`")
                }
                None => (
                    format!(
                        "`{}` works for the queue, which would take its answer to a report for its result",
                        leads.iter().find(|lead| self.team.is_in_queue(lead))?
                    ),
                    "name an agent that is no worker or reviewer of the queue",
                ),
            };
            Some(Problem::new(self.place_of(name, "reports_to"), cause).hint(hint))
        };
        for problem in self.team.agents.iter().filter_map(bad_recipient).collect::<Vec<_>>() {
            self.report(problem);
        }
    }

    /// Where the agent gets that key from.
    fn place_of(&self, agent: &str, key: &str) -> Span {
        let node = self.layers_of(agent).and_then(|layers| layers.iter().find_map(|layer| layer.node.get(key)));
        node.unwrap_or(self.tree).at
    }

    fn check_cycles(&mut self, key: &str, links: fn(&Conduct) -> &Vec<AgentName>, hint: &str) {
        let agents = &self.team.agents;
        let linked =
            |agent: &Agent| links(&agent.conduct).iter().filter_map(|name| agents.get_index_of(name)).collect();
        let names =
            |cycle: Vec<usize>| cycle.iter().filter_map(|&at| Some(agents.get_index(at)?.0.to_string())).collect();
        let cycles: Vec<Vec<String>> =
            cycles(&agents.values().map(linked).collect::<Vec<_>>()).into_iter().map(names).collect();
        for cycle in cycles {
            let at = self.place_of(cycle.first().map_or("", String::as_str), key);
            self.report(Problem::new(at, format!("`{key}` forms a cycle: {}", cycle.join(" -> "))).hint(hint));
        }
    }
}
