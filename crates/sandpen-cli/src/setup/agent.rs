//! What `setup` needs to know about an agent.

use std::path::{Path, PathBuf};

use sandpen_policy::Machine;
use serde_json::Value;

use super::call::Call;

/// A profile leaves out each setting that has this name in it.
pub const LAUNCHER: &str = "sandpen-shell";

pub trait Agent {
    fn name(&self) -> &'static str;
    fn title(&self) -> &'static str;
    /// `settings` are the user's, as they are now.
    fn wiring(&self, settings: &Value, launcher: &str) -> anyhow::Result<Vec<Entry>>;
    fn settings_file(&self, machine: &Machine) -> PathBuf;
    /// An error if the agent would ignore settings that are written so.
    fn check_syntax(&self, _text: &str) -> serde_json::Result<()> {
        Ok(())
    }
    /// A plug-in's place and text, in which `"LAUNCHER"` stands for the launcher's path.
    fn plugin(&self, _: &Machine) -> Option<(PathBuf, &'static str)> {
        None
    }
    /// An error if this project's settings would take commands out of the sandbox.
    fn check_project(&self, _project: &Path, _launcher: &str) -> anyhow::Result<()> {
        Ok(())
    }
    fn confined(&self) -> &'static str;
    fn not_confined(&self) -> &'static [&'static str];
    fn answer(&self, call: Call) -> anyhow::Result<u8> {
        call.play_shell(self.name(), |project, launcher| self.check_project(project, launcher))
    }
}

/// Something in a settings file, under these keys.
pub enum Entry {
    Set(&'static [&'static str], Value),
    /// One item of a list.
    Add(&'static [&'static str], Value),
}

/// The folder that a variable names, or else the usual one.
pub fn folder(machine: &Machine, variable: &str, usual: &str) -> PathBuf {
    let named = machine.var(variable).filter(|value| !value.is_empty());
    machine.cwd.join(machine.expand(Path::new(named.unwrap_or(usual.as_ref()))))
}
