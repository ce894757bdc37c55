//! `sandpen import`.

use std::collections::HashSet;
use std::io::IsTerminal;
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow};
use sandpen::Mode;
use sandpen_policy::text::printable;
use sandpen_policy::{Machine, Policy, Request, Settings};
use toml::{Table, Value};

use crate::foreign::{Gap, Translation, claude, codex, dsh, from_json, parse_json, read_text, srt};
use crate::output::{say, show};
use crate::srt::files::{always_protected_below, hides_current_directory};

#[derive(clap::Args)]
pub struct Import {
    /// Settings of sandbox-runtime, Claude Code, Codex or dsh
    file: PathBuf,
}

impl Import {
    pub fn run(self) -> anyhow::Result<u8> {
        let machine = Machine::current()?;
        let translated = read_text(&self.file).and_then(|text| translate(&text, &self.file, &machine));
        let (tool, Translation { settings, gaps }) = translated.with_context(|| self.file.display().to_string())?;
        let mut text = format!("# Imported from settings of {tool}. sandpen's built-in guards apply on top.\n");
        let mut seen = HashSet::new();
        for gap in gaps.iter().filter(|gap| seen.insert(gap.to_string())) {
            let line = format!("{}: {gap}", if gap.leaks { "NOT ENFORCED" } else { "No equivalent" });
            text += &format!("# {}\n", printable(&line));
            if !std::io::stdout().is_terminal() {
                say(line);
            }
        }
        text += &toml::to_string_pretty(&table(settings))?;
        Settings::parse(text.as_bytes(), &self.file)?;
        show(text.trim_end()).map(|()| 0)
    }
}

/// The content tells the format, since a copy may have any name.
fn translate(text: &str, file: &Path, machine: &Machine) -> anyhow::Result<(&'static str, Translation)> {
    let unknown = || anyhow!("it has no sandbox settings of sandbox-runtime, Claude Code, Codex or dsh");
    let has_extension = |wanted: &str| file.extension().is_some_and(|found| found.eq_ignore_ascii_case(wanted));
    if has_extension("json") || text.trim_start().starts_with('{') {
        let top = parse_json(text)?;
        let has = |keys: &[&str]| keys.iter().any(|key| top.get(key).is_some());
        if has(&["sandbox", "permissions"]) && top.pointer("/sandbox/mode").is_none() {
            let mut config: claude::Config = from_json(text)?;
            let translation = config.translate(machine, file)?;
            return Ok(("Claude Code", for_a_file(translation, &config.sandbox, machine)));
        } else if has(&["network", "filesystem", "credentials"]) {
            let config: srt::Config = from_json(text)?;
            return Ok(("sandbox-runtime", for_a_file(config.translate(machine)?, &config, machine)));
        }
    } else if has_extension("toml") || text.parse::<Table>().is_ok() || text.contains("sandbox_mode") {
        return Ok(("Codex", codex::translate(text, file, machine)?));
    }
    Ok(("dsh", dsh::translate(text)?.ok_or_else(unknown)?))
}

/// Adds what `sandpen srt` does at each start, as far as a policy can say it.
fn for_a_file(mut to: Translation, config: &srt::Config, machine: &Machine) -> Translation {
    let variables = config.credentials.env_vars.iter().map(|variable| &variable.name);
    // A pattern can't leave a name out, but it never passes what looks like a secret.
    let plain: Vec<_> = variables
        .filter(|name| !sandpen_policy::secrecy::secret_name(name) && !to.settings.secrets.contains_key(*name))
        .collect();
    let mut note =
        |key: &str, outcome: &str, leaks| to.gaps.push(Gap { key: key.into(), outcome: outcome.into(), leaks });
    if plain.is_empty() {
        note("the environment", "what looks like a secret passes only if `env.pass` has its exact name", false);
        to.settings.env.pass.push("*".into());
    } else {
        note("credentials.envVars", "only the usual variables pass; name others in `env.pass`", false);
        to.settings.env.set.extend(plain.into_iter().map(|name| (name.clone(), String::new())));
    }
    if config.filesystem.disabled {
        note("filesystem.disabled", "assistant mode is the widest; it still guards credentials and the system", false);
    }
    for range in &config.network.denied_resolved_addresses {
        match range
            .trim_end_matches("/32")
            .parse::<IpAddr>()
            .map(|ip| if ip.is_ipv6() { format!("[{ip}]") } else { ip.to_string() })
        {
            Ok(address) => to.settings.network.deny.extend(address.parse().ok()),
            Err(_) => note(
                &format!("network.deniedResolvedAddresses {range}"),
                "private ranges are refused anyway; deny public addresses one by one",
                true,
            ),
        }
    }
    if hides_current_directory(machine, &to.settings.files) {
        note("filesystem.denyRead", "it covers the current directory, so the workspace is hidden too", false);
        to.settings.files.hide.push(".".into());
    }
    if !config.filesystem.disabled {
        let protect = &mut to.settings.files.protect;
        protect.extend((!config.filesystem.allow_git_config).then(|| ".git/config".into()));
        // Outside a project there are no subfolders to speak of.
        let inner = Policy::load(machine, &Request::default()).map(|policy| {
            always_protected_below(&policy.workspace, config)
                .into_iter()
                .filter_map(|path| Some(path.strip_prefix(&policy.workspace).ok()?.into()))
                .collect::<Vec<PathBuf>>()
        });
        protect.extend(inner.unwrap_or_default());
    }
    if config.network.parent_proxy.is_some() {
        note("network.parentProxy", "set HTTPS_PROXY, HTTP_PROXY and NO_PROXY for sandpen", true);
    }
    to
}

/// The keys that a translation can set, without those that are empty.
fn table(Settings { mut mode, mut files, network, env, secrets, .. }: Settings) -> Table {
    let is_workspace = |path: &PathBuf| path == Path::new(".");
    if mode == Some(Mode::ReadOnly) && files.write.iter().any(is_workspace) {
        mode = Some(Mode::Workspace);
        files.write.retain(|path| !is_workspace(path));
    }
    let paths = |paths: &[PathBuf]| list(paths.iter().map(|path| path.display()));
    let secrets = secrets.into_iter().map(|(name, secret)| (name, fields([("hosts", list(&secret.hosts))]).into()));
    let files = [
        ("read", files.read),
        ("write", files.write),
        ("protect", files.protect),
        ("hide", files.hide),
        ("sockets", files.sockets),
    ];
    let network =
        [("open", network.open.map(Into::into)), ("allow", list(&network.allow)), ("deny", list(&network.deny))];
    fields([
        ("mode", mode.map(|mode| mode.name().into())),
        ("files", Some(fields(files.map(|(key, list)| (key, paths(&list)))).into())),
        ("network", Some(fields(network).into())),
        ("env", Some(fields([("pass", list(&env.pass)), ("set", Some(env.set.into()))]).into())),
        ("secrets", Some(Value::Table(secrets.collect()))),
    ])
}

fn list(items: impl IntoIterator<Item = impl ToString>) -> Option<Value> {
    let mut seen = HashSet::new();
    let items: Vec<_> =
        items.into_iter().map(|item| item.to_string()).filter(|item| seen.insert(item.clone())).collect();
    (!items.is_empty()).then(|| items.into())
}

fn fields<const N: usize>(fields: [(&str, Option<Value>); N]) -> Table {
    let present = fields.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?)));
    present.filter(|(_, value)| value.as_table().is_none_or(|table| !table.is_empty())).collect()
}
