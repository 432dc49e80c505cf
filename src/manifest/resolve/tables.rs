//! `[kinds]`, `[layout]`, `[tmux]`, `[watchdog]` and `[windows]`.

use std::collections::HashMap;

use super::Resolver;
use super::roster::Roster;
use crate::base::names::{AgentName, WindowName};
use crate::base::text::{count, one_line};
use crate::manifest::diagnostic::Problem;
use crate::manifest::raw::{self, OneOrMany};
use crate::manifest::tree::Node;
use crate::model::kind::inherit::ADDED_LATER;
use crate::model::kind::{KindKeys, Pattern};
use crate::model::team::layout::{Grid, Window};
use crate::model::team::shape::{Preset, Shape, Strip};
use crate::model::team::spec::{Command, Spec};
use crate::model::team::{Agent, Conduct, Watchdog};
use crate::model::tmux_names::{is_key_name, is_socket_name};

impl Resolver<'_> {
    pub fn kinds(&mut self) {
        for (name, kind) in self.raw.kinds.iter().flatten() {
            let node = self.tree.get_or_self("kinds").get_or_self(name);
            self.check_name("kind", name, node.key_at);
            for (key, pattern) in kind.patterns() {
                self.check_pattern(pattern, node.get_or_self(key).at);
            }
            for (key, delay) in [
                ("enter_delay", &kind.enter_delay),
                ("enter_retry", &kind.enter_retry),
                ("ready_delay", &kind.ready_delay),
            ] {
                if let Some(delay) = delay {
                    self.duration(delay, node.get_or_self(key).at);
                }
            }
            for (which, keys) in kind.keys.iter().flat_map(KindKeys::all) {
                for key in keys.iter().filter(|key| !is_key_name(key)) {
                    let at = node.get_or_self("keys").get_or_self(which).item_or_self(key).at;
                    let hint = r#"write one character or a name such as "Enter", "Escape", "Down" or "C-c"; a word is a list, such as ["n", "o"]"#;
                    self.report(Problem::new(at, format!("`{}` is no key of tmux", one_line(key, 40))).hint(hint));
                }
            }
            if kind.inherit.is_some() && !ADDED_LATER.contains(&name.as_str()) {
                let cause = format!("`inherit` is only for the kinds {}", ADDED_LATER.join(", "));
                let hint = "remove it: a table with any other built-in kind's name always overrides single keys";
                self.report(Problem::new(node.get_or_self("inherit").key_at, cause).hint(hint));
            }
            self.team.kinds.insert(name.clone(), kind.clone());
        }
    }

    pub fn grid(&mut self) {
        let (empty, default) = (raw::Layout::default(), Grid::default());
        let (layout, node, overrides) =
            (self.raw.layout.as_ref().unwrap_or(&empty), self.tree.get_or_self("layout"), self.inputs.overrides);
        let size = match layout.size.as_deref().map(str::parse).transpose() {
            Ok(size) => size,
            Err(cause) => {
                self.report(Problem::new(node.get_or_self("size").at, cause));
                None
            }
        };
        self.team.grid = Grid {
            size,
            min_cols: overrides.min_cols.or(layout.min_cols).unwrap_or(default.min_cols),
            min_rows: overrides.min_rows.or(layout.min_rows).unwrap_or(default.min_rows),
            max_columns: overrides.max_columns.or(layout.max_columns),
            labels: layout.labels.unwrap_or(default.labels),
        };
    }

    pub fn socket(&mut self) {
        self.team.socket = self.raw.tmux.as_ref().and_then(|tmux| tmux.socket.clone());
        if self.team.socket.as_deref().is_some_and(|name| !is_socket_name(name)) {
            let problem = Problem::new(
                self.tree.get_or_self("tmux").get_or_self("socket").at,
                "`socket` is a name, as for `tmux -L`, not a path",
            );
            self.report(problem.hint("use letters, digits, `_`, `-` and `.`"));
        }
    }

    pub fn watchdog(&mut self) {
        let (Some(watchdog), node) = (&self.raw.watchdog, self.tree.get_or_self("watchdog")) else { return };
        let mut duration = |key: &str, text: &Option<String>| {
            let duration = self.duration(text.as_ref()?, node.get_or_self(key).at)?;
            if duration.is_zero() {
                self.report(
                    Problem::new(node.get_or_self(key).at, format!("`{key}` must be more than 0"))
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
    }

    /// Adds the monitor's pane as a plain process, so that it is started, placed, verified and closed like any other.
    pub fn monitor(&mut self, roster: &mut Roster) -> Option<AgentName> {
        let name = AgentName::parse("monitor")?;
        let is_on = self.raw.layout.as_ref()?.monitor?;
        if !is_on {
            // With `monitor = false`, a window may still list it.
            roster.groups.entry(name.to_string()).or_default();
            return None;
        } else if roster.groups.keys().any(|group| group.eq_ignore_ascii_case(&name)) {
            let problem = Problem::new(
                self.tree.get_or_self("layout").get_or_self("monitor").key_at,
                "the monitor's pane is named `monitor`, and so is an agent",
            );
            self.report(problem.hint("rename the agent"));
            return None;
        }
        let spec =
            Spec { command: Some(Command::Direct(vec!["ensemble".into(), "monitor".into()])), ..Spec::default() };
        let conduct = Conduct { ready: Some(Pattern::new(crate::model::team::MONITOR_READY)), ..Conduct::default() };
        self.team.agents.insert(name.clone(), Agent { is_monitor: true, ..Agent::added(spec, conduct) });
        roster.groups.insert(name.to_string(), vec![name.clone()]);
        Some(name)
    }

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
