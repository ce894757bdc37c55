//! TOML. The order of keys stays, since mise's tools and variables depend on it.

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::filter::deciding_name;
use super::{Filter, Parsed, invalid};

pub(super) fn rewrite(text: &str, filter: &mut Filter) -> Parsed<String> {
    let root = DeTable::parse(text).map_err(|error| invalid("TOML", text, error.span().map_or(0, |at| at.start)))?;
    filter.hash_comments(text);
    let mut writer = Writer { text, filter, keys: Vec::new() };
    let (mut plain, mut sections) = (String::new(), String::new());
    for (key, value) in in_order(root.get_ref()) {
        writer.keys = vec![key];
        if !writer.filter.name(key) {
            continue;
        }
        if let DeValue::Table(table) = value.get_ref() {
            sections += &format!("[{}]\n", quoted_key(key));
            sections.extend(writer.fields(table).into_iter().map(|field| field + "\n"));
        } else if let Some(shown) = writer.value(value) {
            plain += &format!("{} = {shown}\n", quoted_key(key));
        }
    }
    Ok(plain + &sections)
}

struct Writer<'a, 'f> {
    text: &'a str,
    filter: &'f mut Filter,
    /// Those that lead to the value at hand.
    keys: Vec<&'a str>,
}

impl<'a> Writer<'a, '_> {
    fn fields(&mut self, table: &'a DeTable<'a>) -> Vec<String> {
        let field = |(key, value)| {
            self.keys.push(key);
            let shown = self.filter.name(key).then(|| self.value(value));
            self.keys.pop();
            Some(format!("{} = {}", quoted_key(key), shown??))
        };
        in_order(table).into_iter().filter_map(field).collect()
    }

    fn value(&mut self, value: &'a Spanned<DeValue<'a>>) -> Option<String> {
        let name = deciding_name(&self.keys);
        match value.get_ref() {
            DeValue::Table(table) => {
                let fields = self.fields(table);
                // Cargo refuses an `[env]` entry that has lost its value, and uv an index without its address.
                let lost = |key: &str| {
                    table.keys().any(|own| own.get_ref() == key)
                        && !fields.iter().any(|field| field.starts_with(&format!("{key} =")))
                };
                (!lost("value") && !lost("url")).then(|| format!("{{ {} }}", fields.join(", ")))
            }
            DeValue::Array(items) => {
                let (mut shown, mut flag) = (Vec::new(), "");
                for item in items.iter() {
                    // In a list of arguments, a flag names what follows it.
                    self.keys.extend((!flag.is_empty()).then_some(flag));
                    shown.extend(self.value(item));
                    self.keys.truncate(self.keys.len() - usize::from(!flag.is_empty()));
                    let text = item.get_ref().as_str();
                    flag = text.filter(|text| text.starts_with("--") && !text.contains('=')).unwrap_or_default();
                }
                (!shown.is_empty() || items.is_empty()).then(|| format!("[{}]", shown.join(", ")))
            }
            DeValue::String(text) => self.filter.value(name, text).map(|shown| quoted(&shown)),
            _ => self.filter.value(name, self.text.get(value.span())?),
        }
    }
}

fn in_order<'a>(table: &'a DeTable<'a>) -> Vec<(&'a str, &'a Spanned<DeValue<'a>>)> {
    let mut fields: Vec<_> = table.iter().collect();
    fields.sort_by_key(|(key, _)| key.span().start);
    fields.into_iter().map(|(key, value)| (key.get_ref().as_ref(), value)).collect()
}

/// JSON's escapes are those that every version of TOML knows.
fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

fn quoted_key(key: &str) -> String {
    let is_bare = !key.is_empty() && key.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
    if is_bare { key.into() } else { quoted(key) }
}
