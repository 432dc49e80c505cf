//! A mock, on loopback, of the part of GitHub's API that has the comments of pull request 7 of `owner/app`.

#![expect(clippy::disallowed_types, reason = "a mock has nothing to redact")]

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};

use axum::extract::{Path, Query, Request, State};
use axum::http::{HeaderMap, Method, StatusCode};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, patch};
use axum::{Json, Router};
use serde_json::{Value, json};

pub const WORKFLOW_TOKEN: &str = "workflow-token";
pub const READ_ONLY_TOKEN: &str = "read-only-token";
/// The token of the user `person`.
pub const PERSONAL_TOKEN: &str = "personal-token";
pub const BOT: &str = "github-actions[bot]";
const MAX_COMMENT_LENGTH: usize = 65_536;

pub struct Comment {
    pub author: String,
    pub body: String,
}

/// A comment's id is its index.
type Comments = Arc<Mutex<Vec<Comment>>>;

pub struct GitHub {
    pub url: String,
    comments: Comments,
}

impl GitHub {
    pub fn start() -> GitHub {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let github = GitHub { url: format!("http://{}", listener.local_addr().unwrap()), comments: Arc::default() };
        let routes = Router::new()
            .route("/user", get(user))
            .route("/repos/owner/app/issues/7/comments", get(list).post(create))
            .route("/repos/owner/app/issues/comments/{id}", patch(update))
            .layer(middleware::from_fn(authorize))
            .with_state(github.comments.clone());
        std::thread::spawn(move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
            runtime.block_on(async { axum::serve(tokio::net::TcpListener::from_std(listener).unwrap(), routes).await })
        });
        github
    }

    pub fn comments(&self) -> MutexGuard<'_, Vec<Comment>> {
        self.comments.lock().unwrap()
    }

    pub fn bodies(&self) -> Vec<String> {
        self.comments().iter().map(|comment| comment.body.clone()).collect()
    }
}

fn token(headers: &HeaderMap) -> &str {
    headers["authorization"].to_str().unwrap().strip_prefix("Bearer ").unwrap()
}

fn refusal(status: StatusCode, message: &str) -> Response {
    (status, Json(json!({"message": message}))).into_response()
}

async fn authorize(request: Request, next: Next) -> Response {
    let token = token(request.headers()).to_owned();
    if ![WORKFLOW_TOKEN, READ_ONLY_TOKEN, PERSONAL_TOKEN].contains(&token.as_str()) {
        return refusal(StatusCode::UNAUTHORIZED, "Bad credentials");
    }
    let asks_for_user = request.uri().path() == "/user";
    if (asks_for_user && token != PERSONAL_TOKEN) || (token == READ_ONLY_TOKEN && request.method() != Method::GET) {
        return refusal(StatusCode::FORBIDDEN, "Resource not accessible by integration");
    }
    next.run(request).await
}

async fn user() -> Json<Value> {
    Json(json!({"login": "person"}))
}

async fn list(State(comments): State<Comments>, Query(query): Query<HashMap<String, usize>>) -> Json<Vec<Value>> {
    let (comments, size) = (comments.lock().unwrap(), query["per_page"].min(100));
    let listed = |(id, comment): (usize, &Comment)| {
        let kind = if comment.author == BOT { "Bot" } else { "User" };
        json!({"id": id, "body": comment.body, "user": {"login": comment.author, "type": kind}})
    };
    Json(comments.iter().enumerate().skip((query["page"] - 1) * size).take(size).map(listed).collect())
}

fn body_of(request: &Value) -> Option<String> {
    request["body"].as_str().filter(|body| body.chars().count() <= MAX_COMMENT_LENGTH).map(str::to_owned)
}

async fn create(State(comments): State<Comments>, headers: HeaderMap, Json(request): Json<Value>) -> StatusCode {
    let Some(body) = body_of(&request) else { return StatusCode::UNPROCESSABLE_ENTITY };
    let author = if token(&headers) == PERSONAL_TOKEN { "person" } else { BOT };
    comments.lock().unwrap().push(Comment { author: author.into(), body });
    StatusCode::CREATED
}

async fn update(State(comments): State<Comments>, Path(id): Path<usize>, Json(request): Json<Value>) -> StatusCode {
    let Some(body) = body_of(&request) else { return StatusCode::UNPROCESSABLE_ENTITY };
    comments.lock().unwrap()[id].body = body;
    StatusCode::OK
}
