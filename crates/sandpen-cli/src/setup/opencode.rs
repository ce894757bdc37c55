//! OpenCode starts the shell that `shell` names. The plug-in sets it again after a project's settings have been read.

use std::path::PathBuf;

use sandpen_policy::Machine;
use serde_json::Value;

use super::agent::{Agent, folder, script};
use super::entry::Entry;

pub struct OpenCode;

fn home(machine: &Machine) -> PathBuf {
    folder(machine, "XDG_CONFIG_HOME", "~/.config").join("opencode")
}

impl Agent for OpenCode {
    fn name(&self) -> &'static str {
        "opencode"
    }

    fn title(&self) -> &'static str {
        "OpenCode"
    }

    fn settings_file(&self, machine: &Machine) -> PathBuf {
        let [first, second] = ["opencode.jsonc", "opencode.json"].map(|name| home(machine).join(name));
        if first.exists() { first } else { second }
    }

    fn wiring(&self, _: &Value, launcher: &str) -> anyhow::Result<Vec<Entry>> {
        Ok(vec![Entry::Set(&["shell"], launcher.into())])
    }

    fn plugin(&self, machine: &Machine, launcher: &str) -> Option<(PathBuf, String)> {
        Some((home(machine).join("plugins/sandpen.js"), script(include_str!("opencode.js"), launcher)))
    }

    fn confined(&self) -> &'static str {
        "the bash tool, subagents' commands, and your own !command"
    }

    fn not_confined(&self) -> &'static [&'static str] {
        &[
            "its file and web tools, formatters, language servers, MCP servers and plug-ins, a project's too",
            "commands, if it is started with --pure, and a project replaces `shell` or the launcher is gone",
        ]
    }
}
