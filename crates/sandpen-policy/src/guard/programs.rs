//! What a command line says that a program is about. Any program can claim any of it, so it decides only how a refusal
//! is put to the program, and never what may be written.

use std::path::{Path, PathBuf};

use super::settings::ends;
use crate::catalog::{CHECKOUT_COMMANDS, HOOK_INSTALLERS, INTERPRETERS, UNPACKERS};

pub struct Program(Vec<PathBuf>);

impl Program {
    pub fn new(words: impl IntoIterator<Item = impl Into<PathBuf>>) -> Self {
        Self(words.into_iter().map(Into::into).collect())
    }

    fn is(&self, name: &str) -> bool {
        self.0.first().is_some_and(|program| ends(program, name))
    }

    fn has(&self, word: &str) -> bool {
        self.0.iter().skip(1).any(|it| it == Path::new(word))
    }

    pub fn is_git(&self) -> bool {
        self.is("git")
    }

    /// For git: whether it may change the files of a checkout.
    pub fn checks_out(&self) -> bool {
        CHECKOUT_COMMANDS.iter().any(|command| self.has(command))
    }

    pub fn unpacks(&self) -> bool {
        UNPACKERS.iter().any(|name| self.is(name))
    }

    /// If it installs git's hooks: the command that does so on the host.
    pub fn installer(&self) -> Option<&'static str> {
        let is_script = INTERPRETERS.iter().any(|name| self.is(name));
        let fits = |entry: &&str| {
            let (name, verb) = entry.split_once(' ').map_or((*entry, None), |(name, verb)| (name, Some(verb)));
            (self.is(name) || is_script && self.0.iter().any(|word| ends(word, name)))
                && verb.is_none_or(|verb| self.has(verb))
        };
        HOOK_INSTALLERS.iter().find(|(_, entries)| entries.iter().any(fits)).map(|(command, _)| *command)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_installer_is_known_however_it_is_started_and_only_when_it_installs() {
        for (line, expected) in [
            ("/v/bin/python3 /v/bin/pre-commit install", Some("pre-commit install")),
            ("python -m pre_commit install -t pre-push", Some("pre-commit install")),
            ("node /w/node_modules/.bin/husky", Some("npx husky")),
            ("/w/bin/lefthook uninstall", None),
            ("cp x .git/hooks/pre-commit install", None),
        ] {
            assert_eq!(Program::new(line.split(' ')).installer(), expected, "{line}");
        }
    }
}
