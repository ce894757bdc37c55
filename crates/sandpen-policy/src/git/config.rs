//! Git's config syntax. It follows git's own reader byte for byte, and refuses whatever is unusual: the guard is only
//! sound if both see the same keys, which a lenient parser can't promise.

use std::ops::Range;
use std::path::{Path, PathBuf};

use crate::catalog::GIT_URL_KEYS;
use crate::files::{from_bytes, read_small};

/// Git's own limit on nested includes.
const INCLUDE_DEPTH: usize = 10;
const MOST_INCLUDES: usize = 64;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    /// `section.key` or `section.subsection.key`, with section and key in lower case.
    pub name: Vec<u8>,
    /// `None` for a key without `=`.
    pub value: Option<Vec<u8>>,
}

impl Entry {
    /// Section, subsection and key.
    pub fn parts(&self) -> (&[u8], Option<&[u8]>, &[u8]) {
        let first = self.name.iter().position(|&byte| byte == b'.').unwrap_or(0);
        let last = self.name.iter().rposition(|&byte| byte == b'.').unwrap_or(0);
        (&self.name[..first], self.name.get(first + 1..last), &self.name[last + 1..])
    }

    /// The value as a path, with `~` replaced.
    pub fn path(&self, home: &Path) -> Option<PathBuf> {
        let path = from_bytes(self.value.as_deref().filter(|value| !value.is_empty())?);
        Some(path.strip_prefix("~").map_or_else(|_| path.clone(), |rest| home.join(rest)))
    }

    /// If this gives a remote's address, the path in it, be it on this machine or another.
    pub fn remote_path(&self, home: &Path) -> Option<PathBuf> {
        let address = self.value.as_deref().filter(|_| self.is_address())?;
        let Some((_, rest)) = split_at(address, b"://") else { return self.path(home) };
        let path = &rest[rest.iter().position(|&byte| byte == b'/')?..];
        Some(from_bytes(&percent_encoding::percent_decode(path).collect::<Vec<_>>()))
    }

    /// As git tells a path from `host:path`.
    pub fn is_local_remote(&self) -> bool {
        let address = self.value.as_deref().unwrap_or_default();
        address.starts_with(b"file://") || split_at(address, b":").is_none_or(|(host, _)| host.contains(&b'/'))
    }

    pub(super) fn is_address(&self) -> bool {
        self.is_among(GIT_URL_KEYS)
    }

    pub(crate) fn is_among(&self, keys: &[&str]) -> bool {
        let (section, subsection, key) = self.parts();
        keys.iter().any(|known| {
            let mut parts = known.split('.').map(str::as_bytes);
            parts.next() == Some(section)
                && parts.next_back().is_some_and(|last| last == b"*" || last == key)
                && parts.next().is_some() == subsection.is_some()
        })
    }

    fn is_include(&self) -> bool {
        matches!(self.parts(), (b"include" | b"includeif", _, b"path"))
    }
}

fn split_at<'a>(text: &'a [u8], mark: &[u8]) -> Option<(&'a [u8], &'a [u8])> {
    let at = text.windows(mark.len()).position(|window| window == mark)?;
    Some((&text[..at], &text[at + mark.len()..]))
}

struct Reader<'a>(&'a [u8]);

impl Reader<'_> {
    /// The next byte, with CRLF and the end of the file read as a newline.
    fn next(&mut self) -> u8 {
        let (byte, rest) = match self.0 {
            [] => return b'\n',
            [b'\r', b'\n', rest @ ..] => (b'\n', rest),
            [byte, rest @ ..] => (*byte, rest),
        };
        self.0 = rest;
        byte
    }

    fn skip_line(&mut self) {
        while self.next() != b'\n' {}
    }

    /// Adds a name's bytes in lower case, and returns the byte after them.
    fn word(&mut self, name: &mut Vec<u8>, dots: bool) -> u8 {
        loop {
            match self.next() {
                byte if byte.is_ascii_alphanumeric() || byte == b'-' || (dots && byte == b'.') => {
                    name.push(byte.to_ascii_lowercase());
                }
                other => return other,
            }
        }
    }

    fn past_blanks(&mut self, mut byte: u8) -> u8 {
        while matches!(byte, b' ' | b'\t') {
            byte = self.next();
        }
        byte
    }

    fn section(&mut self) -> Option<Vec<u8>> {
        let mut name = Vec::new();
        match self.word(&mut name, true) {
            _ if matches!(name[..], [] | [b'.', ..]) => return None,
            b']' => return Some(name),
            blank @ (b' ' | b'\t') if self.past_blanks(blank) == b'"' => name.push(b'.'),
            _ => return None,
        }
        loop {
            let byte = match self.next() {
                b'"' => return (self.next() == b']').then_some(name),
                b'\\' => self.next(),
                byte => byte,
            };
            // Each key repeats its section's name, so a huge one would multiply.
            if byte == b'\n' || name.len() > 1024 {
                return None;
            }
            name.push(byte);
        }
    }

    fn value(&mut self) -> Option<Vec<u8>> {
        let (mut value, mut kept, mut quoted) = (Vec::new(), 0, false);
        loop {
            match self.next() {
                b'\n' if quoted => return None,
                b'\n' => break,
                b';' | b'#' if !quoted => break self.skip_line(),
                blank @ (b' ' | b'\t' | b'\r') if !quoted => {
                    value.extend((!value.is_empty()).then_some(blank));
                    continue;
                }
                b'"' => quoted = !quoted,
                b'\\' => match self.next() {
                    b'\n' => {}
                    b'n' => value.push(b'\n'),
                    b't' => value.push(b'\t'),
                    b'b' => value.push(8),
                    byte @ (b'\\' | b'"') => value.push(byte),
                    _ => return None,
                },
                byte => value.push(byte),
            }
            kept = value.len();
        }
        value.truncate(kept);
        Some(value)
    }
}

/// `None` if git would refuse the text, or might read it another way.
pub fn parse(text: &[u8]) -> Option<Vec<Entry>> {
    Some(parse_with_places(text)?.into_iter().map(|(entry, _)| entry).collect())
}

/// Each entry with its bytes in the text, from its key to the end of its last line.
pub fn parse_with_places(text: &[u8]) -> Option<Vec<(Entry, Range<usize>)>> {
    let mut reader = Reader(text.strip_prefix(b"\xef\xbb\xbf").unwrap_or(text));
    let (mut entries, mut section) = (Vec::new(), None);
    if text.contains(&0) {
        return None;
    }
    while !reader.0.is_empty() {
        let start = text.len() - reader.0.len();
        match reader.next() {
            b'\n' | b' ' | b'\t' | b'\r' => {}
            b'#' | b';' => reader.skip_line(),
            b'[' => section = Some(reader.section()?),
            first if first.is_ascii_alphabetic() => {
                let mut name = [section.as_deref()?, &[b'.', first.to_ascii_lowercase()]].concat();
                let after = reader.word(&mut name, false);
                let value = match reader.past_blanks(after) {
                    b'\n' => None,
                    b'=' => Some(reader.value()?),
                    _ => return None,
                };
                entries.push((Entry { name, value }, start..text.len() - reader.0.len()));
            }
            _ => return None,
        }
    }
    Some(entries)
}

fn quoted(bytes: &[u8]) -> Vec<u8> {
    let escaped = bytes.iter().flat_map(|&byte| match byte {
        b'\n' => vec![b'\\', b'n'],
        b'"' | b'\\' => vec![b'\\', byte],
        _ => vec![byte],
    });
    [b'"'].into_iter().chain(escaped).chain([b'"']).collect()
}

/// An entry without its section.
pub fn write_line(entry: &Entry) -> Vec<u8> {
    let value = entry.value.as_deref().map(|value| [&b" = "[..], &quoted(value)].concat());
    [b"\t", entry.parts().2, &value.unwrap_or_default(), b"\n"].concat()
}

pub fn write(entries: &[Entry]) -> Vec<u8> {
    let (mut text, mut last) = (Vec::new(), None);
    for entry in entries {
        let (section, subsection, _) = entry.parts();
        if last.replace((section, subsection)) != last {
            let subsection = subsection.map(|name| [&b" "[..], &quoted(name)].concat());
            text.extend([b"[", section, &subsection.unwrap_or_default(), b"]\n"].concat());
        }
        text.extend(write_line(entry));
    }
    text
}

pub struct File {
    pub path: PathBuf,
    pub text: Vec<u8>,
    /// Empty if the file is absent; `None` if it can't be understood.
    pub entries: Option<Vec<Entry>>,
}

/// These files and all that they may include, whatever the conditions.
pub fn read_with_includes(files: impl IntoIterator<Item = PathBuf>, home: &Path) -> Vec<File> {
    let mut pending: Vec<_> = files.into_iter().map(|path| (path, 0)).collect();
    let mut read: Vec<File> = Vec::new();
    while let Some((path, depth)) = pending.pop().filter(|_| read.len() < MOST_INCLUDES) {
        let text = read_small(&path).unwrap_or_default();
        let entries = parse(&text);
        let included = entries.iter().flatten().filter(|entry| entry.is_include() && depth < INCLUDE_DEPTH);
        let folder = path.parent().unwrap_or(&path);
        pending.extend(included.filter_map(|entry| Some((folder.join(entry.path(home)?), depth + 1))));
        read.push(File { path, text, entries });
    }
    read
}

/// The values of one key, as paths.
pub fn paths<'a>(files: &'a [File], name: &'a str, home: &'a Path) -> impl Iterator<Item = PathBuf> + 'a {
    let entries = files.iter().flat_map(|file| file.entries.iter().flatten());
    entries.filter(move |entry| entry.name == name.as_bytes()).filter_map(|entry| entry.path(home))
}
