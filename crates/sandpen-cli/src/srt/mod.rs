//! `sandpen srt`: sandbox-runtime's command line, with its meaning. See docs/switching.md.

mod control;
pub mod files;
mod inherited;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use sandpen::shell;
use sandpen_policy::files::present;
use sandpen_policy::hosts::Intranet;
use sandpen_policy::text::shell_words;
use sandpen_policy::{Machine, Request};

use crate::foreign::srt::Config;
use crate::foreign::{from_json, read_text};
use crate::options::Options;
use crate::output::say;
use crate::report::Report;
use crate::run::confined_with;

const DEFAULT_FILE: &str = ".srt-settings.json";

#[derive(clap::Args)]
#[command(version, args_override_self = true)]
pub struct Srt {
    /// The settings file [default: ~/.srt-settings.json]
    #[arg(short, long, value_name = "FILE")]
    settings: Option<PathBuf>,
    /// Run this shell line
    #[arg(short = 'c', value_name = "LINE", conflicts_with = "command", allow_hyphen_values = true)]
    line: Option<OsString>,
    /// Print the effective policy first
    #[arg(short, long)]
    debug: bool,
    /// Read new domain lists from this descriptor while the command runs, one whole config a line
    #[arg(long, value_name = "FD", value_parser = clap::value_parser!(i32).range(3..))]
    control_fd: Option<i32>,
    /// The program and its arguments
    #[arg(trailing_var_arg = true, required_unless_present = "line")]
    command: Vec<OsString>,
}

/// The process's arguments, with the subcommand put in where the binary goes by sandbox-runtime's name.
pub fn arguments() -> Vec<OsString> {
    let mut arguments: Vec<_> = std::env::args_os().collect();
    if arguments.first().is_some_and(|name| Path::new(name).file_stem() == Some("srt".as_ref())) {
        arguments.splice(..1, ["sandpen".into(), "srt".into()]);
    }
    arguments
}

impl Srt {
    pub fn run(self) -> anyhow::Result<u8> {
        // Before anything is opened, which might get that number.
        let claim = |fd| inherited::open(fd).with_context(|| format!("--control-fd {fd} can't be read"));
        let channel = self.control_fd.map(claim).transpose()?;
        let machine = Machine::current()?;
        let file = self.settings.or_else(|| Some(machine.home.join(DEFAULT_FILE)).filter(|file| present(file)));
        let config = file.as_deref().map_or(Ok(Config::default()), |file| from_json(&read_text(file)?));
        let request = config.and_then(|config| request(&config, &machine));
        let mut request =
            request.with_context(|| file.as_deref().unwrap_or(DEFAULT_FILE.as_ref()).display().to_string())?;
        // The next run would obey what a command wrote there.
        request.flags.files.protect.extend(file.filter(|file| file.is_file() && !file.starts_with("/dev")));
        request.hosts_may_change = channel.is_some();
        let argv = match (self.line, &self.command[..]) {
            (Some(line), _) => shell::argv(&line),
            (None, [line]) if is_line(line) => shell::argv(line),
            // Through the shell, so that its built-ins and `NAME=value` work too.
            (None, words) => match words.iter().map(|word| word.to_str().map(String::from)).collect::<Option<Vec<_>>>()
            {
                Some(words) => shell::argv(shell_words(&words).as_ref()),
                None => words.to_vec(),
            },
        };
        Ok(confined_with(request, &argv, false, &mut Report::default(), |sandbox| {
            if self.debug {
                sandbox.describe().lines().for_each(say);
            }
            if let Some((channel, lists)) = channel.zip(sandbox.host_lists()) {
                control::follow(channel, machine, lists);
            }
        }))
    }
}

/// As in `srt "curl example.com"`, which sandbox-runtime's manual shows.
fn is_line(word: &OsString) -> bool {
    word.as_encoded_bytes().contains(&b' ') && !word.as_encoded_bytes().starts_with(b"/") && !present(word.as_ref())
}

fn request(config: &Config, machine: &Machine) -> anyhow::Result<Request> {
    let mut translation = config.translate(machine)?;
    if let Some(gap) = translation.gaps.iter().find(|gap| gap.leaks) {
        bail!("{gap}");
    }
    let mut request = Options::default().request();
    files::complete(config, machine, &mut translation);
    translation.gaps.iter().for_each(say);
    request.flags = translation.settings;
    request.flags.network.open = Some(false);
    request.intranet =
        Some(Intranet::but(&config.network.denied_resolved_addresses).context("network.deniedResolvedAddresses")?);
    files::choose_workspace(machine, &mut request);
    environment(config, machine, &mut request);
    Ok(request)
}

fn environment(config: &Config, machine: &Machine, request: &mut Request) {
    let flags = &mut request.flags;
    flags.secrets.retain(|name, _| machine.var(name).is_some());
    let credentials = config.credentials.env_vars.iter().map(|variable| &variable.name);
    let mut changes: BTreeMap<_, _> =
        credentials.filter(|name| !flags.secrets.contains_key(*name)).map(|name| (name.clone(), None)).collect();
    if let Some(proxy) = &config.network.parent_proxy {
        let https = proxy.https.as_ref().or(proxy.http.as_ref());
        for (name, value) in
            [("http_proxy", proxy.http.as_ref()), ("https_proxy", https), ("no_proxy", proxy.no_proxy.as_ref())]
        {
            let spellings = [name.to_owned(), name.to_uppercase()];
            changes
                .extend(value.into_iter().flat_map(|value| spellings.clone().map(|name| (name, Some(value.clone())))));
        }
    }
    // The launcher's proxy is out of reach inside, and its address may hold a password.
    let passes = |name: &&str| !name.to_ascii_lowercase().ends_with("_proxy") && !name.contains('*');
    flags.env.pass.extend(machine.env.keys().filter_map(|name| name.to_str()).filter(passes).map(String::from));
    flags.env.set.insert("SANDBOX_RUNTIME".into(), "1".into());
    request.launcher_env = changes;
}
