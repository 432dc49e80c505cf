//! `[kinds]`, `[layout]`, `[tmux]`, `[watchdog]` and `[windows]`.

use std::collections::HashMap;

use super::Resolver;
use super::roster::Roster;
use crate::base::names::{AgentName, WindowName};
use crate::base::text::count;
use crate::manifest::diagnostic::Problem;
use crate::manifest::raw::{self, OneOrMany};
use crate::manifest::tree::Node;
use crate::model::kind::Pattern;
use crate::model::team::layout::{Grid, Window};
use crate::model::team::shape::{Preset, Shape, Strip};
use crate::model::team::spec::{Command, Spec};
use crate::model::team::{Agent, Conduct, Watchdog};

impl Resolver<'_> {
    pub fn kinds(&mut self) {
        for (name, kind) in self.raw.kinds.iter().flatten() {
            let node = self.tree.near("kinds").near(name);
            self.check_name("kind", name, node.key_at);
            kind.patterns().for_each(|(key, pattern)| self.check_pattern(pattern, node.near(key).at));
            for (key, delay) in [("enter_delay", &kind.enter_delay), ("ready_delay", &kind.ready_delay)] {
                delay.iter().for_each(|delay| _ = self.duration(delay, node.near(key).at));
            }
            self.team.kinds.insert(name.clone(), kind.clone());
        }
    }

    pub fn grid(&mut self) {
        let (none, usual) = (raw::Layout::default(), Grid::default());
        let (layout, node, overrides) =
            (self.raw.layout.as_ref().unwrap_or(&none), self.tree.near("layout"), self.inputs.overrides);
        if layout.max_columns == Some(0) {
            self.problem(
                Problem::new(node.near("max_columns").at, "`max_columns` must be at least 1")
                    .hint("leave it out for no limit"),
            );
        }
        let size = layout.size.as_ref().map(|size| size.parse()).transpose();
        self.team.grid = Grid {
            size: size.map_err(|cause: String| self.problem(Problem::new(node.near("size").at, cause))).ok().flatten(),
            min_cols: overrides.min_cols.or(layout.min_cols).unwrap_or(usual.min_cols),
            min_rows: overrides.min_rows.or(layout.min_rows).unwrap_or(usual.min_rows),
            max_columns: overrides.max_columns.or(layout.max_columns),
        };
    }

    pub fn socket(&mut self) {
        self.team.socket = self.raw.tmux.as_ref().and_then(|tmux| tmux.socket.clone());
        if self.team.socket.as_deref().is_some_and(|name| !crate::sys::tmux::is_socket_name(name)) {
            let problem = Problem::new(
                self.tree.near("tmux").near("socket").at,
                "`socket` is a name, as for `tmux -L`, not a path",
            );
            self.problem(problem.hint("use letters, digits, `_`, `-` and `.`"));
        }
    }

    pub fn watchdog(&mut self) {
        let (Some(watchdog), node) = (&self.raw.watchdog, self.tree.near("watchdog")) else { return };
        let mut duration = |key: &str, text: &Option<String>| {
            let duration = self.duration(text.as_ref()?, node.near(key).at)?;
            if duration.is_zero() {
                self.problem(
                    Problem::new(node.near(key).at, format!("`{key}` must be more than 0"))
                        .hint("leave it out to turn it off"),
                );
            }
            Some(duration)
        };
        self.team.watchdog = Watchdog {
            nudge_after: duration("nudge_after", &watchdog.nudge_after),
            max_nudges: watchdog.max_nudges,
            max_duration: duration("max_duration", &watchdog.max_duration),
            deliveries_per_minute: watchdog.deliveries_per_minute,
        };
        if watchdog.deliveries_per_minute == Some(0) {
            self.problem(Problem::new(
                node.near("deliveries_per_minute").at,
                "`deliveries_per_minute` must be at least 1",
            ));
        }
    }

    /// Adds the monitor's pane as a plain process, so that it is made, placed, proven and closed like any other.
    pub fn monitor(&mut self, roster: &mut Roster) -> Option<AgentName> {
        let name = AgentName::parse("monitor")?;
        if self.raw.layout.as_ref()?.monitor != Some(true) {
            // A window may keep its place for it while it is off.
            self.raw.layout.as_ref()?.monitor?;
            roster.groups.entry(name.to_string()).or_default();
            return None;
        } else if roster.groups.keys().any(|group| group.eq_ignore_ascii_case(&name)) {
            let problem = Problem::new(
                self.tree.near("layout").near("monitor").key_at,
                "the monitor's pane is named `monitor`, and so is an agent",
            );
            self.problem(problem.hint("rename the agent"));
            return None;
        }
        let spec =
            Spec { command: Some(Command::Direct(vec!["ensemble".into(), "monitor".into()])), ..Spec::default() };
        let conduct = Conduct { ready: Some(Pattern::new(crate::model::team::MONITOR_READY)), ..Conduct::default() };
        self.team
            .agents
            .insert(name.clone(), Agent { group: None, spec, is_monitor: true, follows: None, brief: None, conduct });
        roster.groups.insert(name.to_string(), vec![name.clone()]);
        Some(name)
    }

    pub fn windows(&mut self, roster: &Roster) {
        let mut placed: HashMap<AgentName, String> = HashMap::new();
        let mut names: HashMap<String, &str> = HashMap::new();
        for (name, keys) in self.raw.windows.iter().flatten() {
            let node = self.tree.near("windows").near(name);
            self.check_name("window", name, node.key_at);
            if let Some(other) = names.insert(name.to_lowercase(), name) {
                self.problem(Problem::new(
                    node.key_at,
                    format!("the names `{other}` and `{name}` differ only in case"),
                ));
            }
            let mut place = |resolver: &mut Self, list: &[String], node: &Node| {
                let mut panes = Vec::new();
                for item in list {
                    for agent in resolver.members(roster, item, node) {
                        match placed.insert(agent.clone(), name.clone()) {
                            Some(other) if !resolver.diagnostics.is_full() => {
                                resolver.problem(Problem::new(
                                    node.item(item).at,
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
                self.problem(problem.hint("spread them over more windows, or raise `size` under [layout]"));
            }
            self.team.windows.extend(WindowName::parse(name).zip(shape).map(|(name, shape)| Window {
                name,
                shape,
                host: None,
            }));
        }
    }

    fn shape(
        &mut self,
        keys: &raw::Window,
        node: &Node,
        place: &mut impl FnMut(&mut Self, &[String], &Node) -> Vec<AgentName>,
    ) -> Option<Shape> {
        for (key, given, needs, there) in [
            ("layout", keys.layout.is_some(), "panes", node.get("panes")),
            ("widths", keys.widths.is_some(), "columns", node.get("columns")),
            ("heights", keys.heights.is_some(), "rows", node.get("rows")),
        ] {
            if given && there.is_none() {
                self.problem(Problem::new(node.near(key).key_at, format!("`{key}` goes with `{needs}`")));
            }
        }
        let mut strips =
            |resolver: &mut Self, strips: &[OneOrMany], key: &str, shares: &Option<Vec<u32>>, shares_key: &str| {
                let shares = shares
                    .as_ref()
                    .filter(|shares| resolver.check_shares(shares, strips.len(), key, node.near(shares_key)));
                let strip = |(index, strip): (usize, &OneOrMany)| Strip {
                    panes: place(resolver, strip.items(), node.near(key)),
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
                Some(Shape::Preset(keys.layout.unwrap_or(Preset::Tiled), place(self, panes, node.near("panes"))))
            }
            _ if self.diagnostics.has_error_in(node) => None,
            _ => {
                self.problem(Problem::new(node.key_at, "a window takes exactly one of `panes`, `columns` and `rows`"));
                None
            }
        }
    }

    fn check_shares(&mut self, shares: &[u32], strips: usize, key: &str, node: &Node) -> bool {
        let sum: u64 = shares.iter().copied().map(u64::from).sum();
        let cause = if shares.len() != strips {
            format!("{} given for {}", count(shares.len(), "size"), count(strips, key.trim_end_matches('s')))
        } else if shares.contains(&0) {
            "a size must be at least 1 percent".to_owned()
        } else if sum > 100 || sum + (strips as u64) <= 100 {
            // Rounding may lose up to one percent for each: 33, 33, 33.
            format!("these sizes add up to {sum} percent, not 100")
        } else {
            return true;
        };
        self.problem(Problem::new(node.at, cause));
        false
    }
}
