//! Claude Code's settings: the `sandbox` block, and the permission rules that feed it.

use std::collections::BTreeMap;
use std::path::Path;

use sandpen_policy::{Machine, Mode, resolve};
use serde::Deserialize;
use serde_json::Value;

use super::{Translation, globs, srt};

/// These say when Claude Code uses its sandbox, or whose settings count. Under sandpen every command is confined.
const NOT_RULES: [&str; 4] = ["enabled", "autoAllowBashIfSandboxed", "allowUnsandboxedCommands", "failIfUnavailable"];

#[derive(Default, Deserialize)]
#[serde(default, expecting = "an object")]
pub struct Config {
    pub sandbox: srt::Config,
    permissions: Permissions,
    #[serde(flatten)]
    rest: BTreeMap<String, Value>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", expecting = "an object")]
struct Permissions {
    allow: Vec<String>,
    deny: Vec<String>,
    ask: Vec<String>,
    additional_directories: Vec<String>,
    default_mode: Option<String>,
    block_reads_outside_working_directories: bool,
    #[serde(flatten)]
    rest: BTreeMap<String, Value>,
}

impl Config {
    pub fn translate(&mut self, machine: &Machine, file: &Path) -> anyhow::Result<Translation> {
        let Self { sandbox, permissions, rest: others } = self;
        let root = &root_of(machine, file);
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
        // There is nobody to ask, so what needs a yes is denied.
        let lists = [("allow", &permissions.allow), ("deny", &permissions.deny), ("ask", &permissions.ask)];
        for (list, rule) in lists.into_iter().flat_map(|(list, rules)| rules.iter().map(move |rule| (list, rule))) {
            let allows = list == "allow";
            let (tool, subject) = rule.strip_suffix(')').and_then(|rule| rule.split_once('(')).unwrap_or_default();
            match (tool, subject.strip_prefix("domain:"), allows) {
                ("WebFetch", Some(host), true) => network.allowed_domains.push(host.into()),
                ("WebFetch", Some(host), false) => network.denied_domains.push(host.into()),
                ("Edit", _, true) => files.allow_write.push(rule_path(subject, root, false)),
                ("Edit" | "Write" | "MultiEdit" | "NotebookEdit", _, false) => {
                    files.deny_write.push(rule_path(subject, root, true))
                }
                ("Read", _, false) => files.deny_read.push(rule_path(subject, root, true)),
                (_, _, false) => unmatched.push(format!("permissions.{list} {rule}")),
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
            to.leak(rule, "stays with Claude Code; for a command, see `gate.deny` and `gate.ask`");
        }
        permissions.narrow(&mut to);
        let is_misplaced = |key: &&String| {
            let key = key.to_ascii_lowercase();
            ["sandbox", "permission", "network", "filesystem", "credentials"].iter().any(|word| key.contains(word))
        };
        others
            .keys()
            .filter(is_misplaced)
            .for_each(|key| to.leak(key, "not read at the top of Claude Code's settings"));
        Ok(to)
    }
}

impl Permissions {
    fn narrow(&self, to: &mut Translation) {
        let is_plan = self.default_mode.as_deref() == Some("plan");
        if is_plan || self.block_reads_outside_working_directories {
            to.settings.mode = Some(Mode::ReadOnly);
        }
        if self.block_reads_outside_working_directories {
            to.settings.files.read.retain(|path| path != Path::new("/"));
        }
        if is_plan {
            let files = &mut to.settings.files;
            files.read.append(&mut files.write);
            to.note("permissions.defaultMode plan", "nothing is writable");
        }
        for key in self.rest.keys() {
            let place = format!("permissions.{key}");
            match key.as_str() {
                "disableBypassPermissionsMode" | "disableAutoMode" | "denyInsteadOfPrompting" => {
                    to.note(place, "stays with Claude Code")
                }
                _ => to.leak(place, "left out, and it may forbid something"),
            }
        }
    }
}

/// Where the file's relative paths start: the user's own settings have their folder, and a project's the workspace.
fn root_of(machine: &Machine, file: &Path) -> String {
    let folder = resolve(machine.cwd.join(file).parent().unwrap_or(file)).path;
    if folder == resolve(&machine.home.join(".claude")).path {
        "~/.claude/".into()
    } else if machine.paths("CLAUDE_CONFIG_DIR").iter().any(|moved| resolve(moved).path == folder) {
        format!("{}/", folder.display())
    } else {
        String::new()
    }
}

/// In a permission rule `//` starts at the root and `/` at the settings' own root. A bare name is denied at any depth.
fn rule_path(pattern: &str, root: &str, denies: bool) -> String {
    let name = globs::trimmed(pattern).trim_end_matches('/');
    let is_bare = !name.contains('/') && !["~", ".", ".."].contains(&name);
    match pattern.strip_prefix('/') {
        Some(absolute) if absolute.starts_with('/') => absolute.into(),
        Some(inside) => format!("{root}{inside}"),
        None if denies && is_bare => format!("**/{pattern}"),
        None if pattern == "**" => ".".into(),
        None => pattern.into(),
    }
}
