//! What the launcher, the init and the spawner say to each other. docs/linux.md shows how they relate.

use std::ffi::OsString;
use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::io::Errno;
use sandpen_policy::{Backend, FileDenial, Frozen, Sign};
use serde::{Deserialize, Serialize};

use crate::Failure;
use crate::channel::Channel;
use crate::compile::mediation::Mediation;
use crate::inherited::Inherited;
use crate::sys::exec::Attachment;

/// sandpen's own folder in a sandbox that has mounts. /dev is the one folder that is never the host's.
pub const OWN_FOLDER: &str = "/dev/.sandpen";
/// In that folder: where a container's first process gets its setup.
pub const LAUNCHER_SOCKET: &str = "launcher";

/// The variable that makes a program which links sandpen play a part of the sandbox, in place of running its `main`.
pub const ROLE: &str = "SANDPEN_INIT";
pub const LEADER: &str = "leader";

/// All that the init needs to know.
#[derive(Clone, Serialize, Deserialize)]
pub struct Setup {
    pub plan: Frozen,
    pub mediation: Mediation,
    /// The real folder that holds the temp folders and sandpen's own, where there are no mounts.
    pub run_folder: Option<OsString>,
    /// The path of the terminal that the launcher's streams are on.
    pub terminal: Option<OsString>,
    /// The limit on processes, where no cgroup holds it.
    pub process_rlimit: Option<u32>,
    /// Whether a connection to the loopback may be the gateway's.
    pub gateway: bool,
    /// Where the gateway listens as a proxy, if that is in this network.
    pub proxy: Option<SocketAddr>,
    /// To be written below sandpen's own folder.
    pub files: Vec<(OsString, serde_bytes::ByteBuf)>,
    /// How many of the descriptors are the launcher's streams and cgroups; the caches come last.
    pub streams: usize,
    pub cgroups: usize,
    /// How many were started before this one for the same sandbox: see `generations`.
    pub generation: usize,
    /// The real folder behind the temp folders, where generations share them by mounts.
    pub temp_store: Option<OsString>,
    pub shares_ports: bool,
    pub recording: Recording,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub enum Recording {
    Off,
    On,
    /// It is asked for, and the store can't be made for this reason. So no change is allowed.
    Impossible(String),
}

pub fn own_folder(run_folder: Option<&Path>) -> PathBuf {
    run_folder.map_or_else(|| OWN_FOLDER.into(), Into::into)
}

impl Setup {
    pub fn own_folder(&self) -> PathBuf {
        own_folder(self.run_folder.as_deref().map(Path::new))
    }

    pub fn is_launchers_child(&self) -> bool {
        !matches!(self.plan.backend, Backend::Container | Backend::Microvm)
    }

    /// The VM is confined from outside, and this init only starts commands and reports.
    pub fn is_in_guest(&self) -> bool {
        self.plan.backend == Backend::Microvm
    }

    pub fn has_mounts(&self) -> bool {
        self.plan.backend != Backend::Landlock
    }

    /// Its init is the first process of a PID namespace.
    pub fn has_own_processes(&self) -> bool {
        self.has_mounts() && (self.generation == 0 || !self.mediation.shares_processes)
    }

    /// Whether a signal to every process reaches none that must outlive this generation.
    pub fn contains_signals(&self) -> bool {
        self.has_own_processes() || self.mediation.kernel.landlock >= 6
    }
}

/// The descriptors that the init starts with.
pub struct Handles {
    pub events: Channel,
    pub commands: Channel,
    pub sockets: Channel,
    /// The launcher's own streams, which a command may open again by name.
    pub streams: Vec<OwnedFd>,
    pub cgroups: Vec<OwnedFd>,
    /// The ports of all generations.
    pub ports: Option<OwnedFd>,
    /// The history's folder, and the host's `/`.
    pub history: Option<[OwnedFd; 2]>,
    /// The folder of all the user's private caches: see `notes`.
    pub caches: Option<OwnedFd>,
}

impl Handles {
    pub fn borrowed(&self) -> Vec<BorrowedFd<'_>> {
        let owned = self.streams.iter().chain(&self.cgroups).chain(&self.ports);
        let owned = owned.chain(self.history.iter().flatten()).chain(&self.caches).map(AsFd::as_fd);
        [&self.events, &self.commands, &self.sockets].map(AsFd::as_fd).into_iter().chain(owned).collect()
    }

    /// The reverse of `borrowed`.
    pub fn from_list(fds: Vec<OwnedFd>, setup: &Setup) -> Option<Self> {
        let mut fds = fds.into_iter();
        Some(Self {
            events: fds.next()?.into(),
            commands: fds.next()?.into(),
            sockets: fds.next()?.into(),
            streams: fds.by_ref().take(setup.streams).collect(),
            cgroups: fds.by_ref().take(setup.cgroups).collect(),
            ports: setup.shares_ports.then(|| fds.next()).flatten(),
            history: if setup.recording == Recording::On { Some([fds.next()?, fds.next()?]) } else { None },
            caches: fds.next(),
        })
    }
}

/// From the init to the launcher.
#[derive(Serialize, Deserialize)]
pub enum Event {
    /// With the listener at which `sandpen` inside asks about this sandbox, and a socket if the network is new.
    Ready {
        notices: Vec<String>,
    },
    Failed(Failure),
    Denied {
        denial: FileDenial,
        session: i32,
    },
    Noticed {
        sign: Sign,
        session: i32,
    },
    StartupFileChanged(OsString),
    /// Answered with a `Route`.
    Connecting(Attempt),
    /// Answered with whether that process still runs.
    Replacing(PidFile),
    /// Answered with an `ErrandDone`.
    Errand(Errand),
    /// With the pidfd of a process that this generation did not start. Answered with an error's number, if any.
    Signalling(i32),
    /// A process in this folder has asked for core dumps.
    WantsCores(OsString),
    /// A process is about to change the host's files. It has these ids, or descends from one that has. Answered with
    /// its `Owner`, if a running command is that.
    Changing([i32; 3]),
    /// A step of history, and the number of the command whose it is.
    Began {
        step: u64,
        command: Option<u64>,
    },
    /// A change was denied, since it could not have been undone.
    Unsaved {
        path: OsString,
        why: String,
        command: Option<u64>,
    },
}

/// What the broker has judged, and only a process outside the sandbox can do.
#[derive(Serialize, Deserialize)]
pub enum Errand {
    /// Nothing is done. The answer shows that the events before it were heard.
    CatchUp,
    /// With the file. The group is that of a second file, if there is one.
    SetGroup(u32),
    /// These three come with the file.
    ReadGroup,
    ReadAcl(Acl),
    WriteAcl {
        acl: Acl,
        value: Vec<u8>,
        flags: u32,
    },
    ListGroups,
    /// With a pidfd. The thread's id is the one inside. Answered with the file.
    OpenProcessSetting {
        thread: Option<i32>,
        name: String,
        reads: bool,
    },
    /// With the folder. Answered with the same one among the host's mounts, where its files have none on them.
    OpenFolder(OsString),
    /// With the sandbox's mount namespace.
    Cover(Vec<Cover>),
    /// A rename, with both folders. The first name starts with `STAGED`.
    Unstage {
        from: OsString,
        to: OsString,
    },
}

/// How the names start under which the broker prepares a `.env` file.
pub const STAGED: &str = ".sandpen-staged-";

/// Content to be mounted on the file at a real path.
#[derive(Serialize, Deserialize)]
pub struct Cover {
    pub path: OsString,
    pub content: Vec<u8>,
}

impl Errand {
    /// Waits for what it gives.
    pub fn send(self, events: &Channel, fds: &[BorrowedFd]) -> Result<(Vec<u8>, Option<OwnedFd>), Errno> {
        let answer = events.send(&Event::Errand(self), fds).and_then(|()| events.receive::<ErrandDone>());
        let (done, mut fds) = answer.or(Err(Errno::IO))?;
        Ok((done.map_err(Errno::from_raw_os_error)?, fds.pop()))
    }
}

/// The bytes that were asked for, or an error's number.
pub type ErrandDone = Result<Vec<u8>, i32>;

/// The files in a process's folder in /proc that set nothing but that process.
pub const PROCESS_SETTINGS: [&str; 5] = ["comm", "oom_score_adj", "oom_adj", "coredump_filter", "clear_refs"];

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Acl {
    Access,
    Default,
}

impl Acl {
    pub fn named(name: &[u8]) -> Option<Self> {
        [Self::Access, Self::Default].into_iter().find(|acl| acl.name().as_bytes() == name)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Access => "system.posix_acl_access",
            Self::Default => "system.posix_acl_default",
        }
    }
}

/// The command that a change belongs to.
#[derive(Clone, Serialize, Deserialize)]
pub struct Owner {
    pub number: u64,
    pub line: String,
    pub parting: sandpen_history::Parting,
    /// The sandbox runs no other.
    pub is_alone: bool,
}

/// A file that names a process, which the sandbox may be unable to see.
#[derive(Serialize, Deserialize)]
pub struct PidFile {
    pub folder: OsString,
    pub pid: i32,
    pub age: std::time::Duration,
    /// The name of the asking sandbox's pid namespace.
    pub namespace: OsString,
}

/// A connection to an address that may not be the sandbox's own.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Attempt {
    pub destination: SocketAddr,
    /// Zero if the broker could not find out.
    pub source_port: u16,
    pub datagram: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Route {
    /// It is no business of the gateway's: only a server inside can answer.
    Inside,
    Refused,
    /// To this address of the gateway's, on the sandbox's loopback.
    Via(SocketAddr),
}

/// Asks the init for a socket in the sandbox's network, a terminal in its /dev, the end of some steps, and the like.
#[derive(Serialize, Deserialize)]
pub enum Wanted {
    Socket {
        ipv6: bool,
        datagram: bool,
    },
    Terminal,
    /// Those of the command with this number, or else those of no running command.
    EndOfSteps(Option<u64>),
    /// What has this path inside, to learn whether anything does.
    Entry(OsString),
    /// Nothing; it fails with EBUSY while a command's process is left.
    Idleness,
    /// Nothing; from now on a connection to the loopback may be the gateway's.
    Gateway,
    /// A pidfd.
    Spawner,
    /// Nothing; it comes once the `.env` files are hidden, and the broker relies on nothing that the host may have changed.
    Readiness,
    /// Nothing; it comes once the edits of `.env` files are carried over, and what went wrong is told.
    SettledDotenvs,
    /// Nothing; it fails unless a command has read this `.env` file's stand-ins.
    ReadDotenv(OsString),
}

impl Wanted {
    pub fn ask(&self, init: &Channel) -> std::io::Result<OwnedFd> {
        self.ask_for_any(init)?.ok_or_else(|| std::io::Error::from_raw_os_error(libc::EIO))
    }

    pub fn ask_for_any(&self, init: &Channel) -> std::io::Result<Option<OwnedFd>> {
        init.send(self, &[])?;
        let (errno, mut fds) = init.receive::<Option<i32>>()?;
        errno.map_or(Ok(fds.pop()), |errno| Err(std::io::Error::from_raw_os_error(errno)))
    }
}

/// From the launcher to the spawner.
#[derive(Serialize, Deserialize)]
pub enum Order {
    /// With the three standard streams.
    Spawn {
        id: u64,
        spec: Spec,
    },
    Signal {
        id: u64,
        signal: i32,
        group: bool,
    },
    /// Give it the terminal.
    Foreground {
        id: u64,
    },
    /// When it ends, so does all that it started.
    Condemn {
        id: u64,
    },
    /// End it, and all that it started.
    Kill {
        id: u64,
    },
}

#[derive(Serialize, Deserialize)]
pub struct Spec {
    pub argv: Vec<OsString>,
    pub env: Vec<(OsString, OsString)>,
    pub cwd: OsString,
    pub attachment: Attachment,
    /// The sandbox may end with this command, so what it leaves running is worth naming.
    pub is_last: bool,
    /// In place of the launcher's.
    pub inherited: Option<Box<Inherited>>,
    /// It is started by way of `leader`.
    pub is_led: bool,
}

/// From the spawner to the launcher, with the command's id.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Progress {
    Started { pid: i32 },
    NoFolder,
    NotStarted { errno: i32 },
    Stopped { signal: i32 },
    Ended { status: i32, left_running: Vec<String> },
}
