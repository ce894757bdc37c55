//! The user's `.npmrc`, which pnpm and Yarn 1 read too.

use std::collections::BTreeMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use sandpen_policy::formats::npm;
use sandpen_policy::hosts::HostPattern;

use super::reader::{Reader, must_stay_outside};
use crate::inside::first_set;
use crate::{Error, trust};

const CREDENTIALS: [&str; 3] = ["_authToken", "_auth", "_password"];

pub(super) fn load(reader: &mut Reader) -> Result<(), Error> {
    let named = first_set(reader.launcher, &["npm_config_userconfig", "NPM_CONFIG_USERCONFIG"]);
    let path = reader.expand_home(named.unwrap_or(".npmrc"));
    let text = reader.read(&path)?;
    // Comments are left out: old tokens end up there.
    let parsed = npm::parse(&text);
    let (lists, single): (Vec<_>, Vec<_>) = parsed.iter().partition(|(key, _)| key.ends_with("[]"));
    let mut settings: BTreeMap<&str, &str> = single.iter().map(|(key, value)| (&**key, &**value)).collect();
    let chosen = first_set(reader.launcher, &["npm_config_registry", "NPM_CONFIG_REGISTRY"]);
    settings.extend(chosen.map(|url| ("registry", url)));
    let is_registry = |key: &str| key == "registry" || key.ends_with(":registry");
    let mut copy = BTreeMap::new();

    for (key, url) in settings.iter().filter(|(key, _)| is_registry(key)) {
        copy.insert(*key, reader.allow_url(&expand(reader, url)?)?);
    }
    let names_registries = !copy.is_empty();
    if !copy.contains_key("registry") {
        ["npm", "yarn"].into_iter().try_for_each(|program| reader.allow_default(program))?;
    }
    // It would upload the list of packages after each install, and be denied. `npm audit` is not affected.
    copy.insert("audit", "false".into());
    for (key, value) in settings.iter().filter(|(key, _)| !is_registry(key)) {
        let (place, name) = key.rsplit_once(':').filter(|_| key.starts_with("//")).unwrap_or(("", key));
        if CREDENTIALS.contains(&name) {
            let host = match (place, copy.get("registry")) {
                ("", None) => None,
                ("", Some(url)) => Some(reader.host_of(url)?),
                // The project's own .npmrc may name the registry, and the user's only its token.
                _ if !names_registries => Some(reader.allow(&format!("https:{}", expand(reader, place)?))?),
                _ => registry_at(reader, &expand(reader, place)?),
            };
            let Some(host) = host else { continue };
            // `${TOKEN?}` and a template's blank mean no token.
            let value = expand(reader, value)?;
            if !value.trim().is_empty() {
                copy.insert(key, credential(reader, name, &value, &host)?);
            }
        } else if name == "cafile" {
            reader.trust.add_bundle(trust::NPM, &reader.expand_home(&expand(reader, value)?));
        } else if !must_stay_outside(name, value) {
            copy.insert(key, (*value).to_owned());
        }
    }
    let lists = lists.iter().filter(|(key, value)| !must_stay_outside(key, value)).map(|(key, value)| (&**key, value));
    let all = copy.iter().map(|(key, value)| (*key, value)).chain(lists);
    let lines: String = all.map(|(key, value)| npm::line(key, value)).collect();
    reader.inside.add_file(trust::NPM_SETTINGS, "npmrc", lines.into());
    reader.inside.copies.insert(path, "npmrc".into());
    Ok(())
}

/// The registry that a key such as `//host/path/` belongs to.
fn registry_at(reader: &Reader, place: &str) -> Option<HostPattern> {
    let spellings = ["https:", "http:"].iter().filter_map(|scheme| format!("{scheme}{place}").parse().ok());
    spellings.into_iter().find(|host| reader.found.hosts.contains(host))
}

fn credential(reader: &mut Reader, name: &str, value: &str, host: &HostPattern) -> Result<String, Error> {
    if name == "_authToken" {
        return reader.stand_in(value, host).inspect(|token| reader.log_in(host, &format!("Bearer {token}")));
    }
    let decoded = BASE64_STANDARD.decode(value).ok().and_then(|bytes| String::from_utf8(bytes).ok());
    let decoded = decoded.ok_or_else(|| reader.error(format!("{name} for {host} is not base64")))?;
    let stand_in =
        if name == "_auth" { reader.stand_in_login(&decoded, host) } else { reader.stand_in(&decoded, host) };
    Ok(BASE64_STANDARD.encode(stand_in?))
}

/// Fills in `${NAME}` and `${NAME?}` from the launcher's environment, as npm would.
fn expand(reader: &Reader, text: &str) -> Result<String, Error> {
    let mut parts = text.split("${");
    let mut expanded = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let (name, rest) = part.split_once('}').ok_or_else(|| reader.error("a ${ in .npmrc is never closed"))?;
        match reader.launcher.get(name.trim_end_matches('?')) {
            Some(value) => expanded += value,
            None if name.ends_with('?') => {}
            None => return Err(reader.error(format!(".npmrc uses the variable {name:?}, which is not set"))),
        }
        expanded += rest;
    }
    Ok(expanded)
}
