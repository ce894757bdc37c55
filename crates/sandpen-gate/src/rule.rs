//! A user's rule: a program, and words that appear in that order among its arguments.

use crate::Error;
use crate::call::program_name;
use crate::shell::{self, Command, Pipeline, Stage};

pub(crate) struct Rule {
    pub text: String,
    pub program: String,
    words: Vec<String>,
}

impl Rule {
    pub fn new(text: &str) -> Result<Self, Error> {
        let invalid = |cause| Error::Rule { rule: text.into(), cause };
        let not_plain = "it must be one program and plain words; quote characters such as | ; > ( and $";
        let parsed = shell::parse(text, 0).map_err(|_| invalid(not_plain))?;
        let words = match parsed.script.as_slice() {
            _ if parsed.malformed => return Err(invalid("it has an unclosed quote or a stray operator")),
            [] => return Err(invalid("it is empty")),
            [Pipeline { stages, background: false }] => match stages.as_slice() {
                [Stage { command: Command::Simple(words), redirects }] if redirects.is_empty() => words,
                _ => return Err(invalid(not_plain)),
            },
            _ => return Err(invalid(not_plain)),
        };
        let words: Vec<_> = words.iter().map(shell::literal).collect::<Option<_>>().ok_or(invalid(not_plain))?;
        let (program, words) = words.split_first().ok_or(invalid("it is empty"))?;
        Ok(Self { text: text.trim().into(), program: program_name(program), words: words.into() })
    }

    pub fn has_words(&self) -> bool {
        !self.words.is_empty()
    }

    pub fn matches_arguments(&self, args: &[String], home: &str) -> bool {
        let mut args = args.iter();
        self.words.iter().all(|word| {
            // The line's `~` is already expanded.
            let expanded = word.strip_prefix('~').map(|rest| format!("{home}{rest}"));
            args.any(|arg| {
                let is_option_with_value =
                    word.starts_with("--") && arg.split_once('=').is_some_and(|(name, _)| name == word);
                arg == word || Some(arg) == expanded.as_ref() || is_option_with_value
            })
        })
    }
}
