//! The gateway's own answers to HTTP clients.

use std::io;
use std::time::Duration;

use hyper::header::{CONTENT_TYPE, HeaderValue, PROXY_AUTHENTICATE};
use hyper::{Response, StatusCode};
use sandpen_policy::hosts::HostError;
use tokio::io::AsyncWriteExt;
use tokio::time::timeout;

use super::sender::{Body, body_of};
use crate::context::Refusal;
use crate::inbound::Client;

const PLAIN_TEXT: &str = "text/plain; charset=utf-8";
const CHALLENGE: &str = "Basic realm=\"sandpen\"";
/// Closing with unread bytes resets the connection, which could take the reply with it.
const LINGER: Duration = Duration::from_millis(250);

pub(crate) struct Reply {
    status: StatusCode,
    message: String,
}

impl Reply {
    pub fn new(status: StatusCode, message: impl std::fmt::Display) -> Self {
        Self { status, message: format!("sandpen: {message}") }
    }

    pub fn login_needed() -> Self {
        Self::new(StatusCode::PROXY_AUTHENTICATION_REQUIRED, "this proxy serves one sandbox; use its $HTTP_PROXY")
    }

    pub fn into_response(self) -> Response<Body> {
        let mut response = Response::new(body_of(self.message + "\n"));
        *response.status_mut() = self.status;
        response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(PLAIN_TEXT));
        if self.status == StatusCode::PROXY_AUTHENTICATION_REQUIRED {
            response.headers_mut().insert(PROXY_AUTHENTICATE, HeaderValue::from_static(CHALLENGE));
        }
        response
    }

    /// Writes to a bare connection, and closes it.
    pub async fn send(self, client: Client) -> io::Result<()> {
        let Self { status, message } = self;
        let Client { mut stream, undelivered, .. } = client;
        drop(undelivered);
        // Of a failed CONNECT most clients show the status line alone, so the message goes there too.
        let phrase: String = message.chars().filter(|c| matches!(c, ' '..='~')).collect();
        let mut head = format!("HTTP/1.1 {status} ({phrase})\r\nConnection: close\r\nContent-Type: {PLAIN_TEXT}\r\n");
        if status == StatusCode::PROXY_AUTHENTICATION_REQUIRED {
            head += &format!("Proxy-Authenticate: {CHALLENGE}\r\n");
        }
        stream.write_all(format!("{head}Content-Length: {}\r\n\r\n{message}\n", message.len() + 1).as_bytes()).await?;
        stream.shutdown().await?;
        timeout(LINGER, tokio::io::copy(&mut stream, &mut tokio::io::sink())).await?.map(drop)
    }
}

impl From<&Refusal> for Reply {
    fn from(refusal: &Refusal) -> Self {
        match refusal {
            Refusal::Denied(message) => Self::new(StatusCode::FORBIDDEN, message),
            Refusal::Unreachable(message) => Self::new(StatusCode::BAD_GATEWAY, message),
        }
    }
}

impl From<Refusal> for Reply {
    fn from(refusal: Refusal) -> Self {
        Self::from(&refusal)
    }
}

impl From<HostError> for Reply {
    fn from(error: HostError) -> Self {
        Self::new(StatusCode::BAD_REQUEST, error)
    }
}
