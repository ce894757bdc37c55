//! The handlers of calls on files, and what they remember between calls.

mod create;
pub mod dotenv;
mod drafts;
mod fifo_readers;
mod ids;
mod installers;
mod judged;
mod left_out;
mod link;
mod looks;
mod metadata;
mod moves;
mod open;
pub mod open_flags;
mod open_how;
mod other_names;
pub mod pid_files;
mod process_settings;
mod rename;
mod shown_configs;
mod test_repositories;
mod turns;
mod whole;

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use sandpen_policy::Verdict;

use super::Broker;
use super::caller::Umask;
use super::resolve::Place;
use crate::compile::mediation::is_direct;
use crate::notes::Notes;
use crate::protocol::Setup;

pub struct Files<'a> {
    /// The rules under which the commands may write by themselves.
    direct: HashSet<&'a Path>,
    notes: &'a Notes,
    pub umask: Umask,
    pub turns: turns::Turns<'a>,
    pub changed_startup_files: HashSet<PathBuf>,
    drafts: drafts::Drafts,
    git_commands: whole::GitCommands,
    /// The last process that was denied a hook that it needs, and that hook.
    missing_hook: Option<(i32, PathBuf)>,
    /// One that the current call completes.
    pub new_git_folder: Option<PathBuf>,
    pub left_out: left_out::LeftOut,
    other_names: other_names::OtherNames,
    /// The device and inode of the last new file.
    last_made: Option<(u64, u64)>,
    pid_files: pid_files::Written,
    shown_configs: shown_configs::Copies,
    pub fifo_readers: fifo_readers::FifoReaders,
}

impl<'a> Files<'a> {
    pub fn new(setup: &'a Setup, notes: &'a Notes) -> Self {
        let rules = &setup.plan.rules;
        let direct = rules.literal().filter(|rule| is_direct(rules, rule, setup.mediation.shared_host));
        Self {
            direct: direct.map(|rule| &*rule.path).collect(),
            notes,
            umask: Umask::default(),
            turns: turns::Turns::new(notes.turns.as_ref()),
            changed_startup_files: HashSet::new(),
            drafts: Default::default(),
            git_commands: Default::default(),
            missing_hook: None,
            new_git_folder: None,
            left_out: Default::default(),
            other_names: Default::default(),
            last_made: None,
            pid_files: Default::default(),
            shown_configs: Default::default(),
            fifo_readers: Default::default(),
        }
    }

    /// Whether something may need the broker although no call comes.
    pub fn is_waiting(&self) -> bool {
        !(self.drafts.is_empty() && self.fifo_readers.is_empty()) || self.git_commands.is_waiting()
    }
}

impl Broker<'_> {
    /// Whether the kernel would itself do what this verdict allows.
    pub fn is_direct(&self, verdict: &Verdict, place: &Place) -> bool {
        verdict.allowed
            && !place.redirected
            && verdict.rule.is_some_and(|rule| !rule.is_guarded() && self.files.direct.contains(&*rule.path))
    }
}
