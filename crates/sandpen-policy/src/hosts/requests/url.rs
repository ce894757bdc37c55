//! The start of an HTTP URL, read and written.

/// Whether a scheme is HTTP with TLS or without, and the rest of the URL from its path on.
pub(super) fn split_url(text: &str) -> (Option<bool>, &str) {
    let Some((scheme, rest)) = text.split_once("://") else { return (None, "") };
    let is_tls = match scheme.rsplit('+').next().unwrap_or(scheme).to_ascii_lowercase().as_str() {
        "https" | "wss" => Some(true),
        "http" | "ws" => Some(false),
        _ => None,
    };
    (is_tls, rest.find(['/', '\\', '?', '#']).map_or("", |start| &rest[start..]))
}

/// As people write it: without the scheme's own port.
pub(super) fn origin(is_tls: bool, authority: &str) -> String {
    let (scheme, usual) = if is_tls { ("https", ":443") } else { ("http", ":80") };
    format!("{scheme}://{}", authority.strip_suffix(usual).unwrap_or(authority))
}
