//! The part of a plan that is about `.env` files.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::system::System;
use crate::dotenv::{self, Key, Notes, StandIns, Tracking};
use crate::files::{digest, read_small};
use crate::sources::Consult;
use crate::text::{printable, shell_words};
use crate::{Backend, Effect, Found, Machine, Plan, Reason, Rule};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Dotenvs {
    /// Those that had something to hide when the plan was made.
    pub files: Vec<OsString>,
    pub hiding: Hiding,
    pub key: Key,
    /// An earlier run has hidden something.
    has_past: bool,
    /// A digest of each value that a secret could take from them, to tell when it changes.
    #[serde(skip)]
    pub values: BTreeMap<String, String>,
}

impl Dotenvs {
    /// Whether a command can have stand-ins to write.
    pub fn are_in_use(&self) -> bool {
        self.has_past || !self.files.is_empty()
    }
}

/// How the broker makes commands read its copy of a file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Hiding {
    #[default]
    Off,
    /// The copy is mounted on the file.
    ByMounts,
    /// It answers each `open` and `stat`, which slows them all.
    ByCalls,
}

fn grant(path: &Path) -> String {
    printable(&shell_words(&["--read".into(), path.display().to_string()]))
}

/// Whether modes keep even its owner out. Root reads it all the same, but root's broker can't.
#[cfg(unix)]
fn is_closed(file: &Path) -> bool {
    use std::os::unix::fs::MetadataExt;
    let lacks = |path: &Path, bit| path.consult().metadata().is_ok_and(|entry| entry.mode() & bit == 0);
    lacks(file, 0o400) || file.ancestors().skip(1).any(|folder| lacks(folder, 0o100))
}

#[cfg(not(unix))]
fn is_closed(_: &Path) -> bool {
    false
}

impl Plan {
    /// In the workspace's folder of private caches, where its brokers keep theirs.
    pub fn dotenv_notes(&self) -> Notes {
        Notes::new(Some(&self.cache_root.join("notes")))
    }

    pub fn stand_ins(&self, notes: Notes) -> StandIns {
        StandIns::new(self.dotenvs.key, self.egress.secrets.keys().cloned().collect(), notes)
    }

    pub(super) fn find_dotenvs(&mut self, machine: &Machine) {
        let (mut stand_ins, mut tracking) = (self.stand_ins(self.dotenv_notes()), Tracking::default());
        self.dotenvs.has_past = !stand_ins.notes.files.is_empty();
        for path in dotenv::search(self, &stand_ins.notes).files {
            let real = match path.consult().symlink_metadata().map(|entry| entry.is_file()) {
                Ok(true) if is_closed(&path) => Err(ErrorKind::PermissionDenied.into()),
                Ok(true) if crate::resolve(&path).path == path => read_small(&path),
                Err(cause) if cause.kind() == ErrorKind::PermissionDenied => Err(cause),
                _ => continue,
            };
            let name = printable(&path.to_string_lossy());
            match real {
                Ok(real) => {
                    let (has_secrets, has_stand_in) =
                        (stand_ins.shown(&path, &real).is_some(), dotenv::has_stand_in(&real));
                    if !(has_secrets || has_stand_in) || tracking.has(&stand_ins.notes, &path, &real) {
                        continue;
                    } else if has_stand_in {
                        self.notices.push(format!(
                            "{name} has stand-ins in place of its secrets; `touch` it in a sandbox to bring those back"
                        ));
                    }
                    self.dotenvs.files.extend(has_secrets.then(|| path.into()));
                }
                Err(cause) if cause.kind() == ErrorKind::NotFound => {}
                Err(cause)
                    if cause.kind() == ErrorKind::PermissionDenied
                        && path.consult().exists()
                        && !machine.owns(&path) => {}
                // A command could make it readable.
                Err(cause) => {
                    let fix = grant(&path);
                    self.notices.push(format!(
                        "{name} is hidden, since it can't be checked for secrets: {cause}; to show it: {fix}"
                    ));
                    self.rules.add(Rule::built_in(path, Found::File, Effect::Hide, Reason::Credentials));
                }
            }
        }
        let value = |name: &String| Some((name.clone(), digest(self.dotenv_secret(name).ok()??.0.as_bytes())));
        self.dotenvs.values = self.egress.secrets.keys().filter_map(value).collect();
        if System::of(self.backend) != System::Linux {
            let notice = |path: &OsString| {
                let (name, fix) = (printable(&path.to_string_lossy()), grant(path.as_ref()));
                format!("this back end can't hide the secrets in {name}; hide the file with --hide, or add {fix}")
            };
            self.notices.extend(self.dotenvs.files.iter().map(notice));
        }
    }

    /// For a Linux back end, once it is known whether the sandbox lasts.
    pub fn hide_dotenvs(&mut self, key: Key) {
        self.dotenvs.key = key;
        let is_needed = !self.dotenvs.files.is_empty() || self.lasts && self.dotenvs.has_past;
        self.dotenvs.hiding = match self.backend {
            Backend::Namespaces | Backend::Bubblewrap if self.broker => Hiding::ByMounts,
            _ if self.broker && is_needed => Hiding::ByCalls,
            _ => Hiding::Off,
        };
        if !self.broker {
            let mut stand_ins = self.stand_ins(self.dotenv_notes());
            for path in self.dotenvs.files.clone().iter().map(Path::new) {
                let real = read_small(path).unwrap_or_default();
                let _ = stand_ins.notes.add_file(path).and_then(|()| stand_ins.keep_values(path, &real));
                self.show_instead(path, stand_ins.shown(path, &real).unwrap_or(real));
            }
        }
    }

    pub fn shows_stand_ins_in(&self, path: &Path) -> bool {
        System::of(self.backend) == System::Linux && self.dotenvs.files.iter().any(|file| file == path)
    }

    /// Whether the file at this path has, or has had, values that commands aren't shown.
    pub fn may_hide_values_in(&self, notes: &Notes, path: &Path) -> bool {
        let is_untracked = || dotenv::is_named(path) && !Tracking::default().has(notes, path, &[]);
        (notes.files.contains(path) || is_untracked()) && !dotenv::is_granted(self, path)
    }

    /// A secret's value from the `.env` files, and the stand-in that they show for it. The error says why none will do.
    pub fn dotenv_secret(&self, name: &str) -> Result<Option<(String, String)>, String> {
        let mut stand_ins = self.stand_ins(self.dotenv_notes());
        let value = |path: &OsString| Some((path.into(), stand_ins.value_of(name, &read_small(path.as_ref()).ok()?)?));
        let mut found: Vec<(PathBuf, Vec<u8>)> = self.dotenvs.files.iter().filter_map(value).collect();
        found.retain(|(path, value)| !stand_ins.is_set(path, value));
        let mut nearest = self.cwd.ancestors().flat_map(|folder| [".env.local", ".env"].map(|name| folder.join(name)));
        let nearest = nearest.find_map(|path| found.iter().find(|(file, _)| *file == crate::resolve(&path).path));
        let Some((path, value)) = nearest.or(found.first()) else { return Ok(None) };
        if let Some((other, _)) = found.iter().find(|(_, other)| nearest.is_none() && other != value) {
            return Err(format!("{} and {} give it different values", path.display(), other.display()));
        }
        match str::from_utf8(value).ok().filter(|text| !text.contains("${") && !text.contains('\\')) {
            Some(text) => Ok(Some((text.into(), stand_ins.stand_in(value)))),
            None => Err(format!(
                "its value in {} has a `${{…}}` or a backslash, which libraries read differently",
                path.display()
            )),
        }
    }
}
