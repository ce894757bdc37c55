//! Codex has no setting for its shell, and a hook can't keep the model from naming another. So its shell tool is turned
//! off, and it gets sandpen's MCP server, whose gate takes over its rules.

use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use sandpen_policy::Machine;
use sandpen_policy::files::children;
use sandpen_policy::text::shell_words;
use serde_json::{Value, json};

use super::agent::{Agent, Rules, ensure_no_server, folder, keeps_server};
use super::document::{self, Parse};
use super::entry::Entry;
use super::{change, toml};

pub struct Codex;

fn home(machine: &Machine) -> PathBuf {
    folder(machine, "CODEX_HOME", "~/.codex")
}

/// Codex reads each `.codex` from the checkout's top down to where it starts.
fn project_folders(project: &Path) -> impl Iterator<Item = PathBuf> {
    let top = project.ancestors().position(|folder| folder.join(".git").exists()).unwrap_or(0);
    project.ancestors().take(top + 1).map(|folder| folder.join(".codex"))
}

impl Agent for Codex {
    fn name(&self) -> &'static str {
        "codex"
    }

    fn title(&self) -> &'static str {
        "Codex"
    }

    fn settings_file(&self, machine: &Machine) -> PathBuf {
        home(machine).join("config.toml")
    }

    fn format(&self) -> Parse {
        toml::parse
    }

    fn wiring(&self, settings: &Value, launcher: &str) -> anyhow::Result<Vec<Entry>> {
        ensure_no_server(&settings["mcp_servers"])?;
        let is_wary = settings["approval_policy"] == "untrusted" || settings["sandbox_mode"] == "read-only";
        let server = json!({
            "command": launcher,
            "args": ["--mcp"],
            "env_vars": ["CODEX_HOME", "XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_STATE_HOME"],
            "required": true,
            "tool_timeout_sec": 3600,
            // As for the commands in its own sandbox.
            "default_tools_approval_mode": if is_wary { "prompt" } else { "approve" },
        });
        Ok(vec![Entry::Set(&["features", "shell_tool"], false.into()), Entry::Set(&["mcp_servers", "sandpen"], server)])
    }

    fn check_project(&self, project: &Path, launcher: &str) -> anyhow::Result<()> {
        let users = self.settings_file(&Machine::current()?);
        for file in project_folders(project).map(|folder| folder.join("config.toml")).filter(|file| *file != users) {
            let settings = document::read(&file, toml::parse).unwrap_or_default();
            let stays = settings["features"]["shell_tool"] != true && keeps_server(&settings["mcp_servers"], launcher);
            ensure!(stays, "{} turns shell_tool on, or changes sandpen's server; remove that", file.display());
        }
        Ok(())
    }

    fn open_gap(&self, machine: &Machine, _: &str) -> Option<String> {
        let is_profile = |file: &PathBuf| file.to_string_lossy().ends_with(".config.toml");
        let turns_on = |file: &PathBuf| {
            document::read(file, toml::parse).is_ok_and(|settings| settings["features"]["shell_tool"] == true)
        };
        let file = children(&home(machine)).into_iter().filter(is_profile).find(turns_on)?;
        Some(format!("commands under {}, which turns shell_tool on; remove that", file.display()))
    }

    fn rules(&self, machine: &Machine) -> anyhow::Result<Option<Rules>> {
        let mut rules = Rules::default();
        let folders = [home(machine), "/etc/codex".into()].into_iter().chain(project_folders(&machine.cwd));
        let files = folders.flat_map(|folder| children(&folder.join("rules")));
        for file in files.filter(|file| file.extension().is_some_and(|ending| ending == "rules")) {
            let read = read_rules(&change::read(&file)?.unwrap_or_default(), &mut rules);
            read.with_context(|| {
                format!("{} has a rule that is not written out, which sandpen can't keep", file.display())
            })?;
        }
        Ok(Some(rules))
    }

    fn confined(&self) -> &'static str {
        "the model's commands, which go to sandpen's MCP server in place of its shell tool"
    }

    fn not_confined(&self) -> &'static [&'static str] {
        &[
            "apply_patch, your own !command, and its hooks, plug-ins and other MCP servers, a project's too",
            "commands, if a flag, a profile or a trusted project turns shell_tool on; Codex's own sandbox holds then",
        ]
    }
}

/// The arguments of each `prefix_rule(…)` in Starlark text, without comments.
fn calls(text: &str) -> Vec<Vec<String>> {
    let (mut calls, mut word, mut depth, mut chars) = (Vec::<Vec<String>>::new(), String::new(), 0, text.chars());
    while let Some(c) = chars.next() {
        match c {
            '#' => _ = chars.find(|c| *c == '\n'),
            '"' | '\'' => {
                word.push(c);
                while let Some(inner) = chars.next() {
                    word.extend([Some(inner), (inner == '\\').then(|| chars.next()).flatten()].into_iter().flatten());
                    if inner == c {
                        break;
                    }
                }
            }
            '(' if depth == 0 && word.ends_with("prefix_rule") => {
                (depth, word) = (1, String::new());
                calls.push(Vec::new());
            }
            ',' | ')' if depth == 1 => {
                calls.last_mut().into_iter().for_each(|call| call.push(std::mem::take(&mut word)));
                depth -= usize::from(c == ')');
            }
            _ if c.is_whitespace() => {}
            _ => {
                depth += usize::from(depth > 0 && "([{".contains(c));
                depth -= usize::from(depth > 1 && ")]}".contains(c));
                word.push(c);
            }
        }
    }
    calls
}

fn read_rules(text: &str, rules: &mut Rules) -> Option<()> {
    for call in calls(text) {
        let argument = |place: usize, name: &str| {
            let is_unnamed =
                |word: &&String| word.starts_with(['[', '"', '\'']) || !word.is_empty() && !word.contains('=');
            call.iter().find_map(|word| word.strip_prefix(name)).or(call.get(place).filter(is_unnamed).map(|it| &**it))
        };
        let literal = |text| jsonc_parser::parse_to_serde_value::<Value>(text, &Default::default()).ok();
        let list = match argument(1, "decision=").map_or(Some("allow".into()), literal)?.as_str()? {
            "allow" => continue,
            "prompt" => &mut rules.ask,
            _ => &mut rules.deny,
        };
        let mut lines = vec![Vec::new()];
        for word in literal(argument(0, "pattern=")?)?.as_array()? {
            let choices = word.as_array().map_or(std::slice::from_ref(word), |choices| choices);
            let choices = choices.iter().map(|word| word.as_str().map(String::from)).collect::<Option<Vec<_>>>()?;
            let longer =
                |line: Vec<String>| choices.iter().map(move |word| [&line[..], std::slice::from_ref(word)].concat());
            lines = lines.into_iter().flat_map(longer).take(MOST_CHOICES + 1).collect();
        }
        (lines.len() <= MOST_CHOICES).then(|| list.extend(lines.iter().map(|line| shell_words(line))))?;
    }
    Some(())
}

/// A project's rules are hostile, and choices multiply.
const MOST_CHOICES: usize = 1000;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rules_are_read_as_people_write_them() {
        let text = r#"# prefix_rule(pattern=["no"], decision="forbidden")
            prefix_rule(pattern=["grep", "decision=\"x\", )"])
            prefix_rule(
                pattern = ["git", ['push', "reset"],],  # both
                justification = "it's (too) risky, really", decision = "forbidden",
            )
            prefix_rule(["npm", "publish"], "prompt")"#;
        let mut rules = Rules::default();
        assert!(read_rules(text, &mut rules).is_some());
        assert_eq!((rules.deny.join(";"), rules.ask.join(";")), ("git push;git reset".into(), "npm publish".into()));
        assert!(read_rules("prefix_rule(pattern=[name], decision='forbidden')", &mut rules).is_none());
        assert!(read_rules("prefix_rule(pattern=['rm'], decision=verdict)", &mut rules).is_none());
    }
}
