//! The tools that read, write, edit and list files.

use std::fmt::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use rmcp::model::ContentBlock;
use sandpen::files::{Changed, Content, Entry, File, Kind};
use sandpen_policy::text::printable;
use serde::Deserialize;
use serde_json::{Value, json};

use super::using::Using;

const USUAL_LINES: u64 = 2000;
/// In characters.
const LONGEST_LINE: usize = 2000;
/// Clients cut or refuse a result that is much longer.
const MOST_TEXT: usize = 48 << 10;
/// Models take an image of up to 5 MB in base64.
const MOST_READ: usize = 3 << 20;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Read {
    path: PathBuf,
    offset: Option<u64>,
    limit: Option<u64>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WriteWhole {
    path: PathBuf,
    content: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Edit {
    path: PathBuf,
    old_string: String,
    new_string: String,
    replace_all: Option<bool>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct List {
    path: Option<PathBuf>,
    offset: Option<usize>,
}

fn file(using: &Using, path: &Path) -> File {
    let mut file = using.sandbox.file(using.path(path));
    file.ask_with(using.caller.asker());
    file
}

pub fn read(using: &Using, arguments: Value) -> anyhow::Result<ContentBlock> {
    let Read { path, offset, limit } = serde_json::from_value(arguments).context("bad arguments")?;
    let (first, limit) = (offset.unwrap_or(1).max(1), limit.filter(|&limit| limit > 0).unwrap_or(USUAL_LINES));
    let Content { bytes, size, has_more, .. } = file(using, &path).read_from_line(first, MOST_READ)?;
    let name = printable(&path.to_string_lossy());
    match image_type(&bytes) {
        Some(_) if has_more => {
            bail!("{name} is an image of {size} bytes, past the limit of 3 MiB; scale it down first")
        }
        Some(kind) => return Ok(ContentBlock::image(BASE64_STANDARD.encode(bytes), kind)),
        None if bytes.starts_with(b"\xff\xfe") || bytes.starts_with(b"\xfe\xff") => {
            bail!("{name} is UTF-16 text; read it by running `iconv -f UTF-16 -t UTF-8`")
        }
        None if bytes.iter().take(8 << 10).any(|&byte| byte == 0) => {
            bail!("{name} is a binary file of {size} bytes; look at it by running `file` or `od`")
        }
        None => {}
    }
    Ok(ContentBlock::text(match first {
        1 if bytes.is_empty() => "[sandpen: the file is empty]".into(),
        _ if bytes.is_empty() => format!("[sandpen: the file has fewer than {first} lines]"),
        _ => numbered(&bytes, has_more, first, limit),
    }))
}

fn image_type(bytes: &[u8]) -> Option<&'static str> {
    match bytes {
        [0x89, b'P', b'N', b'G', b'\r', b'\n', ..] => Some("image/png"),
        [0xff, 0xd8, 0xff, ..] => Some("image/jpeg"),
        [b'G', b'I', b'F', b'8', b'7' | b'9', b'a', rest @ ..] if rest.contains(&0) => Some("image/gif"),
        [b'R', b'I', b'F', b'F', _, _, _, _, b'W', b'E', b'B', b'P', ..] => Some("image/webp"),
        _ => None,
    }
}

fn numbered(bytes: &[u8], has_more: bool, first: u64, limit: u64) -> String {
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).filter(|_| first == 1).unwrap_or(bytes);
    let (mut text, mut next, mut is_lossy) = (String::new(), first, false);
    let mut lines = bytes.split_inclusive(|&byte| byte == b'\n').peekable();
    // A line whose end was not read waits for the next call, unless it would be too long there too.
    while let Some(line) = lines.next_if(|line| {
        next == first || next - first < limit && text.len() < MOST_TEXT && (!has_more || line.ends_with(b"\n"))
    }) {
        let line = line.strip_suffix(b"\r\n").or(line.strip_suffix(b"\n")).unwrap_or(line);
        is_lossy |= str::from_utf8(line).is_err_and(|error| error.error_len().is_some() || !has_more);
        let line = String::from_utf8_lossy(line);
        let _ = match line.char_indices().nth(LONGEST_LINE) {
            Some((end, _)) => writeln!(text, "{next:6}\t{}[sandpen: the rest of this line is cut]", &line[..end]),
            None => writeln!(text, "{next:6}\t{line}"),
        };
        next += 1;
    }
    if is_lossy {
        text += "[sandpen: this is not UTF-8, and \u{fffd} stands for other bytes; `write_file` would lose them]\n";
    }
    if has_more || lines.peek().is_some() {
        let _ = writeln!(text, "[sandpen: the file goes on; read on with offset {next}]");
    }
    text
}

pub fn write(using: &Using, arguments: Value) -> anyhow::Result<Value> {
    let WriteWhole { path, content } = serde_json::from_value(arguments).context("bad arguments")?;
    let changed = file(using, &path).write_text(&content)?;
    Ok(told(json!({ "version": 1, "created": changed.created }), changed))
}

pub fn edit(using: &Using, arguments: Value) -> anyhow::Result<Value> {
    let Edit { path, old_string: old, new_string: new, replace_all } =
        serde_json::from_value(arguments).context("bad arguments")?;
    if old == new {
        bail!("`old_string` and `new_string` are the same, so nothing would change");
    }
    let file = file(using, &path);
    let changed = if replace_all == Some(true) { file.edit_all(old, new) } else { file.edit(old, new) }?;
    Ok(told(json!({ "version": 1, "replacements": changed.replacements }), changed))
}

fn told(mut result: Value, Changed { step, changed_startup_files: files, .. }: Changed) -> Value {
    result["step"] = json!(step);
    if !files.is_empty() {
        result["changed_startup_files"] = files.iter().map(|file| file.display().to_string()).collect();
    }
    result
}

pub fn list(using: &Using, arguments: Value) -> anyhow::Result<ContentBlock> {
    let List { path, offset } = serde_json::from_value(arguments).context("bad arguments")?;
    let listing = file(using, &path.filter(|path| *path != *"").unwrap_or(".".into())).list()?;
    let (mut text, first) = (String::new(), offset.unwrap_or(1).max(1));
    for (number, Entry { name, kind, is_link, .. }) in (1..).zip(&listing.entries).skip(first - 1) {
        if text.len() >= MOST_TEXT {
            let _ = writeln!(text, "[sandpen: the list goes on; read on with offset {number}]");
            break;
        }
        let mark = match (kind, is_link) {
            (Kind::Folder, false) => "/",
            (Kind::Folder, true) => "/\t(a link)",
            (Kind::File, false) => "",
            (Kind::File, true) => "\t(a link)",
            (_, false) => "\t(no regular file)",
            (_, true) => "\t(a link to no regular file)",
        };
        let _ = writeln!(text, "{}{mark}", printable(&name.to_string_lossy()));
    }
    if listing.has_more {
        let _ = writeln!(text, "[sandpen: only {} entries can be listed; run `find`]", listing.entries.len());
    }
    for denial in &listing.denials {
        let _ = writeln!(text, "[sandpen: this is only what the sandbox has there; {denial}]");
    }
    Ok(ContentBlock::text(if text.is_empty() { "[sandpen: no entries]".into() } else { text }))
}
