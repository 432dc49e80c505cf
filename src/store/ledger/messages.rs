//! The ledger's messages. Storing one needs no lock on the team.
//!
//! A message has a row in `inbox` for each recipient. That row's token is null while it waits, and then names the
//! delivery that took it. Both change in the transaction that stores the delivery, which has no copy of the text.
//! An empty token means that the message was dropped before any delivery took it.

use std::cell::LazyCell;
use std::collections::BTreeMap;

use rusqlite::{Connection, OptionalExtension, Row, params};

use super::redactions::{self, NewText};
use super::{Ledger, agent_name, from_json, message_kind, pruning, text, token};
use crate::base::digest::digest;
use crate::base::error::Result;
use crate::base::names::{AgentName, Token};
use crate::base::text::without_controls;
use crate::base::time::Time;
use crate::model::delivery::{Delivery, Stage};
use crate::model::inbox::Envelope;
use crate::model::message::{
    Added, Batcher, Mailbox, Manner, Message, MessageId, MessageKind, NewMessage, Rank, USER, append_message,
};
use crate::model::secrets::Redacted;
use crate::store::stored::StoredProgress;

const PAGE_BYTES: usize = 4 << 20;
/// The rank of a message that was withdrawn.
const WITHDRAWN: i64 = -1;

fn least_rank(manner: Manner) -> i64 {
    Rank::Peer.number_with(manner)
}

impl Ledger {
    /// Stores a message, unless one with its key exists. Its recipients get it whole, and anyone else redacted.
    pub fn add_message(&self, new_message: &NewMessage<'_>) -> Result<Added> {
        let NewMessage { from, to, text, key, sort, recipients, sent_at, manner } = new_message;
        let (time, name) = (sent_at.unwrap_or_else(|| self.disk.now()).0, serde_json::json!(sort));
        let stored = NewText::new(&self.dir(), text, !recipients.is_empty());
        self.transaction(|db| {
            if let Some(earlier) = self.earlier_with_key(db, new_message)? {
                return Ok(earlier);
            }
            let values = params![time, from, to, name.as_str(), key, stored.text];
            db.execute("INSERT INTO messages VALUES (NULL, ?, ?, ?, ?, ?, ?)", values)?;
            let id = db.last_insert_rowid();
            if let Some(shown) = &stored.redaction {
                redactions::store(db, id, shown)?;
            }
            let mut inbox = db.prepare_cached("INSERT INTO inbox VALUES (?, ?, ?, NULL)")?;
            for agent in *recipients {
                inbox.execute(params![id, &**agent, new_message.rank().number_with(*manner)])?;
            }
            if new_message.rank() == Rank::Peer {
                let done = matches!(sort, MessageKind::Done | MessageKind::Fail).then_some(id);
                db.execute(
                    "INSERT INTO voices VALUES (?1, ?2, ?3) ON CONFLICT DO UPDATE SET spoke_at = ?2, done = coalesce(?3, done)",
                    params![from, time, done],
                )?;
            }
            if id % pruning::INTERVAL == 0 {
                pruning::prune(db, id, &pruning::LIMIT)?;
            }
            Ok(Added { id, repeat: None })
        })
    }

    fn earlier_with_key(&self, db: &Connection, new: &NewMessage<'_>) -> rusqlite::Result<Option<Added>> {
        let Some(key) = &new.key else { return Ok(None) };
        // The earlier one may have been redacted since, or fetched from this host.
        let is_same_text = |earlier: &str| {
            earlier == new.text || earlier == digest([new.text]) || {
                let secrets = self.dir().secrets_or_own();
                secrets.redact(earlier) == secrets.redact(new.text)
            }
        };
        let read = |row: &Row<'_>| {
            Ok(Added { id: row.get(0)?, repeat: Some(text(row, 1)? == new.to && is_same_text(text(row, 2)?)) })
        };
        db.query_row("SELECT id, recipient, text FROM messages WHERE key = ?", [key], read).optional()
    }

    pub fn last_message(&self) -> Result<MessageId> {
        self.with(|db| db.query_row("SELECT coalesce(max(id), 0) FROM messages", [], |row| row.get(0)))
    }

    /// The newest message before `before`, once `skipped` have been passed over. 0 if there is none.
    pub fn message_before(&self, before: MessageId, skipped: u32) -> Result<MessageId> {
        let sql = "SELECT id FROM messages WHERE id < ? ORDER BY id DESC LIMIT 1 OFFSET ?";
        self.with(|db| {
            let id = db.prepare_cached(sql)?.query_row(params![before, skipped], |row| row.get(0));
            id.optional().map(Option::unwrap_or_default)
        })
    }

    /// Changes whenever another connection has stored something. It means nothing to any connection but this one.
    pub fn revision(&self) -> Result<i64> {
        self.with(|db| db.pragma_query_value(None, "data_version", |row| row.get(0)))
    }

    pub fn last_before(&self, time: Time) -> Result<MessageId> {
        let sql = "SELECT id FROM messages WHERE time < ? ORDER BY id DESC LIMIT 1";
        self.with(|db| db.query_row(sql, [time.0], |row| row.get(0)).optional().map(Option::unwrap_or_default))
    }

    pub fn message_time(&self, id: MessageId) -> Result<Option<Time>> {
        self.with(|db| {
            db.query_row("SELECT time FROM messages WHERE id = ?", [id], |row| row.get(0).map(Time)).optional()
        })
    }

    pub fn mailboxes(&self) -> Result<BTreeMap<AgentName, Mailbox>> {
        self.with(|db| {
            let mut boxes: BTreeMap<AgentName, Mailbox> = BTreeMap::new();
            let mut waiting = db.prepare_cached(
                "SELECT agent, count(*), max(rank % ?), min(message), min(iif(rank >= ?, message, NULL)),
                 min(iif(rank >= ?, message, NULL)) FROM inbox WHERE token IS NULL GROUP BY agent",
            )?;
            let mut rows = waiting.query([Rank::COUNT, least_rank(Manner::First), least_rank(Manner::Interrupt)])?;
            while let Some(row) = rows.next()? {
                let mailbox = boxes.entry(agent_name(row, 0)?).or_default();
                (mailbox.waiting, mailbox.rank, mailbox.first) =
                    (row.get(1)?, Rank::of_number(row.get(2)?), row.get(3)?);
                (mailbox.urgent, mailbox.interrupt) = (row.get(4)?, row.get(5)?);
            }
            let mut voices = db.prepare_cached(
                "SELECT agent, spoke_at, done, sort = 'fail', time FROM voices LEFT JOIN messages ON id = done",
            )?;
            let mut rows = voices.query([])?;
            while let Some(row) = rows.next()? {
                // An agent of another team has a row here under a name that is not valid in this one.
                let Ok(name) = agent_name(row, 0) else { continue };
                let mailbox = boxes.entry(name).or_default();
                mailbox.spoke_at = Time(row.get(1)?);
                mailbox.done = row.get::<_, Option<MessageId>>(2)?.zip(row.get(3)?);
                mailbox.done_at = row.get::<_, Option<i64>>(4)?.map(Time);
            }
            Ok(boxes)
        })
    }

    /// The oldest messages that wait for an agent from `first` on, as one delivery. They are taken once that is saved.
    pub fn next_batch(&self, agent: &AgentName, first: MessageId) -> Result<Option<Delivery>> {
        let token = Token::random(self.disk)?;
        let batched = self.with(|db| {
            let mut batcher = Batcher::new(&token);
            let mut waiting = db.prepare_cached(
                "SELECT id, sender, rank, text FROM inbox INDEXED BY waiting JOIN messages ON id = message
                 WHERE agent = ? AND token IS NULL AND message >= ? ORDER BY message",
            )?;
            let mut rows = waiting.query(params![&**agent, first])?;
            while let Some(row) = rows.next()?
                && let rank = row.get(2)?
                && batcher.add(
                    row.get(0)?,
                    text(row, 1)?,
                    (Rank::of_number(rank), Manner::of_number(rank)),
                    text(row, 3)?,
                )
            {}
            Ok(batcher.batch.map(|batch| (batcher.text, batch)))
        })?;
        Ok(batched.map(|(text, batch)| Delivery::of_messages(token, text, batch)))
    }

    /// Up to `most` messages after `since`, oldest first. Fewer come if they are large.
    pub fn messages(&self, since: MessageId, most: u32) -> Result<Vec<Message>> {
        let redactor = LazyCell::new(|| self.redactor());
        self.page(since, most, |stored, redaction| redactor.shown(stored, redaction))
    }

    /// Like `messages`, but not redacted, for the machine that runs the team and delivers them.
    pub fn messages_to_forward(&self, since: MessageId, most: u32) -> Result<Vec<Message<String>>> {
        self.page(since, most, |stored, _| stored.to_owned())
    }

    fn page<T>(
        &self,
        since: MessageId,
        most: u32,
        text_of: impl Fn(&str, Option<&str>) -> T,
    ) -> Result<Vec<Message<T>>> {
        self.with(|db| {
            let _snapshot = db.unchecked_transaction()?;
            let mut query = db.prepare_cached(
                "SELECT id, time, sender, recipient, sort, messages.text, redactions.text
                 FROM messages LEFT JOIN redactions ON message = id WHERE id > ? ORDER BY id LIMIT ?",
            )?;
            let (mut rows, mut page, mut bytes) = (query.query(params![since, most])?, Vec::new(), 0);
            while bytes < PAGE_BYTES
                && let Some(row) = rows.next()?
            {
                let (stored, redaction) = (text(row, 5)?, row.get::<_, Option<String>>(6)?);
                bytes += stored.len();
                page.push(message(db, row, text_of(stored, redaction.as_deref()))?);
            }
            Ok(page)
        })
    }

    pub fn message(&self, id: MessageId) -> Result<Option<Message>> {
        Ok(self.messages(id - 1, 1)?.pop().filter(|message| message.id == id))
    }

    /// The text of a `done`, for a later phase's prompt. It was redacted as it was stored, and is never withheld.
    pub fn result(&self, done: MessageId) -> Result<String> {
        let sql = "SELECT text FROM messages WHERE id = ?";
        self.with(|db| {
            db.prepare_cached(sql)?.query_row([done], |row| row.get(0)).optional().map(Option::unwrap_or_default)
        })
    }

    /// How far a message has come for each of its recipients.
    pub fn stages(&self, id: MessageId) -> Result<Vec<(AgentName, Stage)>> {
        self.with(|db| stages(db, id))
    }

    /// The delivery that took a message to an agent, without its text.
    pub fn carrier(&self, id: MessageId, agent: &AgentName) -> Result<Option<Delivery>> {
        let sql =
            "SELECT token, progress FROM inbox JOIN deliveries USING (token) WHERE message = ? AND inbox.agent = ?";
        let read =
            |row: &Row<'_>| Ok(from_json::<StoredProgress>(row, 1)?.into_delivery(token(row, 0)?, String::new()));
        self.with(|db| db.query_row(sql, params![id, &**agent], read).optional())
    }

    /// The first thing that an agent has said to the sender of `asked`, from `since` on.
    pub fn reply(&self, asked: &Message, agent: &AgentName, since: Time) -> Result<Option<Redacted>> {
        let sql = "SELECT id FROM messages WHERE id > ? AND sender = ? AND recipient = ? AND time >= ? AND text != '' ORDER BY id LIMIT 1";
        let values = params![asked.id, &**agent, asked.from, since.0];
        let Some(id) = self.with(|db| db.query_row(sql, values, |row| row.get(0)).optional())? else { return Ok(None) };
        Ok(self.message(id)?.map(|reply| reply.text))
    }

    /// Withdraws a message from the recipients that no delivery has taken it for. The caller holds the team's lock.
    pub fn withdraw(&self, id: MessageId) -> Result<()> {
        let sql = "UPDATE inbox SET token = '', rank = ? WHERE message = ? AND token IS NULL";
        self.transaction(|db| db.execute(sql, [WITHDRAWN, id]).map(drop))?;
        self.redact_delivered()
    }

    /// Puts the messages that this delivery took back into the queue. The caller holds the team's lock, and has saved the
    /// delivery as retired for the last time.
    pub fn return_messages(&self, token: &Token) -> Result<()> {
        self.transaction(|db| db.execute("UPDATE inbox SET token = NULL WHERE token = ?", [&**token]).map(drop))
    }

    /// What agents have written to the user after the message `since`, and since the team came up.
    pub fn messages_to_user(&self, since: MessageId, began: Time, most: usize) -> Result<Vec<Envelope>> {
        let sql = "SELECT id, time, sender FROM messages
                   WHERE id > ?1 AND time >= ?2 AND recipient = ?3 AND sender != ?3 AND sort = 'message' ORDER BY id";
        let read = |row: &Row<'_>| Ok(Envelope { id: row.get(0)?, time: Time(row.get(1)?), from: row.get(2)? });
        self.with(|db| db.prepare_cached(sql)?.query_map(params![since, began.0, USER], read)?.take(most).collect())
    }

    /// For a team that comes up again. It forgets who was done, and unless it `resumes` the conversations, drops the
    /// messages that still wait for them.
    pub fn begin_team(&self, resumes: bool) -> Result<()> {
        self.transaction(|db| {
            db.execute("DELETE FROM voices", [])?;
            db.execute("DELETE FROM outbox WHERE parcel IS NULL", [])?;
            db.execute("UPDATE inbox SET token = '' WHERE token IS NULL AND NOT ?", [resumes]).map(drop)
        })?;
        self.redact_delivered()
    }
}

/// Marks the delivery's messages as taken by it, in the transaction that saves it. Later saves find none left.
pub(super) fn take(db: &Connection, agent: &AgentName, delivery: &Delivery) -> rusqlite::Result<()> {
    let Some(batch) = delivery.progress.mail else { return Ok(()) };
    let sql =
        "UPDATE inbox INDEXED BY waiting SET token = ? WHERE token IS NULL AND agent = ? AND message BETWEEN ? AND ?";
    db.prepare_cached(sql)?.execute(params![&*delivery.token, &**agent, batch.first, batch.last]).map(drop)
}

/// What a delivery's own row holds of its text.
pub(super) fn own_text(delivery: &Delivery) -> &str {
    if delivery.is_brief() { &delivery.text } else { "" }
}

/// Puts a delivery's text together again from its messages. One that an earlier release stored has it already.
pub(super) fn with_text(db: &Connection, mut delivery: Delivery) -> rusqlite::Result<Delivery> {
    let Some(batch) = delivery.progress.mail.filter(|_| delivery.text.is_empty()) else { return Ok(delivery) };
    let mut query = db.prepare_cached(
        "SELECT id, sender, text FROM messages WHERE id BETWEEN ?1 AND ?2
         AND (id IN (?1, ?2) OR EXISTS (SELECT 1 FROM inbox WHERE message = id AND token = ?3)) ORDER BY id",
    )?;
    let mut rows = query.query(params![batch.first, batch.last, &*delivery.token])?;
    while let Some(row) = rows.next()? {
        if batch.is_command {
            delivery.text = without_controls(text(row, 2)?);
        } else {
            append_message(&mut delivery.text, &delivery.token, row.get(0)?, text(row, 1)?, text(row, 2)?);
        }
    }
    // Damage has taken its messages, so there is nothing to paste.
    if delivery.text.is_empty() && delivery.stage() == Stage::Queued {
        delivery.reject();
    }
    Ok(delivery)
}

fn message<T>(db: &Connection, row: &Row<'_>, body: T) -> rusqlite::Result<Message<T>> {
    let (id, sort) = (row.get(0)?, message_kind(row, 4)?);
    let recipients = stages(db, id)?;
    let mut withdrawn = Vec::new();
    if recipients.iter().any(|(_, stage)| *stage == Stage::Failed) {
        let mut query = db.prepare_cached("SELECT agent FROM inbox WHERE message = ? AND rank = ?")?;
        withdrawn = query.query_map([id, WITHDRAWN], |row| agent_name(row, 0))?.collect::<rusqlite::Result<_>>()?;
    }
    Ok(Message {
        id,
        time: Time(row.get(1)?),
        from: row.get(2)?,
        to: row.get(3)?,
        sort,
        text: body,
        recipients,
        withdrawn,
    })
}

fn stages(db: &Connection, id: MessageId) -> rusqlite::Result<Vec<(AgentName, Stage)>> {
    let mut query = db.prepare_cached(
        "SELECT inbox.agent, inbox.token IS NULL, live, progress -> 'stage', inbox.token = '' FROM inbox LEFT JOIN deliveries USING (token)
         WHERE message = ?",
    )?;
    let stage = |row: &Row<'_>| {
        Ok(match (row.get::<_, bool>(1)?, row.get::<_, Option<bool>>(2)?) {
            (true, _) => Stage::Queued,
            (_, None) if row.get(4)? => Stage::Failed,
            // Damage has taken its delivery.
            (_, None) => Stage::Uncertain,
            (_, Some(true)) => from_json(row, 3)?,
            (_, Some(false)) => from_json::<Stage>(row, 3)?.when_retired(),
        })
    };
    query.query_map([id], |row| stage(row).and_then(|stage| Ok((agent_name(row, 0)?, stage))))?.collect()
}
