//! History on macOS: a snapshot before each command, made of APFS clones, and a comparison after it.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use sandpen_history::{Host, Recorder, Scope, Snapshot, Store};
use sandpen_policy::{Access, Effect, Machine, Plan, Reason};

use crate::backend::history_store;
use crate::denials::Journal;
use crate::{Hint, HintKind};

/// In the workspace's cache folder.
const CLONES: &str = "clones";

/// Clones a file to a new name in a folder.
pub type Cloner = fn(&File, &File, &str) -> io::Result<()>;

pub fn host() -> io::Result<Host> {
    Ok(Host {
        root: std::sync::Arc::new(File::open("/")?.into()),
        is_alone: |_| false,
        has_writers: |_| false,
        true_ids: None,
    })
}

/// The folders that assistant mode opens are too large to look through.
fn roots(plan: &Plan) -> Vec<PathBuf> {
    let rules = plan.rules.literal().filter(|rule| rule.effect == Effect::Write && rule.reason != Reason::Assistant);
    let mut roots: Vec<_> = rules.map(|rule| rule.path.clone()).filter(|at| plan.rules.writes_through(at)).collect();
    roots.sort();
    roots.dedup_by(|inner, outer| inner.starts_with(outer));
    roots
}

/// False where the home is missing or can't be written, on purpose.
fn can_be_kept(plan: &Plan, machine: &Machine, clone: Cloner) -> io::Result<bool> {
    let Some(store) = history_store::open(machine)? else { return Ok(false) };
    let volume = File::from(store).metadata()?.dev();
    let mut places = roots(plan).into_iter().chain([plan.cache_root.clone()]);
    if let Some(apart) = places.find(|place| place.metadata().is_ok_and(|entry| entry.dev() != volume)) {
        return Err(io::Error::other(format!("{} is not on the volume of sandpen's history", apart.display())));
    }
    let folder = tempfile::tempdir_in(&plan.cache_root)?;
    let cloned = clone(&File::create_new(folder.path().join("file"))?, &File::open(folder.path())?, "clone");
    cloned.map(|()| true).map_err(|cause| io::Error::other(format!("this volume makes no clones ({cause})")))
}

/// Switches the plan's history off, with a notice, where it can't be kept.
pub fn prepare(plan: &mut Plan, machine: &Machine, clone: Cloner) {
    match if plan.history.enabled && !roots(plan).is_empty() { can_be_kept(plan, machine, clone) } else { Ok(false) } {
        Ok(is_kept) => plan.history.enabled = is_kept,
        Err(cause) => {
            plan.history.enabled = false;
            plan.notices.push(format!("this run can't be undone, since {cause}; --no-history silences this"));
        }
    }
}

/// One command's step in the making.
pub struct Watch {
    snapshot: Snapshot,
    clone: Cloner,
    line: String,
    /// The command's number in the journal.
    entry: u64,
}

fn with_scope<T>(plan: &Plan, clone: Cloner, work: impl FnOnce(&Scope) -> T) -> T {
    // The clerk changes git's config for a command.
    let is_config =
        |path: &Path| plan.rules.decide(Access::Write, path).0.is_some_and(|it| it.reason == Reason::GitConfig);
    let covers = |path: &Path| plan.rules.allows(Access::Write, path) || is_config(path);
    work(&Scope { roots: roots(plan), covers: &covers, clones: plan.cache_root.join(CLONES), clone })
}

fn tell_unrecorded(journal: &Journal, entry: u64, cause: &io::Error) {
    let text = format!("this command can't be undone, since {cause}; --no-history silences this");
    journal.hint(&Hint::new(HintKind::Write, journal.plan.workspace.display().to_string(), text), entry);
}

impl Watch {
    pub fn begin(journal: &Journal, argv: &[OsString], entry: u64, clone: Cloner) -> Option<Self> {
        let plan = Some(&journal.plan).filter(|plan| plan.history.enabled)?;
        let snapshot = with_scope(plan, clone, |scope| Snapshot::take(scope, &plan.workspace));
        let snapshot = snapshot.inspect_err(|cause| tell_unrecorded(journal, entry, cause)).ok()?;
        Some(Self { snapshot, clone, line: sandpen_history::line_of(argv), entry })
    }

    pub fn end(self, journal: &Journal) {
        let plan = &journal.plan;
        let store = Store::new(plan.history_root.clone(), &plan.workspace, plan.history);
        let compare = |scope: &Scope| self.snapshot.compare(scope, Recorder::new(store, host()?, &self.line));
        match with_scope(plan, self.clone, compare) {
            Ok(step) => step.into_iter().for_each(|step| journal.steps.add(step, Some(self.entry))),
            Err(cause) => tell_unrecorded(journal, self.entry, &cause),
        }
    }
}
