//! What the generations of one sandbox share: temp folders, the network, the processes and the cgroups. See docs/approval.md.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::event::epoll;
use sandpen_confine::compile::mediation::Mediation;
use sandpen_confine::protocol::Setup;
use sandpen_confine::sys::join::Joins;
use sandpen_policy::Plan;
use sandpen_policy::files::children;
use sandpen_policy::signing::SIGNER_VARIABLE;

use super::fit::{Resources, has_overlays};
use super::launch::Given;
use super::placeholders::Placeholders;
use crate::backend::Session;
use crate::caches::{self, TempTree};

/// A temp store this young may not be locked yet.
const NEW: Duration = Duration::from_secs(5);

pub struct Generations {
    first: Setup,
    member_lists: Vec<OwnedFd>,
    ports: Option<OwnedFd>,
    history: Vec<OwnedFd>,
    _temp: Option<(TempTree, File)>,
}

impl Generations {
    /// Changes the first generation's setup so that others can follow it.
    pub fn begin(setup: &mut Setup, resources: &mut Resources) -> io::Result<Self> {
        let temp = setup.has_mounts().then(|| temp_store(&setup.plan)).transpose()?;
        setup.temp_store = temp.as_ref().map(|(store, _)| store.path().into());
        // Only Landlock keeps a process from reaching into one that it sees, and so from that one's rights.
        setup.mediation.shares_processes = setup.mediation.kernel.listener && setup.mediation.kernel.landlock > 0;
        setup.shares_ports = setup.mediation.guarded_network;
        let ports = setup.shares_ports.then(|| epoll::create(epoll::CreateFlags::CLOEXEC)).transpose()?;
        resources.ports = ports.as_ref().map(OwnedFd::try_clone).transpose()?;
        let history = copies(resources.history.as_ref().map_or(&[], |both| both))?;
        Ok(Self { first: setup.clone(), member_lists: copies(&resources.member_lists)?, ports, history, _temp: temp })
    }

    /// Fits the plan to the back end as the first one was.
    pub fn next(&self, number: usize, plan: &mut Plan, first: &dyn Session) -> io::Result<(Setup, Resources)> {
        let mut setup = Setup { generation: number, streams: 0, terminal: None, ..self.first.clone() };
        if !has_overlays(plan) {
            plan.without_overlays();
        }
        let placeholders = Placeholders::make(plan, setup.mediation.kernel.spare_fd);
        if let Some(socket) = self.first.plan.env.get(OsStr::new(SIGNER_VARIABLE)).filter(|_| plan.signer.is_some()) {
            plan.use_signer(socket.as_ref());
        }
        caches::make_scratch(plan);
        super::owners::show_again(plan, &self.first.plan);
        if let Some(run) = &setup.run_folder {
            plan.with_temp_at(&Path::new(run).join("tmp"));
            setup.files.clear();
        }
        (plan.env, plan.history) = (self.first.plan.env.clone(), self.first.plan.history);
        (plan.lasts, plan.files_as_streams) = (self.first.plan.lasts, self.first.plan.files_as_streams);
        plan.hide_dotenvs(self.first.plan.dotenvs.key);
        let Mediation { kernel, shares_processes, .. } = setup.mediation;
        setup.mediation = Mediation { shares_processes, ..Mediation::new(plan, kernel) };
        setup.plan = plan.clone().freeze();
        let (in_use, all_caches) = caches::prepare(plan).map(|claim| (claim.in_use, claim.all.into())).unzip();
        let network = (setup.has_mounts() && !plan.open_network).then(|| first.socket(false, true)).transpose()?;
        let resources = Resources {
            streams: Vec::new(),
            member_lists: copies(&self.member_lists)?,
            caches: all_caches,
            history: copies(&self.history)?.try_into().ok(),
            held: (Default::default(), None, in_use, placeholders, None),
            ports: self.ports.as_ref().map(OwnedFd::try_clone).transpose()?,
            given: Given { joins: Joins { network, processes: None }, bwrap: None },
        };
        Ok((setup, resources))
    }
}

fn copies(fds: &[OwnedFd]) -> io::Result<Vec<OwnedFd>> {
    fds.iter().map(OwnedFd::try_clone).collect()
}

/// It lies among the private caches, which no sandbox sees. The lock tells it from those of killed launchers.
fn temp_store(plan: &Plan) -> io::Result<(TempTree, File)> {
    let stores = plan.cache_root.join("temp");
    let is_old = |path: &PathBuf| {
        path.metadata().and_then(|store| store.modified()).is_ok_and(|made| made.elapsed().is_ok_and(|age| age > NEW))
    };
    for path in children(&stores).into_iter().filter(is_old) {
        if File::open(&path).is_ok_and(|store| store.try_lock().is_ok()) {
            let _ = sandpen_policy::files::remove_tree(&path);
        }
    }
    let _ = fs::create_dir(&stores);
    let store =
        TempTree::new_in(&stores).or_else(|_| TempTree::new_in(&sandpen_policy::resolve("/tmp".as_ref()).path))?;
    let held = File::open(store.path())?;
    held.lock()?;
    Ok((store, held))
}
