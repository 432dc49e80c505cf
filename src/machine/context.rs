//! One team as a command or the supervisor has it open, and how a team is found by its name.

use std::path::Path;

use super::{Guard, Machine};
use crate::base::error::Result;
use crate::base::names::TeamName;
use crate::base::time::Time;
use crate::model::inbox::{Item, ShownItem};
use crate::model::message::{ENSEMBLE, Manner, MessageKind, NewMessage, USER};
use crate::model::pane::{Listing, Pane};
use crate::model::secrets::Secrets;
use crate::model::snapshot::{Session, Snapshot};
use crate::model::team_info::{HostInfo, LastSession, TeamInfo};
use crate::store::{Ledger, TeamDir, TeamInfoFile};
use crate::sys::tmux::Tmux;

pub struct TeamContext {
    pub machine: &'static dyn Machine,
    pub dir: TeamDir,
    pub info: TeamInfo,
    pub tmux: Tmux,
    pub ledger: Ledger,
    guard: Option<Box<dyn Guard>>,
}

impl TeamContext {
    pub fn new(machine: &'static dyn Machine, dir: TeamDir, info: TeamInfo, tmux: Tmux, ledger: Ledger) -> Self {
        TeamContext { machine, dir, info, tmux, ledger, guard: None }
    }

    /// On the tmux server that `info` names.
    pub fn of_info(machine: &'static dyn Machine, dir: TeamDir, info: TeamInfo, ledger: Ledger) -> Self {
        let tmux = Tmux::at(info.socket.to_path_buf());
        TeamContext::new(machine, dir, info, tmux, ledger)
    }

    /// The team in that folder, if it is up.
    pub fn open(machine: &'static dyn Machine, dir: &TeamDir) -> Result<Option<Self>> {
        let Some(info) = TeamInfo::read(dir)?.filter(|info| info.is_up() && !info.is_on_host()) else {
            return Ok(None);
        };
        Ok(Some(TeamContext::of_info(machine, dir.clone(), info, Ledger::reopen(dir)?)))
    }

    pub fn now(&self) -> Time {
        self.dir.disk.now()
    }

    pub fn list_panes(&self) -> Result<Listing> {
        self.machine.list_panes(&self.tmux, Some(&self.info))
    }

    /// An item with its whole text. It is not for use inside a transaction.
    pub fn show(&self, item: &Item, snapshot: &Snapshot, secrets: &Secrets) -> ShownItem {
        item.show(snapshot, secrets, |id| {
            self.ledger.message(id).ok().flatten().map(|own| own.text).unwrap_or_default()
        })
    }

    /// Puts a line in the feed. With a key, it is stored once.
    pub fn tell_user(&self, key: Option<String>, text: &str) -> Result<()> {
        let new_message = NewMessage {
            from: ENSEMBLE,
            to: USER,
            recipients: &[],
            sort: MessageKind::Notice,
            text,
            key,
            sent_at: None,
            manner: Manner::Plain,
        };
        self.ledger.add_message(&new_message).map(drop)
    }

    /// Follows the team to another tmux server, if an `apply` has moved it.
    pub fn set_info(&mut self, info: TeamInfo) {
        if info.socket != self.info.socket {
            self.tmux = Tmux::at(info.socket.to_path_buf());
        }
        self.info = info;
    }

    /// Notes in `team.json` which server and session hold the team's panes.
    pub fn note_server(&mut self, server: Option<i32>, session: Option<&Session>) -> Result<()> {
        let Some(process) = server.and_then(|pid| self.machine.live_process(pid)) else { return Ok(()) };
        let session = session.map(|session| LastSession { name: session.name.clone(), server });
        if self.info.server != Some(process) || (session.is_some() && self.info.last_session != session) {
            self.info.server = Some(process);
            self.info.last_session = session.or(self.info.last_session.take());
            self.info.socket.0.clone_from(&self.tmux.socket);
            self.info.write(&self.dir)?;
        }
        Ok(())
    }

    /// To be called before anything is stored that will need attention. From here until `hand_over`, a supervisor is
    /// started on every way out: an error, Ctrl-C or a kill.
    pub fn guard(&mut self) {
        if self.guard.is_none() && !self.info.is_on_host() {
            self.guard = self.machine.guard(self);
        }
    }

    /// Wakes the supervisor. If none runs and something is pending, it starts one.
    pub fn hand_over(&mut self, is_pending: bool) -> Result<()> {
        self.summon_supervisor(is_pending)?;
        if let Some(guard) = self.guard.take() {
            guard.release();
        }
        Ok(())
    }

    /// Like `hand_over`, for a caller that goes on.
    pub fn summon_supervisor(&self, is_pending: bool) -> Result<()> {
        self.machine.replace_older_supervisor(self);
        if !self.machine.wake_supervisor(&self.dir) && is_pending && !self.info.is_on_host() {
            self.machine.start_supervisor(self)?;
        }
        Ok(())
    }
}

/// What a search for a team by name found.
pub struct Found {
    /// From `team.json`, else from the panes' marks. It may be that of a team that is down.
    pub info: Option<TeamInfo>,
    pub tmux: Tmux,
    pub listing: Listing,
}

/// A running team stays on the server that it has. Any other is looked for on `socket`, the manifest's.
pub fn find(
    machine: &dyn Machine,
    dir: &TeamDir,
    name: &TeamName,
    manifest: Option<&Path>,
    socket: Option<&str>,
) -> Result<Found> {
    let info = TeamInfo::read(dir)?.map(TeamInfo::refuse_on_host).transpose()?;
    let up = info.as_ref().filter(|info| info.is_up());
    let tmux = machine.tmux_server(socket);
    if let Some(info) = up.filter(|info| *info.socket != tmux.socket) {
        let tmux = Tmux::at(info.socket.to_path_buf());
        let listing = machine.list_panes(&tmux, Some(info))?;
        if listing.has_panes_of(&info.id) {
            return Ok(Found { info: Some(info.clone()), tmux, listing });
        }
    }
    let listing = machine.list_panes(&tmux, up)?;
    if up.is_some_and(|info| listing.has_panes_of(&info.id)) {
        return Ok(Found { info, tmux, listing });
    }
    // Another state folder may run a team of this name from another manifest. That one is not ours to take.
    let manifest = manifest.or(up.map(|info| &*info.manifest));
    let is_ours = |pane: &&Pane| pane.mark.as_ref().is_none_or(|mark| Some(&*mark.manifest) == manifest);
    let mut named: Vec<&Pane> = listing.panes.iter().filter(|pane| pane.team() == Some(name)).collect();
    named.sort_by_key(|pane| pane.mark.is_none());
    let any = if up.is_none() { named.first().copied() } else { None };
    let recovered = match named.iter().copied().find(is_ours).or(any) {
        Some(pane) => {
            let copy = machine.read_info_copy(&tmux, listing.server, pane.session)?;
            recover(&tmux, pane, copy, manifest, dir.disk.now())
        }
        None => None,
    };
    Ok(Found { info: recovered.or(info), tmux, listing })
}

fn recover(tmux: &Tmux, pane: &Pane, copy: Option<TeamInfo>, manifest: Option<&Path>, now: Time) -> Option<TeamInfo> {
    let claim = pane.claim.as_ref()?;
    let manifest = pane.mark.as_ref().map(|mark| &*mark.manifest).or(manifest).unwrap_or(Path::new(""));
    let mut info = TeamInfo::new(claim.team_id.clone(), claim.team.clone(), manifest, &tmux.socket, now);
    info.size = pane.window_size;
    if let Some(copy) = copy.filter(|copy| copy.id == claim.team_id) {
        (info.size, info.began, info.overrides, info.ports) = (copy.size, copy.began, copy.overrides, copy.ports);
        info.hosts = copy.hosts.into_iter().map(|(name, host)| (name, HostInfo { is_used: true, ..host })).collect();
    }
    Some(info)
}
