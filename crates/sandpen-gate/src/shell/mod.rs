//! Turns shell text into a tree of commands, in time and stack that grow no faster than the text.
//!
//! The grammar is brush-parser's. Its tokenizer and word parser recurse without a limit, and backtrack exponentially
//! on input such as `${a[${a[…`, so `tokens` and `words` find the words in one pass and the grammar sees stand-ins.

mod grammar;
mod tokens;
mod words;

/// The text nests deeper than the caller allowed.
#[derive(Debug)]
pub(crate) struct TooDeep;

pub(crate) struct Parsed {
    pub script: Script,
    /// The text has a syntax error. `script` still holds every command found, as a shell runs those before the error.
    pub malformed: bool,
}

pub(crate) fn parse(text: &str, levels: usize) -> Result<Parsed, TooDeep> {
    let mut scanner = Scanner { rest: text.trim_start_matches('\u{feff}'), levels, malformed: false };
    let script = scanner.script(false)?;
    Ok(Parsed { script, malformed: scanner.malformed })
}

pub(crate) type Script = Vec<Pipeline>;

pub(crate) struct Pipeline {
    pub stages: Vec<Stage>,
    pub background: bool,
}

pub(crate) struct Stage {
    pub command: Command,
    pub redirects: Vec<(Redirect, Word)>,
}

pub(crate) enum Command {
    /// Assignments, the program and its arguments.
    Simple(Vec<Word>),
    /// Commands in the same shell. Every branch of an `if` or a `case` counts as taken.
    Group(Script),
    Subshell(Script),
    While(Script),
    For {
        variable: Word,
        values: Vec<Word>,
        body: Script,
    },
    Function {
        name: Word,
        body: std::rc::Rc<Stage>,
    },
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Redirect {
    Read,
    Write,
    /// A here-document or here-string.
    Text,
}

pub(crate) type Word = Vec<Part>;

pub(crate) enum Part {
    /// Unquoted text, in which `~` and braces expand.
    Bare(String),
    Quoted(String),
    Variable {
        name: String,
        split: bool,
        fallback: Option<Word>,
    },
    /// `$(…)` or backquotes.
    Output {
        script: Script,
        split: bool,
    },
    /// `<(…)`.
    ReadFrom(Script),
    /// `>(…)`.
    WriteTo(Script),
    /// The elements of an array, or of an extended glob.
    List(Vec<Word>),
    /// Arithmetic, or a parameter expansion whose result is not worked out. It may still hold commands.
    Opaque(Word),
}

/// The text of a word that has no quotes and no expansions.
pub(crate) fn bare(word: &Word) -> Option<&str> {
    match word.as_slice() {
        [Part::Bare(text)] => Some(text),
        _ => None,
    }
}

/// The text of a word without its quotes, if it has no expansions.
pub(crate) fn literal(word: &Word) -> Option<String> {
    word.iter()
        .map(|part| match part {
            Part::Bare(text) | Part::Quoted(text) => Some(text.as_str()),
            _ => None,
        })
        .collect()
}

/// Splits `NAME=value`, `NAME+=value` or `NAME[0]=value` into the name and the value.
pub(crate) fn assignment(text: &str) -> Option<(&str, &str)> {
    let (name, rest) = text.split_at(name_length(text));
    let rest = if rest.starts_with('[') { rest.split_once(']')?.1 } else { rest };
    let value = rest.strip_prefix('=').or_else(|| rest.strip_prefix("+="))?;
    name.starts_with(|c: char| !c.is_ascii_digit()).then_some((name, value))
}

fn name_length(text: &str) -> usize {
    text.bytes().take_while(|byte| byte.is_ascii_alphanumeric() || *byte == b'_').count()
}

struct Scanner<'a> {
    rest: &'a str,
    /// How many more levels may open.
    levels: usize,
    malformed: bool,
}

impl<'a> Scanner<'a> {
    fn eat(&mut self, prefix: &str) -> bool {
        self.rest.strip_prefix(prefix).map(|rest| self.rest = rest).is_some()
    }

    fn take(&mut self, length: usize) -> &'a str {
        let (taken, rest) = self.rest.split_at(length);
        self.rest = rest;
        taken
    }

    fn take_until(&mut self, stop: impl Fn(char) -> bool) -> &'a str {
        self.take(self.rest.find(stop).unwrap_or(self.rest.len()))
    }

    fn take_char(&mut self) -> &'a str {
        self.take(self.rest.chars().next().map_or(0, char::len_utf8))
    }

    fn close(&mut self, closer: &str) {
        self.malformed |= !self.eat(closer);
    }

    fn at_crlf(&self) -> bool {
        self.rest.starts_with("\r\n") || self.rest == "\r"
    }

    fn skip_blanks(&mut self) {
        while self.eat(" ") || self.eat("\t") || self.eat("\\\n") || (self.at_crlf() && self.eat("\r")) {}
        if self.rest.starts_with('#') {
            self.take_until(|c| c == '\n');
        }
    }

    fn descend(&mut self) -> Result<(), TooDeep> {
        self.levels = self.levels.checked_sub(1).ok_or(TooDeep)?;
        Ok(())
    }

    fn nested<T>(&mut self, scan: impl FnOnce(&mut Self) -> Result<T, TooDeep>) -> Result<T, TooDeep> {
        self.descend()?;
        let found = scan(self)?;
        self.levels += 1;
        Ok(found)
    }

    /// Scans other text, such as the body of a here-document, at the current depth.
    fn aside<T>(&mut self, text: &str, scan: impl FnOnce(&mut Scanner) -> Result<T, TooDeep>) -> Result<T, TooDeep> {
        let mut scanner = Scanner { rest: text, levels: self.levels, malformed: false };
        let found = scan(&mut scanner)?;
        self.malformed |= scanner.malformed;
        Ok(found)
    }
}
