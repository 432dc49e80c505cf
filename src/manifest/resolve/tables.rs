//! `[kinds]`, `[layout]`, `[tmux]` and `[watchdog]`.

use super::Resolver;
use super::values::zero_value;
use crate::base::text::one_line;
use crate::manifest::diagnostic::Problem;
use crate::manifest::raw;
use crate::model::kind::KindKeys;
use crate::model::kind::inherit::ADDED_LATER;
use crate::model::team::Watchdog;
use crate::model::team::layout::Grid;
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
                self.report(zero_value(key, node.get_or_self(key).at).hint("leave it out to turn it off"));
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
}
