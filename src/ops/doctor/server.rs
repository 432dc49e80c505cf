//! Asks each running `ensemble serve` for its health.

use std::time::Duration;

use super::Check;
use crate::store::server::ServerInfo;

pub fn check() -> Vec<Check> {
    const NAME: &str = "server";
    let client: ureq::Agent =
        ureq::Agent::config_builder().proxy(None).timeout_global(Some(Duration::from_secs(2))).build().into();
    let health = |url: &str| {
        let body = client
            .get(format!("{url}/api/v1/health"))
            .call()
            .and_then(|mut response| response.body_mut().read_to_vec());
        serde_json::from_slice::<serde_json::Value>(&body.map_err(|error| error.to_string())?)
            .map_err(|error| error.to_string())
    };
    let check = |server: &ServerInfo| {
        let (url, pid) = (format!("http://127.0.0.1:{}", server.port), server.process.map_or(0, |process| process.pid));
        match health(&url) {
            Ok(health) if health["credentials"] == true => {
                Check::ok(NAME, format!("{url} answers, and has agent credentials"))
            }
            Ok(_) => Check::warning(
                NAME,
                format!("{url} has no agent credentials, so agents that it starts may find no account"),
                format!("restart `ensemble serve` (pid {pid}) with your API keys in its environment"),
            ),
            Err(cause) => Check::warning(
                NAME,
                format!("{url} does not answer: {cause}"),
                format!("see whether its process, pid {pid}, is suspended"),
            ),
        }
    };
    ServerInfo::all().iter().map(check).collect()
}
