//! What `setup` needs to know about an agent.

use std::path::{Path, PathBuf};

use sandpen_policy::Machine;
use serde_json::{Value, json};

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
    /// What a new settings file must have.
    fn new_settings(&self) -> Option<&'static str> {
        None
    }
    /// An error if the agent would ignore settings that are written so.
    fn check_syntax(&self, _text: &str) -> anyhow::Result<()> {
        Ok(())
    }
    /// The place and text of a file of sandpen's own for the agent to load.
    fn plugin(&self, _: &Machine, _launcher: &str) -> Option<(PathBuf, String)> {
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
    /// An error if one of the user's rules for commands would be lost.
    fn check_users_rules(&self, machine: &Machine) -> anyhow::Result<()> {
        self.rules(machine).map(drop)
    }
    fn confined(&self) -> &'static str;
    fn not_confined(&self) -> &'static [&'static str];
    /// A gap that the user can close, and how.
    fn open_gap(&self, _: &Machine, _launcher: &str) -> Option<String> {
        None
    }
    fn answer(&self, call: Call) -> anyhow::Result<u8> {
        if call.verb() == "--mcp" {
            let machine = Machine::current()?;
            self.check_project(&machine.cwd, &call.launcher)?;
            let (rules, mut request) = (self.rules(&machine)?.unwrap_or_default(), call.options.request());
            request.flags.gate.deny.extend(rules.deny);
            request.flags.gate.ask.extend(rules.ask);
            // An agent holds most variables back from its servers, but not from its shell.
            let held_back = super::os::parents_variables().filter(|(name, _)| machine.var(name).is_none());
            request.launcher_env.extend(held_back.map(|(name, value)| (name, Some(value))));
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

/// In a script, `"LAUNCHER"` stands for the launcher's path.
pub fn script(text: &str, launcher: &str) -> String {
    text.replace("\"LAUNCHER\"", &Value::from(launcher).to_string())
}

pub fn ensure_no_server(servers: &Value) -> anyhow::Result<()> {
    let is_free = servers.get("sandpen").is_none_or(names_launcher);
    anyhow::ensure!(is_free, "it has an MCP server named sandpen; take that out, and give its policy flags to `setup`");
    Ok(())
}

/// For a project's settings.
pub fn keeps_server(servers: &Value, launcher: &str) -> bool {
    let is_same = |server: &Value| server["command"] == launcher && server["args"] == json!(["--mcp"]);
    servers.get("sandpen").is_none_or(|server| is_same(server) && server.get("env").or(server.get("cwd")).is_none())
}

/// The folder that a variable names, or else the usual one.
pub fn folder(machine: &Machine, variable: &str, usual: &str) -> PathBuf {
    let named = machine.var(variable).filter(|value| !value.is_empty());
    machine.cwd.join(machine.expand(Path::new(named.unwrap_or(usual.as_ref()))))
}
