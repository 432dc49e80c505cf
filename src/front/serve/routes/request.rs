//! What the handlers share: reading a request, waiting, and turning an outcome into an answer.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::rejection::{PathRejection, QueryRejection};
use axum::extract::{Path, Query};
use axum::http::{HeaderMap, StatusCode};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::base::error::{Class, Error, Exit, Result};
use crate::base::names::{NAME_RULE, TeamName};
use crate::base::text::one_line;
use crate::engine::converge::{Listener, Outcome, WaitPolicy};
use crate::front::output;
use crate::front::serve::Server;
use crate::front::serve::json::Json;
use crate::front::serve::problem::Problem;
use crate::ops::Watcher;
use crate::ops::select::Target;
use crate::plan::verdict::Verdict;
use crate::report::wire;

/// What a handler returns.
pub type Answer<T> = Result<T, Problem>;
pub type Name = Result<Path<String>, PathRejection>;
/// A team's name, and an agent, an item or a message of that team.
pub type NameAnd<T> = Result<Path<(String, T)>, PathRejection>;
pub type QueryResult<T> = Result<Query<T>, QueryRejection>;

/// Ends a request's wait when the server is told to stop. The supervisor does the rest.
pub struct UntilStopped(pub Arc<Server>);

impl Watcher for UntilStopped {}

impl Listener for UntilStopped {
    fn progress(&mut self, _: &[Verdict]) {}
    fn warn(&mut self, warning: &str) {
        tracing::warn!("{warning}");
    }
    fn has_had_enough(&mut self) -> bool {
        *self.0.stopping.borrow()
    }
}

/// Only a name is taken, never a path.
fn named(name: &str) -> Answer<Target> {
    let missing =
        || Problem::new(StatusCode::NOT_FOUND, format!("there is no team `{}`", one_line(name, 80))).hint(NAME_RULE);
    TeamName::parse(name).map(Target::named).inspect(output::include_team).ok_or_else(missing)
}

pub fn target(name: Name) -> Answer<Target> {
    named(&name?.0)
}

pub fn target_and<T>(path: NameAnd<T>) -> Answer<(Target, T)> {
    let Path((name, part)) = path?;
    Ok((named(&name)?, part))
}

/// Reads a body that is a JSON object. `what` and `hint` are for the error.
pub fn json_object<T: DeserializeOwned>(body: &[u8], what: &str, hint: &str) -> Answer<T> {
    // serde would also take a list of the values.
    let fields = serde_json::from_slice::<serde_json::Map<_, _>>(body);
    fields.and_then(|fields| serde_json::from_value(fields.into())).map_err(|error| {
        bad_request(format!("the body is no {what}: {}", one_line(&error.to_string(), 300))).hint(hint)
    })
}

pub fn wait_policy(wait: Option<bool>, timeout: Option<u16>) -> WaitPolicy {
    let timeout = timeout.map(|seconds| WaitPolicy::Timeout(Duration::from_secs(seconds.into())));
    if wait == Some(false) { WaitPolicy::None } else { timeout.unwrap_or_default() }
}

pub fn bad_request(error: String) -> Problem {
    Problem::new(StatusCode::BAD_REQUEST, error)
}

pub fn header<'a>(headers: &'a HeaderMap, name: &str) -> Answer<Option<&'a str>> {
    headers.get(name).map(|value| value.to_str()).transpose().map_err(|_| bad_request(format!("{name} is not ASCII")))
}

/// For a valid request that fails because of the manifest, or of how the team stands.
pub fn as_conflict(error: Error) -> Error {
    if error.exit == Exit::Usage && error.class == Class::Other { error.of(Class::Conflict) } else { error }
}

/// Only an outcome that is complete and proven gets a success status.
pub fn proven<T: Serialize>(
    what: String,
    document: wire::Outcome<T>,
    outcome: &Outcome,
) -> Answer<Json<wire::Outcome<T>>> {
    if outcome.exit() == Exit::Done {
        return Ok(Json(document));
    }
    let troubles = document.agents.iter().filter(|agent| agent.result != "proven");
    let troubles: Vec<String> =
        troubles.map(|agent| format!("{}: {}", agent.name, agent.detail)).chain(document.unreachable.clone()).collect();
    Err(Problem::unfinished(format!("{what} ({})", one_line(&troubles.join("; "), 1000)), &document))
}

/// Fails for a wait that the server's own end has cut short.
pub fn require_waited(outcome: &Outcome, wait_policy: WaitPolicy) -> Answer<()> {
    if outcome.waited || matches!(wait_policy, WaitPolicy::None) {
        return Ok(());
    }
    Err(Problem::new(StatusCode::SERVICE_UNAVAILABLE, "the server is stopping, so nothing is proven")
        .hint("the supervisor goes on; apply again to wait for it"))
}
