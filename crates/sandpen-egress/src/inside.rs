//! The variables and files that programs inside need in order to use the gateway.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use crate::{Error, limits};

/// The launcher's environment. This crate never reads the process's own.
pub type Variables = BTreeMap<String, String>;

/// What the back end must show inside. None of it is secret.
#[derive(Debug, Default)]
pub struct Inside {
    pub variables: Variables,
    /// Variables that name one of `files`, or a folder of them.
    pub path_variables: BTreeMap<String, PathBuf>,
    pub options: Vec<AddedOption>,
    /// Contents by relative path, for a folder of the back end's choice.
    pub files: BTreeMap<PathBuf, Vec<u8>>,
    /// Files of the user's, and which of `files` is each one's copy without secrets.
    pub copies: BTreeMap<PathBuf, PathBuf>,
}

/// For a variable that holds a tool's options. `catalog/certificates.toml` explains `gap`.
#[derive(Debug)]
pub struct AddedOption {
    pub variable: &'static str,
    pub(crate) text: String,
    pub(crate) gap: &'static str,
}

impl AddedOption {
    /// The variable's value, given the user's own.
    pub fn before(&self, own: Option<&OsStr>) -> OsString {
        let (gap, own) = match self.gap {
            // An empty entry stands for the tool's own folder.
            "path" => (if cfg!(windows) { ";" } else { ":" }, own.or(Some("".as_ref()))),
            gap => (gap, own),
        };
        let quote = if gap == " " && self.text.contains(' ') { "\"" } else { "" };
        let text = format!("{quote}{}{quote}", self.text);
        [OsStr::new(&text)].into_iter().chain(own).collect::<Vec<_>>().join(gap.as_ref())
    }
}

impl Inside {
    /// Points programs at the proxy listener, as the sandbox sees it.
    pub fn use_proxy(&mut self, address: SocketAddr, token: Option<&str>) {
        let login = token.map(|token| format!("sandpen:{token}@")).unwrap_or_default();
        // Not a socks5 URL even for ALL_PROXY: Python's httpx refuses to start on one without an optional package.
        let url = format!("http://{login}{address}");
        let own = "localhost,127.0.0.1,::1,0.0.0.0,.localhost";
        for (name, value) in [("http_proxy", &*url), ("https_proxy", &url), ("all_proxy", &url), ("no_proxy", own)] {
            self.variables.insert(name.to_owned(), value.to_owned());
            self.variables.insert(name.to_ascii_uppercase(), value.to_owned());
        }
    }

    /// For a gateway that can't lead a client back to the sandbox's servers. Not every program knows ranges.
    pub fn keep_from_proxy(&mut self, own_names: &[String]) {
        for (_, list) in self.variables.iter_mut().filter(|(name, _)| name.eq_ignore_ascii_case("no_proxy")) {
            *list = [&[list.clone(), "127.0.0.0/24".into()], own_names].concat().join(",");
        }
    }

    pub(crate) fn add_file(&mut self, variable: &str, name: &str, contents: Vec<u8>) {
        self.files.insert(name.into(), contents);
        self.path_variables.insert(variable.to_owned(), name.into());
    }
}

/// A fresh password for a proxy listener that other processes of the host can reach.
pub fn proxy_token() -> Result<String, Error> {
    random_hex(32)
}

pub(crate) fn random_hex(digits: usize) -> Result<String, Error> {
    let mut bytes = vec![0; digits.div_ceil(2)];
    getrandom::fill(&mut bytes)?;
    let mut text = hex::encode(bytes);
    text.truncate(digits);
    Ok(text)
}

/// The first of these variables that is set and not empty.
pub(crate) fn first_set<'a>(variables: &'a Variables, names: &[&str]) -> Option<&'a str> {
    names.iter().filter_map(|name| variables.get(*name)).map(|value| value.trim()).find(|value| !value.is_empty())
}

/// Reads a regular file of bounded size, without its byte order mark.
pub(crate) fn read_text(path: &Path) -> Result<String, Error> {
    let read = || {
        if !path.metadata()?.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        let mut bytes = Vec::new();
        File::open(path)?.take(limits::FILE_BYTES + 1).read_to_end(&mut bytes)?;
        if bytes.len() as u64 > limits::FILE_BYTES {
            return Err(io::Error::other("it is larger than 8 MiB"));
        }
        if bytes.starts_with(b"\xff\xfe") || bytes.starts_with(b"\xfe\xff") {
            return Err(io::Error::other("it is UTF-16; save it as UTF-8"));
        }
        Ok(String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').to_owned())
    };
    read().map_err(|source| Error::Read { path: path.to_owned(), source })
}
