//! The settings of a connection to a ledger.

use std::path::Path;
use std::time::Duration;

use rusqlite::Connection;

use crate::store::disk::Disk;

const BUSY_WAIT: Duration = Duration::from_secs(10);

pub(super) fn open_database(disk: &dyn Disk, path: &Path) -> rusqlite::Result<Connection> {
    let db = disk.open_database(path)?;
    db.busy_timeout(BUSY_WAIT)?;
    Ok(db)
}

/// Switches a new file to WAL. There is nothing to lose yet, so that needs no wait for the disk.
pub(super) fn use_log(db: &Connection) -> rusqlite::Result<()> {
    db.execute_batch("PRAGMA synchronous = OFF; PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL")
}
