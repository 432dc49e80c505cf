//! The routes that send a team's messages, and read them.

use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::{Query, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::sse::{KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use futures_util::StreamExt;

use super::request::{
    Answer, Name, NameAnd, QueryResult, UntilStopped, as_conflict, bad_request, header, json_object, target,
    target_and, wait_policy,
};
use crate::base::error::{Exit, Result};
use crate::front::serve::bodies::{Following, NewMessage, Page, Sending, Since};
use crate::front::serve::feeds::{Follower, SharedFeed};
use crate::front::serve::json::{Json, opening};
use crate::front::serve::{Server, blocking};
use crate::model::message::{Manner, Message, MessageId};
use crate::ops::Quiet;
use crate::ops::messages::feed::Feed;
use crate::ops::messages::{cancel, send};
use crate::ops::select::Target;
use crate::report::{self, JSON_FORMAT, wire};

pub async fn send_message(
    State(server): State<Arc<Server>>,
    name: Name,
    query: QueryResult<Sending>,
    headers: HeaderMap,
    body: Bytes,
) -> Answer<(StatusCode, Json<wire::Sent>)> {
    let (target, Query(Sending { wait, timeout })) = (target(name)?, query?);
    let NewMessage { to, text, interrupt, command } =
        json_object(&body, "message", r#"send {"to": "AGENT", "text": "…"}"#)?;
    let manner = match (interrupt == Some(true), command == Some(true)) {
        (true, true) => return Err(bad_request("a message cannot be both an interrupt and a command".into())),
        (true, false) => Manner::Interrupt,
        (false, true) => Manner::Command,
        (false, false) => Manner::Plain,
    };
    let key = header(&headers, "Idempotency-Key")?.map(str::to_owned);
    let sent = blocking(move || {
        let options = send::Options {
            to: &to,
            text: &text,
            key: key.as_deref(),
            wait_policy: wait_policy(wait, timeout),
            is_from_user: true,
            manner,
        };
        send::send(&target, &options, &mut UntilStopped(server))
    });
    let sent = sent.await?;
    let is_proven = sent.message.recipients.is_empty()
        || sent.outcome.as_ref().is_some_and(|outcome| outcome.waited && outcome.exit() == Exit::Done);
    Ok((if is_proven { StatusCode::OK } else { StatusCode::ACCEPTED }, Json(report::feed::sent_wire(&sent))))
}

pub async fn withdraw(path: NameAnd<MessageId>) -> Answer<Json<wire::Message>> {
    let (target, id) = target_and(path)?;
    let message = blocking(move || cancel::cancel(&target, id, &mut Quiet)).await.map_err(as_conflict)?;
    Ok(Json(report::feed::wire(&message)))
}

fn message_id(id: u64) -> Answer<MessageId> {
    MessageId::try_from(id).map_err(|_| bad_request("that is too large for a message's id".into()))
}

/// The id to read after: `since`, or a later one if there are more than `last` messages up to `end`.
fn start(feed: &Feed, since: MessageId, last: Option<u16>, end: MessageId) -> Result<MessageId> {
    let Some(last) = last else { return Ok(since) };
    Ok(since.max(feed.start_before(end + 1, last.into())?))
}

pub async fn feed(State(server): State<Arc<Server>>, name: Name, query: QueryResult<Since>) -> Answer<Json<Page>> {
    let (Target { name, .. }, Query(Since { since, last, before, texts })) = (target(name)?, query?);
    let (since, before) = (message_id(since.unwrap_or(0))?, before.map(message_id).transpose()?);
    let team = name.to_string();
    let wire = move |message: &Message| {
        let whole = report::feed::wire(message);
        if texts == Some(false) { wire::Message { text: None, ..whole } } else { whole }
    };
    let shared = SharedFeed::of(&server, &name).await?;
    let page = shared.with(move |feed| {
        let end = before.map_or_else(|| feed.last(), |before| feed.start_before(before, 0))?;
        let start = start(feed, since, last, end)?;
        let messages: Vec<_> =
            feed.page_after(start)?.iter().take_while(|message| message.id <= end).map(wire).collect();
        let next = messages.last().map_or(start, |message| message.id);
        let earlier = feed.start_before(start.min(end) + 1, 0)? > 0;
        Ok(Page { format: JSON_FORMAT, team, messages, next, more: next < end, earlier })
    });
    Ok(Json(page.await?))
}

pub async fn events(
    State(server): State<Arc<Server>>,
    name: Name,
    query: QueryResult<Following>,
    headers: HeaderMap,
) -> Answer<Response> {
    let (Target { name, .. }, Query(Following { since, last, states })) = (target(name)?, query?);
    let resumed = header(&headers, "Last-Event-ID")?.filter(|id| !id.is_empty()).map(str::parse).transpose();
    let resumed = resumed.map_err(|_| bad_request("Last-Event-ID is no message's id".into()))?;
    let since = message_id(resumed.or(since).unwrap_or(0))?;
    let last = if resumed.is_some() { None } else { last };
    let shared = SharedFeed::of(&server, &name).await?;
    let since = shared.with(move |feed| start(feed, since, last, feed.last()?)).await?;
    let greeting = futures_util::stream::iter([Ok(opening())]);
    let events = Follower::new(&server, name, shared, since, states == Some(true)).stream();
    Ok(Sse::new(greeting.chain(events)).keep_alive(KeepAlive::default()).into_response())
}
