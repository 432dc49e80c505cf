//! Messages, as text and as JSON.

use serde_json::{Value, json};

use super::status::delivery;
use super::{BOLD, CYAN, GREEN, GREY, JSON_FORMAT, RED, YELLOW, describe, outcome, paint};
use crate::base::text::{list, without_controls, without_escapes};
use crate::ops::talk::send::Sent;
use crate::plan::mail::{Fate, Queue};
use crate::plan::verdict::Finding;
use crate::state::mail::{Message, Sort};

pub fn fate(fate: Fate) -> String {
    match fate {
        Fate::Delivered => "confirmed".into(),
        Fate::Queued(Queue::Turn) => "queued until its turn ends".into(),
        Fate::Queued(Queue::NotReady) => "queued until it runs and is ready".into(),
        Fate::Queued(Queue::Login) => "queued while its login is refused".into(),
        Fate::Queued(Queue::Rate(most)) => format!("queued by the rate limit of {most} deliveries_per_minute"),
        Fate::Sending => "sending".into(),
        Fate::AwaitsEvidence => "submitted, no evidence yet".into(),
        Fate::Held(hold) => format!("held: {}", describe::hold(hold)),
        Fate::InputOff => "held: input to its pane is turned off".into(),
        Fate::Uncertain => "uncertain: it was sent, but there is no evidence that it was taken".into(),
        Fate::Failed => "failed: its model refused the turn, or its terminal would cut a long line".into(),
    }
}

/// Who wrote to whom, or what it is.
pub fn heading(message: &Message) -> super::Cell {
    let Message { from, to, .. } = message;
    match message.sort {
        Sort::Message => (CYAN, format!("{from} -> {to}")),
        Sort::Done => (GREEN, format!("{from} is done")),
        Sort::Fail => (RED, format!("{from} has failed")),
        Sort::Nudge | Sort::Notice | Sort::Phase => (YELLOW, format!("{from} -> {to}")),
    }
}

/// One word if all its recipients stand alike.
pub fn deliveries(message: &Message) -> String {
    let word = |stage| paint(delivery(stage).0, delivery(stage).1);
    match message.delivery() {
        Some(worst) if message.recipients.iter().all(|(_, stage)| *stage == worst) => word(worst),
        _ => list(message.recipients.iter().map(|(name, stage)| format!("{name} {}", word(*stage)))),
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

pub fn json(message: &Message) -> Value {
    let recipient = |(name, stage): &(_, _)| json!({"name": name, "delivery": delivery(*stage).1});
    json!({
        "id": message.id,
        "time": message.time.to_string(),
        "from": message.from,
        "to": message.to,
        "text": message.text,
        "kind": message.sort,
        "delivery": message.delivery().map(|stage| delivery(stage).1),
        "recipients": message.recipients.iter().map(recipient).collect::<Vec<_>>(),
    })
}

fn findings(sent: &Sent) -> impl Iterator<Item = (&str, &Finding)> {
    sent.outcome.iter().flat_map(|outcome| &outcome.last.verdicts).map(|verdict| (&*verdict.agent, &verdict.finding))
}

pub fn stored_line(sent: &Sent) -> String {
    let Message { id, to, recipients, .. } = &sent.message;
    match (sent.is_repeat, &sent.outcome) {
        (true, _) => format!("Message {id} to {to} was stored before, and is not sent twice."),
        (_, None) if !recipients.is_empty() => format!("Message {id} to {to} is queued. Nothing is proven."),
        _ => format!("Message {id} to {to} is stored."),
    }
}

/// All that a `send` came to, in a line for each recipient.
pub fn sent_text(sent: &Sent) -> String {
    findings(sent)
        .fold(stored_line(sent), |text, (name, finding)| format!("{text}\n{name}: {}", outcome::words(finding)))
}

pub fn sent_json(sent: &Sent) -> Value {
    let mut document = json!({"format": JSON_FORMAT, "team": sent.site.card.name, "repeat": sent.is_repeat});
    let mut message = json(&sent.message);
    for recipient in message["recipients"].as_array_mut().into_iter().flatten() {
        let finding = findings(sent).find(|(name, _)| recipient["name"] == *name);
        recipient["detail"] = json!(finding.map(|(_, finding)| outcome::words(finding)));
    }
    for (key, value) in message.as_object_mut().into_iter().flatten().filter(|(key, _)| *key != "text") {
        document[key] = value.take();
    }
    document
}
