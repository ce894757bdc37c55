//! Fits a plan to a back end on this kernel, and freezes it.

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::FileType;
use sandpen_confine::compile::mediation::Mediation;
use sandpen_confine::kernel::Kernel;
use sandpen_confine::protocol::{self, Recording, Setup};
use sandpen_policy::{Backend, Guarantee, Plan};

use super::bubblewrap::Bwrap;
use super::cgroup::Cgroups;
use super::gaps;
use super::launch::Given;
use super::placeholders::Placeholders;
use super::run_folder::RunFolder;
use super::signer::Signer;
use crate::backend::{self, Context, Unavailable};
use crate::egress::{Egress, Network};
use crate::{Error, caches, status};

pub struct Fitted {
    pub setup: Setup,
    pub egress: Egress,
    pub resources: Resources,
}

pub struct Resources {
    pub streams: Vec<OwnedFd>,
    pub member_lists: Vec<OwnedFd>,
    pub caches: Option<OwnedFd>,
    pub history: Option<[OwnedFd; 2]>,
    pub held: Held,
    pub ports: Option<OwnedFd>,
    pub given: Given,
}

/// What the launcher holds while the sandbox runs: its cgroups, its run folder, its claim on the caches, their
/// placeholders, and the signer.
pub type Held = (Cgroups, Option<RunFolder>, Option<std::fs::File>, Placeholders, Option<Signer>);

pub fn fit(backend: Backend, context: &Context) -> Result<Result<Fitted, Unavailable>, Error> {
    let kernel = Kernel::probe();
    let (asked, shared_host) = (context.wants_broker(), backend == Backend::Landlock);
    let mut gaps = match gaps::ruled_out(backend).and_then(|()| gaps::of(backend, &kernel, asked)) {
        Ok(gaps) => gaps,
        Err(unavailable) => return Ok(Err(unavailable)),
    };
    // It loads while the plan is made. If it fails to, a second try says why.
    let bwrap = (backend == Backend::Bubblewrap).then(Bwrap::ahead_of_plan).flatten();
    let has_broker = !gaps.contains_key(&Guarantee::GitGuard);
    let history = super::recording::prepare(context.machine, has_broker && context.wants_history());
    let mut plan = context.plan(backend, has_broker)?;
    plan.history.enabled &= has_broker && (history.recording != Recording::Off || context.only_looking);
    plan.notices.extend(history.notice);
    super::shared_folder::check(&plan.workspace)?;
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
            plan.alias_caches_named_in(context.argv);
        }
        plan.without_overlays();
    }
    let placeholders = Placeholders::make(&mut plan, kernel.spare_fd);
    let signer = Signer::start(&mut plan, context.machine).map_err(Error::io("start the signer"))?;
    let run_folder = shared_host
        .then(|| RunFolder::name(&mut plan, context))
        .transpose()
        .map_err(Error::io("make a temp folder"))?;
    if let Some(run) = run_folder.as_ref().filter(|_| in_use.is_none()) {
        plan.keep_caches_in(run.path());
        plan.use_link_caches();
    } else {
        caches::make_scratch(&mut plan);
    }
    super::variables::set(&mut plan, backend);
    if matches!(backend, Backend::Namespaces | Backend::Bubblewrap) && !rustix::process::geteuid().is_root() {
        super::owners::show_checked_files(&mut plan, context.machine);
    }
    #[cfg(feature = "container")]
    super::container::adapt(&mut plan);
    let streams = if context.shares_streams { standard_streams() } else { Vec::new() };
    // A pipe or a terminal has nothing to keep, and watching over times slows archivers.
    let is_file = |stream: &OwnedFd| {
        let kind = rustix::fs::fstat(stream).map(|stat| FileType::from_raw_mode(stat.st_mode));
        matches!(kind, Ok(FileType::RegularFile | FileType::BlockDevice))
    };
    plan.lasts = backend != Backend::Microvm && !context.shares_streams;
    plan.files_as_streams = backend != Backend::Microvm && (!context.shares_streams || streams.iter().any(is_file));
    let key = caches::dotenv_key(&plan).map_err(Error::io("make a key for stand-ins"))?;
    plan.hide_dotenvs(key);
    let network = if shared_host {
        Network::Shared
    } else {
        Network::Own { traps_connect: kernel.listener || backend == Backend::Microvm }
    };
    let own = protocol::own_folder(run_folder.as_ref().map(|folder| folder.path()));
    let (egress, files) = Egress::prepare(&mut plan, context, network, &own)?;
    status::announce(&mut plan, &own);
    backend::accept_gaps(&mut plan, gaps, context)?;
    let member_lists = cgroups.member_lists().map_err(Error::io("open the sandbox's cgroup"))?;
    let setup = Setup {
        mediation: Mediation::new(&plan, kernel),
        plan: plan.freeze(),
        run_folder: run_folder.as_ref().map(|folder| folder.path().into()),
        terminal: streams
            .iter()
            .find_map(|stream| Some(rustix::termios::ttyname(stream, Vec::new()).ok()?.to_str().ok()?.into())),
        process_rlimit,
        gateway: egress.is_needed(),
        proxy: Some(crate::egress::OWN_PROXY),
        files,
        streams: streams.len(),
        cgroups: member_lists.len(),
        generation: 0,
        temp_store: None,
        shares_ports: false,
        recording: history.recording,
    };
    let held = (cgroups, run_folder, in_use, placeholders, signer);
    let given = Given { bwrap, ..Given::default() };
    let resources =
        Resources { streams, member_lists, caches: all_caches, history: history.handles, held, ports: None, given };
    Ok(Ok(Fitted { setup, egress, resources }))
}

/// An overlay can't keep its changes on these: another overlay, NFS, eCryptfs, FUSE, 9p, and SMB in two kinds.
const WITHOUT_LAYERS: [u32; 7] = [0x794c_7630, 0x6969, 0xf15f, 0x6573_5546, 0x0102_1997, 0xff53_4d42, 0xfe53_4d42];

pub fn has_overlays(plan: &Plan) -> bool {
    let lacks_layers =
        || rustix::fs::statfs(&plan.cache_root).is_ok_and(|it| WITHOUT_LAYERS.contains(&(it.f_type as u32)));
    matches!(plan.backend, Backend::Namespaces | Backend::Microvm) && !lacks_layers()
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
