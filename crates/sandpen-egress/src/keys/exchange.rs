//! Learns from a reply what a secret's host has handed out.
//!
//! A command can make a host repeat its words, or log in as someone else. So a reply counts only as far as its request
//! rules both out.

use http_body_util::BodyExt;
use hyper::header::{self, HeaderMap};
use hyper::http::request::Parts;
use hyper::{Method, Response};
use percent_encoding::percent_decode_str;
use serde_json::Value;

use super::issued::Gift;
use super::names::{is_for_a_key, is_trivial, may_open_a_session};
use super::screen::{Screen, cookie_parts, text};
use crate::http::Body;
use crate::limits;
use crate::upload::fields;

/// The last name in the path of a request for a token has one of these.
const LOGIN_WORDS: [&str; 5] = ["token", "auth", "login", "session", "exchange"];
/// What ends a link in JSON or HTML.
const AROUND_LINKS: &[u8] = b"\"'<> \t\r\n";

/// What is known of a request when its reply comes.
pub(crate) struct Exchange {
    screen: Screen,
    path: String,
    /// All that the client said, unescaped.
    words: String,
    /// The body was short enough to be read.
    is_known: bool,
    only_reads: bool,
    has_other_login: bool,
}

impl Exchange {
    pub(super) fn new(screen: Screen, head: &Parts, body: Option<&[u8]>) -> Self {
        let bytes = body.unwrap_or_default();
        let json = serde_json::from_slice::<Value>(bytes).ok();
        let mut named: Vec<_> = fields(head.uri.query().unwrap_or_default().as_bytes()).collect();
        match &json {
            Some(json) => strings_in(json, "", &mut named),
            None => named.extend(fields(bytes)),
        }
        let is_other = |value: &str| !is_trivial(value) && !screen.knows(value);
        let has_other_login = named.iter().any(|(name, value)| may_open_a_session(name) && is_other(value));
        // A host renews a cookie by saying it again.
        let headers = head.headers.iter().filter(|(name, _)| *name != header::COOKIE).map(|(_, value)| text(value));
        let said = headers.chain([head.uri.to_string(), String::from_utf8_lossy(bytes).into_owned()]);
        let words = said.chain(named.into_iter().map(|(_, value)| value)).collect::<Vec<_>>().join("\n");
        let is_multipart = media_type(&head.headers).starts_with("multipart/");
        Self {
            screen,
            path: head.uri.path().to_owned(),
            words: percent_decode_str(&words).decode_utf8_lossy().into_owned(),
            is_known: body.is_some() && !is_multipart && !head.headers.contains_key(header::CONTENT_ENCODING),
            only_reads: body.is_some_and(<[u8]>::is_empty) && matches!(head.method, Method::GET | Method::HEAD),
            has_other_login,
        }
    }

    /// For a request whose stand-ins were not swapped.
    pub fn went_without_login(&mut self) {
        self.screen.is_logged_in = false;
    }

    /// Notes what the reply hands out, each before the client can have read it.
    pub fn learn_from(self, response: Response<Body>) -> Response<Body> {
        let headers = response.headers();
        self.cookies(headers);
        headers.get_all(header::LOCATION).iter().for_each(|target| self.redirect(&text(target)));
        headers.get_all(header::LINK).iter().for_each(|links| self.links(links.as_bytes()));
        let kind = media_type(headers);
        if !response.status().is_success() || !(kind.ends_with("json") || kind.ends_with("html")) {
            return response;
        }
        let name = self.path.trim_end_matches('/').rsplit('/').next().unwrap_or_default().to_ascii_lowercase();
        let is_stored_file = name.contains('.')
            || [header::LAST_MODIFIED, header::CONTENT_DISPOSITION].iter().any(|it| headers.contains_key(it));
        let is_login = kind == "application/json" && LOGIN_WORDS.iter().any(|word| name.contains(word));
        let mut answer = (is_login && !is_stored_file && self.vouches()).then(Vec::new);
        let mut open = Vec::new();
        response.map(|body| {
            let watched = body.inspect_frame(move |frame| {
                let Some(data) = frame.data_ref() else { return };
                answer.take_if(|answer| answer.len() + data.len() > limits::HEAD_BYTES);
                if let Some(answer) = &mut answer {
                    answer.extend_from_slice(data);
                    self.tokens(answer);
                }
                open.extend_from_slice(data);
                let closed = open.iter().rposition(|byte| AROUND_LINKS.contains(byte)).unwrap_or(0);
                self.links(&open[..closed]);
                open.drain(..if open.len() - closed > limits::HEAD_BYTES { open.len() } else { closed });
            });
            watched.boxed_unsync()
        })
    }

    /// Whether the host can have answered for no other account than the secret's.
    fn vouches(&self) -> bool {
        self.screen.is_logged_in && self.is_known && !self.has_other_login
    }

    fn is_new(&self, value: &str) -> bool {
        !self.words.contains(value) && !self.words.contains(&*percent_decode_str(value).decode_utf8_lossy())
    }

    fn note(&self, gift: Gift) {
        let context = &self.screen.context;
        context.issued.add(&context.secrets, &self.screen.destination, gift);
    }

    fn cookies(&self, headers: &HeaderMap) {
        for line in headers.get_all(header::SET_COOKIE).iter().map(text) {
            let (name, value) = cookie_parts(line.split(';').next().unwrap_or_default());
            if self.vouches() && self.is_new(value) {
                self.note(Gift::Cookie { name, value });
            } else if self.screen.is_logged_in && !self.is_known || self.only_reads && !self.has_other_login {
                self.note(Gift::DoubtfulCookie { name, value });
            }
        }
    }

    fn redirect(&self, target: &str) {
        self.links(target.as_bytes());
        let Some((place, query)) = target.split('#').next().and_then(|link| link.split_once('?')) else { return };
        let on_host = place.split_once("//").map(|(_, rest)| rest.find('/').map_or("/", |at| &rest[at..]));
        // An upload's next step is named in the answer to its last one, whose body is too long to be known.
        if self.screen.is_logged_in && !self.has_other_login {
            for (_, value) in fields(query.as_bytes()).filter(|(_, value)| self.is_new(value)) {
                self.note(Gift::Redirect { path: on_host.unwrap_or(place), value: &value });
            }
        }
    }

    fn tokens(&self, answer: &[u8]) {
        if !answer.trim_ascii_end().ends_with(b"}") {
            return;
        }
        let Ok(Value::Object(top)) = serde_json::from_slice(answer) else { return };
        let tokens = top.iter().filter(|(name, _)| is_for_a_key(name)).filter_map(|(_, value)| value.as_str());
        tokens.filter(|token| self.is_new(token)).for_each(|token| self.note(Gift::Token(token)));
    }

    fn links(&self, bytes: &[u8]) {
        if memchr::memchr(b'?', bytes).is_none() {
            return;
        }
        for word in bytes.split(|byte| AROUND_LINKS.contains(byte)).filter(|word| word.contains(&b'?')) {
            let link = String::from_utf8_lossy(word).replace("&amp;", "&").replace("\\u0026", "&").replace("\\/", "/");
            let Some((path, query)) = link.split('#').next().and_then(|link| link.split_once('?')) else { continue };
            let keys: Vec<_> = fields(query.as_bytes()).filter(|(name, _)| is_for_a_key(name)).collect();
            if keys.iter().any(|(_, value)| self.is_new(value)) {
                self.note(Gift::download(path, query));
            }
        }
    }
}

fn media_type(headers: &HeaderMap) -> String {
    let value = headers.get(header::CONTENT_TYPE).map(text).unwrap_or_default();
    value.split(';').next().unwrap_or_default().trim().to_ascii_lowercase()
}

/// The parser has bounded the depth.
fn strings_in(json: &Value, name: &str, found: &mut Vec<(String, String)>) {
    match json {
        Value::String(value) => found.push((name.to_owned(), value.clone())),
        Value::Array(items) => items.iter().for_each(|item| strings_in(item, name, found)),
        Value::Object(fields) => fields.iter().for_each(|(name, value)| strings_in(value, name, found)),
        _ => {}
    }
}
