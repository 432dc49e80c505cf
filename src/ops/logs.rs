//! `logs`: an agent's conversation, or a process's output, also after it has ended.

use std::path::PathBuf;
use std::time::Duration;

use super::select::Target;
use super::status::{Detail, look};
use super::{Quiet, Watcher};
use crate::base::error::{Error, Result};
use crate::base::names::AgentName;
use crate::base::text::{list, suggestion};
use crate::kinds::Program;
use crate::observe::Seen;
use crate::state::record::History;
use crate::state::{Ledger, TeamDir};
use crate::tmux::{Depth, Screen, Tmux};
use crate::transcript::{Entry, Event};

const FOLLOW_PAUSE: Duration = Duration::from_millis(150);
/// Fewer lines than this, all of them new, are a program's redrawing.
const A_SCREENFUL: usize = 200;

pub enum Item<'a> {
    Entry(&'a Entry),
    Line(&'a str),
    /// Output came faster than it was read, and lines left tmux's history unseen.
    Gap,
}

/// Where the reading has got to.
#[derive(Default)]
struct Cursor {
    transcript: (PathBuf, u64),
    last_entry: Option<Entry>,
    /// The launch whose lines these are, and those that were shown.
    lines: (String, Vec<String>),
}

/// `show` returns false to end the following.
pub fn logs(
    target: &Target,
    who: &str,
    follow: bool,
    watcher: &mut dyn Watcher,
    show: &mut dyn FnMut(Item<'_>) -> bool,
) -> Result<()> {
    let dir = TeamDir::of(&target.name)?;
    let (mut cursor, mut watcher) = (Cursor::default(), Some(watcher));
    loop {
        let (seen, tmux, is_coming) = match watcher
            .take()
            .map_or_else(|| look(target, Detail::States, &mut Quiet), |watcher| look(target, Detail::States, watcher))?
        {
            Some((site, mut pass)) => {
                let name = one_of(
                    who,
                    pass.team.agents.keys().chain(pass.snapshot.agents.keys()).cloned().collect(),
                    &target.name,
                )?;
                let is_coming = pass.plan.will_launch(&name);
                (
                    pass.snapshot.agents.remove(&name).unwrap_or_else(|| Seen::new(name, History::default())),
                    Some(site.tmux),
                    is_coming,
                )
            }
            None => {
                let mut histories = Ledger::read(&dir)?.histories()?;
                let name = one_of(who, histories.keys().cloned().collect(), &target.name)
                    .map_err(|error| if histories.is_empty() { target.not_running() } else { error })?;
                (Seen::new(name.clone(), histories.remove(&name).unwrap_or_default()), None, false)
            }
        };
        let goes_on = follow && (seen.is_running() || is_coming);
        let program = seen.launch().and_then(|launch| Program::named(launch.kind.as_ref()?));
        let transcript = seen
            .history
            .record
            .conversation
            .as_ref()
            .and_then(|conversation| conversation.transcript.as_ref())
            .filter(|file| file.exists());
        let wants_more = match (program, transcript) {
            (Some(program), Some(file)) => cursor.read_transcript(program, file, show),
            // Its screen is a user interface, and there is no conversation yet.
            (Some(_), None) if seen.is_running() => true,
            _ => cursor.read_output(&seen, tmux.as_ref(), &dir, goes_on, show)?,
        };
        if !goes_on || !wants_more {
            return Ok(());
        }
        std::thread::sleep(FOLLOW_PAUSE);
    }
}

fn one_of(who: &str, mut names: Vec<AgentName>, team: &str) -> Result<AgentName> {
    names.sort();
    names.dedup();
    let copies: Vec<&AgentName> = names
        .iter()
        .filter(|name| {
            name.strip_prefix(who)
                .and_then(|rest| rest.strip_prefix('-'))
                .is_some_and(|index| index.parse::<u32>().is_ok())
        })
        .collect();
    match (names.iter().find(|name| &***name == who), &copies[..]) {
        (Some(name), _) | (None, &[name]) => Ok(name.clone()),
        (None, []) => Err(suggestion(who, names.iter().map(|name| &**name))
            .into_iter()
            .fold(Error::usage(format!("team {team} has no agent `{who}`")), Error::hint)),
        (None, copies) => {
            Err(Error::usage(format!("`{who}` is several agents")).hint(format!("name one: {}", list(copies))))
        }
    }
}

impl Cursor {
    fn read_transcript(
        &mut self,
        program: Program,
        file: &std::path::Path,
        show: &mut dyn FnMut(Item<'_>) -> bool,
    ) -> bool {
        let (from, mut wants_more) = (if self.transcript.0 == file { self.transcript.1 } else { 0 }, true);
        let next = program.read_on(file, from, |entry| {
            // Codex repeats its answer as it ends a turn, and Gemini writes a record again when it updates it.
            let is_repeat = match (self.last_entry.as_ref(), &entry.event) {
                (_, Event::Progress) => return,
                (_, Event::Said(text) | Event::Ended(text)) if text.is_empty() => return,
                (Some(Entry { event: Event::Said(said), .. }), Event::Ended(text)) => said == text,
                (last, _) => last == Some(&entry),
            };
            wants_more = wants_more && (is_repeat || show(Item::Entry(&entry)));
            self.last_entry = Some(entry);
        });
        self.transcript = (file.to_owned(), next);
        wants_more
    }

    fn read_output(
        &mut self,
        seen: &Seen,
        tmux: Option<&Tmux>,
        dir: &TeamDir,
        goes_on: bool,
        show: &mut dyn FnMut(Item<'_>) -> bool,
    ) -> Result<bool> {
        let screen = match seen.pane.as_ref().zip(tmux) {
            Some((pane, tmux)) => tmux.capture(None, &[(pane.id, Depth::All)])?.remove(&pane.id).unwrap_or_default(),
            None => Screen {
                text: std::fs::read_to_string(dir.last_output(&seen.name)).unwrap_or_default(),
                ..Screen::default()
            },
        };
        let mut lines: Vec<String> = screen.without_death_notice().0.lines().map(str::to_owned).collect();
        // The line that the cursor is in may not be complete.
        if goes_on && seen.is_running() && screen.cursor_column > 0 {
            lines.pop();
        }
        let launch = seen.launch().map(|launch| launch.id.to_string()).unwrap_or_default();
        let shown = if self.lines.0 == launch { overlap(&self.lines.1, &lines) } else { 0 };
        let has_gap = self.lines.0 == launch && shown == 0 && !self.lines.1.is_empty() && lines.len() > A_SCREENFUL;
        let wants_more = (!has_gap || show(Item::Gap)) && lines[shown..].iter().all(|line| show(Item::Line(line)));
        self.lines = (launch, lines);
        Ok(wants_more)
    }
}

/// How many lines at the start of `new` were in `old`. Lines drop off the top of tmux's history, and a program may
/// redraw its last ones.
fn overlap(old: &[String], new: &[String]) -> usize {
    let rolled =
        (0..old.len()).map(|dropped| &old[dropped..]).find(|rest| new.starts_with(rest)).map_or(0, <[String]>::len);
    rolled.max(old.iter().zip(new).take_while(|(old, new)| old == new).count())
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_new_lines_follow() {
        let overlap = |old: &str, new: &str| {
            super::overlap(
                &old.chars().map(String::from).collect::<Vec<_>>(),
                &new.chars().map(String::from).collect::<Vec<_>>(),
            )
        };
        assert_eq!(
            [
                overlap("aab", "aabb"),
                overlap("abcd", "cdef"),
                overlap("abx", "aby"),
                overlap("ab", "xy"),
                overlap("", "a")
            ],
            [3, 2, 2, 0, 0]
        );
    }
}
