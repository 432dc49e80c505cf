//! Answers `assess` for one simulated computer.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use ensemble::assess::{Facts, KnownAgents, Milestone, Observation, Transcripts, assess};
use ensemble::base::error::Result;
use ensemble::base::names::{LaunchId, PaneId};
use ensemble::base::time::Time;
use ensemble::model::dialog::request::Request;
use ensemble::model::hooks::HookEvent;
use ensemble::model::kind::Program;
use ensemble::model::pane::{Depth, Listing, Screen};
use ensemble::model::process::{Family, Process, ProcessId};
use ensemble::model::team::Team;
use ensemble::model::team_info::TeamInfo;
use ensemble::model::transcript::{Entry, Event, Live, LiveStatus, Trace};
use ensemble::model::usage::meter::{Answer, CostReport, Followed, Spend};
use ensemble::model::usage::{Tokens, Usage};

use crate::agent::State;
use crate::computer::process_id;
use crate::tasks::step;
use crate::world::{World, with};

pub const ANSWER_TOKENS: u64 = 100;
pub const PROGRAM_HOME: &str = "/home/.claude";

struct SimulatedFacts {
    computer: usize,
}

pub fn observe(
    computer: usize,
    info: &TeamInfo,
    team: &Team,
    mut listing: Listing,
    known: &KnownAgents,
    now: Time,
) -> Result<Observation> {
    assess(info, team, &mut listing, known, &SimulatedFacts { computer }, now)
}

impl World {
    /// Each dialog is drawn on a cleared screen, which leaves the one before it in the pane's history.
    pub fn screen(&self, pid: i32, depth: Depth) -> Screen {
        let (ending, agent) = (self.programs[&pid].ending, self.programs[&pid].agent.as_ref());
        let text = agent.map_or("$".to_owned(), |agent| agent.screen(ending));
        let screen =
            Screen { cursor_column: 2, scrolled: agent.map_or(0, |agent| agent.dialog.0 as u32), ..Screen::default() };
        match depth {
            Depth::Rows => Screen { text: format!("earlier\n{text}"), history_lines: 1, ..screen },
            _ => Screen { text, ..screen },
        }
    }
}

impl Facts for SimulatedFacts {
    fn screens(&self, panes: &[(PaneId, Depth)]) -> Result<HashMap<PaneId, Screen>> {
        step();
        Ok(with(|world| {
            if panes.iter().all(|(_, depth)| *depth != Depth::Rows) {
                world.note_look(self.computer);
            }
            world.note_dialogs(self.computer, panes);
            let screen = |&(id, depth): &(PaneId, Depth)| {
                Some((id, world.screen(world.computers[self.computer].panes.get(&id)?.pid, depth)))
            };
            panes.iter().filter_map(screen).collect()
        }))
    }

    fn process(&self, pid: i32) -> Option<Process> {
        with(|world| {
            let root = world.programs.get(&pid).filter(|program| program.ending.is_none())?.root;
            Some(Process { id: process_id(pid), parent: root, session: root, name: String::new(), ending: None })
        })
    }

    fn has_children(&self, pid: i32) -> bool {
        with(|world| world.programs.iter().any(|(&own, program)| own != pid && program.root == pid))
    }

    fn session_leaders_under(&self, _: i32) -> Vec<Process> {
        Vec::new()
    }

    fn is_stopped(&self, _: i32) -> bool {
        false
    }

    fn hook_events(&self, _: &LaunchId, _: PaneId) -> Option<Vec<HookEvent>> {
        None
    }

    fn requests(&self, _: &LaunchId, _: PaneId) -> Vec<Request> {
        Vec::new()
    }

    fn cost_report(&self, _: &LaunchId) -> CostReport {
        CostReport::Absent
    }

    fn list_members(&self, families: &mut [Family]) -> Result<()> {
        with(|world| families.iter_mut().for_each(|family| world.list_members(self.computer, family)));
        Ok(())
    }

    fn deleted_folder(&self, _: i32) -> Option<PathBuf> {
        None
    }

    fn program_home(&self, _: Program, _: Option<i32>) -> Option<PathBuf> {
        Some(PROGRAM_HOME.into())
    }

    fn has_reached(&self, launch: &LaunchId, milestone: Milestone) -> bool {
        with(|world| {
            let mut of_launch = world.programs.values().filter(|program| program.marker.ends_with(&**launch));
            let state = of_launch.find_map(|program| program.agent.as_ref()).map(|agent| agent.state);
            milestone == Milestone::Started && state.is_some_and(|state| state != State::Launching)
        })
    }

    fn is_in_line_mode(&self, _: &str) -> bool {
        false
    }

    fn file_length(&self, file: &Path) -> Option<u64> {
        self.read(file, |entries| Some(entries.len() as u64).filter(|&length| length > 0))
    }

    fn transcripts(&self, _: Program) -> &dyn Transcripts {
        self
    }
}

impl SimulatedFacts {
    /// A transcript's path is its conversation's id, and its length is its number of entries.
    fn read<T>(&self, file: &Path, work: impl FnOnce(&[Entry]) -> T) -> T {
        let id = file.to_str().unwrap();
        with(|world| work(world.computers[self.computer].transcripts.get(id).map_or(&[], Vec::as_slice)))
    }

    fn newest_since(&self, file: &Path, time: Time, is_wanted: fn(&Event) -> bool) -> Option<Entry> {
        self.read(file, |all| all.iter().rfind(|entry| entry.time > Some(time) && is_wanted(&entry.event)).cloned())
    }
}

impl Transcripts for SimulatedFacts {
    fn live(&self, _: &Path, pid: i32) -> Live {
        with(|world| {
            let Some(agent) = world.agent(pid) else { return Live::default() };
            let status = match agent.state {
                State::Launching | State::Loading => return Live::default(),
                State::Idle => LiveStatus::Idle,
                State::Working => LiveStatus::Busy,
                State::Dialog { .. } => LiveStatus::Blocked,
            };
            Live { conversation: Some(agent.conversation.clone()), status: Some(status), ..Live::default() }
        })
    }

    fn last_words(&self, _: &Path, _: ProcessId) -> Live {
        Live::default()
    }

    fn successor(&self, _: &Path, _: Time) -> Live {
        Live::default()
    }

    fn search(&self, _: &Path, _: &str, _: Time) -> Live {
        Live::default()
    }

    fn transcript_of(&self, _: &Path, conversation: &str) -> Option<PathBuf> {
        self.file_length(conversation.as_ref()).map(|_| conversation.into())
    }

    fn loaded_at(&self, _: &Path, _: &str, _: bool) -> Option<Time> {
        None
    }

    /// Each thing that it says is one answer of the model.
    fn count(&self, _: &Path, conversation: &mut Followed, now: Time) -> Vec<Spend> {
        let (floor, tally) = (conversation.floor, &mut conversation.files[0]);
        let new =
            self.read(&tally.file, |entries| entries.iter().skip(tally.read as usize).cloned().collect::<Vec<_>>());
        let mut spends = Vec::new();
        for Entry { time, event } in new {
            tally.read += 1;
            let (Some(at), Event::Said(_)) = (time, event) else { continue };
            let tokens = tally.add(
                Answer { id: tally.read.to_string(), at, tokens: Tokens { input: ANSWER_TOKENS, ..Tokens::default() } },
                now,
            );
            spends.extend((at > floor).then(|| Spend { at, usage: Usage { reported: tokens, ..Usage::default() } }));
        }
        spends
    }

    fn reset_time(&self, _: &Path, _: &str) -> Option<Time> {
        None
    }

    fn has_queued_prompt(&self, _: &Path) -> bool {
        false
    }

    fn open_calls(&self, _: &Path) -> Vec<Request> {
        Vec::new()
    }

    fn lacks_header(&self, _: &Path) -> bool {
        false
    }

    fn last_entry(&self, transcript: &Path) -> Option<Entry> {
        self.read(transcript, |entries| entries.last().cloned())
    }

    fn trace(&self, transcript: &Path, from: u64, token: &str) -> Trace {
        self.read(transcript, |entries| {
            let has_token = |entry: &Entry| matches!(&entry.event, Event::Prompt(text) if text.contains(token));
            let mut rest = entries.iter().skip(from as usize);
            let (taken, next) = (rest.any(has_token), rest.next());
            let error = next.and_then(Entry::refusal);
            Trace { taken, answered: next.is_some() && error.is_none(), error, ..Trace::default() }
        })
    }

    fn turn_boundary_since(&self, transcript: &Path, time: Time) -> Option<Entry> {
        self.newest_since(transcript, time, |event| {
            matches!(event, Event::Prompt(_) | Event::Ended(_) | Event::Interrupted | Event::Error(..))
        })
    }

    fn prompted_since(&self, transcript: &Path, time: Time) -> Option<Time> {
        self.newest_since(transcript, time, |event| matches!(event, Event::Prompt(_)))?.time
    }
}
