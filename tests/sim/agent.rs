//! A simulated agent program: its screen, its transcript, and what it does with keys.

use ensemble::base::names::AgentName;
use ensemble::machine::calls::StartAgent;
use ensemble::model::process::Ending;
use ensemble::model::team::Team;
use ensemble::model::transcript::{Entry, Event};

use crate::manifest::{BROKEN, SECRET};
use crate::world::{World, trace};

/// What ensemble can tell of an agent.
#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Kind {
    /// A process with no kind.
    Plain,
    /// It has regexes for its states, and none for its input box.
    Bot,
    /// Its input box can be read too.
    Boxed,
    /// It also has a transcript, and says what it is doing.
    Claude,
}

#[derive(Clone, Copy, PartialEq, Debug)]
pub enum State {
    /// The launcher has yet to become the program.
    Launching,
    Loading,
    Idle,
    Working,
    Dialog {
        is_in_turn: bool,
    },
}

#[derive(Clone)]
pub struct Agent {
    /// As it was launched. `count` may rename it later.
    pub name: AgentName,
    pub kind: Kind,
    pub args: Vec<String>,
    pub worktree: Option<String>,
    pub conversation: String,
    pub state: State,
    /// A number for its newest dialog, and the command that this is about.
    pub dialog: (u64, &'static str),
    pub input: String,
    /// A person has typed some of `input`, and has done so after ensemble's last paste.
    pub has_draft: bool,
    pub is_typed_after_paste: bool,
    /// A person has submitted a prompt of their own to it.
    pub is_shared: bool,
    /// It has said `done` in this turn, or in any.
    pub is_winding_up: bool,
    pub has_said_done: bool,
    pub turns: u32,
    /// It ignores this many more Enters.
    pub deafness: u32,
    /// It takes prompts and shows no sign of that.
    is_mute: bool,
    ignores_exit: bool,
}

impl Agent {
    pub fn screen(&self, ending: Option<Ending>) -> String {
        let receipt = if self.turns == 0 || self.is_mute { String::new() } else { format!("GOT {}\n", self.turns) };
        let input = &self.input;
        let rest = match (self.state, self.kind) {
            _ if ending == Some(Ending::Status(1)) => format!("the key {SECRET} was refused"),
            (State::Launching | State::Loading, _) | (_, Kind::Plain) => "loading".to_owned(),
            (State::Dialog { .. }, _) => format!("Run {}\nAllow this?", self.dialog.1),
            (State::Working, Kind::Bot) => "thinking".to_owned(),
            (State::Working, _) => format!("BOX<{input}>END\nthinking"),
            (State::Idle, Kind::Bot) => format!("READY> {input}"),
            (State::Idle, _) => format!("BOX<{input}>END"),
        };
        format!("{receipt}{rest}").trim_end().to_owned()
    }

    pub fn clear_input(&mut self) {
        (self.input, self.has_draft, self.is_typed_after_paste) = (String::new(), false, false);
    }
}

impl World {
    /// The agent in that process, while it lives.
    pub fn agent(&mut self, pid: i32) -> Option<&mut Agent> {
        self.programs.get_mut(&pid).filter(|program| program.ending.is_none())?.agent.as_mut()
    }

    pub fn agents(&self) -> impl Iterator<Item = (i32, &Agent)> {
        let living = self.programs.iter().filter(|(_, program)| program.ending.is_none());
        living.filter_map(|(&pid, program)| Some((pid, program.agent.as_ref()?)))
    }

    fn has_habit(&mut self) -> bool {
        self.one_in(self.odds.habit)
    }

    /// Makes its process, which waits until `start_agent`.
    pub fn add_agent(&mut self, computer: usize, team: &Team, start: &StartAgent) -> i32 {
        let claim = &start.mark.claim;
        let spec = &team.agents[&claim.agent].spec;
        let kind = match spec.kind.as_deref() {
            None => Kind::Plain,
            Some("bot") => Kind::Bot,
            Some("boxed") => Kind::Boxed,
            Some(_) => Kind::Claude,
        };
        let pid = self.add_program(computer, None, format!("{}/{}", claim.team_id, claim.launch));
        let agent = Agent {
            name: claim.agent.clone(),
            kind,
            args: spec.args.clone(),
            worktree: spec.worktree.clone(),
            conversation: if start.conversation.is_empty() { pid.to_string() } else { start.conversation.clone() },
            state: State::Launching,
            dialog: (0, "trust"),
            input: String::new(),
            has_draft: false,
            is_typed_after_paste: false,
            is_shared: false,
            is_winding_up: false,
            has_said_done: false,
            turns: 0,
            deafness: if self.has_habit() { self.rng.u32(1..=5) } else { 0 },
            is_mute: kind != Kind::Claude && self.has_habit() && self.rng.bool(),
            ignores_exit: self.has_habit(),
        };
        let ignores_term = self.has_habit();
        let program = self.programs.get_mut(&pid).unwrap();
        (program.agent, program.ignores_term) = (Some(agent), ignores_term);
        trace!(self, "launches {} as {kind:?} {:?} on computer {computer}", self.describe(pid), spec.args);
        self.check_launch(pid);
        pid
    }

    pub fn start_agent(&mut self, pid: i32) {
        let Some(agent) = self.agent(pid) else { return };
        if agent.args == [BROKEN] {
            return self.end_program(pid, Ending::Status(127));
        }
        self.set_state(pid, State::Loading);
        if self.has_habit() {
            let (computer, marker) = (self.programs[&pid].computer, self.programs[&pid].marker.clone());
            let child = self.add_program(computer, Some(pid), marker);
            self.programs.get_mut(&child).unwrap().ignores_term = self.rng.bool();
        }
        if self.has_habit() && self.rng.bool() {
            self.open_pane(pid);
        }
        let delay = if self.has_habit() { self.delay(4000) } else { self.delay(20) };
        self.after(delay, move |world| match (world.has_habit(), world.rng.u8(..4)) {
            (true, 0) => world.end_program(pid, Ending::Status(1)),
            (true, 1) if world.agent(pid).is_some_and(|agent| agent.kind != Kind::Plain) => {
                world.set_state(pid, State::Dialog { is_in_turn: false })
            }
            _ => world.set_state(pid, State::Idle),
        });
    }

    /// Splits its own pane, as Claude does for a teammate. The new pane stays when its process ends.
    fn open_pane(&mut self, pid: i32) {
        let (computer, marker) = (self.programs[&pid].computer, self.programs[&pid].marker.clone());
        let Some(own) = self.computers[computer].pane_of(pid) else { return };
        trace!(self, "{} opens a pane", self.describe(pid));
        let mate = self.add_program(computer, None, marker);
        self.programs.get_mut(&mate).unwrap().ignores_term = self.rng.bool();
        let tmux = &mut self.computers[computer];
        let window = *tmux.windows.iter().find(|(_, window)| window.panes.contains(&own)).unwrap().0;
        let (pane, claim) = (tmux.add_pane(window, mate, None), tmux.panes[&own].claim.clone());
        tmux.panes.get_mut(&pane).unwrap().opened_by = claim;
    }

    pub fn set_state(&mut self, pid: i32, state: State) {
        let dialog = matches!(state, State::Dialog { .. }).then(|| (self.number(), self.pick(&["ls", "rm"])));
        if let Some(agent) = self.agent(pid) {
            (agent.state, agent.dialog) = (state, dialog.unwrap_or(agent.dialog));
            trace!(self, "{} is {state:?}", self.describe(pid));
            self.note_change();
        }
    }

    /// A dialog swallows it.
    pub fn paste(&mut self, pid: i32, text: &str) {
        if let Some(agent) = self.agent(pid).filter(|agent| matches!(agent.state, State::Idle | State::Working)) {
            agent.input.push_str(text);
            agent.is_typed_after_paste = false;
            self.note_change();
            self.person_may_interfere(pid);
            if self.has_habit() && self.one_in(3) {
                let delay = self.delay(20);
                self.after(delay, move |world| world.open_dialog(pid));
            }
        }
    }

    pub fn open_dialog(&mut self, pid: i32) {
        if let Some(state @ (State::Idle | State::Working)) = self.agent(pid).map(|agent| agent.state) {
            self.set_state(pid, State::Dialog { is_in_turn: state == State::Working });
        }
    }

    pub fn enter(&mut self, pid: i32) {
        let asks_again = self.audit.is_stormy && self.rng.bool();
        let Some(agent) = self.agent(pid) else { return };
        match agent.state {
            // The next dialog follows with no gap, and may look the same.
            state @ State::Dialog { is_in_turn: true } if asks_again => self.set_state(pid, state),
            State::Dialog { is_in_turn: true } => self.work(pid),
            State::Dialog { is_in_turn: false } => self.set_state(pid, State::Idle),
            State::Idle if agent.deafness > 0 => agent.deafness -= 1,
            State::Idle if agent.input == "/quit" && agent.ignores_exit => agent.clear_input(),
            State::Idle if agent.input == "/quit" => self.end_program(pid, Ending::Status(0)),
            State::Idle if !agent.input.is_empty() => self.submit(pid),
            _ => {}
        }
        self.note_change();
    }

    /// Ends its turn or its dialog.
    pub fn escape(&mut self, pid: i32) {
        if self.agent(pid).is_some_and(|agent| matches!(agent.state, State::Working | State::Dialog { .. })) {
            if self.night.is_some() {
                self.note_night_interrupt(pid);
            }
            self.write_transcript(pid, Event::Interrupted);
            self.set_state(pid, State::Idle);
        }
    }

    fn submit(&mut self, pid: i32) {
        let Some(agent) = self.agent(pid) else { return };
        let (prompt, is_mute) = (agent.input.clone(), agent.is_mute);
        (agent.turns, agent.is_winding_up) = (agent.turns + 1, false);
        agent.clear_input();
        trace!(self, "{} takes {:?}", self.describe(pid), prompt.split("\n[ensemble: your team").next().unwrap());
        // A handover quotes earlier prompts.
        let own = prompt
            .lines()
            .filter(|line| !line.starts_with("- It "))
            .collect::<Vec<_>>()
            .join("\n")
            .replace("Its brief was:\nbrief-", "");
        self.check_prompt(pid, &own);
        self.take_duty(pid, &own);
        self.write_transcript(pid, Event::Prompt(prompt));
        if self.night.is_some() {
            self.begin_night_turn(pid, &own);
        } else if !is_mute {
            self.work(pid);
        }
    }

    /// Goes on with a turn. What was planned before a dialog or an earlier turn no longer happens.
    fn work(&mut self, pid: i32) {
        self.set_state(pid, State::Working);
        self.write_transcript(pid, Event::Said("on it".into()));
        let (turn, delay) = (self.agent(pid).map(|agent| agent.turns), self.delay(6000));
        self.after(delay, move |world| {
            let is_same = |agent: &&mut Agent| agent.state == State::Working && Some(agent.turns) == turn;
            let Some(is_winding_up) = world.agent(pid).filter(is_same).map(|agent| agent.is_winding_up) else { return };
            match (world.has_habit(), world.rng.u8(..4)) {
                (true, 0) => world.end_program(pid, Ending::Status(1)),
                (true, 1) => world.open_dialog(pid),
                _ if !is_winding_up && world.duty(pid).is_some() => world.finish_duty(pid),
                (_, 2 | 3) if !is_winding_up && world.audit.is_stormy => {
                    let fails = world.one_in(5);
                    world.say_done(pid, fails)
                }
                _ => world.end_turn(pid),
            }
        });
    }

    pub fn end_turn(&mut self, pid: i32) {
        if self.agent(pid).is_some_and(|agent| agent.state == State::Working) {
            self.write_transcript(pid, Event::Ended("finished".into()));
            self.set_state(pid, State::Idle);
        }
    }

    pub fn write_transcript(&mut self, pid: i32, event: Event) {
        let (entry, program) = (Entry { time: Some(self.time()), event }, &self.programs[&pid]);
        if let Some(agent) = program.agent.as_ref().filter(|agent| agent.kind == Kind::Claude) {
            self.computers[program.computer].transcripts.entry(agent.conversation.clone()).or_default().push(entry);
        }
    }
}
