//! The mounts and links that show a plan's view of the files, as a list of steps. Deciding only: nothing is mounted here.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};

use sandpen_policy::{Access, Effect, Found, Link, Plan, Rule, Rules};

use crate::compile::mediation::{Mediation, shows_host};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum View {
    /// A read-only folder with nothing in it but the way to other mounts, or an unreadable file.
    Empty,
    ReadOnly,
    Writable,
    Device,
    Temp,
    Private,
    Cache,
    /// The index of a shown file.
    ShownFile(usize),
    Processes,
    Terminals,
}

#[derive(Debug)]
pub struct Mount {
    pub path: PathBuf,
    pub view: View,
    pub is_folder: bool,
    /// What it is mounted on.
    pub over: View,
    /// It is a warm cache, or lies in one.
    pub is_in_cache: bool,
}

pub struct Layout {
    /// A folder comes before what is in it.
    pub mounts: Vec<Mount>,
    pub links: Vec<Link>,
}

impl Layout {
    pub fn of(plan: &Plan, mediation: &Mediation) -> Self {
        let rules = &plan.rules;
        // Whether each path is a folder, and whether it must be a mount point even if that shows nothing new.
        let mut places: BTreeMap<PathBuf, (bool, bool)> = BTreeMap::new();
        let made = |rule: &Rule| rule.effect.is_private() || rule.effect == Effect::Closed;
        let wanted = |rule: &&Rule| match rule.effect {
            // The broker holds these, and a mount would only stop the changes that it has judged harmless.
            Effect::Protect if mediation.files => false,
            Effect::Hide if mediation.reads && rule.found == Found::File => false,
            _ => rule.found != Found::Nothing || made(rule),
        };
        for rule in rules.literal().filter(wanted).filter(|rule| rule.path != Path::new("/dev/ptmx")) {
            places.insert(rule.path.clone(), (rule.found != Found::File, false));
        }
        places.extend(plan.shown_files.iter().map(|file| (file.path.clone(), (false, false))));
        if !mediation.files {
            pin_denials(rules, &mut places);
        }
        let mut views: HashMap<&Path, View> = HashMap::new();
        let (mut mounts, mut last_cache) = (Vec::new(), None);
        for (path, &(is_folder, pinned)) in &places {
            let over = path.ancestors().find_map(|around| views.get(around).copied()).unwrap_or(View::Empty);
            let view = view_of(plan, mediation, path);
            let is_own = rules.around(path).take_while(|rule| rule.path == *path).any(made);
            let needed = match (view, over) {
                (View::Empty, View::Empty | View::Private) => false,
                (View::Empty, View::Temp) => is_own,
                (View::Temp | View::Private, _) => is_own,
                _ => view != over || pinned && view == View::Writable,
            };
            if needed {
                views.insert(path, view);
                last_cache =
                    last_cache.filter(|cache| path.starts_with(cache)).or((view == View::Cache).then_some(path));
                mounts.push(Mount { path: path.clone(), view, is_folder, over, is_in_cache: last_cache.is_some() });
            }
        }
        let devices =
            [("fd", "/proc/self/fd"), ("stdin", "fd/0"), ("stdout", "fd/1"), ("stderr", "fd/2"), ("ptmx", "pts/ptmx")];
        let devices = devices.map(|(name, target)| Link { path: Path::new("/dev").join(name), target: target.into() });
        let missing = |link: &&Link| !link.path.parent().is_some_and(|folder| shows_host(rules, folder));
        Self { mounts, links: plan.links.iter().chain(&devices).filter(missing).cloned().collect() }
    }
}

fn view_of(plan: &Plan, mediation: &Mediation, path: &Path) -> View {
    let effect = |access| plan.rules.decide(access, path).0.map(|rule| rule.effect);
    let (seen, written) = (effect(Access::Read), effect(Access::Write));
    // With the broker, what is protected stays on the mount that is around it.
    let around = || {
        plan.rules.around(path).map(|rule| rule.effect).find(|effect| !matches!(effect, Effect::Protect | Effect::Read))
    };
    let written = if mediation.files && written == Some(Effect::Protect) { around() } else { written };
    let shown = plan.shown_files.iter().position(|file| file.path == path);
    match (seen, written) {
        (None | Some(Effect::Hide | Effect::Closed), _) => View::Empty,
        _ if path == Path::new("/proc") => View::Processes,
        _ if path == Path::new("/dev/pts") => View::Terminals,
        _ if shown.is_some() => View::ShownFile(shown.unwrap_or_default()),
        (Some(Effect::Temp), _) => View::Temp,
        (Some(Effect::Private), _) => View::Private,
        (_, Some(Effect::Cache)) => View::Cache,
        (_, Some(Effect::Device)) => View::Device,
        (_, Some(Effect::Write | Effect::Scratch)) => View::Writable,
        _ => View::ReadOnly,
    }
}

/// Without the broker, patterns hold for what exists now, and a denied path's folders become mount points: those can't
/// be renamed, so nothing can take the path's place.
fn pin_denials(rules: &Rules, places: &mut BTreeMap<PathBuf, (bool, bool)>) {
    let existing = rules.literal().filter(|rule| rule.effect.denies() && rule.found != Found::Nothing);
    let mut denied: Vec<PathBuf> = existing.map(|rule| rule.path.clone()).collect();
    for rule in rules.patterns() {
        let granted = rules.below(&rule.path).filter(|inner| inner.effect.shows_host()).map(|inner| &inner.path);
        let tops: Vec<_> = if shows_host(rules, &rule.path) { vec![&rule.path] } else { granted.collect() };
        for (top, progress) in tops.into_iter().filter_map(|top| Some((top, rules.progress(rule, top)?))) {
            progress.search(top, &mut |path| {
                denied.extend((!path.is_symlink()).then_some(path));
                false
            });
        }
    }
    for path in denied {
        for folder in path.ancestors().skip(1).take_while(|folder| rules.writes_through(folder)) {
            places.insert(folder.to_owned(), (true, true));
        }
        let is_folder = path.is_dir();
        places.entry(path).or_insert((is_folder, false));
    }
}
