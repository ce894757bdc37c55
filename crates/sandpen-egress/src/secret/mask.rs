//! Overwrites secrets in a stream of bytes. Lengths never change, so no framing breaks.

use std::sync::Arc;

use base64::Engine;
use base64::prelude::{BASE64_STANDARD_NO_PAD, BASE64_URL_SAFE_NO_PAD};
use memchr::memmem::Finder;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

const URL_ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

#[derive(Clone)]
struct Mask {
    finder: Finder<'static>,
    cover: Vec<u8>,
}

/// Each form in which a server is likely to quote a value, with what covers it.
#[derive(Clone, Default)]
pub(crate) struct Masks(Vec<Mask>);

impl Masks {
    pub fn add(&mut self, value: &str, stand_in: &str) {
        let cover = if stand_in.len() == value.len() { stand_in.to_owned() } else { "*".repeat(value.len()) };
        for (form, mut cover) in forms(value).into_iter().zip(forms(&cover)) {
            cover.resize(form.len(), b'*');
            if !form.is_empty() && self.0.iter().all(|mask| mask.finder.needle() != form) {
                self.0.push(Mask { finder: Finder::new(&form).into_owned(), cover });
            }
        }
        // Where one value holds another, the longer must go first, or its rest would show.
        self.0.sort_by_key(|mask| std::cmp::Reverse(mask.cover.len()));
    }

    pub fn apply(&self, bytes: &mut [u8]) {
        for mask in &self.0 {
            let mut from = 0;
            while let Some(found) = mask.finder.find(&bytes[from..]) {
                from += found + mask.cover.len();
                bytes[from - mask.cover.len()..from].copy_from_slice(&mask.cover);
            }
        }
    }

    /// For header names, which arrive in lower case.
    pub fn occur_in_any_case(&self, bytes: &[u8]) -> bool {
        let mut needles = self.0.iter().map(|mask| mask.finder.needle());
        needles.any(|needle| bytes.windows(needle.len()).any(|part| part.eq_ignore_ascii_case(needle)))
    }

    /// The length of the longest end of `bytes` that could be the start of a value.
    fn open_end(&self, bytes: &[u8]) -> usize {
        let open_end = |needle: &[u8]| {
            let tail = &bytes[bytes.len().saturating_sub(needle.len() - 1)..];
            let start = memchr::memchr_iter(needle[0], tail).find(|start| needle.starts_with(&tail[*start..]));
            start.map_or(0, |start| tail.len() - start)
        };
        self.0.iter().map(|mask| open_end(mask.finder.needle())).max().unwrap_or(0)
    }
}

/// As it is, escaped for URLs and JSON, and in base64 at each of the three alignments.
fn forms(value: &str) -> Vec<Vec<u8>> {
    let json = value.replace('\\', "\\\\").replace('"', "\\\"");
    let escaped = [utf8_percent_encode(value, URL_ESCAPED).to_string(), json.replace('/', "\\/"), json];
    let mut forms = vec![value.as_bytes().to_vec()];
    forms.extend(escaped.map(String::into_bytes));
    for engine in [BASE64_STANDARD_NO_PAD, BASE64_URL_SAFE_NO_PAD] {
        for offset in 0..3 {
            let shifted = [&[0, 0][..offset], value.as_bytes()].concat();
            // Only the characters that owe nothing to the bytes around the value.
            let own = (offset * 8).div_ceil(6)..shifted.len() * 8 / 6;
            forms.push(engine.encode(&shifted).as_bytes()[own].to_vec());
        }
    }
    // A Basic login to its last bit, since Git LFS servers hand it back to be used again.
    for offset in 0..3 {
        let login = [&[0, 0][..offset], b":", value.as_bytes()].concat();
        forms.push(BASE64_STANDARD_NO_PAD.encode(login).as_bytes()[(offset * 8).div_ceil(6)..].to_vec());
    }
    forms
}

/// Masks a stream piece by piece. It holds back only what may be the start of a value, so events flow at once.
pub(super) struct Masker {
    masks: Arc<Masks>,
    held: Vec<u8>,
}

impl Masker {
    pub fn new(masks: Arc<Masks>) -> Self {
        Self { masks, held: Vec::new() }
    }

    pub fn push(&mut self, piece: &[u8]) -> Vec<u8> {
        let mut bytes = std::mem::take(&mut self.held);
        bytes.extend_from_slice(piece);
        self.masks.apply(&mut bytes);
        self.held = bytes.split_off(bytes.len() - self.masks.open_end(&bytes));
        bytes
    }

    pub fn is_empty(&self) -> bool {
        self.held.is_empty()
    }

    pub fn finish(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.held)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const VALUE: &str = "made/up+made/up?value";

    fn masker() -> Masker {
        let mut masks = Masks::default();
        masks.add(VALUE, "sandpen0123456789abcd");
        Masker::new(Arc::new(masks))
    }

    #[test]
    fn a_value_is_masked_wherever_the_stream_is_cut() {
        let text = format!("made/up+{VALUE}, {VALUE} made");
        for size in 1..=text.len() {
            let mut masker = masker();
            let mut seen: Vec<u8> = text.as_bytes().chunks(size).flat_map(|piece| masker.push(piece)).collect();
            seen.extend(masker.finish());
            assert_eq!(seen, text.replace(VALUE, "sandpen0123456789abcd").as_bytes());
        }
    }

    #[test]
    fn a_finished_event_is_not_held_back() {
        assert_eq!(masker().push(b"data: made\n\n"), b"data: made\n\n");
    }

    #[test]
    fn escaped_and_encoded_forms_are_masked_too() {
        for user in ["", "a", "ab", "abc"] {
            let mut masker = masker();
            let encoded = BASE64_STANDARD_NO_PAD.encode(format!("{user}:{VALUE}!!!"));
            let masked = [masker.push(encoded.as_bytes()), masker.finish()].concat();
            assert!(String::from_utf8_lossy(&BASE64_STANDARD_NO_PAD.decode(masked).unwrap()).contains("andpen012"));
        }
        for quoted in ["made%2Fup%2Bmade%2Fup%3Fvalue\n", "made\\/up+made\\/up?value\n"] {
            assert!(masker().push(quoted.as_bytes()).starts_with(b"sandpen"));
        }
    }
}
