//! The routes that show teams, and take one down.

use std::sync::Arc;

use axum::extract::{Query, State};
use axum::http::header;
use axum::response::{IntoResponse, Response, Sse};

use super::request::{Answer, Name, QueryResult, proven, target, wait_policy};
use crate::front::output;
use crate::front::serve::bodies::Ending;
use crate::front::serve::json::Json;
use crate::front::serve::{Server, blocking};
use crate::ops::select::Target;
use crate::ops::{Quiet, down, status};
use crate::report::{self, wire};

pub async fn list() -> Answer<Json<wire::Teams>> {
    Ok(Json(report::status::teams_wire(&blocking(|| status::teams(&mut Quiet)).await?)))
}

pub async fn metrics() -> Answer<Response> {
    let teams = blocking(|| status::teams(&mut Quiet)).await?;
    for team in &teams {
        output::include_team(&Target::named(team.name.clone()));
    }
    let text = output::text(report::metrics::text(&teams)).to_string();
    Ok(([(header::CONTENT_TYPE, report::metrics::CONTENT_TYPE)], text).into_response())
}

pub async fn one(name: Name) -> Answer<Json<wire::Status>> {
    let target = target(name)?;
    Ok(Json(report::status::wire(&blocking(move || status::status(&target, status::Detail::Drift, &mut Quiet)).await?)))
}

pub async fn overview(State(server): State<Arc<Server>>) -> Response {
    Sse::new(server.overview.events(server.stopping.clone())).into_response()
}

pub async fn take_down(name: Name, query: QueryResult<Ending>) -> Answer<Json<wire::Outcome<wire::Closing>>> {
    let (target, Query(Ending { force, timeout })) = (target(name)?, query?);
    let (name, options) = (
        target.name.clone(),
        down::Options {
            force: force == Some(true),
            dry_run: false,
            abandon: Vec::new(),
            wait_policy: wait_policy(None, timeout),
        },
    );
    let closed = blocking(move || match down::down(&target, &options, &mut Quiet)? {
        None => target.info().map(|_| None),
        closed => Ok(closed),
    });
    let closed = closed.await?;
    let planned = report::plan::down_wire(&name, closed.as_ref());
    match closed.as_ref().and_then(|closed| Some((&closed.ctx, closed.outcome.as_ref()?))) {
        Some((ctx, outcome)) => {
            proven(format!("team {name} is not down yet"), report::outcome::wire(planned, outcome, ctx), outcome)
        }
        None => Ok(Json(wire::Outcome {
            planned,
            exit: 0,
            waited: true,
            session: None,
            agents: Vec::new(),
            unreachable: Vec::new(),
        })),
    }
}
