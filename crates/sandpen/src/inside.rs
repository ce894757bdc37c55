//! How a program inside a sandbox learns about that sandbox: its launcher answers at a socket.

use std::io::{self, Read};
use std::path::Path;

use sandpen_policy::Plan;

use crate::backend::platform;
use crate::{Denial, status};

/// The sandbox around this process.
#[non_exhaustive]
pub struct Status {
    /// The plan that it runs under.
    pub plan: Plan,
    /// What it has denied so far.
    pub denials: Vec<Denial>,
}

impl Status {
    /// `None` outside a sandbox. It is an error if another version of sandpen started the sandbox.
    pub fn read() -> Option<io::Result<Self>> {
        let read = |socket: &Path| {
            let mut bytes = Vec::new();
            platform::open_status(socket)?.read_to_end(&mut bytes)?;
            let (plan, denials) = status::decode(&bytes)
                .ok_or_else(|| io::Error::other("it was started by another version of sandpen"))?;
            Ok(Self { plan, denials })
        };
        std::env::var_os(status::VARIABLE).map(|socket| read(socket.as_ref()))
    }
}

/// On macOS the binary that a [`Request`](sandpen_policy::Request) names is also `git` inside. It must call this first, and
/// end with the status if there is one.
pub fn stand_in_for_git() -> Option<u8> {
    #[cfg(target_os = "macos")]
    return platform::git::stand_in::take_over();
    #[cfg(not(target_os = "macos"))]
    None
}
