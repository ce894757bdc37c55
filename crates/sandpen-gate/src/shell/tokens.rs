//! Splits a script into keywords, operators and words, and counts how deep it nests.

use super::grammar::{self, Token};
use super::{Part, Scanner, Script, TooDeep, Word, bare, literal};

/// Each operator as written, longest first, and the one that the grammar gets for it.
#[rustfmt::skip]
const OPERATORS: &[(&str, &str)] = &[
    (";;&", ";;"), (";;", ";;"), (";&", ";;"), (";", ";"), ("&&", "&&"), ("||", "||"), ("|&", "|"), ("|", "|"),
    ("&>>", ">"), ("&>", ">"), ("&", "&"), (">>", ">"), (">|", ">"), (">&", ">&"), (">", ">"),
    ("<<<", "<<<"), ("<>", ">"), ("<&", "<"), ("<", "<"),
];
const OPENERS: &[&str] = &["{", "if", "while", "until", "for", "case"];
const CLOSERS: &[&str] = &["}", "fi", "done", "esac"];
const JOINERS: &[&str] = &["then", "elif", "else", "do", "!", "function"];

/// The grammar reads a faulty `case` twice at every level.
const MOST_NESTED_CASES: usize = 5;

/// What the next word is.
#[derive(Clone, Copy, Default, PartialEq)]
enum Place {
    #[default]
    Command,
    Argument,
    FunctionName,
    LoopVariable,
    AfterLoopVariable,
    CaseSubject,
    AfterCaseSubject,
    Pattern,
}

struct HereDocument {
    word: usize,
    tag: String,
    strips_tabs: bool,
    expands: bool,
}

#[derive(Default)]
struct Stream {
    tokens: Vec<Token>,
    words: Vec<Word>,
    place: Place,
    open: Vec<&'static str>,
    pending: Vec<HereDocument>,
    too_costly: bool,
}

impl Stream {
    fn push_word(&mut self, word: Word) {
        self.tokens.push(Token::Word(self.words.len()));
        self.words.push(word);
        self.place = match self.place {
            Place::FunctionName => Place::Command,
            Place::LoopVariable => Place::AfterLoopVariable,
            Place::CaseSubject => Place::AfterCaseSubject,
            Place::Pattern => Place::Pattern,
            _ => Place::Argument,
        };
    }

    fn push_operator(&mut self, operator: &'static str) {
        self.tokens.push(Token::Operator(operator));
        self.place = match (operator, self.place) {
            (";;", _) | ("|" | "(" | "\n", Place::Pattern) => Place::Pattern,
            ("\n", Place::AfterLoopVariable | Place::AfterCaseSubject) => self.place,
            ("<" | ">" | ">&" | "<<<", _) => Place::Argument,
            _ => Place::Command,
        };
    }

    fn keyword(&self, text: &str) -> Option<&'static str> {
        match (self.place, text) {
            (Place::Command, "select") => Some("for"),
            (Place::Command, _) => [OPENERS, CLOSERS, JOINERS].into_iter().flatten().copied().find(|k| *k == text),
            (Place::AfterLoopVariable | Place::AfterCaseSubject, "in") => Some("in"),
            (Place::AfterLoopVariable, "do") => Some("do"),
            (Place::Pattern, "esac") => Some("esac"),
            _ => None,
        }
    }
}

impl Scanner<'_> {
    /// Reads to the end of the text or, in a substitution, past its closing parenthesis.
    pub(super) fn script(&mut self, in_substitution: bool) -> Result<Script, TooDeep> {
        let levels = self.levels;
        let mut stream = Stream::default();
        loop {
            self.skip_blanks();
            let closes = self.rest.starts_with(')') && stream.place != Place::Pattern;
            if self.rest.is_empty() || (closes && in_substitution && !stream.open.contains(&"(")) {
                break;
            }
            self.token(&mut stream, in_substitution)?;
        }
        if in_substitution {
            self.close(")");
        }
        self.levels = levels;
        let tree = if stream.too_costly { None } else { grammar::tree(&stream.tokens, &mut stream.words) };
        self.malformed |= tree.is_none() || !stream.pending.is_empty();
        Ok(tree.unwrap_or_else(|| grammar::flat(&stream.tokens, &mut stream.words)))
    }

    fn token(&mut self, stream: &mut Stream, in_substitution: bool) -> Result<(), TooDeep> {
        let after_digits = self.rest.trim_start_matches(|c: char| c.is_ascii_digit());
        if after_digits.starts_with(['<', '>']) {
            self.rest = after_digits;
        }
        if self.eat("\n") {
            stream.push_operator("\n");
            for document in std::mem::take(&mut stream.pending) {
                stream.words[document.word] = self.here_document(&document, in_substitution)?;
            }
        } else if self.rest.starts_with('(') {
            self.opening_parenthesis(stream)?;
        } else if self.eat(")") {
            if stream.place != Place::Pattern && stream.open.pop_if(|opener| *opener == "(").is_some() {
                self.levels += 1;
            }
            stream.push_operator(")");
        } else if self.rest.starts_with("<<") && !self.rest.starts_with("<<<") {
            self.here_tag(stream)?;
        } else if stream.place == Place::Command && self.rest.starts_with("!(") {
            self.take_char();
        } else if !self.at_process_substitution()
            && let Some((_, operator)) = OPERATORS.iter().find(|(written, _)| self.eat(written))
        {
            stream.push_operator(operator);
        } else {
            self.word_or_keyword(stream)?;
        }
        Ok(())
    }

    fn opening_parenthesis(&mut self, stream: &mut Stream) -> Result<(), TooDeep> {
        if matches!(stream.place, Place::Command | Place::LoopVariable) && self.at_arithmetic() {
            let expression = self.arithmetic()?;
            if stream.place == Place::Command {
                stream.push_word(vec![Part::Bare("let".into())]);
            }
            stream.push_word(vec![expression]);
            return Ok(());
        }
        self.take_char();
        stream.push_operator("(");
        if stream.place == Place::Pattern {
            return Ok(());
        }
        self.skip_blanks();
        if self.eat(")") {
            stream.push_operator(")");
        } else {
            // Without the newline the grammar tries `( (` as arithmetic first, in exponential time.
            stream.push_operator("\n");
            stream.open.push("(");
            self.descend()?;
        }
        Ok(())
    }

    fn word_or_keyword(&mut self, stream: &mut Stream) -> Result<(), TooDeep> {
        let word = self.word()?;
        let text = bare(&word).unwrap_or_default();
        if let Some(keyword) = stream.keyword(text) {
            return self.keyword(stream, keyword);
        }
        if stream.place == Place::Command && text == "[[" {
            stream.push_word(word);
            return self.test_operands(stream);
        }
        let prefixes_a_compound = stream.place == Place::Command && matches!(text, "time" | "coproc") && {
            self.skip_blanks();
            let next = self.rest.split([' ', '\t', '\n']).next().unwrap_or_default();
            next.starts_with('(') || stream.keyword(next).is_some()
        };
        if !prefixes_a_compound {
            stream.push_word(word);
        }
        Ok(())
    }

    fn keyword(&mut self, stream: &mut Stream, keyword: &'static str) -> Result<(), TooDeep> {
        if OPENERS.contains(&keyword) {
            self.descend()?;
            stream.open.push(keyword);
            stream.too_costly |= stream.open.iter().filter(|opener| **opener == "case").count() > MOST_NESTED_CASES;
        } else if CLOSERS.contains(&keyword) && stream.open.pop_if(|opener| *opener != "(").is_some() {
            self.levels += 1;
        }
        if keyword == "esac" && stream.place != Place::Pattern {
            // The grammar reads a last branch twice if it has no terminator.
            stream.push_operator(";;");
        }
        stream.tokens.push(Token::Keyword(keyword));
        stream.place = match keyword {
            "for" => Place::LoopVariable,
            "case" => Place::CaseSubject,
            "function" => Place::FunctionName,
            "in" if stream.place == Place::AfterCaseSubject => Place::Pattern,
            "in" => Place::Argument,
            _ => Place::Command,
        };
        Ok(())
    }

    /// Reads the rest of `[[ … ]]` as arguments. Only its substitutions matter.
    fn test_operands(&mut self, stream: &mut Stream) -> Result<(), TooDeep> {
        loop {
            self.skip_blanks();
            if self.rest.is_empty() || self.rest.starts_with(';') {
                self.malformed = true;
                return Ok(());
            }
            if self.at_word_end() {
                self.take_char();
                continue;
            }
            let word = self.word()?;
            if bare(&word) == Some("]]") {
                stream.place = Place::Command;
                return Ok(());
            }
            stream.push_word(word);
        }
    }

    fn here_tag(&mut self, stream: &mut Stream) -> Result<(), TooDeep> {
        self.take(2);
        let strips_tabs = self.eat("-");
        self.skip_blanks();
        let word = self.word()?;
        stream.push_operator("<<<");
        match literal(&word).filter(|_| !word.is_empty()) {
            Some(tag) => {
                let expands = bare(&word).is_some();
                stream.pending.push(HereDocument { word: stream.words.len(), tag, strips_tabs, expands });
            }
            None => self.malformed = true,
        }
        stream.push_word(Word::new());
        Ok(())
    }

    fn here_document(&mut self, document: &HereDocument, in_substitution: bool) -> Result<Word, TooDeep> {
        let mut body = String::new();
        while !self.rest.is_empty() {
            if document.strips_tabs {
                self.take_until(|c| c != '\t');
            }
            if let Some(after) = self.rest.strip_prefix(&document.tag)
                && (after.is_empty()
                    || after.starts_with('\n')
                    || after.starts_with("\r\n")
                    || (in_substitution && after.starts_with(')')))
            {
                self.rest = after.strip_prefix("\r\n").or(after.strip_prefix('\n')).unwrap_or(after);
                break;
            }
            body += self.take_until(|c| c == '\n');
            body += self.take_char();
        }
        if !document.expands {
            return Ok(vec![Part::Quoted(body)]);
        }
        self.aside(&body, |scanner| {
            let mut word = Word::new();
            scanner.expandable_text(&mut word, None)?;
            Ok(word)
        })
    }
}
