//! Making hard links.

use std::fs::File;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::fs::{AtFlags, CWD, FileType, Mode, OFlags};
use rustix::io::{Errno, Result};
use sandpen_history::Act;
use sandpen_policy::catalog::LINK_PROBES;
use sandpen_policy::guard::Part;
use sandpen_policy::pattern::wildcard;
use sandpen_policy::{Access, Arrival, Effect, Need, Reason, Verdict};

use super::create::target_of;
use super::judged::io_errno;
use super::open_flags::Open;
use super::other_names::fill_like;
use super::pid_files::Taking;
use crate::broker::Broker;
use crate::broker::caller::Caller;
use crate::broker::reply::{OK, Reply};
use crate::broker::resolve::{Place, kind};
use crate::calls::At;
use crate::paths::by_fd;

/// Whether a tool links this empty file into a cache only to see if it can.
fn is_link_probe(path: &Path, file: &OwnedFd) -> bool {
    let name = path.file_name().unwrap_or_default().as_encoded_bytes();
    LINK_PROBES.iter().any(|probe| wildcard(probe.as_bytes(), name, false))
        && rustix::fs::fstat(file).is_ok_and(|stat| kind(&stat) == FileType::RegularFile && stat.st_size == 0)
}

impl Broker<'_> {
    pub fn link(&mut self, caller: Caller, from: At, to: At, flags: i32) -> Result<Reply> {
        if flags & !(libc::AT_SYMLINK_FOLLOW | libc::AT_EMPTY_PATH) != 0 {
            return Err(Errno::INVAL);
        }
        let (file, source) = self.subject(caller, from, flags & libc::AT_SYMLINK_FOLLOW != 0, flags, Need::Read)?;
        let place = self.entry(caller, to, Need::Create)?;
        if place.stat().is_ok() {
            return Err(Errno::EXIST);
        }
        let verdict = self.checker.verdict(Access::Write, &place.path);
        self.before_change(caller, &place, &verdict, false)?;
        // A second name would be a way to change the file. Tools answer EXDEV with a copy, which is harmless.
        if let Some(source) = &source {
            let origin = self.checker.verdict(Access::Write, source);
            if verdict.allowed && verdict.is_private() && origin.allowed && is_link_probe(source, &file) {
                let empty = rustix::fs::mknodat(&place.folder, &place.name, FileType::RegularFile, Mode::RUSR, 0);
                return empty.map(|()| OK);
            }
            let is_secret = self.holds_token(source) || !self.may_link_dotenv(source);
            if verdict.allowed && !is_secret && self.plan.rules.writes_through(&place.path) && self.is_in_cache(source)
            {
                return self.copy_for_link(caller, &file, &place, &verdict).map(|()| OK);
            } else if verdict.allowed && (!origin.allowed || origin.is_apart_from(&verdict) || is_secret) {
                return Err(Errno::XDEV);
            }
        }
        if matches!(&verdict.part, Some(Part::Settings(settings)) if self.files.left_out.are_new(settings)) {
            return Err(Errno::XDEV);
        }
        let source = source.and_then(|source| Place::at(&source).ok());
        if let Some(source) = &source {
            self.spare_pid_file(caller, source, Taking::Replacing)?;
        }
        let was_alone = rustix::fs::fstat(&file).is_ok_and(|stat| match &source {
            Some(source) => source.has(&stat) && source.stat().is_ok_and(|named| named.st_nlink == 1),
            None => stat.st_nlink == 0,
        });
        let target = target_of(&file, "".as_ref()).ok();
        self.admit(caller, &place, &verdict, target.as_deref().map_or(Arrival::File, Arrival::Link))?;
        let link = || rustix::fs::linkat(CWD, by_fd(&file), &place.folder, &place.name, AtFlags::SYMLINK_FOLLOW);
        match &source {
            Some(source) => self.history.record(caller, [source, &place], |[from, to]| Act::Link(from, to), link)?,
            None => self.make(caller, &place, link)?,
        }
        self.files.other_names.note_link(&file, was_alone);
        self.note_written_dotenv(caller, &place);
        self.note_change(&place.path);
        Ok(OK)
    }

    fn is_in_cache(&self, path: &Path) -> bool {
        self.plan.rules.decide(Access::Read, path).0.is_some_and(|rule| match rule.effect {
            Effect::Cache | Effect::Private => true,
            // Where there are no overlays.
            Effect::Read | Effect::Scratch => rule.reason == Reason::Private,
            _ => false,
        })
    }

    /// Installers link thousands of files from their cache. Left to copy them, they would make several calls for each.
    fn copy_for_link(&mut self, caller: Caller, file: &OwnedFd, place: &Place, verdict: &Verdict) -> Result<()> {
        if kind(&rustix::fs::fstat(file)?) != FileType::RegularFile {
            return Err(Errno::XDEV);
        }
        let old = File::from(Open::new(libc::O_RDONLY | libc::O_NONBLOCK, 0).again(file).or(Err(Errno::XDEV))?);
        let model = old.metadata().map_err(io_errno)?;
        self.admit(caller, place, verdict, Arrival::File)?;
        self.make(caller, place, || {
            let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL;
            let new = File::from(Open { flags, mode: Mode::RUSR | Mode::WUSR }.at(place)?);
            let filled = fill_like(&new, &old, &model).map_err(io_errno);
            filled.and_then(|()| rustix::fs::fchmod(&new, Mode::from_raw_mode(model.mode() & 0o777))).inspect_err(
                |_| {
                    let _ = rustix::fs::unlinkat(&place.folder, &place.name, AtFlags::empty());
                },
            )
        })?;
        self.note_written_dotenv(caller, place);
        self.note_change(&place.path);
        Ok(())
    }
}
