//! Starting the init through the system's `bwrap`, for hosts that let only that program make namespaces.

mod arguments;

use std::fs::File;
use std::io::{self, Seek, Write};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::PathBuf;
use std::process::Command;

use rustix::fs::MemfdFlags;
use sandpen_confine::channel::Channel;
use sandpen_confine::compile::mediation::granted_terminals;
use sandpen_confine::paths::by_fd;
use sandpen_confine::protocol::Setup;
use sandpen_confine::sys::join::Joins;
use sandpen_confine::{Doing, Failure, Step};

use self::arguments::Arguments;
use super::restarted::Restarted;

/// Few plans show more files than this with other content.
const USUAL_FILES: usize = 12;

pub fn find() -> Step<PathBuf> {
    let message = "there is no /usr/bin/bwrap that belongs to root; install the bubblewrap package";
    super::runtime::installed("bwrap").ok_or_else(|| Failure { message: message.into(), unavailable: true })
}

/// A `bwrap` that waits for its arguments. It is killed if they never come.
pub struct Bwrap {
    init: Option<Restarted>,
    /// It reads this to the end before it reads `arguments`.
    gate: Channel,
    arguments: File,
    /// For the contents that the arguments name.
    files: Vec<File>,
}

impl Bwrap {
    pub fn ahead_of_plan() -> Option<Self> {
        Self::load(USUAL_FILES, &Joins::default()).ok()
    }

    fn load(files: usize, joins: &Joins) -> Step<Self> {
        let in_memory = || rustix::fs::memfd_create("file", MemfdFlags::CLOEXEC).map(File::from).doing("make a file");
        let (arguments, files) = (in_memory()?, (0..files).map(|_| in_memory()).collect::<Step<Vec<_>>>()?);
        let (gate, their_gate) = Channel::pair().doing("make a channel")?;
        let this_program = OwnedFd::from(File::open("/proc/self/exe").doing("open this program")?);
        let lists = [their_gate.as_fd(), arguments.as_fd()];
        let mut command = Command::new(find()?);
        command.args(["--unshare-user", "--unshare-ipc", "--cap-drop", "ALL"]);
        if joins.processes.is_none() {
            command.args(["--unshare-pid", "--as-pid-1"]);
        }
        command.args(lists.iter().flat_map(|list| ["--args".into(), list.as_raw_fd().to_string()]));
        command.arg("--").arg(by_fd(&this_program));
        let inherited: Vec<_> = files.iter().map(AsFd::as_fd).chain(lists).chain([this_program.as_fd()]).collect();
        Ok(Self { init: Some(Restarted::start(command, &inherited, joins)?), gate, arguments, files })
    }

    fn instruct(mut self, arguments: &Arguments) -> io::Result<Restarted> {
        // bwrap reads from our position, so if this process is killed half-way, it finds nothing.
        let fill = |mut file: &File, content: &[u8]| file.write_all(content).and_then(|()| file.rewind());
        self.files.iter().zip(&arguments.files).try_for_each(|(file, content)| fill(file, content))?;
        fill(&self.arguments, &arguments.list(&self.files)?)?;
        self.gate.finish();
        self.init.take().ok_or_else(|| io::ErrorKind::NotFound.into())
    }
}

impl Drop for Bwrap {
    fn drop(&mut self) {
        self.init.take().into_iter().for_each(Restarted::cancel);
    }
}

pub fn start(setup: &Setup, loaded: Option<Bwrap>, joins: &Joins) -> Step<Restarted> {
    if !setup.mediation.files && granted_terminals(&setup.plan.rules).next().is_some() {
        let message = "only the broker can give it a terminal of the host's; leave the broker on".into();
        return Err(Failure { message, unavailable: true });
    }
    let arguments = Arguments::of(setup);
    let files = arguments.files.len();
    let bwrap = loaded.filter(|bwrap| bwrap.files.len() >= files).map_or_else(|| Bwrap::load(files, joins), Ok)?;
    bwrap.instruct(&arguments).doing("run bwrap")
}
