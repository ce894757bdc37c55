//! What `setup` needs to know about an agent.

use std::path::{Path, PathBuf};

use sandpen_policy::Machine;
use serde_json::Value;

use super::call::Call;
use super::document::{Parse, names_launcher};
use super::entry::Entry;

pub trait Agent {
    fn name(&self) -> &'static str;
    fn title(&self) -> &'static str;
    /// `settings` are the user's, as they are now.
    fn wiring(&self, settings: &Value, launcher: &str) -> anyhow::Result<Vec<Entry>>;
    fn settings_file(&self, machine: &Machine) -> PathBuf;
    fn format(&self) -> Parse {
        super::json::parse
    }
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
    /// For an agent that gets the MCP server, and so no longer applies its own rules for commands.
    fn rules(&self, _: &Machine) -> anyhow::Result<Option<Rules>> {
        Ok(None)
    }
    fn confined(&self) -> &'static str;
    fn not_confined(&self) -> &'static [&'static str];
    fn answer(&self, call: Call) -> anyhow::Result<u8> {
        if call.verb() == "--mcp" {
            let machine = Machine::current()?;
            self.check_project(&machine.cwd, &call.launcher)?;
            let (rules, mut request) = (self.rules(&machine)?.unwrap_or_default(), call.options.request());
            request.flags.gate.deny.extend(rules.deny);
            request.flags.gate.ask.extend(rules.ask);
            return crate::mcp::serve(request);
        }
        call.play_shell(self.name(), |project, launcher| self.check_project(project, launcher))
    }
}

/// In the gate's syntax.
#[derive(Default)]
pub struct Rules {
    pub deny: Vec<String>,
    pub ask: Vec<String>,
}

pub fn ensure_no_server(servers: &Value) -> anyhow::Result<()> {
    let is_free = servers.get("sandpen").is_none_or(names_launcher);
    anyhow::ensure!(is_free, "it has an MCP server named sandpen; take that out, and give its policy flags to `setup`");
    Ok(())
}

/// The folder that a variable names, or else the usual one.
pub fn folder(machine: &Machine, variable: &str, usual: &str) -> PathBuf {
    let named = machine.var(variable).filter(|value| !value.is_empty());
    machine.cwd.join(machine.expand(Path::new(named.unwrap_or(usual.as_ref()))))
}
