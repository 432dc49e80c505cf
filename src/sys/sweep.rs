//! Helper panes that other tools opened, chosen by title. The only panes that are closed without being a team's.

use glob::Pattern;

use super::tmux::Tmux;
use super::tmux::script::{Script, tmux};
use crate::base::digest::random_hex;
use crate::base::error::Result;
use crate::base::names::{PaneId, SessionId};
use crate::model::mark;
use crate::model::pane::{Helper, Listing};
use crate::model::tmux_names::title_glob;

/// The pane that this process was started from, if that is on this server.
pub fn own_pane(listing: &Listing) -> Option<PaneId> {
    let (_, server) = Tmux::server_in(&std::env::var_os("TMUX")?)?;
    PaneId::parse(&std::env::var("TMUX_PANE").ok()?).filter(|_| listing.server == Some(server))
}

/// The panes of a session that match, except the caller's own and those of any team.
pub fn helpers(tmux: &Tmux, listing: &Listing, session: SessionId, titles: &[String]) -> Result<Vec<Helper>> {
    let patterns: Vec<Pattern> = titles.iter().filter_map(|title| title_glob(title).ok()).collect();
    let own = own_pane(listing);
    let unowned: Vec<_> = listing
        .panes
        .iter()
        .filter(|pane| pane.session == session && pane.claim.is_none() && Some(pane.id) != own)
        .collect();
    if patterns.is_empty() || unowned.is_empty() {
        return Ok(Vec::new());
    }
    let (separator, mut script) = (format!("|{}|", random_hex::<8>()?), Script::for_server(listing.server));
    script.line(tmux!("list-panes", "-s", "-t", session, "-F", format!("{separator}#{{pane_id}} #{{pane_title}}")));
    let output = tmux.query(&script)?.output;
    let helper = |row: &str| {
        let (id, title) = row.strip_suffix('\n').unwrap_or(row).split_once(' ')?;
        let pane = unowned.iter().find(|pane| Some(pane.id) == PaneId::parse(id))?;
        let helper =
            Helper { pane: pane.id, pid: pane.pid, title: title.to_owned(), mark_text: pane.mark_text.clone() };
        patterns.iter().any(|pattern| pattern.matches(title)).then_some(helper)
    };
    Ok(output.split(&separator).filter_map(helper).collect())
}

/// Closes the panes. One that has closed, been respawned or been adopted since the listing is skipped.
pub fn close<'a>(tmux: &Tmux, server: Option<i32>, helpers: impl Iterator<Item = &'a Helper>) -> Result<()> {
    let mut script = Script::for_server(server);
    for Helper { pane, pid, mark_text, .. } in helpers {
        let facts = [("pane_id", &*pane.to_string()), ("pane_pid", &pid.to_string()), (mark::PANE, mark_text)];
        script.line(tmux!("kill-pane", "-t", pane).only_if(*pane, &facts, None));
    }
    tmux.run(&script).map(drop)
}
