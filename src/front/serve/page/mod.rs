//! The web page. It holds no data, so it needs no token; its script asks the API for everything.

use axum::http::header;
use axum::response::{Html, IntoResponse};

use super::problem::Problem;
use crate::base::digest::random_hex;

/// Only its own script and style may run, whatever text should reach the document.
pub async fn page() -> Result<impl IntoResponse, Problem> {
    let nonce = random_hex::<16>()?;
    let policy = format!(
        "default-src 'none'; script-src 'nonce-{nonce}'; style-src 'nonce-{nonce}'; connect-src 'self'; img-src data:; \
         base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    );
    let html = include_str!("index.html")
        .replace("<!-- style -->", &format!("<style nonce=\"{nonce}\">\n{}</style>", include_str!("style.css")))
        .replace(
            "<!-- script -->",
            &format!("<script type=\"module\" nonce=\"{nonce}\">\n{}</script>", include_str!("app.mjs")),
        );
    Ok(([(header::CONTENT_SECURITY_POLICY, policy), (header::REFERRER_POLICY, "no-referrer".into())], Html(html)))
}
