//! Web addresses.

/// Whether `text` is an http or https URL. The port is checked, since a client would replace one that is out of
/// range by the default port.
pub fn is_address(text: &str) -> bool {
    text.parse::<ureq::http::Uri>().is_ok_and(|uri| {
        let (authority, host) =
            (uri.authority().map_or("", |authority| authority.as_str()), uri.host().unwrap_or_default());
        matches!(uri.scheme_str(), Some("http" | "https"))
            && !host.is_empty()
            && (authority.ends_with(host) || uri.port_u16().is_some())
    })
}
