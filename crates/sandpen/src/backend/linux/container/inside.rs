//! The container's first process, until it becomes the ordinary init.

use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;

use sandpen_confine::channel::Channel;
use sandpen_confine::compile::mediation::Mediation;
use sandpen_confine::kernel::Kernel;
use sandpen_confine::protocol::{Event, Handles, LAUNCHER_SOCKET, OWN_FOLDER, Setup};
use sandpen_confine::sys::process::SingleThreaded;
use sandpen_confine::{Failure, init};
use sandpen_policy::files::children;
use sandpen_policy::{Effect, Found, Frozen, Plan, Reason, Rule};

/// Returns only if the launcher is gone or the container is unfit.
pub fn run() -> Option<()> {
    let launcher = Channel::from(OwnedFd::from(UnixStream::connect(Path::new(OWN_FOLDER).join(LAUNCHER_SOCKET)).ok()?));
    let terminals = File::open("/dev/pts").ok()?;
    launcher.send(&std::env::vars_os().collect::<Vec<_>>(), &[terminals.as_fd()]).ok()?;
    let ((mut setup, umask), fds) = launcher.receive::<(Setup, u32)>().ok()?;
    let handles = Handles::from_list(fds, &setup)?;
    // The engine's seccomp profile may take away some of what the launcher found.
    let (outside, here) = (setup.mediation.kernel, Kernel::probe());
    let kernel =
        Kernel { landlock: here.landlock.min(outside.landlock), listener: here.listener && outside.listener, ..here };
    if outside.listener && !here.listener || setup.plan.broker && kernel.broker_obstacle().is_some() {
        let message = "the engine's seccomp profile forbids Landlock or a seccomp listener; upgrade the engine".into();
        return handles.events.send(&Event::Failed(Failure { message, unavailable: true }), &[]).ok();
    }
    setup.mediation = Mediation::new(&setup.plan, kernel);
    if setup.plan.isolation.container.image.is_some() {
        setup.plan = with_image(setup.plan.into_draft());
    }
    rustix::process::umask(rustix::fs::Mode::from_raw_mode(umask));
    init::run(&setup, handles, None, SingleThreaded::check()?)
}

/// The image's folders take the place of the host's system folders in the rules.
fn with_image(mut plan: Plan) -> Frozen {
    let rules = &mut plan.rules;
    for top in children(Path::new("/")).into_iter().filter(|top| !top.is_symlink() && top != Path::new("/dev")) {
        if rules.around(&top).next().is_none() {
            let found = if top.is_dir() { Found::Folder } else { Found::File };
            rules.add(Rule::built_in(top, found, Effect::Read, Reason::System));
        }
    }
    plan.freeze()
}
