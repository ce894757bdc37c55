//! Secrets: a stand-in inside, and the real value only in requests to the secret's hosts.

mod authority;
mod mask;
mod response;
mod websocket;

use std::path::Path;
use std::sync::Arc;
use std::{fmt, io};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hyper::header::{AUTHORIZATION, HOST, HeaderMap, HeaderValue};
use sandpen_policy::hosts::{Destination, Host, HostPattern};
use sandpen_policy::secrecy::key_prefix;

use crate::inside::{random_hex, read_text};
use crate::login::decode_basic;
use crate::{Error, limits};
use authority::Authority;
pub(crate) use mask::Masks;
pub(crate) use response::mask_response;
pub(crate) use websocket::relay_websocket;

const MARK: &str = "sandpen";
const MIN_RANDOM_DIGITS: usize = 12;

#[derive(Clone)]
pub struct Secret {
    name: String,
    value: String,
    stand_in: String,
    hosts: Vec<HostPattern>,
}

impl Secret {
    /// Space around the value, such as a file's last newline, is not part of it.
    pub fn new(name: &str, value: &str, hosts: Vec<HostPattern>) -> Result<Self, Error> {
        let value = value.trim();
        let problem = if !limits::SECRET_BYTES.contains(&value.len()) {
            Some("its value must be between 6 bytes and 16 KiB long")
        } else if value.contains(char::is_control) {
            Some("its value has a line break or control character, which no HTTP header can carry")
        } else if hosts.is_empty() {
            Some("it names no host that may get it")
        } else if value.parse().is_ok_and(|as_host| hosts.contains(&as_host)) {
            // The hosts are shown to the sandbox.
            Some("its value was given as its host; write NAME=HOST, and keep the value in the variable")
        } else if hosts.iter().any(HostPattern::is_any_host) {
            Some("with the host * anyone could be sent the value; name its hosts")
        } else {
            None
        };
        if let Some(problem) = problem {
            return Err(Error::Secret { name: name.to_owned(), problem: problem.to_owned() });
        }
        // Some tools choose how to send a key, or reject it, by its beginning.
        let prefix = key_prefix(value).unwrap_or(if value.starts_with("Bearer ") { "Bearer " } else { "" });
        let digits = value.len().saturating_sub(prefix.len() + MARK.len()).max(MIN_RANDOM_DIGITS);
        let stand_in = format!("{prefix}{MARK}{}", random_hex(digits)?);
        Ok(Self { name: name.to_owned(), value: value.to_owned(), stand_in, hosts })
    }

    pub fn from_file(name: &str, path: &Path, hosts: Vec<HostPattern>) -> Result<Self, Error> {
        let named = |error: Error| Error::Secret { name: name.to_owned(), problem: error.to_string() };
        Self::new(name, &read_text(path).map_err(named)?, hosts)
    }

    /// For a value that the sandbox knows by this stand-in already.
    pub fn with_stand_in(self, stand_in: String) -> Self {
        Self { stand_in, ..self }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// What the sandbox holds in place of the value. It is new for each sandbox.
    pub fn stand_in(&self) -> &str {
        &self.stand_in
    }

    fn is_for(&self, destination: &Destination) -> bool {
        self.hosts.iter().any(|host| host.allows(destination))
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Secret").field("name", &self.name).field("hosts", &self.hosts).finish_non_exhaustive()
    }
}

/// The secrets of one sandbox, with the certificate authority that exists for their sake.
#[derive(Clone, Default)]
pub struct Secrets {
    secrets: Vec<Secret>,
    masks: Arc<Masks>,
    authority: Option<Arc<Authority>>,
}

impl Secrets {
    pub fn new(secrets: Vec<Secret>) -> Result<Self, Error> {
        let mut masks = Masks::default();
        for secret in &secrets {
            masks.add(&secret.value, &secret.stand_in);
        }
        let authority = if secrets.is_empty() { None } else { Some(Arc::new(Authority::new()?)) };
        Ok(Self { secrets, masks: Arc::new(masks), authority })
    }

    /// The certificate, as PEM, that programs inside must trust. Without secrets there is none.
    pub fn certificate(&self) -> Option<String> {
        self.authority.as_ref().map(|authority| authority.certificate())
    }

    /// Puts stand-ins in place of the values in an argument, a variable or a line for a log.
    pub fn redact(&self, bytes: &[u8]) -> Vec<u8> {
        let redact = |bytes: Vec<u8>, secret: &Secret| replace(&bytes, &secret.value, &secret.stand_in);
        self.secrets.iter().fold(bytes.to_vec(), redact)
    }

    pub(crate) fn are_for(&self, destination: &Destination) -> bool {
        self.secrets.iter().any(|secret| secret.is_for(destination))
    }

    pub(crate) fn stand_ins_for(&self, destination: &Destination) -> impl Iterator<Item = &str> {
        self.secrets.iter().filter(|secret| secret.is_for(destination)).map(Secret::stand_in)
    }

    pub(crate) fn is_stand_in(&self, text: &str) -> bool {
        self.secrets.iter().any(|secret| secret.stand_in == text)
    }

    pub(crate) fn has_stand_in(&self, text: &str) -> bool {
        self.secrets.iter().any(|secret| text.contains(&secret.stand_in))
    }

    /// Whether this port is a secret's way to its host. `host:*` takes in others too, such as that of ssh.
    pub(crate) fn expect_http_at(&self, destination: &Destination) -> bool {
        let mut hosts = self.secrets.iter().flat_map(|secret| &secret.hosts).filter(|host| host.allows(destination));
        hosts.any(|host| host.port().is_some() || matches!(destination.port, 80 | 443))
    }

    pub(crate) fn server_config(&self, host: &Host) -> io::Result<rustls::ServerConfig> {
        self.authority.as_ref().ok_or(io::ErrorKind::NotFound)?.server_config(host)
    }

    /// What to take out of this destination's replies, if anything.
    pub(crate) fn masks_for(&self, destination: &Destination, proxy_login: Option<&str>) -> Option<Arc<Masks>> {
        let Some(login) = proxy_login else { return self.are_for(destination).then(|| self.masks.clone()) };
        let mut masks = Masks::clone(&self.masks);
        masks.add(login, "");
        Some(Arc::new(masks))
    }

    /// Puts the real values of this destination's secrets into the headers, and returns whether there were any.
    pub(crate) fn swap(&self, destination: &Destination, headers: &mut HeaderMap) -> bool {
        let reveal = |bytes: &[u8]| {
            let secrets = self.secrets.iter().filter(|secret| secret.is_for(destination));
            let real = secrets.fold(bytes.to_vec(), |bytes, secret| replace(&bytes, &secret.stand_in, &secret.value));
            (real != bytes).then_some(real)
        };
        let mut swapped = false;
        for (name, value) in headers.iter_mut().filter(|(name, _)| *name != HOST) {
            let login = if name == AUTHORIZATION { decode_basic(value.as_bytes()) } else { None };
            let real = match login.and_then(|login| reveal(&login)) {
                Some(login) => Some(format!("Basic {}", BASE64_STANDARD.encode(login)).into_bytes()),
                None => reveal(value.as_bytes()),
            };
            if let Some(real) = real.and_then(|real| HeaderValue::from_bytes(&real).ok()) {
                *value = real;
                // Keeps it out of HTTP/2's compression table.
                value.set_sensitive(true);
                swapped = true;
            }
        }
        swapped
    }
}

fn replace(bytes: &[u8], old: &str, new: &str) -> Vec<u8> {
    let mut replaced = Vec::with_capacity(bytes.len());
    let mut copied = 0;
    for start in memchr::memmem::find_iter(bytes, old) {
        replaced.extend_from_slice(&bytes[copied..start]);
        replaced.extend_from_slice(new.as_bytes());
        copied = start + old.len();
    }
    replaced.extend_from_slice(&bytes[copied..]);
    replaced
}
