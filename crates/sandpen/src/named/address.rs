//! Where a running sandbox is reached: a socket, and for a named one a record of how it was started.

use std::fs::{self, File};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::process::{PidfdFlags, Signal};
use sandpen_confine::channel::Channel;
use sandpen_confine::paths::by_fd;
use sandpen_policy::Machine;
use sandpen_policy::files::{children, digest, private_folder};

use super::messages::{self, Hello, Listed};

const LONGEST_NAME: usize = 100;
/// A keeper answers at once, unless it is stopped or stuck.
const PATIENCE: Duration = Duration::from_secs(20);

/// Digits alone stand for a run that has no name.
pub fn is_name(name: &str) -> bool {
    let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte));
    is_plain && name.len() <= LONGEST_NAME && !name.starts_with('-') && !name.bytes().all(|byte| byte.is_ascii_digit())
}

/// It is held open, since a socket's path must be short.
#[derive(Clone, Debug)]
pub struct Folder {
    held: Arc<File>,
    /// Machines may share a home.
    prefix: String,
}

impl Folder {
    pub fn open(machine: &Machine) -> io::Result<Self> {
        let host = rustix::system::uname();
        let prefix = digest(host.nodename().to_bytes())[..8].into();
        Ok(Self { held: File::open(machine.running_dir())?.into(), prefix })
    }

    pub fn make(machine: &Machine) -> io::Result<Self> {
        let folder = machine.running_dir();
        // A home that isn't there is not ours to make.
        let may_make = machine.home.is_dir() || !folder.starts_with(&machine.home);
        Self::open(machine)
            .or_else(|_| private_folder().recursive(may_make).create(folder).and_then(|()| Self::open(machine)))
    }

    pub fn address(&self, workspace: &Path, name: &str) -> Address {
        let key = digest(&[workspace.as_os_str().as_encoded_bytes(), b"\0", name.as_bytes()].concat());
        Address { folder: self.clone(), key: format!("{}-{}", self.prefix, &key[..24]) }
    }

    pub fn addresses(&self) -> Vec<Address> {
        let sockets = children(by_fd(&self.held).as_ref()).into_iter();
        let keys = sockets.filter_map(|path| Some(path.file_name()?.to_str()?.strip_suffix(".socket")?.to_owned()));
        keys.filter(|key| key.starts_with(&self.prefix)).map(|key| Address { folder: self.clone(), key }).collect()
    }
}

#[derive(Clone, Debug)]
pub struct Address {
    folder: Folder,
    key: String,
}

impl Address {
    fn path(&self, ending: &str) -> PathBuf {
        format!("{}/{}.{ending}", by_fd(&self.folder.held), self.key).into()
    }

    pub fn record(&self) -> PathBuf {
        self.path("json")
    }

    /// Held while a sandbox is started or replaced. It is the folder's own lock, so it leaves no file.
    pub fn take_turn(&self) -> io::Result<File> {
        let turn = File::open(by_fd(&self.folder.held))?;
        turn.lock().map(|()| turn)
    }

    /// It gets its name only once it listens, so a socket that refuses is dead.
    pub fn listen(&self) -> io::Result<UnixListener> {
        let draft = self.path(&std::process::id().to_string());
        let _ = fs::remove_file(&draft);
        let listener = UnixListener::bind(&draft)?;
        fs::rename(draft, self.path("socket")).map(|()| listener)
    }

    pub fn stop_listening(&self) {
        let _ = fs::remove_file(self.path("socket"));
    }

    pub fn forget(&self) {
        let _ = fs::remove_file(self.record());
    }

    pub fn connect(&self) -> io::Result<UnixStream> {
        UnixStream::connect(self.path("socket"))
    }

    fn hello(&self) -> io::Result<(UnixStream, Channel, Hello)> {
        let stream = self.connect()?;
        let channel = Channel::from(OwnedFd::from(stream.try_clone()?));
        stream.set_read_timeout(Some(PATIENCE))?;
        let (text, _) = channel.receive::<String>()?;
        stream.set_read_timeout(None)?;
        Ok((stream, channel, serde_json::from_str(&text)?))
    }

    /// `None` if its keeper is another build of sandpen.
    pub fn greet(&self) -> io::Result<Option<Channel>> {
        self.hello().map(|(_, channel, hello)| (hello.build == messages::build()).then_some(channel))
    }

    /// Clears away what a killed sandbox has left. True if it did.
    pub fn sweep(&self) -> bool {
        let is_dead = || self.connect().is_err_and(|cause| cause.kind() == io::ErrorKind::ConnectionRefused);
        is_dead() && self.take_turn().is_ok_and(|_turn| is_dead() && fs::remove_file(self.path("socket")).is_ok())
    }

    pub fn others(&self) -> Vec<Self> {
        self.folder.addresses().into_iter().filter(|other| other.key != self.key).collect()
    }

    /// `None` if it has ended.
    pub fn describe(&self) -> Option<Listed> {
        (!self.sweep()).then(|| self.hello().ok()).flatten().map(|(.., hello)| hello.listed())
    }

    /// For any build. One that doesn't answer is killed, which ends its sandbox too.
    pub fn stop(&self) -> io::Result<()> {
        let stream = match self.connect() {
            Err(cause) if matches!(cause.kind(), io::ErrorKind::NotFound | io::ErrorKind::ConnectionRefused) => {
                return Ok(());
            }
            stream => stream?,
        };
        let keeper = rustix::net::sockopt::socket_peercred(&stream)?.pid;
        let keeper = rustix::process::pidfd_open(keeper, PidfdFlags::empty());
        let _ = Channel::from(OwnedFd::from(stream.try_clone()?)).send(&messages::Ask::Stop, &[]);
        let closes = |seconds| {
            let mut ready = [PollFd::new(&stream, PollFlags::RDHUP)];
            rustix::io::retry_on_intr(|| {
                rustix::event::poll(&mut ready, Some(&Timespec { tv_sec: seconds, tv_nsec: 0 }))
            }) == Ok(1)
        };
        if !closes(10) {
            rustix::process::pidfd_send_signal(keeper?, Signal::KILL)?;
            closes(10);
            self.stop_listening();
        }
        Ok(())
    }
}
