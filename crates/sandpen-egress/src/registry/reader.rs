//! What reading any package manager's configuration takes.

use std::path::{Path, PathBuf};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use percent_encoding::percent_decode_str;
use sandpen_policy::hosts::HostPattern;
use sandpen_policy::secrecy::{looks_random, secret_value, shown_value};
use sandpen_policy::settings::Registry;

use super::index::Index;
use super::netrc;
use crate::inside::{first_set, read_text};
use crate::{Error, Inside, Secret, Trust, Variables};

/// What the configuration of one package manager asks for.
#[derive(Debug, Default)]
pub struct Sources {
    pub hosts: Vec<HostPattern>,
    /// Those that are reached over HTTP.
    pub indexes: Vec<Index>,
    pub secrets: Vec<Secret>,
    /// The files that were read, or would have been.
    pub files: Vec<PathBuf>,
}

pub struct Reader<'a> {
    pub tool: Registry,
    pub home: &'a Path,
    pub launcher: &'a Variables,
    /// Puts one of the catalog's questions to a program, and returns the URLs of its default registries.
    pub ask: &'a dyn Fn(&str) -> Vec<String>,
    pub trust: &'a mut Trust,
    pub inside: &'a mut Inside,
    pub found: Sources,
}

impl Reader<'_> {
    pub(super) fn error(&self, problem: impl Into<String>) -> Error {
        Error::Registry { tool: self.tool.to_string(), problem: problem.into() }
    }

    /// A file that doesn't exist reads as empty.
    pub(super) fn read(&mut self, path: &Path) -> Result<String, Error> {
        self.found.files.push(path.to_owned());
        if path.exists() { read_text(path) } else { Ok(String::new()) }
    }

    pub(super) fn read_table(&mut self, path: &Path) -> Result<toml::Table, Error> {
        let text = self.read(path)?;
        text.parse().map_err(|error: toml::de::Error| {
            // The parser's own message would quote the line, which may hold a token.
            let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
            self.error(format!("{}:{} is not valid TOML", path.display(), before.matches('\n').count() + 1))
        })
    }

    pub(super) fn config_folder(&self) -> PathBuf {
        first_set(self.launcher, &["XDG_CONFIG_HOME"]).map_or_else(|| self.home.join(".config"), PathBuf::from)
    }

    pub(super) fn expand_home(&self, path: &str) -> PathBuf {
        self.home.join(path.strip_prefix("~/").unwrap_or(path))
    }

    pub(super) fn host_of(&self, url: &str) -> Result<HostPattern, Error> {
        // The parser's own message would quote the URL, which may hold a password.
        let host = url.parse().ok().filter(|pattern: &HostPattern| pattern.host().is_some() && url.contains("://"));
        host.ok_or_else(|| self.error("a registry's URL is malformed; percent-encode / ? and # in its password"))
    }

    pub(super) fn allow(&mut self, url: &str) -> Result<HostPattern, Error> {
        let host = self.host_of(url)?;
        if !self.found.hosts.contains(&host) {
            self.found.hosts.push(host.clone());
        }
        let index = Index::new(self.tool, url);
        let is_new =
            |new: &Index| self.found.indexes.iter().all(|known| known.root.to_string() != new.root.to_string());
        self.found.indexes.extend(index.filter(is_new));
        Ok(host)
    }

    pub(super) fn allow_default(&mut self, question: &str) -> Result<(), Error> {
        for url in (self.ask)(question) {
            if self.host_of(&url).is_ok_and(|host| !self.found.hosts.contains(&host)) {
                self.allow_index(&url)?;
            }
        }
        Ok(())
    }

    /// How the gateway logs in, when it asks this host's indexes by itself.
    pub(super) fn log_in(&mut self, host: &HostPattern, authorization: &str) {
        let indexes = self.found.indexes.iter_mut().filter(|index| host.allows(&index.root.destination));
        indexes.for_each(|index| index.authorization = Some(authorization.into()));
    }

    /// Keeps a token for the gateway, and returns its stand-in.
    pub(super) fn stand_in(&mut self, token: &str, host: &HostPattern) -> Result<String, Error> {
        let secret = Secret::new(&format!("for {} at {host}", self.tool), token, vec![host.clone()])?;
        let stand_in = secret.stand_in().to_owned();
        self.found.secrets.push(secret);
        Ok(stand_in)
    }

    /// The same for `user:password`, or for a token that stands where the user would.
    pub(super) fn stand_in_login(&mut self, login: &str, host: &HostPattern) -> Result<String, Error> {
        match login.split_once(':') {
            Some((token, fixed @ ("" | "x-oauth-basic"))) => Ok(format!("{}:{fixed}", self.stand_in(token, host)?)),
            Some((user, password)) => Ok(format!("{user}:{}", self.stand_in(password, host)?)),
            None => self.stand_in(login, host),
        }
    }

    /// Allows the host of a registry's URL, and returns the URL with a stand-in for any password in it.
    pub(super) fn allow_url(&mut self, url: &str) -> Result<String, Error> {
        let host = self.allow(url)?;
        let Some((scheme, login, rest)) = split_login(url) else { return Ok(url.to_owned()) };
        if !scheme.contains("http") {
            let user = login.split(':').next().unwrap_or_default();
            return Ok(format!("{scheme}://{user}@{rest}"));
        }
        let login = self.stand_in_login(&percent_decode_str(login).decode_utf8_lossy(), &host)?;
        let colon = if login.contains(':') { "" } else { ":" };
        self.log_in(&host, &format!("Basic {}", BASE64_STANDARD.encode(format!("{login}{colon}"))));
        // For a tool whose own file is shown without logins.
        if let Some(entry) = host.host().and_then(|host| netrc::entry(&host.bare(), &login)) {
            let earlier = self.inside.files.remove(Path::new("netrc")).unwrap_or_default();
            self.inside.add_file("NETRC", "netrc", [earlier, entry.into()].concat());
        }
        Ok(format!("{scheme}://{}@{rest}", escape_login(&login)))
    }

    /// The same for a tool that also takes folders and words such as `direct`, and logins from `.netrc`.
    pub(super) fn allow_index(&mut self, url: &str) -> Result<String, Error> {
        let Some((scheme, rest)) = url.split_once("://").filter(|(scheme, _)| !scheme.eq_ignore_ascii_case("file"))
        else {
            return Ok(url.to_owned());
        };
        let host = self.host_of(url)?.host().map(|host| host.bare()).unwrap_or_default();
        let file = self.expand_home(first_set(self.launcher, &["NETRC"]).unwrap_or(".netrc"));
        let reads_netrc =
            matches!(self.tool, Registry::Pip | Registry::Go) && split_login(url).is_none() && file.exists();
        match reads_netrc.then(|| read_text(&file)).transpose()?.and_then(|text| netrc::login(&text, &host)) {
            Some(login) => self.allow_url(&format!("{scheme}://{}@{rest}", escape_login(&login))),
            None => self.allow_url(url),
        }
    }

    /// Each URL of a list. A `=` parts only a name from its URL.
    pub(super) fn allow_list(&mut self, list: &str, separators: &[char]) -> Result<String, Error> {
        let (mut shown, mut rest) = (String::new(), list);
        while !rest.is_empty() {
            let is_end =
                |(at, c): &(usize, char)| separators.contains(c) && (*c != '=' || !rest[..*at].contains("://"));
            let end = rest.char_indices().find(is_end).map_or(rest.len(), |(at, _)| at);
            shown += &self.allow_index(&rest[..end])?;
            let next = rest.len().min(end + 1);
            shown += &rest[end..next];
            rest = &rest[next..];
        }
        Ok(shown)
    }
}

/// Splits `scheme://login@rest`.
fn split_login(url: &str) -> Option<(&str, &str, &str)> {
    let (scheme, rest) = url.split_once("://")?;
    let at = rest.split('/').next()?.rfind('@')?;
    Some((scheme, &rest[..at], &rest[at + 1..]))
}

fn escape_login(login: &str) -> String {
    use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
    const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b':').remove(b'-').remove(b'_').remove(b'.');
    utf8_percent_encode(login, ESCAPED).to_string()
}

/// Whether a setting that no reader has dealt with could still hold a credential, or lead round the gateway.
pub(super) fn must_stay_outside(key: &str, value: &str) -> bool {
    key.to_ascii_lowercase().contains("proxy")
        || secret_value(key)
        || shown_value(key, value).is_none_or(|shown| shown != value)
        || looks_random(key, value)
}
