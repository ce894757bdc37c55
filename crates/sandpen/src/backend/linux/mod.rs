//! The three Linux back ends. They differ in how the view of the files is made, and share all else. See docs/linux.md.

mod bubblewrap;
mod cgroup;
mod container;
mod entry;
mod foreground;
mod gaps;
mod host_processes;
mod launch;
mod lineage;
mod microvm;
mod relay;
mod run_folder;
mod runtime;
mod session;

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::FileType;
use sandpen_confine::compile::mediation::Mediation;
use sandpen_confine::kernel::Kernel;
use sandpen_confine::protocol::{self, Setup};
pub use sandpen_confine::sys::process::use_one_heap;
use sandpen_policy::{Backend, Guarantee, Plan};

use self::bubblewrap::Bwrap;
use self::cgroup::Cgroups;
pub use self::foreground::die_of_interrupt;
use self::run_folder::RunFolder;
use super::{Context, Running, Unavailable};
use crate::egress::{Egress, Network};
use crate::{Error, caches, inside};

/// Strongest first.
pub const BACKENDS: &[Backend] = &[Backend::Namespaces, Backend::Bubblewrap, Backend::Landlock];

pub fn start(backend: Backend, context: &Context) -> Result<Result<Running, Unavailable>, Error> {
    let kernel = Kernel::probe();
    let (asked, shared_host) = (context.policy.broker(), backend == Backend::Landlock);
    let mut gaps = match gaps::ruled_out(backend).and_then(|()| gaps::of(backend, &kernel, asked)) {
        Ok(gaps) => gaps,
        Err(unavailable) => return Ok(Err(unavailable)),
    };
    // It loads while the plan is made. If it fails to, a second try says why.
    let bwrap = (backend == Backend::Bubblewrap).then(Bwrap::ahead_of_plan).flatten();
    let mut plan = context.plan(backend, !gaps.contains_key(&Guarantee::GitGuard))?;
    if !asked && plan.broker {
        plan.notices.push("the landlock back end can't hold its rules without the broker, so that stays on".into());
    } else if !asked {
        plan.accepted.extend([Guarantee::FuturePaths, Guarantee::GitGuard]);
    }
    // A guest has cgroups of its own, and the sandbox around it has overlays.
    let (cgroups, process_rlimit) =
        if backend == Backend::Microvm { Default::default() } else { limits(&plan, &mut gaps) };
    let (in_use, all_caches) = caches::prepare(&plan).map(|claim| (claim.in_use, claim.all.into())).unzip();
    // A home that can't be written is so on purpose. One that could is full.
    let may_write = |folder: &Path| rustix::fs::access(folder, rustix::fs::Access::WRITE_OK).is_ok();
    if in_use.is_none()
        && plan.home.is_dir()
        && plan.cache_root.ancestors().find(|at| at.exists()).is_some_and(may_write)
    {
        let folder = plan.cache_root.display();
        plan.notices.push(format!(
            "nothing can be stored in {folder}, so changes to caches end with this run; make room there"
        ));
    }
    if !has_overlays(&plan) {
        if in_use.is_some() && plan.broker && backend != Backend::Microvm {
            plan.alias_caches_named_in(&context.request.argv);
        }
        plan.without_overlays();
    }
    let run_folder = shared_host
        .then(|| RunFolder::name(&mut plan, context))
        .transpose()
        .map_err(Error::io("make a temp folder"))?;
    if let Some(run) = run_folder.as_ref().filter(|_| in_use.is_none()) {
        plan.keep_caches_in(run.path());
        plan.use_shadows();
    } else {
        caches::make_scratch(&mut plan);
    }
    container::adapt(&mut plan);
    let streams = if context.shares_streams { standard_streams() } else { Vec::new() };
    // A pipe or a terminal has nothing to keep, and watching over times slows archivers.
    let is_file = |stream: &OwnedFd| {
        let kind = rustix::fs::fstat(stream).map(|stat| FileType::from_raw_mode(stat.st_mode));
        matches!(kind, Ok(FileType::RegularFile | FileType::BlockDevice))
    };
    plan.files_as_streams = backend != Backend::Microvm && (!context.shares_streams || streams.iter().any(is_file));
    let network = if shared_host {
        Network::Shared
    } else {
        Network::Own { traps_connect: kernel.listener || backend == Backend::Microvm }
    };
    let own = protocol::own_folder(run_folder.as_ref().map(|folder| folder.path()));
    let (egress, files) = Egress::prepare(&mut plan, context, network, &own)?;
    let mut setup = Setup {
        mediation: Mediation::new(&plan, kernel),
        plan,
        run_folder: run_folder.as_ref().map(|folder| folder.path().into()),
        terminal: streams
            .iter()
            .find_map(|stream| Some(rustix::termios::ttyname(stream, Vec::new()).ok()?.to_str().ok()?.into())),
        process_rlimit,
        gateway: egress.is_needed(),
        proxy: Some(crate::egress::OWN_PROXY),
        files,
        streams: streams.len(),
        cgroups: 0,
        generation: 0,
        temp_store: None,
        shares_ports: false,
    };

    inside::announce(&mut setup.plan, &own);
    super::settle_gaps(&mut setup.plan, gaps, context)?;
    let doors = cgroups.doors().map_err(Error::io("open the sandbox's cgroup"))?;
    setup.cgroups = doors.len();
    let held = (cgroups, run_folder, in_use);
    let given = launch::Given { network: None, bwrap };
    let mut resources = session::Resources { streams, doors, caches: all_caches, held, ports: None, given };
    let has_generations = context.hooks.takes_grants && BACKENDS.contains(&backend);
    let lineage = has_generations.then(|| lineage::Lineage::begin(&mut setup, &mut resources));
    session::open(
        setup,
        context,
        egress.into(),
        resources,
        lineage.transpose().map_err(Error::io("make a temp folder"))?,
    )
}

/// An overlay can't keep its changes on these: another overlay, NFS, eCryptfs, FUSE, 9p, and SMB in two kinds.
const WITHOUT_LAYERS: [u32; 7] = [0x794c_7630, 0x6969, 0xf15f, 0x6573_5546, 0x0102_1997, 0xff53_4d42, 0xfe53_4d42];

fn has_overlays(plan: &Plan) -> bool {
    let lacks_layers =
        || rustix::fs::statfs(&plan.cache_root).is_ok_and(|it| WITHOUT_LAYERS.contains(&(it.f_type as u32)));
    matches!(plan.backend, Backend::Namespaces | Backend::Microvm) && !lacks_layers()
}

pub fn missing_for(wall: Backend, plan: &Plan) -> Option<String> {
    match wall {
        Backend::Microvm => microvm::Parts::find(&plan.walls.microvm).err(),
        _ => container::engine(plan.walls.container.engine).err(),
    }
}

fn limits(plan: &Plan, gaps: &mut BTreeMap<Guarantee, String>) -> (Cgroups, Option<u32>) {
    let mut cgroups = Cgroups::default();
    let memory_holds = plan.memory.is_none_or(|bytes| cgroups.limit_memory(bytes));
    let rlimit = plan.processes.filter(|&count| !cgroups.limit_processes(count));
    // The kernel counts a user's processes for each user namespace, but never stops root.
    let rlimit_holds = plan.backend != Backend::Landlock && !rustix::process::getuid().is_root();
    if !memory_holds || rlimit.is_some() && !rlimit_holds {
        let which = if memory_holds { "process" } else { "memory" };
        let remedy = format!(
            "the {which} limit needs a cgroup that this user may divide; start sandpen with `systemd-run --user --scope`"
        );
        gaps.insert(Guarantee::Limits, remedy);
    }
    (cgroups, rlimit.filter(|_| rlimit_holds))
}

fn standard_streams() -> Vec<OwnedFd> {
    [rustix::stdio::stdin(), rustix::stdio::stdout(), rustix::stdio::stderr()]
        .into_iter()
        .flat_map(|fd| fd.try_clone_to_owned())
        .collect()
}

/// Reads what the launcher of the sandbox around this process has to say.
pub fn open_status(socket: &Path) -> io::Result<File> {
    Ok(OwnedFd::from(std::os::unix::net::UnixStream::connect(socket)?).into())
}
