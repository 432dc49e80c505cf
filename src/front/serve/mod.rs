//! `ensemble serve`: an HTTP front on `ops`, on loopback. The operations block, so each runs in a thread of a pool.

mod bodies;
mod feeds;
mod guard;
mod json;
mod observer;
mod openapi;
mod overview;
mod page;
mod problem;
mod routes;

pub use routes::openapi_document;

use std::io::ErrorKind;
use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::pin::Pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::serve::ListenerExt;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{oneshot, watch};

use crate::base::digest::random_hex;
use crate::base::error::{Context, Error, Result};
use crate::store::server::{self, ServerInfo};

/// How long running requests get to finish after TERM. The next apply repairs whatever an interrupted one leaves.
const SHUTDOWN_GRACE: Duration = Duration::from_millis(1500);

pub struct Options {
    pub port: u16,
    /// Requests a minute. 0 is no limit.
    pub rate_limit: u32,
    /// Names that a proxy in front of it is reached by.
    pub hosts: Vec<String>,
}

pub struct Listening {
    pub url: String,
    /// The token and its file, unless it is from the environment.
    pub stored_token: Option<(String, PathBuf)>,
}

struct Server {
    guard: guard::Guard,
    feeds: feeds::Feeds,
    overview: overview::Overview,
    /// A random value that goes into each plan's digest, and never leaves this process.
    plan_key: String,
    started: Instant,
    stopping: watch::Receiver<bool>,
}

/// Calls `ready` once it listens, and returns after TERM or Ctrl-C.
pub fn serve(options: Options, ready: impl FnOnce(&Listening)) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().max_blocking_threads(64).build();
    let runtime = runtime.context(|| "start the server".into())?;
    let served = runtime.block_on(listen(options, ready));
    runtime.shutdown_background();
    served
}

async fn listen(options: Options, ready: impl FnOnce(&Listening)) -> Result<()> {
    let (token, stored_token) = match token_from_environment()? {
        Some(token) => (token, None),
        None => server::token().map(|stored| (stored.0.clone(), Some(stored)))?,
    };
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, options.port)).await.map_err(|error| {
        let cause = if error.kind() == ErrorKind::AddrInUse { "it is in use".into() } else { error.to_string() };
        Error::failed(format!("cannot listen on port {}: {cause}", options.port))
            .hint("choose another with --port; 0 takes any free one")
    })?;
    let address = listener.local_addr().context(|| "find the server's port".into())?;
    let catch = |kind| signal(kind).context(|| "catch signals".into());
    let (mut term, mut interrupt) = (catch(SignalKind::terminate())?, catch(SignalKind::interrupt())?);

    let (stop, stopping) = watch::channel(false);
    let guard = guard::Guard::new(&token, options.rate_limit, options.hosts);
    let server = Arc::new(Server {
        guard,
        feeds: feeds::Feeds::default(),
        overview: overview::Overview::default(),
        plan_key: random_hex::<32>()?,
        started: Instant::now(),
        stopping,
    });
    let mut stopped = server.stopping.clone();
    // Without this, an event that follows another closely waits for the client's acknowledgement.
    let listener = listener.tap_io(|connection| _ = connection.set_nodelay(true));
    let serving = axum::serve(listener, routes::router(server))
        .with_graceful_shutdown(async move { _ = stopped.changed().await });
    let serving = tokio::spawn(task(async { _ = serving.await }));

    ServerInfo::write(address.port())?;
    ready(&Listening { url: format!("http://{address}"), stored_token });
    tokio::select! {
        _ = term.recv() => {}
        _ = interrupt.recv() => {}
    }
    let _ = ServerInfo::remove(address.port());
    let _ = stop.send(true);
    let _ = tokio::time::timeout(SHUTDOWN_GRACE, serving).await;
    Ok(())
}

fn token_from_environment() -> Result<Option<String>> {
    let Some(token) = std::env::var_os("ENSEMBLE_TOKEN").filter(|token| !token.is_empty()) else { return Ok(None) };
    let token = token.into_string().ok().filter(|token| token.bytes().all(|byte| byte.is_ascii_graphic()));
    token.map(Some).ok_or_else(|| {
        Error::usage("ENSEMBLE_TOKEN holds a space or a character that no header can carry")
            .hint("use printable ASCII, or unset it for a random token")
    })
}

/// Runs an operation off the server's thread.
async fn blocking<T: Send + 'static>(operation: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    let (sender, result) = oneshot::channel();
    // As a trait object, so that tokio's code for a task is compiled once and not for each operation.
    let job: Box<dyn FnOnce() + Send> = Box::new(move || _ = sender.send(operation()));
    tokio::task::spawn_blocking(job);
    result.await.context(|| "finish the request".into())?
}

/// A future to be spawned. With one type for all, tokio's code for a task is compiled once.
type Task = Pin<Box<dyn Future<Output = ()> + Send>>;

fn task(future: impl Future<Output = ()> + Send + 'static) -> Task {
    Box::pin(future)
}
