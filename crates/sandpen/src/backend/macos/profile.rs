//! A plan as a Seatbelt profile.

use std::path::Path;

use sandpen_policy::Plan;

use super::sbpl::Action::{Allow, Deny};
use super::sbpl::Profile;
use super::{files, network};
use crate::Error;

/// Parameters that each command gets: its name in the sweep, its terminal, and the files behind its streams.
pub const COMMAND: &str = "COMMAND";
pub const TERMINAL: &str = "TERMINAL";
pub const STREAMS: [&str; 3] = ["STDIN", "STDOUT", "STDERR"];

const TIOCSTI: u32 = 0x8001_7472;

/// What each sandbox chooses anew.
pub struct Run<'a> {
    pub folder: &'a Path,
    /// Marks the sandbox's processes, and its lines in the system log.
    pub tag: &'a str,
    /// The port of the gateway's proxy.
    pub gateway: Option<u16>,
}

pub fn of(plan: &Plan, run: &Run) -> Result<Profile, Error> {
    let mut profile = Profile::new(run.tag);
    profile.text += include_str!("base.sb");
    profile
        .heading("No such services exist: the launcher knows the sandbox's processes by their right to look them up.");
    let marks = [format!("(global-name \"{}\")", run.tag), format!("(global-name (param \"{COMMAND}\"))")];
    profile.rule(Allow, "mach-lookup", &marks);
    files::write(&mut profile, plan)?;
    terminals(&mut profile);
    network::write(&mut profile, plan, run.folder, run.gateway)?;
    Ok(profile)
}

fn terminals(profile: &mut Profile) {
    profile.heading("The command's streams, and the terminals that it makes itself. It can't type into one.");
    profile.text += "(allow pseudo-tty)\n";
    let terminals = [
        format!("(literal (param \"{TERMINAL}\"))"),
        r#"(require-all (regex #"^/dev/ttys[0-9]+$") (extension "com.apple.sandbox.pty"))"#.into(),
    ];
    profile.rule(Allow, "file-read* file-write* file-ioctl", &terminals);
    profile.rule(Allow, "file-read-metadata", &STREAMS.map(|name| format!("(literal (param \"{name}\"))")));
    profile.rule(Deny, "file-ioctl", &[format!("(ioctl-command {TIOCSTI})")]);
}
