//! The same layout as arguments for the system's `bwrap`, for hosts that let only that program make namespaces.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Seek, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::Path;
use std::process::Command;

use super::init::{Doing, Step};
use super::layout::{Layout, Mount, View};
use super::paths::by_fd;
use super::protocol::{Failure, OWN_FOLDER, Setup};

/// bwrap's own limit.
const MOST_ARGUMENTS: usize = 9000;

pub fn find() -> Step<std::path::PathBuf> {
    let message = "there is no /usr/bin/bwrap that belongs to root; install the bubblewrap package";
    super::runtime::installed("bwrap").ok_or_else(|| Failure { message: message.into(), unavailable: true })
}

/// The command, and the descriptors that it must inherit.
pub fn command(setup: &Setup) -> Step<(Command, Vec<OwnedFd>)> {
    let program = find()?;
    let mut arguments = Arguments::default();
    arguments.describe(setup).doing("prepare bwrap's arguments")?;
    if arguments.words.len() > MOST_ARGUMENTS {
        let cause = format!(
            "the plan needs {} arguments, and it takes {MOST_ARGUMENTS}; grant fewer paths",
            arguments.words.len()
        );
        return Err(io::Error::other(cause)).doing("run bwrap");
    }
    let mut command = Command::new(program);
    command.args(arguments.words);
    Ok((command, arguments.fds))
}

#[derive(Default)]
struct Arguments {
    words: Vec<OsString>,
    fds: Vec<OwnedFd>,
}

impl Arguments {
    fn add(&mut self, option: &str, values: &[&dyn AsRef<OsStr>]) {
        self.words.extend(option.split(' ').map(Into::into).chain(values.iter().map(|value| value.as_ref().into())));
    }

    fn file(&mut self, permissions: &str, content: &[u8], mount: &Mount) -> io::Result<()> {
        let mut file = File::from(rustix::fs::memfd_create("file", rustix::fs::MemfdFlags::CLOEXEC)?);
        file.write_all(content)?;
        file.rewind()?;
        // An empty folder is ours, and is made read-only at the end.
        let how = if mount.over == View::Empty { "--file" } else { "--ro-bind-data" };
        self.add(&format!("--perms {permissions} {how} {}", file.as_raw_fd()), &[&mount.path]);
        self.fds.push(file.into());
        Ok(())
    }

    fn describe(&mut self, setup: &Setup) -> io::Result<()> {
        let plan = &setup.plan;
        let layout = Layout::of(plan, &setup.mediation);
        self.add("--unshare-user --unshare-pid --unshare-ipc --as-pid-1 --cap-drop ALL --dev /dev", &[]);
        if setup.generation > 0 {
            // It starts in the first generation's network, where bwrap made this user root.
            let (user, group) = (rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw());
            self.add(&format!("--uid {user} --gid {group}"), &[]);
        } else if !plan.open_network {
            self.add("--unshare-net", &[]);
        }
        let mut sealed = vec![Path::new("/dev"), Path::new("/")];
        // For any other user, Landlock does it sooner.
        if rustix::process::geteuid().is_root() || !setup.mediation.files {
            sealed.insert(0, Path::new("/proc"));
        }
        // bwrap reads the whole mount table for each mount, so those that bring many lines come last.
        let mut mounts: Vec<_> = layout.mounts.iter().collect();
        mounts.sort_by_key(|mount| mount.path.starts_with("/sys"));
        for mount in mounts {
            let path = &mount.path;
            match mount.view {
                View::ReadOnly | View::Cache => self.add("--ro-bind", &[path, path]),
                View::Writable => self.add("--bind", &[path, path]),
                View::Device if plan.rules.around(path).any(|rule| rule.reason == sandpen_policy::Reason::Asked) => {
                    self.add("--dev-bind", &[path, path]);
                }
                // `--dev` has made these.
                View::Device | View::Terminals => {}
                View::Temp | View::Private => {
                    match (mount.view == View::Temp).then(|| setup.shared_temp(path)).flatten() {
                        Some(folder) => self.add("--bind", &[&folder, path]),
                        None => self.add("--perms 1777 --tmpfs", &[path]),
                    }
                }
                View::Processes => self.add("--proc", &[path]),
                View::StandIn(index) => self.file("0644", &plan.stand_ins[index].content, mount)?,
                View::Empty if mount.is_folder => {
                    self.add("--tmpfs", &[path]);
                    sealed.insert(0, path);
                }
                View::Empty => self.file("0000", b"", mount)?,
            }
        }
        let mut linked = std::collections::HashSet::new();
        for link in layout.links.iter().filter(|link| !link.path.starts_with("/dev") && linked.insert(&link.path)) {
            let around = plan.rules.around(&link.path).next();
            // The first generation made it, and a command may have changed the way there.
            if setup.generation > 0 && around.is_some_and(|rule| rule.effect == sandpen_policy::Effect::Temp) {
                continue;
            }
            self.add("--symlink", &[&link.target, &link.path]);
        }
        if plan.home.is_dir()
            || !plan.home.parent().is_some_and(|folder| super::mediation::shows_host(&plan.rules, folder))
        {
            self.add("--dir", &[&plan.home]);
        }
        self.add("--tmpfs", &[&OWN_FOLDER]);
        if let Some(binary) = &plan.binary {
            self.add("--ro-bind", &[binary, &Path::new(OWN_FOLDER).join("sandpen")]);
        }
        if let Some(terminal) = &setup.terminal {
            self.add("--dev-bind", &[terminal, &"/dev/console"]);
        }
        sealed.iter().for_each(|path| self.add("--remount-ro", &[path]));
        let this_program = OwnedFd::from(File::open("/proc/self/exe")?);
        self.add("--", &[&by_fd(&this_program)]);
        self.fds.push(this_program);
        Ok(())
    }
}
