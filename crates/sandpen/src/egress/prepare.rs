//! Reads secrets, registries and certificates, and puts into the plan what the sandbox may see of them.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};

use sandpen_egress::{Authority, Config, Inside, Logins, Secrets, Trust};
use sandpen_policy::catalog::SYSTEM_BUNDLE_PROGRAMS;
use sandpen_policy::{Backend, Plan};

use super::launcher::variables;
use super::listeners::{Listeners, Network};
use super::{Egress, Environment, State, defaults, registries, resolver_files, secrets};
use crate::Error;
use crate::backend::Context;

const FOLDER: &str = "network";

/// Contents by path, which the back end writes below sandpen's own folder inside.
pub type Files = Vec<(OsString, serde_bytes::ByteBuf)>;

impl Egress {
    /// `own` is sandpen's own folder, as the sandbox sees it.
    pub fn prepare(plan: &mut Plan, context: &Context, network: Network, own: &Path) -> Result<(Self, Files), Error> {
        let launcher = variables(context.machine);
        let mut inside = Inside::default();
        let may_get_hosts = context.hosts_may_change || context.takes_grants && !plan.open_network;
        let has_hosts = may_get_hosts || !(plan.egress.hosts.is_empty() && plan.egress.registries.is_empty());
        let needs_trust = has_hosts || plan.open_network || plan.egress.hosts.has_request_rules();
        let mut trust = if needs_trust { Trust::new(&launcher) } else { Trust::default() };
        let (apart, folder) = (Arc::new(context.apart()), own.join(FOLDER));
        let (mut secrets, mut indexes) = (Vec::new(), Vec::new());
        for (tool, layer) in plan.egress.registries.clone() {
            let sources = registries::read(tool, &apart, plan, &mut trust, &mut inside)?;
            registries::allow(&sources, &mut plan.egress.hosts, &layer);
            // A command that could edit these would choose the next run's hosts and secrets.
            sources.files.iter().for_each(|file| plan.protect_settings(file));
            defaults::protect_settings(plan, context.machine);
            secrets.extend(sources.secrets);
            indexes.extend(sources.indexes);
        }
        let logins = Logins::new(&plan.egress.logins)?;
        if !context.only_looking {
            secrets.extend(logins.secrets()?);
            secrets.extend(secrets::named(plan, context.machine, &launcher)?);
        }
        let secrets = Secrets::new(secrets);
        plan.notices.extend_from_slice(trust.notices());
        let ends_tls = !plan.open_network && (!secrets.is_empty() || plan.egress.hosts.has_request_rules());
        plan.egress.has_authority = ends_tls || context.takes_grants && !plan.open_network;
        let authority = plan.egress.has_authority.then(Authority::new).transpose()?;
        let certificate = authority.as_ref().map(Authority::certificate);
        trust.show(certificate.as_deref(), &mut inside);
        let without_authority =
            (certificate.is_some() && !ends_tls).then(|| variables_of(&inside, plan, context, &folder));
        if let Some(own) = &certificate {
            trust.lead_to_authority(own, &folder, &mut inside);
            if needs_system_bundle(plan, context) {
                Trust::add_to_system_bundle(own, &mut inside);
            }
        }
        let mut held_back = Environment::new();
        if let Some(before) = without_authority {
            held_back = variables_of(&inside, plan, context, &folder);
            held_back.retain(|name, _| !before.contains_key(name));
        }

        let is_needed = !plan.open_network && (has_hosts || !plan.egress.published.is_empty());
        let state = if plan.open_network {
            State::Absent
        } else {
            let listeners = Listeners::new(network, has_hosts, &mut inside)?;
            secrets::keep_proxy_login_from_git(plan, &inside.variables);
            let mut config = Config::new(plan.egress.hosts.clone(), Arc::new(|_| Ok(())));
            (config.secrets, config.trust, config.launcher) = (secrets.clone(), trust.into(), launcher);
            (config.authority, config.indexes, config.logins) = (authority, indexes, logins);
            config.own_names = resolver_files::adapt(plan, network, is_needed);
            if !network.leads_back(plan.backend) {
                inside.keep_from_proxy(&config.own_names);
            }
            config.has_search_list = !is_needed || network == Network::Shared;
            State::Waiting(config.into(), listeners, apart)
        };
        let shown = variables_of(&inside, plan, context, &folder);
        plan.env.extend(shown.into_iter().filter(|(name, _)| !held_back.contains_key(name)));
        for (original, copy) in &inside.copies {
            plan.show_instead(original, inside.files.get(copy).cloned().unwrap_or_default());
        }
        let files =
            inside.files.into_iter().map(|(name, content)| (Path::new(FOLDER).join(name).into(), content.into()));
        plan.env.values_mut().for_each(|value| *value = redact(&secrets, value));
        let (sandbox, state, is_trusted_now) = (OnceLock::new(), Mutex::new(state), false.into());
        let egress = Self { secrets, is_needed, takes_hosts: has_hosts, held_back, is_trusted_now, sandbox, state };
        Ok((egress, files.collect()))
    }
}

/// Not always, since on some back ends a shown file slows every `open`. A container has its image's bundle.
fn needs_system_bundle(plan: &Plan, context: &Context) -> bool {
    let has_one = |folder: &PathBuf| SYSTEM_BUNDLE_PROGRAMS.iter().any(|name| folder.join(name).is_file());
    cfg!(target_os = "linux") && plan.backend != Backend::Container && context.machine.paths("PATH").iter().any(has_one)
}

/// The variables that `inside` asks for, but for those that the user has set.
fn variables_of(inside: &Inside, plan: &Plan, context: &Context, folder: &Path) -> Environment {
    let paths = inside.path_variables.iter().map(|(name, file)| (name, folder.join(file).into_os_string()));
    let plain = inside.variables.iter().map(|(name, value)| (name, value.into())).chain(paths);
    let plain = plain.filter(|(name, _)| !context.sets_variable(name)).map(|(name, value)| (name.into(), value));
    let own = |name: &str| plan.env.get(OsStr::new(name)).map(OsString::as_os_str);
    plain.chain(inside.options.iter().map(|it| (it.variable.into(), it.before(own(it.variable))))).collect()
}

#[cfg(unix)]
pub fn redact(secrets: &Secrets, text: &OsStr) -> OsString {
    std::os::unix::ffi::OsStringExt::from_vec(secrets.redact(text.as_encoded_bytes()))
}

#[cfg(not(unix))]
pub fn redact(secrets: &Secrets, text: &OsStr) -> OsString {
    let redacted = secrets.redact(text.as_encoded_bytes());
    if redacted == text.as_encoded_bytes() {
        text.into()
    } else {
        String::from_utf8_lossy(&redacted).into_owned().into()
    }
}
