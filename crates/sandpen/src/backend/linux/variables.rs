//! The variables by which browsers and other tools do without what a Linux sandbox lacks.

use std::ffi::{OsStr, OsString};

use sandpen_policy::catalog::{BROWSER_VARIABLES, SHARED_TEMP_VARIABLES};
use sandpen_policy::{Backend, Plan};

/// Comes once the temp folder is settled.
pub fn set(plan: &mut Plan, backend: Backend) {
    let temp = plan.env.get(OsStr::new("TMPDIR")).cloned();
    let shared_temp = SHARED_TEMP_VARIABLES.iter().filter(|_| backend == Backend::Landlock);
    for (name, value) in BROWSER_VARIABLES.iter().chain(shared_temp).filter_map(|entry| entry.split_once('=')) {
        let value: OsString = match (value.strip_prefix("$TMPDIR"), &temp) {
            (None, _) => value.into(),
            (Some(rest), Some(temp)) => [temp, OsStr::new(rest)].into_iter().collect(),
            (Some(_), None) => continue,
        };
        plan.env.entry(name.into()).or_insert(value);
    }
}
