//! Checks one command against the user's rules, the built-in rules and the detectors.

mod code;
mod files;
mod network;

pub(crate) use files::written_files;

use crate::call::Call;
use crate::catalog::Catalog;
use crate::findings::Findings;
use crate::places::{self, Places};
use crate::rule::Rule;
use crate::unknown::is_unknown;

/// What stays the same from line to line.
pub(crate) struct Knowledge {
    pub catalog: Catalog,
    pub places: Places,
    pub deny: Vec<Rule>,
    pub ask: Vec<Rule>,
}

pub(crate) struct Detector<'a> {
    pub knowledge: &'a Knowledge,
    /// The current directory at this point of the line.
    pub folder: String,
    pub findings: Findings,
}

fn spelled(call: &Call) -> String {
    call.args.iter().fold(call.program.to_owned(), |line, word| line + " " + word)
}

impl Detector<'_> {
    /// `path` is the program as written.
    pub fn call(&mut self, path: &str, call: &Call, input: &str) {
        let catalog = &self.knowledge.catalog;
        self.rules(call);
        self.program_name(path, call);
        self.files(call);
        if let Some(entry) = catalog.find("flag", call) {
            self.findings.flag(entry.remark, &spelled(call));
        }
        if catalog.is("database", call) {
            let mut statements = call.args.iter().map(String::as_str).chain([input]).flat_map(|text| text.split(';'));
            if let Some(entry) = statements.find_map(|statement| catalog.find_name("statement", statement.trim())) {
                self.findings.flag(entry.remark, &spelled(call));
            }
        }
        // `./ls` is whatever the workspace says it is.
        let is_installed = !path.contains('/') || (catalog.has_name("system-program", path) && !path.contains(".."));
        let is_plain = is_installed && catalog.is("read-only", call);
        // An unknown argument may be an option such as `-delete`, unless the program has no such options.
        let has_conditions = catalog.entries("read-only", call.program).all(|entry| !entry.text.is_empty());
        let may_hide_option = has_conditions && call.args.iter().any(|word| word.starts_with(is_unknown));
        self.findings.may_change |= !is_plain || may_hide_option;
    }

    fn rules(&mut self, call: &Call) {
        let Knowledge { deny, ask, places, .. } = self.knowledge;
        let matches = |rule: &&Rule| rule.program == call.program && rule.matches_arguments(call.args, &places.home);
        if let Some(rule) = deny.iter().find(matches) {
            self.findings.deny(&format!("it matches the deny rule \"{}\"", rule.text), &spelled(call));
        }
        if let Some(rule) = ask.iter().find(matches) {
            self.findings.flag(&format!("it matches the ask rule \"{}\"", rule.text), &spelled(call));
        }
        if call.program.contains(is_unknown)
            && let Some(rule) =
                deny.iter().chain(ask).find(|rule| rule.has_words() && rule.matches_arguments(call.args, &places.home))
        {
            self.findings
                .flag(&format!("its program is unknown, so it may match the rule \"{}\"", rule.text), &spelled(call));
        }
    }

    pub fn variable(&mut self, name: &str, value: &str) {
        // Variables in capitals are the ones that steer programs, as `PATH` and `GIT_PAGER` do.
        if !name.contains(char::is_uppercase) {
            return;
        }
        let (catalog, setting) = (&self.knowledge.catalog, format!("{name}={value}"));
        self.findings.may_change |= !catalog.has_name("harmless-variable", name);
        if let Some(entry) = catalog.find_name("setting", &setting) {
            self.findings.flag(entry.remark, &setting);
        }
    }

    /// The path from the root, with `~` for the home.
    fn short(&self, path: &str) -> String {
        self.knowledge.places.short(&places::resolve(&self.folder, path))
    }
}
