//! Tools' settings files without their tokens. Each is parsed as its tool parses it, and written anew.

mod code;
mod filter;
mod lines;
pub mod npm;
pub mod pip;
mod properties;
mod toml;
mod xml;
mod yaml;

use std::path::Path;

use self::filter::Filter;
pub(crate) use self::filter::is_suspect_comment;
use crate::catalog::FORMATS;
use crate::pattern::wildcard;

/// Deeper than any settings go, and shallow enough for the stack.
const DEPTH_LIMIT: usize = 64;

/// What a parser returns. Its error never quotes the file, which may hold a token.
type Parsed<T> = Result<T, String>;

/// One of the catalog's `formats`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Format(&'static str);

pub(crate) struct Cleaned {
    /// `None` if the file may be shown as it is.
    pub content: Option<Vec<u8>>,
    /// Settings with harmless names that went for what their values look like.
    pub doubted: Vec<String>,
    /// The settings that are shown and may name a place, each by its last key.
    pub settings: Vec<(String, String)>,
}

impl Cleaned {
    pub fn to(content: Option<Vec<u8>>) -> Self {
        Self { content, doubted: Vec::new(), settings: Vec::new() }
    }
}

impl Format {
    /// By a file's path, or by the variable that names the file.
    pub fn of(name: &Path) -> Option<Self> {
        let last = name.file_name()?.as_encoded_bytes();
        let fits = |end: &&str| name.ends_with(end) || wildcard(end.as_bytes(), last, false);
        FORMATS.iter().find(|(_, ends)| ends.iter().any(fits)).map(|(format, _)| Self(format))
    }

    /// For a file of no known format, whose lines are judged as if they were variables.
    pub const UNKNOWN: Self = Self("variables");

    pub fn is(self, name: &str) -> bool {
        self.0 == name
    }

    pub fn clean(self, bytes: &[u8]) -> Parsed<Cleaned> {
        let (encoding, text) = Encoding::decode(bytes)?;
        let mut filter = Filter::default();
        let mut clean = self.rewrite(&text, &mut filter)?;
        // A token may also stand further up, under a harmless name that a secret one refers to.
        if filter.has_learnt() {
            filter.places.clear();
            clean = self.rewrite(&text, &mut filter)?;
        }
        Ok(Cleaned {
            content: filter.changed.then(|| encoding.encode(&clean)),
            doubted: filter.doubted,
            settings: filter.places,
        })
    }

    fn rewrite(self, text: &str, filter: &mut Filter) -> Parsed<String> {
        match self.0 {
            "npm" => Ok(npm::rewrite(text, filter)),
            "pip" => pip::rewrite(text, filter),
            "properties" => properties::rewrite(text, filter),
            "toml" => toml::rewrite(text, filter),
            "xml" => xml::rewrite(text, filter),
            "yaml" => yaml::rewrite(text, filter),
            "conda" => {
                filter.has_channels = true;
                yaml::rewrite(text, filter)
            }
            "python" => code::rewrite(text, code::Language::Python, filter),
            "r" => code::rewrite(text, code::Language::R, filter),
            "variables" => Ok(lines::variables(text, filter)),
            "make" => Ok(lines::make(text, filter)),
            "yarn" => Ok(lines::yarn(text, filter)),
            "words" => Ok(lines::words(text, filter)),
            other => Err(format!("the format `{other}` is unknown")),
        }
    }
}

/// A file is written as it was saved: its tool may know only that way, and XML names it in its first line.
enum Encoding {
    Utf8,
    /// Or any other with one byte a character: the bytes come out as they went in.
    Latin1,
    Utf16 {
        big_endian: bool,
    },
}

impl Encoding {
    fn decode(bytes: &[u8]) -> Parsed<(Self, String)> {
        let (encoding, text) = match bytes {
            [first @ 0xff, 0xfe, rest @ ..] | [first @ 0xfe, 0xff, rest @ ..] => {
                let big_endian = *first == 0xfe;
                let unit = if big_endian { u16::from_be_bytes } else { u16::from_le_bytes };
                let units: Vec<_> = rest.as_chunks().0.iter().copied().map(unit).collect();
                (Self::Utf16 { big_endian }, String::from_utf16(&units).map_err(|_| "it is not valid UTF-16")?)
            }
            [0xef, 0xbb, 0xbf, rest @ ..] | rest => match str::from_utf8(rest) {
                Ok(text) => (Self::Utf8, text.to_owned()),
                Err(_) => (Self::Latin1, rest.iter().copied().map(char::from).collect()),
            },
        };
        if text.contains('\0') {
            return Err("it is not text".into());
        }
        Ok((encoding, text.replace("\r\n", "\n").replace('\r', "\n")))
    }

    fn encode(&self, text: &str) -> Vec<u8> {
        match self {
            Self::Utf8 => text.into(),
            Self::Latin1 => text.chars().map(|c| u8::try_from(c).unwrap_or(b'?')).collect(),
            Self::Utf16 { big_endian } => {
                let bytes = if *big_endian { u16::to_be_bytes } else { u16::to_le_bytes };
                [0xfeff].into_iter().chain(text.encode_utf16()).flat_map(bytes).collect()
            }
        }
    }
}

fn invalid(format: &str, text: &str, offset: usize) -> String {
    let line = text.bytes().take(offset).filter(|&byte| byte == b'\n').count() + 1;
    format!("line {line} is not valid {format}")
}

#[cfg(test)]
mod tests;
