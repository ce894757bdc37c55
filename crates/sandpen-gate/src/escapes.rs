//! Decodes the backslash escapes of `$'…'`, `printf` and `echo -e`.

pub(crate) fn decode(mut text: &str) -> String {
    let mut decoded = String::new();
    while let Some((before, after)) = text.split_once('\\') {
        decoded += before;
        let (character, length) = escape(after).unwrap_or(('\\', 0));
        decoded.push(character);
        text = &after[length..];
    }
    decoded + text
}

/// The character that the text after a backslash stands for, and how many bytes spell it.
fn escape(text: &str) -> Option<(char, usize)> {
    let number = |skip: usize, most: usize, radix: u32| {
        let digits = text[skip..].chars().take(most).take_while(|c| c.is_digit(radix)).count();
        let code = u32::from_str_radix(&text[skip..skip + digits], radix).ok()?;
        Some((char::from_u32(code)?, skip + digits))
    };
    match text.chars().next()? {
        'n' => Some(('\n', 1)),
        't' => Some(('\t', 1)),
        'r' => Some(('\r', 1)),
        quoted @ ('\\' | '\'' | '"') => Some((quoted, 1)),
        'x' => number(1, 2, 16),
        'u' => number(1, 4, 16),
        'U' => number(1, 8, 16),
        _ => number(0, 3, 8),
    }
}
