//! Security identifiers, and the one that stands for the right to write in a folder.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The authority of identifiers that name no account.
const NON_UNIQUE: u8 = 4;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Sid {
    authority: u8,
    parts: Vec<u32>,
}

impl Sid {
    pub fn everyone() -> Self {
        Self { authority: 1, parts: vec![0] }
    }

    pub fn low_integrity() -> Self {
        Self { authority: 16, parts: vec![4096] }
    }

    /// The same for every run, so that a folder's entry is made once. `path` is in the form that `plain` gives.
    pub fn capability(path: &str) -> Self {
        let digest = sandpen_policy::files::digest(path.as_bytes());
        let part = |start: usize| u32::from_str_radix(&digest[start..start + 8], 16).unwrap_or_default().swap_bytes();
        Self { authority: NON_UNIQUE, parts: [0, 8].map(|start| part(start) % ((1 << 30) - 1) + 1).into() }
    }

    /// Another identifier that is derived from this one.
    pub fn with(mut self, part: u32) -> Self {
        self.parts.push(part);
        self
    }

    /// As Windows stores it.
    #[cfg(any(windows, test))]
    pub fn bytes(&self) -> Vec<u8> {
        let head = [1, self.parts.len() as u8, 0, 0, 0, 0, 0, self.authority];
        head.into_iter().chain(self.parts.iter().flat_map(|part| part.to_le_bytes())).collect()
    }
}

impl fmt::Display for Sid {
    fn fmt(&self, to: &mut fmt::Formatter) -> fmt::Result {
        write!(to, "S-1-{}", self.authority)?;
        self.parts.iter().try_for_each(|part| write!(to, "-{part}"))
    }
}

/// A path as people write it on Windows: no `\\?\`, backslashes, a capital drive letter, and no backslash at the end.
pub fn plain(path: &str) -> String {
    let path = path.replace('/', r"\");
    let mut path = match path.strip_prefix(r"\\?\") {
        Some(rest) => rest.strip_prefix(r"UNC\").map_or_else(|| rest.into(), |share| format!(r"\\{share}")),
        None => path,
    };
    if path.as_bytes().get(1) == Some(&b':') {
        path[..1].make_ascii_uppercase();
    }
    path.trim_end_matches('\\').into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folder_has_one_capability_however_its_path_is_spelled() {
        for path in [r"C:\Workspaces\scripts", r"\\?\C:\Workspaces\scripts", "c:/Workspaces/scripts/"] {
            assert_eq!(Sid::capability(&plain(path)).to_string(), "S-1-4-1022062912-955841020", "{path}");
        }
        assert_ne!(Sid::capability(r"C:\Workspaces\script"), Sid::capability(r"C:\Workspaces\scripts"));
        assert_eq!(plain(r"\\?\UNC\files\team\é"), r"\\files\team\é");
    }

    #[test]
    fn well_known_identifiers_have_their_documented_bytes() {
        assert_eq!(Sid::everyone().bytes(), [1, 1, 0, 0, 0, 0, 0, 1, 0, 0, 0, 0]);
        assert_eq!(Sid::low_integrity().bytes(), [1, 1, 0, 0, 0, 0, 0, 16, 0, 16, 0, 0]);
        assert_eq!(Sid::low_integrity().to_string(), "S-1-16-4096");
    }
}
