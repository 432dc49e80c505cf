//! Keeps secrets out of the ledger's messages.
//!
//! A message that holds one is stored whole only for as long as a recipient is owed it. Meanwhile its row in
//! `redactions` has the text to show, which later takes the whole one's place. If the list of secrets could not be
//! read, that row says `WITHHELD` until it can.

use rusqlite::{Connection, params};

use super::{Ledger, text};
use crate::base::error::Result;
use crate::model::message::MessageId;
use crate::model::secrets::{Redacted, Secrets, WITHHELD};
use crate::store::TeamDir;
use crate::store::environment::Environments;

/// The stages in which a delivery needs its whole text: to paste it, or to know it in the input box.
const WHILE_UP: &str = "'queued', 'pasting', 'pasted', 'submitted', 'uncertain'";
/// The same once the team is down. These are pasted after `apply --resume`; a later stage has lost its pane.
const WHILE_DOWN: &str = "'queued', 'pasting'";

/// Turns stored messages into what may be shown.
pub(super) struct Redactor {
    secrets: Secrets,
    /// The list was applied to the ledger, and then removed with the team.
    is_final: bool,
}

impl Redactor {
    /// `redaction` is the message's row in `redactions`.
    pub fn shown(&self, stored: &str, redaction: Option<&str>) -> Redacted {
        self.secrets.redact(redaction.filter(|text| self.is_final || *text != WITHHELD).unwrap_or(stored))
    }
}

/// What is stored of a new message.
pub(super) struct NewText {
    pub text: String,
    pub redaction: Option<Redacted>,
}

impl NewText {
    pub fn new(dir: &TeamDir, whole: &str, has_recipients: bool) -> NewText {
        let secrets = dir.secrets();
        let shown = secrets.redact(whole);
        let text = match (has_recipients, secrets.is_known()) {
            (true, _) => whole.to_owned(),
            (false, true) => shown.to_string(),
            // A result must not be lost, and its sender's own variables are the likeliest to be in it.
            (false, false) => Environments::own().secrets().redact(whole).into(),
        };
        NewText { redaction: (*shown != text).then_some(shown), text }
    }
}

impl Ledger {
    pub(super) fn dir(&self) -> TeamDir {
        TeamDir::on(self.disk, self.path.parent().unwrap_or(&self.path))
    }

    pub(super) fn redactor(&self) -> Redactor {
        let (dir, secrets) = (self.dir(), self.dir().secrets());
        let is_final = !secrets.is_known() && Environments::were_removed(&dir);
        Redactor { secrets: if is_final { Secrets::new([]) } else { secrets }, is_final }
    }

    /// The list for what the ledger has already given out. It is empty once the team is down.
    pub fn secrets(&self) -> Secrets {
        self.redactor().secrets
    }

    /// Takes the secrets out of the messages that have been delivered, or never will be. Every pass ends with it.
    /// Inside another transaction it could not empty SQLite's log.
    pub fn redact_delivered(&self) -> Result<()> {
        let sql = "SELECT EXISTS (SELECT 1 FROM redactions)";
        if !self.with(|db| db.prepare_cached(sql)?.query_row([], |row| row.get::<_, bool>(0)))? {
            return Ok(());
        }
        let has_erased = self.transaction(|db| {
            self.review_withheld(db)?;
            replace_whole_texts(db, WHILE_UP)
        })?;
        if has_erased {
            self.empty_log();
        }
        Ok(())
    }

    /// Before the list is removed: applies it to the messages after `since`, which may be older than some of it.
    pub fn redact_for_good(&self, since: MessageId) -> Result<()> {
        let secrets = self.dir().secrets_or_own();
        self.transaction(|db| {
            self.review_withheld(db)?;
            let mut query = db.prepare(
                "SELECT id, coalesce(redactions.text, messages.text) FROM messages LEFT JOIN redactions ON message = id
                 WHERE id > ?",
            )?;
            let (mut rows, mut changed) = (query.query([since])?, Vec::new());
            while let Some(row) = rows.next()? {
                let shown = secrets.redact(text(row, 1)?);
                if *shown != *text(row, 1)? {
                    changed.push((row.get(0)?, shown));
                }
            }
            changed.iter().try_for_each(|(id, shown)| store(db, *id, shown))?;
            // An earlier release kept a second copy of each message in its delivery.
            db.execute("UPDATE deliveries SET text = '' WHERE text != '' AND progress ->> 'mail' NOT NULL", [])?;
            replace_whole_texts(db, WHILE_DOWN)
        })?;
        self.empty_log();
        Ok(())
    }

    /// Redacts the messages that were stored while the list could not be read, if it now can.
    fn review_withheld(&self, db: &Connection) -> rusqlite::Result<()> {
        let sql = "SELECT message FROM redactions WHERE text = ?";
        let ids: Vec<MessageId> =
            db.prepare_cached(sql)?.query_map([WITHHELD], |row| row.get(0))?.collect::<rusqlite::Result<_>>()?;
        let secrets = if ids.is_empty() { Secrets::unknown() } else { self.dir().secrets() };
        if !secrets.is_known() {
            return Ok(());
        }
        let mut query = db.prepare("SELECT coalesce((SELECT text FROM messages WHERE id = ?), '')")?;
        for id in ids {
            let stored: String = query.query_row([id], |row| row.get(0))?;
            match secrets.redact(&stored) {
                shown if *shown == stored => _ = db.execute("DELETE FROM redactions WHERE message = ?", [id])?,
                shown => store(db, id, &shown)?,
            }
        }
        Ok(())
    }

    /// SQLite's log still has the pages as they were. A reader can prevent this, until the next call or `down`.
    pub(super) fn empty_log(&self) {
        let _ = self.with(|db| {
            let limit: u32 = db.pragma_query_value(None, "busy_timeout", |row| row.get(0))?;
            db.pragma_update(None, "busy_timeout", 100)?;
            let _ = db.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)");
            db.pragma_update(None, "busy_timeout", limit)
        });
    }
}

pub(super) fn store(db: &Connection, id: MessageId, shown: &Redacted) -> rusqlite::Result<()> {
    db.prepare_cached("INSERT OR REPLACE INTO redactions VALUES (?, ?)")?.execute(params![id, &**shown]).map(drop)
}

/// Replaces a message's whole text by its redaction, once no recipient waits for it and no delivery in one of
/// `open_stages` has it. Returns whether any was replaced.
fn replace_whole_texts(db: &Connection, open_stages: &str) -> rusqlite::Result<bool> {
    let mut take = db.prepare_cached(&format!(
        "DELETE FROM redactions WHERE text != ? AND NOT EXISTS (
            SELECT 1 FROM inbox LEFT JOIN deliveries USING (token) WHERE inbox.message = redactions.message
            AND (inbox.token IS NULL OR (live AND progress ->> 'stage' IN ({open_stages}))))
         RETURNING message, text"
    ))?;
    let taken: Vec<(MessageId, String)> =
        take.query_map([WITHHELD], |row| Ok((row.get(0)?, row.get(1)?)))?.collect::<rusqlite::Result<_>>()?;
    for (id, shown) in &taken {
        db.execute("UPDATE messages SET text = ? WHERE id = ?", params![shown, id])?;
    }
    Ok(!taken.is_empty())
}
