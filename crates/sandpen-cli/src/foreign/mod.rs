//! Other sandboxes' settings, turned into a layer of policy. See docs/switching.md.

pub mod claude;
pub mod codex;
pub mod dsh;
pub mod globs;
pub mod srt;

use std::collections::BTreeSet;
use std::fmt::Display;
use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, ensure};
use sandpen_policy::files::read_limited;
use sandpen_policy::hosts::HostPattern;
use sandpen_policy::settings::RULE_LIMIT;
use sandpen_policy::{Mode, Settings};
use serde::de::DeserializeOwned;

#[derive(Default)]
pub struct Translation {
    pub settings: Settings,
    pub gaps: Vec<Gap>,
}

/// A setting that has no equivalent.
pub struct Gap {
    pub key: String,
    pub outcome: String,
    /// Without it, a command could do what the settings forbid.
    pub leaks: bool,
}

impl Display for Gap {
    fn fmt(&self, to: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(to, "{}: {}", self.key, self.outcome)
    }
}

impl Translation {
    pub fn allowed_hosts(&self) -> Vec<HostPattern> {
        self.settings.network.allow.iter().map(|site| site.hosts.clone()).collect()
    }

    fn note(&mut self, key: impl Display, outcome: impl Display) {
        self.gaps.push(Gap { key: key.to_string(), outcome: outcome.to_string(), leaks: false });
    }

    fn leak(&mut self, key: impl Display, outcome: impl Display) {
        self.gaps.push(Gap { key: key.to_string(), outcome: outcome.to_string(), leaks: true });
    }

    /// Adds a denial whose pattern may be richer than sandpen's.
    fn deny(&mut self, key: &str, glob: &str, list: fn(&mut Settings) -> &mut Vec<PathBuf>) {
        let patterns = globs::covering(glob);
        if globs::needs_more_than_stars(glob) {
            self.note(format!("{key} {glob}"), format!("widened to {}", patterns.join(" and ")));
        }
        list(&mut self.settings).extend(patterns.into_iter().map(PathBuf::from));
    }

    /// Adds a grant, which must name one path.
    fn grant(&mut self, key: &str, path: &str, list: fn(&mut Settings) -> &mut Vec<PathBuf>) {
        match globs::plain(path) {
            Some(path) => list(&mut self.settings).push(path.into()),
            None => self.note(format!("{key} {path}"), "not granted, since a grant takes no pattern; name the folder"),
        }
    }

    /// The three modes that Codex and dsh share. Both read everywhere.
    fn set_mode(&mut self, key: &str, word: &str) -> anyhow::Result<Mode> {
        let mode = match word {
            "read-only" => Mode::ReadOnly,
            "workspace-write" => Mode::Workspace,
            "danger-full-access" => Mode::Assistant,
            _ => anyhow::bail!("{key} is `{word}`; expected read-only, workspace-write or danger-full-access"),
        };
        self.settings.mode = Some(mode);
        if mode == Mode::Assistant {
            self.settings.network.open = Some(true);
            self.note(
                format!("{key} {word}"),
                "assistant mode is the widest; it still guards credentials and the system",
            );
        } else {
            self.settings.files.read.push("/".into());
        }
        Ok(mode)
    }
}

fn read(settings: &mut Settings) -> &mut Vec<PathBuf> {
    &mut settings.files.read
}

fn write(settings: &mut Settings) -> &mut Vec<PathBuf> {
    &mut settings.files.write
}

fn protect(settings: &mut Settings) -> &mut Vec<PathBuf> {
    &mut settings.files.protect
}

fn hide(settings: &mut Settings) -> &mut Vec<PathBuf> {
    &mut settings.files.hide
}

/// A host as the other tools mean it: with no port, on every port.
fn on_every_port(entry: &str) -> anyhow::Result<HostPattern> {
    let has_path = entry.rsplit("://").next().is_some_and(|rest| rest.trim_end_matches('/').contains('/'));
    ensure!(!has_path, "{entry} has a path, and would allow its whole host; name the host alone");
    let pattern: HostPattern = entry.parse()?;
    Ok(if pattern.port().is_some() { pattern } else { pattern.with_port(None) })
}

/// sandpen's `*` leaves out localhost and private addresses, so a denial of it must name those that are allowed.
fn deny_beyond_the_star(allow: &[HostPattern], deny: &mut Vec<HostPattern>) -> anyhow::Result<()> {
    let ports: BTreeSet<_> = deny.iter().filter(|entry| entry.is_any_host()).map(HostPattern::port).collect();
    let any: HostPattern = "*".parse()?;
    let left_out = allow.iter().filter(|entry| entry.host().is_some_and(|host| !any.covers_host(host)));
    let more = left_out.flat_map(|entry| ports.iter().map(|port| entry.clone().with_port(*port)));
    deny.extend(more.take(RULE_LIMIT + 1));
    Ok(())
}

/// The file may be a pipe.
pub fn read_text(file: &Path) -> anyhow::Result<String> {
    let bytes = File::open(file).and_then(|file| read_limited(&file)).context("cannot read it")?;
    let text = String::from_utf8(bytes).ok().filter(|text| !text.contains('\0'));
    let text = text.context("not UTF-8 text; save the file as UTF-8")?;
    let text = text.trim_start_matches('\u{feff}');
    ensure!(!text.trim().is_empty(), "the file is empty");
    Ok(text.into())
}

/// An error names what stands where the text stops being JSON.
pub fn parse_json(text: &str) -> anyhow::Result<serde_json::Value> {
    serde_json::from_str(text).map_err(|error| {
        let line = text.lines().nth(error.line().saturating_sub(1)).unwrap_or_default();
        let cause = match line.get(error.column().saturating_sub(1)..).and_then(|rest| rest.chars().next()) {
            _ if !error.is_syntax() => "",
            Some('/' | '#') => "; JSON has no comments",
            Some('`') => "; take out the Markdown fence",
            Some('\'' | '“' | '”') => "; JSON takes only straight double quotes",
            _ => "",
        };
        anyhow!("not JSON: {error}{cause}")
    })
}

/// An error names the key and the line.
pub fn from_json<T: DeserializeOwned>(text: &str) -> anyhow::Result<T> {
    ensure!(parse_json(text)?.is_object(), "expected a JSON object");
    serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(text)).map_err(|error| anyhow!("{error}"))
}
