//! `ports`: which are wanted, and which each agent has. `apply` chooses the numbers.

use std::collections::{BTreeMap, BTreeSet};

use super::Resolver;
use super::references::Named;
use super::roster::Roster;
use crate::base::text::{one_line, suggestion};
use crate::manifest::diagnostic::Problem;
use crate::manifest::env_file::is_variable_name;
use crate::manifest::tree::Span;

const MAX_PORTS: usize = 4000;

impl<'a> Resolver<'a> {
    /// Gathers the names that each owner's agents ask for.
    pub fn gather_ports(&mut self, roster: &Roster) {
        let mut total = 0;
        for name in roster.groups.values().flatten() {
            let Some(agent) = self.named(name, Span::default()).ok().and_then(|mut found| found.pop()) else {
                continue;
            };
            let Some((names, node)) = agent.layers.get("ports", |keys| &keys.ports) else { continue };
            for port in names.items() {
                let at = node.item_or_self(port).at;
                if !is_variable_name(port) || port.starts_with(|c: char| c.is_ascii_digit()) {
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

    /// An agent that is not counted has the name of a first copy here, so that adding `count` leaves it its ports.
    fn port_owner(&self, Named { name, group, index, layers }: &Named<'a>) -> String {
        self.worktree_name(layers, name, *index).unwrap_or_else(|| format!("{group}#{index}"))
    }

    /// Each port of the agent, with its number once it has one.
    pub fn ports_of(&self, agent: &str) -> BTreeMap<String, Option<u16>> {
        if self.port_names.is_empty() {
            return BTreeMap::new();
        }
        let owner = self.named(agent, Span::default()).ok().and_then(|found| Some(self.port_owner(found.first()?)));
        let owner = owner.unwrap_or_default();
        let number = |name: &String| (name.clone(), self.inputs.ports.get(&key(&owner, name)).copied());
        self.port_names.get(&owner).into_iter().flatten().map(number).collect()
    }

    /// The number for `{{ agents.AGENT.ports.PORT }}`.
    pub fn declared_port(&self, agent: &str, port: &str, at: Span) -> Result<Option<u16>, Problem> {
        let (shown, ports) = (one_line(agent, 80), self.ports_of(agent));
        // In a team without ports, this may be text that means something else.
        let named = if self.port_names.is_empty() { Vec::new() } else { self.named(agent, at)? };
        let owners: BTreeSet<String> = named.iter().map(|agent| self.port_owner(agent)).collect();
        if ports.is_empty() {
            let problem = Problem::new(at, format!("`{shown}` has no ports, so this stays as it is typed"));
            let help = format!("ports = [\"{}\"] gives it one", one_line(port, 80));
            return Err(Problem { is_warning: true, ..problem.help(help) });
        } else if owners.len() > 1 {
            return Err(Problem::new(at, format!("each copy of `{shown}` has ports of its own"))
                .help(format!("name one copy, such as {shown}-1")));
        }
        ports.get(port).copied().ok_or_else(|| {
            Problem::new(at, format!("unknown port `{}`", one_line(port, 80)))
                .help(suggestion(port, ports.keys().map(String::as_str)))
        })
    }
}

fn key(owner: &str, name: &str) -> String {
    format!("{owner}/{name}")
}
