//! Edits to TOML settings that keep the user's comments, order and line ends.

use anyhow::Context;
use serde_json::Value;
use toml_edit::{DocumentMut, Item, Table, TableLike};

use super::document::{BOM, Document, Earlier, names_launcher};
use super::entry::Entry;

struct Toml {
    bom: &'static str,
    line_end: &'static str,
    root: DocumentMut,
}

pub fn parse(text: Option<&str>) -> anyhow::Result<Box<dyn Document>> {
    let text = text.unwrap_or_default();
    let bom = if text.starts_with(BOM) { BOM } else { "" };
    let root = text[bom.len()..].replace("\r\n", "\n").parse::<DocumentMut>();
    let root = root.map_err(|error| anyhow::anyhow!("it is not TOML: {}", error.message()))?;
    Ok(Box::new(Toml { bom, line_end: if text.contains("\r\n") { "\r\n" } else { "\n" }, root }))
}

impl Document for Toml {
    fn value(&self) -> Value {
        ::toml::from_str(&self.root.to_string()).unwrap_or_default()
    }

    fn text(&self) -> String {
        format!("{}{}", self.bom, self.root).replace('\n', self.line_end)
    }

    fn put(&mut self, entry: &Entry, earlier: &mut Earlier) -> anyhow::Result<()> {
        let Entry::Set(keys @ [above @ .., last], value) = entry else { anyhow::bail!("only values can be set") };
        let settings = self.value();
        let mut table: &mut dyn TableLike = self.root.as_table_mut();
        for key in above {
            let mut new = Table::new();
            new.set_implicit(true);
            let is_new = !table.contains_key(key);
            let inner = table.entry(key).or_insert(Item::Table(new)).as_table_like_mut();
            table = inner.with_context(|| format!("`{key}` is not a table"))?;
            if table.is_empty() && !is_new {
                earlier.empty.insert(key.to_string());
            }
        }
        match keys.iter().fold(&settings, |within, key| &within[key]) {
            Value::Null if names_launcher(value) => None,
            Value::Null => earlier.added.insert(keys.join("/"), value.clone()),
            old => earlier.replaced.insert(keys.join("/"), old.clone()),
        };
        set(table, last, value);
        Ok(())
    }

    fn restore(&mut self, earlier: &Earlier) {
        let settings = self.value();
        restore(self.root.as_table_mut(), &settings, "", earlier);
    }
}

fn restore(table: &mut dyn TableLike, settings: &Value, above: &str, earlier: &Earlier) {
    for (key, value) in settings.as_object().into_iter().flatten() {
        let place = format!("{above}{key}");
        if let Some(old) = earlier.replaced.get(&place).filter(|_| *value == false) {
            set(table, key, old);
        } else if earlier.added.get(&place) == Some(value) || names_launcher(&value["command"]) {
            table.remove(key);
        } else if let Some(inner) = table.get_mut(key).and_then(Item::as_table_like_mut).filter(|it| !it.is_empty()) {
            restore(inner, value, &format!("{place}/"), earlier);
            if inner.is_empty() && !earlier.empty.contains(&place) {
                table.remove(key);
            }
        }
    }
}

/// A value that is replaced keeps its comments.
fn set(table: &mut dyn TableLike, key: &str, value: &Value) {
    match (table.get_mut(key).and_then(Item::as_value_mut), input(value)) {
        (Some(old), mut new) => {
            *new.decor_mut() = old.decor().clone();
            *old = new;
        }
        (None, toml_edit::Value::InlineTable(new)) => _ = table.insert(key, Item::Table(new.into_table())),
        (None, new) => _ = table.insert(key, Item::Value(new)),
    }
}

fn input(value: &Value) -> toml_edit::Value {
    match value {
        Value::Bool(value) => (*value).into(),
        Value::Number(value) => value.as_i64().unwrap_or_default().into(),
        Value::Array(items) => items.iter().map(input).collect(),
        Value::Object(fields) => fields.iter().map(|(name, value)| (name, input(value))).collect(),
        text => text.as_str().unwrap_or_default().into(),
    }
}
