//! Claude Code hands every shell line to `CLAUDE_CODE_SHELL_PREFIX`, after its own rules and hooks have had their say.

use std::env;
use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, bail, ensure};
use sandpen::shell;
use sandpen_policy::Machine;
use sandpen_policy::text::shell_words;
use serde_json::{Value, json};

use super::agent::{Agent, folder};
use super::call::{Call, sandbox_name};
use super::entry::{Entry, LAUNCHER};
use super::{change, document, json, os};

const PREFIX: &str = "CLAUDE_CODE_SHELL_PREFIX";
/// Each line of a tool ends so, and then names the file from which Claude Code learns the next command's folder.
const LAST_STEP: &str = " && pwd -P >| ";
/// They decide what runs before the sandbox, or where its policy comes from.
const STEERING: &str = "CLAUDE_CODE_SHELL_PREFIX CLAUDE_CODE_SHELL CLAUDE_PID SHELL BASH_ENV SHELLOPTS ZDOTDIR \
                        LD_PRELOAD LD_AUDIT HOME XDG_CONFIG_HOME XDG_STATE_HOME XDG_CACHE_HOME CURSOR_VERSION";
/// No project can disable the hooks in here.
const MANAGED: &str = "/etc/claude-code/managed-settings.d";
const SHELL_TOOLS: &str = "Bash|Monitor|Skill|PowerShell";

pub struct Claude;

impl Agent for Claude {
    fn name(&self) -> &'static str {
        "claude"
    }

    fn title(&self) -> &'static str {
        "Claude Code"
    }

    fn settings_file(&self, machine: &Machine) -> PathBuf {
        folder(machine, "CLAUDE_CONFIG_DIR", "~/.claude").join("settings.json")
    }

    fn check_syntax(&self, text: &str) -> anyhow::Result<()> {
        Ok(serde_json::from_str::<Value>(text.trim_start_matches('\u{feff}')).map(drop)?)
    }

    fn wiring(&self, settings: &Value, launcher: &str) -> anyhow::Result<Vec<Entry>> {
        ensure!(!launcher.contains(" -"), "Claude Code would take the ` -` in {launcher} for the start of a flag");
        let prefix = settings["env"][PREFIX].as_str().unwrap_or_default();
        ensure!(prefix.is_empty() || prefix.ends_with(LAUNCHER), "it sets {PREFIX} already; take that out first");
        let hooks = settings["hooks"]["PreToolUse"].to_string();
        ensure!(
            !(hooks.contains("pre_tool_use.py") && hooks.contains("/sandpen ")),
            "it has sandpen's earlier hook, pre_tool_use.py; take that out, and give its policy flags to `setup`"
        );
        let hook =
            |words| json!([{"type": "command", "command": format!("{} {words}", shell_words(&[launcher.into()]))}]);
        // Claude Code lets a call go on after any other status.
        let guard = json!({"matcher": SHELL_TOOLS, "hooks": hook("--guard || exit 2")});
        let mut entries = vec![
            Entry::Set(&["env", PREFIX], launcher.into()),
            Entry::Add(&["hooks", "PreToolUse"], guard),
            Entry::Add(&["hooks", "SessionStart"], json!({"hooks": hook("--describe")})),
            Entry::Add(&["hooks", "SessionEnd"], json!({"hooks": hook("--end")})),
        ];
        // sandpen can't start inside it.
        if settings["sandbox"]["enabled"] == true {
            entries.push(Entry::Set(&["sandbox", "enabled"], false.into()));
        }
        Ok(entries)
    }

    /// The guard again, for the machine's settings. It does nothing for other users, or after `--remove`.
    fn plugin(&self, _: &Machine, launcher: &str) -> Option<(PathBuf, String)> {
        let word = shell_words(&[launcher.into()]);
        let hook = json!({"type": "command", "command": format!("[ ! -O {word} ] || {word} --guard || exit 2")});
        let settings = json!({"hooks": {"PreToolUse": [{"matcher": SHELL_TOOLS, "hooks": [hook]}]}});
        Some((Path::new(launcher).with_file_name("managed.json"), format!("{settings:#}\n")))
    }

    fn open_gap(&self, machine: &Machine, launcher: &str) -> Option<String> {
        let (own, text) = self.plugin(machine, launcher)?;
        let managed = format!("{MANAGED}/sandpen-{}.json", machine.user?);
        let is_closed = change::read(managed.as_ref()).is_ok_and(|found| found == Some(text));
        let fix = shell_words(&["sudo", "install", "-Dm644", own.to_str()?, &managed].map(String::from));
        (!is_closed).then(|| {
            format!(
                "commands, if a project that you trust both replaces {PREFIX} and disables hooks, or if Claude Code \
                 ignores your settings. Only the machine's settings can block them then: {fix}"
            )
        })
    }

    fn check_project(&self, project: &Path, launcher: &str) -> anyhow::Result<()> {
        let users = self.settings_file(&Machine::current()?);
        for file in ["settings.json", "settings.local.json"].map(|name| project.join(".claude").join(name)) {
            // What can't be read here is no setting to Claude Code either.
            let settings = document::read(&file, json::parse).ok().filter(|_| file != users).unwrap_or_default();
            for (name, value) in settings["env"].as_object().into_iter().flatten() {
                let steers = STEERING.split_whitespace().any(|known| known == name)
                    || ["SANDPEN", "BASH_FUNC_"].iter().any(|start| name.starts_with(start));
                if steers && value != launcher {
                    bail!("{} sets {name}, which could take commands out of the sandbox; remove it", file.display());
                }
            }
        }
        Ok(())
    }

    fn confined(&self) -> &'static str {
        "the Bash and Monitor tools, background commands, subagents' commands and a skill's !`command`"
    }

    fn not_confined(&self) -> &'static [&'static str] {
        &["its file and web tools, and its hooks, MCP servers and plug-ins, a project's too"]
    }

    fn answer(&self, call: Call) -> anyhow::Result<u8> {
        let name = sandbox_name(self.name(), env::var("CLAUDE_CODE_SESSION_ID").ok());
        let event = || serde_json::from_reader::<_, Value>(std::io::stdin()).unwrap_or_default();
        // Cursor runs Claude Code's hooks as well as its own.
        let is_cursor = env::var_os("CURSOR_VERSION").is_some() && env::var_os("CLAUDE_PID").is_none();
        match call.verb() {
            "--describe" | "--end" if is_cursor => Ok(0),
            "--guard" => {
                self.check_project(&project()?, &call.launcher)?;
                if is_cursor || sandpen::inside::Status::read().is_some() {
                    return Ok(0);
                }
                ensure!(event()["tool_name"] != "PowerShell", "PowerShell would run outside the sandbox; use Bash");
                let is_ours = env::var(PREFIX).is_ok_and(|prefix| prefix == call.launcher);
                ensure!(
                    is_ours,
                    "{PREFIX} is replaced or your settings are ignored, so this would run outside the sandbox"
                );
                Ok(0)
            }
            "--describe" => call.describe(&project()?),
            // Background commands outlive /clear and /resume.
            "--end" if matches!(event()["reason"].as_str(), Some("clear" | "resume")) => Ok(0),
            "--end" => call.end(&name, &project()?),
            _ => {
                let line = call.words.last().context("no command was given")?.to_string_lossy().into_owned();
                if is_the_users_own(&line) {
                    bail!("cannot start /bin/sh: {}", os::become_program(Command::new("/bin/sh").args(["-c", &line])));
                }
                let project = project()?;
                self.check_project(&project, &call.launcher)?;
                run(call, &name, &project, &line)
            }
        }
    }
}

/// Hooks and MCP servers come through the prefix too. Any one sign of a tool's line is enough to confine it.
fn is_the_users_own(line: &str) -> bool {
    let is_models = env::var("AI_AGENT").is_ok_and(|who| who.starts_with("claude-code") && who.ends_with("_agent"));
    env::var_os("CLAUDE_PROJECT_DIR").is_some() && !is_models && !line.contains(LAST_STEP)
}

/// Where Claude Code itself stands, which no `cd` of a command changes.
fn project() -> anyhow::Result<PathBuf> {
    match env::var("CLAUDE_PID").ok().and_then(|pid| pid.parse::<u32>().ok()) {
        Some(pid) => std::fs::read_link(format!("/proc/{pid}/cwd")).context("cannot find Claude Code's folder"),
        None => Ok(env::current_dir()?),
    }
}

/// The model's own line, after the variables that hooks have set. The gate and the history should see no more than that.
fn unwrapped(steps: &str) -> Option<String> {
    let words = shlex::split(steps.strip_suffix(" < /dev/null").unwrap_or(steps))?;
    let [.., and, eval, line] = &words[..] else { return None };
    let head = steps.split(" && eval ").next().unwrap_or_default();
    let variables = head.split_once("\n: && ").map(|(before, _)| match before.strip_prefix("source ") {
        Some(rest) => rest.split_once(" || true && ").map_or(before, |(_, variables)| variables),
        None => before,
    });
    (and == "&&" && eval == "eval").then(|| variables.map_or_else(|| line.clone(), |set| format!("{set}\n{line}")))
}

fn run(call: Call, name: &str, project: &Path, whole: &str) -> anyhow::Result<u8> {
    let parts = whole.rsplit_once(LAST_STEP).and_then(|(steps, file)| Some((steps, shlex::split(file)?)));
    let Some((steps, [note])) = parts.as_ref().map(|(steps, words)| (steps, &words[..])) else {
        return call.run(name, project, &shell::argv(whole.as_ref()));
    };
    let (status, folder) =
        call.run_and_follow(name, project, &unwrapped(steps).unwrap_or_else(|| steps.to_string()))?;
    if status == 0 {
        File::create_new(note)
            .and_then(|mut file| file.write_all(folder.as_os_str().as_encoded_bytes()))
            .with_context(|| format!("cannot write {note}"))?;
    }
    Ok(status)
}
