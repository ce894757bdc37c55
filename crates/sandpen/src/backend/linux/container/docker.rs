//! Which daemon Docker's client will call, read from the same variables and files.

use std::path::{Path, PathBuf};

use sandpen_policy::Machine;
use sandpen_policy::files::{children, read_small};
use serde_json::Value;

/// A rootless daemon's socket is the user's own, and so are the files that its containers' root makes.
pub fn is_rootless(machine: &Machine) -> bool {
    let is_users = |socket: &Path| {
        let owner = socket.metadata().map(|socket| std::os::unix::fs::MetadataExt::uid(&socket));
        owner.is_ok_and(|owner| Some(owner) == machine.user)
    };
    endpoint(machine).is_some_and(|host| host.strip_prefix("unix://").is_some_and(|socket| is_users(socket.as_ref())))
}

fn endpoint(machine: &Machine) -> Option<String> {
    let variable = |name| machine.var(name).map(|value| value.to_string_lossy().into_owned());
    let json = |file: PathBuf| serde_json::from_slice::<Value>(&read_small(&file).ok()?).ok();
    let folder = variable("DOCKER_CONFIG").map_or_else(|| machine.home.join(".docker"), PathBuf::from);
    variable("DOCKER_HOST").or_else(|| {
        let stored = || Some(json(folder.join("config.json"))?["currentContext"].as_str()?.to_owned());
        let name = variable("DOCKER_CONTEXT").or_else(stored)?;
        let mut contexts =
            children(&folder.join("contexts/meta")).into_iter().filter_map(|it| json(it.join("meta.json")));
        Some(contexts.find(|context| context["Name"] == *name)?["Endpoints"]["docker"]["Host"].as_str()?.into())
    })
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn a_rootless_daemon_is_found_by_a_context_too() {
        let home = tempfile::tempdir().unwrap();
        let (socket, meta) = (home.path().join("docker.sock"), home.path().join(".docker/contexts/meta/12b9"));
        let own = format!("unix://{}", socket.display());
        let context = serde_json::json!({ "Name": "rootless", "Endpoints": { "docker": { "Host": own } } });
        fs::create_dir_all(&meta).and_then(|()| fs::write(meta.join("meta.json"), context.to_string())).unwrap();
        fs::write(socket, "").unwrap();
        let with = |variables: &[(&str, &str)]| {
            let env = variables.iter().map(|(name, value)| (name.into(), value.into())).collect();
            is_rootless(&Machine { home: home.path().into(), env, ..Machine::current().unwrap() })
        };
        assert!(!with(&[]) && with(&[("DOCKER_CONTEXT", "rootless")]) && with(&[("DOCKER_HOST", &own)]));
        fs::write(home.path().join(".docker/config.json"), r#"{"currentContext": "rootless"}"#).unwrap();
        assert!(with(&[]) && !with(&[("DOCKER_CONTEXT", "default")]) && !with(&[("DOCKER_HOST", "unix:///made-up")]));
    }
}
