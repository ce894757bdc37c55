//! Codex's `config.toml`: `sandbox_mode`, or the permission profile that `default_permissions` names.

use std::collections::BTreeMap;

use anyhow::{Context, bail, ensure};
use sandpen_policy::Mode;
use serde::Deserialize;

use super::{Translation, hide, on_every_port, protect, read, write};

/// How many profiles may extend one another.
const DEPTH: usize = 32;

type Rest = BTreeMap<String, toml::Value>;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Config {
    sandbox_mode: Option<String>,
    sandbox_workspace_write: Option<WorkspaceWrite>,
    default_permissions: Option<String>,
    permissions: BTreeMap<String, Permissions>,
    shell_environment_policy: Environment,
    approval_policy: Option<toml::Value>,
    profile: Option<String>,
    profiles: BTreeMap<String, Config>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct WorkspaceWrite {
    writable_roots: Vec<String>,
    network_access: bool,
    #[serde(flatten)]
    rest: Rest,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Permissions {
    extends: Option<String>,
    workspace_roots: BTreeMap<String, bool>,
    filesystem: Rest,
    network: Network,
    #[serde(flatten)]
    rest: Rest,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Network {
    enabled: Option<bool>,
    domains: BTreeMap<String, Verdict>,
    unix_sockets: BTreeMap<String, Verdict>,
    #[serde(flatten)]
    rest: Rest,
}

#[derive(Clone, Copy, Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
enum Verdict {
    Allow,
    #[serde(alias = "none")]
    Deny,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Environment {
    inherit: Option<String>,
    set: BTreeMap<String, String>,
    #[serde(flatten)]
    rest: Rest,
}

impl Config {
    pub fn translate(&self) -> anyhow::Result<Translation> {
        let mut to = Translation::default();
        let chosen = self.profile.as_ref().and_then(|name| self.profiles.get(name));
        // As in Codex, the older form wins.
        let mode = chosen.and_then(|chosen| chosen.sandbox_mode.as_ref()).or(self.sandbox_mode.as_ref());
        match (mode, &self.default_permissions) {
            (None, Some(name)) => self.permissions(&mut to, name)?,
            (Some(mode), unused) => {
                self.older_form(&mut to, mode)?;
                unused.iter().for_each(|_| to.note("default_permissions", "left out, since sandbox_mode wins over it"));
            }
            (None, None) if self.sandbox_workspace_write.is_some() => self.older_form(&mut to, "workspace-write")?,
            (None, None) => {
                bail!("it has neither `sandbox_mode` nor `default_permissions`, so there is nothing to import")
            }
        }
        let Environment { inherit, set, rest } = &self.shell_environment_policy;
        to.settings.env.set = set.clone();
        if inherit.as_ref().is_none_or(|inherit| inherit == "all") && rest.is_empty() {
            to.settings.env.pass.push("*".into());
        }
        for key in rest.keys() {
            to.note(
                format!("shell_environment_policy.{key}"),
                "only the usual variables pass; name others in `env.pass`",
            );
        }
        self.approval_policy.iter().for_each(|_| to.note("approval_policy", "stays with Codex; see `gate.approval`"));
        Ok(to)
    }

    fn older_form(&self, to: &mut Translation, mode: &str) -> anyhow::Result<()> {
        let mode = to.set_mode("sandbox_mode", mode)?;
        if let Some(more) = self.sandbox_workspace_write.as_ref().filter(|_| mode == Mode::Workspace) {
            to.settings.files.write.extend(more.writable_roots.iter().map(Into::into));
            to.settings.network.open = more.network_access.then_some(true);
            // The sandbox's temp folders are its own, whatever these two say.
            let unknown =
                more.rest.keys().filter(|key| !["exclude_slash_tmp", "exclude_tmpdir_env_var"].contains(&key.as_str()));
            unknown.for_each(|key| to.leak(format!("sandbox_workspace_write.{key}"), "an unknown key"));
        }
        Ok(())
    }

    fn permissions(&self, to: &mut Translation, name: &str) -> anyhow::Result<()> {
        let (mut chain, mut next) = (Vec::new(), Some(name));
        while let Some(name) = next.filter(|name| !name.starts_with(':')) {
            ensure!(chain.len() < DEPTH, "permissions.{name} extends itself, or more than {DEPTH} others");
            let profile = self.permissions.get(name).with_context(|| format!("there is no [permissions.{name}]"))?;
            chain.insert(0, (name, profile));
            next = profile.extends.as_deref();
        }
        let mut files: BTreeMap<(&str, &str), &str> = match next {
            None => BTreeMap::new(),
            Some(":read-only") => [((":root", "."), "read")].into(),
            Some(":workspace") => [((":root", "."), "read"), ((":workspace_roots", "."), "write")].into(),
            Some(":danger-full-access") if chain.is_empty() => {
                return to.set_mode("default_permissions", "danger-full-access").map(drop);
            }
            Some(other) => bail!("`{other}` is no built-in permission profile that can be used here"),
        };
        let (mut roots, mut domains, mut sockets, mut enabled) =
            (BTreeMap::new(), BTreeMap::new(), BTreeMap::new(), None);
        for (name, profile) in chain {
            for (path, value) in profile.filesystem.iter().filter(|(key, _)| *key != "glob_scan_max_depth") {
                let path = if path == ":project_roots" { ":workspace_roots" } else { path };
                let inner: Vec<_> = value
                    .as_table()
                    .map_or(vec![(".", value)], |table| table.iter().map(|(key, value)| (&**key, value)).collect());
                for (inner, access) in inner {
                    let access = access.as_str().filter(|access| ["read", "write", "deny", "none"].contains(access));
                    let access = access.with_context(|| {
                        format!("permissions.{name}.filesystem {path}: expected read, write or deny")
                    })?;
                    files.insert((path, inner), access);
                }
            }
            roots.extend(&profile.workspace_roots);
            domains.extend(&profile.network.domains);
            sockets.extend(&profile.network.unix_sockets);
            enabled = profile.network.enabled.or(enabled);
            let unknown = profile.rest.keys().filter(|key| *key != "description");
            unknown.for_each(|key| to.leak(format!("permissions.{name}.{key}"), "an unknown key"));
            for key in profile.network.rest.keys() {
                let place = format!("permissions.{name}.network.{key}");
                match key.as_str() {
                    "allow_local_binding" => to.note(place, "the sandbox has its own localhost; see `network.publish`"),
                    _ => to.leak(place, "left out"),
                }
            }
        }
        let roots: Vec<_> =
            roots.into_iter().filter(|(_, on)| **on).map(|(root, _)| root.as_str()).chain(["."]).collect();
        ensure!(
            roots.len() * files.len() <= sandpen_policy::settings::RULE_LIMIT,
            "more paths than the limit of 10,000"
        );
        file_rules(to, &files, &roots);
        if enabled == Some(true) {
            to.settings.network.open = domains.is_empty().then_some(true);
            domains.into_iter().try_for_each(|(pattern, verdict)| domain(to, pattern, *verdict))?;
            let allowed = sockets.into_iter().filter(|(_, verdict)| **verdict == Verdict::Allow);
            to.settings.files.sockets.extend(allowed.map(|(path, _)| path.into()));
        }
        Ok(())
    }
}

fn file_rules(to: &mut Translation, files: &BTreeMap<(&str, &str), &str>, roots: &[&str]) {
    to.settings.mode = Some(Mode::ReadOnly);
    for (&(start, inner), &access) in files {
        let starts = match start {
            ":workspace_roots" => roots,
            ":root" if inner == "." && !["read", "write"].contains(&access) => continue,
            ":root" => &["/"],
            // The system's folders are always readable, and the temp folders are the sandbox's own.
            ":minimal" | ":tmpdir" | ":slash_tmp" => continue,
            _ if start.starts_with(':') => {
                to.leak(format!("filesystem {start}"), "an unknown place");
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
                    if path != "/" && path != "~" {
                        to.deny("filesystem", &path, protect);
                    }
                }
                _ => to.deny("filesystem", &path, hide),
            }
        }
    }
}

fn domain(to: &mut Translation, pattern: &str, verdict: Verdict) -> anyhow::Result<()> {
    let apex = pattern.strip_prefix("**.");
    for entry in apex.map_or(vec![pattern.into()], |apex| vec![apex.into(), format!("*.{apex}")]) {
        let network = &mut to.settings.network;
        match verdict {
            Verdict::Allow => network.allow.push(on_every_port(&entry).context("network.domains")?),
            Verdict::Deny => network.deny.push(entry.parse().context("network.domains")?),
        }
    }
    Ok(())
}
