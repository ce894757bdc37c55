//! A change to one file, which is shown before it is made.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::Context;
use sandpen_policy::files::{Existing, write_whole};
use sandpen_policy::text::printable;

use super::entry::LAUNCHER;
use crate::output::show;

/// `None` is no file.
pub struct Change {
    pub path: PathBuf,
    pub old: Option<String>,
    pub new: Option<String>,
}

pub fn read(path: &Path) -> anyhow::Result<Option<String>> {
    match fs::metadata(path) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(None),
        Ok(found) if !found.is_file() => anyhow::bail!("{} is not a regular file", path.display()),
        _ => fs::read_to_string(path).map(Some).with_context(|| format!("cannot read {}", path.display())),
    }
}

impl Change {
    pub fn to(path: PathBuf, new: Option<String>) -> anyhow::Result<Self> {
        Ok(Self { old: read(&path)?, path, new })
    }

    /// With no lines around the changed ones: settings hold tokens.
    pub fn show(&self, is_users: bool) -> anyhow::Result<()> {
        let verb = match (&self.old, &self.new) {
            (None, _) => "create",
            (_, None) => "delete",
            _ => "change",
        };
        show(format!("{verb} {}", printable(&self.path.to_string_lossy())))?;
        let [old, new] = [&self.old, &self.new].map(|text| text.as_deref().unwrap_or_default());
        let whole = [old, new].map(|text| text.lines().collect::<Vec<_>>());
        // A line that only gains or loses its comma is no change worth showing.
        let [old, new] = whole.clone().map(|lines| lines.iter().map(|it| it.trim_end_matches(',')).collect::<Vec<_>>());
        for change in similar::TextDiff::from_slices(&old, &new).iter_all_changes().filter(|_| is_users) {
            let line = match (change.old_index(), change.new_index()) {
                (Some(index), None) => whole[0][index],
                (None, Some(index)) => whole[1][index],
                _ => continue,
            };
            show(format!("  {} {}", change.tag(), printable(&line.replace('\t', "  "))))?;
        }
        Ok(())
    }

    pub fn make(&self) -> anyhow::Result<()> {
        // A link into the user's dotfiles stays a link.
        let real = sandpen_policy::resolve(&self.path).path;
        let make = || {
            let Some(text) = &self.new else { return fs::remove_file(&real) };
            let mode = fs::metadata(&real).ok().map(|found| found.permissions());
            if mode.as_ref().is_some_and(fs::Permissions::readonly) {
                let how = "it is read-only; if a tool makes it, add the lines above there, and run `setup` again";
                return Err(std::io::Error::other(how));
            }
            real.parent().map_or(Ok(()), fs::create_dir_all)?;
            write_whole(&real, text.as_bytes(), Existing::Replace)?;
            let mode = if self.path.ends_with(LAUNCHER) { super::os::executable() } else { mode };
            mode.map_or(Ok(()), |mode| fs::set_permissions(&real, mode))
        };
        make().with_context(|| format!("cannot change {}", self.path.display()))
    }

    pub fn reversed(&self) -> Self {
        Self { path: self.path.clone(), old: self.new.clone(), new: self.old.clone() }
    }
}
