//! A step of start-up, and how its failure is told.

use std::fmt::Display;
use std::fs;
use std::path::Path;

use serde::{Deserialize, Serialize};

#[derive(Debug, Serialize, Deserialize)]
pub struct Failure {
    pub message: String,
    /// The host doesn't allow this back end, and another may do.
    pub unavailable: bool,
}

pub type Step<T = ()> = Result<T, Failure>;

/// Names the step that failed.
pub trait Doing<T> {
    fn doing(self, action: impl Display) -> Step<T>;
}

impl<T, E: Into<std::io::Error>> Doing<T> for Result<T, E> {
    fn doing(self, action: impl Display) -> Step<T> {
        self.map_err(|cause| Failure { message: format!("cannot {action}: {}", cause.into()), unavailable: false })
    }
}

/// Marks a step that hosts forbid on purpose, so that another back end is tried.
pub fn forbidden(failure: Failure) -> Failure {
    Failure { message: format!("{}; {}", failure.message, namespace_remedy()), unavailable: true }
}

/// How to get user namespaces on this host.
pub fn namespace_remedy() -> &'static str {
    let setting = |name: &str| fs::read_to_string(Path::new("/proc/sys").join(name)).unwrap_or_default();
    if std::env::var_os("SANDPEN").is_some() {
        "this is a sandpen sandbox already; run commands directly"
    } else if ["/.dockerenv", "/run/.containerenv"].iter().any(|mark| Path::new(mark).exists()) {
        "a container must be started with `--security-opt seccomp=unconfined --security-opt systempaths=unconfined`"
    } else if setting("kernel/apparmor_restrict_unprivileged_userns").trim() == "1" {
        "run `sandpen doctor --apparmor | sudo tee /etc/apparmor.d/sandpen && sudo apparmor_parser -r /etc/apparmor.d/sandpen`"
    } else if setting("kernel/unprivileged_userns_clone").trim() == "0" {
        "run `sudo sysctl kernel.unprivileged_userns_clone=1`"
    } else if setting("user/max_user_namespaces").trim() == "0" {
        "run `sudo sysctl user.max_user_namespaces=15000`"
    } else {
        "run sandpen outside any chroot, container or seccomp filter that forbids user namespaces"
    }
}
