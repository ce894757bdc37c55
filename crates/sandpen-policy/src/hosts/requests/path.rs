//! A URL's path, and patterns for it.
//!
//! Servers disagree on what a path means. So it is read in each way that one might, and is sent on as it came: an allow
//! must fit every reading, and a deny needs only one.

use percent_encoding::percent_decode_str;

use crate::pattern::wildcard;

/// `%2F` parts segments.
const DECODES_FIRST: usize = 1;
/// A proxy decodes, and so does the server behind it.
const DECODES_TWICE: usize = 2;
/// `;name=value` at a segment's end, and on Windows its last dots and spaces.
const DROPS_ENDINGS: usize = 4;
const JOINS_SLASHES: usize = 8;
/// What follows `%3F` or `%23` is no longer path.
const FINDS_QUERY: usize = 16;
const READINGS: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fit {
    No,
    /// On some servers.
    Perhaps,
    Surely,
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Segment {
    text: String,
    /// Its `*` was written as such, and not as `%2A`.
    has_star: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UrlPath {
    text: String,
    /// One if all agree. None if the path could lead anywhere.
    readings: Vec<Vec<Segment>>,
}

impl UrlPath {
    pub fn new(text: &str) -> Self {
        let is_plain = !text.contains(['%', ';', ' ']) && !["//", "./"].iter().any(|odd| text.contains(odd));
        let count = if is_plain && !text.ends_with('.') { 1 } else { READINGS };
        let mut readings: Vec<_> = (0..count).map(|way| read(text, way)).collect::<Option<_>>().unwrap_or_default();
        if readings.windows(2).all(|pair| pair[0] == pair[1]) {
            readings.truncate(1);
        }
        Self { text: text.into(), readings }
    }

    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// False if it has a dot segment, a backslash, a broken escape or the like.
    pub fn is_clear(&self) -> bool {
        !self.readings.is_empty()
    }

    /// Takes this as a pattern: `*` is any text within a segment, and a segment `**` any number of them.
    pub fn fit(&self, path: &Self) -> Fit {
        if self.text == "/**" {
            return Fit::Surely;
        } else if !(self.is_clear() && path.is_clear()) {
            return Fit::Perhaps;
        }
        let count = self.readings.len().max(path.readings.len());
        let pairs = || self.readings.iter().cycle().zip(path.readings.iter().cycle()).take(count);
        if pairs().all(|(pattern, path)| fits(pattern, path, false)) {
            Fit::Surely
        } else if pairs().any(|(pattern, path)| fits(pattern, path, true)) {
            Fit::Perhaps
        } else {
            Fit::No
        }
    }

    /// The pattern for this path with `rest` after it.
    pub(super) fn join(&self, rest: &str) -> Self {
        Self::new(&format!("{}/{rest}", self.text.trim_end_matches('/')))
    }
}

fn decode(text: &str) -> Option<String> {
    let decoded = percent_decode_str(text).decode_utf8().ok()?;
    (!decoded.contains(|c: char| c == '\\' || c.is_control())).then(|| decoded.into())
}

fn read(text: &str, way: usize) -> Option<Vec<Segment>> {
    // A URL parser takes what follows two first slashes for a host.
    let rest = text.strip_prefix('/').filter(|rest| !rest.starts_with('/'))?;
    let is_escape = |after: &str| after.get(..2).is_some_and(|two| two.bytes().all(|digit| digit.is_ascii_hexdigit()));
    if !rest.split('%').skip(1).all(is_escape) {
        return None;
    }
    let mut segments = Vec::new();
    for written in rest.split('/') {
        let mut decoded = decode(written)?;
        if way & DECODES_TWICE != 0 {
            decoded = decode(&decoded)?;
        }
        let splits = way & DECODES_FIRST != 0;
        let end = decoded.find(['?', '#']).filter(|_| way & FINDS_QUERY != 0);
        for part in decoded[..end.unwrap_or(decoded.len())].split(|c| splits && c == '/') {
            let named = part.split(';').next().unwrap_or(part);
            let trimmed = named.trim_end_matches(['.', ' ']);
            if trimmed.is_empty() && named.contains('.') {
                return None;
            }
            let text = if way & DROPS_ENDINGS != 0 { trimmed } else { part };
            segments.push(Segment { text: text.into(), has_star: written.contains('*') });
        }
        if end.is_some() {
            break;
        }
    }
    if way & JOINS_SLASHES != 0 {
        segments.retain(|segment| !segment.text.is_empty());
    }
    segments.pop_if(|last| last.text.is_empty());
    Some(segments)
}

/// Goes back only to the latest `**`, so it is never worse than quadratic.
fn fits(pattern: &[Segment], path: &[Segment], fold_case: bool) -> bool {
    let is_any_depth = |segment: &Segment| segment.has_star && segment.text == "**";
    let fits_one = |ours: &Segment, theirs: &Segment| match ours.has_star {
        true => !theirs.text.is_empty() && wildcard(ours.text.as_bytes(), theirs.text.as_bytes(), fold_case),
        false => ours.text == theirs.text || fold_case && ours.text.to_uppercase() == theirs.text.to_uppercase(),
    };
    let (mut ours, mut theirs, mut retry) = (0, 0, None);
    while theirs < path.len() {
        match (pattern.get(ours), retry) {
            (Some(segment), _) if is_any_depth(segment) => (ours, retry) = (ours + 1, Some((ours + 1, theirs))),
            (Some(segment), _) if fits_one(segment, &path[theirs]) => (ours, theirs) = (ours + 1, theirs + 1),
            (_, Some((after, from))) => (ours, theirs, retry) = (after, from + 1, Some((after, from + 1))),
            (_, None) => return false,
        }
    }
    pattern[ours..].iter().all(is_any_depth)
}
