//! The `sandpen` command.

#![deny(unsafe_code)]

mod cache;
mod denials;
mod describe;
mod doctor;
mod foreign;
mod gate;
mod gate_options;
mod grants;
mod history;
mod import;
mod init;
mod man;
mod mcp;
mod named;
mod network_options;
mod options;
mod output;
mod profiles;
mod report;
mod run;
mod serve;
mod setup;
mod sign;
mod srt;
mod telling;
mod trust;
mod why;

use std::ffi::OsString;
use std::process::ExitCode;

use clap::{CommandFactory, Parser};

use crate::output::{say, show};

/// sandpen itself failed or refused.
const FAILED: u8 = 125;

/// A sandbox for the commands that AI agents run.
#[derive(Parser)]
#[command(name = "sandpen", version)]
enum Cli {
    /// Run a program confined
    Run(run::Run),
    /// Take back what a command changed
    Undo(history::Undo),
    /// Take the last undo back
    Redo(history::Redo),
    /// List the commands that changed something in this workspace, the newest first
    History(history::List),
    /// Show what a command changed, as a patch
    Diff(history::Diff),
    /// Name this moment, for `undo --since` and `diff --since`
    Checkpoint(history::Checkpoint),
    /// List the running sandboxes
    Ps(named::Ps),
    /// End a sandbox, and all that it started
    Stop(named::Stop),
    /// Give a running sandbox what a denial's fix names
    Allow(named::Allow),
    /// Make an agent run its shell commands in a sandbox
    Setup(setup::Setup),
    /// What an agent calls once it is set up
    #[command(hide = true)]
    Hook(setup::Hook),
    /// Print the effective policy, in a few lines fit for a model's prompt
    Describe(describe::Describe),
    /// Say whether an access is allowed, by which rule, and the narrowest fix
    Why(why::Why),
    /// From inside a sandbox: list what it has been denied so far
    Denials(denials::Denials),
    /// Offer one long-lived sandbox to a model, as an MCP server on standard input and output
    Mcp(mcp::Mcp),
    /// Offer one long-lived sandbox to a program, as JSON lines on standard input and output
    Serve(serve::Serve),
    /// Give the gate's verdict on a shell line: allow (exit 0), deny (1) or ask (2)
    Gate(gate::Gate),
    /// List or clear what is always allowed in this workspace
    Grants(grants::Grants),
    /// Try each back end, and say what this host enforces and how to get the rest
    Doctor(doctor::Doctor),
    /// Call one of the self-test's servers, as its confined side
    #[command(hide = true)]
    Dial { server: String },
    /// Write a commented sandpen.toml
    Init(init::Init),
    /// Approve the project's sandpen.toml as it now reads
    Trust(trust::Trust),
    /// List, prune and clear private caches
    Cache(cache::Cache),
    /// Run a program as sandbox-runtime would, from its flags and settings
    Srt(srt::Srt),
    /// Print the policy that is equivalent to another sandbox's settings
    Import(import::Import),
    /// List the profiles, or show one
    Profiles(profiles::Profiles),
    /// Print the JSON Schema of the policy
    Schema,
    /// Print the manual page
    Man,
    /// Print completions for a shell
    Completions { shell: clap_complete::Shell },
}

/// Setting up every subcommand's flags would cost each command of an agent's more than parsing its own.
#[derive(Parser)]
enum Frequent {
    Run(run::Run),
    Hook(setup::Hook),
    /// What `run --name` starts to hold a new sandbox
    Keep(run::Run),
}

fn parse_usual(arguments: &[OsString]) -> Option<Cli> {
    match arguments {
        [_, verb, words @ ..] if verb == "run" => run::Run::without_flags(words).map(Cli::Run),
        [_, verb, words @ ..] if verb == "hook" => setup::Hook::without_flags(words).map(Cli::Hook),
        _ => None,
    }
}

fn parse_frequent(arguments: &[OsString]) -> Option<Cli> {
    Some(match Frequent::try_parse_from(arguments).ok()? {
        Frequent::Run(run) => Cli::Run(run),
        Frequent::Hook(hook) => Cli::Hook(hook),
        Frequent::Keep(run) => Cli::Run(run.into_keeper()),
    })
}

fn parse() -> Result<Cli, clap::Error> {
    let arguments = srt::arguments();
    parse_usual(&arguments).or_else(|| parse_frequent(&arguments)).map_or_else(|| Cli::try_parse_from(&arguments), Ok)
}

fn main() -> ExitCode {
    if let Some(status) = sandpen::inside::stand_in_for_git().or_else(sign::as_gits_program) {
        return status.into();
    }
    let done = match parse() {
        Ok(command) => carry_out(command),
        Err(help) if !help.use_stderr() => show(help.render().to_string().trim_end()).map(|()| 0),
        Err(mistake) => {
            let text = mistake.render().to_string();
            let text = text.trim_start_matches("error: ");
            text.lines().filter(|line| !line.is_empty()).for_each(say);
            report::write_for_bad_flags(text.lines().next().unwrap_or_default());
            Ok(FAILED)
        }
    };
    ExitCode::from(done.unwrap_or_else(|error| {
        say(format!("{error:#}"));
        FAILED
    }))
}

fn carry_out(command: Cli) -> anyhow::Result<u8> {
    match command {
        Cli::Run(run) => run.run(),
        Cli::Undo(undo) => undo.run(),
        Cli::Redo(redo) => redo.run(),
        Cli::History(list) => list.run(),
        Cli::Diff(diff) => diff.run(),
        Cli::Checkpoint(checkpoint) => checkpoint.run(),
        Cli::Ps(ps) => ps.run(),
        Cli::Stop(stop) => stop.run(),
        Cli::Allow(allow) => allow.run(),
        Cli::Setup(setup) => setup.run(),
        Cli::Hook(hook) => hook.run(),
        Cli::Describe(describe) => describe.run(),
        Cli::Why(why) => why.run(),
        Cli::Denials(denials) => denials.run(),
        Cli::Mcp(mcp) => mcp.run(),
        Cli::Serve(serve) => serve.run(),
        Cli::Gate(gate) => gate.run(),
        Cli::Grants(grants) => grants.run(),
        Cli::Doctor(doctor) => doctor.run(),
        Cli::Dial { server } => show(doctor::dial(&server)?).map(|()| 0),
        Cli::Init(init) => init.run(),
        Cli::Trust(trust) => trust.run(),
        Cli::Cache(cache) => cache.run(),
        Cli::Srt(srt) => srt.run(),
        Cli::Import(import) => import.run(),
        Cli::Profiles(profiles) => profiles.run(),
        Cli::Man => show(man::page(Cli::command())?).map(|()| 0),
        Cli::Schema => show(sandpen_policy::Settings::schema()).map(|()| 0),
        Cli::Completions { shell } => show(completions(shell)?).map(|()| 0),
    }
}

fn completions(shell: clap_complete::Shell) -> anyhow::Result<String> {
    // The generator would offer hidden subcommands too.
    let whole = Cli::command();
    let shown = whole.get_subcommands().filter(|part| !part.is_hide_set());
    let mut command = clap::Command::new("sandpen").version(env!("CARGO_PKG_VERSION")).subcommands(shown);
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command, "sandpen", &mut script);
    Ok(String::from_utf8(script)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_usual_forms_mean_what_the_parser_makes_of_them() {
        let forms: [&[&str]; 9] = [
            &["run", "--"],
            &["run", "--", "ls", "-l"],
            &["run", "--", "--", "--quiet"],
            &["run", "-c", "ls -l"],
            &["run", "-c", ""],
            &["run", "--name", "a", "-c", "ls"],
            &["run", "--name", "a", "--", "--name", "b"],
            &["hook", "/launcher", "pi", "--"],
            &["hook", "/launcher", "pi", "--", "-c", "--", "ls"],
        ];
        for form in forms {
            let words: Vec<_> = ["sandpen"].iter().chain(form).map(OsString::from).collect();
            match (parse_usual(&words), parse_frequent(&words)) {
                (Some(Cli::Run(short)), Some(Cli::Run(parsed))) => assert!(short == parsed, "{form:?}"),
                (Some(Cli::Hook(short)), Some(Cli::Hook(parsed))) => assert!(short == parsed, "{form:?}"),
                _ => panic!("{form:?}"),
            }
        }
    }
}
