//! YAML. It is read as events, so that each scalar keeps its style: tools disagree on what `no` and `3.10` mean.

use std::collections::HashMap;
use std::rc::Rc;

use yaml_rust2::parser::{Event, Parser, Tag};
use yaml_rust2::scanner::TScalarStyle;

use super::filter::deciding_name;
use super::{DEPTH_LIMIT, Filter, Parsed};

/// Aliases are written out in full, and a few lines of them can stand for gigabytes.
const SIZE_LIMIT: usize = 4 << 20;

enum Node {
    Scalar {
        text: String,
        is_plain: bool,
        tag: Option<Tag>,
    },
    List(Vec<Rc<Node>>),
    /// Keys and values in turn.
    Map(Vec<Rc<Node>>),
}

pub(super) fn rewrite(text: &str, filter: &mut Filter) -> Parsed<String> {
    filter.hash_comments(text);
    let mut writer = Writer { filter, room: SIZE_LIMIT };
    let mut documents = Vec::new();
    for document in parse(text)? {
        documents.extend(writer.node(&document, &[], 0)?.map(|shown| format!("{}\n", shown.trim_start())));
    }
    Ok(documents.join("---\n"))
}

fn parse(text: &str) -> Parsed<Vec<Rc<Node>>> {
    let mut parser = Parser::new_from_str(text);
    let (mut anchors, mut outer, mut items) = (HashMap::new(), Vec::new(), Vec::new());
    loop {
        let (event, place) =
            parser.next_token().map_err(|error| format!("line {} is not valid YAML", error.marker().line()))?;
        let (anchor, node) = match event {
            Event::StreamEnd => return Ok(items),
            Event::Scalar(text, style, anchor, tag) => {
                (anchor, Rc::new(Node::Scalar { text, is_plain: style == TScalarStyle::Plain, tag }))
            }
            Event::Alias(anchor) => {
                (0, anchors.get(&anchor).cloned().ok_or_else(|| format!("line {} refers to itself", place.line()))?)
            }
            Event::SequenceStart(anchor, _) | Event::MappingStart(anchor, _) => {
                outer.push((anchor, std::mem::take(&mut items)));
                if outer.len() > DEPTH_LIMIT || anchors.len() > 2 * DEPTH_LIMIT {
                    return Err("it is nested too deeply, or has too many anchors".into());
                }
                continue;
            }
            Event::SequenceEnd | Event::MappingEnd => {
                let (anchor, siblings) = outer.pop().unwrap_or_default();
                let inner = std::mem::replace(&mut items, siblings);
                (anchor, Rc::new(if event == Event::MappingEnd { Node::Map(inner) } else { Node::List(inner) }))
            }
            _ => continue,
        };
        anchors.insert(anchor, node.clone());
        items.push(node);
    }
}

struct Writer<'a> {
    filter: &'a mut Filter,
    room: usize,
}

impl Writer<'_> {
    /// What follows the node's `key:` or `-`.
    fn node(&mut self, node: &Node, keys: &[&str], depth: usize) -> Parsed<Option<String>> {
        let size = if let Node::Scalar { text, .. } = node { text.len() } else { 0 };
        let size = size + 64 + keys.last().map_or(0, |key| key.len());
        self.room =
            self.room.checked_sub(size).filter(|_| depth < DEPTH_LIMIT).ok_or("its aliases stand for too much")?;
        let (mut shown, indent) = (String::new(), "  ".repeat(depth));
        let (empty, items) = match node {
            Node::Scalar { text, is_plain, tag } => {
                // RubyGems takes `ADDRESS: user:password`.
                let is_login = keys.last().is_some_and(|key| key.contains("://")) && !text.contains("://");
                let shown = self.filter.value(if is_login { "password" } else { deciding_name(keys) }, text);
                let tag = tag.as_ref().map(|tag| format!(" !<{}{}>", tag.handle, tag.suffix)).unwrap_or_default();
                return Ok(shown.map(|shown| format!("{tag} {}", scalar(&shown, *is_plain))));
            }
            Node::List(items) => {
                for item in items {
                    shown.extend(self.node(item, keys, depth + 1)?.map(|item| format!("\n{indent}-{item}")));
                }
                (" []", items)
            }
            Node::Map(items) => {
                for [key, value] in items.as_chunks().0 {
                    let Node::Scalar { text, is_plain, .. } = &**key else {
                        return Err("a key in it is a list or a table".into());
                    };
                    let value = self.node(value, &[keys, &[text]].concat(), depth + 1)?;
                    let value = value.filter(|_| self.filter.name(text));
                    shown.extend(value.map(|value| format!("\n{indent}{}:{value}", scalar(text, *is_plain))));
                }
                (" {}", items)
            }
        };
        // An emptied list would switch off the tool's default.
        let is_emptied_list = matches!(node, Node::List(_)) && shown.is_empty() && !items.is_empty();
        Ok((!is_emptied_list).then(|| if shown.is_empty() { empty.into() } else { shown }))
    }
}

fn scalar(text: &str, is_plain: bool) -> String {
    if is_plain && !text.contains('\n') { text.into() } else { serde_json::Value::from(text).to_string() }
}
