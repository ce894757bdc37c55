//! The steps that an unfinished rebase or cherry-pick leaves for later. The user may continue them on the host.

use std::path::Path;

use super::{config, is_git_folder};

/// The folders that hold them, in a git folder.
pub const FOLDERS: [&str; 2] = ["rebase-merge", "sequencer"];

/// Comes before the command of an `exec` line. Only a sandbox has this variable, and without it the shell gives up.
const INSIDE_ONLY: &[u8] = br#": "${SANDPEN?this step was written in a sandbox, and runs only in one}"; "#;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Steps {
    /// The list of a rebase.
    Todo,
    /// Git runs `git-merge-NAME`.
    Strategy,
    /// A cherry-pick's, with a strategy among them.
    Options,
}

impl Steps {
    pub const FILES: [(&str, Self); 3] = [
        ("rebase-merge/git-rebase-todo", Self::Todo),
        ("rebase-merge/strategy", Self::Strategy),
        ("sequencer/opts", Self::Options),
    ];

    pub fn at(path: &Path) -> Option<Self> {
        let is_it = |file: &str| {
            let mut names = path.iter().rev();
            file.rsplit('/').all(|known| names.next().is_some_and(|name| name.eq_ignore_ascii_case(known)))
        };
        let (_, steps) = Self::FILES.iter().find(|(file, _)| is_it(file))?;
        path.ancestors().nth(2).is_some_and(is_git_folder).then_some(*steps)
    }

    /// The content in a form that runs nothing new on the host, if it has one.
    pub fn made_safe(self, old: &[u8], new: &[u8]) -> Option<Vec<u8>> {
        let is_name = |name: &[u8]| name.iter().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(byte));
        let is_safe = match self {
            Self::Todo => return (!new.contains(&0)).then(|| for_inside_only(old, new)),
            Self::Strategy => is_name(new.trim_ascii_end()),
            Self::Options => config::parse(new)?
                .iter()
                .all(|entry| entry.name != b"options.strategy" || entry.value.as_deref().is_some_and(is_name)),
        };
        is_safe.then(|| new.to_vec())
    }
}

fn command_of(line: &[u8]) -> Option<&[u8]> {
    let line = line.trim_ascii();
    let rest = line.strip_prefix(b"exec").or_else(|| line.strip_prefix(b"x"))?;
    Some(rest.trim_ascii_start())
}

/// A command that the list had already is the user's own, or has been seen to.
fn for_inside_only(old: &[u8], new: &[u8]) -> Vec<u8> {
    let known: std::collections::HashSet<_> = old.split(|&byte| byte == b'\n').filter_map(command_of).collect();
    let lines = new.split_inclusive(|&byte| byte == b'\n').map(|line| match command_of(line) {
        Some(command) if !command.is_empty() && !command.starts_with(INSIDE_ONLY) && !known.contains(command) => {
            [b"exec ", INSIDE_ONLY, command, b"\n"].concat()
        }
        _ => line.to_vec(),
    });
    lines.flatten().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_new_command_is_marked_once_and_the_users_own_stay() {
        let safe = Steps::Todo.made_safe(b"exec make\n", b"pick 1 x\n \tx\ta\r\nexec make\n# exec b\nexec c").unwrap();
        let mark = str::from_utf8(INSIDE_ONLY).unwrap();
        assert_eq!(
            str::from_utf8(&safe).unwrap(),
            format!("pick 1 x\nexec {mark}a\nexec make\n# exec b\nexec {mark}c\n")
        );
        assert_eq!(Steps::Todo.made_safe(b"exec make\n", &safe).unwrap(), safe);
    }

    #[test]
    fn a_strategy_is_a_name_and_no_path() {
        assert!(Steps::Strategy.made_safe(b"", b"ort\n").is_some());
        assert!(Steps::Strategy.made_safe(b"", b"x/payload\n").is_none());
        assert!(Steps::Options.made_safe(b"", b"[options]\nstrategy = x/payload\n").is_none());
    }
}
