//! How a program inside a sandbox learns about that sandbox: its launcher answers at a socket.

use std::io::{self, Read};
use std::path::Path;

use sandpen_policy::{Plan, STATUS_SOCKET};

use crate::Denial;
use crate::backend::platform;

const VARIABLE: &str = "SANDPEN_STATUS";
/// The form is private to one build, and the `sandpen` inside may be another.
const FORM: &str = concat!("sandpen ", env!("CARGO_PKG_VERSION"), "\n");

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
            let decoded = bytes.strip_prefix(FORM.as_bytes()).and_then(|bytes| postcard::from_bytes(bytes).ok());
            let (plan, denials) =
                decoded.ok_or_else(|| io::Error::other("it was started by another version of sandpen"))?;
            Ok(Self { plan, denials })
        };
        std::env::var_os(VARIABLE).map(|socket| read(socket.as_ref()))
    }

    pub(crate) fn encode(plan: &Plan, denials: &[Denial]) -> Vec<u8> {
        postcard::to_extend(&(plan, denials), FORM.as_bytes().to_vec()).unwrap_or_default()
    }
}

/// Tells the commands where they are. `own` is sandpen's own folder inside.
pub(crate) fn announce(plan: &mut Plan, own: &Path) {
    plan.env.insert("SANDPEN".into(), plan.backend.name().into());
    plan.env.insert(VARIABLE.into(), own.join(STATUS_SOCKET).into());
    if plan.binary.is_some() {
        plan.extend_path(own);
    }
}
