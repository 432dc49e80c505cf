//! Makes the `Redacted` text that the console, the HTTP server, the MCP server and the monitor write.
//!
//! What agents and users have said comes redacted by its team's whole list. This pass covers the rest, such as an error
//! that quotes git or ssh. It looks only for credentials, since a value like `postgres` may also be an agent's name.

use std::fmt::Display;
use std::sync::{LazyLock, PoisonError, RwLock, RwLockReadGuard};

use serde::Serialize;

use crate::model::secrets::{Redacted, Secrets};
use crate::ops::select::Target;
use crate::store::TeamDir;
use crate::store::environment::Environments;

/// Those of this process, and of every team that it has worked on.
static CREDENTIALS: LazyLock<RwLock<Secrets>> = LazyLock::new(|| RwLock::new(Environments::own_credentials()));

fn credentials() -> RwLockReadGuard<'static, Secrets> {
    CREDENTIALS.read().unwrap_or_else(PoisonError::into_inner)
}

/// Adds a team's credentials. It is called as the team is chosen, since `down` removes them.
pub fn include_team(target: &Target) {
    if let Ok(dir) = target.dir() {
        include_folder(&dir);
    }
}

pub fn include_folder(dir: &TeamDir) {
    let of_team = Environments::read(dir).credentials();
    let mut all = CREDENTIALS.write().unwrap_or_else(PoisonError::into_inner);
    *all = all.clone().and(of_team);
}

pub fn text(text: impl Display) -> Redacted {
    credentials().redact(&text.to_string())
}

pub fn json(document: &impl Serialize) -> Redacted {
    credentials().redact_json(document)
}

pub fn pretty_json(document: &impl Serialize) -> Redacted {
    credentials().redact_pretty_json(document)
}
