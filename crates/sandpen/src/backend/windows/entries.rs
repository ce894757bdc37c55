//! The access-control entries that carry out a plan.
//!
//! Entries stay on the files between runs. Each grant and each denial has an identifier of its own, and counts only for
//! a token that holds it: so what one policy left behind does nothing to the next.

use std::collections::BTreeSet;
use std::fmt;
use std::path::{Path, PathBuf};

use sandpen_policy::text::printable;
use sandpen_policy::{Access, Effect, Found, Rules};
use serde::{Deserialize, Serialize};

use super::sid::{Sid, plain};
use crate::Error;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    /// Denies every change, here and below.
    Protect,
    /// Denies deleting or renaming this one folder.
    Pin,
    /// Takes away the right to delete by way of the parent folder, which would get round the two above.
    NoDeleteChild,
    Write,
    /// The integrity label that lets a low-integrity process write at all.
    LowLabel,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Entry {
    pub path: PathBuf,
    pub kind: Kind,
    pub sid: Sid,
    /// It is on a folder of sandpen's own, and goes when that does.
    #[serde(skip)]
    pub is_private: bool,
}

impl Entry {
    fn new(path: &Path, kind: Kind, is_private: bool) -> Self {
        let capability = || Sid::capability(&real_name(path));
        let sid = match kind {
            Kind::Write => capability(),
            Kind::Protect => capability().with(1),
            Kind::Pin => capability().with(2),
            Kind::NoDeleteChild => Sid::everyone(),
            Kind::LowLabel => Sid::low_integrity(),
        };
        Self { path: path.into(), kind, sid, is_private }
    }
}

impl fmt::Display for Entry {
    fn fmt(&self, to: &mut fmt::Formatter) -> fmt::Result {
        let kind = match self.kind {
            Kind::Protect => "deny changes",
            Kind::Pin => "deny delete",
            Kind::NoDeleteChild => "deny delete-child",
            Kind::Write => "allow write",
            Kind::LowLabel => "label low",
        };
        write!(to, "{kind:<18}{:<32}{}", self.sid.to_string(), printable(&self.path.to_string_lossy()))
    }
}

/// With the letter case that is on the disk, and a mapped drive as the share that it is.
fn real_name(path: &Path) -> String {
    plain(&path.canonicalize().as_deref().unwrap_or(path).to_string_lossy())
}

/// In order: a folder comes before what is in it.
pub fn of(rules: &Rules, home: &Path) -> Result<BTreeSet<Entry>, Error> {
    let mut entries = BTreeSet::new();
    let in_writable = |path: &Path| path.parent().is_some_and(|folder| rules.allows(Access::Write, folder));
    let mut protected = Vec::new();
    for rule in rules.literal() {
        if !rules.allows(Access::Write, &rule.path) {
            protected.extend((rule.found != Found::Nothing).then(|| rule.path.clone()));
        } else if matches!(rule.effect, Effect::Write | Effect::Scratch) && !in_writable(&rule.path) {
            check_root(rules, &rule.path, home)?;
            let kinds = [Kind::Write, Kind::LowLabel]
                .into_iter()
                .chain((rule.found != Found::File).then_some(Kind::NoDeleteChild));
            entries.extend(kinds.map(|kind| Entry::new(&rule.path, kind, rule.effect == Effect::Scratch)));
        }
    }
    for rule in rules.patterns() {
        rules.progress(rule, &rule.path).inspect(|progress| {
            progress.search(&rule.path, &mut |found| {
                protected.extend((!found.is_symlink()).then_some(found));
                false
            });
        });
    }
    for path in protected.iter().filter(|path| in_writable(path)) {
        entries.insert(Entry::new(path, Kind::Protect, false));
        let movable =
            path.ancestors().skip(1).filter(|folder| in_writable(folder) && rules.allows(Access::Write, folder));
        entries.extend(movable.map(|folder| Entry::new(folder, Kind::Pin, false)));
    }
    Ok(entries)
}

fn check_root(rules: &Rules, root: &Path, home: &Path) -> Result<(), Error> {
    let name = real_name(root);
    let problem = if name.starts_with(r"\\") {
        "is on a network share, whose server does not see the sandbox's token; work on a local drive, or in WSL2"
    } else if rules.within(home, root) || !name.contains('\\') {
        "is too wide: all in it would be labelled low-integrity. Grant single folders in place of assistant mode or the home"
    } else {
        return Ok(());
    };
    Err(Error::confinement(format!("the windows back end can't make {} writable, since it {problem}", root.display())))
}

#[cfg(test)]
mod tests {
    use sandpen_policy::Effect::{Hide, Protect, Read, Scratch, Write};
    use sandpen_policy::Found::{File, Folder, Nothing};
    use sandpen_policy::pattern::Pattern;
    use sandpen_policy::{Reason, Rule};

    use super::*;

    type Given<'a> = &'a [(Effect, &'a str, Found)];

    fn rules(given: Given) -> Rules {
        let mut rules = Rules::new(true);
        given
            .iter()
            .for_each(|&(effect, path, found)| rules.add(Rule::built_in(path.into(), found, effect, Reason::Asked)));
        rules
    }

    fn planned(given: Given) -> Result<Vec<String>, Error> {
        let entries = of(&rules(given), Path::new("Q:/Users/me"))?;
        let telling = entries.iter().filter(|entry| !matches!(entry.kind, Kind::LowLabel | Kind::NoDeleteChild));
        Ok(telling.map(|entry| format!("{:?} {}", entry.kind, entry.path.display())).collect())
    }

    #[test]
    fn entries_are_made_only_where_the_verdict_changes() {
        let work = (Write, "Q:/w", Folder);
        let table: [(Given, &[&str]); 9] = [
            (&[(Read, "Q:/w", Folder), (Protect, "Q:/w/.git/hooks", Folder)], &[]),
            (&[work, (Write, "R:/extra", Folder)], &["Write Q:/w", "Write R:/extra"]),
            (&[work, (Write, "Q:/w/inner", Folder), (Read, "Q:/w/docs", Folder)], &["Write Q:/w"]),
            (
                &[work, (Protect, "Q:/w/.git/hooks", Folder)],
                &["Write Q:/w", "Pin Q:/w/.git", "Protect Q:/w/.git/hooks"],
            ),
            (&[work, (Hide, "q:/W/.env", File)], &["Write Q:/w", "Protect q:/W/.env"]),
            (&[work, (Protect, "Q:/w/missing", Nothing), (Hide, "Q:/Users/me/.ssh", Folder)], &["Write Q:/w"]),
            (&[work, (Protect, "Q:/w/a", Folder), (Protect, "Q:/w/a/b", File)], &["Write Q:/w", "Protect Q:/w/a"]),
            (
                &[work, (Protect, "Q:/w/a", Folder), (Write, "Q:/w/a/out", Folder)],
                &["Write Q:/w", "Protect Q:/w/a", "Write Q:/w/a/out"],
            ),
            (&[work, (Protect, "Q:/w", Folder)], &[]),
        ];
        for (given, expected) in table {
            assert_eq!(planned(given).unwrap(), expected, "{given:?}");
        }
    }

    #[test]
    fn a_writable_folder_gets_a_grant_a_label_and_no_deleting_by_parent() {
        let given =
            [(Write, "C:/Workspaces/scripts", Folder), (Write, "Q:/notes.txt", File), (Scratch, "Q:/t", Nothing)];
        let entries = of(&rules(&given), Path::new("Q:/Users/me")).unwrap();
        let at = |path: &str| -> Vec<_> {
            let here = entries.iter().filter(|entry| entry.path == Path::new(path));
            here.map(|entry| (entry.kind, entry.sid.to_string(), entry.is_private)).collect()
        };
        let expected = [
            (Kind::NoDeleteChild, "S-1-1-0".into(), false),
            (Kind::Write, "S-1-4-1022062912-955841020".into(), false),
            (Kind::LowLabel, "S-1-16-4096".into(), false),
        ];
        assert_eq!(at("C:/Workspaces/scripts"), expected);
        assert!(at("Q:/notes.txt").iter().map(|entry| entry.0).eq([Kind::Write, Kind::LowLabel]));
        assert!(at("Q:/t").iter().map(|entry| entry.2).eq([true; 3]));
    }

    #[test]
    fn the_home_a_drive_and_a_share_are_refused() {
        for (root, words) in [
            ("Q:/Users/me", "too wide"),
            ("q:/USERS", "too wide"),
            ("R:/", "too wide"),
            (r"\\?\UNC\localhost\no-such-share\work", "network share"),
        ] {
            assert!(planned(&[(Write, root, Folder)]).unwrap_err().to_string().contains(words), "{root}");
        }
    }

    #[test]
    fn a_pattern_protects_the_matches_that_exist() {
        let folder = tempfile::tempdir().unwrap();
        std::fs::create_dir(folder.path().join("keys")).unwrap();
        ["keys/a.PEM", "keys/a.txt"].iter().for_each(|name| std::fs::write(folder.path().join(name), "").unwrap());
        let mut rules = rules(&[(Write, folder.path().to_str().unwrap(), Folder)]);
        let pattern = Pattern::split(Path::new("**/*.pem")).1;
        rules.add(Rule { pattern, ..Rule::built_in(folder.path().into(), Folder, Protect, Reason::Asked) });
        let entries = of(&rules, Path::new("Q:/Users/me")).unwrap();
        let inner =
            entries.into_iter().filter(|entry| entry.path != folder.path()).map(|entry| (entry.kind, entry.path));
        let expected = [(Kind::Pin, folder.path().join("keys")), (Kind::Protect, folder.path().join("keys/a.PEM"))];
        assert_eq!(inner.collect::<Vec<_>>(), expected);
    }
}
