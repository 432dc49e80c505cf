//! What each call does on a simulated computer, with the guards that the real one has. `contract` holds the two alike.

use std::collections::BTreeMap;

use ensemble::base::error::{Error, Result};
use ensemble::base::names::{AgentName, PaneId, SessionId, WindowId};
use ensemble::base::os_text::StoredPath;
use ensemble::machine::calls::{Input, Keys, PlacePanes, Placed, SendKeys, SignalProcesses, Started};
use ensemble::model::labels::Relabel;
use ensemble::model::mark::{Label, Mark, session_mark};
use ensemble::model::process::Family;
use ensemble::model::snapshot::{OwnPane, Session};
use ensemble::model::team::Team;
use ensemble::model::team_info::TeamInfo;
use ensemble::store::TeamInfoFile;

use crate::computer::process_id;
use crate::facts::PROGRAM_HOME;
use crate::world::{World, trace};

/// A `place` between its two steps: the panes exist, and have no marks yet.
pub struct HalfPlaced {
    panes: BTreeMap<AgentName, PaneId>,
    homes: Vec<Option<WindowId>>,
    session: Option<SessionId>,
    /// The processes that wait at the gate.
    pub launched: Vec<i32>,
}

impl World {
    /// A call that was meant for an earlier server does nothing.
    fn is_other_server(&self, computer: usize, server: Option<i32>) -> bool {
        server.is_some() && server != self.computers[computer].server
    }

    fn is_still(&self, computer: usize, pane: &OwnPane) -> bool {
        self.computers[computer].panes.get(&pane.id).is_some_and(|now| now.pid == pane.pid)
    }

    fn has_mark(&self, computer: usize, pane: &OwnPane) -> bool {
        self.is_still(computer, pane) && self.computers[computer].panes[&pane.id].mark == pane.mark_text
    }

    fn set_mark(&mut self, computer: usize, id: PaneId, mark: &Mark) {
        let pane = self.computers[computer].panes.get_mut(&id).unwrap();
        pane.mark = mark.text(id, pane.pid);
        let text = pane.mark.clone();
        self.check_effect("set a mark");
        self.check_secret(&text, "a mark");
        self.note_change();
    }

    pub fn mark_session(&mut self, computer: usize, id: Option<SessionId>, info: &TeamInfo) {
        let Some((id, session)) = id.and_then(|id| Some((id, self.computers[computer].sessions.get_mut(&id)?))) else {
            return;
        };
        (session.mark, session.info_copy) = (session_mark(id, &info.id), info.to_json());
        self.check_effect("mark a session");
    }

    pub fn send_keys(&mut self, computer: usize, info: &TeamInfo, call: &SendKeys) -> Result<()> {
        if self.is_other_server(computer, call.server) {
            return Ok(());
        }
        for (pane, mark) in &call.marks {
            if self.has_mark(computer, pane) {
                self.set_mark(computer, pane.id, mark);
                self.mark_session(computer, call.session.filter(|_| pane.mark.is_none()), info);
            }
        }
        for Input { pane, keys, mark } in &call.inputs {
            let is_same = if mark.is_some() { self.has_mark(computer, pane) } else { self.is_still(computer, pane) };
            if !is_same || !self.is_alive(pane.pid) {
                continue;
            }
            if matches!(keys, Keys::Stroke(_, sight) if !self.shows(pane.pid, sight)) {
                continue;
            }
            self.check_effect("type");
            self.check_own(pane.pid, "types into");
            match keys {
                Keys::Paste(text) | Keys::Command(text) => {
                    trace!(self, "pastes {:?} into {}", text.lines().next().unwrap(), self.describe(pane.pid));
                    self.paste(pane.pid, text);
                }
                Keys::Enter | Keys::Submit(_) | Keys::Named(_) => {
                    trace!(self, "presses Enter in {}", self.describe(pane.pid));
                    self.enter(pane.pid);
                }
                Keys::Stroke(stroke, _) => {
                    self.strike(pane.pid, stroke, mark.as_ref().and_then(|mark| mark.keyed.as_ref()))
                }
                Keys::Down | Keys::Clear => {}
            }
            if let Some(mark) = mark {
                self.set_mark(computer, pane.id, mark);
            }
        }
        call.relabels.iter().for_each(|relabel| self.relabel(computer, relabel));
        Ok(())
    }

    fn relabel(&mut self, computer: usize, relabel: &Relabel) {
        self.check_effect("set a label");
        let tmux = &mut self.computers[computer];
        match relabel {
            Relabel::Pane(id, state) => {
                tmux.panes.get_mut(id).into_iter().for_each(|pane| pane.shown_state.clone_from(state))
            }
            Relabel::Window(id, wanted) => {
                tmux.windows.get_mut(id).into_iter().for_each(|window| window.labelling = *wanted)
            }
        }
    }

    pub fn send_signals(&mut self, computer: usize, call: &SignalProcesses) -> Vec<Family> {
        let signal = |(mut family, signal)| {
            self.signal(computer, &mut family, signal);
            family
        };
        call.families.iter().cloned().map(signal).collect()
    }

    /// Respawns, makes and moves panes.
    pub fn make_panes(
        &mut self,
        computer: usize,
        info: &TeamInfo,
        team: &Team,
        call: &PlacePanes,
    ) -> Result<HalfPlaced> {
        if self.is_other_server(computer, call.tmux_state.server) {
            return Err(Error::failed("the tmux server has changed"));
        }
        self.check_effect("place panes");
        let session = call.tmux_state.session.as_ref().map(|session| session.id);
        let panes = call.panes.iter().map(|(name, pane)| (name.clone(), pane.id)).collect();
        let mut half = HalfPlaced { panes, homes: Vec::new(), session, launched: Vec::new() };
        for start in &call.starts {
            if let Some(pane) = call.panes.get(&start.mark.claim.agent).filter(|pane| self.is_still(computer, pane)) {
                self.check_close(pane.pid);
                let pid = self.add_agent(computer, team, start);
                self.respawn_pane(computer, pane.id, pid, Some(start.mark.claim.clone()));
                half.launched.push(pid);
            }
        }
        for placement in &call.placements {
            let mut home = placement.window;
            for name in placement.shape.panes() {
                let tmux = &self.computers[computer];
                let is_ours = |id: &PaneId| tmux.panes.get(id).is_some_and(|pane| pane.claim.is_some());
                let pane = half.panes.get(name).copied().filter(is_ours);
                let start = call.starts.iter().find(|start| start.mark.claim.agent == *name);
                if pane.is_none() && start.is_none() {
                    continue;
                } else if home.is_none() {
                    let session = *half.session.get_or_insert_with(|| {
                        let name = info.session_name(|name| self.computers[computer].has_session_named(name));
                        self.add_session(computer, &name)
                    });
                    let tmux = &mut self.computers[computer];
                    home = tmux.sessions.contains_key(&session).then(|| tmux.add_window(session));
                }
                let Some(window) = home.filter(|home| self.computers[computer].windows.contains_key(home)) else {
                    continue;
                };
                if let Some(pane) = pane {
                    if !self.computers[computer].windows[&window].panes.contains(&pane) {
                        self.computers[computer].move_pane(pane, window);
                    }
                } else if let Some(start) = start {
                    let pid = self.add_agent(computer, team, start);
                    let pane = self.computers[computer].add_pane(window, pid, Some(start.mark.claim.clone()));
                    half.panes.insert(name.clone(), pane);
                    half.launched.push(pid);
                }
            }
            half.homes.push(home);
        }
        self.note_change();
        Ok(half)
    }

    /// Marks the new panes, closes the doomed ones, and puts each window in order.
    pub fn finish_panes(&mut self, computer: usize, info: &TeamInfo, call: &PlacePanes, half: &HalfPlaced) -> Placed {
        let mut placed = Placed::default();
        self.mark_session(computer, half.session, info);
        for mark in call.starts.iter().map(|start| &start.mark) {
            let mut panes = self.computers[computer].panes.iter();
            let made =
                panes.find(|(_, pane)| pane.claim.as_ref() == Some(&mark.claim)).map(|(&id, pane)| (id, pane.pid));
            let started = made.map(|(pane, pid)| {
                self.set_mark(computer, pane, mark);
                self.programs.get_mut(&pid).unwrap().was_marked = true;
                let program_home = Some(StoredPath(PROGRAM_HOME.into()));
                Started { pane, pid, process: self.is_alive(pid).then(|| process_id(pid)), program_home }
            });
            placed.started.push((mark.claim.agent.clone(), started.ok_or("tmux made no pane for it".to_owned())));
        }
        for pane in &call.doomed {
            if self.is_still(computer, pane) {
                trace!(self, "closes the pane of {}", self.describe(pane.pid));
                self.check_close(pane.pid);
                self.close_pane(computer, pane.id);
            }
        }
        let tmux = &mut self.computers[computer];
        for (placement, home) in call.placements.iter().zip(&half.homes) {
            let Some((id, window)) = home.and_then(|id| Some((id, tmux.windows.get_mut(&id)?))) else { continue };
            let wanted = placement.shape.panes().into_iter().filter_map(|name| half.panes.get(name).copied());
            let wanted: Vec<PaneId> = wanted.filter(|pane| window.panes.contains(pane)).collect();
            let mut label = Label { name: placement.name.clone(), stamp: String::new(), tiled: None };
            if placement.tile && wanted.len() == window.panes.len() {
                (window.panes, label.stamp) = (wanted, placement.stamp.clone());
            }
            window.mark = label.text(id, &info.id);
        }
        placed.server = tmux.server;
        placed.session = half
            .session
            .and_then(|id| Some(Session { id, name: tmux.sessions.get(&id)?.name.clone(), attached: false }));
        self.note_change();
        placed
    }
}
