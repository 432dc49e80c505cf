//! One computer's tmux server, and the processes in its panes.

use std::collections::BTreeMap;

use ensemble::base::names::{PaneId, SessionId, WindowId};
use ensemble::base::time::Time;
use ensemble::model::labels::Labelling;
use ensemble::model::mark::{Claim, Mark};
use ensemble::model::message::Message;
use ensemble::model::pane::{self, Listing};
use ensemble::model::process::{Ending, Family, ProcessId};
use ensemble::model::stop::StopSignal;
use ensemble::model::team::layout::Size;
use ensemble::model::transcript::Entry;

use crate::agent::Agent;
use crate::world::{World, trace};

#[derive(Default)]
pub struct Computer {
    pub server: Option<i32>,
    pub sessions: BTreeMap<SessionId, Session>,
    pub windows: BTreeMap<WindowId, Window>,
    pub panes: BTreeMap<PaneId, Pane>,
    /// By the conversation's id.
    pub transcripts: BTreeMap<String, Vec<Entry>>,
    /// On the host: how many actions it has carried out, since when it has had the team, what its agents have said,
    /// and how much of that has been fetched.
    pub acts: u64,
    pub began: Option<Time>,
    pub messages: Vec<Message<String>>,
    pub fetched: i64,
    last_id: u32,
}

#[derive(Default)]
pub struct Session {
    pub name: String,
    pub mark: String,
    pub info_copy: String,
}

pub struct Window {
    pub session: SessionId,
    pub mark: String,
    pub labelling: Labelling,
    pub panes: Vec<PaneId>,
}

pub struct Pane {
    pub pid: i32,
    pub mark: String,
    pub shown_state: String,
    /// What its start command claims.
    pub claim: Option<Claim>,
    pub opened_by: Option<Claim>,
}

/// A process in a pane, or a child of one.
#[derive(Default)]
pub struct Program {
    pub computer: usize,
    pub born: i64,
    /// The pane's own process.
    pub root: i32,
    /// Its `ENSEMBLE_LAUNCH`. A person's own process has none.
    pub marker: String,
    pub ignores_term: bool,
    /// The call that made its pane has marked that too.
    pub was_marked: bool,
    pub ending: Option<Ending>,
    pub ended_at: Option<i64>,
    pub agent: Option<Agent>,
}

pub fn process_id(pid: i32) -> ProcessId {
    ProcessId { pid, started: pid as u64, boot: 1 }
}

impl Computer {
    fn id(&mut self) -> u32 {
        self.last_id += 1;
        self.last_id
    }

    pub fn add_window(&mut self, session: SessionId) -> WindowId {
        let id = WindowId(self.id());
        self.windows.insert(id, Window { session, mark: String::new(), labelling: Labelling::Off, panes: Vec::new() });
        id
    }

    pub fn add_pane(&mut self, window: WindowId, pid: i32, claim: Option<Claim>) -> PaneId {
        let id = PaneId(self.id());
        self.panes.insert(id, Pane { pid, mark: String::new(), shown_state: String::new(), claim, opened_by: None });
        self.move_pane(id, window);
        id
    }

    pub fn move_pane(&mut self, pane: PaneId, to: WindowId) {
        self.windows.values_mut().for_each(|window| window.panes.retain(|other| *other != pane));
        self.windows.get_mut(&to).unwrap().panes.push(pane);
        self.close_empty();
    }

    /// tmux closes a window with its last pane, a session with its last window, and ends with its last session.
    fn close_empty(&mut self) {
        self.windows.retain(|_, window| !window.panes.is_empty());
        self.sessions.retain(|id, _| self.windows.values().any(|window| window.session == *id));
        self.server.take_if(|_| self.sessions.is_empty());
    }

    pub fn has_session_named(&self, name: &str) -> bool {
        self.sessions.values().any(|session| session.name == name)
    }

    pub fn pane_of(&self, pid: i32) -> Option<PaneId> {
        self.panes.iter().find(|(_, pane)| pane.pid == pid).map(|(&id, _)| id)
    }
}

impl World {
    pub fn add_session(&mut self, computer: usize, name: &str) -> SessionId {
        let pid = self.number() as i32;
        let computer = &mut self.computers[computer];
        computer.server.get_or_insert(pid);
        let id = SessionId(computer.id());
        computer.sessions.insert(id, Session { name: name.to_owned(), ..Session::default() });
        id
    }

    /// Without a `root`, it is a pane's own process.
    pub fn add_program(&mut self, computer: usize, root: Option<i32>, marker: String) -> i32 {
        let pid = self.number() as i32;
        let program = Program { computer, born: self.now, root: root.unwrap_or(pid), marker, ..Program::default() };
        self.programs.insert(pid, program);
        self.note_change();
        pid
    }

    pub fn is_alive(&self, pid: i32) -> bool {
        self.programs.get(&pid).is_some_and(|program| program.ending.is_none())
            || self.computers.iter().any(|computer| computer.server == Some(pid))
    }

    pub fn end_program(&mut self, pid: i32, ending: Ending) {
        if self.is_alive(pid) {
            trace!(self, "{} {ending}", self.describe(pid));
            let program = self.programs.get_mut(&pid).unwrap();
            (program.ending, program.ended_at) = (Some(ending), Some(self.now));
            self.note_change();
        }
    }

    /// Its own process gets a hangup, and that one's children live on.
    pub fn close_pane(&mut self, computer: usize, id: PaneId) {
        let tmux = &mut self.computers[computer];
        let Some(pane) = tmux.panes.remove(&id) else { return };
        tmux.windows.values_mut().for_each(|window| window.panes.retain(|other| *other != id));
        tmux.close_empty();
        self.end_program(pane.pid, Ending::Signal(1));
        self.note_change();
    }

    pub fn respawn_pane(&mut self, computer: usize, id: PaneId, pid: i32, claim: Option<Claim>) {
        let pane = self.computers[computer].panes.get_mut(&id).unwrap();
        let old = std::mem::replace(&mut pane.pid, pid);
        (pane.claim, pane.opened_by) = (claim, None);
        self.end_program(old, Ending::Signal(1));
    }

    pub fn listing(&self, computer: usize) -> Listing {
        let tmux = &self.computers[computer];
        let mut windows: Vec<_> = tmux.windows.iter().collect();
        windows.sort_by_key(|(_, window)| window.session);
        let mut panes = Vec::new();
        for (&window_id, window) in windows {
            for &id in &window.panes {
                let (pane, session) = (&tmux.panes[&id], &tmux.sessions[&window.session]);
                let (mark, ending) = (Mark::parse(&pane.mark, id, pane.pid), self.programs[&pane.pid].ending);
                panes.push(pane::Pane {
                    id,
                    pid: pane.pid,
                    size: Size::default(),
                    active: false,
                    dead: ending.is_some(),
                    status: if let Some(Ending::Status(status)) = ending { Some(status) } else { None },
                    signal: if let Some(Ending::Signal(signal)) = ending { Some(signal.to_string()) } else { None },
                    input_off: false,
                    window: window_id,
                    window_name: String::new(),
                    window_size: Size::default(),
                    window_has_fixed_size: false,
                    window_layout: None,
                    window_mark: window.mark.clone(),
                    window_labelling: window.labelling,
                    shown_state: pane.shown_state.clone(),
                    session: window.session,
                    session_name: session.name.clone(),
                    session_attached: false,
                    session_mark: session.mark.clone(),
                    mark_text: pane.mark.clone(),
                    claim: mark.as_ref().map(|mark| mark.claim.clone()).or(pane.claim.clone()),
                    mark,
                    opened_by: pane.opened_by.clone(),
                });
            }
        }
        Listing { server: tmux.server, panes, ..Listing::default() }
    }

    pub fn list_members(&self, computer: usize, family: &mut Family) {
        let is_member = |&(&pid, program): &(&i32, &Program)| {
            let is_tied = family.root.is_some_and(|root| root.pid == program.root)
                || family.members.contains(&process_id(pid))
                || program.marker.starts_with(&family.marker);
            is_tied && program.computer == computer && program.ending.is_none()
        };
        family.members = self.programs.iter().filter(is_member).map(|(&pid, _)| process_id(pid)).collect();
    }

    pub fn signal(&mut self, computer: usize, family: &mut Family, signal: StopSignal) {
        self.list_members(computer, family);
        for pid in family.members.iter().map(|member| member.pid) {
            trace!(self, "sends {signal:?} to {}", self.describe(pid));
            self.check_effect("send a signal");
            self.check_own(pid, "signals");
            // What an agent has started is in its family.
            for task in 0..self.tasks.len() {
                if self.tasks[task].parent == Some(pid) {
                    self.kill_task(task);
                }
            }
            if signal == StopSignal::Kill || !self.programs[&pid].ignores_term {
                let (delay, number) = (self.delay(30), if signal == StopSignal::Kill { 9 } else { 15 });
                self.after(delay, move |world| world.end_program(pid, Ending::Signal(number)));
            }
        }
    }

    pub fn describe(&self, pid: i32) -> String {
        match self.programs.get(&pid) {
            Some(Program { agent: Some(agent), .. }) => format!("{}({pid})", agent.name),
            Some(program) if program.root != pid => format!("a child of {}", self.describe(program.root)),
            Some(program) if !program.marker.is_empty() => format!("the process of an opened pane({pid})"),
            _ => format!("a person's process({pid})"),
        }
    }
}
