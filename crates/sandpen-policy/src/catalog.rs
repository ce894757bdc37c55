//! The lists in `catalog/*.toml`, as constants. Each file there explains its own keys.

/// A toolchain's folder, and what of it the sandbox shows.
#[derive(Debug)]
pub struct Toolchain {
    pub variable: &'static str,
    pub folder: &'static str,
    pub set_in: &'static str,
    pub moved_by: &'static [&'static str],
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
    pub installs: bool,
    pub fixed: bool,
}

impl Toolchain {
    const EMPTY: Self = Self {
        variable: "",
        folder: "",
        set_in: "",
        moved_by: &[],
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
        installs: false,
        fixed: false,
    };

    /// The variable that leads the tool to a link cache.
    pub fn lead_variable(&self) -> &'static str {
        self.lead.first().unwrap_or(&self.variable)
    }
}

include!(concat!(env!("OUT_DIR"), "/catalog.rs"));
