//! Gets the values of the policy's secrets, and puts their stand-ins where programs look for them.

use std::ffi::OsStr;

use sandpen_egress::{Secret, Supplier, Variables};
use sandpen_policy::hosts::HostPattern;
use sandpen_policy::hosts::requests::Permit;
use sandpen_policy::text::shell_words;
use sandpen_policy::{Machine, Plan};

use crate::{Error, ErrorKind};

const GIT_COUNT: &str = "GIT_CONFIG_COUNT";
/// What forges take with a token as the password.
const GIT_USER: &str = "x-access-token";

pub fn named(plan: &mut Plan, machine: &Machine, launcher: &Variables) -> Result<Vec<Secret>, Error> {
    let mut secrets = Vec::new();
    for (name, source) in plan.egress.secrets.clone() {
        let hosts = source.hosts.clone();
        let secret = match (&source.command, &source.file) {
            (Some(command), _) => {
                let supplier = Supplier::new(command.clone(), plan.variables_beyond_reach(machine), &hosts);
                Secret::from_command(&name, supplier, hosts)?
            }
            (_, Some(file)) => Secret::from_file(&name, file.as_ref(), hosts)?,
            _ => from_variable(plan, launcher, &name, hosts)?,
        };
        plan.env.insert(name.into(), secret.stand_in().into());
        for host in &source.hosts {
            let is_for_git =
                |permit: &Permit| !matches!(permit, Permit::Request(_)) && permit.site().hosts.overlaps(host);
            if source.command.is_some() || plan.egress.hosts.permits().any(is_for_git) {
                offer_to_git(plan, &secret, host);
            }
        }
        secrets.push(secret.only_for(&source.requests));
    }
    Ok(secrets)
}

fn from_variable(plan: &Plan, launcher: &Variables, name: &str, hosts: Vec<HostPattern>) -> Result<Secret, Error> {
    let exported = launcher.get(name).map(String::as_str).filter(|value| !value.is_empty());
    match (super::dotenv::secret(plan, name, exported, &hosts)?, exported) {
        (Some(secret), _) => Ok(secret),
        (_, Some(value)) => Ok(Secret::new(name, value, hosts)?),
        _ => {
            let advice = "export it, put it in .env, or give the secret a `file` or a `command`";
            Err(Error::new(ErrorKind::Policy, format!("secret {name}: the variable is not set; {advice}")))
        }
    }
}

/// Git asks its helpers once a server wants a login. The user's own can't reach their stores, so an empty one drops them.
fn offer_to_git(plan: &mut Plan, secret: &Secret, host: &HostPattern) {
    let Some(name) = host.host() else { return };
    let port = host.port().filter(|port| *port != 443).map(|port| format!(":{port}")).unwrap_or_default();
    let user = shell_words(&[secret.user().unwrap_or(GIT_USER).into()]);
    let helper = format!(
        "!f() {{ case $(cat) in *username=*) ;; *) printf 'username=%s\\n' {user} ;; esac; printf 'password=%s\\n' \"${}\"; }}; f",
        secret.name()
    );
    let key = |section, key| format!("{section}.https://{name}{port}.{key}");
    let of_helper = key("credential", "helper");
    // Over HTTP/2, git with curl 7.88 often hangs for good at the end of a large push.
    let version = (key("http", "version"), "HTTP/1.1".into());
    for (key, value) in [(of_helper.clone(), String::new()), (of_helper, helper), version] {
        set_for_git(plan, key, value);
    }
}

/// Git would hand the password in the proxy's URL to the user's helpers to keep, which they are denied.
pub fn keep_proxy_login_from_git(plan: &mut Plan, variables: &Variables) {
    if let Some((_, address)) = variables.get("https_proxy").and_then(|url| url.rsplit_once('@')) {
        set_for_git(plan, format!("credential.http://{address}.helper"), String::new());
    }
}

fn set_for_git(plan: &mut Plan, key: String, value: String) {
    let count = plan.env.get(OsStr::new(GIT_COUNT)).and_then(|count| count.to_str()?.parse().ok()).unwrap_or(0_usize);
    let variables = [
        (format!("GIT_CONFIG_KEY_{count}"), key),
        (format!("GIT_CONFIG_VALUE_{count}"), value),
        (GIT_COUNT.into(), (count + 1).to_string()),
    ];
    plan.env.extend(variables.map(|(name, value)| (name.into(), value.into())));
}
