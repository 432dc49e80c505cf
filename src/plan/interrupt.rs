//! Ends a turn for a message that is to go at once or for a spent budget, and clears what that leaves in the input box.

use std::time::Duration;

use super::Step;
use crate::base::time::Time;
use crate::model::dialog::form::Stroke;
use crate::model::dialog::keyed::{EMPTY_BOX, FOR_BUDGET, KeyStage, Keyed};
use crate::model::kind::Program;
use crate::model::snapshot::{Activity, ObservedAgent, Presence};

const MOST_TRIES: u8 = 3;
/// Two Escs that reach an idle Claude close together open its Rewind menu.
const GAP: Duration = Duration::from_millis(1500);
/// Two Ctrl-Cs that come closer together would end it.
const GAP_AFTER_CLEAR: Duration = Duration::from_secs(3);
/// A paste that follows an Esc sooner may be read as one key with it.
const REST: Duration = Duration::from_millis(300);
/// How long Claude is given to put an interrupted prompt back.
const REST_FOR_PROMPT: Duration = Duration::from_secs(1);

/// How many keys the interrupt that waits has had. `None` if none waits.
fn tries(observed: &ObservedAgent) -> Option<u8> {
    let subject = observed.mail.interrupt?.to_string();
    Some(observed.keyed().filter(|keyed| keyed.subject == subject).map_or(0, |keyed| keyed.count))
}

fn is_gap_over(observed: &ObservedAgent, now: Time) -> bool {
    observed.keyed().is_none_or(|keyed| match keyed.stage {
        KeyStage::Cleared => now.since(keyed.at) >= GAP_AFTER_CLEAR,
        KeyStage::Interrupted | KeyStage::Refused => now.since(keyed.at) >= GAP,
        KeyStage::Moving | KeyStage::Filled | KeyStage::Answered => now.since(keyed.at) >= REST,
    })
}

/// The next key of an interrupt. With `is_throttled` no turn is ended for a message, since that could not be pasted
/// yet.
pub(super) fn step(observed: &ObservedAgent, is_throttled: bool, now: Time) -> Option<Step> {
    let (kind, screen) = (observed.kind.as_ref()?, observed.screen.as_ref()?);
    if observed.holds_interrupted_prompt {
        let keyed = observed.keyed().filter(|keyed| keyed.stage == KeyStage::Interrupted)?;
        return Some(Step::Key(Stroke::key("C-c"), Keyed { stage: KeyStage::Cleared, at: now, ..keyed.clone() }));
    }
    let is_due = observed.presence == Presence::Running(Activity::Busy)
        && observed.was_ready()
        && !observed.history.is_in_flight()
        && is_gap_over(observed, now);
    let (subject, count) = match tries(observed) {
        _ if !is_due => return None,
        // It is tried for as long as the agent spends.
        _ if observed.is_over_budget() => {
            (FOR_BUDGET.to_owned(), observed.keyed().map_or(0, |keyed| keyed.count.wrapping_add(1)))
        }
        tries => {
            (observed.mail.interrupt?.to_string(), tries.filter(|&tries| !is_throttled && tries < MOST_TRIES)? + 1)
        }
    };
    let keyed = Keyed {
        count,
        subject,
        round: 0,
        by: String::new(),
        stage: KeyStage::Interrupted,
        state: if kind.shows_empty_box(screen) { EMPTY_BOX.to_owned() } else { String::new() },
        at: now,
    };
    Some(Step::Key(Stroke::Keys(kind.interrupt_keys()?), keyed))
}

/// Whether a key has just ended its turn, so that nothing is pasted yet.
pub(super) fn is_resting(observed: &ObservedAgent, now: Time) -> bool {
    let is_claude = observed.program() == Some(Program::Claude);
    let may_return = is_claude && !observed.has_recorded_interrupt();
    observed.keyed().is_some_and(|keyed| match keyed.stage {
        KeyStage::Interrupted if may_return => now.since(keyed.at) < REST_FOR_PROMPT,
        // Its reason is stored once the key is proven, and goes first.
        KeyStage::Refused if observed.mail.waiting > 0 && observed.mail.urgent.is_none() => now.since(keyed.at) < GAP,
        KeyStage::Interrupted | KeyStage::Refused | KeyStage::Cleared => now.since(keyed.at) < REST,
        KeyStage::Moving | KeyStage::Filled | KeyStage::Answered => false,
    })
}

/// Whether its turn is being ended, so that a message follows with nobody's help.
pub(super) fn is_under_way(observed: &ObservedAgent, now: Time) -> bool {
    let is_trying = tries(observed).is_some_and(|tries| tries < MOST_TRIES || !is_gap_over(observed, now));
    let is_busy = observed.presence == Presence::Running(Activity::Busy) && observed.was_ready();
    (is_trying && is_busy) || observed.holds_interrupted_prompt || is_resting(observed, now)
}
