//! Messages, as text and as JSON.

use super::status::delivery;
use super::{BOLD, CYAN, GREEN, GREY, JSON_FORMAT, RED, YELLOW, outcome, paint, wire};
use crate::base::names::AgentName;
use crate::base::text::{list, without_controls, without_escapes};
use crate::model::delivery::Stage;
use crate::model::message::{Message, MessageKind};
use crate::ops::messages::send::Sent;

/// Who wrote to whom, or what it is.
pub fn heading(message: &Message) -> super::Cell {
    let Message { from, to, .. } = message;
    match message.sort {
        MessageKind::Message => (CYAN, format!("{from} -> {to}")),
        MessageKind::Done => (GREEN, format!("{from} is done")),
        MessageKind::Fail => (RED, format!("{from} has failed")),
        MessageKind::Nudge | MessageKind::Notice | MessageKind::Phase => (YELLOW, format!("{from} -> {to}")),
    }
}

/// The delivery's stage for each recipient, or one word if it is the same for all.
pub fn deliveries(message: &Message) -> String {
    let word = |(name, stage): &(AgentName, Stage)| match message.withdrawn.contains(name) {
        true => paint(GREY, "withdrawn"),
        false => paint(delivery(*stage).0, delivery(*stage).1),
    };
    match message.recipients.first().map(word) {
        Some(first) if message.recipients.iter().all(|own| word(own) == first) => first,
        _ => list(message.recipients.iter().map(|own| format!("{} {}", own.0, word(own)))),
    }
}

pub fn clean(text: &str) -> String {
    without_controls(&without_escapes(text))
}

/// Every line of the text is indented, so that none can pass for a heading.
pub fn text(message: &Message) -> String {
    let ((style, who), time) = (heading(message), paint(GREY, message.time));
    let head =
        format!("#{}  {time}  {}  {}", message.id, paint(style.effects(BOLD.get_effects()), who), deliveries(message));
    clean(&message.text).lines().fold(head.trim_end().to_owned(), |text, line| text + "\n    " + line)
}

pub fn wire(message: &Message) -> wire::Message {
    let recipient = |(name, stage): &(AgentName, Stage)| wire::Recipient {
        name: name.to_string(),
        delivery: delivery(*stage).1,
        withdrawn: message.withdrawn.contains(name),
        detail: None,
    };
    wire::Message {
        id: message.id,
        time: message.time.to_string(),
        from: message.from.clone(),
        to: message.to.clone(),
        text: Some(message.text.clone()),
        kind: message.sort,
        delivery: message.delivery().map(|stage| delivery(stage).1),
        recipients: message.recipients.iter().map(recipient).collect(),
    }
}

/// Each recipient, and how the message stands with it.
fn findings(sent: &Sent) -> impl Iterator<Item = (&str, String)> {
    sent.outcome.iter().flat_map(|outcome| {
        outcome.last.verdicts.iter().map(|verdict| (&*verdict.agent, outcome::explained(verdict, outcome)))
    })
}

pub fn stored_line(sent: &Sent) -> String {
    let Message { id, to, recipients, .. } = &sent.message;
    match (sent.is_repeat, &sent.outcome) {
        (true, _) => format!("Message {id} to {to} was stored before, and is not sent twice."),
        (_, None) if !recipients.is_empty() => format!("Message {id} to {to} is queued. Nothing is proven."),
        _ => format!("Message {id} to {to} is stored."),
    }
}

/// The result of a `send`, with a line for each recipient.
pub fn sent_text(sent: &Sent) -> String {
    findings(sent).fold(stored_line(sent), |text, (name, finding)| format!("{text}\n{name}: {finding}"))
}

pub fn sent_wire(sent: &Sent) -> wire::Sent {
    let mut message = wire::Message { text: None, ..wire(&sent.message) };
    for recipient in &mut message.recipients {
        recipient.detail = findings(sent).find(|(name, _)| recipient.name == *name).map(|(_, finding)| finding);
    }
    wire::Sent { format: JSON_FORMAT, team: sent.ctx.info.name.to_string(), repeat: sent.is_repeat, message }
}
