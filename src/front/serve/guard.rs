//! What a request must pass before it is acted on: its Host and Origin, its token, the rate limit and the size limit.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::http::header::{self, HeaderMap, HeaderValue};
use axum::http::uri::Authority;
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use futures_util::StreamExt;
use sha2::{Digest, Sha256};

use super::Server;
use super::problem::Problem;

/// A message of 1 MiB, with room for JSON's escapes.
const MAX_BODY: usize = 1280 << 10;
const MINUTE: Duration = Duration::from_secs(60);
const BODY_WAIT: Duration = Duration::from_secs(10);
const LOOPBACK: [&str; 3] = ["127.0.0.1", "localhost", "[::1]"];

#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    /// Anyone on this machine.
    Open,
    Token,
    /// A token, and the rate limit.
    Metered,
}

pub struct Guard {
    /// Hashes are compared, so that the time taken tells nothing of the token.
    token: Vec<u8>,
    rate_limit: u32,
    hosts: Vec<String>,
    /// When each metered request of the last minute came, oldest first.
    recent: Mutex<VecDeque<Instant>>,
}

impl Guard {
    pub fn new(token: &str, rate_limit: u32, hosts: Vec<String>) -> Guard {
        Guard { token: Sha256::digest(token).to_vec(), rate_limit, hosts, recent: Mutex::default() }
    }

    /// A web page can make a browser call loopback, under a name of its own or from an origin of its own.
    fn check_site(&self, headers: &HeaderMap) -> Result<(), Problem> {
        let parse = |text: &str| text.parse::<Authority>().ok().filter(|_| !text.contains('@'));
        let is_loopback = |site: &Authority| LOOPBACK.iter().any(|name| site.host().eq_ignore_ascii_case(name));
        let is_named = |site: &Authority| self.hosts.iter().any(|name| site.host().eq_ignore_ascii_case(name));
        let refuse = |what: &str| {
            Problem::new(StatusCode::FORBIDDEN, format!("the request's {what} is not this server"))
                .hint("use http://127.0.0.1 or http://localhost; a proxy's name needs --allow-host")
        };
        let host = headers.get(header::HOST).and_then(|host| parse(host.to_str().ok()?));
        let host = host.filter(|host| is_loopback(host) || is_named(host)).ok_or_else(|| refuse("Host"))?;
        let is_ours = |origin: &HeaderValue| {
            let origin = origin.to_str().ok().and_then(|origin| origin.split_once("://"));
            origin.and_then(|(scheme, site)| Some((scheme, parse(site)?))).is_some_and(|(scheme, site)| {
                is_named(&site) || (scheme == "http" && is_loopback(&site) && site.port() == host.port())
            })
        };
        if headers.get_all(header::ORIGIN).iter().all(is_ours) { Ok(()) } else { Err(refuse("Origin")) }
    }

    fn has_token(&self, headers: &HeaderMap) -> bool {
        let given = headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
        given.is_some_and(|(scheme, token)| {
            scheme.eq_ignore_ascii_case("bearer") && Sha256::digest(token.trim())[..] == self.token
        })
    }

    /// Counts a request, or says how long until there is room for one.
    fn meter(&self, now: Instant) -> Option<Duration> {
        if self.rate_limit == 0 {
            return None;
        }
        let mut recent = self.recent.lock().unwrap_or_else(PoisonError::into_inner);
        while recent.pop_front_if(|oldest| now - *oldest >= MINUTE).is_some() {}
        if recent.len() >= self.rate_limit as usize {
            return recent.front().map(|oldest| *oldest + MINUTE - now);
        }
        recent.push_back(now);
        None
    }

    /// The answer to a request that may not pass.
    fn refusal(&self, headers: &HeaderMap, access: Access) -> Option<Response> {
        if let Err(problem) = self.check_site(headers) {
            return Some(problem.into_response());
        }
        if access != Access::Open && !self.has_token(headers) {
            let hint = "send `Authorization: Bearer TOKEN`, with the server's ENSEMBLE_TOKEN or the file that it \
                        named as it started";
            let problem = Problem::new(StatusCode::UNAUTHORIZED, "the bearer token is missing or wrong").hint(hint);
            return Some(([(header::WWW_AUTHENTICATE, "Bearer")], problem).into_response());
        }
        if access == Access::Metered
            && let Some(wait) = self.meter(Instant::now())
        {
            let seconds = wait.as_millis().div_ceil(1000).to_string();
            let cause = format!("the limit is {} requests a minute", self.rate_limit);
            let problem = Problem::new(StatusCode::TOO_MANY_REQUESTS, cause)
                .hint(format!("try again in {seconds} s, or start the server with a higher --rate-limit"));
            return Some(([(header::RETRY_AFTER, seconds)], problem).into_response());
        }
        None
    }
}

pub async fn admit(State((server, access)): State<(Arc<Server>, Access)>, request: Request, next: Next) -> Response {
    let (head, body) = request.into_parts();
    let mut response = match server.guard.refusal(&head.headers, access) {
        Some(refusal) => {
            discard(body.into_data_stream()).await;
            refusal
        }
        None => match read(body).await {
            Ok(body) => next.run(Request::from_parts(head, body)).await,
            Err(problem) => problem.into_response(),
        },
    };
    response.headers_mut().insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    response.headers_mut().insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}

async fn read(body: Body) -> Result<Body, Problem> {
    let announced = axum::body::HttpBody::size_hint(&body).lower();
    let (mut chunks, mut bytes) = (body.into_data_stream(), Vec::new());
    while announced.max(bytes.len() as u64) <= MAX_BODY as u64 {
        match tokio::time::timeout(BODY_WAIT, chunks.next()).await {
            Ok(None) => return Ok(bytes.into()),
            Ok(Some(Ok(chunk))) => bytes.extend_from_slice(&chunk),
            _ => return Err(Problem::new(StatusCode::BAD_REQUEST, "the body did not arrive whole")),
        }
    }
    discard(chunks).await;
    Err(Problem::new(StatusCode::PAYLOAD_TOO_LARGE, format!("the body is over the limit of {} KiB", MAX_BODY >> 10))
        .hint("put a long text in a file, and send the file's path"))
}

/// Closing on a client that is still sending would reset the connection, and it would never read the answer.
async fn discard(mut chunks: axum::body::BodyDataStream) {
    let _ = tokio::time::timeout(Duration::from_millis(500), async { while let Some(Ok(_)) = chunks.next().await {} })
        .await;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_limit_holds_for_any_minute_and_a_refusal_does_not_count() {
        let (guard, start) = (Guard::new("t", 2, Vec::new()), Instant::now());
        let waits =
            [0, 30, 31, 59, 60, 61].map(|at| guard.meter(start + Duration::from_secs(at)).map(|wait| wait.as_secs()));
        assert_eq!(waits, [None, None, Some(29), Some(1), None, Some(29)]);
    }

    #[test]
    fn only_this_server_is_a_host_or_an_origin() {
        let passes = |host: &str, origin: Option<&str>| {
            let headers = [(header::HOST, Some(host)), (header::ORIGIN, origin)].into_iter();
            let headers = headers.filter_map(|(name, value)| Some((name, value?.parse().unwrap()))).collect();
            Guard::new("t", 0, vec!["box.example".into()]).check_site(&headers).is_ok()
        };
        assert!(passes("LOCALHOST:1", None) && passes("[::1]:1", Some("http://127.0.0.1:1")));
        assert!(passes("box.example", Some("https://box.example")));
        assert!(
            !["localhost.example:1", "a@localhost:1", "127.0.0.1.example", ""].iter().any(|host| passes(host, None))
        );
        let origins = ["null", "http://localhost:2", "http://localhost:1.example", "http://example.com:1"];
        assert!(!origins.iter().any(|origin| passes("localhost:1", Some(origin))));
    }
}
