//! Edits to JSON settings that keep the user's comments, order and line ends.

use anyhow::Context;
use jsonc_parser::cst::{CstInputValue, CstNode, CstObject, CstObjectProp, CstRootNode};
use serde_json::Value;

use super::document::{self, BOM, Document, Earlier};
use super::entry::Entry;

struct Json {
    bom: &'static str,
    root: CstRootNode,
    top: CstObject,
}

pub fn parse(text: Option<&str>) -> anyhow::Result<Box<dyn Document>> {
    let text = text.unwrap_or("{}\n");
    let bom = if text.starts_with(BOM) { BOM } else { "" };
    // An agent drops a whole file over such a slip, and would then run its commands outside.
    let options = jsonc_parser::ParseOptions {
        allow_loose_object_property_names: false,
        allow_missing_commas: false,
        allow_single_quoted_strings: false,
        ..Default::default()
    };
    let root = CstRootNode::parse(&text[bom.len()..], &options).context("it is not JSON")?;
    let top = root.object_value_or_create().context("it is not a JSON object")?;
    Ok(Box::new(Json { bom, root, top }))
}

impl Document for Json {
    fn value(&self) -> Value {
        value_of(&self.top).unwrap_or_default()
    }

    fn text(&self) -> String {
        format!("{}{}", self.bom, self.root)
    }

    fn put(&mut self, entry: &Entry, earlier: &mut Earlier) -> anyhow::Result<()> {
        let (Entry::Set(keys, value) | Entry::Add(keys, value)) = entry;
        let mut object = self.top.clone();
        for (depth, key) in keys.iter().enumerate() {
            let (place, old) = (keys[..=depth].join("/"), object.get(key).and_then(|field| value_of(&field.value()?)));
            let is_named = |field: &&CstObjectProp| name_of(field) == *key;
            anyhow::ensure!(object.properties().iter().filter(is_named).count() < 2, "it has `{key}` twice");
            if old.as_ref().is_some_and(is_empty) {
                earlier.empty.insert(place.clone());
            }
            if depth + 1 < keys.len() {
                object = object.object_value_or_create(key).with_context(|| format!("`{key}` is not an object"))?;
            } else if let Entry::Add(..) = entry {
                let list = object.array_value_or_create(key).with_context(|| format!("`{key}` is not a list"))?;
                list.append(input(value));
            } else if let Some((field, old)) = object.get(key).zip(old) {
                earlier.replaced.insert(place, old);
                field.set_value(input(value));
            } else {
                object.append(key, input(value));
            }
        }
        earlier.added.extend((!document::names_launcher(value)).then(|| (keys.join("/"), value.clone())));
        Ok(())
    }

    fn restore(&mut self, earlier: &Earlier) {
        restore(&self.top, "", earlier);
    }
}

fn value_of(node: &impl ToString) -> Option<Value> {
    jsonc_parser::parse_to_serde_value(&node.to_string(), &Default::default()).ok()
}

fn name_of(field: &CstObjectProp) -> String {
    field.name().and_then(|name| name.decoded_value().ok()).unwrap_or_default()
}

fn is_empty(value: &Value) -> bool {
    value.as_object().is_some_and(serde_json::Map::is_empty) || value.as_array().is_some_and(Vec::is_empty)
}

fn names_launcher(node: &CstNode) -> bool {
    value_of(node).is_some_and(|value| document::names_launcher(&value))
}

fn restore(object: &CstObject, above: &str, earlier: &Earlier) {
    for field in object.properties() {
        let place = format!("{above}{}", name_of(&field));
        let Some(node) = field.value() else { continue };
        let is_ours = names_launcher(&node);
        // Any other value is the user's later choice. Some records leave out a `false` that was set.
        let was_set = earlier.added.get(&place);
        let is_as_set = is_ours || value_of(&node).as_ref() == Some(was_set.unwrap_or(&false.into()));
        if let Some(old) = earlier.replaced.get(&place).filter(|_| is_as_set) {
            field.set_value(input(old));
            continue;
        }
        let is_server = value_of(&node).is_some_and(|server| document::names_launcher(&server["command"]));
        if is_server || was_set.is_some() && value_of(&node).as_ref() == was_set {
            field.remove();
            continue;
        }
        let is_ours =
            is_ours || earlier.added.keys().any(|added| format!("{added}/").starts_with(&format!("{place}/")));
        if let Some(inner) = node.as_object() {
            restore(&inner, &format!("{place}/"), earlier);
        } else if let Some(list) = node.as_array() {
            let was_added =
                |item: &CstNode| earlier.added.get(&place).is_some_and(|it| value_of(item).as_ref() == Some(it));
            list.elements().into_iter().filter(was_added).for_each(CstNode::remove);
            for item in list.elements().into_iter().filter(names_launcher) {
                // The user may have put hooks of their own beside ours.
                let hooks = item.as_object().and_then(|group| group.array_value("hooks"));
                match hooks.map(|hooks| hooks.elements()) {
                    Some(hooks) if !hooks.iter().all(names_launcher) => {
                        hooks.into_iter().filter(names_launcher).for_each(CstNode::remove)
                    }
                    _ if item.as_object().is_some() => item.remove(),
                    _ => {}
                }
            }
        }
        let is_bare = node.to_string().chars().all(|c| c.is_whitespace() || "{}[],".contains(c));
        match (is_ours && (is_bare || node.as_string_lit().is_some() && names_launcher(&node)), value_of(&node)) {
            (true, Some(empty)) if earlier.empty.contains(&place) => field.set_value(input(&empty)),
            (true, _) => field.remove(),
            _ => {}
        }
    }
}

fn input(value: &Value) -> CstInputValue {
    match value {
        Value::Null => CstInputValue::Null,
        Value::Bool(value) => CstInputValue::Bool(*value),
        Value::Number(value) => CstInputValue::Number(value.to_string()),
        Value::String(value) => CstInputValue::String(value.clone()),
        Value::Array(items) => CstInputValue::Array(items.iter().map(input).collect()),
        Value::Object(fields) => {
            CstInputValue::Object(fields.iter().map(|(name, value)| (name.clone(), input(value))).collect())
        }
    }
}
