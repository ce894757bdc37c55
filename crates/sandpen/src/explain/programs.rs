//! Hints about programs that can't work in a sandbox, or that end with it.

use std::ffi::{OsStr, OsString};
use std::path::Path;

use sandpen_policy::Plan;
use sandpen_policy::catalog::{CALL_ADVICE, HARMLESS_CALLS, HARMLESS_DAEMONS, PRIVILEGED_PROGRAMS, WINDOWS_BREAKS};
use sandpen_policy::pattern::wildcard;
use sandpen_policy::words::Simple;

use crate::{Hint, HintKind};

const MOST_NAMES: usize = 6;
const LONGEST_NAME: usize = 48;

fn is_among(patterns: &[&str], text: &str) -> bool {
    patterns.iter().any(|pattern| wildcard(pattern.as_bytes(), text.as_bytes(), false))
}

pub fn refused_call(program: &str, call: &str) -> Option<Hint> {
    let advice = CALL_ADVICE.iter().find(|(_, calls)| calls.contains(&call)).map(|(advice, _)| *advice);
    let advice = advice.unwrap_or("no flag allows that, so if it can't do without, run it outside");
    let text = format!("refused the system call {call} to {program}: {advice}");
    (!is_among(HARMLESS_CALLS, &format!("{program} {call}"))).then(|| Hint::new(HintKind::Call, call, text))
}

pub fn parted(path: &Path) -> Hint {
    let name = path.display().to_string();
    let text = format!(
        "{name} was a hard link to a file that can't be changed, and became a copy as it was opened; if an editor refused to save it, save again"
    );
    Hint::new(HintKind::Write, name, text)
}

pub fn foreign_program(program: &str) -> Hint {
    let text = format!("ended {program}: 32-bit system calls can't be confined; use a 64-bit build, or run it outside");
    Hint::new(HintKind::Program, program, text)
}

pub fn no_privileges(program: &str) -> Hint {
    let text = format!("{program} can't gain privileges in a sandbox, and no flag allows it; run that step outside");
    Hint::new(HintKind::Program, program, text)
}

/// One that the host lacks too is no fault of the sandbox's.
pub fn privileged_among(commands: &[Simple], plan: &Plan, cwd: &Path) -> Option<Hint> {
    let folders = || plan.env.get(OsStr::new("PATH")).into_iter().flat_map(std::env::split_paths);
    let exists = |word: &String| match word.contains('/') {
        true => plan.path_named(word, cwd).is_file(),
        false => folders().any(|folder| folder.join(word).is_file()),
    };
    let installed = commands.iter().filter(|command| {
        command.program().is_some_and(|name| PRIVILEGED_PROGRAMS.contains(&name)) && exists(&command.call()[0])
    });
    installed.filter_map(Simple::program).next().map(no_privileges)
}

/// Windows reports no denials, so this goes by the command line alone.
pub fn broken_on_windows(argv: &[OsString]) -> Option<Hint> {
    let line = crate::shell::line_of(argv).map_or_else(|| argv.join(" ".as_ref()), OsStr::to_owned);
    let line = line.to_string_lossy().to_ascii_lowercase();
    let (cause, _) = WINDOWS_BREAKS.iter().find(|(_, lines)| is_among(lines, &line))?;
    let text = format!("{cause} in a sandbox on Windows; run that step outside, or run sandpen in WSL2");
    Some(Hint::new(HintKind::Program, line.split(' ').next()?, text))
}

/// Each line has a NUL between its arguments.
pub fn left_running(lines: &[String]) -> Option<Hint> {
    let mut names = Vec::new();
    for line in lines.iter().filter(|line| !is_among(HARMLESS_DAEMONS, line.replace('\0', " ").trim_end())) {
        let (program, arguments) = line.split_once('\0').unwrap_or((line, ""));
        let whole = format!("{} {}", program.rsplit('/').next().unwrap_or(program), arguments.replace('\0', " "));
        let mut name: String = whole.trim_end().chars().take(LONGEST_NAME).collect();
        name += if name.len() < whole.trim_end().len() { "..." } else { "" };
        if !names.contains(&name) {
            names.push(name);
        }
    }
    let more = if names.len() > MOST_NAMES { " and more" } else { "" };
    let listed: Vec<_> = names.iter().take(MOST_NAMES).map(|name| format!("`{name}`")).collect();
    let text = format!(
        "killed what still ran in the background when the command ended: {}{more}; to keep it, end the command with \
         `wait`, or use it within the same run",
        listed.join(", ")
    );
    (!names.is_empty()).then(|| Hint::new(HintKind::Background, names.join(", "), text))
}
