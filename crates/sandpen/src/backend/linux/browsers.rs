//! The variables by which browsers do without what no Linux sandbox has.

use std::ffi::{OsStr, OsString};

use sandpen_policy::Plan;
use sandpen_policy::catalog::BROWSER_VARIABLES;

/// Comes once the temp folder is settled.
pub fn set_variables(plan: &mut Plan) {
    let temp = plan.env.get(OsStr::new("TMPDIR")).cloned();
    for (name, value) in BROWSER_VARIABLES.iter().filter_map(|entry| entry.split_once('=')) {
        let value: OsString = match (value.strip_prefix("$TMPDIR"), &temp) {
            (None, _) => value.into(),
            (Some(rest), Some(temp)) => [temp, OsStr::new(rest)].into_iter().collect(),
            (Some(_), None) => continue,
        };
        plan.env.entry(name.into()).or_insert(value);
    }
}
