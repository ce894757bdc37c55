//! The command's environment: an allow-list.

use std::ffi::{OsStr, OsString};
use std::path::Path;

use super::builder::Builder;
use super::withheld::{is_of_the_session, withheld_notice};
use crate::catalog::{
    DOTFILE_VARIABLES, PASSED, PLAIN_WORDS, SECRET_FLAGS, SHORT_SECRET_ENDINGS, SHORT_SECRETS, TOOLCHAINS,
};
use crate::pattern::wildcard;
use crate::secrecy::{is_count, passes_a_secret, secret_name, secret_value};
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
            let secret = || {
                let (name, value) = (name.to_string_lossy(), value.to_string_lossy());
                names_a_login(&name) && !is_count(&name, &value) || name != "PATH" && holds_secret(&value)
            };
            let proxy = self.plan.open_network && name.to_ascii_lowercase().as_encoded_bytes().ends_with(b"_proxy");
            let by_name = asked.iter().any(|asked| name == asked || cfg!(windows) && name.eq_ignore_ascii_case(asked));
            // A tool's own switch may speak of a secret, as `TOKENIZERS_PARALLELISM` does.
            let is_harmless = |name: &str| PASSED.contains(&name) || !is_of_the_session(name) && !hints_at_secret(name);
            let plain = || value.to_str().is_some_and(is_plain) && name.to_str().is_some_and(is_harmless);
            if by_name || (listed() || proxy) && !secret() || plain() || has_sockets && self.names_granted_socket(value)
            {
                self.plan.env.insert(name.clone(), value.clone());
            }
        }
        self.git_variables(&asked);
        self.leave_out_stuck_folders();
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

    /// Each program that is looked for on PATH would hang there.
    fn leave_out_stuck_folders(&mut self) {
        let stuck = self.resolver.mounts.stuck.clone();
        let Some(path) = self.machine.var("PATH").filter(|_| !stuck.is_empty()) else { return };
        let answers = |folder: &std::path::PathBuf| {
            let real = folder.is_absolute().then(|| self.resolver.resolve(folder).path);
            !real.is_some_and(|real| stuck.iter().any(|mount| real.starts_with(mount)))
        };
        let kept = std::env::join_paths(std::env::split_paths(path).filter(answers));
        self.plan.env.extend(kept.map(|kept| ("PATH".into(), kept)));
        let told = |mount: &std::path::PathBuf| format!("{} does not answer, so it is left out", mount.display());
        self.plan.notices.extend(stuck.iter().map(told));
    }

    /// A granted socket is of no use without the variable that says where it is.
    fn names_granted_socket(&mut self, value: &OsStr) -> bool {
        let path = Path::new(value.to_str().map_or("", |text| text.trim_start_matches("unix://")));
        let real = path.is_absolute().then(|| self.resolve(path).path);
        real.and_then(|real| self.seen_by(&real)).is_some_and(|rule| rule.effect == Effect::Socket)
    }
}

/// A small number, a switch or a well-known word, none of which can be a secret.
fn is_plain(value: &str) -> bool {
    const MOST_DIGITS: usize = 5;
    let number = value.strip_prefix('-').unwrap_or(value).replacen('.', "", 2);
    number.len() <= MOST_DIGITS && number.bytes().all(|byte| byte.is_ascii_digit())
        || PLAIN_WORDS.iter().any(|word| value.eq_ignore_ascii_case(word))
}

fn hints_at_secret(name: &str) -> bool {
    let mut words = name.split(|c: char| !c.is_ascii_alphabetic());
    let ends_like_one = |word: &str| SHORT_SECRET_ENDINGS.iter().any(|end| word.to_ascii_lowercase().ends_with(end));
    secret_name(name)
        || words.any(|word| ends_like_one(word) || SHORT_SECRETS.iter().any(|short| word.eq_ignore_ascii_case(short)))
}

fn names_a_login(name: &str) -> bool {
    secret_name(name) || name.split('_').any(|word| word.eq_ignore_ascii_case("login"))
}

/// Many variables are a part of a command line.
fn holds_secret(value: &str) -> bool {
    secret_value(value) || passes_a_secret(value) || value.split_whitespace().any(|word| SECRET_FLAGS.contains(&word))
}

impl Plan {
    pub(super) fn note_withheld(&mut self, policy: &Policy, machine: &Machine, argv: &[OsString]) {
        let judges = policy.layers.iter().filter_map(|layer| layer.settings.gate.judge.as_ref()?.key_env.as_deref());
        let judges: Vec<_> = judges.collect();
        let names = machine.env.keys().filter(|name| !self.env.contains_key(*name)).filter_map(|name| name.to_str());
        let names = names.filter(|name| !self.egress.secrets.contains_key(*name) && !judges.contains(name));
        self.withheld = names.map(Into::into).collect();
        self.withheld.sort_by_cached_key(|name| is_of_the_session(name));
        self.notices.extend(withheld_notice(&self.withheld, machine, argv));
    }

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
