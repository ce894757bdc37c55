//! Which system this is, and whether sandpen's tests have ever run on one like it.

use serde::Serialize;

/// Words in the release of kernels that are built for one product, which brings file systems and filters of its own.
const PRODUCTS: [(&str, &str); 4] =
    [("microsoft", "WSL"), ("linuxkit", "Docker Desktop"), ("orbstack", "OrbStack"), ("gvisor", "gVisor")];

/// Nothing in it tells one user or machine from another.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct System {
    /// As in [`std::env::consts::OS`].
    pub name: &'static str,
    /// The kernel's.
    pub release: String,
    /// As in [`std::env::consts::ARCH`].
    pub processor: &'static str,
}

impl System {
    /// Asks the kernel.
    pub fn current() -> Self {
        #[cfg(unix)]
        let release = rustix::system::uname().release().to_string_lossy().into_owned();
        #[cfg(windows)]
        let release = crate::backend::windows::release();
        Self { name: std::env::consts::OS, release, processor: std::env::consts::ARCH }
    }

    /// What it is called, if sandpen's tests have never run on such a system. The first run there tests itself.
    pub fn untested(&self) -> Option<&'static str> {
        let release = self.release.to_ascii_lowercase();
        let product = PRODUCTS.iter().find(|(word, _)| release.contains(word)).map(|(_, product)| *product);
        // No real kernel of that age can run sandpen.
        let is_imitation = release.split('.').next().and_then(|major| major.parse().ok()).is_none_or(|n: u32| n < 5);
        match self.name {
            "macos" => Some("macOS"),
            "windows" => Some("Windows"),
            _ => product.or(is_imitation.then_some("an imitation of Linux")).or(self.untested_build()),
        }
    }

    fn untested_build(&self) -> Option<&'static str> {
        (cfg!(target_env = "musl") && self.processor == "aarch64").then_some("AArch64 with musl")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_plain_linux_counts_as_tested() {
        for (name, release, expected) in [
            ("linux", "6.1.0-18-amd64", None),
            ("linux", "5.15.167.4-microsoft-standard-WSL2", Some("WSL")),
            ("linux", "4.4.0-19041-Microsoft", Some("WSL")),
            ("linux", "6.12.76-linuxkit", Some("Docker Desktop")),
            ("linux", "4.4.0", Some("an imitation of Linux")),
            ("macos", "24.5.0", Some("macOS")),
        ] {
            assert_eq!(System { name, release: release.into(), processor: "" }.untested(), expected, "{release}");
        }
    }
}
