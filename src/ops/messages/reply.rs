//! `send --reply`: a recipient's message back to the sender, or else what it answered in that turn.

use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::send::Sent;
use crate::agents::transcript::ProgramFiles;
use crate::base::error::{Class, Error, Exit, Result};
use crate::base::names::{AgentName, PaneId};
use crate::base::os_text::StoredPath;
use crate::base::time::{Time, show_duration};
use crate::engine::{Engine, Goal, Next, Pace, Pass, Round, taken_down};
use crate::machine::context::TeamContext;
use crate::machine::hosts::{self, HostCall};
use crate::model::delivery::Stage;
use crate::model::kind::answer::answer_on;
use crate::model::kind::{Pattern, Program};
use crate::model::pane::Depth;
use crate::model::secrets::Redacted;
use crate::model::snapshot::{Activity, ObservedAgent, Presence};
use crate::model::team::Team;
use crate::model::transcript::Event;
use crate::ops::Quiet;
use crate::ops::select::Target;
use crate::plan::requeue::Requeue;

pub const USUAL_WAIT: Duration = Duration::from_secs(600);
/// A kind with no transcript may look ready for a moment before it shows its work.
const SCREEN_REST: Duration = Duration::from_secs(1);

/// Calls `show` with each recipient's answer as it comes.
pub fn replies(
    target: &Target,
    sent: &Sent,
    started: Instant,
    timeout: Duration,
    show: &mut dyn FnMut(&AgentName, Redacted),
) -> Result<()> {
    let deadline = sent.ctx.now() + timeout.saturating_sub(started.elapsed());
    let open = sent.message.recipients.iter().map(|(name, _)| (name, None)).collect();
    let goal = |_: &Pass, _| Ok(Answers { sent, open, timeout, deadline, show });
    crate::ops::status::watch(target, None, &mut Quiet, goal)?.ok_or_else(|| taken_down(&target.name))
}

struct Answers<'a> {
    sent: &'a Sent,
    /// The recipients that have not answered, and since when each has been at rest.
    open: Vec<(&'a AgentName, Option<Time>)>,
    timeout: Duration,
    deadline: Time,
    show: &'a mut dyn FnMut(&AgentName, Redacted),
}

impl Goal for Answers<'_> {
    type Output = ();
    const PACE: Pace = Pace::WATCH;

    fn judge(&mut self, engine: &mut Engine<'_>, round: Result<&mut Round>) -> Result<Next<()>> {
        let (pass, now) = (round?.pass().ok_or_else(|| taken_down(&engine.ctx.info.name))?, engine.ctx.now());
        for (name, rested) in std::mem::take(&mut self.open) {
            let observed = pass.snapshot.agents.get(name).filter(|observed| observed.presence != Presence::Unknown);
            let rested = observed.is_some_and(is_at_rest).then(|| rested.unwrap_or(now));
            let rest = rested.map(|since| now.since(since));
            match observed.map_or(Ok(None), |observed| answer(engine.ctx, &pass.team, observed, self.sent, rest))? {
                Some(text) => (self.show)(name, text),
                None => self.open.push((name, rested)),
            }
        }
        match self.open.first() {
            None => Ok(Next::Finish(())),
            Some((late, _)) if now >= self.deadline => Err(Error::failed(format!(
                "{late} has not answered message {} after {}",
                self.sent.message.id,
                show_duration(self.timeout)
            ))
            .hint("the message stays with it; `ensemble feed` and `ensemble logs` show a later answer")
            .with_exit(Exit::Unproven)),
            Some(_) => Ok(Next::Wait(Requeue::Screens, Some(self.deadline))),
        }
    }
}

fn is_at_rest(observed: &ObservedAgent) -> bool {
    matches!(observed.presence, Presence::Running(Activity::Ready | Activity::Draft { ours: false }))
        && !observed.history.is_in_flight()
}

fn answer(
    ctx: &mut TeamContext,
    team: &Team,
    observed: &ObservedAgent,
    Sent { message: asked, whole_text, .. }: &Sent,
    rested: Option<Duration>,
) -> Result<Option<Redacted>> {
    let Some(delivery) = ctx.ledger.carrier(asked.id, &observed.name)?.filter(|delivery| delivery.progress.enters > 0)
    else {
        return Ok(None);
    };
    let (stage, token, progress) = (delivery.stage(), delivery.token.to_string(), delivery.progress);
    if let Some(reply) = ctx.ledger.reply(asked, &observed.name, progress.pasted_at)? {
        return Ok(Some(reply));
    }
    let is_lost = !observed.is_running() || observed.launch().map(|launch| &launch.id) != progress.launch.as_ref();
    let call = ReadAnswer {
        name: observed.name.clone(),
        transcript: observed.launch().and_then(|launch| launch.kind.clone()).zip(observed.transcript().cloned()),
        pane: observed.pane.as_ref().map(|pane| pane.id),
        is_at_rest: rested.is_some(),
        is_on_screen: stage == Stage::Confirmed && !is_lost && rested.is_some_and(|rested| rested > SCREEN_REST),
        pasted: progress.introduction.unwrap_or_else(|| whole_text.clone()),
        decoration: observed.kind.as_ref().and_then(|kind| kind.decoration.clone()),
        from: progress.transcript_length,
        token,
    };
    let text = match hosts::ask(ctx, team, &observed.host, call) {
        Err(error) if error.class == Class::Unreachable => return Ok(None),
        Err(error) => return Err(Error { message: ctx.dir.secrets_or_own().redact(&error.message).into(), ..error }),
        Ok(text) => text,
    };
    let failed = |what: &str| {
        Err(Error::failed(format!("{} {what}", observed.name)).hint(format!("see `ensemble logs {}`", observed.name)))
    };
    match (text, stage) {
        (Some(text), _) => Ok(Some(ctx.dir.secrets().redact(&text))),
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
    decoration: Option<Pattern>,
    is_at_rest: bool,
    is_on_screen: bool,
}

impl HostCall for ReadAnswer {
    const NAME: &'static str = "answer";
    type Reply = Option<String>;

    fn run(self, ctx: &mut TeamContext, _: &Team) -> Result<Option<String>> {
        let text =
            in_transcript(&self).unwrap_or_else(|| self.is_on_screen.then(|| on_screen(ctx, &self)).transpose())?;
        // Only a host knows the secrets that its agents inherit there.
        Ok(text.map(|text| ctx.dir.secrets_or_own().redact(&text).into()))
    }
}

/// `None` if there is no transcript to read, and no text while the turn goes on.
fn in_transcript(
    ReadAnswer { name, transcript, from, token, is_at_rest, .. }: &ReadAnswer,
) -> Option<Result<Option<String>>> {
    let (program, file) = transcript.as_ref().and_then(|(kind, file)| Some((Program::named(kind)?, file)))?;
    let (mut is_taken, mut is_past, mut said, mut last) = (false, false, String::new(), None);
    ProgramFiles(program).read_on(file, *from, |entry| match &entry.event {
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
    let see_logs = format!("`ensemble logs {name} -n 5` shows how far it got");
    Some(match last.filter(|last| is_past || (*is_at_rest && !last.is_open())).map(|last| last.event) {
        Some(Event::Error(cause, _)) => Err(Error::failed(format!("{name}'s turn failed: {cause}")).hint(see_logs)),
        Some(Event::Interrupted) => Err(Error::failed(format!("{name}'s turn was interrupted")).hint(see_logs)),
        ended => Ok(ended.map(|_| said)),
    })
}

fn on_screen(ctx: &TeamContext, ReadAnswer { pane, token, pasted, decoration, .. }: &ReadAnswer) -> Result<String> {
    let Some(pane) = pane else { return Ok(String::new()) };
    let screen = ctx.tmux.capture(None, &[(*pane, Depth::All)])?.remove(pane).unwrap_or_default();
    Ok(answer_on(&screen.text, token, pasted, decoration.as_ref()))
}
