//! The hooks that well-known tools write, where those let no new code run on the host. See `catalog/git.toml`.

use std::path::Path;

use super::settings::ends;
use crate::catalog::{FALLBACK_HOOKS, GIT_HOOKS, HOOK_WRAPPERS, NEEDED_HOOKS, STOCK_HOOKS, WRAPPER_RUNNERS};
use crate::files::{digest, read_small};

fn listed(table: &'static [(&str, &[&str])], path: &Path) -> impl Iterator<Item = &'static str> {
    let fitting = table.iter().filter(|(files, _)| files.split(' ').any(|file| ends(path, file)));
    fitting.flat_map(|(_, texts)| texts.iter().copied())
}

/// Whether some content of this file is known.
pub fn is_named(path: &Path) -> bool {
    listed(STOCK_HOOKS, path).next().is_some()
}

pub fn is_needed(hook: &Path) -> bool {
    listed(NEEDED_HOOKS, hook).next().is_some()
}

/// If `file` is about to be stored, and would be lost without this hook: the command that installs that.
pub fn needs(file: &Path, hook: &Path) -> Option<&'static str> {
    let [pattern, command] = listed(NEEDED_HOOKS, hook).collect::<Vec<_>>()[..] else { return None };
    ends(file, pattern).then_some(command)
}

pub fn is_in_wrapper(path: &Path) -> bool {
    path.parent().is_some_and(|folder| HOOK_WRAPPERS.iter().any(|known| folder.ends_with(known)))
}

fn is_wrapping(path: &Path) -> bool {
    is_in_wrapper(path) && GIT_HOOKS.iter().any(|hook| path.ends_with(hook))
}

/// Nothing in these ends a string in double quotes, or is expanded in one.
fn are_words(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b" .,;:'()/_-".contains(&byte))
}

pub fn is_stock(path: &Path, content: &[u8]) -> bool {
    let (Some(name), Ok(text)) = (path.file_name().and_then(|name| name.to_str()), str::from_utf8(content)) else {
        return false;
    };
    listed(STOCK_HOOKS, path).map(|known| known.replace("{hook}", name)).any(|known| {
        match (known.strip_prefix("sha256:"), known.split_once("{words}")) {
            (Some(sum), _) => digest(content) == sum,
            (_, Some((head, tail))) => {
                text.strip_prefix(head).and_then(|it| it.strip_suffix(tail)).is_some_and(are_words)
            }
            _ => text == known,
        }
    })
}

/// Whether a wrapper's hook would wake a script that is not as in the main checkout.
pub(super) fn is_out_of_place(hook: &Path, original: Option<&Path>) -> bool {
    let script = |hook: &Path| read_small(&hook.ancestors().nth(2)?.join(hook.file_name()?)).ok();
    is_wrapping(hook) && script(hook).zip(original).is_some_and(|(own, original)| script(original) != Some(own))
}

/// What to store for `new`, if that is a stock hook and takes the place of nothing else.
pub(super) fn accept(path: &Path, original: Option<&Path>, old: &[u8], new: &[u8]) -> Option<Vec<u8>> {
    let is_filled = |name: &&str| read_small(&path.with_file_name(name)).is_ok_and(|text| !text.is_empty());
    // It would fail every commit.
    let lacks_runner = is_wrapping(path) && !WRAPPER_RUNNERS.iter().any(is_filled);
    if !old.is_empty() && !is_stock(path, old) || lacks_runner || is_out_of_place(path, original) {
        return None;
    }
    let fallback = || {
        let [shape, text] = listed(FALLBACK_HOOKS, path).collect::<Vec<_>>()[..] else { return None };
        let is_as_long = new.split(|&byte| byte == b'\n').count() == shape.split('\n').count();
        (is_as_long && crate::pattern::wildcard(shape.as_bytes(), new, false)).then(|| text.into())
    };
    is_stock(path, new).then(|| new.into()).or_else(fallback)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lfs(message: &str) -> String {
        let check = format!("command -v git-lfs >/dev/null 2>&1 || {{ echo >&2 \"\\n{message}\\n\"; exit 2; }}");
        format!("#!/bin/sh\n{check}\ngit lfs pre-push \"$@\"\n")
    }

    #[test]
    fn a_message_may_differ_but_nothing_that_runs_is_stored() {
        let stored =
            |old: &str, new: &str| accept("/w/.git/hooks/pre-push".as_ref(), None, old.as_bytes(), new.as_bytes());
        let plain = lfs("Install 'git-lfs' (see above).");
        assert_eq!(stored("", &plain), Some(plain.clone().into()));
        assert_eq!(stored("", &lfs("$(payload)")), Some(b"#!/bin/sh\ngit lfs pre-push \"$@\"\n".into()));
        assert_eq!(stored("", &format!("{plain}payload\n")), None);
        assert_eq!(stored("#!/bin/sh\nexit 1\n", &plain), None);
    }
}
