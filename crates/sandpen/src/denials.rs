//! The journal: what a sandbox, and each command in it, has been denied. Repeats are folded, and its size is bounded.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, OnceLock};

use sandpen_policy::catalog::{HABIT_FOLDERS, HARMLESS, HARMLESS_HOSTS, HARMLESS_LOOKUPS};
use sandpen_policy::files::present;
use sandpen_policy::pattern::wildcard;
use sandpen_policy::{Access, FileDenial, Need, Plan, ServerSocket, Sign};

use crate::approval::Watcher;
use crate::egress::Recorder;
use crate::explain::{self, Loopback};
use crate::own_steps::OwnSteps;
use crate::{Denial, DenialKind, Hint, HintKind, lock, status};

const MOST_DENIALS: usize = 1000;
/// Harmless ones get only this share, so that they can't crowd out the one that matters.
const MOST_HARMLESS: usize = 200;
/// Of each kind.
const MOST_HINTS: usize = 4;

#[derive(Clone, Default)]
pub struct Page {
    pub denials: Vec<Denial>,
    pub changed_startup_files: Vec<PathBuf>,
    pub hints: Vec<Hint>,
    /// Hints that count only if the command fails.
    pub suspects: Vec<Hint>,
    pub left_running: Option<Hint>,
    places: HashMap<Key, usize>,
    harmless: usize,
}

type Key = (DenialKind, String, Option<String>);

/// One file can be refused for several reasons, as git's config is for each key.
fn key_of(denial: &Denial) -> Key {
    (denial.kind, denial.target.clone(), (denial.kind != DenialKind::Connect).then(|| denial.rule.clone()))
}

fn add_hint(hints: &mut Vec<Hint>, hint: &Hint) {
    let alike = || hints.iter().filter(|known| known.kind == hint.kind);
    if alike().count() < MOST_HINTS && alike().all(|known| known.target != hint.target) {
        hints.push(hint.clone());
    }
}

fn is_among(patterns: &[&str], text: impl AsRef<OsStr>) -> bool {
    patterns.iter().any(|pattern| wildcard(pattern.as_bytes(), text.as_ref().as_encoded_bytes(), false))
}

impl Page {
    fn take_back(&mut self, targets: &[String]) {
        self.denials.retain(|denial| denial.kind != DenialKind::Connect || !targets.contains(&denial.target));
        self.places = self.denials.iter().map(key_of).zip(0..).collect();
    }

    /// True if it is listed, or matters, for the first time.
    fn add(&mut self, denial: &Denial) -> bool {
        let key = key_of(denial);
        if let Some(&place) = self.places.get(&key) {
            let known = &mut self.denials[place];
            known.count += 1;
            // A host that was granted meanwhile can be refused for its address.
            if denial.kind == DenialKind::Connect {
                (known.rule, known.fix) = (denial.rule.clone(), denial.fix.clone());
            }
            if known.harmless && !denial.harmless {
                known.harmless = false;
                return true;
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
    hint_watcher: OnceLock<Watcher<Hint>>,
    loopback: Mutex<Loopback>,
    /// The command line of the last process to look a name up or to use the proxy, or else of the last command.
    last_client: Mutex<String>,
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
            hint_watcher: OnceLock::new(),
            loopback: Mutex::default(),
            last_client: Mutex::default(),
            widened: Mutex::default(),
        }
    }

    pub fn set_watchers(&self, of_denials: Option<Watcher>, of_hints: Option<Watcher<Hint>>) {
        let _ = (of_denials.map(|it| self.watcher.set(it)), of_hints.map(|it| self.hint_watcher.set(it)));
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

    /// Ends the page of a command that has ended, with what had to wait for that.
    pub fn conclude(&self, entry: u64, was_stopped: bool) -> Page {
        let untold = lock(&self.loopback).take_untold();
        untold.iter().for_each(|denial| self.announce(denial));
        let mut page = self.end(entry);
        let running: Vec<u64> = lock(&self.pages).commands.keys().copied().collect();
        let unvisited = lock(&self.loopback).unvisited(&self.plan, was_stopped, |command| running.contains(&command));
        unvisited.iter().for_each(|hint| add_hint(&mut page.hints, hint));
        page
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
        if let Some((target, rule, fix)) = self.plan.denied_signature(path) {
            let (kind, rule, fix) = (DenialKind::Read, rule.into(), Some(fix));
            return self.denied(&Denial { kind, target, count: 1, rule, fix, harmless: false }, command);
        }
        // What would have failed on the host too is an ordinary failure.
        let needed = if need.creates() { path.parent().unwrap_or(path) } else { path };
        if need != Need::MakeFolder && (cause.grantable || !need.creates()) && !present(needed) {
            // But there the error is another, upon which a program may make the folder.
            if need.creates() && !self.with_current(|plan| plan.rules.allows(Access::Read, path)) {
                let (shown, folder) = (path.display().to_string(), needed.display());
                let text = format!("denied writing {shown}: {}, and the host has no {folder} either", cause.rule);
                let hint =
                    Hint { fix: self.plan.fix_for_folder(&cause, needed), ..Hint::new(HintKind::Write, shown, text) };
                if !path.ancestors().any(|at| is_among(HARMLESS, at)) {
                    self.write(command, |page| add_hint(&mut page.suspects, &hint));
                }
            }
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
        let fix = match need {
            Need::MakeFolder => self.plan.fix_for_folder(&cause, path),
            Need::Fill => self.plan.fix_for_file(&cause, path),
            _ => self.plan.fix(&cause, need.access(), path, in_folder),
        };
        let is_habit = |path: &Path| is_among(HARMLESS, path);
        let harmless = is_habit(path) || path.ancestors().take_while(|at| !present(at)).any(is_habit);
        let (target, fix) = (path.display().to_string(), fix.filter(|_| cause.lifted_by.is_some() || !guarded()));
        let is_usual = || path.ancestors().take(2).any(|at| is_among(HABIT_FOLDERS, at));
        let mut denial = Denial { kind, target, count: 1, rule: cause.rule, fix, harmless };
        if !harmless && need == Need::MakeFolder && cause.grantable && is_usual() {
            let text = format!("denied writing {}: {}", denial.target, denial.rule);
            let hint = Hint { fix: denial.fix.clone(), ..Hint::new(HintKind::Write, &denial.target, text) };
            self.write(command, |page| add_hint(&mut page.suspects, &hint));
            denial.harmless = true;
        }
        self.denied(&denial, command);
    }

    pub fn change_unsaved(&self, path: &Path, why: &str, command: Option<u64>) {
        let rule = format!("history can't keep what this would destroy: {why}");
        let fix = (!self.plan.is_locked(&["history.enabled"])).then(|| vec!["--no-history".into()]);
        let target = path.display().to_string();
        self.denied(&Denial { kind: DenialKind::Write, target, count: 1, rule, fix, harmless: false }, command);
    }

    pub fn connection_denied(&self, target: String, rule: String, fix: Option<Vec<String>>) {
        let harmless = match target.split_once(':') {
            Some((host, _)) => is_among(HARMLESS_HOSTS, host),
            None => self.last_client().is_none() || is_among(HARMLESS_HOSTS, &target),
        };
        let denial = Denial { kind: DenialKind::Connect, target, count: 1, rule, fix, harmless };
        self.denied(&denial, None);
    }

    /// One that sandpen worked out after its command's end.
    pub fn found_denied(&self, denial: &Denial) {
        lock(&self.pages).whole.add(denial);
        self.announce(denial);
    }

    pub fn request_denied(&self, target: String, rule: String, fix: Option<Vec<String>>) {
        self.denied(&Denial { kind: DenialKind::Request, target, count: 1, rule, fix, harmless: false }, None);
    }

    pub fn note_command(&self, argv: &[std::ffi::OsString]) {
        // Not at the line's start, where it would pass for a process that does without an answer.
        *lock(&self.last_client) = argv.iter().map(|word| format!(" {}", word.display())).collect();
    }

    /// `None` if that process can do without the network.
    pub fn last_client(&self) -> Option<String> {
        Some(lock(&self.last_client).clone()).filter(|line| !is_among(HARMLESS_LOOKUPS, line))
    }

    fn denied(&self, denial: &Denial, command: Option<u64>) {
        self.recorder().record_denial(denial);
        let mut is_new = false;
        self.write(command, |page| is_new |= page.add(denial));
        self.watcher.get().filter(|_| is_new).inspect(|tell| tell(denial));
    }

    fn announce(&self, denial: &Denial) {
        self.recorder().record_denial(denial);
        self.watcher.get().inspect(|tell| tell(denial));
    }

    pub fn noticed(&self, sign: Sign, command: Option<u64>) {
        let hint = |hint: Hint| self.write(command, |page| add_hint(&mut page.hints, &hint));
        match sign {
            Sign::ForeignProgram(program) => hint(explain::foreign_program(&program)),
            Sign::NoPrivileges(program) => hint(explain::no_privileges(&program)),
            Sign::SecretsInSight(path) => {
                let told = explain::secrets_in_sight(path.as_ref());
                self.hint_watcher.get().inspect(|tell| tell(&told));
                hint(told)
            }
            Sign::StandInsLeft(path) => hint(explain::stand_ins_left(path.as_ref())),
            Sign::Parted(path) => {
                self.write(command, |page| add_hint(&mut page.suspects, &explain::parted(path.as_ref())))
            }
            Sign::RefusedCall { program, call } => {
                let suspect = explain::refused_call(&program, &call);
                suspect.inspect(|hint| self.write(command, |page| add_hint(&mut page.suspects, hint)));
            }
            Sign::LeftRunning(lines) => {
                explain::left_running(&lines)
                    .inspect(|hint| self.write(command, |page| page.left_running = Some(hint.clone())));
            }
            Sign::LookingUp(line) => *lock(&self.last_client) = line,
            Sign::Listening { port, socket } => {
                let mistaken = lock(&self.loopback).listening(port, socket, command);
                if !mistaken.is_empty() {
                    self.write(None, |page| page.take_back(&mistaken));
                }
            }
            Sign::Dialled(to) => {
                let missed = self.with_current(|plan| lock(&self.loopback).dialled(plan, to));
                if let Some((denial, is_due)) = missed {
                    self.write(command, |page| _ = page.add(&denial));
                    is_due.then(|| self.announce(&denial));
                }
            }
            Sign::Waiting { port, for_long } => {
                let hint = lock(&self.loopback).waiting(&self.plan, port).filter(|_| for_long);
                hint.zip(self.hint_watcher.get()).inspect(|(hint, tell)| tell(hint));
            }
        }
    }

    /// For a client that the gateway leads back inside. Returns the sockets of the sandbox's servers at that port.
    pub fn visit(&self, port: u16) -> Vec<ServerSocket> {
        lock(&self.loopback).visit(port).map(<[_]>::to_vec).unwrap_or_default()
    }

    /// Told only if a command that is running fails.
    #[cfg(any(target_os = "macos", all(test, unix)))]
    pub fn suspect(&self, hint: &Hint) {
        self.write(None, |page| add_hint(&mut page.suspects, hint));
    }

    #[cfg(any(target_os = "macos", all(test, unix)))]
    pub fn hint(&self, hint: &Hint, command: u64) {
        self.write(Some(command), |page| add_hint(&mut page.hints, hint));
    }

    pub fn startup_file_changed(&self, path: PathBuf) {
        self.write(None, |page| page.changed_startup_files.push(path.clone()));
    }
}
