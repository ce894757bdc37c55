//! XML, as Maven and NuGet keep their settings in it.

use quick_xml::Reader;
use quick_xml::escape::{escape, partial_escape, unescape};
use quick_xml::events::{BytesStart, Event};

use super::filter::deciding_name;
use super::{DEPTH_LIMIT, Filter, Parsed, invalid};
use crate::catalog::NAME_TABLES;
use crate::secrecy::secret_name;

#[derive(Default)]
struct Element {
    name: String,
    attributes: Vec<(String, String)>,
    /// All its pieces together: a comment or an entity may lie in the middle of a token.
    text: String,
    children: Vec<Element>,
}

pub(super) fn rewrite(text: &str, filter: &mut Filter) -> Parsed<String> {
    let mut reader = Reader::from_str(text);
    reader.config_mut().expand_empty_elements = true;
    let mut clean = String::new();
    let document = parse(&mut reader, &mut clean, filter)
        .ok_or_else(|| invalid("XML", text, reader.buffer_position().try_into().unwrap_or(usize::MAX)))?;
    filter.comment(&document.text);
    clean.extend(document.children.iter().filter_map(|root| write(root, &[], 0, filter)));
    Ok(clean)
}

fn parse(reader: &mut Reader<&[u8]>, declaration: &mut String, filter: &mut Filter) -> Option<Element> {
    let (mut outer, mut open) = (Vec::new(), Element::default());
    loop {
        match reader.read_event().ok()? {
            Event::Start(tag) if outer.len() < DEPTH_LIMIT => outer.push(std::mem::replace(&mut open, start(&tag)?)),
            Event::End(_) => {
                let closed = std::mem::replace(&mut open, outer.pop()?);
                open.children.push(closed);
            }
            Event::Text(text) => open.text += &text,
            Event::CData(text) => open.text += &text,
            Event::GeneralRef(name) => open.text += &unescape(&format!("&{};", &*name)).ok()?,
            Event::Decl(content) => *declaration = format!("<?{}?>\n", &*content),
            Event::Comment(text) => filter.comment(&text),
            Event::PI(_) | Event::DocType(_) => filter.changed = true,
            Event::Eof => return outer.is_empty().then_some(open),
            Event::Start(_) | Event::Empty(_) => return None,
        }
    }
}

fn start(tag: &BytesStart) -> Option<Element> {
    let mut element = Element { name: tag.name().0.into(), ..Element::default() };
    for attribute in tag.attributes() {
        let attribute = attribute.ok()?;
        element.attributes.push((attribute.key.0.into(), unescape(&attribute.value).ok()?.into()));
    }
    Some(element)
}

fn write(element: &Element, outer: &[&str], depth: usize, filter: &mut Filter) -> Option<String> {
    let is_label = |name: &str| name.eq_ignore_ascii_case("key") || name == "name";
    // `<add key="K" value="V"/>`, and `<property><name>K</name><value>V</value></property>`.
    let is_pair = element.children.iter().any(|child| child.name == "value");
    let in_attribute = element.attributes.iter().find(|(name, _)| is_label(name)).map(|(_, label)| label);
    let in_child = element.children.iter().find(|child| is_pair && is_label(&child.name)).map(|child| &child.text);
    let is_chosen = outer.last().is_some_and(|table| NAME_TABLES.contains(table));
    let label = in_attribute.or(in_child).filter(|_| !is_chosen).map(|label| label.trim());
    let keys: Vec<_> = outer.iter().copied().chain([&*element.name]).chain(label).collect();
    let name = deciding_name(&keys);

    let (mut tag, mut is_whole) = (element.name.clone(), true);
    for (attribute, value) in &element.attributes {
        let own = if is_label(attribute) { "" } else { attribute };
        let shown =
            filter.value(if own == "value" || secret_name(name) && !own.is_empty() { name } else { own }, value);
        is_whole &= shown.is_some();
        tag += &format!(" {attribute}=\"{}\"", escape(shown.unwrap_or_default()));
    }
    let text = filter.value(name, element.text.trim());
    let children = element.children.iter().map(|child| match is_pair && is_label(&child.name) {
        true => filter.value("", &child.text).map(|text| format!("<{0}>{1}</{0}>\n", child.name, escape(text))),
        false => write(child, &keys, depth + 1, filter),
    });
    let children: Vec<_> = children.collect();
    let is_emptied = children.iter().any(Option::is_none) && (is_pair || secret_name(name));
    let text = partial_escape(text.filter(|_| is_whole && !is_emptied)?);
    let (indent, children) = ("  ".repeat(depth), children.into_iter().flatten().collect::<String>());
    let inside = if children.is_empty() { text.into() } else { format!("{text}\n{children}{indent}") };
    Some(format!("{indent}<{tag}>{inside}</{}>\n", element.name))
}
