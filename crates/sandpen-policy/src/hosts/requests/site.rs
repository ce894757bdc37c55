//! An entry that names hosts, and perhaps a path on them.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::url::{origin, split_url};
use super::{Fit, HttpRequest, UrlPath};
use crate::hosts::{Destination, HostError, HostPattern};

const LONGEST_PATH: usize = 2048;

/// A [`HostPattern`], or a URL with its path. It is stored as its text.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Site {
    pub hosts: HostPattern,
    /// Known only from an HTTP URL.
    pub(super) is_tls: Option<bool>,
    pub(super) path: Option<UrlPath>,
    /// The URL said more than the gateway goes by: a query, or a path in another protocol.
    pub is_cut_short: bool,
}

impl Site {
    /// Whether only a part of its hosts is meant.
    pub fn has_path(&self) -> bool {
        self.path.as_ref().is_some_and(|path| path.as_str() != "/")
    }

    /// Its path and all below it.
    pub(super) fn and_below(&self) -> Self {
        let path = self.path.as_ref().filter(|_| self.has_path());
        let below = |path: &UrlPath| if path.as_str().ends_with("/**") { path.clone() } else { path.join("**") };
        Self { path: path.map(below), ..self.clone() }
    }

    /// A server may answer plain HTTP too, and on the other usual port.
    pub fn may_be_at(&self, destination: &Destination) -> bool {
        let is_usual = |port| matches!(port, 80 | 443);
        self.hosts.allows(destination)
            || self.hosts.port().is_some_and(is_usual)
                && is_usual(destination.port)
                && self.hosts.covers_host(&destination.host)
    }

    pub(super) fn is_origin_of(&self, request: &HttpRequest) -> bool {
        self.hosts.allows(&request.destination) && self.is_tls.is_none_or(|is_tls| is_tls == request.is_tls)
    }

    pub(super) fn fit(&self, request: &HttpRequest) -> Fit {
        if !self.may_be_at(&request.destination) {
            return Fit::No;
        }
        let at_most = if self.is_origin_of(request) { Fit::Surely } else { Fit::Perhaps };
        self.path.as_ref().map_or(at_most, |path| path.fit(&request.path).min(at_most))
    }

    /// For the keys that have never taken more than they enforce.
    pub fn parse_exact(text: &str) -> Result<Self, HostError> {
        let site: Self = text.parse()?;
        let problem = if text.contains("://") && site.is_tls.is_none() {
            "only http and https URLs have requests; for another protocol allow the host"
        } else if site.is_cut_short {
            "a rule goes by the path; leave out what follows ? or #"
        } else {
            return site.check_path(text).map(|()| site);
        };
        Err(HostError::in_rule(text, problem))
    }

    pub(crate) fn check_path(&self, text: &str) -> Result<(), HostError> {
        let problem = match &self.path {
            Some(path) if path.as_str().len() > LONGEST_PATH => "a path has at most 2,048 characters",
            Some(path) if !path.is_clear() => {
                "its path has a dot segment, a backslash, a broken % or two first slashes"
            }
            Some(path) if path.as_str().split('/').any(|segment| segment.contains("**") && segment != "**") => {
                "** stands alone between slashes, as in /v1/**"
            }
            _ => return Ok(()),
        };
        Err(HostError::in_rule(text, problem))
    }
}

impl From<HostPattern> for Site {
    fn from(hosts: HostPattern) -> Self {
        Self { hosts, is_tls: None, path: None, is_cut_short: false }
    }
}

impl FromStr for Site {
    type Err = HostError;

    fn from_str(text: &str) -> Result<Self, HostError> {
        let (hosts, (is_tls, rest)) = (text.parse()?, split_url(text.trim()));
        let path = rest.split(['?', '#']).next().filter(|path| is_tls.is_some() && !path.is_empty());
        let is_cut_short = !matches!(&rest[path.map_or(0, str::len)..], "" | "/");
        Ok(Self { hosts, is_tls, path: path.map(UrlPath::new), is_cut_short })
    }
}

impl fmt::Display for Site {
    fn fmt(&self, to: &mut fmt::Formatter) -> fmt::Result {
        let Some(is_tls) = self.is_tls else { return self.hosts.fmt(to) };
        write!(to, "{}{}", origin(is_tls, &self.hosts.to_string()), self.path.as_ref().map_or("", UrlPath::as_str))
    }
}

/// Lets serde keep a type as its text.
macro_rules! stored_as_text {
    ($type:ty) => {
        impl TryFrom<String> for $type {
            type Error = HostError;

            fn try_from(text: String) -> Result<Self, HostError> {
                text.parse()
            }
        }

        impl From<$type> for String {
            fn from(value: $type) -> Self {
                value.to_string()
            }
        }
    };
}
pub(super) use stored_as_text;

stored_as_text!(Site);
