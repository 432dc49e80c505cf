//! The web page. It holds no data, so it needs no token; its modules ask the API for everything.

use axum::extract::Path;
use axum::extract::rejection::PathRejection;
use axum::http::{StatusCode, header};
use axum::response::{Html, IntoResponse};

use super::problem::Problem;
use crate::base::digest::random_hex;

macro_rules! modules {
    ($($name:literal)*) => { &[$((concat!($name, ".mjs"), include_str!(concat!($name, ".mjs")))),*] };
}

/// Each file's name and text. docs/page.md says what each is for.
const MODULES: &[(&str, &str)] = modules!(
    "address" "agent" "api" "composer" "dom" "feed" "inbox" "jobs" "loader" "main" "messages" "notify" "parts" "plan"
    "scroll" "shell" "steady" "store" "stream" "tabs" "tasks" "team" "text" "work" "worker"
);

/// Only its own script and style may run, whatever text should reach the document. An import inherits the nonce.
pub async fn page() -> Result<impl IntoResponse, Problem> {
    let nonce = random_hex::<16>()?;
    let policy = format!(
        "default-src 'none'; script-src 'nonce-{nonce}'; style-src 'nonce-{nonce}'; connect-src 'self'; \
         worker-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    );
    let mut head = format!("<style nonce=\"{nonce}\">\n{}</style>\n", include_str!("style.css"));
    // Otherwise each level of imports takes a round trip of its own.
    for (name, _) in MODULES.iter().filter(|(name, _)| *name != "worker.mjs") {
        head += &format!("<link rel=\"modulepreload\" href=\"page/{name}\" nonce=\"{nonce}\">\n");
    }
    head += &format!("<script type=\"module\" src=\"page/main.mjs\" nonce=\"{nonce}\"></script>");
    let html = include_str!("index.html").replace("<!-- style and modules -->", &head);
    Ok(([(header::CONTENT_SECURITY_POLICY, policy), (header::REFERRER_POLICY, "no-referrer".into())], Html(html)))
}

pub async fn module(name: Result<Path<String>, PathRejection>) -> Result<impl IntoResponse, Problem> {
    let Path(name) = name?;
    let found = MODULES.iter().find(|(known, _)| *known == name);
    let (_, text) = found.ok_or_else(|| Problem::new(StatusCode::NOT_FOUND, "the page has no such file"))?;
    Ok(([(header::CONTENT_TYPE, "text/javascript; charset=utf-8")], *text))
}
