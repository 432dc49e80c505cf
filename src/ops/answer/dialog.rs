//! Runs the loop until an answer's keys are in its dialog, and that has closed.

use super::{gone, held_back};
use crate::base::digest::random_hex_from;
use crate::base::error::{Error, Exit, Result};
use crate::base::time::Time;
use crate::engine::converge::WaitPolicy;
use crate::engine::{Engine, Goal, Next, Pace, Pass, Round, taken_down};
use crate::machine::context::TeamContext;
use crate::model::dialog::keyed::{KEY_WAIT, KeyStage};
use crate::model::dialog::{Dialog, Pick};
use crate::model::inbox::{Item, Reply};
use crate::model::message::{Manner, MessageKind, NewMessage, USER};
use crate::plan::Intent;
use crate::plan::answer::{Answer, Progress};
use crate::plan::requeue::Requeue;
use crate::store::Lock;

pub fn answer(
    ctx: &mut TeamContext,
    lock: Lock,
    pass: Pass,
    item: &Item,
    reply: &Reply,
    wait_policy: WaitPolicy,
) -> Result<(Exit, String)> {
    let open = || {
        let observed = pass.snapshot.agents.get(item.agent.as_ref()?)?;
        let dialog = observed.dialog.as_ref()?;
        Some((observed.name.clone(), dialog.clone(), dialog.pick(reply, observed)?))
    };
    let (agent, dialog, pick) = open().ok_or_else(|| gone(&item.id))?;
    if dialog.form.is_none() && matches!(&pick, Pick::Text(text) if text.contains('\n')) {
        return Err(Error::usage("this dialog takes one line").hint("a second could answer whatever it asks next"));
    }
    let did = describe(&dialog, reply);
    let Dialog { showing, round, state, .. } = dialog;
    let (id, now) = (random_hex_from::<4>(ctx.dir.disk)?, ctx.now());
    let answer = Answer { agent, showing, round, pick, id, steady: (state, now) };
    let intent = Intent { answer: Some(answer), ..Intent::requested() };
    let pass = Pass::of(pass.team, pass.snapshot, &intent);
    let reason =
        if let Reply::Deny(reason) = reply { Some(reason.as_str()).filter(|own| !own.is_empty()) } else { None };
    let mut goal = Answering { item, reason, wait_policy, last_key: (0, now), has_answered: false, still_asks: false };
    let progress = Engine::acting(ctx, intent).run(Some((Some(lock), pass)), &mut goal)?;
    ctx.hand_over(true)?;
    let (id, part) = (&item.id, if goal.last_key.0 > 0 { "the answer was not submitted" } else { "nothing was typed" });
    match progress {
        Progress::Taken if goal.still_asks => {
            Ok((Exit::Done, format!("{did}; it shows a dialog again, see `ensemble inbox`")))
        }
        Progress::Taken => Ok((Exit::Done, format!("{did}, and its dialog has closed"))),
        Progress::Wait if goal.has_answered && matches!(wait_policy, WaitPolicy::None) => {
            Ok((Exit::Done, format!("{did}; nothing is proven")))
        }
        Progress::Unknown => {
            Ok((Exit::Unproven, "its host cannot be reached, and the answer may not have arrived".into()))
        }
        Progress::PaneGone => Ok((Exit::Unproven, "its pane has gone, and the answer may not have arrived".into())),
        _ if goal.has_answered => Ok((Exit::Unproven, format!("{did}, but its dialog is still open"))),
        Progress::Gone => Err(held_back(format!("item {id} is gone or has changed, so {part}"))),
        Progress::Second => Err(held_back(format!("item {id} has had another answer, so {part}"))),
        Progress::InUse => Err(held_back(format!("someone has begun to answer item {id} in its pane, so {part}"))),
        Progress::InputOff => Err(held_back(format!("input to the pane of item {id} is turned off, so {part}"))),
        _ => Err(held_back(format!(
            "the dialog of item {id} does not stand still or does not follow the keys, so {part}"
        ))),
    }
}

fn describe(dialog: &Dialog, reply: &Reply) -> String {
    match reply {
        Reply::Allow => "allowed once".to_owned(),
        Reply::Deny(reason) if !reason.is_empty() => "refused with your reason".to_owned(),
        Reply::Deny(_) => "refused".to_owned(),
        Reply::Choice(number) => format!("picked choice {number} of {}", dialog.choices.len()),
        Reply::Text(_) | Reply::Dismiss => "answered".to_owned(),
    }
}

struct Answering<'a> {
    item: &'a Item,
    /// It follows a refusal as a message, once that has been typed.
    reason: Option<&'a str>,
    wait_policy: WaitPolicy,
    /// How many keys the pane's mark has shown, and since when.
    last_key: (u8, Time),
    has_answered: bool,
    /// It shows a dialog that is known only by its screen, so that may be the same one with an echo of the key.
    still_asks: bool,
}

impl Goal for Answering<'_> {
    type Output = Progress;
    const PACE: Pace = Pace::COMMAND;

    fn judge(&mut self, engine: &mut Engine<'_>, round: Result<&mut Round>) -> Result<Next<Progress>> {
        let pass = round?.pass().ok_or_else(|| taken_down(&engine.ctx.info.name))?;
        let (now, answer) = (pass.snapshot.now, engine.intent.answer.as_mut().ok_or_else(|| gone(&self.item.id))?);
        let is_overdue = now.since(self.last_key.1) > 2 * KEY_WAIT;
        // Its snapshot has the key as it was meant. Only the next one shows whether the pane took it.
        if pass.plan.has_key_for(&answer.agent) {
            return Ok(if is_overdue { Next::Finish(Progress::NoEffect) } else { Next::Again });
        }
        let observed = pass.snapshot.agents.get(&answer.agent);
        let (progress, typed) =
            (answer.progress(observed, now), observed.and_then(|observed| answer.last_key(observed)));
        self.still_asks =
            observed.and_then(|observed| observed.dialog.as_ref()).is_some_and(|open| open.form.is_none());
        if let Some(keyed) = typed {
            (self.last_key, self.has_answered) = ((keyed.count, keyed.at), keyed.stage.ends_answer());
        }
        if let Some(dialog) = observed.and_then(|observed| observed.dialog.as_ref())
            && dialog.state != answer.steady.0
        {
            answer.steady = (dialog.state.clone(), now);
        }
        if typed.is_some_and(|keyed| keyed.stage == KeyStage::Refused)
            && let Some(reason) = self.reason.take()
        {
            engine.ctx.ledger.add_message(&NewMessage {
                from: USER,
                to: &answer.agent,
                recipients: std::slice::from_ref(&answer.agent),
                sort: MessageKind::Message,
                text: &format!("I refused your last request: {reason}"),
                key: Some(format!("answer/{}", self.item.id)),
                sent_at: None,
                manner: Manner::First,
            })?;
        }
        let goes_on = match (&progress, self.wait_policy) {
            (Progress::Wait, WaitPolicy::None) if self.has_answered => false,
            (Progress::Wait | Progress::NoEffect, WaitPolicy::Timeout(timeout)) if self.has_answered => {
                now.since(self.last_key.1) < timeout
            }
            (Progress::Wait | Progress::Type(..), _) => !is_overdue,
            _ => false,
        };
        Ok(if goes_on { Next::Wait(Requeue::Screens, None) } else { Next::Finish(progress) })
    }

    fn files(&self, _: &crate::store::TeamDir) -> Vec<std::path::PathBuf> {
        Vec::new()
    }
}
