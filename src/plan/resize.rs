//! Gives windows their size back. tmux leaves a window at the size of the last terminal that showed it.

use super::Inputs;
use crate::base::names::{AgentName, Location, PaneId};
use crate::model::mark::{Label, Tiled};
use crate::model::placement::{Resize, cramped, stamp};
use crate::model::snapshot::ObservedWindow;
use crate::model::team::layout::Window;
use crate::model::window_layout::{Arrangement, Cell, Frame};

/// Every pass does this, the supervisor's too, since an agent may be unable to draw its input box until then.
pub fn resizes(inputs: &Inputs<'_>, layout: &[Window]) -> Vec<Resize> {
    if inputs.intent.closing {
        return Vec::new();
    }
    let (size, mut resizes) = (inputs.size(), Vec::new());
    for (location, tmux_state) in inputs.snapshot.tmux_states() {
        for window in &tmux_state.windows {
            if window.in_session
                && window.is_shrunk_from(size)
                && !window.is_attached
                && let Some(label) = &window.label
            {
                let layout = retile(inputs, layout, &location, window, label);
                let (location, name) = (location.clone(), label.name.clone());
                resizes.push(Resize { location, name, window: window.id, from: window.size, size, layout });
            }
        }
    }
    resizes
}

/// The layout to set once the window has grown, if growing does not bring its proportions back. That keeps a user's
/// own resizing where it can be kept. No pane is moved for this, so a window that has drifted only grows.
fn retile(
    inputs: &Inputs<'_>,
    layout: &[Window],
    location: &Location,
    window: &ObservedWindow,
    label: &Label,
) -> Option<(Arrangement, Label)> {
    let size = inputs.size();
    let was_tiled_at_size = label.tiled.as_ref().is_some_and(|tiled| tiled.size == size);
    if was_tiled_at_size && !window.layout.as_ref().is_some_and(Cell::has_crushed_pane) {
        return None;
    }
    let pane_of = |name: &AgentName| {
        let observed = inputs.observed.get(name).filter(|observed| observed.host == *location)?;
        observed.pane.as_ref().map(|pane| pane.id)
    };
    let declared = layout.iter().find(|declared| declared.name == label.name && declared.host == *location)?;
    let shape = declared.shape.keeping(|name| pane_of(name).is_some())?;
    let panes: Vec<PaneId> = shape.panes().into_iter().filter_map(pane_of).collect();
    let stamp = stamp(&shape, size);
    let saved = label.tiled.as_ref().map(|tiled| tiled.frame.clone());
    let frame = saved.into_iter().chain([Frame::whole(size)]).find(|frame| frame.order_with(&panes) == window.panes)?;
    if label.stamp != stamp && label.stamp != cramped(&stamp) {
        return None;
    }
    let arrangement = frame.arrange(&shape, &panes, size)?;
    Some((arrangement, Label { name: label.name.clone(), stamp, tiled: Some(Tiled { size, frame }) }))
}

#[cfg(test)]
mod tests {
    use super::super::{Intent, ideal, plan};
    use super::*;
    use crate::base::time::Time;

    /// What the supervisor does about a window of two columns that a terminal has left like this.
    fn outcome(layout: &str, change: impl Fn(&mut ObservedWindow)) -> &'static str {
        let team =
            crate::testing::team("[agents]\na.command = 'a'\nb.command = 'b'\n[windows.w]\ncolumns = ['a', 'b']");
        let mut snapshot = ideal::snapshot(team.clone());
        let window = &mut snapshot.here.windows[0];
        window.size = layout.split(',').next().unwrap().parse().unwrap();
        window.layout = Cell::of_layout(&format!("0000,{layout}"));
        change(window);
        match &plan(&team, &snapshot, Time(0), &Intent::supervisor()).resizes[..] {
            [] => "nothing",
            [Resize { layout: None, .. }] => "grows",
            _ => "grows and is tiled",
        }
    }

    #[test]
    fn a_shrunk_window_grows_and_is_tiled_only_if_its_proportions_are_lost() {
        const CRUSHED: &str = "40x9,0,0{38x9,0,0,0,1x9,39,0,1}";
        const SMALLER: &str = "180x45,0,0{30x45,0,0,0,149x45,31,0,1}";
        assert_eq!(outcome(CRUSHED, |_| {}), "grows and is tiled");
        assert_eq!(outcome(SMALLER, |_| {}), "grows");
        assert_eq!(outcome("300x60,0,0{30x60,0,0,0,269x60,31,0,1}", |_| {}), "nothing");
        assert_eq!(outcome(CRUSHED, |window| window.is_attached = true), "nothing");
        assert_eq!(outcome(CRUSHED, |window| window.has_fixed_size = true), "nothing");
        assert_eq!(outcome(CRUSHED, |window| window.in_session = false), "nothing");
        assert_eq!(outcome(CRUSHED, |window| window.panes.reverse()), "grows");
        assert_eq!(outcome(CRUSHED, |window| window.panes.push(PaneId(9))), "grows");
        let tiled_while_small = |window: &mut ObservedWindow| {
            window.label.as_mut().unwrap().tiled.as_mut().unwrap().size = window.size;
        };
        assert_eq!(outcome(SMALLER, tiled_while_small), "grows and is tiled");
    }
}
