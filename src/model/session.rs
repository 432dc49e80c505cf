//! Which tmux session a team that has none moves into.

use super::mark::is_session_mark;
use super::pane::{Listing, Pane};
use super::snapshot::Session;
use super::team::Team;
use super::team_info::TeamInfo;

/// A session that was the team's, and now holds only other panes: sidebars that outlived `down`, or the shells that a
/// plugin has restored after a reboot. The team adds its windows to it, and so keeps its name.
pub fn vacated_session(info: &TeamInfo, team: &Team, listing: &Listing) -> Option<Session> {
    let name = info.last_session.as_ref().map_or(&*info.name, |last| &last.name);
    let panes: Vec<&Pane> = listing.panes.iter().filter(|pane| pane.session_name == name).collect();
    let first = panes.first().filter(|_| panes.iter().all(|pane| pane.claim.is_none()))?;
    // A plugin restores names, and no marks.
    let is_restored = info.last_session.as_ref().is_some_and(|last| {
        let has_lost_server = last.server.is_some() && last.server != listing.server;
        has_lost_server || panes.iter().any(|pane| team.may_have_window(&pane.window_name))
    });
    (is_restored || is_session_mark(&first.session_mark, first.session)).then(|| Session::of(first))
}
