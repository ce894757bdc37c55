//! A settings file that is edited in place, in whichever format.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::Context;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::entry::{Entry, LAUNCHER};

pub const BOM: &str = "\u{feff}";

/// What `--remove` must know of the file as it was. Keys are joined with `/`.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Earlier {
    pub had_no_file: bool,
    pub replaced: BTreeMap<String, Value>,
    /// Values and items that were added, and that no launcher's path gives away.
    pub added: BTreeMap<String, Value>,
    pub empty: BTreeSet<String>,
}

pub trait Document {
    fn value(&self) -> Value;
    fn text(&self) -> String;
    fn put(&mut self, entry: &Entry, earlier: &mut Earlier) -> anyhow::Result<()>;
    /// Takes out what was added, and puts back what was replaced.
    fn restore(&mut self, earlier: &Earlier);

    fn has(&self, entry: &Entry) -> bool {
        let (Entry::Set(keys, value) | Entry::Add(keys, value)) = entry;
        let settings = self.value();
        let found = keys.iter().fold(&settings, |within, key| &within[key]);
        found == value || found.as_array().is_some_and(|items| items.contains(value))
    }
}

pub fn names_launcher(value: &Value) -> bool {
    value.to_string().contains(&format!("/{LAUNCHER}"))
}

/// How a format's parser is called. `None` is no file.
pub type Parse = fn(Option<&str>) -> anyhow::Result<Box<dyn Document>>;

/// A file that is missing has no settings.
pub fn read(path: &Path, parse: Parse) -> anyhow::Result<Value> {
    let text = super::change::read(path)?;
    Ok(parse(text.as_deref()).with_context(|| path.display().to_string())?.value())
}
