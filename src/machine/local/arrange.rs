//! The tmux commands that give one window its size, the order of its panes, its layout and its label.

use std::collections::HashSet;

use crate::base::names::{AgentName, PaneId, TeamId, WindowId};
use crate::model::mark::{self, Label, Tiled};
use crate::model::pane::Pane;
use crate::model::placement::{Placement, Resize, cramped};
use crate::model::team::layout::Size;
use crate::model::team::shape::Preset;
use crate::model::window_layout::{Arrangement, Frame};
use crate::sys::tmux::layout_string;
use crate::sys::tmux::script::{Line, tmux};

/// Holds the window's `window-size` option during a resize.
const SAVED_OPTION: &str = "@ensemble_window_size";

/// A window as it was last listed.
pub struct ListedWindow<'a> {
    pub id: WindowId,
    pub panes: &'a [Pane],
    /// Panes that are closed before the window is arranged.
    pub doomed: &'a HashSet<PaneId>,
    /// Its frame from before panes came and went, which may have changed the size of a sidebar.
    pub frame: Option<&'a Frame>,
}

/// resize-window sets `window-size` to `manual`, so the option is put back as it was.
pub fn set_size(window: WindowId, size: Size) -> Line {
    let saved = format!("#{{{SAVED_OPTION}}}");
    let put_back = tmux!("set-option", "-wF", "-t", window, "window-size", saved);
    tmux!("set-option", "-wF", "-t", window, SAVED_OPTION, "#{window-size}")
        .then(tmux!("resize-window", "-t", window, "-x", size.width, "-y", size.height))
        .then(tmux!("set-option", "-wu", "-t", window, "window-size"))
        .then(tmux!("if-shell", "-F", "-t", window, format!("#{{!=:#{{window-size}},{saved}}}")).with_command(put_back))
        .then(tmux!("set-option", "-wu", "-t", window, SAVED_OPTION))
}

/// Does nothing if a terminal has attached since the window was observed.
pub fn resize(Resize { window, size, layout, .. }: &Resize, team: &TeamId) -> Line {
    let mut line = set_size(*window, *size);
    if let Some((arrangement, label)) = layout {
        line = line.then(select_layout(*window, arrangement)).then(set_label(*window, label, team));
    }
    line.only_if(window, &[("window_id", &window.to_string()), ("session_attached", "0")], None)
}

/// The frame around some of a window's panes, as they are now.
pub fn frame_around(panes: &[Pane], is_inside: impl Fn(&Pane) -> bool) -> Option<Frame> {
    let inside: HashSet<PaneId> = panes.iter().filter(|pane| is_inside(pane)).map(|pane| pane.id).collect();
    if inside.len() == panes.len() {
        return Some(Frame::whole(panes.first()?.window_size));
    }
    panes.iter().find_map(|pane| pane.window_layout.as_ref())?.frame(&|pane| inside.contains(&pane))
}

/// Tiles the window if that is possible, and names and labels it. `pane_of` knows only this window's panes.
pub fn finish(
    placement: &Placement,
    window: &ListedWindow<'_>,
    pane_of: impl Fn(&AgentName) -> Option<PaneId>,
    team: &TeamId,
) -> Line {
    let mut label = Label { name: placement.name.clone(), stamp: String::new(), tiled: None };
    let mut line = Line::default();
    if placement.tile
        && let Some(first) = window.panes.first()
        && let Some(shape) = placement.shape.keeping(|name| pane_of(name).is_some())
        && let wanted = shape.panes().into_iter().filter_map(&pane_of).collect::<Vec<_>>()
        && let Some(frame) = window.frame_for(&wanted, team)
    {
        let arrangement = frame.arrange(&shape, &wanted, first.window_size);
        label.stamp = if arrangement.is_some() { placement.stamp.clone() } else { cramped(&placement.stamp) };
        let arrangement = arrangement.or(frame.is_whole().then_some(Arrangement::Preset(Preset::Tiled)));
        line = match arrangement {
            Some(arrangement) => {
                window.reorder(&frame.order_with(&wanted)).then(select_layout(window.id, &arrangement))
            }
            None => window.reorder(&window.order_in_place(&wanted)),
        };
        // Swapping panes moves the focus, so it is put back.
        if let Some(active) = window.staying().find(|pane| pane.active) {
            line = line.then(tmux!("select-pane", "-t", active.id));
        }
        label.tiled = Some(Tiled { size: first.window_size, frame });
    }
    let old = window.panes.first().and_then(|pane| Label::parse(&pane.window_mark, window.id, team));
    if placement.window.is_some() && old.is_none_or(|old| old.name != label.name) {
        line = line.then(tmux!("rename-window", "-t", window.id, label.name));
    }
    line.then(set_label(window.id, &label, team))
}

impl ListedWindow<'_> {
    fn staying(&self) -> impl Iterator<Item = &Pane> {
        self.panes.iter().filter(|pane| !self.doomed.contains(&pane.id))
    }

    /// A user's hook may have added a pane since the window was planned for.
    fn frame_for(&self, wanted: &[PaneId], team: &TeamId) -> Option<Frame> {
        let others: Vec<&Pane> = self.staying().filter(|pane| !wanted.contains(&pane.id)).collect();
        if others.iter().any(|pane| pane.claim.as_ref().is_some_and(|claim| claim.team_id == *team)) {
            return None;
        }
        let others: HashSet<PaneId> = others.iter().map(|pane| pane.id).collect();
        let earlier = self.frame.filter(|frame| frame.others().into_iter().collect::<HashSet<_>>() == others);
        earlier.cloned().or_else(|| frame_around(self.panes, |pane| !others.contains(&pane.id)))
    }

    /// The order in which only the wanted panes have changed places.
    fn order_in_place(&self, wanted: &[PaneId]) -> Vec<PaneId> {
        let mut next = wanted.iter().copied();
        self.staying().filter_map(|pane| if wanted.contains(&pane.id) { next.next() } else { Some(pane.id) }).collect()
    }

    fn reorder(&self, wanted: &[PaneId]) -> Line {
        let mut order: Vec<PaneId> = self.staying().map(|pane| pane.id).collect();
        let mut line = Line::default();
        for (index, pane) in wanted.iter().enumerate() {
            if let Some(at) = order.iter().position(|other| other == pane).filter(|&at| at != index) {
                line = line.then(tmux!("swap-pane", "-d", "-s", pane, "-t", order[index]));
                order.swap(at, index);
            }
        }
        line
    }
}

fn select_layout(window: WindowId, arrangement: &Arrangement) -> Line {
    tmux!("select-layout", "-t", window, layout_string(arrangement))
}

fn set_label(window: WindowId, label: &Label, team: &TeamId) -> Line {
    tmux!("set-option", "-w", "-t", window, mark::WINDOW, label.text(window, team))
}
