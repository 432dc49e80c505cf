//! Where a team lives: its state folder, its card, its ledger and its tmux server.

use std::path::Path;
use std::time::Duration;

use crate::base::error::{Error, Result};
use crate::base::names::{PaneId, TeamId, TeamName};
use crate::base::os_text::decode;
use crate::base::time::Time;
use crate::model::kind::Program;
use crate::model::mark;
use crate::model::pane::{Depth, Listing, Pane};
use crate::model::record::History;
use crate::model::team_info::{HostInfo, TeamInfo};
use crate::store::{Ledger, TeamDir};
use crate::sys::tmux::Tmux;
use crate::sys::tmux::script::{Script, tmux};

pub struct TeamContext {
    pub dir: TeamDir,
    pub info: TeamInfo,
    pub tmux: Tmux,
    pub ledger: Ledger,
}

impl TeamContext {
    /// The panes, with the screens that an observation of these agents is likely to need.
    pub fn list_for<'a>(&self, histories: impl Iterator<Item = &'a History>) -> Result<Listing> {
        let screen = |History { record, .. }: &History| {
            let launch =
                record.launch.as_ref().filter(|launch| launch.ended.is_none() && !record.retired && !record.stopped)?;
            let depth = if Program::named(launch.kind.as_ref()?).is_some() { Depth::InputBox } else { Depth::Screen };
            Some((PaneId(launch.pane?), depth))
        };
        checked(
            &self.tmux,
            self.tmux.list_with_screens(&histories.filter_map(screen).collect::<Vec<_>>())?,
            Some(&self.info),
        )
    }

    /// Notes in the card which server holds the team's panes.
    pub fn note_server(&mut self, server: Option<i32>) -> Result<()> {
        let server = server.filter(|&pid| self.info.server.is_none_or(|known| known.pid != pid || !known.is_alive()));
        let Some(server) = server.and_then(crate::sys::process::inspect) else { return Ok(()) };
        self.info.server = Some(server.id);
        self.info.socket.0.clone_from(&self.tmux.socket);
        self.info.write(&self.dir)
    }
}

/// What a search for a team by name found.
pub struct Found {
    /// The card on disk, else one made from the panes' marks. It may be that of a team that is down.
    pub info: Option<TeamInfo>,
    pub tmux: Tmux,
    pub listing: Listing,
}

/// A running team stays on the server that it has. Any other is looked for on `socket`, the manifest's.
pub fn find(dir: &TeamDir, name: &TeamName, manifest: Option<&Path>, socket: Option<&str>) -> Result<Found> {
    let info = TeamInfo::read(dir)?.map(TeamInfo::refuse_on_host).transpose()?;
    let up = info.as_ref().filter(|info| info.up);
    let tmux = Tmux::wanted(socket);
    if let Some(info) = up.filter(|info| *info.socket != tmux.socket) {
        let tmux = Tmux::at(info.socket.to_path_buf());
        let listing = list(&tmux, Some(info))?;
        if has_panes(&listing, &info.id) {
            return Ok(Found { info: Some(info.clone()), tmux, listing });
        }
    }
    let listing = list(&tmux, up)?;
    if up.is_some_and(|info| has_panes(&listing, &info.id)) {
        return Ok(Found { info, tmux, listing });
    }
    // Another state folder may run a team of this name from another manifest. That one is not ours to take.
    let manifest = manifest.or(up.map(|info| &*info.manifest));
    let is_ours = |pane: &&Pane| pane.mark.as_ref().is_none_or(|mark| Some(&*mark.manifest) == manifest);
    let mut named: Vec<&Pane> = listing.panes.iter().filter(|pane| pane.team() == Some(name)).collect();
    named.sort_by_key(|pane| pane.mark.is_none());
    let recovered = match named.iter().copied().find(is_ours).or(named.first().copied().filter(|_| up.is_none())) {
        Some(pane) => recover(&tmux, &listing, pane, manifest)?,
        None => None,
    };
    Ok(Found { info: recovered.or(info), tmux, listing })
}

pub fn has_panes(listing: &Listing, team: &TeamId) -> bool {
    listing.panes.iter().any(|pane| pane.claim.as_ref().is_some_and(|claim| claim.team_id == *team))
}

pub fn list(tmux: &Tmux, info: Option<&TeamInfo>) -> Result<Listing> {
    checked(tmux, tmux.list()?, info)
}

/// A cleaner of /tmp can remove the socket of a server that still runs. Its agents are then unknown, not absent.
fn checked(tmux: &Tmux, listing: Listing, info: Option<&TeamInfo>) -> Result<Listing> {
    let other = info
        .filter(|info| *info.socket == tmux.socket)
        .and_then(|info| info.server)
        .filter(|server| Some(server.pid) != listing.server);
    let Some(server) = other else { return Ok(listing) };
    // A server that was told to exit closes its socket a moment before it ends.
    for _ in 0..100 {
        if !server.is_alive() {
            return Ok(listing);
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    Err(Error::failed(format!(
        "the team's tmux server (pid {}) still runs, but its socket {} is gone",
        server.pid,
        tmux.socket.display()
    ))
    .hint(format!("`kill -USR1 {}` makes it create the socket again", server.pid)))
}

fn recover(tmux: &Tmux, listing: &Listing, pane: &Pane, manifest: Option<&Path>) -> Result<Option<TeamInfo>> {
    let Some(claim) = &pane.claim else { return Ok(None) };
    let mut script = Script::for_server(listing.server);
    script.line(tmux!("show-options", "-qv", "-t", pane.session, mark::TEAM_INFO));
    let copy = decode(tmux.run(&script)?.output.trim());
    let copy = serde_json::from_slice::<TeamInfo>(copy.as_encoded_bytes()).ok().filter(|copy| copy.id == claim.team_id);
    let manifest = pane.mark.as_ref().map(|mark| &*mark.manifest).or(manifest).unwrap_or(Path::new(""));
    Ok(Some(TeamInfo {
        size: copy.as_ref().map_or(pane.window_size, |copy| copy.size),
        began: copy.as_ref().map_or_else(Time::now, |copy| copy.began),
        hosts: copy
            .iter()
            .flat_map(|copy| copy.hosts.clone())
            .map(|(name, host_info)| (name, HostInfo { is_used: true, ..host_info }))
            .collect(),
        overrides: copy.map(|copy| copy.overrides).unwrap_or_default(),
        ..TeamInfo::new(claim.team_id.clone(), claim.team.clone(), manifest, &tmux.socket)
    }))
}
