//! The routes that show what needs a person, and answer it.

use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::{Query, State};
use axum::http::StatusCode;

use super::request::{Answer, NameAnd, QueryResult, UntilStopped, as_conflict, json_object, target_and, wait_policy};
use crate::front::output;
use crate::front::serve::bodies::{Answering, Denial, ItemAnswer};
use crate::front::serve::json::Json;
use crate::front::serve::{Server, blocking};
use crate::model::inbox::Reply;
use crate::ops::select::Target;
use crate::ops::{Quiet, answer, inbox};
use crate::report::{self, wire};

pub async fn list() -> Answer<Json<wire::Inbox>> {
    let teams = blocking(|| inbox::all(&mut Quiet)).await?;
    for team in &teams {
        output::include_team(&Target::named(team.name.clone()));
    }
    Ok(Json(report::inbox::wire(&teams)))
}

fn reply(body: &[u8]) -> Answer<Reply> {
    let hint = r#"send one of {"allow": true}, {"deny": "why"}, {"text": "…"}, {"choice": 1} and {"dismiss": true}"#;
    Ok(match json_object(body, "answer", hint)? {
        ItemAnswer::Allow(_) => Reply::Allow,
        ItemAnswer::Deny(Denial::Because(reason)) => Reply::Deny(reason),
        ItemAnswer::Deny(Denial::Plain(_)) => Reply::Deny(String::new()),
        ItemAnswer::Text(text) => Reply::Text(text),
        ItemAnswer::Choice(number) => Reply::Choice(number.0),
        ItemAnswer::Dismiss(_) => Reply::Dismiss,
    })
}

pub async fn answer_item(
    State(server): State<Arc<Server>>,
    path: NameAnd<String>,
    query: QueryResult<Answering>,
    body: Bytes,
) -> Answer<(StatusCode, Json<wire::Answered>)> {
    let ((target, id), Query(Answering { wait, timeout }), reply) = (target_and(path)?, query?, reply(&body)?);
    let answered = blocking(move || {
        let options = answer::Options { id: &id, reply, is_from_user: true, wait_policy: wait_policy(wait, timeout) };
        answer::answer(&target, &options, &mut UntilStopped(server))
    });
    let document = report::inbox::answered_wire(&answered.await.map_err(as_conflict)?);
    Ok((if document.proven { StatusCode::OK } else { StatusCode::ACCEPTED }, Json(document)))
}
