//! Copies every row that can be read from a ledger, damaged or of an earlier format, into a new database.

use std::collections::BTreeSet;

use rusqlite::types::ValueRef;
use rusqlite::{Connection, Row, Statement, params_from_iter};
use serde::de::DeserializeOwned;

use super::schema::{FORMAT, format, migrate};
use super::{HostNote, agent_name, from_json, is_damage, message_kind, token};
use crate::model::outbox::PendingEvent;
use crate::model::summary::Summary;
use crate::model::team::Team;
use crate::store::stored::{StoredPhaseProgress, StoredProgress, StoredRecord};

/// A search for rows beyond a damaged page ends after this many ids in a row that cannot be read.
const MAX_PROBES: u32 = 10_000;

/// The names of the tables that could not be read whole.
pub type Losses = BTreeSet<String>;

/// Fills `new`, which has no tables yet, and brings it to the current format.
pub fn salvage(old: &Connection, new: &Connection) -> rusqlite::Result<Losses> {
    let _snapshot = old.unchecked_transaction()?;
    migrate(new, readable(format(old))?.filter(|found| (1..FORMAT).contains(found)).unwrap_or(FORMAT))?;
    let (transaction, mut losses) = (new.unchecked_transaction()?, Losses::new());
    for name in strings(new, "SELECT name FROM sqlite_schema WHERE type = 'table'")? {
        if !Table::new(&name, old, new)?.copy()? {
            losses.insert(name);
        }
    }
    transaction.commit()?;
    migrate(new, FORMAT).map(|()| losses)
}

/// Whether its pages are in order, and it has the tables and indexes of its format.
pub fn is_sound(db: &Connection) -> rusqlite::Result<bool> {
    let check = || {
        let (expected, names) = (Connection::open_in_memory()?, "SELECT name FROM sqlite_schema ORDER BY name");
        migrate(&expected, format(db)?)?;
        Ok(strings(db, "PRAGMA integrity_check(1)")? == ["ok"] && strings(db, names)? == strings(&expected, names)?)
    };
    Ok(readable(check())? == Some(true))
}

/// `None` for damage. Any other error, such as a full disk, says nothing of what can be read.
fn readable<T>(result: rusqlite::Result<T>) -> rusqlite::Result<Option<T>> {
    match result {
        Err(error) if is_damage(&error) => Ok(None),
        result => result.map(Some),
    }
}

fn strings(db: &Connection, sql: &str) -> rusqlite::Result<Vec<String>> {
    db.prepare(sql)?.query_map([], |row| row.get(0))?.collect()
}

struct Table<'a> {
    name: &'a str,
    old: &'a Connection,
    insert: Statement<'a>,
    /// For each column: whether it holds text and not integers, and whether it may be null.
    columns: Vec<(bool, bool)>,
    /// The columns of its primary key. `None` if its rows are stored by their rowids.
    key: Option<Vec<String>>,
    has_bad_row: bool,
}

impl<'a> Table<'a> {
    fn new(name: &'a str, old: &'a Connection, new: &'a Connection) -> rusqlite::Result<Self> {
        let columns = format!("FROM pragma_table_info('{name}')");
        let names = strings(new, &format!("SELECT name {columns}"))?;
        let has_rowids = new.prepare(&format!("SELECT rowid FROM {name}")).is_ok();
        let key = strings(new, &format!("SELECT name {columns} WHERE pk ORDER BY pk"))?;
        // Rowids are kept, since they are the order of the outbox.
        let targets: Vec<&str> = names.iter().map(String::as_str).chain(has_rowids.then_some("rowid")).collect();
        let values = vec!["?"; targets.len()].join(", ");
        let insert =
            new.prepare(&format!("INSERT OR IGNORE INTO {name} ({}) VALUES ({values})", targets.join(", ")))?;
        let columns = new
            .prepare(&format!("SELECT type = 'TEXT', NOT \"notnull\" {columns}"))?
            .query_map([], |row| Ok((row.get(0)?, row.get(1)?)))?
            .collect::<rusqlite::Result<_>>()?;
        Ok(Table { name, old, insert, columns, key: (!has_rowids).then_some(key), has_bad_row: false })
    }

    /// Returns whether every row was read.
    fn copy(mut self) -> rusqlite::Result<bool> {
        let name = self.name;
        let (select, key) = match &self.key {
            Some(key) => (format!("SELECT * FROM {name} NOT INDEXED"), key.clone()),
            None => (format!("SELECT *, rowid FROM {name} NOT INDEXED"), vec!["rowid".to_owned()]),
        };
        let mut last = 0;
        if self.copy_rows(&format!("{select} ORDER BY {}", key.join(", ")), &mut last)? {
            return Ok(!self.has_bad_row);
        }
        // A scan ends at a damaged page. One from the other end gets the rows behind it.
        self.copy_rows(&format!("{select} ORDER BY {} DESC", key.join(" DESC, ")), &mut 0)?;
        // Those between two damaged pages are reached only by their ids.
        let mut probes = 0;
        while self.key.is_none() && probes < MAX_PROBES {
            let start = last.saturating_add(1);
            last = start;
            if self.copy_rows(&format!("{select} WHERE rowid >= {start} ORDER BY rowid"), &mut last)? {
                break;
            }
            probes = if last > start { 0 } else { probes + 1 };
        }
        if name == "inbox" {
            // This index has all that there is to know of the messages that still wait.
            self.copy_rows(
                "SELECT message, agent, rank, token FROM inbox INDEXED BY waiting WHERE token IS NULL",
                &mut 0,
            )?;
        }
        Ok(false)
    }

    /// Returns whether the query ran to its end. `last` follows the highest rowid that it gave.
    fn copy_rows(&mut self, sql: &str, last: &mut i64) -> rusqlite::Result<bool> {
        let Some(mut query) = readable(self.old.prepare(sql))? else { return Ok(false) };
        let (mut rows, count) = (query.query([])?, self.insert.parameter_count());
        loop {
            let Some(row) = readable(rows.next())? else { return Ok(false) };
            let Some(row) = row else { return Ok(true) };
            if self.key.is_none() {
                *last = row.get(count - 1).unwrap_or(*last).max(*last);
            }
            match (0..count).map(|at| row.get_ref(at)).collect::<rusqlite::Result<Vec<_>>>() {
                Ok(values) if self.has_its_types(&values) && decode(self.name, row).is_ok() => {
                    self.insert.execute(params_from_iter(values))?;
                }
                _ => self.has_bad_row = true,
            }
        }
    }

    fn has_its_types(&self, values: &[ValueRef<'_>]) -> bool {
        values.iter().zip(&self.columns).all(|(value, &(is_text, may_be_null))| match value {
            ValueRef::Null => may_be_null,
            ValueRef::Integer(_) => !is_text,
            ValueRef::Text(bytes) => is_text && str::from_utf8(bytes).is_ok(),
            ValueRef::Real(_) | ValueRef::Blob(_) => false,
        })
    }
}

/// Decodes a row as the ledger's queries do. One that they cannot decode would fail them again after a repair.
fn decode(table: &str, row: &Row<'_>) -> rusqlite::Result<()> {
    fn json<T: DeserializeOwned>(row: &Row<'_>, column: usize) -> rusqlite::Result<()> {
        if row.get_ref(column)? == ValueRef::Null { Ok(()) } else { from_json::<T>(row, column).map(drop) }
    }
    let name = |column| agent_name(row, column);
    match table {
        "generations" => json::<Team>(row, 2),
        "agents" => name(0).and_then(|_| json::<StoredRecord>(row, 1)),
        "deliveries" => token(row, 1).and(name(3)).and_then(|_| json::<StoredProgress>(row, 5)),
        "messages" => message_kind(row, 4).map(drop),
        "inbox" => name(1).map(drop),
        "course" => json::<StoredPhaseProgress>(row, 1),
        "outbox" => json::<PendingEvent>(row, 3),
        "summary" => json::<Summary>(row, 1),
        "hosts" => json::<HostNote>(row, 1),
        _ => Ok(()),
    }
}
