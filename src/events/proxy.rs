//! The proxy for an address, chosen from the environment as curl chooses it.
//!
//! ureq's own choice takes the first variable that it finds, whatever the scheme, and knows no domains or networks.

use std::net::IpAddr;

use ureq::http::Uri;
use ureq::unversioned::transport::{Buffers, ConnectionDetails, Connector, NextTimeout, Transport};
use ureq::{Proxy, ProxyProtocol};

use crate::base::url::has_valid_port;

/// curl's, for any proxy that is not reached by HTTPS.
const DEFAULT_PORT: u16 = 1080;

/// `None` is a direct connection. An error names the variable and not its value, which may hold a password.
pub fn choose(target: &Uri, variable: impl Fn(&str) -> Option<String>) -> Result<Option<Proxy>, String> {
    let first_set = |names: &[&'static str]| {
        names.iter().find_map(|&name| Some((name, variable(name).filter(|value| !value.trim().is_empty())?)))
    };
    let host = target.host().unwrap_or_default();
    if first_set(&["no_proxy", "NO_PROXY"]).is_some_and(|(_, list)| is_exempt(host, &list)) {
        return Ok(None);
    }
    let names: &[&str] = match target.scheme_str() {
        Some("https") => &["https_proxy", "HTTPS_PROXY", "all_proxy", "ALL_PROXY"],
        // Under CGI, a request's header can set `HTTP_PROXY`.
        _ => &["http_proxy", "all_proxy", "ALL_PROXY"],
    };
    let Some((name, value)) = first_set(names) else { return Ok(None) };
    parse(value.trim()).map(Some).ok_or(format!("{name} is no address of an http, https or socks proxy"))
}

fn parse(text: &str) -> Option<Proxy> {
    let proxy = Proxy::new(text.trim_end_matches('/')).ok().filter(|proxy| has_valid_port(proxy.uri()))?;
    if proxy.protocol() == ProxyProtocol::Http && proxy.uri().port().is_none() {
        return Proxy::new(&format!("http://{}:{DEFAULT_PORT}", proxy.uri().authority()?)).ok();
    }
    Some(proxy)
}

/// Whether `no_proxy` has the host, a domain that it is in, or a network that it is in. Names are not resolved.
fn is_exempt(host: &str, list: &str) -> bool {
    let host = host.trim_matches(['[', ']']).trim_end_matches('.').to_ascii_lowercase();
    let address = host.parse::<IpAddr>().ok();
    let covers = |entry: &str| match address {
        Some(address) => is_in_network(address, entry) == Some(true),
        None => {
            let domain = entry.strip_prefix("*.").unwrap_or(entry).trim_matches('.').to_ascii_lowercase();
            host.strip_suffix(&domain).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
        }
    };
    list.trim() == "*" || list.split([',', ' ', '\t']).any(covers)
}

/// `network` is an address, with or without `/BITS`.
fn is_in_network(address: IpAddr, network: &str) -> Option<bool> {
    let (base, bits) = network.split_once('/').map_or((network, None), |(base, bits)| (base, Some(bits)));
    let (difference, width) = match (address, base.trim_matches(['[', ']']).parse().ok()?) {
        (IpAddr::V4(a), IpAddr::V4(b)) => (u128::from(a.to_bits() ^ b.to_bits()), 32u32),
        (IpAddr::V6(a), IpAddr::V6(b)) => (a.to_bits() ^ b.to_bits(), 128),
        _ => return None,
    };
    let free_bits = width.checked_sub(bits.map_or(Ok(width), str::parse).ok()?)?;
    Some(difference.checked_shr(free_bits).unwrap_or(0) == 0)
}

/// Has a request that is sent to a proxy name its real target, as in `POST http://host/path`.
///
/// ureq would ask for a tunnel even for plain HTTP, which most proxies allow only to port 443.
#[derive(Debug)]
pub struct Forwarding {
    /// The target's scheme and authority.
    pub origin: String,
}

#[derive(Debug)]
pub struct ForwardingTransport<T> {
    inner: T,
    /// Until the request line has been sent.
    origin: Option<String>,
}

impl<T: Transport> Connector<T> for Forwarding {
    type Out = ForwardingTransport<T>;

    fn connect(&self, _: &ConnectionDetails, chained: Option<T>) -> Result<Option<Self::Out>, ureq::Error> {
        Ok(chained.map(|inner| ForwardingTransport { inner, origin: Some(self.origin.clone()) }))
    }
}

impl<T: Transport> Transport for ForwardingTransport<T> {
    fn transmit_output(&mut self, mut amount: usize, timeout: NextTimeout) -> Result<(), ureq::Error> {
        if let Some(origin) = self.origin.take() {
            let output = self.inner.buffers().output();
            let (method, rest) = output[..amount].split_at(memchr::memchr(b'/', &output[..amount]).unwrap_or(0));
            let head = [method, origin.as_bytes(), rest].concat();
            amount = head.len();
            let too_long = || std::io::Error::other("the request's headers are too long");
            output.get_mut(..amount).ok_or_else(too_long)?.copy_from_slice(&head);
        }
        self.inner.transmit_output(amount, timeout)
    }

    fn buffers(&mut self) -> &mut dyn Buffers {
        self.inner.buffers()
    }

    fn await_input(&mut self, timeout: NextTimeout) -> Result<bool, ureq::Error> {
        self.inner.await_input(timeout)
    }

    fn is_open(&mut self) -> bool {
        self.inner.is_open()
    }

    fn is_tls(&self) -> bool {
        self.inner.is_tls()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_scheme_picks_the_variable() {
        let chosen = |url: &str, variables: &str| {
            let variable = |name: &str| {
                variables.split(' ').find_map(|pair| Some(pair.strip_prefix(name)?.strip_prefix('=')?.into()))
            };
            match choose(&url.parse().unwrap(), variable) {
                Ok(Some(proxy)) => format!("{} {}:{}", proxy.protocol(), proxy.host(), proxy.port()),
                Ok(None) => "direct".into(),
                Err(cause) => cause,
            }
        };
        for (url, variables, expected) in [
            ("https://a", "all_proxy=socks5://s HTTPS_PROXY=u:1 https_proxy=l:2", "HTTP l:2"),
            ("https://a", "https_proxy=h:1/", "HTTP h:1"),
            ("https://a", "https_proxy= HTTPS_PROXY=https://u", "HTTPS u:443"),
            ("https://a", "http_proxy=h:1 ALL_PROXY=socks5h://s", "SOCKS5h s:1080"),
            ("http://a", "https_proxy=h:1 HTTP_PROXY=h:1", "direct"),
            ("http://a", "http_proxy=me:pw@h", "HTTP h:1080"),
            ("http://a", "http_proxy=h no_proxy=b NO_PROXY=a", "HTTP h:1080"),
            ("http://a:8", "http_proxy=h NO_PROXY=a", "direct"),
            ("http://a", "http_proxy=ftp://me:pw@h", "http_proxy is no address of an http, https or socks proxy"),
            ("http://a", "all_proxy=h:99999", "all_proxy is no address of an http, https or socks proxy"),
        ] {
            assert_eq!(chosen(url, variables), expected, "{url} with {variables}");
        }
    }

    #[test]
    fn no_proxy_has_domains_and_networks() {
        let list = "Example.com, .corp.test ,,*.lan 10.0.0.0/8,192.168.1.1,::1,fd00::/8,0.1";
        for host in
            ["example.com", "a.EXAMPLE.com.", "corp.test", "x.lan", "10.9.8.7", "192.168.1.1", "[::1]", "[fd12::1]"]
        {
            assert!(is_exempt(host, list), "{host}");
        }
        for host in ["notexample.com", "example.com.test", "11.0.0.1", "192.168.1.10", "[::2]", "localhost"] {
            assert!(!is_exempt(host, list) && is_exempt(host, "*"), "{host}");
        }
    }
}
