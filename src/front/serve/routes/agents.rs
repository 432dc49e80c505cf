//! The routes that look into one agent, and stop or start it.

use std::path::PathBuf;
use std::sync::Arc;

use axum::extract::{Query, State};

use super::request::{
    Answer, NameAnd, QueryResult, UntilStopped, as_conflict, proven, require_waited, target_and, wait_policy,
};
use crate::base::error::Result;
use crate::engine::converge::WaitPolicy;
use crate::front::serve::bodies::{Conversation, Diff, Diffs, Ending, Entry, Latest, Restarting, Screen, Starting};
use crate::front::serve::json::Json;
use crate::front::serve::{Server, blocking};
use crate::model::launch::LaunchFlags;
use crate::model::secrets::Secrets;
use crate::ops::worktrees::{Selection, diff};
use crate::ops::{Quiet, logs, screen, start_stop};
use crate::plan::Ask;
use crate::report::{self, JSON_FORMAT, wire};

const USUAL_ENTRIES: u16 = 100;
/// A generated file can make a diff of any size, and a phone has to hold it.
const MAX_DIFF: usize = 4 << 20;

type Steered = Answer<Json<wire::Outcome<wire::Plan>>>;

pub async fn conversation(path: NameAnd<String>, query: QueryResult<Latest>) -> Answer<Json<Conversation>> {
    let ((target, agent), Query(Latest { last })) = (target_and(path)?, query?);
    let read = blocking(move || {
        let tail = logs::tail(&target, &agent, last.unwrap_or(USUAL_ENTRIES).into(), &mut Quiet)?;
        let (team, entries) = (target.name.to_string(), tail.items.into_iter().map(entry).collect());
        Ok(Conversation { format: JSON_FORMAT, team, agent, entries, earlier: tail.has_earlier })
    });
    Ok(Json(read.await.map_err(as_conflict)?))
}

fn entry(item: logs::Item) -> Entry {
    Entry { time: item.time.map(|time| time.to_string()), from: item.source.word(), text: item.text }
}

pub async fn live_screen(path: NameAnd<String>) -> Answer<Json<Screen>> {
    let (target, agent) = target_and(path)?;
    let read = blocking(move || {
        let screen = screen::screen(&target, &agent, &mut Quiet)?;
        Ok(Screen { format: JSON_FORMAT, team: target.name.to_string(), agent, screen })
    });
    Ok(Json(read.await.map_err(as_conflict)?))
}

pub async fn work(path: NameAnd<String>) -> Answer<Json<Diffs>> {
    let (target, agent) = target_and(path)?;
    let read = blocking(move || {
        let diffs = diff::diff(&target, Selection { who: Some(&agent), into: None }, &mut Quiet)?;
        let worktrees = diffs.worktrees.into_iter().map(|(worktree, diff)| shown(worktree.name, diff?, &diffs.secrets));
        Ok(Diffs { format: JSON_FORMAT, team: diffs.team.to_string(), worktrees: worktrees.collect::<Result<_>>()? })
    });
    Ok(Json(read.await.map_err(as_conflict)?))
}

fn shown(name: String, mut diff: diff::Diff, secrets: &Secrets) -> Result<Diff> {
    let mut text = String::from(diff.text(secrets)?);
    let cut = text.len() > MAX_DIFF;
    text.truncate(text.floor_char_boundary(MAX_DIFF));
    let names = |paths: &[PathBuf]| paths.iter().map(|path| path.to_string_lossy().into_owned()).collect();
    Ok(Diff {
        name,
        files: names(&diff.files),
        uncommitted: names(&diff.uncommitted),
        conflicts: names(&diff.conflicts),
        branch: diff.branch,
        into: diff.into,
        obstacle: diff.obstacle,
        notes: diff.notes,
        diff: text,
        cut,
    })
}

pub async fn stop(State(server): State<Arc<Server>>, path: NameAnd<String>, query: QueryResult<Ending>) -> Steered {
    let Query(Ending { force, timeout }) = query?;
    let flags = LaunchFlags { force: force == Some(true), ..LaunchFlags::default() };
    steer(server, path, Ask::Stop, flags, wait_policy(None, timeout)).await
}

pub async fn start(State(server): State<Arc<Server>>, path: NameAnd<String>, query: QueryResult<Starting>) -> Steered {
    let Query(Starting { fresh, wait, timeout }) = query?;
    let flags = LaunchFlags { fresh: fresh == Some(true), ..LaunchFlags::default() };
    steer(server, path, Ask::Start, flags, wait_policy(wait, timeout)).await
}

pub async fn restart(
    State(server): State<Arc<Server>>,
    path: NameAnd<String>,
    query: QueryResult<Restarting>,
) -> Steered {
    let Query(Restarting { fresh, force, wait, timeout }) = query?;
    let flags = LaunchFlags { fresh: fresh == Some(true), force: force == Some(true), ..LaunchFlags::default() };
    steer(server, path, Ask::Restart, flags, wait_policy(wait, timeout)).await
}

async fn steer(
    server: Arc<Server>,
    path: NameAnd<String>,
    ask: Ask,
    flags: LaunchFlags,
    wait_policy: WaitPolicy,
) -> Steered {
    let (target, agent) = target_and(path)?;
    let what = format!("{agent} is not proven to be {}", if ask == Ask::Stop { "stopped" } else { "started" });
    let options = start_stop::Options { ask, flags, forget: false, wait_policy };
    let changed = blocking(move || start_stop::steer(&target, &[&agent], &options, &mut UntilStopped(server)));
    let start_stop::Changed { ctx, proposal, outcome } = changed.await.map_err(as_conflict)?;
    require_waited(&outcome, wait_policy)?;
    proven(what, report::outcome::wire(report::plan::wire(&proposal), &outcome, &ctx), &outcome)
}
