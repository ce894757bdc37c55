//! As much of git's command line as the stand-in must understand.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

/// The options that take the next word: git's own, and those of `init` and `clone`.
const GITS: Takers = Takers("Cc", &["git-dir", "work-tree", "namespace", "config-env", "attr-source", "super-prefix"]);
#[rustfmt::skip]
const MAKERS: Takers = Takers("obucj", &[
    "origin", "branch", "initial-branch", "upload-pack", "config", "jobs", "template", "reference", "reference-if-able",
    "separate-git-dir", "depth", "shallow-since", "shallow-exclude", "filter", "server-option", "bundle-uri", "revision",
    "ref-format", "object-format",
]);

struct Takers(&'static str, &'static [&'static str]);

impl Takers {
    /// The places of the words that are neither an option nor an option's value.
    fn operands(&self, words: &[OsString]) -> Vec<usize> {
        let (mut found, mut rest) = (Vec::new(), words.iter().map(|word| word.to_string_lossy()).enumerate());
        while let Some((at, word)) = rest.next() {
            match (word.strip_prefix("--"), word.strip_prefix('-')) {
                (Some(""), _) => found.extend(rest.by_ref().map(|(at, _)| at)),
                (Some(name), _) => _ = self.1.contains(&name).then(|| rest.next()),
                (_, Some(letters)) => {
                    let taker = letters.find(|letter| self.0.contains(letter));
                    taker.is_some_and(|at| at + 1 == letters.len()).then(|| rest.next());
                }
                _ => found.push(at),
            }
        }
        found
    }
}

pub struct Call<'a> {
    pub all: &'a [OsString],
    /// Git's own.
    pub options: &'a [OsString],
    pub verb: &'a OsStr,
    pub rest: &'a [OsString],
}

impl<'a> Call<'a> {
    pub fn of(all: &'a [OsString]) -> Option<Self> {
        let at = *GITS.operands(all).first()?;
        Some(Self { all, options: &all[..at], verb: &all[at], rest: &all[at + 1..] })
    }

    /// After each `-C`.
    pub fn folder(&self, cwd: &Path) -> PathBuf {
        self.options.windows(2).filter(|pair| pair[0] == "-C").fold(cwd.into(), |folder, pair| folder.join(&pair[1]))
    }

    /// Also with a value after `=`.
    pub fn has(&self, options: &[&str]) -> bool {
        self.all.iter().any(|word| options.contains(&word.to_string_lossy().split('=').next().unwrap_or_default()))
    }

    pub fn is_quiet(&self) -> bool {
        self.has(&["--quiet"]) || self.rest.iter().any(|word| word.as_encoded_bytes().starts_with(b"-q"))
    }

    /// For `init` and `clone`: the folder that they would fill, and the arguments without it.
    pub fn destination(&self) -> Option<(PathBuf, Vec<OsString>)> {
        let mut others = self.all.to_vec();
        let folder = match (self.verb == "clone", &MAKERS.operands(self.rest)[..]) {
            (false, []) => ".".into(),
            (false, &[at]) | (true, &[_, at]) => others.remove(self.options.len() + 1 + at).into(),
            (true, &[source]) => name_for_clone(self.rest[source].to_str()?)?.into(),
            _ => return None,
        };
        Some((folder, others))
    }
}

fn name_for_clone(source: &str) -> Option<&str> {
    let source = source.trim_end_matches('/').trim_end_matches("/.git").trim_end_matches('/');
    let name = source.rsplit(['/', ':']).next()?;
    let name = name.strip_suffix(".git").or(name.strip_suffix(".bundle")).unwrap_or(name);
    Some(name).filter(|name| !matches!(*name, "" | "." | ".."))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_folder_is_the_one_that_git_would_fill() {
        for (line, expected) in [
            ("init -q", Some(".")),
            ("-C a -c x.y=init init -b main app", Some("app")),
            ("clone --depth 1 -qb topic https://a.test/me/app.git/", Some("app")),
            ("clone -btopic me@a.test:app", Some("app")),
            ("clone ../app/.git --origin=up there", Some("there")),
            ("clone -- -odd", Some("-odd")),
            ("clone", None),
        ] {
            let words: Vec<_> = line.split(' ').map(OsString::from).collect();
            let found = Call::of(&words).unwrap().destination().map(|(folder, _)| folder);
            assert_eq!(found.as_deref(), expected.map(Path::new), "{line}");
        }
    }
}
