//! Makes a bare kernel into the commands' machine: modules, the port, mounts, cgroups and the clock.

use std::ffi::CString;
use std::fs::{self, File};
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::fs::{CWD, FileType, Mode};
use rustix::mount::MountFlags;
use rustix::net::{AddressFamily, SocketType};
use rustix::process::{Resource, Rlimit};
use sandpen_confine::protocol::OWN_FOLDER;
use sandpen_confine::sys::net;
use sandpen_confine::{Doing, Step};
use sandpen_policy::Plan;
use sandpen_policy::files::children;

use crate::backend::linux::microvm::messages::{Boot, GuestMount, LIVE, MODULES_INSIDE, STEADY, Source};

const ROOT: &str = "/root";
const DEVICES: [(&str, u32, u32); 6] =
    [("null", 1, 3), ("zero", 1, 5), ("full", 1, 7), ("random", 1, 8), ("urandom", 1, 9), ("tty", 5, 0)];

fn mount(source: &str, at: impl AsRef<Path>, kind: &str, options: &str) -> Step {
    let at = at.as_ref();
    let _ = fs::create_dir_all(at);
    let mounted = CString::new(options)
        .map_err(io::Error::other)
        .and_then(|options| Ok(rustix::mount::mount(source, at, kind, MountFlags::NOSUID, &*options)?));
    mounted.doing(format_args!("mount {kind} at {}", at.display()))
}

fn below(top: &str, path: impl AsRef<Path>) -> PathBuf {
    Path::new(top).join(path.as_ref().strip_prefix("/").unwrap_or(path.as_ref()))
}

pub fn open_port() -> Step<File> {
    load_modules()?;
    mount("none", "/devices", "devtmpfs", "")?;
    // The launcher ends a guest in which it never appears.
    loop {
        let is_port = |path: &PathBuf| path.to_string_lossy().starts_with("/devices/vport");
        let port = children(Path::new("/devices")).into_iter().find(is_port);
        match port.and_then(|port| File::options().read(true).write(true).open(port).ok()) {
            Some(port) => return Ok(port),
            None => std::thread::sleep(Duration::from_millis(2)),
        }
    }
}

/// Which needs which differs among kernels, so those that fail get another turn.
fn load_modules() -> Step {
    const COMPRESSED: i32 = 4;
    let load = |module: &PathBuf| {
        let flags = if module.extension().is_some_and(|form| form == "ko") { 0 } else { COMPRESSED };
        let loaded = File::open(module).and_then(|file| Ok(rustix::system::finit_module(file, c"", flags)?));
        loaded.doing(format_args!("load the kernel's module {}", module.display()))
    };
    let mut waiting = children(Path::new(MODULES_INSIDE));
    waiting.sort();
    while let Some(first) = waiting.first().cloned() {
        let before = waiting.len();
        waiting.retain(|module| load(module).is_err());
        if waiting.len() == before {
            return load(&first);
        }
    }
    Ok(())
}

/// Returns the member_lists of the commands' cgroup.
pub fn furnish(boot: &Boot) -> Step<Vec<OwnedFd>> {
    let _ = rustix::time::clock_settime(rustix::time::ClockId::Realtime, boot.time.try_into().unwrap_or_default());
    let _ = rustix::system::sethostname(&boot.host_name);
    let (current, maximum) = boot.open_files;
    let _ = rustix::process::setrlimit(Resource::Nofile, Rlimit { current, maximum });
    rustix::net::socket(AddressFamily::INET, SocketType::DGRAM, None)
        .and_then(|socket| net::raise_loopback(&socket).and_then(|()| net::add_loopback_alias(&socket)))
        .doing("bring up the loopback")?;
    let member_lists = limit(&boot.setup.plan)?;
    rustix::process::umask(Mode::empty());
    build_root(boot)?;
    std::env::set_current_dir(ROOT).doing("enter the new root")?;
    rustix::mount::mount_move(".", "/").and_then(|()| rustix::process::chroot(".")).doing("switch to the new root")?;
    // Newer kernels keep writes to an open file for half a minute.
    for setting in ["dirty_expire_centisecs", "dirty_writeback_centisecs"] {
        let _ = fs::write(Path::new("/proc/sys/vm").join(setting), "25");
    }
    Ok(member_lists)
}

fn limit(plan: &Plan) -> Step<Vec<OwnedFd>> {
    let limits = [("memory", plan.memory), ("pids", plan.processes.map(u64::from))];
    if limits.iter().all(|(_, most)| most.is_none()) {
        return Ok(Vec::new());
    }
    mount("none", "/cgroup", "cgroup2", "")?;
    let apply = || {
        fs::create_dir("/cgroup/commands")?;
        for (controller, most) in limits.into_iter().filter_map(|(controller, most)| Some((controller, most?))) {
            fs::write("/cgroup/cgroup.subtree_control", format!("+{controller}"))?;
            fs::write(format!("/cgroup/commands/{controller}.max"), most.to_string())?;
        }
        File::options().write(true).open("/cgroup/commands/cgroup.procs")
    };
    Ok(vec![apply().doing("set the limits")?.into()])
}

fn build_root(boot: &Boot) -> Step {
    for (tag, cache) in [(STEADY, "loose"), (LIVE, "mmap")] {
        mount(
            tag,
            below("/", tag),
            "9p",
            &format!("trans=virtio,version=9p2000.L,msize=512000,access=any,cache={cache}"),
        )?;
    }
    fs::create_dir_all(ROOT)
        .and_then(|()| Ok(rustix::mount::mount_bind(below("/", STEADY), ROOT)?))
        .doing("mount the root")?;
    mount("none", below(ROOT, "/proc"), "proc", "")?;
    let _ = mount("none", below(ROOT, "/sys"), "sysfs", "");
    mount("none", below(ROOT, "/dev"), "tmpfs", "mode=755")?;
    mount("none", below(ROOT, "/dev/pts"), "devpts", "ptmxmode=666,mode=620")?;
    for (name, major, minor) in DEVICES {
        let (path, device) = (below(ROOT, "/dev").join(name), rustix::fs::makedev(major, minor));
        rustix::fs::mknodat(CWD, path, FileType::CharacterDevice, Mode::from_raw_mode(0o666), device)
            .doing("make a device")?;
    }
    mount("none", below(ROOT, OWN_FOLDER), "tmpfs", &format!("mode=755,uid={}", boot.user))?;
    let binary = boot.setup.plan.binary.as_ref().map(|_| GuestMount {
        path: Path::new(OWN_FOLDER).join("sandpen").into(),
        source: Source::Steady,
        is_folder: false,
    });
    let mut in_memory = vec![Path::new("/dev")];
    for GuestMount { path, source, is_folder } in boot.mounts.iter().chain(&binary) {
        let (path, place) = (Path::new(path), below(ROOT, path));
        if in_memory.iter().any(|folder| path.starts_with(folder)) && !place.exists() {
            let _ = fs::create_dir_all(if *is_folder { &place } else { place.parent().unwrap_or(&place) });
            let _ = (!is_folder).then(|| File::create(&place));
        }
        if *source == Source::Memory {
            in_memory.push(path);
            mount("none", &place, "tmpfs", "mode=1777")?;
        } else {
            let share = below("/", if *source == Source::Live { LIVE } else { STEADY });
            let from = share.join(path.strip_prefix("/").unwrap_or(path));
            rustix::mount::mount_bind(from, place).doing(format_args!("mount {}", path.display()))?;
        }
    }
    for link in boot.links.iter().filter(|link| in_memory.iter().any(|folder| link.path.starts_with(folder))) {
        let place = below(ROOT, &link.path);
        if place.symlink_metadata().is_err() {
            let _ = fs::create_dir_all(place.parent().unwrap_or(&place))
                .and_then(|()| std::os::unix::fs::symlink(&link.target, &place));
        }
    }
    Ok(())
}
