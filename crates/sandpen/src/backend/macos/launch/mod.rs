//! Starts a sandbox on macOS.

mod caches;
mod command;
mod session;
mod user_folders;

use std::fs::{self, File};
use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::Arc;

use sandpen_policy::{Backend, TEMP};

use self::session::{Session, Setup};
use super::git::clerk;
use super::profile::{self, Run};
use super::{recording, tools};
use crate::Error;
use crate::backend::{Context, Running, Unavailable, accept_gaps, unmounted};
use crate::denials::Journal;
use crate::egress::{Egress, Network};

const SANDBOX_EXEC: &str = "/usr/bin/sandbox-exec";

pub fn start(backend: Backend, context: &Context) -> Result<Result<Running, Unavailable>, Error> {
    if !Path::new(SANDBOX_EXEC).exists() {
        return Ok(Err(Unavailable(format!("{SANDBOX_EXEC} is missing"))));
    }
    if super::sys::is_confined(std::process::id() as i32) {
        return Ok(Err(Unavailable("this process is in a sandbox already, and Seatbelt can't nest".into())));
    }
    let mut plan = context.plan(backend, false)?;
    let gaps = super::gaps(&mut plan, context.acceptance_is_locked());
    accept_gaps(&mut plan, gaps, context)?;
    let in_use = crate::caches::prepare(&plan).map(|claim| claim.in_use);
    plan.history.enabled = context.wants_history() && context.wants_broker() && in_use.is_some();
    recording::prepare(&mut plan, context.machine, super::sys::clone_file);
    let warm = caches::warm_folders(&plan);
    plan.without_overlays();
    crate::caches::make_scratch(&mut plan);
    let run = unmounted::run_folder(&mut plan, context).map_err(Error::io("make a temp folder"))?;
    let folder = run.path();
    tools::lead(&mut plan, &folder.join(TEMP));
    // An account without a login may have none. The system's answer is then TMPDIR.
    let user_folders = user_folders::make_private(&mut plan).ok();
    let (egress, files) = Egress::prepare(&mut plan, context, Network::Shared, folder)?;
    if egress.shared_proxy_port().is_some() || !plan.open_network && !plan.egress.published.is_empty() {
        tools::keep_to_ipv4(&mut plan);
    }
    clerk::appoint(&mut plan, folder).map_err(Error::io("make the stand-in for git"))?;
    let files = unmounted::finish_plan(&mut plan, folder, files);
    unmounted::furnish(&plan, &files, in_use.as_ref().filter(|_| !context.only_looking), || caches::fill(&plan, &warm))
        .map_err(Error::io("make the private folders"))?;
    let tag = format!("sandpen.{}", sandpen_egress::proxy_token()?);
    let profile = profile::of(&plan, &Run { folder, tag: &tag, gateway: egress.shared_proxy_port() })?;
    let file = folder.join("profile.sb");
    fs::write(&file, &profile.text).map_err(Error::io("write the profile"))?;
    let arguments = ["-f".into(), file.into()].into_iter().chain(profile.definitions()).collect();
    let journal = Arc::new(Journal::new(plan));
    let setup = Setup { arguments, tag, reads_log: !context.only_looking, run, user_folders, in_use };
    let session = Session::open(setup, journal.clone()).map_err(Error::io("start the sandbox's watchers"))?;
    Ok(Ok(Running { session: Box::new(session), journal, egress: egress.into() }))
}

/// Reads what the launcher of the sandbox around this process has to say.
pub fn open_status(socket: &Path) -> io::Result<File> {
    Ok(OwnedFd::from(std::os::unix::net::UnixStream::connect(socket)?).into())
}
