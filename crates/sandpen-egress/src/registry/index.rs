//! Where a registry lists its packages.

use sandpen_policy::hosts::requests::HttpRequest;
use sandpen_policy::settings::Registry;

#[derive(Clone, Debug)]
pub struct Index {
    pub(crate) tool: Registry,
    /// A GET of its URL.
    pub root: HttpRequest,
    /// The header's value, with a stand-in.
    pub(crate) authorization: Option<String>,
}

impl Index {
    /// `None` unless it is an HTTP URL.
    pub(super) fn new(tool: Registry, url: &str) -> Option<Self> {
        Some(Self { tool, root: url.parse().ok()?, authorization: None })
    }

    pub(crate) fn path(&self) -> &str {
        self.root.path.as_str().trim_end_matches('/')
    }

    /// Whether the answer lists a package's files. A registry's other pages show what publishers wrote.
    pub(super) fn has_page(&self, request: &HttpRequest) -> bool {
        let is_here = request.destination == self.root.destination && request.only_reads() && request.query.is_empty();
        let Some(rest) = request.path.as_str().strip_prefix(self.path()).filter(|_| is_here) else { return false };
        let is_name = |name: &str| {
            !name.starts_with(['.', '-'])
                && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.~".contains(&byte))
        };
        match (self.tool, rest.strip_prefix('/')) {
            (Registry::Cargo, name) => name == Some("config.json"),
            (Registry::Pip, Some(name)) => is_name(name.trim_end_matches('/')),
            (Registry::Pip, None) => rest.is_empty(),
            (Registry::Npm, Some(name)) => match name.replace("%2f", "/").replace("%2F", "/").split_once('/') {
                Some((scope, name)) => scope.strip_prefix('@').is_some_and(is_name) && is_name(name),
                None => is_name(name),
            },
            _ => false,
        }
    }
}
