//! The ledger's generations of the team, its progress through the phases, and the agents' records and deliveries.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use rusqlite::{Connection, OptionalExtension, Row, params};

use super::{Generation, Ledger, agent_name, from_json, insert_notice, messages, pruning, to_json, token};
use crate::base::error::Result;
use crate::base::names::AgentName;
use crate::model::phase_progress::PhaseProgress;
use crate::model::record::History;
use crate::model::team::Team;
use crate::model::team::role::{ContentId, Contents};
use crate::store::stored::{StoredPhaseProgress, StoredProgress, StoredRecord};

const GENERATIONS_KEPT: i64 = 10;

impl Ledger {
    pub fn generation(&mut self) -> Result<Option<Generation>> {
        if self.database.borrow().is_some() {
            self.newest = self.with(|db| newest_generation(db, self.newest.as_ref()))?;
        }
        Ok(self.newest.clone())
    }

    /// Looks for these contents in the kept generations. An agent whose restart was held back still runs with
    /// earlier ones.
    pub fn earlier_contents(&self, wanted: &BTreeSet<&ContentId>) -> Result<Contents> {
        self.with(|db| {
            let mut query = db.prepare("SELECT team -> 'contents' FROM generations ORDER BY number DESC")?;
            let (mut rows, mut found) = (query.query([])?, Contents::new());
            while found.len() < wanted.len()
                && let Some(row) = rows.next()?
            {
                let contents: Contents = from_json(row, 0).unwrap_or_default();
                found.extend(contents.into_iter().filter(|(id, _)| wanted.contains(id)));
            }
            Ok(found)
        })
    }

    pub fn store_generation(&mut self, team: Arc<Team>) -> Result<()> {
        let store = |db: &Connection| {
            db.execute("INSERT INTO generations VALUES (NULL, ?, ?)", params![self.disk.now().0, to_json(&*team)])?;
            let number = db.last_insert_rowid();
            db.execute("DELETE FROM generations WHERE number <= ?", [number - GENERATIONS_KEPT]).map(|_| number)
        };
        let number = self.with_team_copy(&team, || self.transaction(store))?;
        self.newest = Some(Generation { number, team });
        Ok(())
    }

    pub fn phase_progress(&self) -> Result<Option<PhaseProgress>> {
        self.with(|db| {
            db.query_row("SELECT record FROM course", [], |row| {
                from_json::<StoredPhaseProgress>(row, 0).map(Into::into)
            })
            .optional()
        })
    }

    /// Stores the progress, and `line` in the feed. If it `enters` a phase, earlier phases' waiting prompts
    /// are dropped.
    pub fn store_phase_progress(&self, phase_progress: &PhaseProgress, enters: bool, line: &str) -> Result<()> {
        self.transaction(|db| {
            write_phase_progress(db, phase_progress)?;
            if enters {
                let sql = "UPDATE inbox SET token = ''
                           WHERE token IS NULL AND (SELECT sort FROM messages WHERE id = message) = 'phase'";
                db.execute(sql, [])?;
            }
            insert_notice(db, None, self.disk.now(), line)
        })
    }

    pub fn histories(&self) -> Result<BTreeMap<AgentName, History>> {
        let mut histories = self.take_read_ahead().map_or_else(|| self.with(histories), Ok)?;
        histories.extend(self.unsaved.borrow().clone());
        Ok(histories)
    }

    /// Does the work of the next `histories` now, for a caller that waits for something else. A failure is left to that.
    pub fn read_ahead(&mut self) -> Option<&BTreeMap<AgentName, History>> {
        let database = self.database.get_mut().as_mut().filter(|database| !database.is_older)?;
        database.read_ahead = database.version().zip(histories(&database.db).ok());
        database.read_ahead.as_ref().map(|(_, histories)| histories)
    }

    fn take_read_ahead(&self) -> Option<BTreeMap<AgentName, History>> {
        // Inside a transaction, the connection is borrowed.
        let mut database = self.database.try_borrow_mut().ok()?;
        let database = database.as_mut()?;
        let (version, histories) = database.read_ahead.take()?;
        (database.version()? == version).then_some(histories)
    }

    /// Stores records and deliveries, all or none.
    pub fn save<'a>(&self, histories: impl IntoIterator<Item = (&'a AgentName, &'a History)>) -> Result<()> {
        self.save_all(&histories.into_iter().collect::<Vec<_>>())
    }

    fn save_all(&self, histories: &[(&AgentName, &History)]) -> Result<()> {
        if histories.is_empty() {
            return Ok(());
        }
        let is_saved = self.transaction(|db| {
            let mut agent = db.prepare_cached("INSERT OR REPLACE INTO agents VALUES (?, ?)")?;
            let mut delivery = db.prepare_cached(
                "INSERT INTO deliveries (token, time, agent, live, progress, text) VALUES (?, ?, ?, ?, ?, ?)
                 ON CONFLICT (token) DO UPDATE SET agent = excluded.agent, live = excluded.live, progress = excluded.progress",
            )?;
            for &(name, history) in histories {
                agent.execute(params![&**name, to_json(&StoredRecord::from(&history.record))])?;
                for one in &history.deliveries {
                    messages::take(db, name, one)?;
                    let (is_live, progress) = (!one.progress.retired, to_json(&StoredProgress::from(one)));
                    let text = messages::own_text(one);
                    delivery.execute(params![&*one.token, self.disk.now().0, &**name, is_live, progress, text])?;
                    pruning::remove_if_retired_brief(db, one)?;
                }
            }
            Ok(true)
        })?;
        let mut unsaved = self.unsaved.borrow_mut();
        for &(name, history) in histories {
            if self.is_optional && !is_saved {
                unsaved.insert(name.clone(), history.clone());
            } else {
                unsaved.remove(name);
            }
        }
        Ok(())
    }

    pub fn rename(&self, from: &AgentName, to: &AgentName) -> Result<()> {
        self.transaction(|db| {
            db.execute("UPDATE deliveries SET live = 0 WHERE live AND agent = ?", [&**to])?;
            db.execute("UPDATE deliveries SET agent = ?2 WHERE live AND agent = ?1", [&**from, &**to])?;
            db.execute("UPDATE OR IGNORE inbox SET agent = ?2 WHERE token IS NULL AND agent = ?1", [&**from, &**to])?;
            db.execute("UPDATE OR REPLACE voices SET agent = ?2 WHERE agent = ?1", [&**from, &**to])?;
            db.execute("UPDATE OR REPLACE agents SET name = ?2 WHERE name = ?1", [&**from, &**to]).map(drop)
        })
    }

    /// For when another manifest has taken the name of a team that is down. None of the old conversations are its own.
    pub fn forget_agents(&self) -> Result<()> {
        self.begin_team(false)?;
        self.transaction(|db| {
            db.execute_batch("DELETE FROM agents; DELETE FROM course; UPDATE deliveries SET live = 0 WHERE live")
        })
    }
}

pub(super) fn write_phase_progress(db: &Connection, progress: &PhaseProgress) -> rusqlite::Result<()> {
    db.execute("INSERT OR REPLACE INTO course VALUES (1, ?)", [to_json(&StoredPhaseProgress::from(progress))]).map(drop)
}

/// If that is still `known`, its team is not read again.
pub(super) fn newest_generation(db: &Connection, known: Option<&Generation>) -> rusqlite::Result<Option<Generation>> {
    let mut query =
        db.prepare_cached("SELECT number, iif(number = ?, NULL, team) FROM generations ORDER BY number DESC LIMIT 1")?;
    let read = |row: &Row<'_>| match (row.get(0)?, known) {
        (number, Some(known)) if number == known.number => Ok(known.clone()),
        (number, _) => Ok(Generation { number, team: Arc::new(from_json(row, 1)?) }),
    };
    query.query_row([known.map(|known| known.number)], read).optional()
}

pub(super) fn histories(db: &Connection) -> rusqlite::Result<BTreeMap<AgentName, History>> {
    // One transaction, so that a reader without the team's lock sees both tables at the same moment.
    let _snapshot = db.unchecked_transaction()?;
    let mut agents = db.prepare_cached("SELECT name, record FROM agents")?;
    let agents = agents.query_map([], |row| {
        Ok((agent_name(row, 0)?, History { record: from_json::<StoredRecord>(row, 1)?.into(), deliveries: Vec::new() }))
    })?;
    let mut histories: BTreeMap<AgentName, History> = agents.collect::<rusqlite::Result<_>>()?;
    let mut deliveries =
        db.prepare_cached("SELECT agent, token, text, progress FROM deliveries WHERE live ORDER BY id")?;
    let mut rows = deliveries.query([])?;
    while let Some(row) = rows.next()? {
        let delivery = from_json::<StoredProgress>(row, 3)?.into_delivery(token(row, 1)?, row.get(2)?);
        histories.entry(agent_name(row, 0)?).or_default().deliveries.push(messages::with_text(db, delivery)?);
    }
    Ok(histories)
}
