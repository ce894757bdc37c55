//! Reading, writing, editing and listing files, with just the rights that a sandbox's commands have.
//!
//! ```no_run
//! # let sandbox = sandpen::Sandbox::builder().build()?;
//! sandbox.file("notes/todo.txt").write("one\n")?;
//! let changed = sandbox.file("notes/todo.txt").edit("one", "two")?;
//! assert_eq!(sandbox.file("notes/todo.txt").read()?.bytes, b"two\n");
//! # Ok::<(), sandpen::Error>(())
//! ```
//!
//! Each operation is one confined command. So it sees the files as commands do, meets the same guards and the gate, uses
//! up what was granted once, and is a step in the history. Where the sandbox is what stopped it, the error is of the
//! kind [`ErrorKind::Denied`], and [`Error::denials`] has the fix.

mod script;
mod text;

use std::ffi::OsString;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use sandpen_policy::text::printable;
use sandpen_policy::{Access, Checker, Plan, resolve};
use serde::Serialize;

use self::script::Operation;
use crate::launch::Launch;
use crate::{Answer, Denial, Error, ErrorKind, Question, Sandbox};

/// The most that one operation reads or writes.
pub const MOST_BYTES: usize = 64 << 20;
/// The most entries that a [`Listing`] has.
pub const MOST_ENTRIES: usize = 10_000;
/// How much of a file shows how its lines end.
const SAMPLE: usize = 64 << 10;

/// A path in a [`Sandbox`], which need not exist. Links are followed as far as a command could follow them.
///
/// It borrows nothing, so it can go to another thread, as with tokio's `spawn_blocking`.
#[derive(Clone)]
pub struct File {
    launch: Launch,
    path: PathBuf,
    /// Held from reading a file to writing it, so that two edits at once lose neither.
    changing: Arc<Mutex<()>>,
}

/// What was read.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Content {
    /// Exactly as the file has them.
    pub bytes: Vec<u8>,
    /// The size of the whole file.
    pub size: u64,
    /// The file goes on after these bytes.
    pub has_more: bool,
}

/// What a write or an edit did.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Changed {
    /// There was no such file before.
    pub created: bool,
    /// How many places an edit replaced.
    pub replacements: usize,
    /// Its step in the history. `None` if it changed nothing there, as in a temp folder.
    pub step: Option<sandpen_history::Step>,
    /// The file, if it is a shell's or an editor's start-up file. What those hold runs later, outside the sandbox.
    pub changed_startup_files: Vec<PathBuf>,
}

/// What a folder holds.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Listing {
    /// By name, those that start with a dot included.
    pub entries: Vec<Entry>,
    /// It holds more than [`MOST_ENTRIES`].
    pub has_more: bool,
    /// Not empty if the host's folder can't be read, and this is only what the sandbox has in its place.
    pub denials: Vec<Denial>,
}

/// One name in a folder.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Entry {
    /// It is untrusted text: escape it before you show it.
    pub name: OsString,
    /// For a link, what it leads to.
    pub kind: Kind,
    /// It is a symbolic link.
    pub is_link: bool,
}

/// What an [`Entry`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Kind {
    /// A regular file.
    File,
    /// A folder.
    Folder,
    /// A FIFO, a socket, a device, or a link that leads nowhere.
    Other,
}

impl Sandbox {
    /// Names a file or folder to [read, write, edit or list](crate::files). A relative path starts at the workspace.
    pub fn file(&self, path: impl AsRef<Path>) -> File {
        File { launch: self.command("").launch, path: self.workspace().join(path), changing: self.changing.clone() }
    }
}

impl File {
    /// Why the agent wants this, for the gate's judge. The gate takes the operations for `cat`, `tee` and `ls`.
    pub fn justification(&mut self, text: impl Into<String>) -> &mut Self {
        self.launch.justification = Some(text.into());
        self
    }

    /// See [`Command::ask_with`](crate::Command::ask_with).
    pub fn ask_with(&mut self, ask: impl Fn(&Question) -> Option<Answer> + Send + Sync + 'static) -> &mut Self {
        self.launch.ask = Some(Arc::new(ask));
        self
    }

    /// The whole file. One of more than [`MOST_BYTES`] is [`ErrorKind::TooLarge`].
    pub fn read(&self) -> Result<Content, Error> {
        let content = self.read_from("-c", 1, MOST_BYTES, true)?;
        if content.has_more || content.size > MOST_BYTES as u64 {
            return Err(self.too_large(Operation::Read, "; read it in parts"));
        }
        Ok(content)
    }

    /// Up to `most` bytes, and no more than [`MOST_BYTES`], after the first `offset`. The file may have any size.
    pub fn read_part(&self, offset: u64, most: usize) -> Result<Content, Error> {
        self.read_from("-c", offset.saturating_add(1), most, false)
    }

    /// The same from the start of a line. The first line is 1.
    pub fn read_from_line(&self, line: u64, most: usize) -> Result<Content, Error> {
        self.read_from("-n", line, most, false)
    }

    fn read_from(&self, unit: &str, first: u64, most: usize, is_whole: bool) -> Result<Content, Error> {
        // A shell counts with signed numbers.
        let (first, most) = (first.clamp(1, 1 << 62), most.min(MOST_BYTES));
        let largest = if is_whole { most.to_string() } else { String::new() };
        let arguments = [unit.into(), first.to_string(), (most + 1).to_string(), largest];
        let (said, ended) = self.run(Operation::Read, arguments.map(Into::into).into(), |talk| {
            Some((talk.line()?.parse().ok()?, talk.bytes(most + 1)))
        })?;
        let (size, mut bytes) = said.ok_or_else(|| ended.error())?;
        let has_more = bytes.len() > most;
        // The pipe hides a failure of `tail`, which also complains when it is cut short.
        if !ended.outcome.success() || !has_more && !ended.outcome.stderr.is_empty() {
            return Err(ended.error());
        }
        bytes.truncate(most);
        Ok(Content { bytes, size, has_more })
    }

    /// Makes these bytes the file's content, and makes its folders if they are missing. A file that is there keeps its
    /// mode and its links.
    pub fn write(&self, content: impl AsRef<[u8]>) -> Result<Changed, Error> {
        let content = self.within_limit(Operation::Write, content.as_ref())?;
        self.change(Operation::Write, 1, |_| Ok((content.into(), 0)))
    }

    /// The same, but a file that has CRLF line ends or a byte order mark keeps them.
    pub fn write_text(&self, text: &str) -> Result<Changed, Error> {
        let text = self.within_limit(Operation::Write, text.as_bytes())?;
        self.change(Operation::Write, SAMPLE, |old| Ok((text::in_the_manner_of(old, text), 0)))
    }

    /// Replaces the one place that holds `old`. With none that is [`ErrorKind::NoMatch`], with several
    /// [`ErrorKind::SeveralMatches`], and nothing changes. A plain line end also stands for a file's CRLF, in both texts.
    pub fn edit(&self, old: impl AsRef<[u8]>, new: impl AsRef<[u8]>) -> Result<Changed, Error> {
        self.replace(old.as_ref(), new.as_ref(), false)
    }

    /// The same for every place.
    pub fn edit_all(&self, old: impl AsRef<[u8]>, new: impl AsRef<[u8]>) -> Result<Changed, Error> {
        self.replace(old.as_ref(), new.as_ref(), true)
    }

    fn replace(&self, old: &[u8], new: &[u8], all: bool) -> Result<Changed, Error> {
        self.change(Operation::Edit, MOST_BYTES + 1, |content| {
            let content = self.within_limit(Operation::Edit, content)?;
            text::replace(content, old, new, all).map_err(|(kind, cause)| self.error(Operation::Edit, kind, &cause))
        })
    }

    /// `make` gets the first `most` bytes of the file, and gives its new content and the number of replacements.
    fn change(
        &self,
        operation: Operation,
        most: usize,
        make: impl FnOnce(&[u8]) -> Result<(Vec<u8>, usize), Error>,
    ) -> Result<Changed, Error> {
        if ["/", "/.", "/.."].iter().any(|end| self.path.as_os_str().as_encoded_bytes().ends_with(end.as_bytes())) {
            return Err(self.error(operation, ErrorKind::WrongKind, "that is a folder's path"));
        }
        let real = resolve(&self.path).path;
        let is_guarded = self.with_plan(|plan| Checker::new(plan, None).verdict(Access::Write, &real).part.is_some());
        let mark = getrandom::u64()
            .map_err(|cause| Error::io("get a random number")(std::io::Error::other(cause.to_string())))?;
        let arguments = vec![
            self.path.parent().unwrap_or(&self.path).into(),
            most.to_string().into(),
            if is_guarded { "yes" } else { "" }.into(),
        ];
        let mut _turn = None;
        let (said, ended) = self.run(operation, arguments, |talk| {
            // Only now, since the gate may have kept this one waiting for a person.
            _turn = Some(crate::lock(&self.changing));
            let (created, old) = talk.old_content(&format!("{mark:016x}"), most)?;
            Some(make(&old).and_then(|(new, replacements)| {
                self.within_limit(operation, &new)?;
                talk.send(new, old).map(|()| (created, replacements))
            }))
        })?;
        let (created, replacements) = said.ok_or_else(|| ended.error())??;
        if !ended.outcome.success() || ended.was_refused_afterwards() {
            return Err(ended.error());
        }
        let crate::Outcome { step, changed_startup_files, .. } = ended.outcome;
        Ok(Changed { created, replacements, step, changed_startup_files })
    }

    /// The folder's entries.
    pub fn list(&self) -> Result<Listing, Error> {
        /// A name of 255 characters, in UTF-8.
        const LONGEST_ENTRY: usize = 1024;
        let arguments = vec![(MOST_ENTRIES + 1).to_string().into()];
        let (said, ended) =
            self.run(Operation::List, arguments, |talk| talk.bytes((MOST_ENTRIES + 1) * LONGEST_ENTRY))?;
        if !ended.outcome.success() {
            return Err(ended.error());
        }
        let mut entries: Vec<_> = said.split(|&byte| byte == 0).filter_map(entry).take(MOST_ENTRIES + 1).collect();
        let denials: Vec<_> = ended.unreadable.iter().cloned().collect();
        if entries.is_empty() && !denials.is_empty() {
            return Err(ended.error());
        }
        let has_more = entries.len() > MOST_ENTRIES;
        entries.truncate(MOST_ENTRIES);
        entries.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(Listing { entries, has_more, denials })
    }

    fn with_plan<T>(&self, look: impl FnOnce(&Plan) -> T) -> T {
        self.launch.warden.first.journal.with_current(look)
    }

    fn within_limit<'a>(&self, operation: Operation, bytes: &'a [u8]) -> Result<&'a [u8], Error> {
        if bytes.len() > MOST_BYTES { Err(self.too_large(operation, "; use a command")) } else { Ok(bytes) }
    }

    fn too_large(&self, operation: Operation, advice: &str) -> Error {
        self.error(operation, ErrorKind::TooLarge, &format!("it is past the limit of {} MiB{advice}", MOST_BYTES >> 20))
    }

    fn error(&self, operation: Operation, kind: ErrorKind, cause: &str) -> Error {
        Error::new(kind, format!("cannot {} {}: {cause}", operation.name(), printable(&self.path.to_string_lossy())))
    }
}

fn entry(record: &[u8]) -> Option<Entry> {
    let [kind, link, name @ ..] = record else { return None };
    let kind = match kind {
        b'f' => Kind::File,
        b'd' => Kind::Folder,
        _ => Kind::Other,
    };
    #[cfg(unix)]
    let name = std::os::unix::ffi::OsStringExt::from_vec(name.into());
    #[cfg(not(unix))]
    let name = String::from_utf8_lossy(name).into_owned().into();
    Some(Entry { name, kind, is_link: *link == b'l' })
}

impl fmt::Debug for File {
    fn fmt(&self, to: &mut fmt::Formatter) -> fmt::Result {
        to.debug_struct("File").field("path", &self.path).finish_non_exhaustive()
    }
}
