//! Secrets: a stand-in inside, and the real value only in requests to the secret's hosts.

mod command;
mod logins;
mod mask;
mod response;
mod values;
mod websocket;

use std::fmt;
use std::path::Path;
use std::sync::{Arc, Mutex};

use hyper::header::HeaderMap;
use sandpen_policy::hosts::requests::{HttpRequest, RequestRule};
use sandpen_policy::hosts::{Destination, HostPattern};
use sandpen_policy::secrecy::key_prefix;

use crate::inside::{random_hex, read_text};
use crate::{Error, limits, lock};
pub use command::Supplier;
pub(crate) use logins::Login;
pub use logins::Logins;
pub(crate) use mask::Masks;
pub(crate) use response::mask_response;
use values::{Pair, Values};
pub(crate) use websocket::relay_websocket;

const MARK: &str = "sandpen";
const MIN_RANDOM_DIGITS: usize = 12;

#[derive(Clone)]
pub struct Secret {
    name: String,
    first_value: String,
    stand_in: String,
    hosts: Vec<HostPattern>,
    /// If present, no other request may carry it.
    requests: Option<Vec<RequestRule>>,
    supplier: Option<Arc<Mutex<Supplier>>>,
    user: Option<String>,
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
        Ok(Self {
            name: name.into(),
            first_value: value.into(),
            stand_in,
            hosts,
            requests: None,
            supplier: None,
            user: None,
        })
    }

    pub fn from_file(name: &str, path: &Path, hosts: Vec<HostPattern>) -> Result<Self, Error> {
        let named = |error: Error| Error::Secret { name: name.to_owned(), problem: error.to_string() };
        Self::new(name, &read_text(path).map_err(named)?, hosts)
    }

    /// For a value that the sandbox knows by this stand-in already.
    pub fn with_stand_in(self, stand_in: String) -> Self {
        Self { stand_in, ..self }
    }

    pub fn from_command(name: &str, mut supplier: Supplier, hosts: Vec<HostPattern>) -> Result<Self, Error> {
        let login = supplier.run().map_err(|problem| Error::Secret { name: name.to_owned(), problem })?;
        let secret = Self::new(name, &login.value, hosts)?;
        Ok(Self { supplier: Some(Arc::new(supplier.into())), user: login.user, ..secret })
    }

    pub fn only_for(self, requests: &[RequestRule]) -> Self {
        let is_whole = |host| requests.iter().any(|rule| rule.is_all_of(host));
        Self { requests: (!self.hosts.iter().all(is_whole)).then(|| requests.into()), ..self }
    }

    /// Whose password it is, if a credential helper said so.
    pub fn user(&self) -> Option<&str> {
        self.user.as_deref()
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

/// The secrets of one sandbox.
#[derive(Clone, Default)]
pub struct Secrets {
    secrets: Vec<Secret>,
    values: Arc<Mutex<Arc<Values>>>,
}

/// The numbers of the secrets that a request got, and the values that they had.
#[derive(Default)]
pub(crate) struct Swapped(Vec<usize>, Arc<Values>);

impl Swapped {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl Secrets {
    pub fn new(secrets: Vec<Secret>) -> Self {
        let pair = |secret: &Secret| Pair { stand_in: secret.stand_in.clone(), value: secret.first_value.clone() };
        let values = Values::new(secrets.iter().map(pair).collect(), Vec::new());
        Self { secrets, values: Arc::new(Arc::new(values).into()) }
    }

    pub fn is_empty(&self) -> bool {
        self.secrets.is_empty()
    }

    /// Puts stand-ins in place of the values in an argument, a variable or a line for a log.
    pub fn redact(&self, bytes: &[u8]) -> Vec<u8> {
        lock(&self.values).redact(bytes)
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

    /// What to take out of this destination's replies, if anything.
    pub(crate) fn masks_for(&self, destination: &Destination, proxy_login: Option<&str>) -> Option<Arc<Masks>> {
        let masks = lock(&self.values).masks.clone();
        let Some(login) = proxy_login else { return self.are_for(destination).then_some(masks) };
        let mut masks = Masks::clone(&masks);
        masks.add(login, "");
        Some(Arc::new(masks))
    }

    /// Puts the real values of this destination's secrets into the headers.
    pub(crate) fn swap(&self, destination: &Destination, headers: &mut HeaderMap) -> Swapped {
        let values = lock(&self.values).clone();
        let is_swapped = |&number: &usize| self.secrets[number].is_for(destination) && values.swap(number, headers);
        Swapped((0..self.secrets.len()).filter(is_swapped).collect(), values)
    }

    pub(crate) fn are_limited_at(&self, destination: &Destination) -> bool {
        self.secrets.iter().any(|secret| secret.requests.is_some() && secret.is_for(destination))
    }

    /// The numbers of the secrets that these headers would get, of those that are only for some requests.
    pub(crate) fn limited_in(&self, destination: &Destination, headers: &HeaderMap) -> Vec<usize> {
        if self.are_limited_at(destination) { self.swap(destination, &mut headers.clone()).0 } else { Vec::new() }
    }

    pub(crate) fn name_if_not_for(&self, number: usize, request: &HttpRequest) -> Option<&str> {
        let Secret { name, requests, .. } = &self.secrets[number];
        requests.as_ref().is_some_and(|rules| !rules.iter().any(|rule| rule.allows(request))).then_some(name)
    }

    /// Asks again for the values that a server has turned down. True if one is new.
    pub(crate) async fn renew(&self, Swapped(numbers, refused): &Swapped) -> Result<bool, String> {
        let mut is_new = false;
        for &number in numbers {
            let Secret { name, hosts, supplier: Some(supplier), .. } = self.secrets[number].clone() else { continue };
            let (values, old) = (self.values.clone(), refused.of(number).to_owned());
            let renewing = tokio::task::spawn_blocking(move || {
                let mut supplier = lock(&supplier);
                // Another request may have seen to it meanwhile.
                if lock(&values).of(number) != old {
                    return Ok(true);
                }
                let fresh =
                    supplier.run().map_err(|problem| format!("the secret {name} can't be renewed: {problem}"))?;
                let fresh = Secret::new(&name, &fresh.value, hosts).map_err(|error| error.to_string())?.first_value;
                let (mut values, is_new) = (lock(&values), fresh != old);
                if is_new {
                    *values = values.with(number, fresh).into();
                }
                Ok::<_, String>(is_new)
            });
            is_new |= renewing.await.map_err(|error| error.to_string())??;
        }
        Ok(is_new)
    }
}
