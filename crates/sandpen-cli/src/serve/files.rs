//! The requests that read, write, edit and list files with the rights of a command.

use base64::prelude::{BASE64_STANDARD, Engine};
use sandpen::files::{Changed, Entry, File, MOST_BYTES};
use serde_json::{Value, json};

use super::protocol::{Failure, decode};

pub fn read(file: &File, offset: Option<u64>, length: Option<usize>) -> Result<Value, Failure> {
    let content = match (offset, length) {
        (None, None) => file.read(),
        _ => file.read_part(offset.unwrap_or(0), length.unwrap_or(MOST_BYTES)),
    }?;
    let mut value = json!({ "size": content.size, "has_more": content.has_more });
    value["data"] = BASE64_STANDARD.encode(content.bytes).into();
    Ok(value)
}

pub fn write(file: &File, data: &str, keep_line_ends: bool) -> Result<Value, Failure> {
    let bytes = decode(data)?;
    let text = || str::from_utf8(&bytes).map_err(|_| Failure::protocol("`keep_line_ends` needs UTF-8 as `data`"));
    Ok(changed(if keep_line_ends { file.write_text(text()?) } else { file.write(&bytes) }?))
}

pub fn edit(file: &File, old: &str, new: &str, all: bool) -> Result<Value, Failure> {
    Ok(changed(if all { file.edit_all(old, new) } else { file.edit(old, new) }?))
}

pub fn list(folder: &File) -> Result<Value, Failure> {
    let listing = folder.list()?;
    let entry =
        |entry: &Entry| json!({ "name": entry.name.to_string_lossy(), "kind": entry.kind, "is_link": entry.is_link });
    let entries: Vec<_> = listing.entries.iter().map(entry).collect();
    Ok(json!({ "entries": entries, "has_more": listing.has_more, "denials": listing.denials }))
}

fn changed(Changed { created, replacements, step, changed_startup_files, .. }: Changed) -> Value {
    let files: Vec<_> = changed_startup_files.iter().map(|file| file.to_string_lossy()).collect();
    json!({ "created": created, "replacements": replacements, "step": step, "changed_startup_files": files })
}
