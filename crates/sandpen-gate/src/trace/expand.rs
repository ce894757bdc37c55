//! Expands words as far as the line itself tells: quotes, `~`, braces, variables and substitutions.

use sandpen_policy::secrecy::names_the_secret_itself;

use super::{Traced, Tracer};
use crate::shell::{Part, Word, assignment};
use crate::unknown::Origin;

/// Stand-ins for unquoted `{`, `,` and `}`, which are the only ones that expand.
const OPEN: char = '\u{10FE00}';
const COMMA: char = '\u{10FE01}';
const CLOSE: char = '\u{10FE02}';

impl Tracer<'_> {
    /// The word as one string, as in an assignment or a redirection.
    pub(super) fn joined(&mut self, word: &Word, input: &str) -> Traced<String> {
        let mut text = String::new();
        for (place, part) in word.iter().enumerate() {
            text += &self.part(part, place == 0, input)?;
        }
        Ok(text)
    }

    /// The words as a program's arguments.
    pub(super) fn fields(&mut self, words: &[Word], input: &str) -> Traced<Vec<String>> {
        let mut fields = Vec::new();
        for word in words {
            let mut field: Option<String> = None;
            for (place, part) in word.iter().enumerate() {
                let text = self.part(part, place == 0, input)?;
                match part {
                    Part::Variable { split: true, .. } | Part::Output { split: true, .. } => {
                        for (place, piece) in text.split([' ', '\t', '\n']).enumerate() {
                            if place > 0 {
                                self.expand_braces(field.take(), &mut fields)?;
                            }
                            if !piece.is_empty() {
                                *field.get_or_insert_default() += piece;
                            }
                        }
                    }
                    Part::Bare(_) => field.get_or_insert_default().extend(text.chars().map(|c| match c {
                        '{' => OPEN,
                        ',' => COMMA,
                        '}' => CLOSE,
                        other => other,
                    })),
                    _ => *field.get_or_insert_default() += &text,
                }
            }
            self.expand_braces(field, &mut fields)?;
        }
        Ok(fields)
    }

    fn expand_braces(&mut self, field: Option<String>, fields: &mut Vec<String>) -> Traced<()> {
        let mut pending: Vec<String> = field.into_iter().collect();
        while let Some(field) = pending.pop() {
            let Some((before, choices, after)) = first_brace_list(&field) else {
                let is_plain = field.is_ascii();
                fields.push(if is_plain {
                    field
                } else {
                    field.replace(OPEN, "{").replace(COMMA, ",").replace(CLOSE, "}")
                });
                continue;
            };
            for choice in choices.into_iter().rev() {
                self.spend(before.len() + choice.len() + after.len() + 1)?;
                let expanded = format!("{before}{choice}{after}");
                pending.push(if before.is_empty() { self.tilde(&expanded) } else { expanded });
            }
        }
        Ok(())
    }

    fn part(&mut self, part: &Part, starts_word: bool, input: &str) -> Traced<String> {
        let text = match part {
            Part::Bare(text) if starts_word => match assignment(text) {
                Some((_, value)) => format!("{}{}", &text[..text.len() - value.len()], self.tilde(value)),
                None => self.tilde(text),
            },
            Part::Bare(text) | Part::Quoted(text) => text.clone(),
            Part::Variable { name, fallback, .. } => {
                let fallback = fallback.as_ref().map(|word| self.nested(|tracer| tracer.joined(word, input)));
                self.variable(name, fallback.transpose()?)
            }
            Part::Output { script, .. } => self.subshell(script, input)?.trim_end_matches('\n').into(),
            Part::ReadFrom(script) => {
                let content = self.subshell(script, input)?;
                let path = format!("/dev/fd/{}", self.files.len() + 10);
                self.files.insert(path.clone(), content);
                path
            }
            Part::WriteTo(script) => {
                self.subshell(script, input)?;
                "/dev/fd/9".into()
            }
            Part::List(elements) => self.nested(|tracer| tracer.fields(elements, input))?.join(" ") + " ",
            Part::Opaque(word) => {
                Origin::of(&self.nested(|tracer| tracer.joined(word, input))?).without(Origin::UNSET).text()
            }
        };
        self.spend(text.len() + 1)?;
        Ok(text)
    }

    fn variable(&self, name: &str, fallback: Option<String>) -> String {
        match (self.variables.get(name), fallback) {
            (Some(value), Some(fallback)) if value.is_empty() => fallback,
            (Some(value), _) => value.clone(),
            (None, _) if name == "PWD" => self.detector.folder.clone(),
            (None, _) if name == "IFS" => " ".into(),
            (None, _) if names_the_secret_itself(name) => (Origin::SECRET_VARIABLE | Origin::UNSET).text(),
            (None, Some(fallback)) if !fallback.is_empty() => fallback,
            (None, _) => Origin::UNSET.text(),
        }
    }

    fn tilde(&self, text: &str) -> String {
        let Some(rest) = text.strip_prefix('~') else { return text.into() };
        let (user, below) = rest.split_at(rest.find(['/', '{', OPEN]).unwrap_or(rest.len()));
        match user {
            "" => self.variable("HOME", None) + below,
            "+" => self.detector.folder.clone() + below,
            _ if user.starts_with(char::is_alphabetic) => self.detector.knowledge.places.home_of(user) + below,
            _ => text.into(),
        }
    }
}

/// The text before the first list such as `{a,b}` to close, its choices, and the text after it.
fn first_brace_list(field: &str) -> Option<(&str, Vec<&str>, &str)> {
    let mut open: Vec<(usize, bool)> = Vec::new();
    for (place, character) in field.char_indices() {
        match character {
            OPEN => open.push((place, false)),
            COMMA => open.last_mut().into_iter().for_each(|(_, has_comma)| *has_comma = true),
            CLOSE => {
                if let Some((start, true)) = open.pop() {
                    let choices = field[start + OPEN.len_utf8()..place].split(COMMA).collect();
                    return Some((&field[..start], choices, &field[place + CLOSE.len_utf8()..]));
                }
            }
            _ => {}
        }
    }
    None
}
