//! The lists in `catalog/*.toml`, as constants. Each file there explains its own keys.

/// A toolchain's folder, and what of it the sandbox shows.
#[derive(Debug)]
pub struct Toolchain {
    pub variable: &'static str,
    pub folder: &'static str,
    pub set_in: &'static str,
    pub programs: &'static [&'static str],
    pub read: &'static [&'static str],
    pub cache: &'static [&'static str],
    pub dotfiles: &'static [&'static str],
    pub offline: &'static [&'static str],
    pub lead: &'static [&'static str],
    pub suffix: &'static str,
    pub resolved: bool,
    pub private: bool,
    pub real: bool,
    pub scripts: bool,
}

impl Toolchain {
    const EMPTY: Self = Self {
        variable: "",
        folder: "",
        set_in: "",
        programs: &[],
        read: &[],
        cache: &[],
        dotfiles: &[],
        offline: &[],
        lead: &[],
        suffix: "",
        resolved: false,
        private: false,
        real: false,
        scripts: false,
    };
}

include!(concat!(env!("OUT_DIR"), "/catalog.rs"));
