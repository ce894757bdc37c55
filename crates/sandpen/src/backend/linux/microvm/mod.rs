//! The microVM back end. See docs/microvm.md.
//!
//! QEMU is the one command of an ordinary sandbox, the outer one, and exports that sandbox's view of the files. To the
//! session, the bridge stands in for the init and the spawner, which run in the guest.

mod bridge;
pub mod guest;
mod link;
mod messages;
mod outer;
mod parts;
mod tunnels;

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use rustix::process::{Resource, getegid, geteuid, getrlimit};
use sandpen_confine::compile::layout::{Layout, View};
use sandpen_confine::compile::mediation::Mediation;
use sandpen_confine::kernel::Kernel;
use sandpen_confine::protocol::{Handles, Recording, Setup};
use sandpen_confine::{Doing, Failure, Step};
use sandpen_policy::{Access, Effect, Plan, Reason};

use self::messages::{Boot, GuestMount, Source};
pub use self::parts::Parts;
use super::launch::Started;

pub fn start(setup: &Setup, handles: Handles) -> Step<Started> {
    let plan = &setup.plan;
    let parts = refusals(plan).and_then(|()| Parts::find(&plan.isolation.microvm));
    let parts = parts.and_then(|parts| parts.check(&plan.rules).map(|()| parts));
    let parts = parts.map_err(|message| Failure { message, unavailable: true })?;
    let Handles { events, commands, sockets, caches, history, .. } = handles;
    let outer = outer::start(setup, &parts, caches, history)?;
    let terminals = std::fs::File::open("/dev/pts").doing("open /dev/pts")?.into();
    let end = bridge::start(boot(setup), outer, [events, commands, sockets]).doing("start the bridge to the VM")?;
    let end = move || {
        end();
        String::new()
    };
    Ok(Started::Apart { terminals, end: Box::new(end) })
}

/// What can't cross into a VM is refused by name.
fn refusals(plan: &Plan) -> Result<(), String> {
    if plan.open_network {
        return Err("the VM has no network device, so --open-network can't be granted; use --allow-host '*'".into());
    }
    let is_foreign = |effect| matches!(effect, Effect::Socket | Effect::Device);
    match plan.rules.literal().find(|rule| rule.reason == Reason::Asked && is_foreign(rule.effect)) {
        Some(rule) => {
            Err(format!("the host's sockets and devices don't work in a VM; take out the grant of {}", rule.shown()))
        }
        None => Ok(()),
    }
}

fn boot(setup: &Setup) -> Boot {
    let layout = Layout::of(&setup.plan, &setup.mediation);
    // A pattern may match a link, and links are followed in the guest.
    let hides_by_pattern = setup.plan.rules.patterns().iter().any(|rule| rule.effect == Effect::Hide);
    let mediation = Mediation {
        // The guest's broker only reports, so it needs no Landlock.
        kernel: Kernel {
            landlock: 0,
            reads_memory: true,
            listener: true,
            killable: true,
            takes_fds: true,
            spare_fd: 0,
        },
        reads: setup.plan.broker && (setup.plan.trace_reads || hides_by_pattern),
        times: false,
        access: setup.plan.broker,
        sockets: false,
        ..setup.mediation
    };
    let open_files = getrlimit(Resource::Nofile);
    Boot {
        mounts: mounts(&setup.plan, &layout),
        links: layout.links,
        setup: Setup { mediation, streams: 0, proxy: None, recording: Recording::Off, ..setup.clone() },
        user: geteuid().as_raw(),
        group: getegid().as_raw(),
        umask: super::runtime::umask(),
        open_files: (open_files.current, open_files.maximum),
        host_name: rustix::system::uname().nodename().to_bytes().into(),
        time: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default(),
    }
}

/// The guest's root is the steady share. These are the places where it must show something else.
fn mounts(plan: &Plan, layout: &Layout) -> Vec<GuestMount> {
    let mut made: Vec<(&PathBuf, Source)> = Vec::new();
    let mut mounts = Vec::new();
    for mount in layout.mounts.iter().filter(|mount| !mount.path.starts_with("/sys")) {
        let over = made.iter().rfind(|(around, _)| mount.path.starts_with(around)).map(|&(_, source)| source);
        let over =
            over.unwrap_or(if mount.path.starts_with(Path::new("/dev")) { Source::Memory } else { Source::Steady });
        let reason = plan.rules.decide(Access::Read, &mount.path).0.map(|rule| rule.reason);
        let source = match mount.view {
            View::Processes | View::Terminals | View::Device => continue,
            View::Temp => Source::Memory,
            View::ReadOnly if matches!(reason, Some(Reason::System | Reason::Toolchain)) => Source::Steady,
            View::Empty | View::ShownFile(_) if over == Source::Memory => Source::Steady,
            View::Empty | View::ShownFile(_) => over,
            View::ReadOnly | View::Writable | View::Private | View::Cache => Source::Live,
        };
        if source != over || source == Source::Memory {
            made.push((&mount.path, source));
            mounts.push(GuestMount { path: mount.path.clone().into(), source, is_folder: mount.is_folder });
        }
    }
    mounts
}
