//! What a report needs once the team's panes and its private variables are gone.

use std::collections::HashMap;

use rusqlite::{OptionalExtension, params};

use super::{Ledger, from_json, text, to_json};
use crate::base::error::Result;
use crate::model::message::MessageId;
use crate::model::secrets::without_secrets;
use crate::model::summary::Summary;

impl Ledger {
    pub fn summary(&self) -> Result<Option<Summary>> {
        self.with(|db| db.query_row("SELECT record FROM summary", [], |row| from_json(row, 0)).optional())
    }

    pub fn store_summary(&self, summary: &Summary) -> Result<()> {
        self.transaction(|db| db.execute("INSERT OR REPLACE INTO summary VALUES (1, ?)", [to_json(summary)]).map(drop))
    }

    /// Keeps a copy without the secrets of each message after `since` that holds one.
    pub fn store_redactions(&self, since: MessageId, secrets: &[String]) -> Result<()> {
        self.transaction(|db| {
            let mut query = db.prepare("SELECT id, text FROM messages WHERE id > ?")?;
            let mut rows = query.query([since])?;
            while let Some(row) = rows.next()? {
                let (id, said): (MessageId, _) = (row.get(0)?, text(row, 1)?);
                if secrets.iter().any(|secret| said.contains(secret)) {
                    db.execute(
                        "INSERT OR IGNORE INTO redactions VALUES (?, ?)",
                        params![id, without_secrets(said, secrets)],
                    )?;
                }
            }
            Ok(())
        })
    }

    pub fn redactions(&self) -> Result<HashMap<MessageId, String>> {
        let sql = "SELECT message, text FROM redactions";
        self.with(|db| db.prepare(sql)?.query_map([], |row| Ok((row.get(0)?, row.get(1)?)))?.collect())
    }
}
