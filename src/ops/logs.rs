//! `logs`: an agent's conversation, or a process's output, also after it has ended.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::select::Target;
use super::status::{Detail, look_at};
use super::{Quiet, Watcher};
use crate::base::error::{Error, Result};
use crate::base::names::AgentName;
use crate::base::os_text::StoredPath;
use crate::base::text::{list, suggestion};
use crate::machine::context::TeamContext;
use crate::machine::hosts::{self, HostCall};
use crate::model::kind::Program;
use crate::model::pane::{Depth, Screen};
use crate::model::record::History;
use crate::model::snapshot::{ObservedAgent, Presence};
use crate::model::team::Team;
use crate::model::transcript::{Entry, Event};
use crate::store::Ledger;
use crate::sys::tmux::Tmux;

const FOLLOW_PAUSE: Duration = Duration::from_millis(150);
/// Fewer lines than this, all of them new, are a program's redrawing.
const A_SCREENFUL: usize = 200;

#[derive(Serialize, Deserialize)]
pub enum Item {
    Entry(Entry),
    Line(String),
    /// Output came faster than it was read, and lines left tmux's history unseen.
    Gap,
}

/// Where the reading has got to.
#[derive(Default, Serialize, Deserialize)]
pub struct Cursor {
    transcript: (StoredPath, u64),
    last_entry: Option<Entry>,
    /// The launch whose lines these are, and those that were shown.
    lines: (String, Vec<String>),
}

/// Reads on where the agent runs.
#[derive(Serialize, Deserialize)]
pub struct ReadLog {
    observed: ObservedAgent,
    cursor: Cursor,
    goes_on: bool,
    /// What its pane held when it was closed.
    last_output: String,
}

impl HostCall for ReadLog {
    const NAME: &'static str = "log";
    type Reply = (Vec<Item>, Cursor);

    fn run(mut self, ctx: &mut TeamContext, _: &Team) -> Result<Self::Reply> {
        let mut items = Vec::new();
        self.read(&ctx.tmux, &mut |item| {
            items.push(item);
            true
        })?;
        Ok((items, self.cursor))
    }
}

impl ReadLog {
    fn read(&mut self, tmux: &Tmux, show: &mut dyn FnMut(Item) -> bool) -> Result<bool> {
        let ReadLog { observed, cursor, goes_on, last_output } = self;
        let program = observed.launch().and_then(|launch| Program::named(launch.kind.as_ref()?));
        let screen = match (program, observed.transcript().filter(|file| file.exists()), &observed.pane) {
            (Some(program), Some(file), _) => return Ok(cursor.read_transcript(program, file, show)),
            // Its screen is a user interface, and there is no conversation yet.
            (Some(_), None, _) if observed.is_running() => return Ok(true),
            (.., Some(pane)) => tmux.capture(None, &[(pane.id, Depth::All)])?.remove(&pane.id).unwrap_or_default(),
            (.., None) => Screen { text: std::mem::take(last_output), ..Screen::default() },
        };
        Ok(cursor.read_output(observed, &screen, *goes_on, show))
    }
}

/// `show` returns false to end the following.
pub fn logs(
    target: &Target,
    who: &str,
    follow: bool,
    watcher: &mut dyn Watcher,
    show: &mut dyn FnMut(Item) -> bool,
) -> Result<()> {
    let (mut cursor, mut watcher) = (Cursor::default(), Some(watcher));
    loop {
        let (mut ctx, team, observed, is_coming) = find(target, who, watcher.take().unwrap_or(&mut Quiet))?;
        let goes_on = follow && (observed.is_running() || is_coming);
        let last_output = std::fs::read_to_string(ctx.dir.last_output(&observed.name)).unwrap_or_default();
        let is_all_here =
            observed.pane.is_none() && observed.transcript().is_none() && observed.presence != Presence::Unknown;
        let host =
            observed.launch().map_or(observed.host.clone(), |launch| launch.host.clone()).filter(|_| !is_all_here);
        let mut call = ReadLog { observed, cursor, goes_on, last_output };
        let wants_more;
        (wants_more, cursor) = match host {
            None => (call.read(&ctx.tmux, show)?, call.cursor),
            host => {
                // After `down` the card has no hosts, and the transcript is still there.
                ctx.info.add_hosts(&team);
                let (items, cursor) = hosts::ask(&mut ctx, &team, &host, call)?;
                (items.into_iter().all(&mut *show), cursor)
            }
        };
        if !goes_on || !wants_more {
            return Ok(());
        }
        std::thread::sleep(FOLLOW_PAUSE);
    }
}

/// The agent in a team that is up or down, and whether it is about to be launched.
fn find(
    target: &Target,
    who: &str,
    watcher: &mut dyn Watcher,
) -> Result<(TeamContext, Arc<Team>, ObservedAgent, bool)> {
    if let Some((ctx, mut pass)) = look_at(target, Some(who), Detail::States, watcher)? {
        let name =
            one_of(who, pass.team.agents.keys().chain(pass.snapshot.agents.keys()).cloned().collect(), &target.name)?;
        pass.snapshot.fault_of(&name).map_or(Ok(()), Err)?;
        let observed =
            pass.snapshot.agents.remove(&name).unwrap_or_else(|| ObservedAgent::new(name, History::default()));
        let is_coming = pass.plan.will_launch(&observed.name);
        return Ok((ctx, pass.team, observed, is_coming));
    }
    let (dir, info) = target.info()?;
    let mut ledger = Ledger::read(&dir)?;
    let (team, mut histories) = (ledger.generation()?.ok_or_else(|| target.not_running())?.team, ledger.histories()?);
    let name = one_of(who, histories.keys().cloned().collect(), &target.name)?;
    let observed = ObservedAgent::new(name.clone(), histories.remove(&name).unwrap_or_default());
    Ok((TeamContext { dir, tmux: Tmux::at(info.socket.to_path_buf()), info, ledger }, team, observed, false))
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
    fn read_transcript(&mut self, program: Program, file: &StoredPath, show: &mut dyn FnMut(Item) -> bool) -> bool {
        let (from, mut wants_more) = (if self.transcript.0 == *file { self.transcript.1 } else { 0 }, true);
        let next = program.read_on(file, from, |entry| {
            // Codex repeats its answer as it ends a turn, and Gemini writes a record again when it updates it.
            let is_repeat = match (self.last_entry.as_ref(), &entry.event) {
                (_, Event::Progress) => return,
                (_, Event::Said(text) | Event::Ended(text)) if text.is_empty() => return,
                (Some(Entry { event: Event::Said(said), .. }), Event::Ended(text)) => said == text,
                (last, _) => last == Some(&entry),
            };
            wants_more = wants_more && (is_repeat || show(Item::Entry(entry.clone())));
            self.last_entry = Some(entry);
        });
        self.transcript = (file.clone(), next);
        wants_more
    }

    fn read_output(
        &mut self,
        observed: &ObservedAgent,
        screen: &Screen,
        goes_on: bool,
        show: &mut dyn FnMut(Item) -> bool,
    ) -> bool {
        let mut lines: Vec<String> = screen.without_death_notice().0.lines().map(str::to_owned).collect();
        // The line that the cursor is in may not be complete.
        if goes_on && observed.is_running() && screen.cursor_column > 0 {
            lines.pop();
        }
        let launch = observed.launch().map(|launch| launch.id.to_string()).unwrap_or_default();
        let shown = if self.lines.0 == launch { overlap(&self.lines.1, &lines) } else { 0 };
        let has_gap = self.lines.0 == launch && shown == 0 && !self.lines.1.is_empty() && lines.len() > A_SCREENFUL;
        let wants_more =
            (!has_gap || show(Item::Gap)) && lines[shown..].iter().all(|line| show(Item::Line(line.clone())));
        self.lines = (launch, lines);
        wants_more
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
