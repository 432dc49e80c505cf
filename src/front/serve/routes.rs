//! The API. One table gives both the router and the OpenAPI file.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::Bytes;
use axum::extract::rejection::{PathRejection, QueryRejection};
use axum::extract::{Path, Query, State};
use axum::handler::Handler;
use axum::http::{HeaderMap, Method, StatusCode, Uri};
use axum::middleware::from_fn_with_state;
use axum::response::sse::{KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use axum::routing::{any, get};
use futures_util::StreamExt;
use serde::Serialize;

use super::bodies::{Applying, Ending, Following, Health, NewMessage, Page, Sending, Since};
use super::feeds::{Follower, Shared};
use super::guard::{Access, admit};
use super::json::Json;
use super::openapi::{self, Route};
use super::problem::Problem;
use super::{Server, blocking, page};
use crate::agents::login::has_credentials;
use crate::base::error::{Class, Error, Exit, Result};
use crate::base::names::{NAME_RULE, TeamName};
use crate::base::text::one_line;
use crate::engine::converge::{Listener, Outcome, WaitPolicy};
use crate::front::output;
use crate::model::kind::Program;
use crate::model::launch::LaunchFlags;
use crate::model::message::MessageId;
use crate::ops::messages::send;
use crate::ops::select::Target;
use crate::ops::{Quiet, Watcher, apply, down, status};
use crate::plan::verdict::Verdict;
use crate::report::{self, JSON_FORMAT, wire};

pub const PREFIX: &str = "/api/v1";

type Answer<T> = Result<T, Problem>;
type Name = Result<Path<String>, PathRejection>;
type QueryResult<T> = Result<Query<T>, QueryRejection>;

pub fn routes() -> Vec<Route> {
    use Access::{Metered, Open, Token};
    let (get, post) = (Method::GET, Method::POST);
    vec![
        Route::new("health", &get, "/health", Open, health).gives::<Health>(200, "The server runs"),
        Route::new("openapi", &get, "/openapi.json", Metered, async || Json(openapi_document()))
            .gives::<serde_json::Value>(200, "This description of the API"),
        Route::new("teams", &get, "/teams", Metered, teams)
            .gives::<wire::Teams>(200, "Every team that is up, with its agents' states"),
        Route::new("status", &get, "/teams/{name}", Metered, team)
            .gives::<wire::Status>(200, "One team, up or down, with its drift"),
        Route::new("plan", &get, "/teams/{name}/plan", Metered, plan)
            .gives::<wire::Plan>(200, "What applying the team's manifest would do"),
        Route::new("apply", &post, "/teams/{name}/apply", Metered, apply_own)
            .query::<Applying>()
            .gives::<wire::Outcome<wire::Plan>>(200, "The team's own manifest is applied"),
        Route::new("down", &Method::DELETE, "/teams/{name}", Metered, take_down)
            .query::<Ending>()
            .gives::<wire::Outcome<wire::Closing>>(200, "The team is down"),
        Route::new("send", &post, "/teams/{name}/messages", Metered, send_message)
            .query::<Sending>()
            .header("Idempotency-Key", "^[!-~]{1,200}$", "A second request with this key stores nothing")
            .takes::<NewMessage>()
            .gives::<wire::Sent>(200, "The message is confirmed, or is queued and needs nobody's help")
            .gives::<wire::Sent>(202, "The message is stored, and is not proven: see its recipients"),
        Route::new("feed", &get, "/teams/{name}/feed", Token, feed)
            .query::<Since>()
            .gives::<Page>(200, "Up to 500 messages, oldest first"),
        Route::new("events", &get, "/teams/{name}/events", Token, events)
            .query::<Following>()
            .header("Last-Event-ID", "^[0-9]{1,15}$", "Go on after this message. It outranks `since`")
            .streams("An event `message` for each message, with its id. An event `error` ends the stream"),
    ]
}

pub fn router(server: Arc<Server>) -> Router {
    let guard = |access: Access| from_fn_with_state((server.clone(), access), admit);
    let router = routes().into_iter().fold(Router::new(), |router, route| {
        router.route(&format!("{PREFIX}{}", route.path), route.handler.route_layer(guard(route.access)))
    });
    let refuse = |status: StatusCode, what: &'static str| {
        async move |method: Method, uri: Uri| {
            Problem::new(status, format!("{what} {method} {}", one_line(uri.path(), 200)))
                .hint(format!("GET {PREFIX}/openapi.json lists the routes"))
        }
    };
    router
        .route("/", get(page::page).route_layer(guard(Access::Open)))
        .method_not_allowed_fallback(
            refuse(StatusCode::METHOD_NOT_ALLOWED, "this route does not take").layer(guard(Access::Token)),
        )
        .fallback(any(refuse(StatusCode::NOT_FOUND, "there is no route for")).layer(guard(Access::Token)))
        .with_state(server)
}

/// Ends a request's wait when the server is told to stop. The supervisor does the rest.
struct UntilStopped(Arc<Server>);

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
fn target(name: Name) -> Answer<Target> {
    let Path(name) = name?;
    let missing =
        || Problem::new(StatusCode::NOT_FOUND, format!("there is no team `{}`", one_line(&name, 80))).hint(NAME_RULE);
    TeamName::parse(&name).map(Target::named).inspect(output::include_team).ok_or_else(missing)
}

fn wait_policy(wait: Option<bool>, timeout: Option<u16>) -> WaitPolicy {
    let timeout = timeout.map(|seconds| WaitPolicy::Timeout(Duration::from_secs(seconds.into())));
    if wait == Some(false) { WaitPolicy::None } else { timeout.unwrap_or_default() }
}

fn bad_request(error: String) -> Problem {
    Problem::new(StatusCode::BAD_REQUEST, error)
}

fn header<'a>(headers: &'a HeaderMap, name: &str) -> Answer<Option<&'a str>> {
    headers.get(name).map(|value| value.to_str()).transpose().map_err(|_| bad_request(format!("{name} is not ASCII")))
}

/// For a valid request that fails because of the manifest.
fn as_conflict(error: Error) -> Error {
    if error.exit == Exit::Usage && error.class == Class::Other { error.of(Class::Conflict) } else { error }
}

/// Only an outcome that is complete and proven gets a success status.
fn answer<T: Serialize>(what: String, document: wire::Outcome<T>, outcome: &Outcome) -> Answer<Json<wire::Outcome<T>>> {
    if outcome.exit() == Exit::Done {
        return Ok(Json(document));
    }
    let troubles = document.agents.iter().filter(|agent| agent.result != "proven");
    let troubles: Vec<String> =
        troubles.map(|agent| format!("{}: {}", agent.name, agent.detail)).chain(document.unreachable.clone()).collect();
    Err(Problem::unfinished(format!("{what} ({})", one_line(&troubles.join("; "), 1000)), &document))
}

async fn health(State(server): State<Arc<Server>>) -> Json<Health> {
    let login = |kind| (kind, Program::named(kind).is_some_and(has_credentials));
    let logins = BTreeMap::from(["claude", "codex", "gemini"].map(login));
    let (uptime, credentials) = (server.started.elapsed().as_secs(), logins.values().any(|present| *present));
    Json(Health { status: "ok", version: env!("CARGO_PKG_VERSION"), uptime, credentials, logins })
}

async fn teams() -> Answer<Json<wire::Teams>> {
    Ok(Json(report::status::teams_wire(&blocking(|| status::teams(&mut Quiet)).await?)))
}

async fn team(name: Name) -> Answer<Json<wire::Status>> {
    let target = target(name)?;
    Ok(Json(report::status::wire(&blocking(move || status::status(&target, status::Detail::Drift, &mut Quiet)).await?)))
}

async fn plan(name: Name) -> Answer<Json<wire::Plan>> {
    let target = target(name)?;
    let proposal = blocking(move || apply::dry_run(&apply::Options::of_info(&target.info()?.1), &mut Quiet));
    Ok(Json(report::plan::wire(&proposal.await.map_err(as_conflict)?)))
}

async fn apply_own(
    State(server): State<Arc<Server>>,
    name: Name,
    query: QueryResult<Applying>,
) -> Answer<Json<wire::Outcome<wire::Plan>>> {
    let (target, Query(Applying { force, resume, wait, timeout })) = (target(name)?, query?);
    let flags = LaunchFlags { force: force == Some(true), resume: resume == Some(true), ..LaunchFlags::default() };
    let applied = blocking(move || {
        let options = apply::Options {
            flags,
            wait_policy: wait_policy(wait, timeout),
            ..apply::Options::of_info(&target.info()?.1)
        };
        apply::apply(&options, &mut UntilStopped(server))
    });
    let apply::Applied { proposal, outcome, ctx } = applied.await.map_err(as_conflict)?;
    if !outcome.waited && wait != Some(false) {
        return Err(Problem::new(StatusCode::SERVICE_UNAVAILABLE, "the server is stopping, so nothing is proven")
            .hint("the supervisor goes on; apply again to wait for it"));
    }
    let document = report::outcome::wire(report::plan::wire(&proposal), &outcome, &ctx);
    answer(format!("team {} is not proven to be as declared", ctx.info.name), document, &outcome)
}

async fn take_down(name: Name, query: QueryResult<Ending>) -> Answer<Json<wire::Outcome<wire::Closing>>> {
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
            answer(format!("team {name} is not down yet"), report::outcome::wire(planned, outcome, ctx), outcome)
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

async fn send_message(
    State(server): State<Arc<Server>>,
    name: Name,
    query: QueryResult<Sending>,
    headers: HeaderMap,
    body: Bytes,
) -> Answer<(StatusCode, Json<wire::Sent>)> {
    let (target, Query(Sending { wait, timeout })) = (target(name)?, query?);
    // serde would also take a list of the two values.
    let new_message =
        serde_json::from_slice::<serde_json::Map<_, _>>(&body).and_then(|fields| serde_json::from_value(fields.into()));
    let NewMessage { to, text } = new_message.map_err(|error| {
        bad_request(format!("the body is no message: {}", one_line(&error.to_string(), 300)))
            .hint(r#"send {"to": "AGENT", "text": "…"}"#)
    })?;
    let key = header(&headers, "Idempotency-Key")?.map(str::to_owned);
    let sent = blocking(move || {
        let options = send::Options {
            manner: Default::default(),
            to: &to,
            text: &text,
            key: key.as_deref(),
            wait_policy: wait_policy(wait, timeout),
            is_from_user: true,
        };
        send::send(&target, &options, &mut UntilStopped(server))
    });
    let sent = sent.await?;
    let is_proven = sent.message.recipients.is_empty()
        || sent.outcome.as_ref().is_some_and(|outcome| outcome.waited && outcome.exit() == Exit::Done);
    Ok((if is_proven { StatusCode::OK } else { StatusCode::ACCEPTED }, Json(report::feed::sent_wire(&sent))))
}

/// The id to read after, given that of the last message.
fn start(since: Option<u64>, last: Option<u16>) -> Answer<impl Fn(MessageId) -> MessageId + Send + 'static> {
    let since = MessageId::try_from(since.unwrap_or(0))
        .map_err(|_| bad_request("that is too large for a message's id".into()))?;
    Ok(move |end| since.max(last.map_or(0, |last| end - MessageId::from(last))))
}

async fn feed(State(server): State<Arc<Server>>, name: Name, query: QueryResult<Since>) -> Answer<Json<Page>> {
    let (Target { name, .. }, Query(Since { since, last })) = (target(name)?, query?);
    let (start, team) = (start(since, last)?, name.to_string());
    let shared = Shared::of(&server, &name).await?;
    let page = shared.with(move |feed| {
        let end = feed.last()?;
        let messages: Vec<wire::Message> = feed.page_after(start(end))?.iter().map(report::feed::wire).collect();
        let next = messages.last().map_or(start(end), |message| message.id);
        Ok(Page { format: JSON_FORMAT, team, messages, next, more: next < end })
    });
    Ok(Json(page.await?))
}

async fn events(
    State(server): State<Arc<Server>>,
    name: Name,
    query: QueryResult<Following>,
    headers: HeaderMap,
) -> Answer<Response> {
    let (Target { name, .. }, Query(Following { since, last, states })) = (target(name)?, query?);
    let resumed = header(&headers, "Last-Event-ID")?.filter(|id| !id.is_empty()).map(str::parse).transpose();
    let resumed = resumed.map_err(|_| bad_request("Last-Event-ID is no message's id".into()))?;
    let start = start(resumed.or(since), last.filter(|_| resumed.is_none()))?;
    let shared = Shared::of(&server, &name).await?;
    let since = start(shared.with(|feed| feed.last()).await?);
    // Some clients show nothing, not even the headers, before a first byte.
    let greeting = futures_util::stream::iter([Ok(axum::response::sse::Event::default().comment("open"))]);
    let events = Follower::new(&server, name, shared, since, states == Some(true)).stream();
    Ok(Sse::new(greeting.chain(events)).keep_alive(KeepAlive::default()).into_response())
}

pub fn openapi_document() -> serde_json::Value {
    openapi::document(PREFIX, routes())
}
