//! Web addresses.

use base64::prelude::{BASE64_STANDARD, Engine};
use percent_encoding::percent_decode_str;
use ureq::http::Uri;

/// `text`, if it is an http or https URL.
pub fn address(text: &str) -> Option<Uri> {
    text.parse().ok().filter(|uri: &Uri| matches!(uri.scheme_str(), Some("http" | "https")) && has_valid_port(uri))
}

/// Whether it has a host, with no port or one in range. A client would replace any other by the default port.
pub fn has_valid_port(uri: &Uri) -> bool {
    uri.host().is_some_and(|host| !host.is_empty() && (host_and_port(uri) == host || uri.port_u16().is_some()))
}

/// The authority without `USER:PASSWORD@`.
pub fn host_and_port(uri: &Uri) -> &str {
    uri.authority().and_then(|authority| authority.as_str().rsplit('@').next()).unwrap_or_default()
}

/// The value of an authorization header for the URL's `USER:PASSWORD@`, in which `%40` stands for `@`.
pub fn basic_authorization(uri: &Uri) -> Option<String> {
    let (credentials, _) = uri.authority()?.as_str().rsplit_once('@')?;
    let colon = if credentials.contains(':') { "" } else { ":" };
    let decoded: Vec<u8> = percent_decode_str(credentials).chain(colon.bytes()).collect();
    Some(format!("Basic {}", BASE64_STANDARD.encode(decoded)))
}
