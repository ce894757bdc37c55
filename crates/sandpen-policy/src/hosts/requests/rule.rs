//! The kinds of rule that allow a request, and the narrowest one for a request that none allows.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::request::whole_ref;
use super::site::stored_as_text;
use super::{Content, Fit, GitCall, HttpRequest, RefUpdate, Site, UrlPath};
use crate::hosts::{HostError, HostPattern};
use crate::pattern::wildcard;

/// `GET,POST https://example.com/v1/**`. It is stored as its text.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct RequestRule {
    /// None stands for all.
    methods: Vec<String>,
    pub site: Site,
}

impl RequestRule {
    /// Every method, on the site's path and below it.
    pub fn all_of(site: &Site) -> Self {
        Self { methods: Vec::new(), site: site.and_below() }
    }

    pub fn is_all_of(&self, hosts: &HostPattern) -> bool {
        *self == Self::all_of(&hosts.clone().into())
    }

    fn names(&self, method: &str) -> bool {
        self.methods.is_empty()
            || self.methods.iter().any(|named| named == method || named == "GET" && method == "HEAD")
    }

    /// A WebSocket starts as a GET, and then carries anything.
    pub fn allows(&self, request: &HttpRequest) -> bool {
        (self.methods.is_empty() || request.content != Content::Socket)
            && self.names(&request.method)
            && self.site.fit(request) == Fit::Surely
    }

    pub fn denies(&self, request: &HttpRequest) -> bool {
        self.names(&request.method.to_ascii_uppercase()) && self.site.fit(request) != Fit::No
    }
}

impl FromStr for RequestRule {
    type Err = HostError;

    fn from_str(text: &str) -> Result<Self, HostError> {
        let malformed =
            || HostError::in_rule(text, "write methods and a URL, as in 'GET,POST https://example.com/v1/**'");
        let (methods, url) = text.trim().rsplit_once(char::is_whitespace).ok_or_else(malformed)?;
        let mut methods: Vec<_> = methods.split(',').map(|method| method.trim().to_ascii_uppercase()).collect();
        let is_word = |method: &String| method.bytes().all(|byte| byte.is_ascii_uppercase() || byte == b'-');
        if !methods.iter().all(|method| method == "*" || !method.is_empty() && is_word(method)) {
            return Err(malformed());
        } else if methods.iter().any(|method| method == "*") {
            methods.clear();
        }
        Ok(Self { methods, site: Site::parse_exact(url)? })
    }
}

impl fmt::Display for RequestRule {
    fn fmt(&self, to: &mut fmt::Formatter) -> fmt::Result {
        write!(to, "{} {}", if self.methods.is_empty() { "*".into() } else { self.methods.join(",") }, self.site)
    }
}

stored_as_text!(RequestRule);

/// `https://example.com/me/app.git#agent/*`. It is stored as its text.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct PushRule {
    pub site: Site,
    branches: Vec<String>,
}

impl PushRule {
    /// Servers take a repository's name with and without `.git`.
    fn is_for(&self, repository: &str) -> bool {
        let bare = |path: &str| {
            let path = path.trim_end_matches('/');
            UrlPath::new(&format!("{}/", path.strip_suffix(".git").unwrap_or(path)))
        };
        bare(self.site.path.as_ref().map_or("", UrlPath::as_str)).fit(&bare(repository)) == Fit::Surely
    }

    fn allows(&self, request: &HttpRequest) -> bool {
        let Some((repository, call)) = request.git_call() else { return false };
        let fits = match (call, &request.content) {
            (GitCall::Push, Content::Push(updates)) => updates.iter().all(|update| self.takes(update)),
            (GitCall::Push, _) | (_, Content::Socket) => false,
            (GitCall::Fetch, content) => *content == Content::Wishes,
            _ => true,
        };
        fits && self.site.is_origin_of(request) && self.is_for(repository)
    }

    fn takes(&self, update: &RefUpdate) -> bool {
        let fits = |branch: &String| wildcard(whole_ref(branch).as_bytes(), update.name.as_bytes(), false);
        !update.deletes && self.branches.iter().any(fits)
    }
}

impl FromStr for PushRule {
    type Err = HostError;

    fn from_str(text: &str) -> Result<Self, HostError> {
        let problem = "write an https URL and the branches, as in 'https://example.com/me/app.git#agent/*'";
        let parts = text.trim().split_once('#').filter(|(url, _)| url.contains("://"));
        let (url, branches) = parts.ok_or_else(|| HostError::in_rule(text, problem))?;
        let branches: Vec<_> = branches.split(',').map(|branch| branch.trim().to_owned()).collect();
        if branches.iter().any(|branch| branch.is_empty() || branch.contains([' ', ':', '?', '[', '\\'])) {
            return Err(HostError::in_rule(text, "name each branch, or give a pattern with *"));
        }
        Ok(Self { site: Site::parse_exact(url)?, branches })
    }
}

impl fmt::Display for PushRule {
    fn fmt(&self, to: &mut fmt::Formatter) -> fmt::Result {
        write!(to, "{}#{}", self.site, self.branches.join(","))
    }
}

stored_as_text!(PushRule);

/// A rule that allows some requests to a host, and not the host whole.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Permit {
    Download(Site),
    Request(RequestRule),
    Push(PushRule),
}

impl Permit {
    pub fn download(site: &Site) -> Self {
        Self::Download(site.and_below())
    }

    /// Reads a flag and its value. `None` for another flag.
    pub fn from_flag(flag: &str, value: &str) -> Option<Result<Self, HostError>> {
        match flag {
            "--allow-download" => Some(Site::parse_exact(value).map(|site| Self::download(&site))),
            "--allow-request" => Some(value.parse().map(Self::Request)),
            "--allow-push" => Some(value.parse().map(Self::Push)),
            _ => None,
        }
    }

    pub fn site(&self) -> &Site {
        match self {
            Self::Download(site) | Self::Request(RequestRule { site, .. }) | Self::Push(PushRule { site, .. }) => site,
        }
    }

    pub fn allows(&self, request: &HttpRequest) -> bool {
        match self {
            Self::Download(site) => {
                let fits = |request: &HttpRequest| site.fit(request) == Fit::Surely;
                is_download(request) && (fits(request) || request.by_other_name().is_some_and(|other| fits(&other)))
            }
            Self::Request(rule) => rule.allows(request),
            Self::Push(rule) => rule.allows(request),
        }
    }

    /// The flag and value that allow this request and least else.
    pub fn fix_for(request: &HttpRequest) -> Option<Vec<String>> {
        let url = request.url_of(request.path.as_str());
        let (flag, value) = match (request.git_call(), &request.content) {
            (Some((repository, _)), Content::Push(updates)) if !updates.is_empty() => {
                let names =
                    updates.iter().map(|update| update.name.strip_prefix("refs/heads/").unwrap_or(&update.name));
                ("--allow-push", format!("{}#{}", request.url_of(repository), names.collect::<Vec<_>>().join(",")))
            }
            // Git names no branch before it has this answer.
            (Some((repository, GitCall::ListRefs)), _) if request.query.contains("git-receive-pack") => {
                ("--allow-push", format!("{}#*", request.url_of(repository)))
            }
            (Some((repository, _)), _) if is_download(request) => ("--allow-download", request.url_of(repository)),
            (Some((_, GitCall::Push)), _) => return None,
            // Else each file would need a rule of its own.
            (Some((repository, GitCall::LargeFileBatch | GitCall::LargeFiles)), Content::Other) => {
                ("--allow-push", format!("{}#*", request.url_of(repository)))
            }
            _ if is_download(request) => ("--allow-download", url),
            (_, Content::Socket) => ("--allow-request", format!("* {url}")),
            _ => ("--allow-request", format!("{} {url}", request.method)),
        };
        let lifts = Self::from_flag(flag, &value)?.is_ok_and(|permit| permit.allows(request));
        lifts.then(|| vec![flag.into(), value])
    }
}

/// Before a large push git sends an empty one, which must pass for the branch to be known.
fn is_download(request: &HttpRequest) -> bool {
    let only_asks = request.content == Content::Wishes || request.content == Content::Push(Vec::new());
    request.only_reads() || only_asks && request.method == "POST"
}

impl fmt::Display for Permit {
    fn fmt(&self, to: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Download(site) => write!(to, "download {site}"),
            Self::Request(rule) => write!(to, "request {rule}"),
            Self::Push(rule) => write!(to, "push {rule}"),
        }
    }
}
