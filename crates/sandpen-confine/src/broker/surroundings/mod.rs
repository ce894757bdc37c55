//! All that the broker does differently from one back end to the next. It is chosen once, at the start.

mod guest;
mod no_namespaces;

use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::{AtFlags, CWD, FileType, OFlags, Stat, StatxFlags};
use rustix::io::{Errno, Result};
use sandpen_policy::git::ASIDE;
use sandpen_policy::{Access, Backend, Effect, Plan, Rule, Verdict};

pub use self::no_namespaces::SharedTemp;
use super::Broker;
use super::caller::Caller;
use super::fs::open_flags::Open;
use super::reply::Reply;
use super::resolve::Place;
use crate::calls::Call;
use crate::compile::landlock::HOST_TERMINALS;
use crate::compile::mediation::{granted_terminal, is_terminal};
use crate::paths::open_real;
use crate::protocol::Setup;

pub fn of(setup: &Setup) -> &'static dyn Surroundings {
    match setup.plan.backend {
        Backend::Landlock => &no_namespaces::NoNamespaces,
        Backend::Microvm => &guest::Guest,
        _ => &Namespaces,
    }
}

impl Broker<'_> {
    /// Its number, if this is a pseudo-terminal of the host's that may be opened so.
    fn granted_terminal(&self, place: &Place, open: Open) -> Option<u32> {
        let rules = &self.plan.rules;
        let rule = is_terminal(&place.path).then(|| rules.decide(Access::Read, &place.path).0)??;
        granted_terminal(rule).filter(|_| !open.changes() || rules.allows(Access::Write, &place.path))
    }
}

struct Namespaces;

impl Surroundings for Namespaces {}

/// Each method's own body is for a sandbox with its own mounts, terminals and process ids.
pub trait Surroundings: Sync {
    /// Sees each call before its handler, and may answer it.
    fn intercept(&self, _: &mut Broker, _: Caller, _: Call) -> Option<Result<Reply>> {
        None
    }

    /// The answer, if `place` is a terminal that can't simply be opened. The launcher's is mounted as /dev/console.
    fn open_terminal(&self, broker: &mut Broker, caller: Caller, place: &Place, open: Open) -> Option<Result<Reply>> {
        if broker.plan.backend == Backend::Bubblewrap
            && let Some(number) = broker.granted_terminal(place, open)
        {
            let mounted = Place::at(&Path::new(HOST_TERMINALS).join(number.to_string()));
            return Some(mounted.and_then(|mounted| broker.open_existing(caller, &mounted, open)));
        }
        let is_console = open.changes() && place.path == Path::new("/dev/console") && broker.setup.terminal.is_some();
        is_console.then(|| broker.open_own_terminal(caller, open))
    }

    /// Whether a device's node is the sandbox's own, so that its mode and owner may be changed.
    fn owns_device(&self, path: &Path) -> bool {
        is_terminal(path)
    }

    /// Whether the paths that aren't granted are there all the same.
    fn shows_whole_tree(&self) -> bool {
        false
    }

    /// The empty folder that stands for a hidden one with a grant in it. A VM's file server opens each folder it passes.
    fn is_mask_on_the_way(&self, plan: &Plan, place: &Place) -> bool {
        let is_mask = |mount: rustix::fs::StatFs| {
            mount.f_type as u64 == libc::TMPFS_MAGIC as u64 && mount.f_flags as u64 & libc::ST_RDONLY != 0
        };
        plan.rules.below(&place.path).any(|rule| rule.path != place.path && !rule.effect.denies())
            && place.kind() == Some(FileType::Directory)
            && place.hold().and_then(rustix::fs::fstatfs).is_ok_and(is_mask)
    }

    /// A stream can be a file of the host's whose path, in here, is in a private folder or among the sandbox's own
    /// terminals. The verdict on that path is not one on this file, which is on another mount.
    fn is_namesake(&self, file: &OwnedFd, verdict: &Verdict) -> Result<bool> {
        let covers_host = |rule: &&Rule| {
            matches!(rule.effect, Effect::Temp | Effect::Private | Effect::Cache) || is_terminal(&rule.path)
        };
        let Some(rule) = verdict.rule.filter(covers_host) else { return Ok(false) };
        let mount = |file| rustix::fs::statx(file, "", AtFlags::EMPTY_PATH, StatxFlags::MNT_ID).map(|it| it.stx_mnt_id);
        let ours = rule.path.ancestors().find_map(|folder| open_real(CWD, folder, OFlags::PATH).ok());
        Ok(mount(file)? != mount(&ours.ok_or(Errno::MFILE)?)?)
    }

    fn is_own_pid_file(&self, broker: &Broker, path: &Path, pid: i32, stat: &Stat) -> bool {
        broker.has_written_pid_file(path, pid, stat)
    }

    /// The name under which a judged file is written, before it is renamed into place.
    fn aside(&self) -> &'static str {
        ASIDE
    }

    fn has_leases(&self) -> bool {
        true
    }

    /// Whether the gateway itself listens in this network.
    fn has_gateway(&self) -> bool {
        true
    }

    /// Comes when the commands have all ended.
    fn finish(&self, broker: &Broker) {
        broker.remember_pid_files();
    }
}
