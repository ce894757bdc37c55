//! The launcher's side of the Linux back ends. What runs inside is in the crate `sandpen-confine`.

#![cfg_attr(
    not(all(feature = "container", feature = "microvm")),
    allow(dead_code, reason = "parts of the shared code serve only the container and the VM")
)]

mod bubblewrap;
mod cgroup;
#[cfg(feature = "container")]
pub mod container;
mod cores;
mod entry;
mod errands;
mod fit;
pub mod foreground;
mod gaps;
mod generations;
mod host_processes;
mod launch;
#[cfg(feature = "microvm")]
mod microvm;
mod owners;
mod placeholders;
pub mod recording;
pub mod relay;
mod restarted;
mod run_folder;
pub mod runtime;
mod session;
mod shared_folder;
mod signer;
mod variables;

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;

pub use sandpen_confine::sys::process::use_one_heap;
use sandpen_policy::{Backend, Plan};

use self::fit::Fitted;
use super::{Context, Running, Unavailable};
use crate::Error;

/// Strongest first.
pub const BACKENDS: &[Backend] = &[Backend::Namespaces, Backend::Bubblewrap, Backend::Landlock];

pub fn start(backend: Backend, context: &Context) -> Result<Result<Running, Unavailable>, Error> {
    let Fitted { mut setup, egress, mut resources } = match fit::fit(backend, context)? {
        Ok(fitted) => fitted,
        Err(unavailable) => return Ok(Err(unavailable)),
    };
    let has_generations = context.takes_grants && BACKENDS.contains(&backend);
    let generations = has_generations.then(|| generations::Generations::begin(&mut setup, &mut resources));
    let generations = generations.transpose().map_err(Error::io("make a temp folder"))?;
    session::open(setup, context, egress.into(), resources, generations)
}

#[cfg_attr(not(any(feature = "container", feature = "microvm")), allow(unused_variables))]
pub fn missing_for(backend: Backend, plan: &Plan) -> Option<String> {
    match backend {
        #[cfg(feature = "microvm")]
        Backend::Microvm => microvm::Parts::find(&plan.isolation.microvm).err(),
        #[cfg(feature = "container")]
        Backend::Container => container::engine(plan.isolation.container.engine).err(),
        _ => gaps::ruled_out(backend).err().map(|Unavailable(reason)| reason),
    }
}

/// Reads what the launcher of the sandbox around this process has to say.
pub fn open_status(socket: &Path) -> io::Result<File> {
    Ok(OwnedFd::from(std::os::unix::net::UnixStream::connect(socket)?).into())
}
