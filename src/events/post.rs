//! One attempt to post one event. Its secrets come from this process's environment, and are in no result.

use std::time::Duration;

use ureq::config::Config;
use ureq::http::Uri;
use ureq::typestate::WithBody;
use ureq::unversioned::resolver::DefaultResolver;
use ureq::unversioned::transport::{Connector, DefaultConnector};
use ureq::{Agent, Proxy, ProxyProtocol, RequestBuilder};

use super::format::{Payload, payload};
use super::proxy::{self, Forwarding};
use crate::base::error::Error;
use crate::base::template;
use crate::base::text::one_line;
use crate::base::time::Time;
use crate::base::url::{address, basic_authorization, host_and_port};
use crate::model::outbox::PendingEvent;
use crate::model::secrets::Secrets;

const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_PAUSE: Duration = Duration::from_secs(24 * 3600);

#[derive(Clone)]
pub struct Failure {
    pub cause: String,
    /// A later attempt may succeed.
    pub is_transient: bool,
    /// Whether the receiver has answered at all.
    pub has_answered: bool,
    /// The time that the receiver has named in `Retry-After`.
    pub pause: Option<Time>,
}

impl Failure {
    pub fn permanent(cause: String) -> Failure {
        Failure { cause, is_transient: false, has_answered: false, pause: None }
    }

    fn no_answer(cause: String) -> Failure {
        Failure { is_transient: true, ..Failure::permanent(cause) }
    }
}

pub fn post(pending: &PendingEvent) -> Result<(), Failure> {
    let hook = &pending.hook;
    let value =
        |name: &str| std::env::var(name).map_err(|_| Failure::permanent(format!("the variable {name} is not set")));
    let secrets = Secrets::new(hook.variables().map(value).collect::<Result<Vec<_>, _>>()?);
    let fill = |text: &str| template::fill(text, |name| value(name.strip_prefix("env.")?).ok());
    let url = address(&fill(&hook.url)).ok_or_else(|| Failure::permanent("its address is not valid".into()))?;
    if cfg!(not(feature = "https")) && url.scheme_str() == Some("https") {
        return Err(Failure::permanent(Error::left_out("https").with_hints()));
    }
    let Payload { body, mut headers } = payload(pending, &url);
    headers.extend([("Idempotency-Key", pending.id.clone()), ("Ensemble-Event", pending.topic.word().into())]);
    headers.extend(basic_authorization(&url).map(|value| ("Authorization", value)));
    let mut request = open(&url, &mut headers)?;
    for (name, value) in headers {
        if !hook.headers.keys().any(|declared| declared.eq_ignore_ascii_case(name)) {
            request = request.header(name, value);
        }
    }
    for (name, value) in &hook.headers {
        request = request.header(name, fill(value));
    }
    let response = request.send(body).map_err(|error| match error {
        ureq::Error::Http(_) | ureq::Error::BadUri(_) => Failure::permanent("a header is not valid".into()),
        ureq::Error::Timeout(_) => Failure::no_answer(format!("no answer within {} s", TIMEOUT.as_secs())),
        error => Failure::no_answer(one_line(secrets.redact(&error.to_string()).trim_start_matches("io: "), 200)),
    })?;
    let status = response.status();
    if status.is_success() {
        return Ok(());
    }
    let is_transient = status.is_server_error() || [408, 429].contains(&status.as_u16());
    let pause = response.headers().get("retry-after").and_then(|value| retry_after(value.to_str().ok()?, Time::now()));
    Err(Failure {
        cause: format!("HTTP {status}"),
        is_transient,
        has_answered: true,
        pause: pause.filter(|_| is_transient),
    })
}

/// A request to `url`, directly or by its proxy. What the proxy needs is added to `headers`.
fn open(url: &Uri, headers: &mut Vec<(&str, String)>) -> Result<RequestBuilder<WithBody>, Failure> {
    let origin = |url: &Uri| format!("{}://{}", url.scheme_str().unwrap_or_default(), host_and_port(url));
    let path = format!("{}{}", url.path(), url.query().map(|query| format!("?{query}")).unwrap_or_default());
    let forwards = |proxy: &Proxy| {
        url.scheme_str() == Some("http") && matches!(proxy.protocol(), ProxyProtocol::Http | ProxyProtocol::Https)
    };
    match proxy::choose(url, |name| std::env::var(name).ok()).map_err(Failure::permanent)? {
        Some(proxy) if forwards(&proxy) => {
            headers.push(("Host", host_and_port(url).to_owned()));
            headers.extend(basic_authorization(proxy.uri()).map(|value| ("Proxy-Authorization", value)));
            let connector = DefaultConnector::new().chain(Forwarding { origin: origin(url) });
            Ok(Agent::with_parts(config(None)?, connector, DefaultResolver::default())
                .post(origin(proxy.uri()) + &path))
        }
        proxy => Ok(config(proxy)?.new_agent().post(origin(url) + &path)),
    }
}

/// A redirect is not followed, since it would take the headers to another address.
fn config(proxy: Option<Proxy>) -> Result<Config, Failure> {
    let config = Agent::config_builder()
        .proxy(proxy)
        .http_status_as_error(false)
        .max_redirects(0)
        .timeout_global(Some(TIMEOUT))
        .user_agent(concat!("ensemble/", env!("CARGO_PKG_VERSION")));
    #[cfg(feature = "https")]
    let config = config.tls_config(tls_config()?);
    Ok(config.build())
}

#[cfg(feature = "https")]
fn tls_config() -> Result<ureq::tls::TlsConfig, Failure> {
    use std::sync::Arc;

    use ureq::tls::{PemItem, RootCerts, TlsConfig, parse_pem};

    #[allow(deprecated, reason = "the other provider is a large C library, which every install would have to build")]
    let provider = rustls::crypto::ring::default_provider();
    let mut tls = TlsConfig::builder().unversioned_rustls_crypto_provider(Arc::new(provider));
    if let Some(file) = std::env::var_os("SSL_CERT_FILE").filter(|file| !file.is_empty()) {
        let pem =
            std::fs::read(file).map_err(|error| Failure::permanent(format!("cannot read SSL_CERT_FILE: {error}")))?;
        let certificate =
            |item| if let Ok(PemItem::Certificate(certificate)) = item { Some(certificate) } else { None };
        tls = tls.root_certs(RootCerts::new_with_certs(&parse_pem(&pem).filter_map(certificate).collect::<Vec<_>>()));
    }
    Ok(tls.build())
}

/// Seconds, or a date.
fn retry_after(value: &str, now: Time) -> Option<Time> {
    let time = match value.trim().parse() {
        Ok(seconds) => now + Duration::from_secs(seconds),
        Err(_) => Time(jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(value).ok()?.as_millisecond()),
    };
    Some(time.min(now + MAX_PAUSE))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_seconds_or_a_date_and_has_a_limit() {
        let after = |value| retry_after(value, Time(1000)).map(|time| time.0);
        assert_eq!(after("2"), Some(3000));
        assert_eq!(after("Thu, 01 Jan 1970 00:01:00 GMT"), Some(60_000));
        assert_eq!(after("18446744073709551615"), Some(86_401_000));
        assert_eq!(after("soon"), None);
    }
}
