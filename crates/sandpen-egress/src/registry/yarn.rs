//! The user's `.yarnrc.yml`. From version 2 on, Yarn reads no `.npmrc`.

use yaml_rust2::yaml::Hash;
use yaml_rust2::{Yaml, YamlEmitter, YamlLoader};

use super::reader::{Reader, must_stay_outside};
use crate::Error;

const SERVER: &str = "npmRegistryServer";
const COPY: &str = "yarnrc.yml";

pub(super) fn load(reader: &mut Reader) -> Result<(), Error> {
    let path = reader.home.join(".yarnrc.yml");
    // Yarn itself tells of a broken file, and no other program needs it.
    let documents = YamlLoader::load_from_str(&reader.read(&path)?).unwrap_or_default();
    let Some(settings) = documents.first().and_then(Yaml::as_hash) else { return Ok(()) };
    let known = reader.found.secrets.len();
    let (copy, mut text) = (copy_of(reader, settings, None, "")?, String::new());
    if reader.found.secrets.len() > known && YamlEmitter::new(&mut text).dump(&copy).is_ok() {
        reader.inside.files.insert(COPY.into(), (text + "\n").into());
        reader.inside.copies.insert(path, COPY.into());
    }
    Ok(())
}

/// The top level, a scope or an entry of `npmRegistries`, whose key is then the `server`.
fn copy_of(reader: &mut Reader, table: &Hash, server: Option<String>, table_name: &str) -> Result<Yaml, Error> {
    let named = table.get(&Yaml::String(SERVER.into())).and_then(Yaml::as_str).and_then(|url| expand(reader, url));
    let server = server.or(named).filter(|url| url.contains("://"));
    let shown_server = server.as_ref().map(|url| reader.allow_url(url)).transpose()?;
    let mut copy = Hash::new();
    for (key, value) in table {
        let name = key.as_str().unwrap_or_default();
        let shown = match value {
            Yaml::Hash(inner) => {
                let url = if name.starts_with("//") { format!("https:{name}") } else { name.into() };
                Some(copy_of(reader, inner, (table_name == "npmRegistries").then_some(url), name)?)
            }
            _ if name == SERVER => shown_server.clone().map(Yaml::String),
            Yaml::String(login) if matches!(name, "npmAuthToken" | "npmAuthIdent") => {
                stand_in(reader, name, login, server.clone())?.map(Yaml::String)
            }
            _ => is_harmless(name, value).then(|| value.clone()),
        };
        copy.extend(shown.filter(|_| !name.contains("://") || !name.contains('@')).map(|shown| (key.clone(), shown)));
    }
    Ok(Yaml::Hash(copy))
}

fn stand_in(reader: &mut Reader, name: &str, login: &str, server: Option<String>) -> Result<Option<String>, Error> {
    let Some(login) = expand(reader, login).filter(|login| !login.is_empty()) else { return Ok(None) };
    let Some(server) = server.or_else(|| (reader.ask)("yarn").pop()) else { return Ok(None) };
    let host = reader.allow(&server)?;
    if name == "npmAuthToken" { reader.stand_in(&login, &host) } else { reader.stand_in_login(&login, &host) }.map(Some)
}

fn is_harmless(name: &str, value: &Yaml) -> bool {
    match value {
        Yaml::String(text) | Yaml::Real(text) => !must_stay_outside(name, text),
        Yaml::Integer(number) => !must_stay_outside(name, &number.to_string()),
        Yaml::Array(items) => items.iter().all(|item| is_harmless(name, item)),
        Yaml::Hash(table) => table.iter().all(|(key, value)| is_harmless(key.as_str().unwrap_or(name), value)),
        _ => true,
    }
}

/// Fills in `${NAME}`, `${NAME-fallback}` and `${NAME:-fallback}`. `None` if one has no value.
fn expand(reader: &Reader, text: &str) -> Option<String> {
    let mut parts = text.split("${");
    let mut expanded = parts.next()?.to_owned();
    for part in parts {
        let (inner, rest) = part.split_once('}')?;
        let (name, fallback) = inner.split_once('-').map_or((inner, None), |(name, fallback)| (name, Some(fallback)));
        let value =
            reader.launcher.get(name.trim_end_matches(':')).filter(|it| !(it.is_empty() && name.ends_with(':')));
        expanded += value.map(String::as_str).or(fallback)?;
        expanded += rest;
    }
    Some(expanded)
}
