//! What a policy allows that its user may not expect.

use std::path::Path;

use sandpen_policy::secrecy::{secret_name, secret_value};
use sandpen_policy::{Access, Effect, Machine, Plan, Reason, resolve};

pub fn about(plan: &Plan, machine: &Machine) -> Vec<String> {
    let mut warnings = Vec::new();
    for (guarantee, remedy) in plan.remedies.iter().filter(|(guarantee, _)| !plan.accepted.contains(guarantee)) {
        warnings.push(format!("`sandpen run` refuses this policy, since {} lacks {guarantee}: {remedy}", plan.backend));
    }
    let agent = machine.paths("SSH_AUTH_SOCK").pop().map(|socket| resolve(&socket).path);
    if agent.is_some_and(|socket| plan.rules.allows(Access::Connect, &socket)) {
        warnings.push("the policy grants your ssh-agent, so a command can sign in with every key in it".into());
    }
    let is_engine =
        |path: &Path| ["docker.sock", "podman.sock", "containerd.sock", "bus"].iter().any(|name| path.ends_with(name));
    for rule in plan.rules.literal().filter(|rule| rule.effect == Effect::Socket && is_engine(&rule.path)) {
        warnings
            .push(format!("the policy grants {}, through which a command can start programs outside", rule.shown()));
    }
    for (name, value) in plan.env.iter().filter(|(name, value)| machine.env.get(*name) == Some(value)) {
        let name = name.to_string_lossy();
        let is_secret = secret_name(&name) || secret_value(&value.to_string_lossy());
        if is_secret && name != "PWD" && !Path::new(value).exists() {
            warnings.push(format!("{name} is passed by name and looks like a secret, so a command can read it"));
        }
    }
    let on_path = machine.var("PATH").into_iter().flat_map(std::env::split_paths);
    let on_path = on_path.map(|folder| resolve(&machine.cwd.join(machine.expand(&folder))).path);
    for folder in on_path.filter(|folder| plan.rules.writes_through(folder)) {
        warnings.push(format!(
            "{} is on PATH and writable, so you may later run what a command puts there",
            folder.display()
        ));
    }
    if plan.rules.literal().any(|rule| rule.reason == Reason::Workspace && plan.home.starts_with(&rule.path)) {
        warnings.push("the workspace holds your whole home; a project's folder is narrower".into());
    }
    warnings
        .extend(plan.open_network.then(|| "the network is open, so a command can send what it reads anywhere".into()));
    warnings
}
