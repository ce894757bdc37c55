//! Cargo's `config.toml` and `credentials.toml`. Cargo has no variable for another file, but one for each setting.

use std::path::{Path, PathBuf};

use toml::{Table, Value};

use super::reader::Reader;
use crate::inside::first_set;
use crate::{Error, trust};

pub(super) fn load(reader: &mut Reader) -> Result<(), Error> {
    let folder = first_set(reader.launcher, &["CARGO_HOME"]).map_or_else(|| reader.home.join(".cargo"), PathBuf::from);
    let config = read_table(reader, &folder, "config")?;
    let credentials = read_table(reader, &folder, "credentials")?;

    for name in config.get("registries").and_then(Value::as_table).into_iter().flat_map(Table::keys) {
        let Some(index) = text_at(&config, &["registries", name, "index"]).filter(|url| is_remote(url)) else {
            continue;
        };
        let variable = |key: &str| format!("CARGO_REGISTRIES_{}_{key}", name.to_ascii_uppercase().replace('-', "_"));
        let shown = reader.allow_url(index)?;
        reader.inside.variables.insert(variable("INDEX"), shown);
        let in_file =
            [&credentials, &config].into_iter().find_map(|file| text_at(file, &["registries", name, "token"]));
        if let Some(token) =
            first_set(reader.launcher, &[&variable("TOKEN")]).or(in_file.filter(|token| !token.is_empty()))
        {
            let host = reader.host_of(index)?;
            let stand_in = reader.stand_in(token, &host)?;
            reader.log_in(&host, &stand_in);
            reader.inside.variables.insert(variable("TOKEN"), stand_in);
            reader.inside.variables.insert(variable("CREDENTIAL_PROVIDER"), "cargo:token".to_owned());
        }
    }
    for name in config.get("source").and_then(Value::as_table).into_iter().flat_map(Table::keys) {
        if let Some(mirror) = text_at(&config, &["source", name, "registry"]).filter(|url| is_remote(url)) {
            reader.allow(mirror)?;
        }
    }
    if let Some(bundle) = text_at(&config, &["http", "cainfo"]) {
        reader.trust.add_bundle(trust::CARGO, &folder.parent().unwrap_or(&folder).join(bundle));
    }
    let is_replaced = text_at(&config, &["source", "crates-io", "replace-with"]).is_some();
    if is_replaced { Ok(()) } else { reader.allow_default("cargo") }
}

fn is_remote(url: &str) -> bool {
    !url.starts_with("file:")
}

/// Cargo prefers the old name, without the extension, where both exist.
fn read_table(reader: &mut Reader, folder: &Path, name: &str) -> Result<Table, Error> {
    let path =
        Some(folder.join(name)).filter(|old| old.exists()).unwrap_or_else(|| folder.join(format!("{name}.toml")));
    reader.read_table(&path)
}

fn text_at<'a>(table: &'a Table, keys: &[&str]) -> Option<&'a str> {
    let (first, rest) = keys.split_first()?;
    rest.iter().try_fold(table.get(*first)?, |value, key| value.get(key))?.as_str()
}
