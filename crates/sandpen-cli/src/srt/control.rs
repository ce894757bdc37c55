//! `--control-fd`: each line is a whole config, whose domain lists replace those in force.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};

use anyhow::{bail, ensure};
use sandpen::HostLists;
use sandpen_policy::Machine;
use sandpen_policy::files::SIZE_LIMIT;
use sandpen_policy::hosts::Intranet;

use crate::foreign::from_json;
use crate::foreign::srt::Config;
use crate::output::say;

/// Reads on a thread of its own, until the channel or the process ends.
pub fn follow(channel: File, machine: Machine, lists: HostLists) {
    std::thread::spawn(move || {
        let mut channel = BufReader::new(channel);
        loop {
            let mut line = Vec::new();
            let read = (&mut channel).take(SIZE_LIMIT + 1).read_until(b'\n', &mut line);
            let is_cut = line.len() as u64 > SIZE_LIMIT && !line.ends_with(b"\n");
            match read.and_then(|count| if is_cut { channel.skip_until(b'\n') } else { Ok(count) }) {
                Ok(0) => return,
                Ok(_) if line.trim_ascii().is_empty() => {}
                Ok(_) => apply(&line, &machine, &lists).unwrap_or_else(|error| {
                    say(format!("a line on --control-fd is ignored, and the previous lists hold: {error:#}"));
                }),
                Err(cause) => {
                    return say(format!("--control-fd can't be read, so the lists now stay as they are: {cause}"));
                }
            }
        }
    });
}

fn apply(line: &[u8], machine: &Machine, lists: &HostLists) -> anyhow::Result<()> {
    ensure!(line.len() as u64 <= SIZE_LIMIT, "it is longer than the limit of 1 MiB");
    let config: Config = from_json(str::from_utf8(line)?.trim_start_matches('\u{feff}'))?;
    let translation = config.translate(machine)?;
    if let Some(gap) = translation.gaps.iter().find(|gap| gap.leaks) {
        bail!("{gap}");
    }
    let (allow, deny) = (translation.allowed_hosts(), translation.settings.network.deny);
    Ok(lists.replace(allow, deny, Intranet::but(&config.network.denied_resolved_addresses)?)?)
}
