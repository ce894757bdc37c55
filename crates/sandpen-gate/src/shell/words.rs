//! Reads one word: its quotes, escapes, variables and substitutions.

use super::{Part, Scanner, TooDeep, Word, assignment, name_length};
use crate::escapes;

const ENDS_A_WORD: [char; 9] = [' ', '\t', '\n', ';', '&', '|', '<', '>', ')'];

/// How far to look for the `))` that tells arithmetic from two subshells. Longer ones are read as commands.
const LONGEST_ARITHMETIC: usize = 512;

fn push_quoted(word: &mut Word, text: &str) {
    match word.last_mut() {
        Some(Part::Quoted(last)) => *last += text,
        _ => word.push(Part::Quoted(text.into())),
    }
}

fn push_bare(word: &mut Word, text: &str) {
    match word.last_mut() {
        Some(Part::Bare(last)) => *last += text,
        _ => word.push(Part::Bare(text.into())),
    }
}

impl Scanner<'_> {
    pub(super) fn at_process_substitution(&self) -> bool {
        self.rest.starts_with("<(") || self.rest.starts_with(">(")
    }

    pub(super) fn at_word_end(&self) -> bool {
        let at_operator = self.rest.starts_with(ENDS_A_WORD) || self.rest.starts_with('(');
        self.rest.is_empty() || self.at_crlf() || (at_operator && !self.at_process_substitution())
    }

    pub(super) fn word(&mut self) -> Result<Word, TooDeep> {
        let mut word = Word::new();
        loop {
            let opens_a_list = self.rest.starts_with('(')
                && matches!(word.last(), Some(Part::Bare(text))
                    if text.ends_with(['@', '!', '?', '+', '*']) || assignment(text).is_some_and(|(_, value)| value.is_empty()));
            if opens_a_list {
                word.push(self.nested(Self::list)?);
            } else if self.at_word_end() {
                return Ok(word);
            } else if self.eat("<(") {
                word.push(Part::ReadFrom(self.nested(|scanner| scanner.script(true))?));
            } else if self.eat(">(") {
                word.push(Part::WriteTo(self.nested(|scanner| scanner.script(true))?));
            } else {
                self.unquoted_piece(&mut word, false)?;
            }
        }
    }

    fn list(&mut self) -> Result<Part, TooDeep> {
        self.take_char();
        let mut elements = Vec::new();
        loop {
            self.skip_blanks();
            if self.eat("\n") || self.eat("|") {
                continue;
            }
            if self.at_word_end() {
                self.close(")");
                return Ok(Part::List(elements));
            }
            elements.push(self.word()?);
        }
    }

    /// Takes at least one character. Within double quotes, as in `"${a:-it's}"`, a single quote is plain text.
    fn unquoted_piece(&mut self, word: &mut Word, in_quotes: bool) -> Result<(), TooDeep> {
        if self.eat("\\\n") {
        } else if self.eat("\\") {
            push_quoted(word, self.take_char());
        } else if !in_quotes && self.eat("'") {
            push_quoted(word, self.take_until(|c| c == '\''));
            self.close("'");
        } else if !in_quotes && self.eat("$'") {
            push_quoted(word, &escapes::decode(self.take_escaped_until(b'\'')));
            self.close("'");
        } else if self.eat("\"") || (!in_quotes && self.eat("$\"")) {
            push_quoted(word, "");
            self.expandable_text(word, Some('"'))?;
            self.close("\"");
        } else if !self.expansion(word, !in_quotes)? {
            push_bare(word, self.take_char());
            push_bare(word, self.take_until(|c| !c.is_alphanumeric()));
        }
        Ok(())
    }

    fn take_escaped_until(&mut self, closer: u8) -> &str {
        let mut escaped = false;
        let length = self.rest.bytes().position(|byte| {
            let closes = !escaped && byte == closer;
            escaped = !escaped && byte == b'\\';
            closes
        });
        self.take(length.unwrap_or(self.rest.len()))
    }

    /// The inside of double quotes or, with no closer, a here-document.
    pub(super) fn expandable_text(&mut self, word: &mut Word, closer: Option<char>) -> Result<(), TooDeep> {
        let special = |c| matches!(c, '\\' | '$' | '`') || Some(c) == closer;
        while self.rest.starts_with(|c| Some(c) != closer) {
            if self.eat("\\\n") || self.expansion(word, false)? {
                continue;
            }
            if let Some(escaped) = self.rest.strip_prefix('\\').filter(|rest| rest.starts_with(special)) {
                self.rest = escaped;
            }
            push_quoted(word, self.take_char());
            push_quoted(word, self.take_until(special));
        }
        Ok(())
    }

    fn expansion(&mut self, word: &mut Word, split: bool) -> Result<bool, TooDeep> {
        let part = if self.eat("`") {
            let escaped = self.take_escaped_until(b'`');
            let pieces: Vec<_> = escaped.split("\\\\").map(|s| s.replace("\\`", "`").replace("\\$", "$")).collect();
            self.close("`");
            let script = self.nested(|scanner| scanner.aside(&pieces.join("\\"), |inner| inner.script(false)))?;
            Part::Output { script, split }
        } else if !self.eat("$") {
            return Ok(false);
        } else if self.at_arithmetic() {
            self.arithmetic()?
        } else if self.eat("(") {
            Part::Output { script: self.nested(|scanner| scanner.script(true))?, split }
        } else if self.eat("{") {
            self.nested(|scanner| scanner.braced_parameter(split))?
        } else if self.rest.starts_with(|c: char| c.is_ascii_digit() || "@*#?-$!".contains(c)) {
            let name = self.take_char();
            Part::Variable { name: name.into(), split: split || name == "@", fallback: None }
        } else if name_length(self.rest) > 0 {
            Part::Variable { name: self.take(name_length(self.rest)).into(), split, fallback: None }
        } else {
            Part::Quoted("$".into())
        };
        word.push(part);
        Ok(true)
    }

    fn braced_parameter(&mut self, split: bool) -> Result<Part, TooDeep> {
        let name = if self.rest.starts_with(['@', '*']) { self.take_char() } else { self.take(name_length(self.rest)) };
        let all_elements = self.eat("[@]") || self.eat("[*]") || name == "@";
        let has_fallback = [":-", ":=", "-", "="].iter().any(|operator| self.eat(operator));
        let is_required = !has_fallback && (self.eat(":?") || self.eat("?"));
        let mut rest = Word::new();
        while self.rest.starts_with(|c| c != '}') {
            self.unquoted_piece(&mut rest, !split)?;
        }
        self.close("}");
        let (name, split) = (name.to_owned(), split || all_elements);
        Ok(if has_fallback {
            Part::Variable { name, split, fallback: Some(rest) }
        } else if is_required {
            Part::Variable { name, split, fallback: Some(vec![Part::Opaque(rest)]) }
        } else if rest.is_empty() {
            Part::Variable { name, split, fallback: None }
        } else {
            rest.insert(0, Part::Variable { name, split, fallback: None });
            Part::Opaque(rest)
        })
    }

    pub(super) fn at_arithmetic(&self) -> bool {
        let Some(inside) = self.rest.strip_prefix("((") else { return false };
        let mut depth = 1;
        let end = inside.bytes().take(LONGEST_ARITHMETIC).position(|byte| {
            depth += i32::from(byte == b'(') - i32::from(byte == b')');
            depth == 0
        });
        let Some(end) = end.filter(|end| inside[*end..].starts_with("))")) else { return false };
        // dash has no arithmetic command: it runs `((git push))`.
        let mut words = inside[..end].split_whitespace();
        let (first, second) = (words.next().unwrap_or_default(), words.next().unwrap_or_default());
        name_length(first) != first.len() || name_length(second.trim_start_matches('-')) == 0
    }

    pub(super) fn arithmetic(&mut self) -> Result<Part, TooDeep> {
        let levels = self.levels;
        let mut inside = Word::new();
        loop {
            if self.eat("(") {
                self.descend()?;
            } else if self.eat(")") {
                self.levels += 1;
            } else if self.rest.is_empty() {
                self.malformed = true;
                self.levels = levels;
            } else {
                self.unquoted_piece(&mut inside, true)?;
            }
            if self.levels == levels {
                return Ok(Part::Opaque(inside));
            }
        }
    }
}
