//! Which of the variables that stay out were plainly set for this command, and so get a notice.
//!
//! Nothing marks such a variable. What the parent process was started with, or a shell's start-up file sets, is not one.

use std::collections::BTreeSet;
use std::ffi::OsString;

use crate::Machine;
use crate::catalog::{LOGIN_SHELLS, SESSION_VARIABLES, SHELL_STARTUP};
use crate::files::read_small;
use crate::pattern::wildcard;
use crate::text::shell_words;

/// More than this are a whole environment that some program made, and no person's choice.
const MOST_SET: usize = 8;

/// Whether it describes the desktop, the shell or the login, which the sandbox doesn't share.
pub(super) fn is_of_the_session(name: &str) -> bool {
    SESSION_VARIABLES.iter().any(|pattern| wildcard(pattern.as_bytes(), name.as_bytes(), true))
}

/// For the process that was started for this command.
pub fn withheld_notice(withheld: &[String], machine: &Machine, argv: &[OsString]) -> Option<String> {
    let names = withheld.iter().map(String::as_str).filter(|_| !argv.is_empty());
    let line = argv.join(" ".as_ref()).to_string_lossy().into_owned();
    let (mut told, others): (Vec<_>, Vec<_>) =
        names.filter(|name| !is_of_the_session(name)).partition(|name| uses(&line, name) && !sets(&line, name));
    told.extend(set_for_this_command(machine, others));
    if told.is_empty() {
        return None;
    }
    let flags: Vec<String> = told.iter().flat_map(|name| ["--env".into(), (*name).into()]).collect();
    let (stays, it) = if told.len() == 1 { ("stays", "it") } else { ("stay", "them") };
    let (names, flags) = (told.join(", "), shell_words(&flags));
    Some(format!("{names} {stays} outside, in case of a secret; to pass {it}: {flags}"))
}

fn set_for_this_command<'a>(machine: &Machine, mut names: Vec<&'a str>) -> Vec<&'a str> {
    let Some(parent) = (!names.is_empty()).then(Parent::read).flatten() else { return Vec::new() };
    names.retain(|name| {
        let value = machine.var(name).unwrap_or_default();
        !parent.env.contains(&format!("{name}={}", value.display()))
    });
    let order: Vec<_> = std::env::vars_os().map(|(name, _)| name.to_string_lossy().into_owned()).collect();
    let place = |name: &str| order.iter().position(|other| other == name);
    let shell = parent.interactive_shell();
    // Shells put `_` last, so what follows is from `env`. Bash puts what precedes a command before all else.
    let is_certain = |name: &&str| {
        shell.is_some() && place("_").is_some_and(|last| place(name) > Some(last))
            || shell == Some("bash") && place(name).is_some() && place(name) < place("SHELL")
            || parent.argv.iter().any(|word| sets(word, name))
    };
    let (mut certain, mut likely): (Vec<_>, Vec<_>) = names.into_iter().partition(is_certain);
    if shell.is_some() {
        // Other shells put it at the end, after whatever was exported since they started.
        let last = order.iter().rfind(|name| !matches!(&***name, "_" | "SHLVL" | "PWD" | "OLDPWD"));
        likely.retain(|name| shell != Some("bash") && last.is_some_and(|last| last == name));
    }
    for file in SHELL_STARTUP.iter().filter(|_| !likely.is_empty()).collect::<Vec<_>>() {
        let text = read_small(&machine.place(file)).unwrap_or_default();
        let text = String::from_utf8_lossy(&text);
        likely.retain(|name| !words(&text).any(|word| word == *name));
    }
    certain.extend(if likely.len() <= MOST_SET { likely } else { Vec::new() });
    certain
}

fn is_in_name(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c| !is_in_name(c))
}

fn uses(line: &str, name: &str) -> bool {
    line.split('$').skip(1).any(|rest| words(rest.strip_prefix('{').unwrap_or(rest)).next() == Some(name))
}

fn sets(line: &str, name: &str) -> bool {
    line.match_indices(&format!("{name}=")).any(|(at, _)| !line[..at].ends_with(is_in_name))
}

/// The process that started this one, as it was started itself.
struct Parent {
    env: BTreeSet<String>,
    argv: Vec<String>,
}

impl Parent {
    #[cfg(target_os = "linux")]
    fn read() -> Option<Self> {
        let list = |name| {
            let bytes =
                crate::files::read_small(format!("/proc/{}/{name}", std::os::unix::process::parent_id()).as_ref())
                    .ok()?;
            Some(String::from_utf8_lossy(&bytes).split_terminator('\0').map(String::from).collect::<Vec<_>>())
        };
        Some(Self { env: list("environ")?.into_iter().collect(), argv: list("cmdline")? })
    }

    #[cfg(not(target_os = "linux"))]
    fn read() -> Option<Self> {
        None
    }

    /// Its name, if it is a shell with neither a script nor a line to run.
    fn interactive_shell(&self) -> Option<&str> {
        let (program, arguments) = self.argv.split_first()?;
        let name = program.rsplit(['/', '-']).next().filter(|name| LOGIN_SHELLS.contains(name))?;
        let names_a_file = |flag: &String| flag == "--init-file" || flag == "--rcfile";
        let is_setting = |at: usize| arguments[at].starts_with('-') || at > 0 && names_a_file(&arguments[at - 1]);
        (0..arguments.len()).all(is_setting).then_some(name)
    }
}
