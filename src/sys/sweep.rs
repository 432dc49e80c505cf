//! Helper panes that other tools opened, chosen by title. The only panes that are closed without being a team's.

use glob::Pattern;

use super::tmux::Tmux;
use super::tmux::script::{Script, tmux};
use crate::base::digest::random_hex;
use crate::base::error::Result;
use crate::base::names::{PaneId, SessionId};
use crate::base::text::one_line;
use crate::model::mark;
use crate::model::pane::{Helper, Listing};

/// `*` matches any text, `?` one character and `[…]` one of a set.
pub fn pattern(text: &str) -> Result<Pattern, String> {
    let mut chars: Vec<char> = text.chars().collect();
    // To the crate `**` is about folders.
    chars.dedup_by(|a, b| *a == '*' && *b == '*');
    Pattern::new(&String::from_iter(chars))
        .map_err(|error| format!("`{}` is no valid glob: {}", one_line(text, 80), error.msg))
}

/// The pane that this process was started from, if that is on this server.
pub fn own_pane(listing: &Listing) -> Option<PaneId> {
    let (_, server) = Tmux::server_in(&std::env::var_os("TMUX")?)?;
    PaneId::parse(&std::env::var("TMUX_PANE").ok()?).filter(|_| listing.server == Some(server))
}

/// The panes of a session that match, but for the caller's own and any team's.
pub fn helpers(tmux: &Tmux, listing: &Listing, session: SessionId, titles: &[String]) -> Result<Vec<Helper>> {
    let patterns: Vec<Pattern> = titles.iter().filter_map(|title| pattern(title).ok()).collect();
    let own = own_pane(listing);
    let free: Vec<_> = listing
        .panes
        .iter()
        .filter(|pane| pane.session == session && pane.claim.is_none() && Some(pane.id) != own)
        .collect();
    if patterns.is_empty() || free.is_empty() {
        return Ok(Vec::new());
    }
    let (separator, mut script) = (format!("|{}|", random_hex::<8>()?), Script::for_server(listing.server));
    script.line(tmux!("list-panes", "-s", "-t", session, "-F", format!("{separator}#{{pane_id}} #{{pane_title}}")));
    let output = tmux.run(&script)?.output;
    let helper = |row: &str| {
        let (id, title) = row.strip_suffix('\n').unwrap_or(row).split_once(' ')?;
        let pane = free.iter().find(|pane| Some(pane.id) == PaneId::parse(id))?;
        let helper =
            Helper { pane: pane.id, pid: pane.pid, title: title.to_owned(), mark_text: pane.mark_text.clone() };
        patterns.iter().any(|pattern| pattern.matches(title)).then_some(helper)
    };
    Ok(output.split(&separator).filter_map(helper).collect())
}

/// One that has gone, or has been respawned or adopted since, is left.
pub fn close<'a>(tmux: &Tmux, server: Option<i32>, helpers: impl Iterator<Item = &'a Helper>) -> Result<()> {
    let mut script = Script::for_server(server);
    for Helper { pane, pid, mark_text, .. } in helpers {
        let facts = [("pane_id", &*pane.to_string()), ("pane_pid", &pid.to_string()), (mark::PANE, mark_text)];
        script.line(tmux!("kill-pane", "-t", pane).only_if(*pane, &facts, None));
    }
    tmux.run(&script).map(drop)
}
