//! Why a gateway can't be set up. No message holds a secret's value.

use std::io;
use std::path::PathBuf;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("secret {name}: {problem}")]
    Secret { name: String, problem: String },
    #[error("registry {tool}: {problem}")]
    Registry { tool: String, problem: String },
    #[error("can't read {}: {source}", path.display())]
    Read { path: PathBuf, source: io::Error },
    #[error("can't write the audit log {}: {source}", path.display())]
    Audit { path: PathBuf, source: io::Error },
    #[error("can't make the sandbox's certificate authority: {0}")]
    Authority(#[from] rcgen::Error),
    #[error("the system gives no random numbers: {0}")]
    Random(#[from] getrandom::Error),
    #[error("can't start the network gateway: {0}")]
    Start(#[from] io::Error),
}
