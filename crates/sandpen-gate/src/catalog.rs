//! Loads the lists in `catalog/`, and looks programs and paths up in them.

use std::collections::HashMap;

use crate::call::Call;
use crate::pattern::{matches_arguments, wildcard};

/// A line of a list, with the heading `[list: remark]` that it stands under.
#[derive(Clone, Copy)]
pub(crate) struct Entry {
    pub list: &'static str,
    pub remark: &'static str,
    pub text: &'static str,
}

pub(crate) struct Catalog {
    programs: HashMap<&'static str, Vec<Entry>>,
    valued: HashMap<&'static str, Vec<&'static str>>,
    names: HashMap<&'static str, Vec<Entry>>,
}

fn entries(file: &'static str) -> impl Iterator<Item = Entry> {
    let (mut list, mut remark) = ("", "");
    file.lines().filter(|line| !line.is_empty() && !line.starts_with('#')).filter_map(move |text| {
        match text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
            Some(heading) => {
                (list, remark) = heading.split_once(": ").unwrap_or((heading, ""));
                None
            }
            None => Some(Entry { list, remark, text }),
        }
    })
}

/// `python3.12` is `python`, and `mkfs.ext4` is `mkfs`.
fn family(program: &str) -> &str {
    program.split('.').next().unwrap_or(program).trim_end_matches(|c: char| c.is_ascii_digit())
}

impl Catalog {
    pub fn new() -> Self {
        let mut catalog = Self { programs: HashMap::with_capacity(512), valued: HashMap::new(), names: HashMap::new() };
        let commands = entries(include_str!("../catalog/commands.txt"));
        for entry in commands.chain(entries(include_str!("../catalog/programs.txt"))) {
            let (programs, text) = entry.text.split_once(' ').unwrap_or((entry.text, ""));
            for program in programs.split('|') {
                if entry.list == "valued" {
                    catalog.valued.entry(program).or_default().extend(text.split(' '));
                } else {
                    catalog.programs.entry(program).or_default().push(Entry { text, ..entry });
                }
            }
        }
        for entry in entries(include_str!("../catalog/names.txt")) {
            catalog
                .names
                .entry(entry.list)
                .or_default()
                .extend(entry.text.split(' ').map(|text| Entry { text, ..entry }));
        }
        catalog
    }

    pub fn call<'a>(&'a self, program: &'a str, args: &'a [String]) -> Call<'a> {
        let valued = self.valued.get(program).or_else(|| self.valued.get(family(program)));
        Call { program, args, valued: valued.map_or(&[], Vec::as_slice) }
    }

    /// The entries of one list for a program, whatever their conditions.
    pub fn entries(&self, list: &str, program: &str) -> impl Iterator<Item = &Entry> {
        let has_extension = program.rsplit_once('.').is_some_and(|(_, end)| end.starts_with(char::is_alphabetic));
        let known = self.programs.get(program).or_else(|| {
            // `shutdown.sh` is a script of the user's, not `shutdown`.
            (!has_extension || program.starts_with("mkfs.")).then(|| self.programs.get(family(program)))?
        });
        known.into_iter().flatten().filter(move |entry| entry.list == list)
    }

    pub fn find(&self, list: &str, call: &Call) -> Option<&Entry> {
        self.entries(list, call.program).find(|entry| matches_arguments(entry.text, call))
    }

    pub fn is(&self, list: &str, call: &Call) -> bool {
        self.find(list, call).is_some()
    }

    /// The entry of a list in `names.txt` that matches a name, a path, or a folder above the path.
    pub fn find_name(&self, list: &str, name: &str) -> Option<&Entry> {
        let as_folder = format!("{name}/");
        let matches =
            |pattern: &str| wildcard(pattern, name) || (pattern.ends_with("/*") && wildcard(pattern, &as_folder));
        let entries = self.names.get(list)?;
        let found = entries.iter().find(|entry| matches(entry.text))?;
        (!entries.iter().any(|entry| entry.text.strip_prefix('!').is_some_and(matches))).then_some(found)
    }

    pub fn has_name(&self, list: &str, name: &str) -> bool {
        self.find_name(list, name).is_some()
    }
}
