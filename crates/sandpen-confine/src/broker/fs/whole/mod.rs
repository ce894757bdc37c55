//! A git command that meets a file that it may not change is taken back whole.
//!
//! Git would go on with the other files, move HEAD, and often exit 0. So the broker notes what each such command
//! changes. After a refusal it lets git write the rest, to hear of every file that needs a grant. When git lets go of the
//! index, it puts all back, and from then on fails that command's changes. Other processes' work is not touched.

mod before;
mod take_back;

use std::cell::Cell;
use std::collections::{BTreeMap, HashSet, VecDeque};
use std::fs::File;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::fs::{FileType, Stat};
use rustix::io::{Errno, Result};
use rustix::process::{Pid, PidfdFlags};
use sandpen_policy::files::present;
use sandpen_policy::git::{is_dot_git, is_git_folder};
use sandpen_policy::guard::Part;
use sandpen_policy::{Access, Cause, Effect, Need, Verdict};

use self::before::Before;
use crate::broker::Broker;
use crate::broker::caller::Caller;
use crate::broker::resolve::Place;
use crate::processes::{self, program_of};

const MOST_COMMANDS: usize = 64;
const MOST_OTHERS: usize = 16;

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Running,
    Refused,
    TakenBack,
}

/// A git process, with the git processes that it starts.
struct Command {
    top: i32,
    /// Readable once that has ended.
    end: OwnedFd,
    threads: HashSet<i32>,
    last_caller: Caller,
    stage: Cell<Stage>,
    /// The index's lock that it took last.
    lock: Option<PathBuf>,
    before: Before,
    /// Guarded files that it believes it has removed. They stay until their next version has been judged.
    put_off: BTreeMap<PathBuf, Cause>,
    drafted: Vec<Drafted>,
}

/// A file that git wrote as a draft. It notes the draft's inode and times in the index, and would take the file for changed.
pub struct Drafted {
    pub path: PathBuf,
    pub draft: Stat,
    pub real: Stat,
}

#[derive(Default)]
pub struct GitCommands {
    open: Vec<Command>,
    /// The last threads that turned out to belong to none.
    others: VecDeque<i32>,
}

impl Command {
    fn has_ended(&self) -> bool {
        rustix::event::poll(&mut [PollFd::new(&self.end, PollFlags::IN)], Some(&Timespec::default())) == Ok(1)
    }

    fn holds_index(&self) -> bool {
        self.lock.as_deref().is_some_and(present)
    }

    fn is_unsettled(&self) -> bool {
        self.stage.get() == Stage::Refused || !self.put_off.is_empty()
    }
}

impl GitCommands {
    pub fn is_waiting(&self) -> bool {
        self.open.iter().any(Command::is_unsettled)
    }

    fn position(&self, caller: Caller) -> Option<usize> {
        self.open.iter().position(|command| command.threads.contains(&caller.thread))
    }

    pub fn has(&self, caller: Caller) -> bool {
        self.position(caller).is_some()
    }

    /// Whether the caller is sure to fail without hearing of its refusal now.
    pub fn will_fail(&self, caller: Caller) -> bool {
        self.position(caller).map(|at| &self.open[at]).is_some_and(|it| it.is_unsettled() && it.holds_index())
    }

    /// Whether the caller believes that it has removed this file. It no longer does afterwards.
    pub fn take_put_off(&mut self, caller: Caller, path: &Path) -> bool {
        self.position(caller).is_some_and(|at| self.open[at].put_off.remove(path).is_some())
    }

    pub fn note_draft(&mut self, caller: Caller, path: &Path, draft: &File) {
        let Some(at) = self.position(caller).filter(|_| is_in_work_tree(path)) else { return };
        let drafted = &mut self.open[at].drafted;
        drafted.retain(|it| it.path != path);
        let both = rustix::fs::fstat(draft).ok().zip(rustix::fs::lstat(path).ok());
        drafted.extend(both.map(|(draft, real)| Drafted { path: path.into(), draft, real }));
    }

    pub fn drafted(&self, caller: Caller) -> &[Drafted] {
        self.position(caller).map_or(&[], |at| &self.open[at].drafted)
    }

    fn join(&mut self, caller: Caller) -> Option<usize> {
        let (mut top, mut checks_out) = (None, false);
        let mut next = Some(caller.thread);
        while let Some((pid, program)) = next.map(|pid| (pid, program_of(pid))).filter(|(_, it)| it.is_git()) {
            (top, checks_out) = (Some(pid), checks_out || program.checks_out());
            next = processes::look_up(pid).map(|member| member.parent);
        }
        let top = if top? == caller.thread { caller.process() } else { top? };
        let at = self.open.iter().position(|command| command.top == top).or_else(|| {
            let pid = Pid::from_raw(top).filter(|_| checks_out && self.open.len() < MOST_COMMANDS)?;
            self.open.push(Command {
                top,
                end: rustix::process::pidfd_open(pid, PidfdFlags::empty()).ok()?,
                threads: HashSet::new(),
                last_caller: caller,
                stage: Stage::Running.into(),
                lock: None,
                before: Before::default(),
                put_off: BTreeMap::new(),
                drafted: Vec::new(),
            });
            Some(self.open.len() - 1)
        })?;
        self.open[at].threads.insert(caller.thread);
        Some(at)
    }

    /// Git begins with a removal, or in its own folder, so other programs' writes cost no look at the process.
    fn find(&mut self, caller: Caller, path: &Path, removes: bool) -> Option<usize> {
        self.position(caller).or_else(|| {
            let bytes = path.as_os_str().as_encoded_bytes();
            let may_begin = || removes || bytes.ends_with(b".lock") || bytes.windows(5).any(|it| it == b"/.git");
            // A shell's child may have become git since it was looked at.
            let is_other = self.others.contains(&caller.thread) && !is_index_lock(path);
            if is_other || self.open.is_empty() && !may_begin() {
                return None;
            }
            self.join(caller).or_else(|| {
                self.others.truncate(MOST_OTHERS);
                self.others.push_front(caller.thread);
                None
            })
        })
    }
}

fn is_index_lock(path: &Path) -> bool {
    path.ends_with("index.lock")
}

fn is_in_work_tree(path: &Path) -> bool {
    !path.ancestors().any(is_git_folder) && path.ancestors().any(|top| present(&top.join(".git")))
}

impl Broker<'_> {
    /// To be called before the entry at `place` is made, written or, with `removes`, taken away.
    pub fn before_change(&mut self, caller: Caller, place: &Place, verdict: &Verdict, removes: bool) -> Result<()> {
        if verdict.is_private() || verdict.rule.is_some_and(|rule| rule.effect == Effect::Device) {
            return Ok(());
        }
        self.tend_git_commands();
        let (commands, path) = (&mut self.files.git_commands, &place.path);
        let Some(at) = commands.find(caller, path, removes) else {
            if !commands.open.is_empty() && verdict.allowed && !path.ancestors().any(is_dot_git) {
                commands.open.iter_mut().for_each(|command| command.before.forget(path));
            }
            return Ok(());
        };
        commands.open[at].last_caller = caller;
        if is_index_lock(path) && removes && commands.open[at].is_unsettled() {
            self.settle(at);
            return Err(Errno::NOENT);
        }
        let is_kept = (verdict.allowed || verdict.part.is_some()) && !self.holds_token(path);
        let command = &mut self.files.git_commands.open[at];
        match (command.stage.get(), place.kind()) {
            // It may still clear away an empty folder that it made before it was noticed.
            (Stage::TakenBack, None | Some(FileType::Directory)) if removes => {}
            (Stage::TakenBack, _) => return Err(Errno::ACCESS),
            _ if is_kept => command.before.note(place, self.files.notes),
            _ => {}
        }
        if is_index_lock(path) && !removes && place.kind().is_none() {
            command.lock = Some(path.clone());
        }
        Ok(())
    }

    /// Whether git is told that this file is gone though it stays: it must not be missing even for a moment, or it could
    /// not be put back.
    pub fn puts_removal_off(&mut self, caller: Caller, place: &Place, verdict: &Verdict, may_go: bool) -> bool {
        let commands = &mut self.files.git_commands;
        let Some(command) = commands.position(caller).map(|at| &mut commands.open[at]) else { return false };
        let is_put_off = match (&verdict.part, place.kind()) {
            (Some(Part::Settings(_)), Some(FileType::RegularFile)) => !may_go,
            (Some(Part::Settings(_) | Part::Runs { .. }), Some(FileType::RegularFile | FileType::Symlink)) => {
                !may_go || command.holds_index()
            }
            _ => false,
        } && is_in_work_tree(&place.path);
        if is_put_off {
            command.put_off.insert(place.path.clone(), verdict.cause(Access::Write, &place.path));
        }
        is_put_off
    }

    /// To be called for each refusal. If that ends a git command, the cause says so.
    pub fn refuse_whole(&self, caller: Caller, path: &Path, cause: Cause) -> Cause {
        let commands = &self.files.git_commands;
        let command = commands.position(caller).map(|at| &commands.open[at]);
        let Some(command) = command.filter(|it| it.stage.get() != Stage::TakenBack && is_in_work_tree(path)) else {
            return cause;
        };
        command.stage.set(Stage::Refused);
        let lifted_by = cause.lifted_by.clone().or_else(|| cause.is_gits().then(|| path.into()));
        Cause { rule: format!("{}; so the whole git command was taken back", cause.rule), lifted_by, ..cause }
    }

    /// Comes before git gets its answer, so the next command of a shell's line finds all as it was.
    pub fn tend_git_commands(&mut self) {
        for at in (0..self.files.git_commands.open.len()).rev() {
            let command = &self.files.git_commands.open[at];
            let has_ended = command.has_ended();
            if has_ended && command.is_unsettled() || command.stage.get() == Stage::Refused && !command.holds_index() {
                self.settle(at);
            }
            if has_ended {
                self.files.git_commands.open.remove(at);
            }
        }
    }

    fn settle(&mut self, at: usize) {
        let command = &mut self.files.git_commands.open[at];
        let (caller, before) = (command.last_caller, std::mem::take(&mut command.before));
        for (path, cause) in std::mem::take(&mut command.put_off) {
            self.deny(caller, Need::Remove, &path, cause);
        }
        self.files.git_commands.open[at].stage.set(Stage::TakenBack);
        self.take_back(caller, &before);
    }
}
