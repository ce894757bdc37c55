//! Reads Basic authentication, and checks the password of the proxy.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

/// The `user:password` in the value of a Basic authentication header.
pub(crate) fn decode_basic(header: &[u8]) -> Option<Vec<u8>> {
    let (scheme, encoded) = header.split_at_checked("Basic ".len())?;
    scheme.eq_ignore_ascii_case(b"Basic ").then(|| BASE64_STANDARD.decode(encoded.trim_ascii()).ok())?
}

pub(crate) fn is_logged_in(token: Option<&str>, header: Option<&[u8]>) -> bool {
    token.is_none_or(|token| {
        let login = header.and_then(decode_basic).unwrap_or_default();
        login.splitn(2, |byte| *byte == b':').nth(1).is_some_and(|password| is_token(token, password))
    })
}

pub(crate) fn is_token(token: &str, offered: &[u8]) -> bool {
    subtle::ConstantTimeEq::ct_eq(token.as_bytes(), offered).into()
}
