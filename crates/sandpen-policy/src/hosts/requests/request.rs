//! An HTTP request, as far as the rules go by it.

use std::fmt;
use std::str::FromStr;

use super::UrlPath;
use super::url::{origin, split_url};
use crate::hosts::{Destination, HostError};

#[derive(Clone, Debug)]
pub struct HttpRequest {
    pub destination: Destination,
    pub is_tls: bool,
    pub method: String,
    pub path: UrlPath,
    pub query: String,
    pub content: Content,
}

/// What a request sends after its head.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Content {
    Nothing,
    /// Only the names of what git or Git LFS wants to fetch.
    Wishes,
    Push(Vec<RefUpdate>),
    /// It asks to become a WebSocket.
    Socket,
    Other,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RefUpdate {
    /// In full, as `refs/heads/main`.
    pub name: String,
    pub deletes: bool,
}

/// The parts of git's protocol over HTTP.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GitCall {
    ListRefs,
    Fetch,
    Push,
    /// Asks where large files are to be got or put.
    LargeFileBatch,
    LargeFiles,
}

impl HttpRequest {
    pub fn only_reads(&self) -> bool {
        self.content == Content::Nothing && matches!(&*self.method, "GET" | "HEAD")
    }

    /// The repository's path, and what is asked of it.
    pub fn git_call(&self) -> Option<(&str, GitCall)> {
        let path = self.path.as_str();
        let is_post = self.method == "POST" && self.query.is_empty();
        let (end, call) = [
            ("info/refs", GitCall::ListRefs, self.only_reads()),
            ("git-upload-pack", GitCall::Fetch, is_post),
            ("git-receive-pack", GitCall::Push, is_post),
            ("info/lfs/objects/batch", GitCall::LargeFileBatch, is_post),
            ("info/lfs/locks/verify", GitCall::LargeFiles, is_post),
            ("info/lfs/verify", GitCall::LargeFiles, is_post),
        ]
        .into_iter()
        .find_map(|(end, call, fits)| (fits && path.ends_with(end)).then_some((end, call)))
        .or_else(|| {
            let rest = &path[path.find("/info/lfs/objects/").or_else(|| path.find("/gitlab-lfs/objects/"))? + 1..];
            matches!(&*self.method, "GET" | "HEAD" | "PUT" | "POST").then_some((rest, GitCall::LargeFiles))
        })?;
        let repository = path.strip_suffix(end)?.strip_suffix('/')?;
        let is_sure = UrlPath::new(&format!("/**/{end}")).fit(&self.path) == super::Fit::Surely;
        is_sure.then_some((repository, call))
    }

    /// The same call of git's, with `.git` added to the repository's name or taken from it. Git LFS adds it by itself.
    pub(super) fn by_other_name(&self) -> Option<Self> {
        let (repository, _) = self.git_call()?;
        let other = repository.strip_suffix(".git").map_or_else(|| format!("{repository}.git"), str::to_owned);
        Some(Self { path: UrlPath::new(&(other + &self.path.as_str()[repository.len()..])), ..self.clone() })
    }

    /// The URL with another path, as a pattern that means just that.
    pub(super) fn url_of(&self, path: &str) -> String {
        origin(self.is_tls, &self.destination.to_string()) + &path.replace('*', "%2A")
    }
}

/// `METHOD URL`, without the query.
impl fmt::Display for HttpRequest {
    fn fmt(&self, to: &mut fmt::Formatter) -> fmt::Result {
        write!(to, "{} {}{}", self.method, origin(self.is_tls, &self.destination.to_string()), self.path.as_str())
    }
}

/// Reads `METHOD URL`, and takes the content to be what such a request usually has. A push names its branch after `#`.
impl FromStr for HttpRequest {
    type Err = HostError;

    fn from_str(text: &str) -> Result<Self, HostError> {
        let malformed = || HostError::in_rule(text, "write a method and a URL, as in 'GET https://example.com/path'");
        let (method, url) = text.trim().split_once(char::is_whitespace).unwrap_or(("GET", text.trim()));
        let (url, branch) = url.trim().split_once('#').unwrap_or((url.trim(), "*"));
        let (Some(is_tls), rest) = split_url(url) else { return Err(malformed()) };
        if !method.bytes().all(|byte| byte.is_ascii_alphabetic() || byte == b'-') {
            return Err(malformed());
        }
        let (path, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (method, path) = (method.to_ascii_uppercase(), UrlPath::new(if path.is_empty() { "/" } else { path }));
        let content = if matches!(&*method, "GET" | "HEAD") { Content::Nothing } else { Content::Other };
        let mut request = Self { destination: url.parse()?, is_tls, method, path, query: query.into(), content };
        match request.git_call() {
            Some((_, GitCall::Fetch)) => request.content = Content::Wishes,
            Some((_, GitCall::Push)) => {
                request.content = Content::Push(vec![RefUpdate { name: whole_ref(branch), deletes: false }]);
            }
            _ => {}
        }
        Ok(request)
    }
}

pub(super) fn whole_ref(branch: &str) -> String {
    if branch.starts_with("refs/") { branch.into() } else { format!("refs/heads/{branch}") }
}
