//! An item with its whole text, as people get it.

use super::{Body, Item, ItemId, ItemType, Reply, ReplyKind};
use crate::base::text::{with_visible_controls, without_controls, without_escapes};
use crate::base::time::Time;
use crate::model::dialog::Dialog;
use crate::model::kind::answer::answer_on;
use crate::model::message::MessageId;
use crate::model::secrets::{Redacted, Secrets};
use crate::model::snapshot::{ObservedAgent, Snapshot};
use crate::model::transcript::Event;

const OUTPUT_LINES: usize = 15;

#[derive(Clone, Debug, PartialEq)]
pub struct ShownItem {
    pub id: ItemId,
    pub agent: Option<String>,
    pub kind: ItemType,
    pub since: Option<Time>,
    pub text: Redacted,
    pub note: Option<Redacted>,
    pub choices: Vec<Redacted>,
    pub actions: Vec<ReplyKind>,
}

impl ShownItem {
    /// The arguments of `answer` that it takes.
    pub fn ways(&self) -> Vec<String> {
        let flag = |kind: &ReplyKind| ["--allow", "--deny [TEXT]", "TEXT", "--dismiss"][*kind as usize].to_owned();
        let choices = match self.choices.len() {
            0 => None,
            1 => Some("--choice 1".to_owned()),
            last => Some(format!("--choice 1-{last}")),
        };
        self.actions.iter().map(flag).chain(choices).collect()
    }
}

impl Item {
    /// The item without its text and choices, which is enough to count and name it.
    pub fn outline(&self) -> ShownItem {
        let sender = if let Body::Message(_, from) = &self.body { Some(from.clone()) } else { None };
        ShownItem {
            id: self.id.clone(),
            agent: self.agent.as_ref().map(ToString::to_string).or(sender),
            kind: self.kind,
            since: self.since,
            text: Redacted::default(),
            note: None,
            choices: Vec::new(),
            actions: Vec::new(),
        }
    }

    /// `message` gives the text of one in the ledger.
    pub fn show(&self, snapshot: &Snapshot, secrets: &Secrets, message: impl Fn(MessageId) -> Redacted) -> ShownItem {
        let observed = self.agent.as_ref().and_then(|name| snapshot.agents.get(name));
        let screen = observed.and_then(|observed| observed.screen.as_ref());
        let text = match (&self.body, observed) {
            (Body::Dialog, Some(observed @ ObservedAgent { dialog: Some(dialog), .. })) => {
                return self.show_dialog(dialog, observed, secrets);
            }
            (Body::WithOutput(cause), _) if let Some(screen) = screen => {
                let lines = secrets.redact_screen(&screen.text).last_lines(OUTPUT_LINES);
                lines.iter().fold(cause.clone(), |text, line| text + "\n" + line)
            }
            (Body::Words(words) | Body::Budget(words) | Body::WithOutput(words), _) => words.clone(),
            (Body::Message(id, _), _) => message(*id).into(),
            (Body::LastAnswer, Some(observed)) => last_answer(observed, secrets),
            (Body::Dialog | Body::LastAnswer, _) => String::new(),
        };
        ShownItem {
            text: secrets.redact(&without_controls(&without_escapes(&text))),
            choices: self.remedies.iter().map(|remedy| Secrets::new([]).redact(remedy.label())).collect(),
            actions: self.takes_reply.then_some(ReplyKind::Text).into_iter().chain([ReplyKind::Dismiss]).collect(),
            ..self.outline()
        }
    }

    /// What a person approves must be what they have read, so no character of it is dropped or left to a terminal.
    fn show_dialog(&self, dialog: &Dialog, observed: &ObservedAgent, secrets: &Secrets) -> ShownItem {
        let exact = |text: &str| secrets.redact(&with_visible_controls(&secrets.redact_screen(text)));
        let replies = [
            (ReplyKind::Allow, Reply::Allow),
            (ReplyKind::Deny, Reply::Deny(String::new())),
            (ReplyKind::Text, Reply::Text(String::new())),
        ];
        let taken = replies.into_iter().filter(|(_, reply)| dialog.pick(reply, observed).is_some());
        ShownItem {
            text: exact(&dialog.text),
            note: dialog.note.as_deref().map(exact),
            choices: dialog.choices.iter().map(|choice| exact(&choice.label)).collect(),
            actions: taken.map(|(kind, _)| kind).collect(),
            ..self.outline()
        }
    }
}

fn last_answer(observed: &ObservedAgent, secrets: &Secrets) -> String {
    let preview = || observed.detail.as_ref().and_then(|detail| detail.recap.preview.clone());
    match (observed.last_entry.as_ref().map(|entry| &entry.event), &observed.screen) {
        (Some(Event::Ended(text)), _) if !text.is_empty() => text.clone(),
        (None, Some(screen)) => {
            let sent = observed.history.sent();
            let pasted = sent.map(|sent| sent.progress.introduction.as_ref().unwrap_or(&sent.text).as_str());
            let decoration = observed.kind.as_ref().and_then(|kind| kind.decoration.as_ref());
            let token = sent.map_or("[ensemble: ", |sent| &sent.token);
            answer_on(&secrets.redact_screen(&screen.text), token, pasted.unwrap_or_default(), decoration).trim().into()
        }
        _ => preview().unwrap_or_default(),
    }
}
