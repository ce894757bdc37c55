//! Takes out the headers that are about one connection, which a proxy must not pass on (RFC 9110, 7.6.1).

use http_body_util::BodyExt;
use hyper::header::{self, HeaderMap, HeaderName, HeaderValue};

use super::Body;

const ALWAYS: [&str; 9] = [
    "connection",
    "keep-alive",
    "proxy-authenticate",
    "proxy-authentication-info",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "upgrade",
    "http2-settings",
];

/// The gateway goes by these itself, so the next party must see the same.
const FRAMING: [HeaderName; 4] =
    [header::HOST, header::CONTENT_LENGTH, header::TRANSFER_ENCODING, header::CONTENT_ENCODING];

/// The names that a message's `Connection` listed.
pub(super) struct Hops(Vec<HeaderName>);

impl Hops {
    pub fn take_from(headers: &mut HeaderMap) -> Self {
        let lists = items(headers, "connection").chain(items(headers, "proxy-connection"));
        let named = lists.filter_map(|name| HeaderName::from_bytes(name).ok());
        let hops = Self(named.filter(|name| !FRAMING.contains(name)).collect());
        let takes_trailers = items(headers, "te").any(|coding| coding.eq_ignore_ascii_case(b"trailers"));
        hops.remove(headers);
        // The gateway takes trailers too, and gRPC needs to be told so.
        if takes_trailers {
            headers.insert(header::TE, HeaderValue::from_static("trailers"));
        }
        // With both, two parties could disagree on where the message ends.
        if headers.contains_key(header::TRANSFER_ENCODING) {
            headers.remove(header::CONTENT_LENGTH);
        }
        hops
    }

    pub fn take_from_trailers(self, body: Body) -> Body {
        let cleaned = body.map_frame(move |mut frame| {
            frame.trailers_mut().into_iter().for_each(|trailers| self.remove(trailers));
            frame
        });
        cleaned.boxed_unsync()
    }

    fn remove(&self, headers: &mut HeaderMap) {
        for name in ALWAYS.into_iter().chain(self.0.iter().map(HeaderName::as_str)) {
            headers.remove(name);
        }
    }
}

pub(super) fn announce_upgrade(headers: &mut HeaderMap, protocol: Option<HeaderValue>) {
    if let Some(protocol) = protocol {
        headers.insert(header::CONNECTION, HeaderValue::from_static("Upgrade"));
        headers.insert(header::UPGRADE, protocol);
    }
}

fn items<'a>(headers: &'a HeaderMap, name: &str) -> impl Iterator<Item = &'a [u8]> + use<'a> {
    let lists = headers.get_all(name).into_iter();
    lists.flat_map(|list| list.as_bytes().split(|byte| *byte == b',')).map(<[u8]>::trim_ascii)
}
