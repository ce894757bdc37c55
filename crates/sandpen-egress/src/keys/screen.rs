//! Finds the credentials in a request, and refuses those that are not this sandbox's.

use std::sync::Arc;

use hyper::header::{self, HeaderMap, HeaderName, HeaderValue};
use hyper::http::request::Parts;
use hyper::{Method, Uri};
use sandpen_policy::hosts::Destination;

use super::issued::Gift;
use super::names::{is_for_a_key, is_known_key, is_login_field, is_trivial, looks_like_a_key};
use crate::context::{Context, Refusal};
use crate::limits;
use crate::login::decode_basic;
use crate::upload::{Watcher, fields};

/// What services ask for as the password, where the key is the user.
const FILLERS: [&str; 5] = ["", "x", "X", "x-oauth-basic", "api_token"];
const LONGEST_NAME: usize = 32;

#[derive(Clone)]
pub(super) struct Screen {
    pub context: Arc<Context>,
    pub destination: Destination,
    /// The request carries a stand-in, or what was issued for one.
    pub is_logged_in: bool,
}

impl Screen {
    pub fn new(context: Arc<Context>, destination: Destination) -> Self {
        Self { context, destination, is_logged_in: false }
    }

    pub fn head(&mut self, head: &mut Parts, has_body: bool) -> Result<(), Refusal> {
        let only_reads = !has_body && matches!(head.method, Method::GET | Method::HEAD);
        self.headers(&head.headers)?;
        self.query(&head.uri, only_reads)?;
        self.cookies(&mut head.headers, only_reads)?;
        // By the time that a trailer comes, the server has the body.
        let announced = head.headers.get_all(header::TRAILER).iter().map(text).collect::<Vec<_>>().join(",");
        let is_key = |name: &&str| is_for_a_key(name) && !name.ends_with("signature");
        announced.split(',').map(str::trim).find(is_key).map_or(Ok(()), |name| Err(self.refuse("trailer", name)))
    }

    pub fn knows(&self, value: &str) -> bool {
        self.context.secrets.is_stand_in(value) || self.was_given(Gift::Token(value))
    }

    fn was_given(&self, gift: Gift) -> bool {
        self.context.issued.has(&self.context.secrets, &self.destination, gift)
    }

    fn accepts(&mut self, value: &str) -> bool {
        // Another host's stand-in is harmless here, and logs nobody in.
        let logs_in = self.context.secrets.stand_ins_for(&self.destination).any(|stand_in| stand_in == value)
            || self.was_given(Gift::Token(value));
        self.is_logged_in |= logs_in;
        logs_in || value.is_empty() || self.context.secrets.is_stand_in(value)
    }

    fn headers(&mut self, headers: &HeaderMap) -> Result<(), Refusal> {
        for name in headers.keys().filter(|name| *name != header::COOKIE) {
            let values: Vec<_> = headers.get_all(name).iter().map(text).collect();
            // Whatever it is called, the header that holds a stand-in is where this host looks for keys.
            let shows_a_key = |value: &String| self.context.secrets.has_stand_in(value) || is_known_key(value);
            let passes = if name == header::SEC_WEBSOCKET_PROTOCOL {
                self.subprotocols(&values.join(","))
            } else if is_for_a_key(name.as_str()) || values.iter().any(shows_a_key) {
                values.iter().all(|value| self.header(name, value))
            } else {
                true
            };
            if !passes {
                return Err(self.refuse("header", name.as_str()));
            }
        }
        Ok(())
    }

    fn header(&mut self, name: &HeaderName, value: &str) -> bool {
        let has_schemes = name.as_str().contains("auth");
        if self.accepts(value) || name != header::AUTHORIZATION && is_trivial(value) {
            return true;
        }
        let (scheme, rest) = value.split_once(' ').map_or((value, ""), |(scheme, rest)| (scheme, rest.trim()));
        if ["bearer", "token", "basic"].iter().any(|usual| scheme.eq_ignore_ascii_case(usual)) {
            if self.accepts(rest) {
                return true;
            }
        } else if !has_schemes || rest.is_empty() || !is_label(scheme) {
            return false;
        }
        match decode_basic(value.as_bytes()) {
            Some(login) => self.login(&String::from_utf8_lossy(&login)),
            None => self.accepts(rest) || rest.split(',').all(|part| self.parameter(part)),
        }
    }

    /// As in `Token token="…"`.
    fn parameter(&mut self, part: &str) -> bool {
        let pair = part.split_once('=').map(|(name, value)| (name.trim(), value.trim().trim_matches('"')));
        pair.is_some_and(|(name, value)| is_label(name) && !value.is_empty() && self.accepts(value))
    }

    /// Some servers take the key from the user's place, and ignore the password.
    fn login(&mut self, login: &str) -> bool {
        let (user, password) = login.split_once(':').unwrap_or((login, ""));
        if self.accepts(login) {
            true
        } else if FILLERS.contains(&password) {
            self.accepts(user)
        } else {
            self.accepts(password) && (self.accepts(user) || !looks_like_a_key(user))
        }
    }

    /// A browser can set no header on a WebSocket, so servers take `label.KEY`, or `label, KEY`.
    fn subprotocols(&mut self, list: &str) -> bool {
        let mut offered = list.split(',').map(str::trim);
        while let Some(protocol) = offered.next() {
            let mut cuts = protocol.match_indices(['.', '-', '_']).take(LONGEST_NAME).map(|(at, _)| at + 1);
            let is_own = self.accepts(protocol)
                || cuts.any(|at| !looks_like_a_key(&protocol[..at]) && self.knows(&protocol[at..]));
            let passes = match protocol {
                _ if is_own => true,
                _ if looks_like_a_key(protocol) || self.context.secrets.has_stand_in(protocol) => false,
                _ if sandpen_policy::secrecy::secret_name(protocol) => {
                    !protocol.contains('.') && offered.next().is_some_and(|key| self.accepts(key))
                }
                _ => true,
            };
            if !passes {
                return false;
            }
        }
        true
    }

    fn query(&mut self, uri: &Uri, only_reads: bool) -> Result<(), Refusal> {
        let query = uri.query().unwrap_or_default();
        if query.is_empty() || only_reads && self.was_given(Gift::download(uri.path(), query)) {
            return Ok(());
        }
        let is_foreign = |(name, value): &(String, String)| {
            (is_for_a_key(name) || is_known_key(value))
                && !is_trivial(value)
                && !self.knows(value)
                && !self.was_given(Gift::Redirect { path: uri.path(), value })
        };
        fields(query.as_bytes()).find(is_foreign).map_or(Ok(()), |(name, _)| Err(self.refuse("parameter", &name)))
    }

    fn cookies(&mut self, headers: &mut HeaderMap, only_reads: bool) -> Result<(), Refusal> {
        let all = headers.get_all(header::COOKIE).iter().map(text).collect::<Vec<_>>().join(";");
        let (mut kept, mut drops_some) = (Vec::new(), false);
        let may_drop = self.is_logged_in || only_reads;
        for cookie in all.split(';').map(str::trim).filter(|cookie| !cookie.is_empty()) {
            let (name, value) = cookie_parts(cookie);
            let is_preference = value.len() < *limits::SECRET_BYTES.start()
                && !is_for_a_key(name)
                && !["sess", "sid"].iter().any(|word| name.to_ascii_lowercase().contains(word));
            if self.was_given(Gift::Cookie { name, value }) {
                self.is_logged_in = true;
            } else if may_drop && self.was_given(Gift::DoubtfulCookie { name, value }) {
                drops_some = true;
                continue;
            } else if !self.accepts(value) && !is_preference {
                return Err(self.refuse("cookie", name));
            }
            kept.push(cookie);
        }
        if drops_some {
            headers.remove(header::COOKIE);
            let rest = HeaderValue::try_from(kept.join("; ")).ok().filter(|rest| !rest.is_empty());
            headers.extend(rest.map(|rest| (header::COOKIE, rest)));
        }
        Ok(())
    }

    fn refuse(&self, place: &str, name: &str) -> Refusal {
        // The client chose the name too, and may have put the key there.
        let place = if is_label(name) { format!("the {place} `{name}`") } else { format!("a {place}") };
        let rule = format!(
            "{place} holds a credential that is not this sandbox's, and a secret's host gets no other; \
             if it is yours, keep it in a variable and make that a secret too"
        );
        let fix = vec!["--secret".to_owned(), format!("VARIABLE={}", self.destination)];
        self.context.deny(&self.destination, rule, Some(fix))
    }
}

impl Watcher for Screen {
    fn trailers(&mut self, trailers: &mut HeaderMap) -> Result<(), Refusal> {
        self.headers(trailers)?;
        self.cookies(trailers, false)
    }

    fn form_field(&self, name: &str, value: &str) -> Result<(), Refusal> {
        let logs_in = is_login_field(name) || !self.is_logged_in && matches!(name, "token" | "key" | "password");
        if logs_in && !is_trivial(value) && !self.knows(value) { Err(self.refuse("form field", name)) } else { Ok(()) }
    }
}

fn is_label(word: &str) -> bool {
    (1..=LONGEST_NAME).contains(&word.len()) && word.chars().all(|c| c.is_ascii_alphabetic() || "-_".contains(c))
}

pub(super) fn cookie_parts(cookie: &str) -> (&str, &str) {
    let (name, value) = cookie.split_once('=').unwrap_or(("", cookie));
    (name.trim(), value.trim().trim_matches('"'))
}

pub(super) fn text(value: &HeaderValue) -> String {
    String::from_utf8_lossy(value.as_bytes()).trim().to_owned()
}
