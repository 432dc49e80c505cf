//! What follows when a query finds damage. A writer sets the file aside and replaces its content with what can be
//! saved. A reader makes the same content in memory, and leaves the file as it is.
//!
//! The content is replaced in one write transaction on the same file. So other processes keep their connections, and
//! none of their writes falls between the salvage and the new content.

use std::path::Path;
use std::time::Duration;

use rusqlite::Connection;
use rusqlite::backup::{Backup, StepResult};
use rusqlite::config::DbConfig;

use super::connection::{open_database, use_log};
use super::reconcile::reconcile;
use super::salvage::{Losses, is_sound, salvage};
use super::{Access, Damage, Fault, Ledger, Query, READ_IN_PART, insert_notice, to_json};
use crate::base::error::{Context, Error, Result};
use crate::base::text::list;
use crate::model::message::MessageId;
use crate::model::team::Team;
use crate::store::TeamDir;
use crate::store::disk::{Disk, LockMode, Stamp};

/// The ending of the file that has the newest generation again. The panes' marks cannot rebuild that.
pub const TEAM_COPY: &str = "db.team";
/// The ending of the file in which a reader of old messages reports damage, since no writer may ever query those.
pub const DAMAGE_REPORT: &str = "db.report";
const LOCK_WAIT: Duration = Duration::from_secs(60);

/// The ledger's content in memory, in the current format.
pub(super) struct MemoryCopy {
    db: Connection,
    /// Of the database and its log, before they were read.
    stamps: [Option<Stamp>; 2],
}

/// Whether there is a ledger. A repair that replaces the file leaves none for a moment, and is waited for.
pub fn exists(disk: &dyn Disk, path: &Path) -> bool {
    let lock = path.with_extension("lock");
    let has_waited = || disk.stamp(&lock).is_some() && disk.lock(&lock, LockMode::Shared, LOCK_WAIT).is_ok();
    disk.stamp(path).is_some() || (has_waited() && disk.stamp(path).is_some())
}

impl Ledger {
    /// Reads all of a team's ledger, and so also finds damage that no query has met.
    pub fn find_damage(dir: &TeamDir) -> Result<Option<String>> {
        let ledger = Ledger::existing(dir, Access::ReadMessages)?;
        let check = || {
            let old = ledger.open_damaged()?;
            Ok(salvage(&old, &Connection::open_in_memory()?)?.is_empty() && is_sound(&old)?)
        };
        if ledger.is_current() && !check().map_err(|fault: Fault| fault.into_error(&ledger.path))? {
            ledger.note_damage("a check of the whole file failed", READ_IN_PART);
        }
        Ok(ledger.damage())
    }

    pub(super) fn note_damage(&self, cause: &str, consequence: &str) {
        let text = format!("the ledger {} is damaged ({cause}), {consequence}", self.path.display());
        if self.damage.borrow().as_ref().is_none_or(|known| known.text != text) {
            self.damage.replace(Some(Damage { cause: cause.to_owned(), text, is_told: false }));
            if self.access == Access::ReadMessages {
                let _ = self.disk.replace(&self.path.with_extension(DAMAGE_REPORT), cause.as_bytes());
            }
        }
    }

    pub(super) fn repair_reported_damage(&self) {
        if let Ok(cause) = self.disk.read(&self.path.with_extension(DAMAGE_REPORT)) {
            // No query of this command may need that part.
            let _ = self.repair(&String::from_utf8_lossy(&cause));
        }
    }

    /// Stores a generation, and keeps the copy of it. At no moment is the copy of another generation.
    pub(super) fn with_team_copy<T>(&self, team: &Team, store: impl FnOnce() -> Result<T>) -> Result<T> {
        if self.database.borrow().is_none() {
            return store();
        }
        let file = self.path.with_extension(TEAM_COPY);
        let _ = self.disk.remove(&file);
        store().inspect(|_| _ = self.disk.replace(&file, to_json(team).as_bytes()))
    }

    /// Runs a query on the copy in memory, which is made again whenever the file has changed.
    pub(super) fn read_copy(&self, query: &mut Query<'_>) -> Result<(), Fault> {
        let stamps = ["db", "db-wal"].map(|ending| self.disk.stamp(&self.path.with_extension(ending)));
        let copy = match self.copy.take().filter(|copy| copy.stamps == stamps) {
            Some(copy) => copy,
            None => {
                let db = Connection::open_in_memory()?;
                let (losses, _) = self.rebuild(&self.open_damaged()?, &db)?;
                if !losses.is_empty() && self.damage.borrow().is_none() {
                    self.note_damage("not all of it can be read", READ_IN_PART);
                }
                MemoryCopy { db, stamps }
            }
        };
        let result = query(&copy.db);
        self.copy.replace(Some(copy));
        Ok(result?)
    }

    /// Does nothing if the file turns out to be sound, as it is once another process has repaired it.
    pub(super) fn repair(&self, cause: &str) -> Result<()> {
        let lock = self.disk.lock(&self.path.with_extension("lock"), LockMode::Exclusive, LOCK_WAIT)?;
        let lock = lock.ok_or_else(|| Error::failed("another ensemble is still repairing the team's ledger"))?;
        let repaired = match self.replace_content(cause) {
            Err(Fault::Damaged(_)) => self.replace_file(cause).map(Some),
            repaired => repaired,
        };
        if let Some(text) = repaired.map_err(|fault| fault.into_error(&self.path))? {
            self.dir().note(&text);
            self.damage.replace(Some(Damage { cause: cause.to_owned(), text, is_told: false }));
        }
        let _ = self.disk.remove(&self.path.with_extension(DAMAGE_REPORT));
        drop(lock);
        if self.is_current() { Ok(()) } else { self.connect().map_err(|fault| fault.into_error(&self.path)) }
    }

    /// Returns what to tell the user, unless the file is sound.
    fn replace_content(&self, cause: &str) -> Result<Option<String>, Fault> {
        let (new, mut file) = (Connection::open_in_memory()?, self.open_damaged()?);
        // A backup's first step takes the write lock, which it holds to its end. It would be the last step too if there
        // were no page to copy.
        new.execute_batch("PRAGMA user_version = 0")?;
        super::schema::format(&file)?;
        if self.disk.stamp(&self.path.with_extension("db-wal")).is_none() {
            // Without a log, that lock would keep the salvage from reading.
            return Err(Fault::Damaged(cause.to_owned()));
        }
        let backup = Backup::new(&new, &mut file)?;
        step(&backup, 0)?;
        let old = self.open_damaged()?;
        let (losses, next_message) = self.rebuild(&old, &new)?;
        if losses.is_empty() && is_sound(&old)? {
            return Ok(None);
        }
        let text = self.add_notice(&new, next_message, cause, &losses)?;
        // Only SQLite may read the file: closing any other descriptor of it would drop this process's locks.
        step(&Backup::new(&old, &mut self.create("db.damaged")?)?, -1)?;
        step(&backup, -1).map(|()| Some(text))
    }

    /// For a file that SQLite cannot write to, because its header is damaged.
    fn replace_file(&self, cause: &str) -> Result<String, Fault> {
        let new = self.create("db.fresh")?;
        use_log(&new)?;
        let (losses, next_message) = self.rebuild(&self.open_damaged()?, &new)?;
        let text = self.add_notice(&new, next_message, cause, &losses)?;
        new.close().map_err(|(_, error)| error)?;
        self.database.take();

        let file = |ending| self.path.with_extension(ending);
        let moving = || format!("set {} aside", self.path.display());
        self.disk.rename(&self.path, &file("db.damaged")).context(moving)?;
        let _ = ["db.damaged-wal", "db-shm"].map(|ending| self.disk.remove(&file(ending)));
        let _ = self.disk.rename(&file("db-wal"), &file("db.damaged-wal"));
        self.disk.rename(&file("db.fresh"), &self.path).context(moving)?;
        Ok(text)
    }

    /// A new connection has no cached pages. With this setting it also reads a file that is cut short, or whose list
    /// of tables is damaged in part.
    fn open_damaged(&self) -> rusqlite::Result<Connection> {
        let db = open_database(self.disk, &self.path)?;
        db.set_db_config(DbConfig::SQLITE_DBCONFIG_WRITABLE_SCHEMA, true)?;
        db.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
        Ok(db)
    }

    /// An empty private database beside the ledger.
    fn create(&self, ending: &str) -> Result<Connection, Fault> {
        let path = self.path.with_extension(ending);
        let _ = ["wal", "shm"].map(|log| self.disk.remove(&self.path.with_extension(format!("{ending}-{log}"))));
        self.disk.replace(&path, b"")?;
        Ok(open_database(self.disk, &path)?)
    }

    fn rebuild(&self, old: &Connection, new: &Connection) -> rusqlite::Result<(Losses, MessageId)> {
        let losses = salvage(old, new)?;
        let copy = self.disk.read(&self.path.with_extension(TEAM_COPY)).ok();
        let team = copy.and_then(|bytes| serde_json::from_slice::<Team>(&bytes).ok());
        reconcile(new, &losses, team.as_ref(), self.disk.now()).map(|next_message| (losses, next_message))
    }

    /// Says in the feed what happened, and returns those words.
    fn add_notice(&self, new: &Connection, id: MessageId, cause: &str, losses: &Losses) -> rusqlite::Result<String> {
        let mut lost: Vec<&str> = losses.iter().map(|table| content_of(table)).collect();
        lost.sort_unstable();
        lost.dedup();
        let lost = match lost[..] {
            [] => "nothing was lost".to_owned(),
            _ => format!("it may lack some {}, and the rest is read from the panes' marks", list(lost)),
        };
        let text = format!(
            "the ledger {} is damaged ({cause}), so it is kept as ledger.db.damaged; a new one has what could be read: {lost}",
            self.path.display()
        );
        insert_notice(new, Some(id), self.disk.now(), &text)?;
        Ok(text)
    }
}

fn step(backup: &Backup<'_, '_>, pages: i32) -> Result<(), Fault> {
    match backup.step(pages)? {
        StepResult::Done | StepResult::More => Ok(()),
        _ => Err(Error::failed("cannot repair the team's ledger: another process keeps it locked").into()),
    }
}

/// What a table holds, in the words of the docs.
fn content_of(table: &str) -> &str {
    match table {
        "generations" => "applied teams",
        "agents" | "voices" => "agents' records",
        "deliveries" | "inbox" => "deliveries",
        "messages" | "redactions" | "hosts" => "messages",
        "course" => "progress of phases",
        "outbox" | "pauses" => "webhook events",
        "summary" => "results for `report`",
        other => other,
    }
}
