//! Leads tools past what fails under a restricted token. The lists are in `catalog/windows.toml`.

use std::ffi::OsStr;

use sandpen_policy::Plan;
use sandpen_policy::catalog::{WINDOWS_GIT_SETTINGS, WINDOWS_UNSTARTABLE, WINDOWS_VARIABLES};
use sandpen_policy::pattern::wildcard;

pub fn lead(plan: &mut Plan) {
    for (variable, value) in WINDOWS_VARIABLES.iter().filter_map(|entry| entry.split_once('=')) {
        plan.env.entry(variable.into()).or_insert(value.into());
    }
    // This is how git passes `-c` on, so what was given comes after ours.
    let given = plan.env.remove(OsStr::new("GIT_CONFIG_PARAMETERS")).filter(|given| !given.is_empty());
    let all: Vec<_> = WINDOWS_GIT_SETTINGS.iter().map(|setting| format!("'{setting}'").into()).chain(given).collect();
    plan.env.insert("GIT_CONFIG_PARAMETERS".into(), all.join(" ".as_ref()));

    let starts = |folder: &&str| !WINDOWS_UNSTARTABLE.iter().any(|it| wildcard(it.as_bytes(), folder.as_bytes(), true));
    if let Some(path) = plan.env.get_mut(OsStr::new("PATH")) {
        let kept = path.to_str().map(|folders| folders.split(';').filter(starts).collect::<Vec<_>>().join(";"));
        kept.into_iter().for_each(|kept| *path = kept.into());
    }
}
