//! Codex's `[permissions.NAME]`.

use std::collections::BTreeMap;

use anyhow::{Context, bail, ensure};
use sandpen_policy::{Machine, Mode};
use serde::Deserialize;

use super::Rest;
use super::network::{Network, Proxy};
use crate::foreign::{Translation, hide, protect, read, write};

/// How many profiles may extend one another.
const DEPTH: usize = 32;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Permissions {
    extends: Option<String>,
    workspace_roots: BTreeMap<String, bool>,
    filesystem: Rest,
    network: Network,
    #[serde(flatten)]
    rest: Rest,
}

/// Returns whether the network is on.
pub fn translate(
    all: &BTreeMap<String, Permissions>,
    name: &str,
    to: &mut Translation,
    proxy: &mut Proxy,
    machine: &Machine,
) -> anyhow::Result<bool> {
    let (mut chain, mut next) = (Vec::new(), Some(name));
    while let Some(name) = next.filter(|name| !name.starts_with(':')) {
        ensure!(chain.len() < DEPTH, "permissions.{name} extends itself, or more than {DEPTH} others");
        let profile = all.get(name).with_context(|| format!("there is no [permissions.{name}]"))?;
        chain.insert(0, (name, profile));
        next = profile.extends.as_deref();
    }
    let mut files: BTreeMap<(&str, &str), &str> = match next {
        None => BTreeMap::new(),
        Some(":read-only") => [((":root", "."), "read")].into(),
        Some(":workspace") => [((":root", "."), "read"), ((":workspace_roots", "."), "write")].into(),
        Some(":danger-full-access") if chain.is_empty() => {
            return to.set_mode("default_permissions", "danger-full-access").map(|_| true);
        }
        Some(other) => bail!("`{other}` is no built-in permission profile that can be used here"),
    };
    let (mut roots, mut enabled) = (BTreeMap::new(), None);
    for (name, profile) in chain {
        for (path, value) in profile.filesystem.iter().filter(|(key, _)| *key != "glob_scan_max_depth") {
            let path = if path == ":project_roots" { ":workspace_roots" } else { path };
            let inner: Vec<_> = value
                .as_table()
                .map_or(vec![(".", value)], |table| table.iter().map(|(key, value)| (&**key, value)).collect());
            for (inner, access) in inner {
                let access = access.as_str().filter(|access| ["read", "write", "deny", "none"].contains(access));
                let access = access
                    .with_context(|| format!("permissions.{name}.filesystem {path}: expected read, write or deny"))?;
                files.insert((path, inner), access);
            }
        }
        roots.extend(&profile.workspace_roots);
        proxy.add(to, &format!("permissions.{name}.network"), &profile.network);
        enabled = profile.network.enabled.or(enabled);
        let unknown = profile.rest.keys().filter(|key| *key != "description");
        unknown.for_each(|key| to.leak(format!("permissions.{name}.{key}"), "an unknown key"));
    }
    let roots: Vec<_> = roots.into_iter().filter(|(_, on)| **on).map(|(root, _)| root.as_str()).chain(["."]).collect();
    ensure!(roots.len() * files.len() <= sandpen_policy::settings::RULE_LIMIT, "more paths than the limit of 10,000");
    file_rules(to, &files, &roots, machine);
    Ok(enabled == Some(true))
}

fn file_rules(to: &mut Translation, files: &BTreeMap<(&str, &str), &str>, roots: &[&str], machine: &Machine) {
    to.settings.mode = Some(Mode::ReadOnly);
    let grants = |place| files.get(&(place, ".")).is_some_and(|access| ["read", "write"].contains(access));
    if !grants(":root") && !grants("/") {
        to.leak(
            "filesystem",
            "it doesn't read everywhere, and sandpen always shows the system, toolchains and workspace",
        );
    }
    let is_above_home = |start: &str| start == ":root" || machine.home.starts_with(start);
    let writes_home = files.iter().any(|((start, _), access)| *access == "write" && is_above_home(start));
    for (&(start, inner), &access) in files {
        let starts = match start {
            ":workspace_roots" => roots,
            ":root" if inner == "." && !["read", "write"].contains(&access) => continue,
            ":root" => &["/"],
            // The system's folders are always readable, and the temp folders are the sandbox's own.
            ":minimal" | ":tmpdir" | ":slash_tmp" if inner == "." && (start != ":minimal" || grants(start)) => continue,
            _ if start.starts_with(':') => {
                to.leak(format!("filesystem {start}"), "left out, since sandpen has no such place");
                continue;
            }
            _ => &[start],
        };
        for start in starts {
            let path = match (*start, inner) {
                (path, ".") | (".", path) => path.to_owned(),
                _ => format!("{}/{inner}", start.trim_end_matches('/')),
            };
            match access {
                "write" => to.grant("filesystem", &path, write),
                "read" => {
                    to.grant("filesystem", &path, read);
                    // In Codex it takes away what a folder further up grants; sandpen's `read` only adds.
                    if path != "/" && (path != "~" || writes_home) {
                        to.deny("filesystem", &path, protect);
                    }
                }
                _ => to.deny("filesystem", &path, hide),
            }
        }
    }
}
