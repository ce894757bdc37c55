//! Cursor has only hooks. One wraps each command in the launcher. A second sees what is about to run, after all rewrites,
//! and denies anything else. A deny beats other hooks' answers, and `failClosed` makes a missing launcher one too.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use sandpen::shell;
use sandpen_policy::Machine;
use sandpen_policy::text::shell_words;
use serde_json::{Value, json};

use super::agent::{Agent, folder};
use super::call::{Call, may_move, sandbox_name};
use super::entry::Entry;
use super::{document, json};
use crate::output::{say, show};

/// Cursor's shell stays outside, and follows a `cd` by what the launcher writes to this descriptor.
const FOLDER_NOTE: &str = "/dev/fd/8";
const FOLLOWING: [&str; 2] = ["{ sandpen_folder=$(", " 8>&1 >&9 9>&-); } 9>&1 && cd -- \"$sandpen_folder\""];

pub struct Cursor;

impl Agent for Cursor {
    fn name(&self) -> &'static str {
        "cursor"
    }

    fn title(&self) -> &'static str {
        "Cursor"
    }

    fn settings_file(&self, machine: &Machine) -> PathBuf {
        machine.home.join(".cursor/hooks.json")
    }

    fn new_settings(&self) -> Option<&'static str> {
        Some("{\n  \"version\": 1\n}\n")
    }

    fn check_syntax(&self, text: &str) -> anyhow::Result<()> {
        // Cursor takes comments out without regard to strings.
        let lines: Vec<_> = text.lines().map(|line| line.split("//").next().unwrap_or_default()).collect();
        let mut text = lines.join("\n");
        while let Some((start, length)) = text.find("/*").and_then(|at| Some((at, text[at + 2..].find("*/")? + 4))) {
            text.replace_range(start..start + length, "");
        }
        let settings: Value = serde_json::from_str(&text).context("a BOM, a last comma or `//` in a string")?;
        ensure!(settings["version"].as_u64().is_some_and(|version| version > 0), "it lacks \"version\": 1");
        Ok(())
    }

    fn wiring(&self, _: &Value, launcher: &str) -> anyhow::Result<Vec<Entry>> {
        let line = |verb: &str| shell_words(&[launcher.into(), verb.into()]);
        let wrap = json!({"command": line("--wrap"), "matcher": "Shell", "failClosed": true});
        Ok(vec![
            Entry::Add(&["hooks", "preToolUse"], wrap),
            Entry::Add(&["hooks", "beforeShellExecution"], json!({"command": line("--verify"), "failClosed": true})),
            Entry::Add(&["hooks", "sessionStart"], json!({"command": line("--start")})),
            Entry::Add(&["hooks", "sessionEnd"], json!({"command": line("--finish")})),
        ])
    }

    fn check_users_rules(&self, machine: &Machine) -> anyhow::Result<()> {
        deny_rules(machine, &machine.cwd).map(drop)
    }

    fn confined(&self) -> &'static str {
        "the Shell tool, in the editor and in the CLI. This follows Cursor's documents; neither was run"
    }

    fn not_confined(&self) -> &'static [&'static str] {
        &[
            "its file and web tools, its cloud agents, and its hooks, MCP servers and extensions, a project's too",
            "commands, if it ignores hooks.json, as it does over one hook that it doesn't know. To be sure, have \
             the model run `echo $SANDPEN`, which names a back end only inside",
        ]
    }

    fn answer(&self, call: Call) -> anyhow::Result<u8> {
        match call.verb() {
            "--run" | "--run-and-move" => run(call),
            "--wrap" | "--verify" | "--start" | "--finish" => {
                let deny = |error: anyhow::Error| {
                    let why = format!("sandpen: {error:#}");
                    json!({"permission": "deny", "user_message": why, "agent_message": why})
                };
                show(hook(call).unwrap_or_else(deny)).map(|()| 0)
            }
            _ => call.play_shell(self.name(), |_, _| Ok(())),
        }
    }
}

/// None of the answers says "allow", so Cursor's own approval goes on as before.
fn hook(call: Call) -> anyhow::Result<Value> {
    let event: Value = serde_json::from_reader(std::io::stdin()).context("Cursor's event is not JSON")?;
    let project = event["workspace_roots"][0].as_str().filter(|root| root.starts_with('/'));
    let project = project.context("Cursor names no project; open a folder in it")?;
    let name = sandbox_name("cursor", event["conversation_id"].as_str().map(Into::into));
    let wrapped = |line: &str| wrapped(&call.launcher, &name, project, line);
    match call.verb() {
        "--wrap" => {
            let mut input = event["tool_input"].clone();
            let line = input["command"].as_str().context("Cursor's event has no command")?;
            // A model may copy the form from its earlier calls.
            let line = unwrapped(line).filter(|inner| wrapped(inner) == line).unwrap_or_else(|| line.into());
            obey_rules(&call, project.as_ref(), &line)?;
            input["command"] = wrapped(&line).into();
            Ok(json!({"updated_input": input}))
        }
        "--verify" => {
            let line = event["command"].as_str().unwrap_or_default();
            let problem = "this would run outside the sandbox: another hook rewrites commands, or this Cursor ignores \
                           preToolUse; take that hook out, or update Cursor";
            ensure!(unwrapped(line).is_some_and(|inner| wrapped(&inner) == line), problem);
            Ok(json!({}))
        }
        "--start" => Ok(json!({"additional_context": call.description(project.as_ref())?})),
        _ => call.end(&name, project.as_ref()).map(|_| json!({})),
    }
}

fn wrapped(launcher: &str, name: &str, project: &str, line: &str) -> String {
    let (verb, [before, after]) = if may_move(line) { ("--run-and-move", FOLLOWING) } else { ("--run", ["", ""]) };
    let quoted = |word: &str| format!("'{}'", word.replace('\'', r"'\''"));
    format!("{before}{} {verb} {name} {} {}{after}", quoted(launcher), quoted(project), quoted(line))
}

/// Only a guess, which counts if wrapping it gives the same text again.
fn unwrapped(whole: &str) -> Option<String> {
    let call = whole.strip_prefix(FOLLOWING[0]).and_then(|rest| rest.strip_suffix(FOLLOWING[1]));
    shlex::split(call.unwrap_or(whole))?.pop()
}

fn run(call: Call) -> anyhow::Result<u8> {
    let [verb, name, project, line] = &call.words.clone()[..] else { bail!("no command was given") };
    let (name, project) = (name.to_string_lossy(), Path::new(project));
    if verb == "--run" {
        return call.run(&name, project, &shell::argv(line));
    }
    let before = std::env::current_dir()?;
    let (status, mut after) = call.run_and_follow(&name, project, &line.to_string_lossy())?;
    // The command has chosen it, and a folder that only the sandbox has would stop each later one.
    if after != before && !(after.is_dir() && sandpen_policy::resolve(&after).path.starts_with(project.canonicalize()?))
    {
        say(format!("a `cd` out of the project doesn't last; the next command starts in {}", before.display()));
        after = before;
    }
    let note = std::fs::File::options().write(true).open(FOLDER_NOTE);
    note.and_then(|mut note| note.write_all(after.as_os_str().as_encoded_bytes())).context("cannot tell the folder")?;
    Ok(status)
}

/// The CLI's `Shell(git:push*)` and the like, in the gate's syntax.
fn deny_rules(machine: &Machine, project: &Path) -> anyhow::Result<Vec<String>> {
    let users = [folder(machine, "CURSOR_CONFIG_DIR", "~/.cursor"), machine.place("~/.config/cursor")];
    let files = users.map(|folder| folder.join("cli-config.json"));
    let mut rules = Vec::new();
    for file in files.into_iter().chain([project.join(".cursor/cli.json")]) {
        let settings = document::read(&file, json::parse)?;
        let entries = settings["permissions"]["deny"].as_array().into_iter().flatten().filter_map(Value::as_str);
        for entry in entries.filter_map(|entry| entry.strip_prefix("Shell(")?.strip_suffix(')')) {
            let words = entry.trim_end_matches('*').replacen(':', " ", 1);
            let words: Vec<_> = words.split_whitespace().filter(|word| *word != "*").map(String::from).collect();
            let is_plain = !words.is_empty() && !words.iter().any(|word| word.contains('*'));
            ensure!(is_plain, "{} denies Shell({entry}), a pattern which sandpen can't keep", file.display());
            rules.push(shell_words(&words));
        }
    }
    Ok(rules)
}

/// Cursor doesn't say whether its rules see a command before or after a rewrite.
fn obey_rules(call: &Call, project: &Path, line: &str) -> anyhow::Result<()> {
    let rules = deny_rules(&Machine::current()?, project)?;
    if rules.is_empty() {
        return Ok(());
    }
    #[cfg(feature = "gate")]
    {
        super::call::enter(project)?;
        let mut request = call.options.clone().question();
        request.flags.gate.deny.extend(rules);
        let verdict = sandpen::Builder::from(request).gate()?.check(line);
        ensure!(verdict.decision != sandpen::gate::Decision::Deny, "{}", verdict.reason);
        Ok(())
    }
    #[cfg(not(feature = "gate"))]
    {
        let _ = (call, line);
        bail!("Cursor's deny rules need a sandpen that is built with the cargo feature `gate`")
    }
}
