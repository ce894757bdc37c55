//! Removes secrets from text that leaves the gate.

use std::ops::Range;

use sandpen_policy::secrecy::{names_the_secret_itself, starts_like_a_token};

const MARK: &str = "[secret]";
/// Removing a value such as `1` or `on` would blot out the command.
const SHORTEST_SECRET: usize = 4;

pub(crate) struct Redactor {
    spellings: Vec<String>,
}

/// What is removed by its looks holds no shell syntax, so that no command can hide from the judge in it.
fn is_token(character: char) -> bool {
    character.is_ascii_alphanumeric() || "_-+.%".contains(character)
}

impl Redactor {
    pub fn new(secrets: impl IntoIterator<Item = String>) -> Self {
        let mut spellings = Vec::new();
        for secret in secrets {
            let secret = secret.trim();
            if secret.len() >= SHORTEST_SECRET {
                let escaped = |special: fn(char) -> bool| {
                    secret.chars().flat_map(|c| special(c).then_some('\\').into_iter().chain([c])).collect()
                };
                spellings.extend([
                    secret.to_owned(),
                    secret.replace('\'', r"'\''"),
                    secret.replace('\'', r#"'"'"'"#),
                    escaped(|c| "\"\\$`".contains(c)),
                    escaped(|c| " \"'\\$`!&|;<>()*?[]{}#".contains(c)),
                ]);
            }
        }
        spellings.sort();
        spellings.dedup();
        Self { spellings }
    }

    pub fn redact(&self, text: &str) -> String {
        let known = self.spellings.iter().flat_map(|secret| text.match_indices(secret.as_str()));
        let mut ranges: Vec<_> = known.map(|(start, secret)| start..start + secret.len()).collect();
        ranges.extend(likely_secrets(text));
        ranges.sort_by_key(|range| range.start);
        let (mut redacted, mut end) = (String::new(), 0);
        for range in ranges {
            if range.start >= end {
                redacted = redacted + &text[end..range.start] + MARK;
            }
            end = end.max(range.end);
        }
        redacted + &text[end..]
    }
}

/// Tokens with a vendor's prefix, values after a telling name, passwords in URLs, and the lines of a private key.
fn likely_secrets(text: &str) -> Vec<Range<usize>> {
    let mut ranges = Vec::new();
    let (mut end, mut previous, mut in_key) = (0, "", false);
    while let Some(gap) = text[end..].find(is_token) {
        let (before, start) = (&text[end..end + gap], end + gap);
        let length =
            |also: &str| text[start..].find(|c| !is_token(c) && !also.contains(c)).unwrap_or(text.len() - start);
        let token = &text[start..start + length("")];
        let joint = before.trim_matches(['"', '\'', '\\', ' ']);
        let is_named = match joint {
            "=" | ":" => !before.ends_with(' ') || joint == ":" || before.starts_with(' '),
            "" => previous.starts_with("--") || matches!(previous, "Bearer" | "bearer" | "Basic"),
            _ => false,
        } && names_the_secret_itself(previous)
            && !matches!(token, "Bearer" | "bearer" | "Basic")
            && !token.starts_with('-');
        let is_key_line = in_key && matches!(before, "\n" | "\r\n" | "\n/" | "\r\n/") && !token.starts_with('-');
        in_key = is_key_line || (previous == "PRIVATE" && token == "KEY-----");
        let is_password = before == ":" && text[start + token.len()..].starts_with('@');
        let is_prefixed = token.len() >= 16 && starts_like_a_token(token);
        let punctuation = if before.ends_with(['"', '\'']) { "/=!@#^*,:?~" } else { "/=" };
        end = start + if is_named || is_key_line { length(punctuation) } else { token.len() };
        if is_named || is_key_line || is_password || is_prefixed {
            ranges.push(start..end);
        }
        previous = token;
    }
    ranges
}
