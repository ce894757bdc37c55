//! sandbox-runtime's settings, which are also the `sandbox` block of Claude Code's.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use sandpen_policy::hosts::HostPattern;
use sandpen_policy::settings::RULE_LIMIT;
use sandpen_policy::text::closest;
use sandpen_policy::{Machine, Mode, resolve};
use serde::Deserialize;
use serde_json::Value;

use super::{Translation, deny_beyond_the_star, globs, hide, on_every_port, protect, read, write};

/// What sandbox-runtime never lets a command change, beside git's hooks and config.
pub const ALWAYS_PROTECTED: [&str; 13] = [
    ".gitconfig",
    ".gitmodules",
    ".bashrc",
    ".bash_profile",
    ".zshrc",
    ".zprofile",
    ".profile",
    ".ripgreprc",
    ".mcp.json",
    ".vscode",
    ".idea",
    ".claude/commands",
    ".claude/agents",
];

/// What a misspelt key may have meant.
const KNOWN: &str = "network filesystem credentials allowedDomains deniedDomains deniedResolvedAddresses denyRead \
    allowRead allowWrite denyWrite allowGitConfig allowUnixSockets envVars files";
/// For sandbox-runtime's own plumbing, its reports and other systems.
const PLUMBING: &str = "$schema ignoreViolations enableWeakerNestedSandbox enableWeakerNetworkIsolation ripgrep \
    allowAppleEvents allowPty seccomp bwrapPath socatPath javaAgentJarPath windows git network.deniedDomainReasons \
    network.strictAllowlist network.allowLocalBinding network.allowMachLookup credentials.allowPlaintextInject \
    credentials.awsPairs credentials.sigv4";

type Rest = BTreeMap<String, Value>;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", expecting = "an object")]
pub struct Config {
    pub network: Network,
    pub filesystem: Filesystem,
    pub credentials: Credentials,
    pub mandatory_deny_search_depth: Option<usize>,
    #[serde(flatten)]
    pub rest: Rest,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", expecting = "an object")]
pub struct Network {
    pub allowed_domains: Vec<String>,
    pub denied_domains: Vec<String>,
    pub denied_resolved_addresses: Vec<String>,
    pub parent_proxy: Option<ParentProxy>,
    allow_unix_sockets: Vec<String>,
    #[serde(flatten)]
    pub rest: Rest,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields, expecting = "an object")]
pub struct ParentProxy {
    pub http: Option<String>,
    pub https: Option<String>,
    pub no_proxy: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", expecting = "an object")]
pub struct Filesystem {
    pub disabled: bool,
    pub deny_read: Vec<String>,
    pub allow_read: Vec<String>,
    pub allow_write: Vec<String>,
    pub deny_write: Vec<String>,
    pub allow_git_config: bool,
    #[serde(flatten)]
    pub rest: Rest,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", expecting = "an object")]
pub struct Credentials {
    pub env_vars: Vec<Credential>,
    pub files: Vec<Credential>,
    #[serde(flatten)]
    rest: Rest,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", expecting = "an object")]
pub struct Credential {
    #[serde(alias = "path")]
    pub name: String,
    mode: Treatment,
    inject_hosts: Option<Vec<String>>,
    /// All of these mask only a part of the value.
    #[serde(flatten)]
    rest: Rest,
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
enum Treatment {
    Deny,
    Mask,
}

impl Config {
    /// What does not depend on the files that exist. A variable that must go is in no `pass` list and no secret.
    pub fn translate(&self, machine: &Machine) -> anyhow::Result<Translation> {
        let mut to = Translation::default();
        self.files(&mut to, machine)?;
        let network = &mut to.settings.network;
        let (allow, deny) = self.network.hosts()?;
        (network.allow, network.deny) = (allow.into_iter().map(Into::into).collect(), deny);
        to.settings.files.sockets.extend(self.network.allow_unix_sockets.iter().map(PathBuf::from));
        self.credentials(&mut to)?;
        for (table, rest) in [
            ("", &self.rest),
            ("network.", &self.network.rest),
            ("filesystem.", &self.filesystem.rest),
            ("credentials.", &self.credentials.rest),
        ] {
            rest.iter().for_each(|(name, value)| other_key(&mut to, &format!("{table}{name}"), name, value));
        }
        Ok(to)
    }

    fn files(&self, to: &mut Translation, machine: &Machine) -> anyhow::Result<()> {
        let Filesystem { disabled, deny_read, allow_read, allow_write, deny_write, .. } = &self.filesystem;
        if *disabled {
            to.settings.mode = Some(Mode::Assistant);
            return Ok(());
        }
        let all = || [deny_read, allow_read, allow_write, deny_write].into_iter().flatten();
        ensure!(all().count() <= RULE_LIMIT, "filesystem: more paths than the limit of 10,000");
        ensure!(all().all(|path| (1..=4096).contains(&path.len())), "filesystem: a path is empty, or over 4,096 bytes");
        let real = |path: &str| Some(resolve(&machine.cwd.join(machine.expand(Path::new(globs::plain(path)?)))).path);
        to.settings.mode = Some(Mode::ReadOnly);
        to.settings.files.read.push("/".into());
        // On one path, sandbox-runtime lets the allow win, and sandpen the denial.
        let reopened: HashSet<_> = allow_read.iter().filter_map(|path| real(path)).collect();
        for glob in deny_read.iter().filter(|path| real(path).is_none_or(|path| !reopened.contains(&path))) {
            if real(glob).is_some_and(|path| path.parent().is_none()) {
                // What "/" grants lies one level down, and would be the more specific.
                let is_own = |top: &Path| ["/proc", "/dev", "/sys"].iter().any(|own| top == Path::new(own));
                let tops = sandpen_policy::files::children(Path::new("/")).into_iter();
                to.settings
                    .files
                    .hide
                    .extend(tops.filter(|top| !is_own(top) && !top.is_symlink() && !reopened.contains(top)));
            } else {
                to.deny("filesystem.denyRead", glob, hide);
            }
        }
        allow_read.iter().for_each(|path| to.grant("filesystem.allowRead", path, read));
        let protected = deny_write.iter().map(String::as_str).chain(ALWAYS_PROTECTED);
        let denied: HashSet<_> = protected.clone().filter_map(real).collect();
        protected.for_each(|glob| to.deny("filesystem.denyWrite", glob, protect));
        for path in allow_write {
            // A denyWrite wins even from a folder further up.
            let is_denied = real(path).is_some_and(|path| path.ancestors().any(|around| denied.contains(around)));
            to.grant("filesystem.allowWrite", path, if is_denied { read } else { write });
        }
        Ok(())
    }

    fn credentials(&self, to: &mut Translation) -> anyhow::Result<()> {
        for file in &self.credentials.files {
            to.deny("credentials.files", &file.name, hide);
            if file.mode == Treatment::Mask {
                to.note(format!("credentials.files {}", file.name), "hidden, since only a variable can be masked");
            }
        }
        // Where sandbox-runtime doesn't end TLS, it can't put a value in.
        let excluded = self.network.rest.get("tlsTerminate").and_then(|table| table.get("excludeDomains"));
        let excluded: Vec<HostPattern> = excluded
            .map(Vec::deserialize)
            .transpose()
            .context("network.tlsTerminate.excludeDomains")?
            .unwrap_or_default();
        for variable in self.credentials.env_vars.iter().filter(|variable| variable.mode == Treatment::Mask) {
            let key = format!("credentials.envVars {}", variable.name);
            if let Some(part) = variable.rest.keys().next() {
                to.note(key, format!("unset, since only a whole value can be masked, without `{part}`"));
                continue;
            }
            let allowed = &to.allowed_hosts();
            let mut hosts = match &variable.inject_hosts {
                Some(named) => within(named, allowed).with_context(|| key.clone())?,
                None => allowed.clone(),
            };
            let count = hosts.len();
            hosts.retain(|host| !excluded.iter().any(|entry| entry.overlaps(host)));
            if hosts.len() < count {
                to.note(&key, "not sent to the hosts that overlap network.tlsTerminate.excludeDomains");
            }
            if !hosts.is_empty() {
                to.settings.secrets.entry(variable.name.clone()).or_default().hosts =
                    hosts.into_iter().map(Into::into).collect();
            }
        }
        let denied = self.credentials.env_vars.iter().filter(|variable| variable.mode == Treatment::Deny);
        denied.for_each(|variable| drop(to.settings.secrets.remove(&variable.name)));
        Ok(())
    }
}

impl Network {
    /// The allowed and the denied.
    pub fn hosts(&self) -> anyhow::Result<(Vec<HostPattern>, Vec<HostPattern>)> {
        let count = self.allowed_domains.len() + self.denied_domains.len();
        ensure!(count <= RULE_LIMIT, "network: more hosts than the limit of 10,000");
        let allow = self.allowed_domains.iter().map(|entry| on_every_port(entry));
        let allow = allow.collect::<Result<Vec<_>, _>>().context("network.allowedDomains")?;
        let deny = self.denied_domains.iter().map(|entry| entry.parse::<HostPattern>());
        let mut deny = deny.collect::<Result<Vec<_>, _>>().context("network.deniedDomains")?;
        deny_beyond_the_star(&allow, &mut deny)?;
        Ok((allow, deny))
    }
}

/// The named hosts, on the ports that the allowed entries give them. A secret's host is thereby allowed.
fn within(named: &[String], allowed: &[HostPattern]) -> anyhow::Result<Vec<HostPattern>> {
    let mut hosts = Vec::new();
    for name in named {
        let (pattern, count) = (name.parse::<HostPattern>()?, hosts.len());
        // No entry spells this name, so only a wildcard as wide as the named one covers it.
        let sample = name.replacen('*', "any-subdomain-at-all", 1).parse::<HostPattern>()?;
        let covering = allowed.iter().filter(|entry| sample.host().is_some_and(|host| entry.covers_host(host)));
        let covering = covering.filter(|entry| entry.port().zip(pattern.port()).is_none_or(|(a, b)| a == b));
        hosts.extend(covering.map(|entry| pattern.clone().with_port(entry.port().or(pattern.port()))));
        ensure!(hosts.len() > count, "injectHosts has {name}, which network.allowedDomains does not allow");
        ensure!(hosts.len() <= RULE_LIMIT, "more hosts than the limit of 10,000");
    }
    Ok(hosts)
}

fn other_key(to: &mut Translation, key: &str, name: &str, value: &Value) {
    let is_tls_key =
        |key: &String| ["caCertPath", "caKeyPath", "excludeDomains", "extraCaCertPaths"].contains(&key.as_str());
    match key {
        _ if PLUMBING.split(' ').any(|known| known == key) => {}
        "network.httpProxyPort" | "network.socksProxyPort" | "network.mitmProxy" => to.leak(
            key,
            "sandpen can't leave the filtering to another proxy; list the hosts, and name that proxy in HTTPS_PROXY",
        ),
        "network.allowAllUnixSockets" if value == false => {}
        "network.allowAllUnixSockets" => to.note(key, "the host's sockets stay closed; name them in allowUnixSockets"),
        "network.tlsTerminate" if value.as_object().is_some_and(|table| !table.keys().all(is_tls_key)) => {
            to.leak(key, "it has an unknown key, which may forbid something")
        }
        "network.tlsTerminate" if value.get("caCertPath").or(value.get("extraCaCertPaths")).is_none() => {}
        "network.tlsTerminate" => {
            to.note(key, "sandpen makes its own authority; name other certificates in SSL_CERT_FILE")
        }
        _ => match closest(name, KNOWN.split(' ')) {
            Some(likely) if likely == name => to.leak(key, "this key belongs in another table"),
            Some(likely) => to.leak(key, format!("an unknown key (did you mean `{likely}`?)")),
            None => to.leak(key, "an unknown key, which may forbid something"),
        },
    }
}
