//! Reads secrets, registries and certificates, and puts into the plan what the sandbox may see of them.

use std::ffi::{OsStr, OsString};
use std::path::Path;
use std::sync::{Arc, Mutex, OnceLock};

use sandpen_egress::{Config, Inside, Secret, Secrets, Trust, Variables, registry};
use sandpen_policy::Plan;

use super::launcher::variables;
use super::listeners::{Listeners, Network};
use super::{Egress, State, resolver_files};
use crate::backend::Context;
use crate::{Error, ErrorKind};

const FOLDER: &str = "network";

/// Contents by path, which the back end writes below sandpen's own folder inside.
pub type Files = Vec<(OsString, Vec<u8>)>;

impl Egress {
    /// `own` is sandpen's own folder, as the sandbox sees it.
    pub fn prepare(plan: &mut Plan, context: &Context, network: Network, own: &Path) -> Result<(Self, Files), Error> {
        let launcher = variables(context.machine);
        let mut inside = Inside::default();
        let may_get_hosts = context.hosts_may_change || context.takes_grants && !plan.open_network;
        let has_hosts = may_get_hosts || !(plan.egress.hosts.is_empty() && plan.egress.registries.is_empty());
        let mut trust = if has_hosts || plan.open_network { Trust::new(&launcher) } else { Trust::default() };
        let mut secrets = registries(plan, context, &launcher, &mut trust, &mut inside)?;
        if !context.only_looking {
            secrets.extend(named_secrets(plan, &launcher)?);
        }
        let secrets = Secrets::new(secrets)?;
        plan.notices.extend_from_slice(trust.notices());
        let authority = secrets.certificate();
        trust.show(authority.as_deref(), &mut inside);
        if authority.is_some() {
            inside.point_wget_at_bundle(&own.join(FOLDER));
        }

        let is_needed = !plan.open_network && (has_hosts || !plan.egress.published.is_empty());
        let state = if plan.open_network {
            State::Absent
        } else {
            let listeners = Listeners::new(network, has_hosts, &mut inside)?;
            let mut config = Config::new(plan.egress.hosts.clone(), Arc::new(|_| Ok(())));
            (config.secrets, config.trust, config.launcher) = (secrets.clone(), trust.into(), launcher);
            config.own_names = resolver_files::adapt(plan, network, is_needed);
            if !network.leads_back(plan.backend) {
                inside.keep_from_proxy(&config.own_names);
            }
            config.has_search_list = !is_needed || network == Network::Shared;
            State::Waiting(config.into(), listeners)
        };
        let files = show(plan, context, inside, own);
        plan.env.values_mut().for_each(|value| *value = redact(&secrets, value));
        Ok((
            Self { secrets, is_needed, takes_hosts: has_hosts, sandbox: OnceLock::new(), state: Mutex::new(state) },
            files,
        ))
    }
}

fn named_secrets(plan: &mut Plan, launcher: &Variables) -> Result<Vec<Secret>, Error> {
    let mut secrets = Vec::new();
    for (name, source) in &plan.egress.secrets {
        let hosts = source.hosts.clone();
        let exported = launcher.get(name).filter(|value| !value.is_empty()).map(|value| &**value);
        let in_dotenv =
            source.file.is_none().then(|| super::dotenv::secret(plan, name, exported, &hosts)).transpose()?;
        if let Some(secret) = in_dotenv.flatten() {
            plan.env.insert(name.into(), secret.stand_in().into());
            secrets.push(secret);
            continue;
        }
        let secret = match (&source.file, launcher.get(name).filter(|value| !value.is_empty())) {
            (Some(file), _) => Secret::from_file(name, file.as_ref(), hosts)?,
            (None, Some(value)) => Secret::new(name, value, hosts)?,
            (None, None) => {
                let problem = format!("secret {name}: the variable is not set; export it, or give the secret a `file`");
                return Err(Error::new(ErrorKind::Policy, problem));
            }
        };
        plan.env.insert(name.into(), secret.stand_in().into());
        secrets.push(secret);
    }
    Ok(secrets)
}

fn registries(
    plan: &mut Plan,
    context: &Context,
    launcher: &Variables,
    trust: &mut Trust,
    inside: &mut Inside,
) -> Result<Vec<Secret>, Error> {
    let mut secrets = Vec::new();
    for (tool, layer) in plan.egress.registries.clone() {
        let found = registry::load(tool.name(), &context.machine.home, launcher, trust, inside)?;
        found.hosts.into_iter().for_each(|host| plan.egress.hosts.add_allow(host, &layer));
        // A command that could edit these would choose the next run's hosts and secrets.
        found.files.iter().for_each(|file| plan.protect_settings(file));
        secrets.extend(found.secrets);
    }
    Ok(secrets)
}

fn show(plan: &mut Plan, context: &Context, inside: Inside, own: &Path) -> Files {
    let Inside { variables, path_variables, files, copies } = inside;
    let paths = path_variables.into_iter().map(|(name, file)| (name, own.join(FOLDER).join(file).into_os_string()));
    for (name, value) in variables.into_iter().map(|(name, value)| (name, value.into())).chain(paths) {
        if !context.sets_variable(&name) {
            plan.env.insert(name.into(), value);
        }
    }
    for (original, copy) in copies {
        plan.show_instead(&original, files.get(&copy).cloned().unwrap_or_default());
    }
    files.into_iter().map(|(name, content)| (Path::new(FOLDER).join(name).into(), content)).collect()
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
