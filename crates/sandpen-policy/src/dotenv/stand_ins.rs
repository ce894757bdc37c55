//! From a `.env` file's real text to the one that commands see, and back.

use std::borrow::Cow;
use std::collections::{BTreeSet, HashMap, HashSet};
use std::io;
use std::ops::Range;
use std::path::Path;

use memchr::memmem;

use super::notes::{Note, Notes};
use super::secrets::{merged, secrets};
use super::syntax::{ascii, assignments};
use crate::catalog::{DOTENV_TEMPLATES, DOTENV_TOKEN_PREFIXES, TOKEN_PREFIXES};
use crate::files::digest;
use crate::secrecy::key_prefix;

const MARK: &str = "sandpen";
/// The digits after the mark by which a stand-in is known.
const ID: usize = 16;
/// A secret of this length is not in its file a second time by chance.
const UNMISTAKABLE: Range<usize> = 12..4096;
/// Looking for each in the whole text must not take long.
const MOST_SOUGHT: usize = 500;
/// PowerShell writes this encoding.
const UTF_16: &[u8] = b"\xff\xfe";

/// Without it, a stand-in tells nothing of its value.
pub type Key = [u8; 32];

pub struct StandIns {
    key: Key,
    /// The variables that the policy makes secrets.
    named: BTreeSet<String>,
    /// Each stand-in and its value, by its id.
    known: HashMap<Vec<u8>, (String, Vec<u8>)>,
    pub notes: Notes,
}

/// Where the ids are.
fn ids(text: &[u8]) -> impl Iterator<Item = Range<usize>> {
    let ids = memmem::find_iter(text, MARK).map(|at| at + MARK.len()..at + MARK.len() + ID);
    ids.filter(|id| text.get(id.clone()).is_some_and(|id| id.iter().all(u8::is_ascii_hexdigit)))
}

pub fn has_stand_in(text: &[u8]) -> bool {
    ids(&narrow(text)).next().is_some()
}

/// Apps check how a key begins.
fn prefix_of(value: &[u8]) -> &'static str {
    let value = String::from_utf8_lossy(value);
    let others = TOKEN_PREFIXES.iter().chain(DOTENV_TOKEN_PREFIXES).chain(&["base64:"]).copied();
    let other = || others.filter(|prefix| prefix.ends_with(['_', '-', '.', ':'])).find(|it| value.starts_with(it));
    key_prefix(&value).or_else(other).unwrap_or_default()
}

fn is_stand_in(value: &[u8]) -> bool {
    let digits = value[prefix_of(value).len()..].strip_prefix(MARK.as_bytes());
    digits.is_some_and(|it| it.len() >= ID && it.iter().all(|byte| byte.is_ascii_hexdigit() || *byte == b'='))
}

/// Also if it is damaged, or one byte more would bring every value into sight.
fn from_utf_16(text: &[u8]) -> Option<String> {
    let units: Vec<_> = text.strip_prefix(UTF_16)?.as_chunks().0.iter().copied().map(u16::from_le_bytes).collect();
    Some(String::from_utf16_lossy(&units))
}

fn narrow(text: &[u8]) -> Cow<'_, [u8]> {
    from_utf_16(text).map_or(text.into(), |text| text.into_bytes().into())
}

fn encoded_like(model: &[u8], text: Vec<u8>) -> Vec<u8> {
    let wide = || String::from_utf8_lossy(&text).encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>();
    if model.starts_with(UTF_16) { [UTF_16, &wide()].concat() } else { text }
}

/// Gives the new text, and where the new parts are in it. One that overlaps the last is left out.
fn spliced(text: &[u8], parts: Vec<(Range<usize>, Vec<u8>)>) -> (Vec<u8>, Vec<Range<usize>>) {
    let (mut new, mut places, mut copied) = (Vec::new(), Vec::new(), 0);
    for (place, part) in parts {
        let Some(between) = text.get(copied..place.start) else { continue };
        new.extend(between);
        places.push(new.len()..new.len() + part.len());
        new.extend(part);
        copied = place.end;
    }
    new.extend(&text[copied..]);
    (new, places)
}

/// Also those that overlap, so that no text before a secret leaves its end showing.
fn places_of(value: &[u8], text: &[u8]) -> Vec<Range<usize>> {
    let next = |from: usize| Some(from + memmem::find(text.get(from..)?, value)?);
    std::iter::successors(next(0), |at| next(at + 1)).map(|at| at..at + value.len()).collect()
}

fn set_in(path: &Path, value: &[u8]) -> String {
    digest(&[path.as_os_str().as_encoded_bytes(), b"\0", value].concat())
}

/// The values in the templates beside a file, which anyone can read.
fn published(path: &Path) -> HashSet<Vec<u8>> {
    let own = path.file_name().unwrap_or_default().to_string_lossy();
    let stems = BTreeSet::from([".env", &own]);
    let names = DOTENV_TEMPLATES.iter().flat_map(|word| stems.iter().map(move |stem| format!("{stem}.{word}")));
    let values = |text: Vec<u8>| secrets(&ascii(&text)).into_iter().map(move |place| text[place].to_vec());
    names.filter_map(|name| super::read_own(&path.with_file_name(name))).flat_map(values).collect()
}

impl StandIns {
    pub fn new(key: Key, named: BTreeSet<String>, notes: Notes) -> Self {
        Self { key, named, known: HashMap::new(), notes }
    }

    /// Digits that no command can work out.
    pub fn digits_for(&self, seed: &[u8]) -> String {
        digest(&[&self.key[..], digest(&[&self.key, seed].concat()).as_bytes()].concat())
    }

    /// It is as long as the value, unless that is short: apps check a key's length too.
    pub fn stand_in(&mut self, value: &[u8]) -> String {
        let (prefix, seed) = (prefix_of(value), self.digits_for(value));
        let padding = value.iter().rev().take(2).take_while(|&&byte| byte == b'=' && value.len() >= 32).count();
        let count = value.len().saturating_sub(prefix.len() + MARK.len() + padding).max(ID);
        let blocks = (0..).flat_map(|index| digest(format!("{seed}{index}").as_bytes()).into_bytes());
        let digits: String = blocks.take(count).map(char::from).collect();
        let stand_in = format!("{prefix}{MARK}{digits}{}", "=".repeat(padding));
        self.known.insert(digits[..ID].into(), (stand_in.clone(), value.into()));
        stand_in
    }

    fn named_values(&self, text: &str) -> Vec<(String, Range<usize>)> {
        let all = if self.named.is_empty() { Vec::new() } else { assignments(text) };
        let set = all.into_iter().filter(|it| !it.is_comment && !it.value.is_empty());
        set.map(|it| (text[it.name].to_owned(), it.value)).filter(|(name, _)| self.named.contains(name)).collect()
    }

    fn hidden(&self, path: &Path, real: &[u8]) -> Vec<Range<usize>> {
        let text = ascii(real);
        let mut places = secrets(&text);
        let published = if places.is_empty() { HashSet::new() } else { published(path) };
        places.retain(|place| !published.contains(&real[place.clone()]));
        places.extend(self.named_values(&text).into_iter().map(|(_, place)| place));
        places.retain(|place| !is_stand_in(&real[place.clone()]) && !self.is_set(path, &real[place.clone()]));
        let long = places.iter().map(|place| &real[place.clone()]).filter(|value| UNMISTAKABLE.contains(&value.len()));
        let sought: HashSet<_> = long.take(MOST_SOUGHT).chain(self.notes.strayed.iter().map(Vec::as_slice)).collect();
        places.extend(sought.into_iter().flat_map(|value| places_of(value, real)));
        merged(places)
    }

    /// Whether a command has set this value in this file.
    pub fn is_set(&self, path: &Path, value: &[u8]) -> bool {
        !self.notes.set.is_empty() && self.notes.set.contains(&set_in(path, value))
    }

    /// `None` if nothing in it is to be hidden.
    pub fn shown(&mut self, path: &Path, real: &[u8]) -> Option<Vec<u8>> {
        let text = narrow(real);
        let places = Some(self.hidden(path, &text)).filter(|places| !places.is_empty())?;
        let parts = places.into_iter().map(|place| (place.clone(), self.stand_in(&text[place]).into())).collect();
        Some(encoded_like(real, spliced(&text, parts).0))
    }

    /// The last value of a variable that the policy makes a secret, as it is written.
    pub fn value_of(&self, name: &str, real: &[u8]) -> Option<Vec<u8>> {
        let real = narrow(real);
        let (_, place) = self.named_values(&ascii(&real)).into_iter().rfind(|(found, _)| found == name)?;
        Some(real[place].into())
    }

    /// To be called when a file's stand-ins are shown. Whatever has read them may write them back, even from outside.
    pub fn keep_values(&mut self, path: &Path, real: &[u8]) -> io::Result<()> {
        let real = narrow(real);
        let values = self.hidden(path, &real).into_iter().map(|place| &real[place]);
        self.notes.add(values.flat_map(|value| [Note::Removed(value.into()), Note::Had(set_in(path, value))]))
    }

    fn recall(&mut self, written: &[u8]) {
        self.notes.catch_up();
        if has_stand_in(written) {
            self.notes.removed.clone().iter().for_each(|value| _ = self.stand_in(value));
        }
    }

    /// Where each known stand-in is, with its value.
    fn values_for(&self, text: &[u8]) -> Vec<(Range<usize>, Vec<u8>)> {
        let whole = |id: Range<usize>| {
            let (stand_in, value) = self.known.get(&text[id.clone()])?;
            let start = id.start.checked_sub(MARK.len() + prefix_of(value).len())?;
            text[start..].starts_with(stand_in.as_bytes()).then(|| (start..start + stand_in.len(), value.clone()))
        };
        ids(text).filter_map(whole).collect()
    }

    /// For a file that is shown whole, and so must not get another's values.
    pub fn with_own_values(&mut self, path: &Path, written: &[u8]) -> Vec<u8> {
        self.recall(written);
        let text = narrow(written);
        let mut values = self.values_for(&text);
        values.retain(|(_, value)| self.notes.had.contains(&set_in(path, value)));
        encoded_like(written, spliced(&text, values).0)
    }

    /// The real text for what a command has written in place of `shown`. It fails if a value would then come into
    /// sight, and the note that prevents this can't be stored.
    pub fn real(&mut self, path: &Path, shown: &[u8], written: &[u8]) -> io::Result<Vec<u8>> {
        self.recall(written);
        let text = self.without_unknown(&narrow(shown), &narrow(written));
        let (real, placed) = spliced(&text, self.values_for(&text));
        // What is read as another encoding would not be found again.
        if real.starts_with(UTF_16) && !placed.is_empty() {
            return Err(io::ErrorKind::InvalidData.into());
        }
        let plain = ascii(&real);
        let (found, placed): (HashSet<_>, HashSet<_>) =
            (secrets(&plain).into_iter().collect(), placed.into_iter().collect());
        self.notes.add(placed.difference(&found).map(|place| Note::Strayed(real[place.clone()].into())))?;
        let all = found.into_iter().chain(self.named_values(&plain).into_iter().map(|(_, place)| place));
        // Without this note, they are only hidden too.
        let _ = self.notes.add(all.filter(|it| !placed.contains(it)).map(|it| Note::Set(set_in(path, &real[it]))));
        Ok(encoded_like(written, real))
    }

    /// A variable keeps the value that it has, rather than get a stand-in whose own value is no longer known.
    fn without_unknown(&self, shown: &[u8], written: &[u8]) -> Vec<u8> {
        let is_unknown = |value: &[u8]| ids(value).any(|id| !self.known.contains_key(&value[id]));
        let set = |text| assignments(&ascii(text)).into_iter().filter(|it| !it.is_comment);
        let old: HashMap<_, _> = set(shown).map(|it| (&shown[it.name], &shown[it.value])).collect();
        let stale = set(written).filter(|it| is_unknown(&written[it.value.clone()]));
        spliced(written, stale.filter_map(|it| Some((it.value, old.get(&written[it.name])?.to_vec()))).collect()).0
    }
}
