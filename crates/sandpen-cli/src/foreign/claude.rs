//! Claude Code's settings: the `sandbox` block, and the permission rules that feed it.

use std::path::Path;

use sandpen_policy::Machine;
use serde::Deserialize;

use super::{Translation, srt};

/// These say when Claude Code uses its sandbox, or whose settings count. Under sandpen every command is confined.
const NOT_RULES: [&str; 4] = ["enabled", "autoAllowBashIfSandboxed", "allowUnsandboxedCommands", "failIfUnavailable"];

#[derive(Default, Deserialize)]
#[serde(default, expecting = "an object")]
pub struct Config {
    pub sandbox: srt::Config,
    permissions: Permissions,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", expecting = "an object")]
struct Permissions {
    allow: Vec<String>,
    deny: Vec<String>,
    additional_directories: Vec<String>,
}

impl Config {
    pub fn translate(&mut self, machine: &Machine, file: &Path) -> anyhow::Result<Translation> {
        let Self { sandbox, permissions } = self;
        let is_users = machine.cwd.join(file).parent().is_some_and(|folder| folder == machine.home.join(".claude"));
        let root = if is_users { "~/.claude/" } else { "" };
        let srt::Config { filesystem: files, network, credentials, rest, .. } = sandbox;
        let lists = [&mut files.allow_read, &mut files.allow_write, &mut files.deny_read, &mut files.deny_write];
        for path in lists.into_iter().flatten().chain(credentials.files.iter_mut().map(|file| &mut file.name)) {
            if path.starts_with("//") {
                path.remove(0);
            } else if !path.is_empty() && !path.starts_with(['/', '~']) {
                *path = format!("{root}{}", path.trim_start_matches("./"));
                path.extend(path.is_empty().then_some('.'));
            }
        }
        files.allow_write.push(".".into());
        files.allow_write.extend(permissions.additional_directories.iter().cloned());
        let mut unmatched = Vec::new();
        for (rule, allows) in
            permissions.allow.iter().map(|rule| (rule, true)).chain(permissions.deny.iter().map(|rule| (rule, false)))
        {
            let (tool, subject) = rule.strip_suffix(')').and_then(|rule| rule.split_once('(')).unwrap_or_default();
            match (tool, subject.strip_prefix("domain:"), allows) {
                ("WebFetch", Some(host), true) => network.allowed_domains.push(host.into()),
                ("WebFetch", Some(host), false) => network.denied_domains.push(host.into()),
                ("Edit", _, true) => files.allow_write.push(rule_path(subject, root, false)),
                ("Edit", _, false) => files.deny_write.push(rule_path(subject, root, true)),
                ("Read", _, false) => files.deny_read.push(rule_path(subject, root, true)),
                (_, _, false) => unmatched.push(rule),
                (_, _, true) => {}
            }
        }
        rest.retain(|key, _| !NOT_RULES.contains(&key.as_str()));
        let excluded =
            rest.remove("excludedCommands").filter(|list| list.as_array().is_none_or(|list| !list.is_empty()));
        let managed = [network.rest.remove("allowManagedDomainsOnly"), files.rest.remove("allowManagedReadPathsOnly")];
        let mut to = sandbox.translate(machine)?;
        if let Some(commands) = excluded {
            to.note(format!("excludedCommands {commands}"), "these run confined too; grant what they need");
        }
        if managed.into_iter().flatten().any(|value| value == true) {
            to.leak("allowManaged…Only", "put this policy in /etc/sandpen/policy.toml, and name the keys in `locked`");
        }
        for rule in unmatched {
            to.leak(format!("permissions.deny {rule}"), "stays with Claude Code; for a command, see `gate.deny`");
        }
        Ok(to)
    }
}

/// In a permission rule `//` starts at the root and `/` at the settings' own root. A bare name is denied at any depth.
fn rule_path(pattern: &str, root: &str, denies: bool) -> String {
    match pattern.strip_prefix('/') {
        Some(absolute) if absolute.starts_with('/') => absolute.into(),
        Some(inside) => format!("{root}{inside}"),
        None if denies && !pattern.trim_end_matches('/').contains('/') && pattern != "~" => format!("**/{pattern}"),
        None if pattern == "**" => ".".into(),
        None => pattern.into(),
    }
}
