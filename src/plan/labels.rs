//! Which labels in tmux are out of date. A command turns them on and off, and the supervisor keeps them current.

use std::collections::HashSet;

use super::{Inputs, Plan};
use crate::base::names::{Location, PaneId};
use crate::model::inbox::ItemType;
use crate::model::labels::{FLAG, Labelling, Relabel};
use crate::model::snapshot::{ObservedAgent, ObservedWindow};

pub(super) fn relabels(inputs: &Inputs<'_>, plan: &Plan) -> Vec<(Location, Relabel)> {
    let (snapshot, is_supervisor) = (inputs.snapshot, inputs.intent.is_supervisor());
    let needing = plan.items.iter().filter(|item| item.kind != ItemType::Reply);
    let needing: HashSet<_> = needing.filter_map(|item| item.agent.as_ref()).collect();
    let mut relabels = Vec::new();
    for (location, tmux_state) in snapshot.tmux_states() {
        let panes = || {
            let here = snapshot.all().filter(|observed| observed.host == location);
            here.filter_map(|observed| Some((observed.pane.as_ref()?.id, observed)))
        };
        let own: HashSet<PaneId> = panes().map(|(pane, _)| pane).collect();
        let flagged: HashSet<PaneId> =
            panes().filter(|(_, own)| needing.contains(&own.name)).map(|(pane, _)| pane).collect();
        let doomed: HashSet<PaneId> =
            plan.due_kills().filter(|kill| kill.location == location).filter_map(|kill| kill.pane).collect();
        let wanted = |window: &ObservedWindow| {
            let is_left = window.panes.iter().all(|pane| doomed.contains(pane) || !own.contains(pane));
            match is_left {
                // It closes with its panes.
                true if window.panes.iter().all(|pane| own.contains(pane)) => window.labelling,
                true => Labelling::Off,
                _ if inputs.intent.closing => window.labelling,
                _ if !inputs.team.grid.labels => Labelling::Off,
                _ if !is_supervisor && window.labelling != Labelling::Off => window.labelling,
                _ if is_supervisor && window.panes.iter().any(|pane| flagged.contains(pane)) => Labelling::Flagged,
                _ => Labelling::On,
            }
        };
        let windows = tmux_state.windows.iter().filter(|window| window.label.is_some());
        let windows = windows.filter(|window| wanted(window) != window.labelling);
        relabels.extend(windows.map(|window| (location.clone(), Relabel::Window(window.id, wanted(window)))));
        for (pane, observed) in panes().filter(|_| is_supervisor && inputs.team.grid.labels) {
            let state = state(inputs, observed, flagged.contains(&pane));
            relabels.extend((state != observed.shown_state).then(|| (location.clone(), Relabel::Pane(pane, state))));
        }
    }
    relabels
}

fn state(inputs: &Inputs<'_>, observed: &ObservedAgent, is_flagged: bool) -> String {
    let word = observed.state(inputs.now).word();
    match observed.kind {
        None => String::new(),
        Some(_) if is_flagged => format!("{word} {FLAG}"),
        Some(_) => word.to_owned(),
    }
}
