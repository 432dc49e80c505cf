//! The next key of a person's answer. Each key is chosen from a new observation of the same dialog that they answered.

use std::time::Duration;

use crate::base::names::AgentName;
use crate::base::time::Time;
use crate::model::dialog::form::{Next, Stroke};
use crate::model::dialog::keyed::{KEY_WAIT, KeyStage, Keyed};
use crate::model::dialog::{Dialog, Pick};
use crate::model::kind::Kind;
use crate::model::snapshot::{ObservedAgent, Presence};

const MOST_KEYS: u8 = 30;
/// Claude drops the keys that come just as a dialog opens, since those were meant for its input box.
const KEYS_IGNORED_FOR: Duration = Duration::from_millis(400);

#[derive(Clone, Debug)]
pub struct Answer {
    pub agent: AgentName,
    pub showing: String,
    pub round: u8,
    pub pick: Pick,
    /// A random word, by which the pane's mark tells this answer's keys from another's.
    pub id: String,
    /// The dialog's state at the last observation, and since when it has had that.
    pub steady: (String, Time),
}

#[derive(Debug, PartialEq)]
pub enum Progress {
    Type(Stroke, Keyed),
    /// A key has yet to show its effect.
    Wait,
    /// Its last key has been typed, and the dialog has closed.
    Taken,
    /// That showing is over, and this answer's last key was not typed.
    Gone,
    /// Another answer came first.
    Second,
    /// A person has begun to answer in the pane.
    InUse,
    InputOff,
    /// The dialog does not follow the keys.
    NoEffect,
    /// Its pane is gone, and with it the mark that tells whether a key was typed.
    PaneGone,
    /// Its host does not answer.
    Unknown,
}

impl Answer {
    /// The last key of this answer that has been typed.
    pub fn last_key<'a>(&self, observed: &'a ObservedAgent) -> Option<&'a Keyed> {
        observed.keyed().filter(|keyed| keyed.by == self.id)
    }

    pub fn progress(&self, observed: Option<&ObservedAgent>, now: Time) -> Progress {
        let Some(observed) = observed else { return Progress::Gone };
        let own = self.last_key(observed);
        let dialog = observed.dialog.as_ref().filter(|dialog| dialog.showing == self.showing);
        let is_taken = |keyed: &Keyed| (&keyed.subject, keyed.round) == (&self.showing, self.round);
        let (dialog, kind) = match (dialog.zip(observed.kind.as_ref()), own) {
            _ if observed.presence == Presence::Unknown => return Progress::Unknown,
            (_, Some(_)) if observed.pane.is_none() => return Progress::PaneGone,
            (None, Some(own)) if own.stage.ends_answer() => return Progress::Taken,
            (_, None) if observed.keyed().is_some_and(is_taken) => return Progress::Second,
            (_, Some(own)) if now.since(own.at) > KEY_WAIT || own.count > MOST_KEYS => return Progress::NoEffect,
            // It may be half drawn.
            (None, Some(_)) if observed.dialog.is_none() => return Progress::Wait,
            (None, _) if now.since(self.steady.1) < KEY_WAIT / 5 => return Progress::Wait,
            (None, _) => return Progress::Gone,
            (Some((dialog, _)), _) if dialog.round != self.round => return Progress::Gone,
            (Some((dialog, _)), Some(own)) if own.stage.ends_answer() || own.state == dialog.state => {
                return Progress::Wait;
            }
            _ if observed.pane.as_ref().is_some_and(|pane| pane.input_off) => return Progress::InputOff,
            (Some((dialog, _)), _) if dialog.form.is_some() && now.since(dialog.seen_at) < KEYS_IGNORED_FOR => {
                return Progress::Wait;
            }
            (Some(open), _) => open,
        };
        match self.next(dialog, kind, own.is_some_and(|own| own.stage == KeyStage::Filled), now) {
            Next::Wait if own.is_none() => Progress::NoEffect,
            Next::Wait => Progress::Wait,
            Next::InUse => Progress::InUse,
            Next::Type(stroke, stage) => {
                let (subject, by, state) = (self.showing.clone(), self.id.clone(), dialog.state.clone());
                let count = own.map_or(0, |own| own.count) + 1;
                Progress::Type(stroke, Keyed { subject, round: self.round, by, stage, count, state, at: now })
            }
        }
    }

    fn next(&self, dialog: &Dialog, kind: &Kind, is_filled: bool, now: Time) -> Next {
        let typed = |stroke: Option<Stroke>, stage| stroke.map_or(Next::Wait, |stroke| Next::Type(stroke, stage));
        // A program takes an Enter that follows a paste too closely for a part of it.
        let has_rested = self.steady.0 == dialog.state && now.since(self.steady.1) >= kind.enter_delay();
        match (&self.pick, &dialog.form) {
            (Pick::Allow, _) => typed(kind.keys(|keys| &keys.allow).map(Stroke::Keys), KeyStage::Answered),
            (Pick::Deny, _) => typed(kind.keys(|keys| &keys.deny).map(Stroke::Keys), KeyStage::Refused),
            (Pick::ApproveWithEdits, _) => typed(dialog.awaited.clone().map(Stroke::Approve), KeyStage::Answered),
            (Pick::Text(text), None) => {
                typed(kind.keys(|keys| &keys.submit).map(|keys| Stroke::Line(text.clone(), keys)), KeyStage::Answered)
            }
            (Pick::Text(_), Some(_)) if is_filled && !has_rested => Next::Wait,
            (pick, Some(form)) => form.next(pick, is_filled),
            (_, None) => Next::Wait,
        }
    }
}
