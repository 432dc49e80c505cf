//! `send --reply`: a recipient's message back to the sender, or else what it answered in that turn.

use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::send::Sent;
use crate::base::error::{Class, Error, Exit, Result};
use crate::base::names::{AgentName, PaneId};
use crate::base::os_text::StoredPath;
use crate::base::time::show_duration;
use crate::machine::context::TeamContext;
use crate::machine::hosts::{self, HostCall};
use crate::model::kind::Program;
use crate::model::message::Message;
use crate::model::pane::Depth;
use crate::model::record::Stage;
use crate::model::snapshot::{Activity, ObservedAgent, Presence};
use crate::model::team::Team;
use crate::model::transcript::Event;
use crate::ops::Quiet;
use crate::ops::select::Target;
use crate::ops::status::{Detail, look};

pub const USUAL_WAIT: Duration = Duration::from_secs(600);
/// A kind with no transcript may look ready for a moment before it shows its work.
const SCREEN_REST: Duration = Duration::from_secs(1);

/// Calls `show` with each recipient's answer as it comes.
pub fn replies(
    target: &Target,
    sent: &Sent,
    started: Instant,
    timeout: Duration,
    show: &mut dyn FnMut(&AgentName, String),
) -> Result<()> {
    let asked = &sent.message;
    let mut open: Vec<(&AgentName, Option<Instant>)> = asked.recipients.iter().map(|(name, _)| (name, None)).collect();
    while let Some((late, _)) = open.first() {
        if started.elapsed() > timeout {
            return Err(Error::failed(format!(
                "{late} has not answered message {} after {}",
                asked.id,
                show_duration(timeout)
            ))
            .hint("the message stays with it; `ensemble feed` and `ensemble logs` show a later answer")
            .with_exit(Exit::Unproven));
        }
        let gone = || Error::failed(format!("team {} was taken down meanwhile", target.name));
        let (mut ctx, pass) = look(target, Detail::States, &mut Quiet)?.ok_or_else(gone)?;
        pass.revive_supervisor(&ctx);
        for (name, rested) in std::mem::take(&mut open) {
            let observed = pass.snapshot.agents.get(name);
            let rested = observed.filter(|observed| is_at_rest(observed)).map(|_| rested.unwrap_or_else(Instant::now));
            match observed
                .filter(|observed| observed.presence != Presence::Unknown)
                .map_or(Ok(None), |observed| answer(&mut ctx, &pass.team, observed, asked, rested))?
            {
                Some(text) => show(name, text),
                None => open.push((name, rested)),
            }
        }
        if !open.is_empty() {
            std::thread::sleep((started.elapsed() / 20).clamp(Duration::from_millis(20), Duration::from_millis(250)));
        }
    }
    Ok(())
}

fn is_at_rest(observed: &ObservedAgent) -> bool {
    matches!(observed.presence, Presence::Running(Activity::Ready | Activity::Draft { ours: false }))
        && !observed.history.is_in_flight()
}

fn answer(
    ctx: &mut TeamContext,
    team: &Team,
    observed: &ObservedAgent,
    asked: &Message,
    rested: Option<Instant>,
) -> Result<Option<String>> {
    let Some((token, progress)) =
        ctx.ledger.carrier(asked.id, &observed.name)?.filter(|(_, progress)| progress.enters > 0)
    else {
        return Ok(None);
    };
    if let Some(reply) = ctx.ledger.reply(asked, &observed.name, progress.pasted_at)? {
        return Ok(Some(reply));
    }
    let is_lost = !observed.is_running() || observed.launch().map(|launch| &launch.id) != progress.launch.as_ref();
    let stage = progress.stage;
    let call = ReadAnswer {
        name: observed.name.clone(),
        transcript: observed.launch().and_then(|launch| launch.kind.clone()).zip(observed.transcript().cloned()),
        pane: observed.pane.as_ref().map(|pane| pane.id),
        is_at_rest: rested.is_some(),
        is_on_screen: stage == Stage::Confirmed
            && !is_lost
            && rested.is_some_and(|since| since.elapsed() > SCREEN_REST),
        pasted: progress.introduction.unwrap_or_else(|| asked.text.clone()),
        from: progress.transcript_length,
        token,
    };
    let text = match hosts::ask(ctx, team, &observed.host, call) {
        Err(error) if error.class == Class::Unreachable => return Ok(None),
        text => text?,
    };
    let failed = |what: &str| {
        Err(Error::failed(format!("{} {what}", observed.name)).hint(format!("see `ensemble logs {}`", observed.name)))
    };
    match (text, stage) {
        (Some(text), _) => Ok(Some(text)),
        _ if is_lost => failed("ended before it answered"),
        (_, Stage::Failed) => failed("did not take the message"),
        (_, Stage::Uncertain) => {
            failed("may not have taken the message").map_err(|error| error.with_exit(Exit::Unproven))
        }
        _ => Ok(None),
    }
}

/// Reads an answer where the agent runs.
#[derive(Serialize, Deserialize)]
pub struct ReadAnswer {
    name: AgentName,
    /// The agent's kind, and its transcript.
    transcript: Option<(String, StoredPath)>,
    from: u64,
    pane: Option<PaneId>,
    token: String,
    pasted: String,
    is_at_rest: bool,
    is_on_screen: bool,
}

impl HostCall for ReadAnswer {
    const NAME: &'static str = "answer";
    type Reply = Option<String>;

    fn run(self, ctx: &mut TeamContext, _: &Team) -> Result<Option<String>> {
        in_transcript(&self).unwrap_or_else(|| self.is_on_screen.then(|| on_screen(ctx, &self)).transpose())
    }
}

/// `None` if there is no transcript to read, and no text while the turn goes on.
fn in_transcript(
    ReadAnswer { name, transcript, from, token, is_at_rest, .. }: &ReadAnswer,
) -> Option<Result<Option<String>>> {
    let (program, file) = transcript.as_ref().and_then(|(kind, file)| Some((Program::named(kind)?, file)))?;
    let (mut is_taken, mut is_past, mut said, mut last) = (false, false, String::new(), None);
    program.read_on(file, *from, |entry| match &entry.event {
        Event::Prompt(text) if text.contains(token) => is_taken = true,
        _ if !is_taken || is_past => {}
        Event::Prompt(_) => is_past = true,
        event => {
            if let Event::Said(text) | Event::Ended(text) = event
                && !text.is_empty()
            {
                said.clone_from(text);
            }
            last = Some(entry);
        }
    });
    Some(match last.filter(|last| is_past || (*is_at_rest && !last.is_open())).map(|last| last.event) {
        Some(Event::Error(cause)) => Err(Error::failed(format!("{name}'s turn failed: {cause}"))),
        Some(Event::Interrupted) => Err(Error::failed(format!("{name}'s turn was interrupted"))),
        ended => Ok(ended.map(|_| said)),
    })
}

/// What its pane shows from the last lines that were pasted up to the next delivery, or to the line of its prompt.
fn on_screen(ctx: &TeamContext, ReadAnswer { pane, token, pasted, .. }: &ReadAnswer) -> Result<String> {
    let Some(pane) = pane else { return Ok(String::new()) };
    let screen = ctx.tmux.capture(None, &[(*pane, Depth::All)])?.remove(pane).unwrap_or_default();
    let lines: Vec<&str> = screen.text.trim_end().lines().collect();
    let below = lines.iter().rposition(|line| line.contains(token)).map_or(0, |at| at + 1);
    let next = lines[below..]
        .iter()
        .position(|line| line.contains("[ensemble: "))
        .map_or(lines.len().saturating_sub(1), |at| below + at);
    // An echo may have the prompt before it.
    let is_echo =
        |line: &&str| pasted.lines().any(|own| !own.trim().is_empty() && line.trim_end().ends_with(own.trim_end()));
    let answer: Vec<&str> = lines[below..next.max(below)].iter().copied().skip_while(is_echo).collect();
    Ok(answer.join("\n"))
}
