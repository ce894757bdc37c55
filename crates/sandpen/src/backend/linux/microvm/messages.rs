//! What the launcher and the guest say to each other.

use std::ffi::OsString;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::os::fd::AsFd;
use std::time::Duration;

use rustix::termios::{self, InputModes, LocalModes, OptionalActions, OutputModes, SpecialCodeIndex as Key, Winsize};
use sandpen_confine::Failure;
use sandpen_confine::protocol::{Order, Progress, Route, Setup, Spec};
use sandpen_policy::FileDenial;
use serde::{Deserialize, Serialize};

/// The tags of the two shares. Both export the same view.
pub const STEADY: &str = "steady";
pub const LIVE: &str = "live";

pub const MODULES_INSIDE: &str = "/modules";
pub const DNS: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 53);

/// Flows below these are commands' streams.
pub const GUESTS_FLOWS: u64 = 1 << 62;
pub const HOSTS_FLOWS: u64 = 1 << 63;

/// A command has a flow for each standard stream, and one for its terminal.
pub fn flow(command: u64, stream: usize) -> u64 {
    command * 4 + stream as u64
}

pub const TERMINAL: usize = 3;

/// The answer to `Hello`.
#[derive(Serialize, Deserialize)]
pub struct Boot {
    pub setup: Setup,
    pub mounts: Vec<GuestMount>,
    pub links: Vec<sandpen_policy::Link>,
    pub user: u32,
    pub group: u32,
    pub umask: u32,
    pub open_files: (Option<u64>, Option<u64>),
    pub host_name: Vec<u8>,
    pub time: Duration,
}

#[derive(Serialize, Deserialize)]
pub struct GuestMount {
    pub path: OsString,
    pub source: Source,
    pub is_folder: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Source {
    /// The guest keeps what it has read.
    Steady,
    /// The guest asks the host each time.
    Live,
    Memory,
}

#[derive(Serialize, Deserialize)]
pub enum ToGuest {
    /// Each stream names the flow that it is on, so two may share one.
    Spawn {
        id: u64,
        spec: Spec,
        streams: [usize; 3],
        terminal: Option<Terminal>,
    },
    Order(Order),
    Resize {
        id: u64,
        size: Size,
    },
    Routed(Route),
    /// A connection to a published port.
    Dial {
        flow: u64,
        port: u16,
    },
    Answer {
        asker: SocketAddr,
        bytes: Vec<u8>,
    },
    Ping,
    /// Answered with `Finished`, once all that was written has reached the host.
    Finish,
}

#[derive(Serialize, Deserialize)]
pub enum ToHost {
    Hello,
    Ready,
    Failed(Failure),
    Progress(u64, Progress),
    Denied {
        denial: FileDenial,
        session: i32,
    },
    Noticed {
        sign: sandpen_policy::Sign,
        session: i32,
    },
    /// Answered with `Routed`.
    Connect {
        flow: u64,
        destination: SocketAddr,
    },
    Lookup {
        asker: SocketAddr,
        bytes: Vec<u8>,
    },
    /// `sandpen` inside asks about this sandbox.
    Status {
        flow: u64,
    },
    Pong,
    Finished,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Size([u16; 4]);

impl Size {
    pub fn of(terminal: impl AsFd) -> Self {
        let size = termios::tcgetwinsize(terminal);
        Self(size.map(|size| [size.ws_row, size.ws_col, size.ws_xpixel, size.ws_ypixel]).unwrap_or_default())
    }

    pub fn apply(self, terminal: impl AsFd) {
        let [ws_row, ws_col, ws_xpixel, ws_ypixel] = self.0;
        let _ = termios::tcsetwinsize(terminal, Winsize { ws_row, ws_col, ws_xpixel, ws_ypixel });
    }
}

const KEYS: [Key; 9] =
    [Key::VINTR, Key::VQUIT, Key::VERASE, Key::VKILL, Key::VEOF, Key::VSUSP, Key::VWERASE, Key::VMIN, Key::VTIME];

#[derive(Serialize, Deserialize)]
pub struct Terminal {
    modes: [u32; 3],
    keys: [u8; KEYS.len()],
    size: Size,
}

impl Terminal {
    pub fn new(modes: &termios::Termios, size: Size) -> Self {
        let bits = [modes.input_modes.bits(), modes.output_modes.bits(), modes.local_modes.bits()];
        Self { modes: bits, keys: KEYS.map(|key| modes.special_codes[key]), size }
    }

    pub fn apply(&self, terminal: impl AsFd) -> rustix::io::Result<()> {
        let mut modes = termios::tcgetattr(&terminal)?;
        modes.input_modes = InputModes::from_bits_retain(self.modes[0]);
        modes.output_modes = OutputModes::from_bits_retain(self.modes[1]);
        modes.local_modes = LocalModes::from_bits_retain(self.modes[2]);
        KEYS.into_iter().zip(self.keys).for_each(|(key, code)| modes.special_codes[key] = code);
        self.size.apply(&terminal);
        termios::tcsetattr(terminal, OptionalActions::Now, &modes)
    }
}
