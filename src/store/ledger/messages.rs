//! The ledger's messages. Storing one needs no lock on the team.
//!
//! A message has a row in `inbox` for each recipient. That row's token is null while it waits, and then names the
//! delivery that took it. Both change in the transaction that stores the delivery.

use std::collections::BTreeMap;

use rusqlite::{Connection, OptionalExtension, Row, params};

use super::{Ledger, agent_name, from_json, text, unreadable};
use crate::base::error::Result;
use crate::base::names::{AgentName, Token};
use crate::base::time::Time;
use crate::model::message::{Added, Batcher, Mailbox, Message, MessageId, MessageKind, NewMessage, Rank};
use crate::model::record::{Delivery, Progress, Stage};

const PAGE_BYTES: usize = 4 << 20;

impl Ledger {
    pub fn add_message(&self, new_message: &NewMessage<'_>) -> Result<Added> {
        let NewMessage { from, to, text, key, sort, recipients } = new_message;
        let (now, name) = (Time::now().0, serde_json::json!(sort));
        self.transaction(|db| {
            if key.is_some() {
                let earlier = db.query_row(
                    "SELECT id, recipient = ? AND text = ? FROM messages WHERE key = ?",
                    params![to, text, key],
                    |row| Ok(Added { id: row.get(0)?, repeat: Some(row.get(1)?) }),
                );
                if let Some(earlier) = earlier.optional()? {
                    return Ok(earlier);
                }
            }
            db.execute("INSERT INTO messages VALUES (NULL, ?, ?, ?, ?, ?, ?)", params![now, from, to, name.as_str(), key, text])?;
            let id = db.last_insert_rowid();
            let mut inbox = db.prepare_cached("INSERT INTO inbox VALUES (?, ?, ?, NULL)")?;
            for agent in *recipients {
                inbox.execute(params![id, &**agent, new_message.rank() as i64])?;
            }
            if new_message.rank() == Rank::Peer {
                let done = matches!(sort, MessageKind::Done | MessageKind::Fail).then_some(id);
                db.execute(
                    "INSERT INTO voices VALUES (?1, ?2, ?3) ON CONFLICT DO UPDATE SET spoke_at = ?2, done = coalesce(?3, done)",
                    params![from, now, done],
                )?;
            }
            Ok(Added { id, repeat: None })
        })
    }

    pub fn last_message(&self) -> Result<MessageId> {
        self.with(|db| db.query_row("SELECT coalesce(max(id), 0) FROM messages", [], |row| row.get(0)))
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
                "SELECT agent, count(*), max(rank), min(message) FROM inbox WHERE token IS NULL GROUP BY agent",
            )?;
            let mut rows = waiting.query([])?;
            while let Some(row) = rows.next()? {
                let mailbox = boxes.entry(agent_name(row)?).or_default();
                (mailbox.waiting, mailbox.rank, mailbox.first) =
                    (row.get(1)?, Rank::of_number(row.get(2)?), row.get(3)?);
            }
            let mut voices = db.prepare_cached(
                "SELECT agent, spoke_at, done, sort = 'fail', time FROM voices LEFT JOIN messages ON id = done",
            )?;
            let mut rows = voices.query([])?;
            while let Some(row) = rows.next()? {
                // An agent of another team has a voice, and no mailbox.
                let Ok(name) = agent_name(row) else { continue };
                let mailbox = boxes.entry(name).or_default();
                mailbox.spoke_at = Time(row.get(1)?);
                mailbox.done = row.get::<_, Option<MessageId>>(2)?.zip(row.get(3)?);
                mailbox.done_at = row.get::<_, Option<i64>>(4)?.map(Time);
            }
            Ok(boxes)
        })
    }

    /// The oldest messages that wait for an agent, as one delivery. They are taken once that is saved.
    pub fn next_batch(&self, agent: &AgentName) -> Result<Option<Delivery>> {
        let token = Token::random()?;
        let mut batcher = Batcher::new(&token);
        self.with(|db| {
            let mut waiting = db.prepare_cached(
                "SELECT id, sender, rank, text FROM inbox INDEXED BY waiting JOIN messages ON id = message
                 WHERE agent = ? AND token IS NULL ORDER BY message",
            )?;
            let mut rows = waiting.query([&**agent])?;
            while let Some(row) = rows.next()?
                && batcher.add(row.get(0)?, text(row, 1)?, Rank::of_number(row.get(2)?), text(row, 3)?)
            {}
            Ok(())
        })?;
        let Batcher { batch, text, .. } = batcher;
        Ok(batch.map(|batch| Delivery { token, text, progress: Progress { mail: Some(batch), ..Progress::default() } }))
    }

    /// Up to `most` messages after `since`, oldest first. Fewer come if they are large.
    pub fn messages(&self, since: MessageId, most: u32) -> Result<Vec<Message>> {
        self.with(|db| {
            let _snapshot = db.unchecked_transaction()?;
            let mut query = db.prepare_cached(
                "SELECT id, time, sender, recipient, sort, text FROM messages WHERE id > ? ORDER BY id LIMIT ?",
            )?;
            let (mut rows, mut page, mut bytes) = (query.query(params![since, most])?, Vec::new(), 0);
            while bytes < PAGE_BYTES
                && let Some(row) = rows.next()?
            {
                let message = message(db, row)?;
                bytes += message.text.len();
                page.push(message);
            }
            Ok(page)
        })
    }

    pub fn message(&self, id: MessageId) -> Result<Option<Message>> {
        Ok(self.messages(id - 1, 1)?.pop())
    }

    /// How far a message has come for each of its recipients.
    pub fn stages(&self, id: MessageId) -> Result<Vec<(AgentName, Stage)>> {
        self.with(|db| stages(db, id))
    }

    /// The delivery that took a message to an agent, without its text.
    pub fn carrier(&self, id: MessageId, agent: &AgentName) -> Result<Option<(String, Progress)>> {
        let sql =
            "SELECT token, progress FROM inbox JOIN deliveries USING (token) WHERE message = ? AND inbox.agent = ?";
        self.with(|db| db.query_row(sql, params![id, &**agent], |row| Ok((row.get(0)?, from_json(row, 1)?))).optional())
    }

    /// The first thing that an agent has said to the sender of `asked`, from `since` on.
    pub fn reply(&self, asked: &Message, agent: &AgentName, since: Time) -> Result<Option<String>> {
        let sql = "SELECT text FROM messages WHERE id > ? AND sender = ? AND recipient = ? AND time >= ? AND text != '' ORDER BY id LIMIT 1";
        self.with(|db| db.query_row(sql, params![asked.id, &**agent, asked.from, since.0], |row| row.get(0)).optional())
    }

    /// A team comes up again. Nobody is done, and what still waits is for conversations that only a resume brings back.
    pub fn begin_team(&self, resumes: bool) -> Result<()> {
        self.transaction(|db| {
            db.execute("DELETE FROM voices", [])?;
            db.execute("DELETE FROM outbox WHERE parcel IS NULL", [])?;
            db.execute("UPDATE inbox SET token = '' WHERE token IS NULL AND NOT ?", [resumes]).map(drop)
        })
    }
}

/// Part of the transaction that saves the delivery. Later saves find nothing left to take.
pub(super) fn take(db: &Connection, agent: &AgentName, delivery: &Delivery) -> rusqlite::Result<()> {
    let Some(batch) = delivery.progress.mail else { return Ok(()) };
    let sql =
        "UPDATE inbox INDEXED BY waiting SET token = ? WHERE token IS NULL AND agent = ? AND message BETWEEN ? AND ?";
    db.prepare_cached(sql)?.execute(params![&*delivery.token, &**agent, batch.first, batch.last]).map(drop)
}

fn message(db: &Connection, row: &Row<'_>) -> rusqlite::Result<Message> {
    let (id, sort) = (row.get(0)?, serde_json::from_value(text(row, 4)?.into()).map_err(|error| unreadable(4, error))?);
    Ok(Message {
        id,
        time: Time(row.get(1)?),
        from: row.get(2)?,
        to: row.get(3)?,
        sort,
        text: row.get(5)?,
        recipients: stages(db, id)?,
    })
}

fn stages(db: &Connection, id: MessageId) -> rusqlite::Result<Vec<(AgentName, Stage)>> {
    let mut query = db.prepare_cached(
        "SELECT inbox.agent, inbox.token IS NULL, live, progress -> 'stage' FROM inbox LEFT JOIN deliveries USING (token)
         WHERE message = ?",
    )?;
    let stage = |row: &Row<'_>| {
        Ok(match (row.get::<_, bool>(1)?, row.get::<_, Option<bool>>(2)?) {
            (true, _) => Stage::Queued,
            (_, None) => Stage::Failed,
            (_, Some(is_live)) => match from_json(row, 3)? {
                stage if is_live => stage,
                Stage::Queued => Stage::Failed,
                Stage::Pasting | Stage::Pasted | Stage::Submitted => Stage::Uncertain,
                stage => stage,
            },
        })
    };
    query.query_map([id], |row| stage(row).and_then(|stage| Ok((agent_name(row)?, stage))))?.collect()
}
