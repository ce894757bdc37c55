//! The `windows` back end. Only `launch`, `clean_up` and `sys` are for Windows alone. See docs/windows.md.

#[cfg(any(windows, test))]
mod acl;
#[cfg(windows)]
mod clean_up;
#[cfg(any(windows, test))]
mod command_line;
mod entries;
#[cfg(windows)]
mod launch;
#[cfg(any(windows, test))]
mod ledger;
mod sid;
#[cfg(windows)]
mod sys;
#[cfg(test)]
mod tests;
#[cfg(any(windows, test))]
mod tools;

use std::collections::BTreeMap;

use sandpen_policy::{Backend, Effect, Guarantee, Plan};

#[cfg(windows)]
pub use self::clean_up::take_back;
#[cfg(windows)]
pub use self::launch::{open_status, start};
#[cfg(windows)]
pub use self::sys::{process::bytes_waiting, release};
use super::Context;
use crate::Error;

/// This system has one.
#[cfg(windows)]
pub const BACKENDS: &[Backend] = &[Backend::Windows];

/// The entries that this policy would put on the user's files, and the guarantees that it would lack.
pub fn native(context: &Context) -> Result<String, Error> {
    let mut plan = context.plan(Backend::Windows, false)?;
    plan.without_overlays();
    let entries = entries::of(&plan.rules, &plan.home)?.into_iter().filter(|entry| !entry.is_private);
    let lacks = gaps(&plan).into_iter().map(|(guarantee, reason)| format!("lacks {guarantee}: {reason}\n"));
    Ok(entries.map(|entry| format!("{entry}\n")).chain(lacks).collect())
}

/// Said at each start, however long ago the gaps were accepted.
#[cfg(any(windows, test))]
fn warning(plan: &Plan) -> String {
    let network = if plan.open_network { "" } else { ", and reach any host" };
    format!(
        "on Windows only writes are confined: a command can read all your files, credentials too{network}; for every \
         guarantee use WSL2, to which `sandpen doctor` leads"
    )
}

pub(super) fn gaps(plan: &Plan) -> BTreeMap<Guarantee, String> {
    let writes = plan.rules.literal().any(|rule| rule.effect == Effect::Write);
    let gaps = [
        (Guarantee::PrivateHome, "the token does not confine reading", true),
        (Guarantee::HiddenFiles, "hidden files can be read", true),
        (Guarantee::FuturePaths, "only what exists at start is protected", writes),
        (Guarantee::GitGuard, "only the workspace's own hooks and config are protected", writes),
        (Guarantee::Network, "only programs that heed the proxy variables are filtered", !plan.open_network),
        (Guarantee::HostSockets, "the host's sockets and some named pipes can be reached", true),
        (Guarantee::Processes, "the user's other programs can be seen and ended", true),
    ];
    gaps.into_iter().filter(|(.., lacks)| *lacks).map(|(guarantee, reason, _)| (guarantee, reason.into())).collect()
}
