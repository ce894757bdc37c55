//! Variables that keep tools away from what Seatbelt denies. The lists are in `catalog/macos.toml`.

use std::ffi::OsStr;
use std::path::Path;

use sandpen_policy::catalog::{MACOS_CACHE_VARIABLES, MACOS_IPV4_VARIABLES, MACOS_TEMP_VARIABLES, MACOS_VARIABLES};
use sandpen_policy::{Access, Plan};

/// A value that the user passes or sets stays.
pub fn lead(plan: &mut Plan, temp: &Path) {
    let pairs = |list: &'static [&str]| list.iter().filter_map(|entry| entry.split_once('='));
    let caches = Some(plan.link_cache_folder()).filter(|folder| plan.rules.allows(Access::Write, folder));
    for (list, folder) in [(MACOS_TEMP_VARIABLES, temp), (MACOS_CACHE_VARIABLES, caches.as_deref().unwrap_or(temp))] {
        for (variable, name) in pairs(list) {
            plan.env
                .entry(variable.into())
                .or_insert_with(|| folder.iter().chain(Path::new(name)).collect::<std::path::PathBuf>().into());
        }
    }
    pairs(MACOS_VARIABLES).for_each(|(variable, value)| _ = plan.env.entry(variable.into()).or_insert(value.into()));
}

/// For a sandbox that reaches some ports of the loopback, and no others.
pub fn keep_to_ipv4(plan: &mut Plan) {
    for (variable, value) in MACOS_IPV4_VARIABLES.iter().filter_map(|entry| entry.split_once('=')) {
        let given = plan.env.remove(OsStr::new(variable));
        // Of two options, Java takes the last.
        let value = match given {
            Some(given) if value.starts_with('-') => [value.as_ref(), &*given].join(" ".as_ref()),
            given => given.unwrap_or(value.into()),
        };
        plan.env.insert(variable.into(), value);
    }
}
