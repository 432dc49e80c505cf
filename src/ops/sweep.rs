//! `sweep`: closes helper panes in the caller's tmux session.

use crate::base::error::Result;
use crate::model::pane::Helper;
use crate::sys::sweep;
use crate::sys::tmux::Tmux;

/// Outside tmux, or if the caller's server or pane is gone, there is nothing to close.
pub fn sweep(titles: &[String], only_list: bool) -> Result<Vec<Helper>> {
    let Some((socket, _)) = std::env::var_os("TMUX").and_then(|value| Tmux::server_in(&value)) else {
        return Ok(Vec::new());
    };
    let tmux = Tmux::at(socket);
    let listing = tmux.list()?;
    let own = sweep::own_pane(&listing);
    let Some(session) = listing.panes.iter().find(|pane| Some(pane.id) == own).map(|pane| pane.session) else {
        return Ok(Vec::new());
    };
    let helpers = sweep::helpers(&tmux, &listing, session, titles)?;
    sweep::close(&tmux, listing.server, helpers.iter().filter(|_| !only_list))?;
    Ok(helpers)
}
