//! Registries: reads a package manager's own configuration, and makes a copy of it with stand-in tokens.

mod cargo;
mod file_hosts;
mod go;
mod index;
mod links;
mod netrc;
mod npm;
mod pip;
mod reader;
mod uv;
mod yarn;

pub(crate) use file_hosts::{FileHosts, Page};
pub use index::Index;
pub(crate) use links::anchors;
pub use reader::{Reader, Sources};
use sandpen_policy::settings::Registry;

use crate::Error;

/// Reads the configuration of the reader's tool, and puts its copy into `inside`.
pub fn load(mut reader: Reader) -> Result<Sources, Error> {
    match reader.tool {
        Registry::Npm => npm::load(&mut reader).and_then(|()| yarn::load(&mut reader))?,
        Registry::Pip => pip::load(&mut reader).and_then(|()| uv::load(&mut reader))?,
        Registry::Cargo => cargo::load(&mut reader)?,
        _ => go::load(&mut reader)?,
    }
    if reader.found.hosts.is_empty() {
        let tried: Vec<_> = reader.found.files.iter().map(|path| path.display().to_string()).collect();
        return Err(reader.error(format!(
            "none is named in {}, and no {} outside the workspace told its default; name one there, or use --allow-download",
            tried.join(" or "),
            reader.tool
        )));
    }
    Ok(reader.found)
}
