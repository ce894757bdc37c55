//! The journal: what a sandbox, and each command in it, has been denied. Repeats are folded, and its size is bounded.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, OnceLock};

use sandpen_policy::catalog::HARMLESS;
use sandpen_policy::files::present;
use sandpen_policy::pattern::wildcard;
use sandpen_policy::{Access, FileDenial, Need, Plan};

use crate::approval::Watcher;
use crate::egress::Recorder;
use crate::own_steps::OwnSteps;
use crate::{Denial, DenialKind, lock, status};

const MOST_DENIALS: usize = 1000;
/// Harmless ones get only this share, so that they can't crowd out the one that matters.
const MOST_HARMLESS: usize = 200;

#[derive(Clone, Default)]
pub struct Page {
    pub denials: Vec<Denial>,
    pub changed_startup_files: Vec<PathBuf>,
    places: HashMap<(DenialKind, String), usize>,
    harmless: usize,
}

impl Page {
    /// True if it is listed for the first time.
    fn add(&mut self, denial: &Denial) -> bool {
        let key = (denial.kind, denial.target.clone());
        if let Some(&place) = self.places.get(&key) {
            let known = &mut self.denials[place];
            known.count += 1;
            // A host that was granted meanwhile can be refused for its address.
            if denial.kind == DenialKind::Connect {
                (known.rule, known.fix) = (denial.rule.clone(), denial.fix.clone());
            }
        } else if self.denials.len() < MOST_DENIALS && !(denial.harmless && self.harmless == MOST_HARMLESS) {
            self.harmless += usize::from(denial.harmless);
            self.places.insert(key, self.denials.len());
            self.denials.push(denial.clone());
            return true;
        }
        false
    }
}

#[derive(Default)]
struct Pages {
    whole: Page,
    commands: HashMap<u64, Page>,
    next: u64,
}

pub struct Journal {
    pub plan: Plan,
    pub steps: OwnSteps,
    pages: Mutex<Pages>,
    recorder: OnceLock<Recorder>,
    watcher: OnceLock<Watcher>,
    /// The plan with what has been granted since.
    widened: Mutex<Option<Plan>>,
}

impl Journal {
    pub fn new(plan: Plan) -> Self {
        Self {
            plan,
            steps: OwnSteps::default(),
            pages: Mutex::default(),
            recorder: OnceLock::new(),
            watcher: OnceLock::new(),
            widened: Mutex::default(),
        }
    }

    pub fn set_watcher(&self, watcher: Watcher) {
        let _ = self.watcher.set(watcher);
    }

    pub fn set_widened(&self, plan: Plan) {
        *lock(&self.widened) = Some(plan);
    }

    pub fn with_current<T>(&self, look: impl FnOnce(&Plan) -> T) -> T {
        look(lock(&self.widened).as_ref().unwrap_or(&self.plan))
    }

    /// Comes before any command runs.
    pub fn set_recorder(&self, recorder: Recorder) {
        let _ = self.recorder.set(recorder);
    }

    pub fn recorder(&self) -> &Recorder {
        self.recorder.get_or_init(Recorder::default)
    }

    /// Opens a page for a command, and returns its number.
    pub fn begin(&self) -> u64 {
        let mut pages = lock(&self.pages);
        pages.next += 1;
        let entry = pages.next;
        pages.commands.insert(entry, Page::default());
        entry
    }

    pub fn end(&self, entry: u64) -> Page {
        lock(&self.pages).commands.remove(&entry).unwrap_or_default()
    }

    pub fn whole(&self) -> Page {
        lock(&self.pages).whole.clone()
    }

    /// What `sandpen` inside the sandbox is told.
    pub fn status(&self) -> Vec<u8> {
        self.with_current(|plan| status::encode(plan, &lock(&self.pages).whole.denials))
    }

    /// Where the command is not known, it goes to all that are running.
    fn write(&self, command: Option<u64>, mut write: impl FnMut(&mut Page)) {
        let Pages { whole, commands, .. } = &mut *lock(&self.pages);
        write(whole);
        commands
            .iter_mut()
            .filter(|(entry, _)| command.is_none_or(|command| command == **entry))
            .for_each(|(_, page)| write(page));
    }

    pub fn file_denied(&self, FileDenial { need, path, cause }: FileDenial, command: Option<u64>) {
        let path = Path::new(&path);
        // What would have failed on the host too is an ordinary failure.
        let needed = if need.creates() { path.parent().unwrap_or(path) } else { path };
        if need != Need::MakeFolder && (cause.grantable || !need.creates()) && !present(needed) {
            return;
        }
        let kind = match need.access() {
            Access::Read => DenialKind::Read,
            Access::Write => DenialKind::Write,
            Access::Connect => DenialKind::Connect,
        };
        // The path may run through a link of the host's that the sandbox doesn't have. A grant by that name brings it.
        let guarded = || {
            let real = sandpen_policy::resolve(path).path;
            self.plan.rules.decide(need.access(), &real).0.is_some_and(|rule| rule.effect.denies())
        };
        let in_folder = matches!(need, Need::Remove | Need::Replace);
        let fix = self.plan.fix(&cause, need.access(), path, in_folder).filter(|_| !guarded());
        let is_habit = |path: &Path| {
            HARMLESS.iter().any(|habit| wildcard(habit.as_bytes(), path.as_os_str().as_encoded_bytes(), false))
        };
        let harmless = is_habit(path) || path.ancestors().take_while(|at| !present(at)).any(is_habit);
        let denial = Denial { kind, target: path.display().to_string(), count: 1, rule: cause.rule, fix, harmless };
        self.denied(&denial, command);
    }

    pub fn change_unsaved(&self, path: &Path, why: &str, command: Option<u64>) {
        let rule = format!("history can't keep what this would destroy: {why}");
        let fix = (!self.plan.is_locked(&["history.enabled"])).then(|| vec!["--no-history".into()]);
        let target = path.display().to_string();
        self.denied(&Denial { kind: DenialKind::Write, target, count: 1, rule, fix, harmless: false }, command);
    }

    pub fn connection_denied(&self, target: String, rule: String, fix: Option<Vec<String>>) {
        let denial = Denial { kind: DenialKind::Connect, target, count: 1, rule, fix, harmless: false };
        self.denied(&denial, None);
    }

    fn denied(&self, denial: &Denial, command: Option<u64>) {
        self.recorder().record_denial(denial);
        let mut is_new = false;
        self.write(command, |page| is_new |= page.add(denial));
        self.watcher.get().filter(|_| is_new).inspect(|tell| tell(denial));
    }

    pub fn startup_file_changed(&self, path: PathBuf) {
        self.write(None, |page| page.changed_startup_files.push(path.clone()));
    }
}
