//! Makes the private caches warm. Links to the host's files are enough for a build without a network. Downloads land deep
//! inside a cache, so a sandbox with a network gets a clone, which shares its blocks with the host's.

use std::fs;
use std::path::{Path, PathBuf};

use sandpen_policy::files::{name_for, remove_tree};
use sandpen_policy::{Effect, Plan, link_caches, resolve};

/// The host's caches that have nothing hidden in them. To be asked before the plan loses its overlays.
pub fn warm_folders(plan: &Plan) -> Vec<PathBuf> {
    let rules = &plan.rules;
    let may_hide = |folder: &Path| {
        let mut patterns = rules.patterns().iter().filter(|rule| rule.effect == Effect::Hide);
        rules.below(folder).any(|rule| matches!(rule.effect, Effect::Hide | Effect::Closed))
            || patterns.any(|rule| rules.within(folder, &rule.path) || rules.within(&rule.path, folder))
            || plan.shown_files.iter().any(|file| rules.within(&file.path, folder))
    };
    let caches = rules.literal().filter(|rule| rule.effect == Effect::Cache).map(|rule| rule.path.clone());
    caches.filter(|folder| rules.allows(sandpen_policy::Access::Read, folder) && !may_hide(folder)).collect()
}

pub fn fill(plan: &Plan, warm: &[PathBuf]) {
    if plan.open_network || !plan.egress.hosts.is_empty() {
        warm.iter().for_each(|source| _ = clone_once(plan, source));
    }
    link_caches::refresh(plan);
}

fn clone_once(plan: &Plan, source: &Path) -> Option<()> {
    let places = plan
        .link_caches
        .iter()
        .filter_map(|link_cache| Some((link_cache, source.strip_prefix(&link_cache.source).ok()?)));
    let (link_cache, rest) = places.min_by_key(|(_, rest)| rest.components().count())?;
    let place: PathBuf = link_cache.path.iter().chain(rest).collect();
    let (done, draft) = (plan.cache_root.join(format!("cloned-{}", name_for(&place))), plan.cache_root.join("draft"));
    if done.exists() || !resolve(place.parent()?).links.is_empty() {
        return None;
    }
    remove_tree(&draft).ok()?;
    super::super::sys::clone_tree(source, &draft).ok()?;
    fs::create_dir_all(place.parent()?).and_then(|()| remove_tree(&place)).ok()?;
    fs::rename(draft, place).and_then(|()| fs::write(done, "")).ok()
}
