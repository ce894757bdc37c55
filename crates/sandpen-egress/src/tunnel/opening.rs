//! Recognises TLS and HTTP by a client's first bytes, as leniently as the servers that would accept them.

use crate::limits;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Protocol {
    Tls,
    Http,
    Other,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Place {
    #[default]
    BeforeMethod,
    Method,
    AfterMethod,
    Target {
        is_path: bool,
    },
}

/// Remembers how far it has looked, so that a client that drips bytes costs no more than one that doesn't.
#[derive(Default)]
pub(super) struct Opening {
    seen: usize,
    place: Place,
    method_start: usize,
}

impl Opening {
    /// Takes all the bytes so far. `None` means that they decide nothing yet.
    pub fn recognise(&mut self, bytes: &[u8]) -> Option<Protocol> {
        match bytes {
            // Servers skip some records before the ClientHello, and some ignore the record's version.
            [0x14..=0x18, 3, 1..=4, ..] | [0x16, 0..=0x0f, _, _, _, 1, ..] => Some(Protocol::Tls),
            [0x14..=0x18] | [0x14..=0x18, 3] => None,
            [0x16, 0..=0x0f, ..] if bytes.len() < 6 => None,
            _ => self.recognise_request_line(bytes),
        }
    }

    fn recognise_request_line(&mut self, bytes: &[u8]) -> Option<Protocol> {
        for (index, &byte) in bytes.iter().enumerate().skip(self.seen) {
            self.place = match (self.place, byte) {
                (Place::BeforeMethod, b' ' | b'\t' | b'\r' | b'\n') => Place::BeforeMethod,
                (Place::BeforeMethod, b'!'..=b'~') => {
                    self.method_start = index;
                    Place::Method
                }
                (Place::Method, b'!'..=b'~') => Place::Method,
                (Place::Method | Place::AfterMethod, b' ' | b'\t') => Place::AfterMethod,
                (Place::BeforeMethod | Place::Method, _) => return Some(Protocol::Other),
                (_, b'\n') => return Some(protocol_of_line(&bytes[self.method_start..index])),
                (Place::AfterMethod, _) => Place::Target { is_path: matches!(byte, b'/' | b'h' | b'H') },
                (target, _) => target,
            };
        }
        self.seen = bytes.len();
        // What may still be a request goes to the HTTP server, which refuses it for its size.
        (bytes.len() > limits::HEAD_BYTES).then_some(match self.place {
            Place::Method | Place::Target { is_path: false } => Protocol::Other,
            _ => Protocol::Http,
        })
    }
}

/// Redis and memcached have lines such as `GET key`, so only the version makes a request line.
fn protocol_of_line(line: &[u8]) -> Protocol {
    let last_word = line.trim_ascii_end().rsplit(u8::is_ascii_whitespace).next().unwrap_or_default();
    match last_word.get(..5) {
        Some(start) if start.eq_ignore_ascii_case(b"HTTP/") => Protocol::Http,
        _ => Protocol::Other,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_opening_is_recognised_alike_whole_and_byte_by_byte() {
        for (bytes, expected) in [
            (&b"GET / HTTP/1.1\r\n"[..], Some(Protocol::Http)),
            (b"\r\n\r\nget \t/ http/1.0 \n", Some(Protocol::Http)),
            (b"PRI * HTTP/2.0\r\n", Some(Protocol::Http)),
            (b"\x16\x03\x01\x02\x00\x01", Some(Protocol::Tls)),
            (b"\x16\x00\x00\x02\x00\x01", Some(Protocol::Tls)),
            (b"\x15\x03\x03\x00\x02\x01", Some(Protocol::Tls)),
            (b"SSH-2.0-OpenSSH_9.2 Debian\r\n", Some(Protocol::Other)),
            (b"GET key\r\n", Some(Protocol::Other)),
            (b"\x00\x00\x00\x08\x04\xd2\x16\x2f", Some(Protocol::Other)),
            (b"\x16\x03\x00\x00\x07\x00\x00\x00", Some(Protocol::Other)),
            (b"ping", None),
        ] {
            assert_eq!(Opening::default().recognise(bytes), expected, "{bytes:?}");
            let mut opening = Opening::default();
            assert_eq!((0..=bytes.len()).find_map(|end| opening.recognise(&bytes[..end])), expected, "{bytes:?}");
        }
    }
}
