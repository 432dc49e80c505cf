//! The API. One table gives both the router and the OpenAPI file.

mod agents;
mod inbox;
mod messages;
mod plans;
mod request;
mod tasks;
mod teams;

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::handler::Handler;
use axum::http::{Method, StatusCode, Uri};
use axum::middleware::from_fn_with_state;
use axum::routing::{any, get};

use super::bodies::{
    Answering, Applying, Conversation, Diffs, Ending, Following, Health, ItemAnswer, Latest, NewMessage, NewTask, Page,
    Planning, Restarting, Screen, Sending, ShownPlan, Since, Starting,
};
use super::guard::{Access, admit};
use super::json::Json;
use super::openapi::{self, Route};
use super::problem::Problem;
use super::{Server, page};
use crate::agents::login::has_credentials;
use crate::base::text::one_line;
use crate::model::kind::Program;
use crate::report::wire;

pub const PREFIX: &str = "/api/v1";

/// What the page reads by itself is not `Metered`, so that it never uses up the limit.
pub fn routes() -> Vec<Route> {
    use Access::{Metered, Open, Token};
    let (get, post) = (Method::GET, Method::POST);
    vec![
        Route::new("health", &get, "/health", Open, health).gives::<Health>(200, "The server runs"),
        Route::new("openapi", &get, "/openapi.json", Metered, async || Json(openapi_document()))
            .gives::<serde_json::Value>(200, "This description of the API"),
        Route::new("teams", &get, "/teams", Metered, teams::list)
            .gives::<wire::Teams>(200, "Every team that is up, with its agents' states"),
        Route::new("status", &get, "/teams/{name}", Metered, teams::one)
            .gives::<wire::Status>(200, "One team, up or down, with its drift"),
        Route::new("plan", &get, "/teams/{name}/plan", Metered, plans::plan)
            .query::<Planning>()
            .gives::<ShownPlan>(200, "What applying the team's manifest would do"),
        Route::new("apply", &post, "/teams/{name}/apply", Metered, plans::apply_own)
            .query::<Applying>()
            .gives::<wire::Outcome<wire::Plan>>(200, "The team's own manifest is applied"),
        Route::new("down", &Method::DELETE, "/teams/{name}", Metered, teams::take_down)
            .query::<Ending>()
            .gives::<wire::Outcome<wire::Closing>>(200, "The team is down"),
        Route::new("send", &post, "/teams/{name}/messages", Metered, messages::send_message)
            .query::<Sending>()
            .header("Idempotency-Key", "^[!-~]{1,200}$", "A second request with this key stores nothing")
            .takes::<NewMessage>()
            .gives::<wire::Sent>(200, "The message is confirmed, or is queued and needs nobody's help")
            .gives::<wire::Sent>(202, "The message is stored, and is not proven: see its recipients"),
        Route::new("withdraw", &Method::DELETE, "/teams/{name}/messages/{message}", Metered, messages::withdraw)
            .gives::<wire::Message>(200, "The message is withdrawn from each recipient for which it still waited"),
        Route::new("inbox", &get, "/inbox", Metered, inbox::list)
            .gives::<wire::Inbox>(200, "What needs a person, in every team that is up"),
        Route::new("answer", &post, "/teams/{name}/inbox/{item}", Metered, inbox::answer_item)
            .query::<Answering>()
            .takes::<ItemAnswer>()
            .gives::<wire::Answered>(200, "The item is answered")
            .gives::<wire::Answered>(202, "The answer is given, and is not proven: see its detail"),
        Route::new("tasks", &get, "/teams/{name}/tasks", Token, tasks::list)
            .gives::<wire::Tasks>(200, "Every task of the team's queue"),
        Route::new("add_task", &post, "/teams/{name}/tasks", Metered, tasks::add)
            .takes::<NewTask>()
            .gives::<wire::Tasks>(200, "The task is added, and is the only one listed"),
        Route::new("retry_task", &post, "/teams/{name}/tasks/{task}/retry", Metered, tasks::retry)
            .gives::<wire::Tasks>(200, "The task is to run again"),
        Route::new("cancel_task", &post, "/teams/{name}/tasks/{task}/cancel", Metered, tasks::cancel)
            .gives::<wire::Tasks>(200, "The task is cancelled"),
        Route::new("feed", &get, "/teams/{name}/feed", Token, messages::feed)
            .query::<Since>()
            .gives::<Page>(200, "Up to 500 messages, oldest first"),
        Route::new("events", &get, "/teams/{name}/events", Token, messages::events)
            .query::<Following>()
            .header("Last-Event-ID", "^[0-9]{1,15}$", "Go on after this message. It outranks `since`")
            .streams("An event `message` for each message, with its id. An event `error` ends the stream"),
        Route::new("overview", &get, "/events", Token, teams::overview)
            .streams("Every team: the events `teams` and `inbox` as those change, then `pulse`, also every 2 s"),
        Route::new("conversation", &get, "/teams/{name}/agents/{agent}/conversation", Token, agents::conversation)
            .query::<Latest>()
            .gives::<Conversation>(200, "The end of an agent's conversation, or of a process's output"),
        Route::new("screen", &get, "/teams/{name}/agents/{agent}/screen", Token, agents::live_screen)
            .gives::<Screen>(200, "What an agent's pane shows now"),
        Route::new("diff", &get, "/teams/{name}/agents/{agent}/diff", Token, agents::work)
            .gives::<Diffs>(200, "What `merge` would bring from an agent's worktree, uncommitted work included"),
        Route::new("stop", &post, "/teams/{name}/agents/{agent}/stop", Metered, agents::stop)
            .query::<Ending>()
            .gives::<wire::Outcome<wire::Plan>>(200, "The agent is stopped"),
        Route::new("start", &post, "/teams/{name}/agents/{agent}/start", Metered, agents::start)
            .query::<Starting>()
            .gives::<wire::Outcome<wire::Plan>>(200, "The agent runs"),
        Route::new("restart", &post, "/teams/{name}/agents/{agent}/restart", Metered, agents::restart)
            .query::<Restarting>()
            .gives::<wire::Outcome<wire::Plan>>(200, "The agent has been started again"),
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
        .route("/metrics", get(teams::metrics).route_layer(guard(Access::Token)))
        .route("/page/{file}", get(page::module).route_layer(guard(Access::Open)))
        .method_not_allowed_fallback(
            refuse(StatusCode::METHOD_NOT_ALLOWED, "this route does not take").layer(guard(Access::Token)),
        )
        .fallback(any(refuse(StatusCode::NOT_FOUND, "there is no route for")).layer(guard(Access::Token)))
        .with_state(server)
}

async fn health(State(server): State<Arc<Server>>) -> Json<Health> {
    let login = |kind| (kind, Program::named(kind).is_some_and(has_credentials));
    let logins = BTreeMap::from(["claude", "codex", "gemini"].map(login));
    let (uptime, credentials) = (server.started.elapsed().as_secs(), logins.values().any(|present| *present));
    Json(Health { status: "ok", version: env!("CARGO_PKG_VERSION"), uptime, credentials, logins })
}

pub fn openapi_document() -> serde_json::Value {
    openapi::document(PREFIX, routes())
}
