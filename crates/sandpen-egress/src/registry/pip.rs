//! The user's `pip.conf`, with the passwords that `.netrc` has for its indexes.

use std::collections::BTreeMap;
use std::path::PathBuf;

use sandpen_policy::formats::pip;

use super::{Reader, escape_login, must_stay_outside, split_login};
use crate::inside::{first_set, read_text};
use crate::{Error, trust};

const URL_KEYS: [&str; 4] = ["index-url", "extra-index-url", "index", "find-links"];

/// Values by section and key.
type Settings = BTreeMap<String, BTreeMap<String, String>>;

pub(super) fn load(reader: &mut Reader) -> Result<(), Error> {
    let mut settings = Settings::new();
    for path in files(reader) {
        let text = reader.read(&path)?;
        if !text.is_empty() {
            let parsed = pip::parse(&text).map_err(|problem| reader.error(format!("{}: {problem}", path.display())))?;
            for pip::Setting { section, name, value } in parsed {
                let key = name.trim_start_matches("--").to_ascii_lowercase().replace('_', "-");
                settings.entry(section).or_default().insert(key, value.replace('\n', " "));
            }
            reader.inside.copies.insert(path, "pip.conf".into());
        }
    }
    for (variable, key) in [("PIP_INDEX_URL", "index-url"), ("PIP_EXTRA_INDEX_URL", "extra-index-url")] {
        if let Some(urls) = first_set(reader.launcher, &[variable]) {
            settings.values_mut().for_each(|section| drop(section.remove(key)));
            settings.entry("global".into()).or_default().insert(key.into(), urls.into());
        }
    }
    let netrc = reader.expand_home(first_set(reader.launcher, &["NETRC"]).unwrap_or(".netrc"));
    let netrc = if netrc.exists() { read_text(&netrc)? } else { String::new() };
    let mut copy = String::new();
    for (section, values) in &settings {
        copy += &format!("[{section}]\n");
        for (key, value) in values {
            if URL_KEYS.contains(&key.as_str()) {
                let urls = value.split_whitespace().map(|url| allow_index(reader, url, &netrc));
                copy += &format!("{key} = {}\n", urls.collect::<Result<Vec<_>, _>>()?.join(" "));
            } else if key == "cert" {
                reader.trust.add_bundle(trust::PIP, &reader.expand_home(value));
            } else if !must_stay_outside(key, value) {
                copy += &format!("{key} = {value}\n");
            }
        }
    }
    reader.inside.add_file("PIP_CONFIG_FILE", "pip.conf", copy.into());
    Ok(())
}

/// In pip's order: the later file wins.
fn files(reader: &Reader) -> Vec<PathBuf> {
    let variable = |name| first_set(reader.launcher, &[name]).map(PathBuf::from);
    if let Some(named) = variable("PIP_CONFIG_FILE") {
        return vec![named];
    }
    if cfg!(windows) {
        return [Some(reader.home.into()), variable("APPDATA")]
            .iter()
            .flatten()
            .map(|at| at.join("pip/pip.ini"))
            .collect();
    }
    let config = variable("XDG_CONFIG_HOME").unwrap_or_else(|| reader.home.join(".config"));
    let mut files = vec![reader.home.join(".pip/pip.conf"), config.join("pip/pip.conf")];
    if cfg!(target_os = "macos") {
        files.push(reader.home.join("Library/Application Support/pip/pip.conf"));
    }
    files
}

fn allow_index(reader: &mut Reader, url: &str, netrc: &str) -> Result<String, Error> {
    let Some((scheme, rest)) = url.split_once("://").filter(|(scheme, _)| !scheme.eq_ignore_ascii_case("file")) else {
        return Ok(url.to_owned());
    };
    let host = reader.host_of(url)?.host().map(|host| host.bare()).unwrap_or_default();
    match netrc_login(netrc, &host).filter(|_| split_login(url).is_none()) {
        Some(login) => reader.allow_url(&format!("{scheme}://{}@{rest}", escape_login(&login))),
        None => reader.allow_url(url),
    }
}

/// Only the entry for this very host: a `default` entry was not meant for it.
fn netrc_login(netrc: &str, host: &str) -> Option<String> {
    let lines = netrc.lines().filter(|line| !line.trim_start().starts_with('#'));
    let words: Vec<_> = lines.flat_map(str::split_whitespace).collect();
    let mut entries = words.split(|word| matches!(*word, "machine" | "default"));
    let entry = entries.find(|entry| entry.first().is_some_and(|name| name.eq_ignore_ascii_case(host)))?;
    let field = |name| entry[1..].chunks_exact(2).find(|pair| pair[0] == name).map(|pair| pair[1].trim_matches('"'));
    Some(format!("{}:{}", field("login").unwrap_or_default(), field("password")?))
}
