//! The command's environment: an allow-list.

use std::ffi::OsStr;
use std::path::Path;

use super::builder::Builder;
use crate::catalog::{DOTFILE_VARIABLES, PASSED, TOOLCHAINS};
use crate::pattern::wildcard;
use crate::secrecy::{secret_name, secret_value};
use crate::{Effect, Error, Machine, Plan, Policy, Result};

impl Builder<'_> {
    pub fn environment(&mut self) -> Result<()> {
        let layers = &self.policy.layers;
        let asked: Vec<&str> = layers.iter().flat_map(|layer| &layer.settings.env.pass).map(String::as_str).collect();
        let own = self.system.lists();
        let of_toolchains = TOOLCHAINS.iter().chain(own.toolchains).map(|toolchain| toolchain.variable);
        let built_in = PASSED.iter().chain(own.passed).chain(DOTFILE_VARIABLES).copied().chain(of_toolchains);
        let patterns: Vec<&str> = built_in.chain(asked.iter().copied()).collect();
        let has_sockets = layers.iter().any(|layer| !layer.settings.files.sockets.is_empty());
        for (name, value) in &self.machine.env {
            let listed =
                || patterns.iter().any(|pattern| wildcard(pattern.as_bytes(), name.as_encoded_bytes(), cfg!(windows)));
            let secret =
                || secret_name(&name.to_string_lossy()) || name != "PATH" && secret_value(&value.to_string_lossy());
            let proxy = self.plan.open_network && name.to_ascii_lowercase().as_encoded_bytes().ends_with(b"_proxy");
            let by_name = asked.iter().any(|asked| name == asked || cfg!(windows) && name.eq_ignore_ascii_case(asked));
            if by_name || (listed() || proxy) && !secret() || has_sockets && self.names_granted_socket(value) {
                self.plan.env.insert(name.clone(), value.clone());
            }
        }
        let env = &mut self.plan.env;
        env.entry("HOME".into()).or_insert_with(|| self.machine.home.clone().into());
        env.entry("PATH".into()).or_insert_with(|| "/usr/local/bin:/usr/bin:/bin".into());
        if self.machine.user == Some(0) {
            // As root, tar restores owners, which fails without capabilities.
            env.insert("TAR_OPTIONS".into(), "--no-same-owner".into());
        }
        if self.plan.mode == crate::Mode::ReadOnly {
            // `git status` would try to refresh the index, and so end each run with a denial.
            env.insert("GIT_OPTIONAL_LOCKS".into(), "0".into());
        }
        let temp = self.plan.temp_folders().max_by_key(|folder| (*folder == Path::new("/tmp"), *folder)).cloned();
        self.plan.env.extend(temp.map(|folder| ("TMPDIR".into(), folder.into())));
        for layer in layers {
            for (name, value) in &layer.settings.env.set {
                if name.is_empty() || name.contains(['=', '\0']) || value.contains('\0') {
                    return Err(Error::invalid(
                        &layer.name,
                        format!("{name:?} can't be set: an empty name, `=` in it, or a NUL byte"),
                    ));
                }
                self.plan.env.insert(name.into(), value.into());
            }
        }
        Ok(())
    }

    /// A granted socket is of no use without the variable that says where it is.
    fn names_granted_socket(&self, value: &OsStr) -> bool {
        let path = Path::new(value.to_str().map_or("", |text| text.trim_start_matches("unix://")));
        path.is_absolute() && self.seen_by(&crate::resolve(path).path).is_some_and(|rule| rule.effect == Effect::Socket)
    }
}

impl Plan {
    /// Takes out the judge's variable, and every other that holds its key.
    pub(super) fn withhold_judge_key(&mut self, policy: &Policy, machine: &Machine) {
        // Servers on loopback often take a dummy key, which may be part of any other value.
        const SHORTEST_KEY: usize = 8;
        let judges = policy.layers.iter().filter_map(|layer| layer.settings.gate.judge.as_ref());
        for variable in judges.filter_map(|judge| judge.key_env.as_deref()) {
            let key = machine.var(variable).map(|key| key.to_string_lossy().trim().to_owned());
            let key = key.filter(|key| key.len() >= SHORTEST_KEY);
            self.env.retain(|name, value| {
                let holds = name == variable || key.as_ref().is_some_and(|key| value.to_string_lossy().contains(key));
                self.notices
                    .extend(holds.then(|| format!("{} holds the judge's key, so it stays out", name.display())));
                !holds
            });
        }
    }
}
