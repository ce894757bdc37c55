//! The JSON that `--report` writes.

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::Context;
use sandpen::history::Step;
use sandpen::{Backend, Denial, Guarantee, Hint, Outcome};
use sandpen_policy::files::append_whole;
use sandpen_policy::{Machine, Request};
use serde::Serialize;

#[derive(Default, Serialize)]
pub struct Report {
    pub backend: Option<Backend>,
    pub started: bool,
    pub exit_code: Option<i32>,
    pub signal: Option<i32>,
    pub timed_out: bool,
    pub duration_ms: u128,
    pub unenforced: Vec<Guarantee>,
    pub denials: Vec<Denial>,
    pub hints: Vec<Hint>,
    pub changed_startup_files: Vec<String>,
    pub step: Option<Step>,
    /// A fix that `sandpen allow` would take.
    #[serde(skip)]
    pub grantable: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

impl Report {
    /// The exit status that stands for a command that ran.
    pub fn status(&self) -> u8 {
        const TIMED_OUT: u8 = 124;
        let signalled = self.signal.map(|signal| 128 + signal);
        // A code of Windows's that doesn't fit must not turn into 0.
        let fitted = |code| u8::try_from(code).unwrap_or(u8::MAX);
        if self.timed_out { TIMED_OUT } else { self.exit_code.or(signalled).map_or(crate::FAILED, fitted) }
    }

    pub fn record(&mut self, outcome: &Outcome) {
        self.exit_code = outcome.status.code();
        #[cfg(unix)]
        {
            self.signal = std::os::unix::process::ExitStatusExt::signal(&outcome.status);
        }
        (self.timed_out, self.duration_ms) = (outcome.timed_out, outcome.duration.as_millis());
        (self.step, self.hints) = (outcome.step.clone(), outcome.hints.clone());
        self.changed_startup_files =
            outcome.changed_startup_files.iter().map(|file| file.display().to_string()).collect();
    }
}

/// Opened before the command runs, so that a report that can't be written stops the run, and no link can come between.
pub struct ReportFile(PathBuf, File);

impl ReportFile {
    pub fn create(path: &Path, request: &Request) -> anyhow::Result<Self> {
        let path = sandpen_policy::output_path(&Machine::current()?, request, path)?;
        // Appending keeps a stream such as /dev/stderr whole.
        let file = if path.starts_with("/dev") && !path.starts_with("/dev/shm") {
            File::options().append(true).open(&path)
        } else {
            create_without_links(&path)
        };
        Ok(Self(path.clone(), file.with_context(|| format!("cannot write the report {}", path.display()))?))
    }

    /// A named sandbox was started before this file was known, and so doesn't guard it.
    fn reclaim(&self) -> anyhow::Result<()> {
        #[cfg(target_os = "linux")]
        if !self.0.starts_with("/dev") {
            use std::os::unix::fs::MetadataExt;
            let (held, named) = (self.1.metadata()?, self.0.symlink_metadata()?);
            anyhow::ensure!((held.dev(), held.ino()) == (named.dev(), named.ino()), "another file has taken its place");
            (held.is_file() && held.len() > 0).then(|| self.1.set_len(0)).transpose()?;
        }
        Ok(())
    }

    pub fn write(self, report: &Report) -> anyhow::Result<()> {
        #[derive(Serialize)]
        struct Versioned<'a> {
            version: u32,
            #[serde(flatten)]
            report: &'a Report,
        }
        let text = serde_json::to_string(&Versioned { version: 1, report })? + "\n";
        self.reclaim().with_context(|| format!("cannot write the report {}", self.0.display()))?;
        let written = append_whole(&self.1, text.as_bytes());
        if written.is_err() && self.0.symlink_metadata().is_ok_and(|entry| entry.is_file()) {
            let _ = std::fs::remove_file(&self.0);
        }
        written.with_context(|| format!("cannot write the report {}", self.0.display()))
    }
}

/// The path is real, but a sandbox that is running could put a link on its way.
fn create_without_links(path: &Path) -> std::io::Result<File> {
    #[cfg(target_os = "linux")]
    {
        use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, openat2};
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::TRUNC | OFlags::CLOEXEC;
        match openat2(CWD, path, flags, Mode::from_raw_mode(0o666), ResolveFlags::NO_SYMLINKS) {
            // As inside a sandbox, or on an old kernel.
            Err(rustix::io::Errno::NOSYS | rustix::io::Errno::PERM) => {}
            opened => return Ok(opened?.into()),
        }
    }
    File::create(path)
}

/// A caller that asked for a report gets one, even if the other flags can't be read.
pub fn write_for_bad_flags(error: &str) {
    let arguments: Vec<_> = std::env::args_os().skip(1).take_while(|argument| argument != "--").collect();
    let separate = arguments.windows(2).find(|pair| pair[0] == "--report").map(|pair| PathBuf::from(&pair[1]));
    let joined = || arguments.iter().find_map(|argument| Some(argument.to_str()?.strip_prefix("--report=")?.into()));
    let named =
        separate.or_else(joined).filter(|path| arguments[0] == "run" && !path.to_string_lossy().starts_with('-'));
    if let Some(file) = named.and_then(|path| ReportFile::create(&path, &Request::default()).ok()) {
        let _ = file.write(&Report { error: Some(error.into()), ..Report::default() });
    }
}
