//! `ports`: which are wanted, and which each agent has. `apply` chooses the numbers.

use std::collections::{BTreeMap, BTreeSet};

use super::Resolver;
use super::references::NamedAgent;
use super::roster::Roster;
use crate::base::text::{one_line, suggestion};
use crate::manifest::diagnostic::Problem;
use crate::manifest::env_file::is_variable_name;
use crate::manifest::tree::Span;

const MAX_PORTS: usize = 4000;

impl<'a> Resolver<'a> {
    /// Gathers the names of the ports, by owner. Agents that share a worktree share their ports.
    pub fn gather_ports(&mut self, roster: &Roster) {
        let mut total = 0;
        for name in roster.groups.values().flatten() {
            let Some(agent) = self.find_agent(name) else { continue };
            let Some((names, node)) = agent.layers.get("ports", |keys| &keys.ports) else { continue };
            for port in names.items() {
                let at = node.item_or_self(port).at;
                if !is_variable_name(port) {
                    let problem = Problem::new(at, format!("`{}` is no valid name for a port", one_line(port, 80)));
                    self.report(problem.hint(r#"name the variable that gets a free port, as in ports = ["PORT"]"#));
                    continue;
                }
                total += usize::from(self.port_names.entry(self.port_owner(&agent)).or_default().insert(port.clone()));
                if total > MAX_PORTS {
                    return self.report(Problem::new(at, "the team is over the limit of 4,000 ports"));
                }
            }
        }
    }

    /// The keys of all the ports that the team needs.
    pub fn wanted_ports(&self) -> BTreeSet<String> {
        self.port_names.iter().flat_map(|(owner, names)| names.iter().map(move |name| key(owner, name))).collect()
    }

    /// Its worktree, else `GROUP#INDEX`. An agent without `count` has the index 1, so adding `count` keeps its ports.
    fn port_owner(&self, NamedAgent { name, group, index, layers }: &NamedAgent<'a>) -> String {
        self.worktree_name(layers, name, *index).unwrap_or_else(|| format!("{group}#{index}"))
    }

    /// Each port of the agent, with its number once it has one.
    pub fn ports_of(&self, agent: &str) -> BTreeMap<String, Option<u16>> {
        if self.port_names.is_empty() {
            return BTreeMap::new();
        }
        let owner =
            self.agents_named(agent, Span::default()).ok().and_then(|found| Some(self.port_owner(found.first()?)));
        let owner = owner.unwrap_or_default();
        let number = |name: &String| (name.clone(), self.inputs.ports.get(&key(&owner, name)).copied());
        self.port_names.get(&owner).into_iter().flatten().map(number).collect()
    }

    /// The number for `{{ agents.AGENT.ports.PORT }}`.
    pub fn declared_port(&self, agent: &str, port: &str, at: Span) -> Result<Option<u16>, Problem> {
        let (shown, ports) = (one_line(agent, 80), self.ports_of(agent));
        // In a team without ports, this may be text that means something else.
        let named = if self.port_names.is_empty() { Vec::new() } else { self.agents_named(agent, at)? };
        let owners: BTreeSet<String> = named.iter().map(|agent| self.port_owner(agent)).collect();
        if ports.is_empty() {
            let problem = Problem::new(at, format!("`{shown}` has no ports, so this stays as it is typed"));
            let help = format!("ports = [\"{}\"] gives it one", one_line(port, 80));
            return Err(problem.help(help).into_warning());
        } else if owners.len() > 1 {
            return Err(Problem::new(at, format!("each copy of `{shown}` has ports of its own"))
                .help(format!("name one copy, such as {shown}-1")));
        }
        ports
            .get(port)
            .copied()
            .ok_or_else(|| Problem::unknown(at, "port", port).help(suggestion(port, ports.keys().map(String::as_str))))
    }
}

fn key(owner: &str, name: &str) -> String {
    format!("{owner}/{name}")
}
