//! The user's `pip.conf`, with the passwords that `.netrc` has for its indexes.

use std::collections::BTreeMap;
use std::path::PathBuf;

use sandpen_policy::formats::pip;

use super::reader::{Reader, must_stay_outside};
use crate::inside::first_set;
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
    let mut copy = String::new();
    for (section, values) in &settings {
        copy += &format!("[{section}]\n");
        for (key, value) in values {
            if URL_KEYS.contains(&key.as_str()) {
                let urls = value.split_whitespace().map(|url| reader.allow_index(url));
                copy += &format!("{key} = {}\n", urls.collect::<Result<Vec<_>, _>>()?.join(" "));
            } else if key == "cert" {
                reader.trust.add_bundle(trust::PIP, &reader.expand_home(value));
            } else if !must_stay_outside(key, value) {
                copy += &format!("{key} = {value}\n");
            }
        }
    }
    reader.inside.add_file("PIP_CONFIG_FILE", "pip.conf", copy.into());
    let has_index = settings.values().any(|section| section.contains_key("index-url"));
    if has_index { Ok(()) } else { reader.allow_default("pip") }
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
    let mut files = vec![reader.home.join(".pip/pip.conf"), reader.config_folder().join("pip/pip.conf")];
    if cfg!(target_os = "macos") {
        files.push(reader.home.join("Library/Application Support/pip/pip.conf"));
    }
    files
}
