//! How a command is named in the history, and where its steps part.

use std::ffi::OsString;
use std::path::Path;

use sandpen_policy::catalog::{AGENTS, COMMAND_WRAPPERS, ONE_STEP, SHELLS};
use sandpen_policy::pattern::wildcard;
use sandpen_policy::text::shell_words;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Parting {
    /// All that it changes is one step.
    Never,
    /// It may be an agent that we don't know.
    AtPauses,
    /// Each command that it starts is a step, and its own changes part at pauses.
    ByCommand,
}

fn is_among(names: &[&str], program: impl AsRef<Path>) -> bool {
    let name = program.as_ref().file_name().unwrap_or_default().as_encoded_bytes();
    names.iter().any(|known| wildcard(known.as_bytes(), name.strip_prefix(b"-").unwrap_or(name), false))
}

/// Also as an interpreter's script.
pub fn is_agent(argv: &[OsString]) -> bool {
    let script = argv.get(1).filter(|script| Path::new(script).is_absolute() && !is_among(ONE_STEP, &argv[0]));
    argv.first().into_iter().chain(script).any(|program| is_among(AGENTS, program))
}

/// The line, if this is a shell that was given one.
pub fn shell_line(argv: &[OsString]) -> Option<&OsString> {
    let (shell, rest) = argv.split_first()?;
    let (flags, words) = rest.split_at(rest.iter().position(|word| !word.as_encoded_bytes().starts_with(b"-"))?);
    let takes_line = |flag: &OsString| flag.to_str().is_some_and(|flag| !flag.starts_with("--") && flag.contains('c'));
    words.first().filter(|_| is_among(SHELLS, shell) && flags.iter().any(takes_line))
}

pub fn line_of(argv: &[OsString]) -> String {
    let Some(line) = shell_line(argv).map(|line| line.to_string_lossy()) else {
        return shell_words(&argv.iter().map(|word| word.to_string_lossy().into()).collect::<Vec<_>>());
    };
    let unwrap = |wrapper: &&str| {
        let (start, end) = wrapper.split_once('…')?;
        Some(line.split_once(start)?.1.rsplit_once(end)?.0.replace(r#"'"'"'"#, "'"))
    };
    COMMAND_WRAPPERS.iter().find_map(unwrap).unwrap_or_else(|| line.into_owned())
}

impl Parting {
    pub fn of(argv: &[OsString]) -> Self {
        let is_interactive =
            || is_among(SHELLS, &argv[0]) && argv[1..].iter().all(|word| word.as_encoded_bytes().starts_with(b"-"));
        match shell_line(argv).map(|line| line.to_string_lossy()) {
            _ if argv.is_empty() => Self::Never,
            Some(line) => {
                let program = line.split_whitespace().find(|word| *word != "exec" && !word.contains('='));
                if program.is_some_and(|program| is_among(AGENTS, program)) { Self::ByCommand } else { Self::Never }
            }
            None if is_agent(argv) || is_interactive() => Self::ByCommand,
            None if is_among(ONE_STEP, &argv[0]) => Self::Never,
            None => Self::AtPauses,
        }
    }
}
