//! The indexes in uv's variables and in the user's `uv.toml`. It reads none of pip's settings.

use std::path::PathBuf;

use toml::Value;

use super::reader::Reader;
use crate::Error;
use crate::inside::first_set;

/// Each with whether it takes the place of the default index.
const VARIABLES: [(&str, bool); 4] =
    [("UV_DEFAULT_INDEX", true), ("UV_INDEX_URL", true), ("UV_INDEX", false), ("UV_EXTRA_INDEX_URL", false)];

pub(super) fn load(reader: &mut Reader) -> Result<(), Error> {
    let mut has_default = false;
    for (variable, is_default) in VARIABLES {
        if let Some(list) = first_set(reader.launcher, &[variable]) {
            let shown = reader.allow_list(list, &[' ', '='])?;
            reader.inside.variables.insert(variable.into(), shown);
            has_default |= is_default;
        }
    }
    let usual = || reader.config_folder().join("uv/uv.toml");
    let file = reader.read_table(&first_set(reader.launcher, &["UV_CONFIG_FILE"]).map_or_else(usual, PathBuf::from))?;
    let file = Value::Table(file);
    let mut urls = Vec::new();
    for table in [Some(&file), file.get("pip")].into_iter().flatten() {
        let list = |key| table.get(key).and_then(Value::as_array).into_iter().flatten();
        has_default |=
            table.get("index-url").is_some() || list("index").any(|it| it.get("default") == Some(&true.into()));
        let named = list("index").filter_map(|index| index.get("url"));
        urls.extend(named.chain(table.get("index-url")).chain(list("extra-index-url")).filter_map(Value::as_str));
    }
    urls.into_iter().try_for_each(|url| reader.allow_index(url).map(drop))?;
    if has_default { Ok(()) } else { reader.allow_default("uv") }
}
