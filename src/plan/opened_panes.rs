//! Closes the panes that agents have opened, together with their other processes.

use super::Inputs;
use crate::base::names::{LaunchId, Location};
use crate::model::snapshot::{ObservedAgent, OpenedPane};
use crate::model::stop::StopStage;

/// The panes of launches that are being ended, or are over. An agent that has only been asked to exit keeps its panes,
/// and so does one that has crashed, until it is stopped or started again.
pub fn to_close(inputs: &Inputs<'_>) -> Vec<(Location, OpenedPane)> {
    let goes_on = |observed: &ObservedAgent| {
        let record = &observed.history.record;
        let stage = observed.stop().map(|stop| stop.stage());
        matches!(stage, None | Some(StopStage::ExitPasted | StopStage::ExitEntered))
            && (observed.pane.is_some() || !(record.is_retired() || record.is_stopped()))
    };
    let is_kept = |id: &LaunchId| {
        inputs
            .snapshot
            .all()
            .any(|observed| observed.launch().is_some_and(|launch| launch.id == *id) && goes_on(observed))
    };
    let mut closing = Vec::new();
    for (location, tmux_state) in inputs.snapshot.tmux_states() {
        let panes = tmux_state.opened.iter().filter(|opened| !is_kept(&opened.launch));
        closing.extend(panes.map(|opened| (location.clone(), opened.clone())));
    }
    closing
}
