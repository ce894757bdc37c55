//! Pi starts the shell that `shellPath` names, and refuses to go on without it.

use std::path::{Path, PathBuf};

use sandpen_policy::Machine;
use serde_json::Value;

use super::agent::{Agent, folder, script};
use super::entry::Entry;
use super::{document, json};

pub struct Pi;

fn home(machine: &Machine) -> PathBuf {
    folder(machine, "PI_CODING_AGENT_DIR", "~/.pi/agent")
}

impl Agent for Pi {
    fn name(&self) -> &'static str {
        "pi"
    }

    fn title(&self) -> &'static str {
        "Pi"
    }

    fn settings_file(&self, machine: &Machine) -> PathBuf {
        home(machine).join("settings.json")
    }

    fn check_syntax(&self, text: &str) -> anyhow::Result<()> {
        Ok(serde_json::from_str::<Value>(text).map(drop)?)
    }

    fn wiring(&self, _: &Value, launcher: &str) -> anyhow::Result<Vec<Entry>> {
        Ok(vec![Entry::Set(&["shellPath"], launcher.into())])
    }

    fn plugin(&self, machine: &Machine, launcher: &str) -> Option<(PathBuf, String)> {
        Some((home(machine).join("extensions/sandpen.js"), script(include_str!("pi.js"), launcher)))
    }

    fn check_project(&self, project: &Path, launcher: &str) -> anyhow::Result<()> {
        let file = project.join(".pi/settings.json");
        let stays = document::read(&file, json::parse)?.get("shellPath").is_none_or(|shell| shell == launcher);
        anyhow::ensure!(stays, "{} sets shellPath, which takes commands out of the sandbox; remove it", file.display());
        // Pi drops a file that is not strictly JSON, and then starts its usual shell.
        let file = self.settings_file(&Machine::current()?);
        let settings = serde_json::from_str::<Value>(&super::change::read(&file)?.unwrap_or_default());
        let is_set = settings.is_ok_and(|settings| settings["shellPath"] == launcher);
        anyhow::ensure!(is_set, "Pi finds no shellPath of sandpen's in {}, which must be plain JSON", file.display());
        Ok(())
    }

    fn confined(&self) -> &'static str {
        "the bash tool, and your own !command"
    }

    fn not_confined(&self) -> &'static [&'static str] {
        &[
            "its file tools, and its extensions, a project's too",
            "commands, if a project replaces shellPath and Pi is started with --no-extensions",
        ]
    }
}
