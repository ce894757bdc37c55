//! The `seatbelt` back end. Only `launch` and `sys` are for macOS alone. See docs/macos.md.

mod files;
#[cfg(any(target_os = "macos", all(test, unix)))]
pub mod git;
#[cfg(target_os = "macos")]
mod launch;
#[cfg(any(target_os = "macos", all(test, unix)))]
mod log;
mod network;
mod profile;
#[cfg(any(target_os = "macos", all(test, unix)))]
pub mod recording;
mod sbpl;
#[cfg(target_os = "macos")]
mod sys;
#[cfg(test)]
#[cfg(unix)]
mod tests;
#[cfg(any(target_os = "macos", all(test, unix)))]
mod tools;

use std::collections::BTreeMap;
use std::path::Path;

use sandpen_policy::{Backend, Guarantee, Plan, Reason, Rule};

#[cfg(target_os = "macos")]
pub use self::launch::{open_status, start};
use self::profile::Run;
use super::{Context, unmounted};
use crate::Error;

/// This system has one.
#[cfg(target_os = "macos")]
pub const BACKENDS: &[Backend] = &[Backend::Seatbelt];

/// The profile that this policy would get, with made-up names for what each run chooses anew.
pub fn native(context: &Context) -> Result<String, Error> {
    let mut plan = context.plan(Backend::Seatbelt, false)?;
    let folder = Path::new("/private/tmp/sandpen-RUN");
    plan.without_overlays();
    plan.use_link_caches();
    plan.with_temp_at(&folder.join(sandpen_policy::TEMP));
    unmounted::finish_plan(&mut plan, folder, Vec::new());
    Ok(profile::of(&plan, &Run { folder, tag: "sandpen.RUN", gateway: None })?.shown())
}

/// Seatbelt judges a rename by the two names alone, so a folder takes along what is in it unjudged. These two gaps come
/// of that, and no setting closes them: they are reported, and refused only where `accept_unenforced` is locked.
#[cfg_attr(not(target_os = "macos"), allow(dead_code))]
fn gaps(plan: &mut Plan, acceptance_is_locked: bool) -> BTreeMap<Guarantee, String> {
    let mut gaps = BTreeMap::new();
    if plan.rules.literal().any(Rule::has_git_guard_by_name) {
        let words = "it goes by name, so a checkout that is made in the temp folder and moved in is not caught";
        gaps.insert(Guarantee::GitGuard, words.to_owned());
    }
    let crosses_folders = |rule: &&Rule| {
        let mut names = rule.pattern.iter().flat_map(|pattern| pattern.names());
        rule.reason == Reason::Asked && names.nth(1).is_some()
    };
    if let Some(rule) = plan.rules.patterns().iter().find(crosses_folders) {
        let words = format!("a new match of {} is not caught when a folder around it is moved", rule.shown());
        if !plan.accepted.contains(&Guarantee::FuturePaths) {
            plan.notices.push(format!("{words}; --accept-unenforced future-paths silences this"));
        }
        gaps.insert(Guarantee::FuturePaths, words);
    }
    plan.accepted.extend(gaps.keys().filter(|_| !acceptance_is_locked));
    if plan.memory.is_some() || plan.processes.is_some() {
        gaps.insert(Guarantee::Limits, "macOS can't limit the memory or the count of a group of processes".into());
    }
    gaps
}
