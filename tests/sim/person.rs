//! A person at the terminal, who types into agents' panes and uses tmux for their own things.

use ensemble::model::process::Ending;

use crate::agent::{Kind, State};
use crate::world::{FAR, HERE, World, trace};

const DRAFT: &str = "my own words";

impl World {
    pub fn person_acts(&mut self) {
        let agents: Vec<i32> = self.agents().map(|(pid, _)| pid).collect();
        let Some(pid) = self.rng.choice(agents) else { return self.open_own_session() };
        let computer = self.programs[&pid].computer;
        let pane = self.computers[computer].pane_of(pid).unwrap();
        match self.rng.u8(..12) {
            0..=3 => self.person_types(pid),
            4 | 5 => self.end_program(pid, Ending::Signal(9)),
            6 => {
                trace!(self, "a person closes the pane of {}", self.describe(pid));
                self.close_pane(computer, pane);
            }
            7 => {
                trace!(self, "a person respawns the pane of {}", self.describe(pid));
                let own = self.add_program(computer, None, String::new());
                self.respawn_pane(computer, pane, own, None);
            }
            8 => {
                trace!(self, "a person splits the pane of {}", self.describe(pid));
                let own = self.add_program(computer, None, String::new());
                let tmux = &mut self.computers[computer];
                let window = *tmux.windows.iter().find(|(_, window)| window.panes.contains(&pane)).unwrap().0;
                tmux.add_pane(window, own, None);
            }
            9 => self.open_own_session(),
            _ => self.person_finishes(pid),
        }
    }

    /// It has the name that the team would like.
    fn open_own_session(&mut self) {
        let computer = self.pick(&[HERE, HERE, FAR]);
        if !self.computers[computer].has_session_named("app") {
            trace!(self, "a person opens a session on computer {computer}");
            let (session, pid) = (self.add_session(computer, "app"), self.add_program(computer, None, String::new()));
            let window = self.computers[computer].add_window(session);
            self.computers[computer].add_pane(window, pid, None);
        }
    }

    pub fn person_may_interfere(&mut self, pid: i32) {
        if self.one_in(self.odds.person) {
            let delay = self.delay(20);
            self.after(delay, move |world| world.person_types(pid));
        }
    }

    /// Before ensemble has seen an agent ready, it cannot tell a draft from a program that is loading.
    fn person_types(&mut self, pid: i32) {
        let is_known = self.is_known_as_ready(pid);
        let Some(agent) = self.agent(pid).filter(|agent| agent.kind != Kind::Plain && agent.state == State::Idle)
        else {
            return;
        };
        if is_known {
            agent.input.push_str(DRAFT);
            (agent.has_draft, agent.is_typed_after_paste, agent.is_shared) = (true, true, true);
            trace!(self, "a person types into {}", self.describe(pid));
            self.note_change();
            let delay = self.delay(10_000);
            self.after(delay, move |world| world.person_finishes(pid));
        }
    }

    fn is_known_as_ready(&self, pid: i32) -> bool {
        let launch = self.programs[&pid].marker.rsplit('/').next();
        let sql = "SELECT 1 FROM agents WHERE record ->> '$.launch.id' = ? AND record ->> '$.launch.ready_at'";
        self.files.ledger().is_some_and(|db| db.query_row(sql, [launch], |_| Ok(())).is_ok())
    }

    /// Answers a dialog, and submits or clears a draft.
    pub fn person_finishes(&mut self, pid: i32) {
        let submits = self.rng.bool();
        match self.agent(pid) {
            Some(agent) if matches!(agent.state, State::Dialog { .. }) || (agent.has_draft && submits) => {
                trace!(self, "a person presses Enter in {}", self.describe(pid));
                self.enter(pid);
            }
            Some(agent) if agent.has_draft => self.person_clears(pid),
            _ => {}
        }
    }

    fn person_clears(&mut self, pid: i32) {
        trace!(self, "a person clears the input box of {}", self.describe(pid));
        if let Some(agent) = self.agent(pid) {
            agent.clear_input();
        }
        self.note_change();
    }

    /// Deals with all that waits for a person. Returns whether there was anything.
    pub fn person_tidies_up(&mut self) -> bool {
        let is_waiting = |state: State, input: &str| matches!(state, State::Dialog { .. }) || !input.is_empty();
        let waiting: Vec<(i32, State)> = self
            .agents()
            .filter(|(_, agent)| is_waiting(agent.state, &agent.input))
            .map(|(pid, agent)| (pid, agent.state))
            .collect();
        for &(pid, state) in &waiting {
            if matches!(state, State::Dialog { .. }) { self.person_finishes(pid) } else { self.person_clears(pid) }
        }
        !waiting.is_empty()
    }
}
