//! Gemini CLI applies its rules to a hook's rewrite, and another hook or a project can undo that rewrite. No project can
//! bring an excluded tool back, so it gets sandpen's MCP server in place of its shell tool, and the gate takes over its rules.

use std::path::{Path, PathBuf};

use anyhow::{bail, ensure};
use sandpen_policy::Machine;
use sandpen_policy::files::children;
use sandpen_policy::text::shell_words;
use serde_json::{Value, json};

use super::agent::{Agent, Rules, ensure_no_server, folder, keeps_server};
use super::entry::Entry;
use super::{document, json, toml};

const SHELL_TOOL: &str = "run_shell_command";

pub struct Gemini;

fn home(machine: &Machine) -> PathBuf {
    folder(machine, "GEMINI_CLI_HOME", "~").join(".gemini")
}

/// A setting that is one string, or a list of them.
fn strings(value: &Value) -> impl Iterator<Item = &str> {
    value.as_array().map_or(std::slice::from_ref(value), |items| items).iter().filter_map(Value::as_str)
}

/// The prefixes in entries such as `run_shell_command(git push)`.
fn prefixes(tools: &Value) -> impl Iterator<Item = &str> {
    let calls = strings(tools).filter_map(|entry| entry.strip_suffix(')')?.split_once('('));
    calls.filter(|(tool, _)| [SHELL_TOOL, "ShellTool"].contains(tool)).map(|(_, prefix)| prefix)
}

fn rule(prefix: &str) -> String {
    shell_words(&prefix.split_whitespace().map(String::from).collect::<Vec<_>>())
}

impl Agent for Gemini {
    fn name(&self) -> &'static str {
        "gemini"
    }

    fn title(&self) -> &'static str {
        "Gemini CLI"
    }

    fn settings_file(&self, machine: &Machine) -> PathBuf {
        home(machine).join("settings.json")
    }

    fn wiring(&self, settings: &Value, launcher: &str) -> anyhow::Result<Vec<Entry>> {
        ensure_no_server(&settings["mcpServers"])?;
        let own = &settings["tools"]["sandbox"];
        let is_off = own.is_null() || *own == false || own["enabled"] == false;
        ensure!(is_off, "it turns tools.sandbox on, and sandpen can't start inside that; turn it off first");
        let mut entries = vec![
            // A command can write a project's `.env`, whose variables would steer Gemini CLI and sandpen outside.
            Entry::Set(&["advanced", "ignoreLocalEnv"], true.into()),
            Entry::Add(&["tools", "exclude"], SHELL_TOOL.into()),
            Entry::Set(&["mcpServers", "sandpen"], json!({"command": launcher, "args": ["--mcp"]})),
        ];
        if strings(&settings["mcp"]["allowed"]).next().is_some() {
            entries.push(Entry::Add(&["mcp", "allowed"], "sandpen".into()));
        }
        Ok(entries)
    }

    fn check_project(&self, project: &Path, launcher: &str) -> anyhow::Result<()> {
        let file = project.join(".gemini/settings.json");
        if file == self.settings_file(&Machine::current()?) {
            return Ok(());
        }
        let settings = document::read(&file, json::parse)?;
        let stays = keeps_server(&settings["mcpServers"], launcher) && settings["advanced"]["ignoreLocalEnv"] != false;
        ensure!(stays, "{} changes sandpen's server, or turns ignoreLocalEnv off; remove that", file.display());
        Ok(())
    }

    fn rules(&self, machine: &Machine) -> anyhow::Result<Option<Rules>> {
        let mut rules = Rules::default();
        for folder in [home(machine), "/etc/gemini-cli".into(), machine.cwd.join(".gemini")] {
            let file = folder.join("settings.json");
            let tools = &document::read(&file, json::parse)?["tools"];
            rules.deny.extend(prefixes(&tools["exclude"]).map(rule));
            let is_open = prefixes(&tools["core"]).next().is_none();
            ensure!(is_open, "{} allows only some commands in tools.core, which sandpen can't keep", file.display());
            let is_policy = |file: &PathBuf| file.extension().is_some_and(|ending| ending == "toml");
            for file in children(&folder.join("policies")).into_iter().filter(is_policy) {
                let policy = document::read(&file, toml::parse)?;
                let is_for_shell = |it: &&Value| strings(&it["toolName"]).any(|tool| tool == SHELL_TOOL);
                for found in policy["rule"].as_array().into_iter().flatten().filter(is_for_shell) {
                    let has_pattern = found.get("commandRegex").or(found.get("argsPattern")).is_some();
                    let list = match (found["decision"].as_str(), found.get("commandPrefix")) {
                        (Some("allow"), _) => continue,
                        // It asks about an MCP server's tools anyway.
                        (Some("ask_user"), None) if !has_pattern => continue,
                        (_, None) => {
                            bail!("{} has a shell rule without commandPrefix, which sandpen can't keep", file.display())
                        }
                        (Some("ask_user"), _) => &mut rules.ask,
                        _ => &mut rules.deny,
                    };
                    list.extend(strings(&found["commandPrefix"]).map(rule));
                }
            }
        }
        Ok(Some(rules))
    }

    fn confined(&self) -> &'static str {
        "the model's commands, which go to sandpen's MCP server in place of its shell tool. It no longer loads a \
         project's .env, which a command could write; keep its own variables in .gemini/.env"
    }

    fn not_confined(&self) -> &'static [&'static str] {
        &[
            "its file and web tools, your own !command, and !{command} in a custom command",
            "its hooks, extensions and other MCP servers, a project's too",
        ]
    }
}
