//! Which agent sits in which window.

use std::collections::{HashMap, HashSet};

use serde::{Deserialize, Serialize};

use super::Team;
use super::shape::{Shape, Strip};
use crate::base::names::{AgentName, Location, WindowName};

pub use super::size::Size;

/// The `[layout]` table: mostly the rules for agents that are in no declared window.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Grid {
    pub size: Option<Size>,
    pub min_cols: u32,
    pub min_rows: u32,
    pub max_columns: Option<u32>,
    /// Borders show names and states, and windows with an item are flagged.
    #[serde(default = "has_labels")]
    pub labels: bool,
}

fn has_labels() -> bool {
    Grid::default().labels
}

impl Default for Grid {
    fn default() -> Self {
        Self { size: None, min_cols: 60, min_rows: 20, max_columns: None, labels: true }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Window {
    pub name: WindowName,
    pub shape: Shape,
    /// Set in a layout. A declared window may have panes on several machines, and then is a window on each.
    #[serde(skip)]
    pub host: Location,
}

impl Window {
    pub fn title(&self) -> String {
        match &self.host {
            Some(host) => format!("{} on {host}", self.name),
            None => self.name.to_string(),
        }
    }
}

impl Grid {
    fn shapes(&self, agents: &[AgentName], size: Size) -> Vec<Shape> {
        // Whatever the minimums say, a pane needs one cell and a border.
        let per_column = if size.height / 2 < self.min_rows || size.height < 3 { 1 } else { 2 };
        let wanted = size.width.checked_div(self.min_cols).unwrap_or(u32::MAX);
        let columns = wanted.min(self.max_columns.unwrap_or(u32::MAX)).min(size.width.div_ceil(2)).max(1);
        let column = |panes: &[AgentName]| Strip { panes: panes.to_vec(), share: 1 };
        let window = |panes: &[AgentName]| Shape::Columns(panes.chunks(per_column).map(column).collect());
        agents.chunks(per_column * columns as usize).map(window).collect()
    }
}

impl Team {
    /// Every window of every machine.
    pub fn layout(&self, size: Size, phase: Option<&str>) -> Vec<Window> {
        let locations = std::iter::once(None).chain(self.hosts_in_use().into_iter().cloned().map(Some));
        locations.flat_map(|location| self.layout_on(&location, size, phase)).collect()
    }

    /// Whether that is the name of a declared window, or of the grid's first.
    pub fn may_have_window(&self, name: &str) -> bool {
        *WindowName::of_grid(1) == *name || self.windows.iter().any(|window| *window.name == *name)
    }

    /// The declared windows, then the grid's. The grid keeps no place for agents of other phases.
    fn layout_on(&self, host: &Location, size: Size, phase: Option<&str>) -> Vec<Window> {
        let is_here = |name: &AgentName| self.location_of(name) == *host;
        let placed: HashSet<&AgentName> = self.windows.iter().flat_map(|window| window.shape.panes()).collect();
        let traces: HashMap<&AgentName, &AgentName> =
            self.agents.iter().filter_map(|(name, agent)| Some((agent.follows.as_ref()?, name))).collect();
        let rest = self
            .agents
            .iter()
            .filter(|(name, agent)| !placed.contains(name) && agent.follows.is_none() && !self.is_dormant(phase, name));
        let rest: Vec<AgentName> =
            rest.filter(|(_, agent)| agent.spec.host == *host).map(|(name, _)| name.clone()).collect();
        let declared: HashSet<&WindowName> = self.windows.iter().map(|window| &window.name).collect();
        let free_names = (1..).map(WindowName::of_grid).filter(|name| !declared.contains(name));
        let own = self.windows.iter().filter_map(|window| Some((window.shape.keeping(is_here)?, window.name.clone())));
        let window = |(shape, name): (Shape, WindowName)| Window {
            name,
            shape: shape.with_followers(|pane| traces.get(pane).copied()),
            host: host.clone(),
        };
        own.chain(self.grid.shapes(&rest, size).into_iter().zip(free_names)).map(window).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn grid(grid: Grid, size: &str, agents: &str) -> Vec<String> {
        let agents: Vec<_> = agents.chars().map(|name| AgentName::parse(&name.to_string()).unwrap()).collect();
        grid.shapes(&agents, size.parse().unwrap()).iter().map(Shape::to_string).collect()
    }

    #[test]
    fn a_small_terminal() {
        let default = Grid::default;
        assert_eq!(grid(default(), "50x30", "ab"), ["a", "b"]);
        assert_eq!(grid(Grid { min_cols: 25, ..default() }, "50x30", "ab"), ["a | b"]);
        assert_eq!(grid(Grid { min_cols: 0, ..default() }, "50x30", "ab"), ["a | b"]);
        assert_eq!(grid(Grid { min_rows: 0, ..default() }, "50x30", "ab"), ["a, b"]);
    }

    #[test]
    fn columns_fill_top_then_bottom_and_overflow() {
        assert_eq!(grid(Grid::default(), "200x50", "abcdefg"), ["a, b | c, d | e, f", "g"]);
        assert_eq!(grid(Grid { max_columns: Some(2), ..Grid::default() }, "200x50", "abcdef"), ["a, b | c, d", "e, f"]);
    }
}
