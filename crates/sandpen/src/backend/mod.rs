//! The back ends, and the choice among them.

#[cfg(unix)]
mod caught;
mod context;
#[cfg(unix)]
pub mod history_store;
#[cfg(target_os = "linux")]
pub mod linux;
pub mod macos;
mod running;
mod session;
mod unmounted;
pub mod windows;

use std::collections::BTreeMap;

use sandpen_policy::{Backend, Guarantee, Plan};

pub use self::context::Context;
#[cfg(target_os = "linux")]
pub use self::linux as platform;
#[cfg(target_os = "macos")]
pub use self::macos as platform;
pub use self::running::Running;
use self::session::takes_no_paths;
pub use self::session::{Guise, Job, Joined, Process, Session};
#[cfg(windows)]
pub use self::windows as platform;
use crate::{Error, ErrorKind};

/// The back ends that are used only when named.
pub const ONLY_BY_NAME: &[Backend] =
    if cfg!(target_os = "linux") { &[Backend::Container, Backend::Microvm] } else { &[] };

/// What one of those lacks on this host, with the remedy. Nothing is started.
pub fn missing_for(backend: Backend, plan: &Plan) -> Option<String> {
    #[cfg(target_os = "linux")]
    return linux::missing_for(backend, plan);
    #[cfg(not(target_os = "linux"))]
    Some(format!("{backend} needs Linux, and this is {}", plan.backend))
}

/// The name of the container's engine, if sandpen's tests have never run on it.
pub fn untested_engine(plan: &Plan) -> Option<&'static str> {
    #[cfg(all(target_os = "linux", feature = "container"))]
    let is_docker = linux::container::is_docker(plan);
    #[cfg(not(all(target_os = "linux", feature = "container")))]
    let is_docker = false;
    (plan.backend == Backend::Container && is_docker).then_some("Docker")
}

/// Why this host doesn't allow a back end.
pub struct Unavailable(pub String);

/// Starts the back end that the policy names, or the strongest that works here.
pub fn start(context: &Context) -> Result<Running, Error> {
    let asked = context.wanted_backend();
    let mut reasons = Vec::new();
    let candidates = platform::BACKENDS.iter().filter(|&&backend| asked == Backend::Auto || asked == backend);
    for &backend in candidates.chain(ONLY_BY_NAME.iter().filter(|&&backend| asked == backend)) {
        match platform::start(backend, context)? {
            Ok(running) => return Ok(running),
            Err(Unavailable(reason)) => reasons.push(format!("{backend}: {reason}")),
        }
    }
    if reasons.is_empty() {
        reasons.push(format!("{asked}: not a back end of this system"));
    }
    let lead = if context.only_looking { "" } else { "nothing was run, since no back end can confine it here: " };
    Err(Error::confinement(format!("{lead}{}", reasons.join(". "))))
}

/// The policy in the back end's own terms, on any system.
pub fn native(context: &Context) -> Result<String, Error> {
    let asked = context.wanted_backend();
    let backend = if asked == Backend::Auto { platform::BACKENDS[0] } else { asked };
    match backend {
        Backend::Seatbelt => macos::native(context),
        Backend::Windows => windows::native(context),
        _ => {
            let problem =
                format!("the {backend} back end has no native form; add --backend seatbelt or --backend windows");
            Err(Error::new(ErrorKind::Policy, problem))
        }
    }
}

/// Notes the guarantees that a back end lacks, each with its remedy, and refuses unless the policy accepts them.
pub fn accept_gaps(plan: &mut Plan, mut gaps: BTreeMap<Guarantee, String>, context: &Context) -> Result<(), Error> {
    gaps.extend(context.disproved.clone());
    // A back end may put up with a narrow gap of its own, but only the user with a failed probe.
    plan.accepted.retain(|&guarantee| !context.disproved.contains_key(&guarantee) || context.accepts(guarantee));
    plan.unenforced.extend(gaps.keys());
    let refused: Vec<_> = gaps.iter().filter(|(guarantee, _)| !plan.accepted.contains(guarantee)).collect();
    if refused.is_empty() || context.only_looking {
        plan.remedies = gaps;
        return Ok(());
    }
    let reasons: Vec<_> = refused.iter().map(|(guarantee, remedy)| format!("{guarantee} ({remedy})")).collect();
    let flags: String = refused.iter().map(|(guarantee, _)| format!(" --accept-unenforced {guarantee}")).collect();
    let message = format!(
        "the {} back end can't enforce {} here; to go on without, add{flags}",
        plan.backend,
        reasons.join(", ")
    );
    Err(Error::new(ErrorKind::Unenforced, message))
}

/// So that nobody is asked for what can't be given.
pub fn check_takes_paths(plan: &Plan) -> Result<(), Error> {
    let widens = cfg!(target_os = "linux") && platform::BACKENDS.contains(&plan.backend);
    if widens { Ok(()) } else { Err(takes_no_paths(plan)) }
}
