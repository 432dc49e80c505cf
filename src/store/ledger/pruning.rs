//! The limit on history: messages, their deliveries, and events that were sent. The newest message always stays, so no
//! id is given twice.

use rusqlite::{Connection, OptionalExtension, params};

use super::Ledger;
use crate::base::digest::digest;
use crate::base::error::Result;
use crate::model::delivery::Delivery;
use crate::model::message::MessageId;

pub(super) struct Limit {
    pub messages: i64,
    /// Of their texts.
    pub bytes: i64,
}

/// docs/messages.md states it.
pub(super) const LIMIT: Limit = Limit { messages: 100_000, bytes: 1 << 30 };
/// A sent event is kept only so that it is not stored again.
pub(super) const EVENTS_KEPT: i64 = 100_000;
/// The limit is looked at once in this many messages.
pub(super) const INTERVAL: MessageId = 100;
/// A ledger that is far over the limit shrinks in steps, so that no `send` takes long.
const MAX_AT_ONCE: i64 = 1000;

/// Removes the oldest messages beyond the limit. Those stay that wait, that a live delivery has, or that are an
/// agent's last `done`.
pub(super) fn prune(db: &Connection, newest: MessageId, limit: &Limit) -> rusqlite::Result<()> {
    let last = (newest - limit.messages).max(last_beyond_bytes(db, limit.bytes)?).min(newest - 1);
    let mut query = db.prepare(
        "SELECT id FROM messages WHERE id <= ? AND id NOT IN (SELECT done FROM voices WHERE done NOT NULL)
         AND NOT EXISTS (SELECT 1 FROM inbox LEFT JOIN deliveries USING (token)
                         WHERE message = messages.id AND (inbox.token IS NULL OR live))
         ORDER BY id LIMIT ?",
    )?;
    let ids: Vec<MessageId> =
        query.query_map([last, MAX_AT_ONCE], |row| row.get(0))?.collect::<rusqlite::Result<_>>()?;
    ids.into_iter().try_for_each(|id| remove(db, id))
}

/// The newest message that does not fit, or 0.
fn last_beyond_bytes(db: &Connection, bytes: i64) -> rusqlite::Result<MessageId> {
    let pragma = |name: &str| db.pragma_query_value(None, name, |row| row.get::<_, i64>(0));
    if (pragma("page_count")? - pragma("freelist_count")?) * pragma("page_size")? <= bytes {
        return Ok(0);
    }
    let sql = "SELECT id FROM (SELECT id, sum(octet_length(text)) OVER (ORDER BY id DESC) AS total FROM messages)
               WHERE total > ? ORDER BY id DESC LIMIT 1";
    db.query_row(sql, [bytes], |row| row.get(0)).optional().map(Option::unwrap_or_default)
}

/// A delivery goes with the last of its messages.
fn remove(db: &Connection, id: MessageId) -> rusqlite::Result<()> {
    for sql in [
        "DELETE FROM deliveries WHERE token IN (SELECT token FROM inbox WHERE message = ?1) AND NOT EXISTS (
            SELECT 1 FROM inbox WHERE message BETWEEN progress ->> '$.mail.first' AND progress ->> '$.mail.last'
            AND message != ?1 AND inbox.token = deliveries.token)",
        "DELETE FROM inbox WHERE message = ?",
        "DELETE FROM redactions WHERE message = ?",
        "DELETE FROM messages WHERE id = ?",
    ] {
        db.prepare_cached(sql)?.execute([id])?;
    }
    Ok(())
}

/// Nothing refers to a brief once it is retired, and an agent that keeps restarting would pile them up.
pub(super) fn remove_if_retired_brief(db: &Connection, delivery: &Delivery) -> rusqlite::Result<()> {
    if delivery.is_brief() && delivery.progress.retired {
        db.prepare_cached("DELETE FROM deliveries WHERE token = ?")?.execute([&*delivery.token])?;
    }
    Ok(())
}

/// Forgets the oldest events that were sent. Those that wait or have failed stay.
pub(super) fn prune_events(db: &Connection) -> rusqlite::Result<()> {
    let sql = "DELETE FROM outbox WHERE parcel IS NULL AND rowid <= (SELECT max(rowid) FROM outbox) - ?";
    db.prepare_cached(sql)?.execute([EVENTS_KEPT]).map(drop)
}

impl Ledger {
    /// On a host: the machine that runs the team has stored the messages after `since`, up to `last`. Only a digest
    /// of each text stays here, by which a second `send` with its key is known.
    pub fn forget_fetched(&self, since: MessageId, last: MessageId) -> Result<()> {
        self.transaction(|db| {
            let mut query =
                db.prepare("SELECT id, iif(key IS NULL, NULL, text) FROM messages WHERE id > ? AND id <= ?")?;
            let read = |row: &rusqlite::Row<'_>| Ok((row.get(0)?, row.get(1)?));
            let fetched: Vec<(MessageId, Option<String>)> =
                query.query_map([since, last], read)?.collect::<rusqlite::Result<_>>()?;
            for (id, keyed) in fetched {
                let rest = keyed.map(|text| digest([text.as_str()])).unwrap_or_default();
                db.execute("UPDATE messages SET text = ? WHERE id = ?", params![rest, id])?;
            }
            db.execute("DELETE FROM redactions WHERE message <= ?", [last])?;
            // Nothing is delivered from here, so no recipient would ever let go of them.
            db.execute("DELETE FROM inbox WHERE message <= ?", [last - LIMIT.messages]).map(drop)
        })?;
        self.empty_log();
        Ok(())
    }
}
