//! `[windows]`: which agents each holds, and in what shape.

use std::collections::HashMap;

use super::Resolver;
use super::roster::Roster;
use crate::base::names::{AgentName, WindowName};
use crate::base::text::count;
use crate::manifest::diagnostic::Problem;
use crate::manifest::raw::{self, OneOrMany};
use crate::manifest::tree::Node;
use crate::model::team::layout::Window;
use crate::model::team::shape::{Preset, Shape, Strip};

impl Resolver<'_> {
    pub fn windows(&mut self, roster: &Roster) {
        let mut placed: HashMap<AgentName, String> = HashMap::new();
        let mut names: HashMap<String, &str> = HashMap::new();
        for (name, keys) in self.raw.windows.iter().flatten() {
            let node = self.tree.get_or_self("windows").get_or_self(name);
            self.check_name("window", name, node.key_at);
            if let Some(other) = names.insert(name.to_lowercase(), name) {
                self.report(Problem::new(node.key_at, format!("the names `{other}` and `{name}` differ only in case")));
            }
            let mut place = |resolver: &mut Self, list: &[String], node: &Node| {
                let mut panes = Vec::new();
                for item in list {
                    for agent in resolver.members(roster, item, node) {
                        match placed.insert(agent.clone(), name.clone()) {
                            Some(other) if !resolver.diagnostics.is_full() => {
                                resolver.report(Problem::new(
                                    node.item_or_self(item).at,
                                    format!("`{agent}` is already in window `{other}`"),
                                ));
                            }
                            Some(_) => {}
                            None => panes.push(agent),
                        }
                    }
                }
                panes
            };
            let shape = self.shape(keys, node, &mut place).and_then(|shape| shape.keeping(|_| true));
            let size = self.team.grid.size.unwrap_or_default();
            if shape.as_ref().is_some_and(|shape| shape.tiling(size).is_none()) {
                let problem = Problem::new(node.key_at, format!("the panes of window `{name}` do not fit in {size}"));
                self.report(problem.hint("spread them over more windows, or raise `size` under [layout]"));
            }
            if let (Some(name), Some(shape)) = (WindowName::parse(name), shape) {
                self.team.windows.push(Window { name, shape, host: None });
            }
        }
    }

    /// `place` turns a list of names into agents, and records which window has them.
    fn shape(
        &mut self,
        keys: &raw::Window,
        node: &Node,
        place: &mut impl FnMut(&mut Self, &[String], &Node) -> Vec<AgentName>,
    ) -> Option<Shape> {
        for (key, given, needs, needed) in [
            ("layout", keys.layout.is_some(), "panes", node.get("panes")),
            ("widths", keys.widths.is_some(), "columns", node.get("columns")),
            ("heights", keys.heights.is_some(), "rows", node.get("rows")),
        ] {
            if given && needed.is_none() {
                self.report(Problem::new(node.get_or_self(key).key_at, format!("`{key}` goes with `{needs}`")));
            }
        }
        let mut strips =
            |resolver: &mut Self, strips: &[OneOrMany], key: &str, shares: &Option<Vec<u32>>, shares_key: &str| {
                let shares = match shares {
                    Some(shares) if resolver.check_shares(shares, strips.len(), key, node.get_or_self(shares_key)) => {
                        Some(shares)
                    }
                    _ => None,
                };
                let strip = |(index, strip): (usize, &OneOrMany)| Strip {
                    panes: place(resolver, strip.items(), node.get_or_self(key)),
                    share: shares.and_then(|shares| shares.get(index)).copied().unwrap_or(1),
                };
                strips.iter().enumerate().map(strip).collect()
            };
        match (&keys.panes, &keys.columns, &keys.rows) {
            (None, Some(columns), None) => {
                Some(Shape::Columns(strips(self, columns, "columns", &keys.widths, "widths")))
            }
            (None, None, Some(rows)) => Some(Shape::Rows(strips(self, rows, "rows", &keys.heights, "heights"))),
            (Some(panes), None, None) => {
                Some(Shape::Preset(keys.layout.unwrap_or(Preset::Tiled), place(self, panes, node.get_or_self("panes"))))
            }
            _ if self.diagnostics.has_error_in(node) => None,
            _ => {
                self.report(Problem::new(node.key_at, "a window takes exactly one of `panes`, `columns` and `rows`"));
                None
            }
        }
    }

    /// Whether `widths` or `heights` has one percentage for each column or row, and they add up.
    fn check_shares(&mut self, shares: &[u32], strips: usize, key: &str, node: &Node) -> bool {
        let sum: u64 = shares.iter().copied().map(u64::from).sum();
        let cause = if shares.len() != strips {
            format!("{} given for {}", count(shares.len(), "size"), count(strips, key.trim_end_matches('s')))
        } else if sum > 100 || sum + (strips as u64) <= 100 {
            // Rounding may lose up to one percent for each: 33, 33, 33.
            format!("these sizes add up to {sum} percent, not 100")
        } else {
            return true;
        };
        self.report(Problem::new(node.at, cause));
        false
    }
}
