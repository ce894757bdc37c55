//! Private registries: reads a package manager's own configuration, and makes a copy of it with stand-in tokens.

mod cargo;
mod npm;
mod pip;

use std::path::{Path, PathBuf};

use percent_encoding::percent_decode_str;
use sandpen_policy::hosts::HostPattern;
use sandpen_policy::secrecy::{looks_random, secret_value, shown_value};

use crate::inside::read_text;
use crate::{Error, Inside, Secret, Trust, Variables};

/// What the configuration of one package manager asks for.
#[derive(Debug, Default)]
pub struct Registry {
    pub hosts: Vec<HostPattern>,
    pub secrets: Vec<Secret>,
    /// The files that were read, or would have been.
    pub files: Vec<PathBuf>,
}

/// Reads the configuration of `npm`, `pip` or `cargo`, and puts its copy into `inside`.
pub fn load(
    tool: &str,
    home: &Path,
    launcher: &Variables,
    trust: &mut Trust,
    inside: &mut Inside,
) -> Result<Registry, Error> {
    let mut reader = Reader { tool, home, launcher, trust, inside, found: Registry::default() };
    match tool {
        "npm" => npm::load(&mut reader)?,
        "pip" => pip::load(&mut reader)?,
        "cargo" => cargo::load(&mut reader)?,
        _ => return Err(reader.error("sandpen knows the configuration of npm, pip and cargo")),
    }
    if reader.found.hosts.is_empty() {
        let tried: Vec<_> = reader.found.files.iter().map(|path| path.display().to_string()).collect();
        let problem = format!("none is named in {}; for a public one use --allow-host", tried.join(" or "));
        return Err(reader.error(problem));
    }
    Ok(reader.found)
}

struct Reader<'a> {
    tool: &'a str,
    home: &'a Path,
    launcher: &'a Variables,
    trust: &'a mut Trust,
    inside: &'a mut Inside,
    found: Registry,
}

impl Reader<'_> {
    fn error(&self, problem: impl Into<String>) -> Error {
        Error::Registry { tool: self.tool.to_owned(), problem: problem.into() }
    }

    /// A file that doesn't exist reads as empty.
    fn read(&mut self, path: &Path) -> Result<String, Error> {
        self.found.files.push(path.to_owned());
        if path.exists() { read_text(path) } else { Ok(String::new()) }
    }

    fn expand_home(&self, path: &str) -> PathBuf {
        self.home.join(path.strip_prefix("~/").unwrap_or(path))
    }

    fn host_of(&self, url: &str) -> Result<HostPattern, Error> {
        // The parser's own message would quote the URL, which may hold a password.
        let host = url.parse().ok().filter(|pattern: &HostPattern| pattern.host().is_some() && url.contains("://"));
        host.ok_or_else(|| self.error("a registry's URL is malformed; percent-encode / ? and # in its password"))
    }

    fn allow(&mut self, url: &str) -> Result<HostPattern, Error> {
        let host = self.host_of(url)?;
        if !self.found.hosts.contains(&host) {
            self.found.hosts.push(host.clone());
        }
        Ok(host)
    }

    /// Keeps a token for the gateway, and returns its stand-in.
    fn stand_in(&mut self, token: &str, host: &HostPattern) -> Result<String, Error> {
        let secret = Secret::new(&format!("for {} at {host}", self.tool), token, vec![host.clone()])?;
        let stand_in = secret.stand_in().to_owned();
        self.found.secrets.push(secret);
        Ok(stand_in)
    }

    /// The same for `user:password`, or for a token that stands where the user would.
    fn stand_in_login(&mut self, login: &str, host: &HostPattern) -> Result<String, Error> {
        match login.split_once(':') {
            Some((token, fixed @ ("" | "x-oauth-basic"))) => Ok(format!("{}:{fixed}", self.stand_in(token, host)?)),
            Some((user, password)) => Ok(format!("{user}:{}", self.stand_in(password, host)?)),
            None => self.stand_in(login, host),
        }
    }

    /// Allows the host of a registry's URL, and returns the URL with a stand-in for any password in it.
    fn allow_url(&mut self, url: &str) -> Result<String, Error> {
        let host = self.allow(url)?;
        let Some((scheme, login, rest)) = split_login(url) else { return Ok(url.to_owned()) };
        if !scheme.contains("http") {
            let user = login.split(':').next().unwrap_or_default();
            return Ok(format!("{scheme}://{user}@{rest}"));
        }
        let login = self.stand_in_login(&percent_decode_str(login).decode_utf8_lossy(), &host)?;
        Ok(format!("{scheme}://{}@{rest}", escape_login(&login)))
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
fn must_stay_outside(key: &str, value: &str) -> bool {
    key.to_ascii_lowercase().contains("proxy")
        || secret_value(key)
        || shown_value(key, value).is_none_or(|shown| shown != value)
        || looks_random(key, value)
}
