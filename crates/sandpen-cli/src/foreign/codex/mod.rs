//! Codex's `config.toml`: `sandbox_mode`, or the permission profile that `default_permissions` names.

mod environment;
mod network;
mod permissions;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, bail};
use sandpen_policy::{Machine, Mode, resolve};
use serde::Deserialize;
use toml::{Table, Value};

use super::{Translation, write};
use environment::Environment;
use network::Proxy;
use permissions::Permissions;

/// Codex keeps these read-only in each writable root.
const READ_ONLY: [&str; 3] = [".git", ".codex", ".agents"];
/// The file has many other settings. A key with one of these in it is about the sandbox.
const SANDBOX_WORDS: [&str; 8] =
    ["sandbox", "permission", "writ", "landlock", "environment_pol", "deny", "rules", "windows"];
const NETWORK_WORDS: [&str; 4] = ["network", "proxy", "domain", "host"];

type Rest = BTreeMap<String, Value>;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Config {
    sandbox_mode: Option<String>,
    sandbox_workspace_write: Option<WorkspaceWrite>,
    default_permissions: Option<String>,
    permissions: BTreeMap<String, Permissions>,
    shell_environment_policy: Environment,
    features: Rest,
    profile: Option<String>,
    profiles: BTreeMap<String, Table>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct WorkspaceWrite {
    writable_roots: Vec<String>,
    network_access: bool,
    #[serde(flatten)]
    rest: Rest,
}

pub fn translate(text: &str, file: &Path, machine: &Machine) -> anyhow::Result<Translation> {
    let mut config: Config = toml::from_str(text).map_err(|error| {
        let start = error.span().map_or(0, |span| span.start);
        anyhow!("line {}: {}", text[..start].matches('\n').count() + 1, error.message())
    })?;
    let mut table: Table = text.parse()?;
    if let Some(name) = config.profile.clone() {
        let missing = || {
            format!(
                "`profile` names `{name}`, and there is no [profiles.{name}]; correct it, or import that profile's own file"
            )
        };
        lay_over(&mut table, config.profiles.remove(&name).with_context(missing)?);
        config = table.clone().try_into().with_context(|| format!("profiles.{name}"))?;
    }
    let (mut to, mut proxy) = (Translation::default(), Proxy::default());
    let folder = machine.cwd.join(file).parent().map(PathBuf::from).unwrap_or_default();
    let has_network = config.files(&mut to, &mut proxy, &folder, machine)?;
    keep_read_only(&mut to, machine);
    config.features.get("network_proxy").map(|feature| proxy.add_feature(&mut to, feature)).transpose()?;
    config.name_the_rest(&mut to, &mut proxy, &table);
    proxy.translate(&mut to, has_network)?;
    config.shell_environment_policy.translate(&mut to);
    Ok(to)
}

fn lay_over(below: &mut Table, above: Table) {
    for (key, value) in above {
        match (below.get_mut(&key), value) {
            (Some(Value::Table(below)), Value::Table(above)) => lay_over(below, above),
            (_, value) => _ = below.insert(key, value),
        }
    }
}

impl Config {
    /// Returns whether the network is on.
    fn files(&self, to: &mut Translation, proxy: &mut Proxy, folder: &Path, machine: &Machine) -> anyhow::Result<bool> {
        let profile =
            |to: &mut _, proxy: &mut _, name| permissions::translate(&self.permissions, name, to, proxy, machine);
        match (&self.sandbox_mode, &self.default_permissions) {
            (None, Some(name)) => {
                if self.sandbox_workspace_write.is_some() {
                    to.note("sandbox_workspace_write", "left out, since default_permissions is set");
                }
                profile(to, proxy, name)
            }
            (Some(mode), None) => self.older_form(to, mode, folder),
            (Some(mode), Some(name)) => {
                let mut older = Translation::default();
                let has_network = self.older_form(&mut older, mode, folder)? & profile(to, proxy, name)?;
                keep_within(to, older);
                to.note(
                    "sandbox_mode with default_permissions",
                    "Codex's versions differ on which wins, so only what both allow is allowed",
                );
                Ok(has_network)
            }
            (None, None) if self.sandbox_workspace_write.is_some() => {
                to.note("sandbox_workspace_write", "left out, since without sandbox_mode Codex may be read-only");
                self.older_form(to, "read-only", folder)
            }
            (None, None) => {
                bail!("it has neither `sandbox_mode` nor `default_permissions`, so there is nothing to import")
            }
        }
    }

    fn older_form(&self, to: &mut Translation, mode: &str, folder: &Path) -> anyhow::Result<bool> {
        let mode = to.set_mode("sandbox_mode", mode)?;
        let Some(more) = self.sandbox_workspace_write.as_ref().filter(|_| mode == Mode::Workspace) else {
            return Ok(mode == Mode::Assistant);
        };
        for root in &more.writable_roots {
            // A relative one starts at the file, not at the workspace.
            let path = if root.starts_with('~') { root.into() } else { folder.join(root) };
            to.grant("writable_roots", &path.to_string_lossy(), write);
        }
        Ok(more.network_access)
    }

    fn name_the_rest(&self, to: &mut Translation, proxy: &mut Proxy, table: &Table) {
        let known = [
            "sandbox_mode",
            "sandbox_workspace_write",
            "default_permissions",
            "permissions",
            "shell_environment_policy",
        ];
        let top = table.keys().filter(|key| !known.contains(&key.as_str())).map(|key| ("", key));
        let features = self.features.keys().filter(|key| *key != "network_proxy").map(|key| ("features.", key));
        // The sandbox's temp folders are its own, whatever these two say.
        let is_temp = |key: &str| ["exclude_slash_tmp", "exclude_tmpdir_env_var"].contains(&key);
        let older = self.sandbox_workspace_write.iter().flat_map(|more| more.rest.keys()).filter(|key| !is_temp(key));
        for (table, key) in top.chain(features).chain(older.map(|key| ("sandbox_workspace_write.", key))) {
            let has = |words: &[&str]| words.iter().any(|word| key.to_ascii_lowercase().contains(word));
            if has(&NETWORK_WORDS) || table.is_empty() && has(&["feature"]) && key != "features" {
                proxy.add_unknown(to, format!("{table}{key}"));
            } else if has(&SANDBOX_WORDS) || table.starts_with("sandbox") {
                to.leak(format!("{table}{key}"), "an unknown key, which may forbid something");
            } else if has(&["approval"]) {
                to.note(format!("{table}{key}"), "stays with Codex; see `gate.approval`");
            }
        }
        // In Codex's requirements file these two are rules, and no profiles.
        for name in ["filesystem", "network"].into_iter().filter(|name| self.permissions.contains_key(*name)) {
            if self.default_permissions.as_deref() != Some(name) {
                proxy.add_unknown(to, format!("permissions.{name}"));
            }
        }
        if self.default_permissions.is_none() && !self.permissions.is_empty() {
            to.note("permissions", "left out, since default_permissions names none");
        }
    }
}

/// Takes from a permission profile's translation what the older form doesn't allow.
fn keep_within(to: &mut Translation, older: Translation) {
    let (mode, roots) = (older.settings.mode, older.settings.files.write.clone());
    to.gaps.extend(older.gaps);
    if to.settings.mode == Some(Mode::Assistant) {
        to.settings = older.settings;
    } else if mode != Some(Mode::Assistant) {
        let is_inner = |path: &Path| path.is_relative() && !path.starts_with("~") && !path.starts_with("..");
        let is_allowed = |path: &PathBuf| is_inner(path) || roots.iter().any(|root| path.starts_with(root));
        to.settings.files.write.retain(|path| mode == Some(Mode::Workspace) && is_allowed(path));
    }
}

fn keep_read_only(to: &mut Translation, machine: &Machine) {
    let (mode, files) = (to.settings.mode, &mut to.settings.files);
    let real = |path: &Path| resolve(&machine.cwd.join(machine.expand(path))).path;
    let granted: std::collections::HashSet<_> = files.write.iter().map(|path| real(path)).collect();
    let roots = files.write.iter().map(PathBuf::as_path).chain((mode == Some(Mode::Workspace)).then_some(".".as_ref()));
    let mut kept = Vec::new();
    for root in roots {
        let is_workspace = root == Path::new(".");
        let paths = READ_ONLY.map(|name| if is_workspace { name.into() } else { root.join(name) });
        kept.extend(
            paths.into_iter().filter(|path| !granted.contains(&real(path)) && (is_workspace || real(path).exists())),
        );
    }
    files.protect.extend(kept);
}
