//! Hostile text, made safe to show.

/// Escapes whatever could steer a terminal, start a new line or reorder the text around it.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        if c.is_control() || matches!(c, '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
            shown.extend(c.escape_default());
        } else {
            shown.push(c);
        }
    }
    shown
}

/// Whether this takes up no room on a screen, as what a copy from a web page or a chat brings along.
pub(crate) fn is_invisible(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{ad}' | '\u{34f}' | '\u{61c}' | '\u{180e}' | '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}')
        || matches!(c, '\u{2060}'..='\u{206f}' | '\u{2800}' | '\u{3164}' | '\u{fe00}'..='\u{fe0f}' | '\u{feff}')
}

/// Arguments as one line that a shell reads back as the same arguments.
pub fn shell_words(words: &[String]) -> String {
    let quoted = words.iter().map(|word| {
        let plain = |c: char| c.is_alphanumeric() || "-_./:=,@+".contains(c);
        if !word.is_empty() && word.chars().all(plain) {
            word.clone()
        } else if printable(word) == *word {
            format!("'{}'", word.replace('\'', r"'\''"))
        } else {
            format!("$'{}'", word.as_bytes().escape_ascii())
        }
    });
    quoted.collect::<Vec<_>>().join(" ")
}

/// A number of bytes for people. It uses no logarithm, which would make every start load the maths library.
pub fn size(bytes: u64) -> String {
    let (unit, shift) = if bytes >= 1 << 30 { ("GiB", 30) } else { ("MiB", 20) };
    let tenths = (u128::from(bytes) * 10) >> shift;
    format!("{}.{} {unit}", tenths / 10, tenths % 10)
}

/// The path with its accents composed and decomposed, where that differs: editors and file systems disagree on it.
pub fn other_spellings(path: &std::path::Path) -> Vec<std::path::PathBuf> {
    let Some(text) = path.to_str().filter(|text| !text.is_ascii()) else { return Vec::new() };
    let composed = icu_normalizer::ComposingNormalizerBorrowed::new_nfc().normalize(text);
    let decomposed = icu_normalizer::DecomposingNormalizerBorrowed::new_nfd().normalize(text);
    [composed, decomposed].into_iter().filter(|other| other != text).map(|other| other.into_owned().into()).collect()
}

/// The candidate that `word` most likely meant.
pub fn closest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = word.to_lowercase();
    let scored = candidates.into_iter().map(|candidate| (strsim::jaro(&word, candidate), candidate));
    scored.filter(|(score, _)| *score > 0.7).max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, candidate)| candidate)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hostile_names_stay_text() {
        assert_eq!(printable("a\x1b[2J\nb é"), r"a\u{1b}[2J\nb é");
        let words = ["--write", "/a b/$(x)'", "/c\nd"].map(String::from);
        assert_eq!(shell_words(&words), r"--write '/a b/$(x)'\''' $'/c\nd'");
    }
}
