//! Long output, a screen at a time.

use std::io::{self, IsTerminal, Write};
use std::process::{Child, Command, Stdio};

/// The user's PATH may lead into the project, where a command can have left a program of any name.
const SYSTEM_PATH: &str = "/usr/local/bin:/usr/bin:/bin:/run/current-system/sw/bin";

fn start() -> Option<Child> {
    let named = std::env::var("PAGER").unwrap_or_else(|_| "less".into());
    let line = format!("if command -v \"$0\" >/dev/null; then exec {named}; else exec cat; fi");
    let mut pager = Command::new("/bin/sh");
    pager.args(["-c", &line, named.split_whitespace().next()?]).env("PATH", SYSTEM_PATH).current_dir("/");
    // It shows colours, and stays out of the way if all fits on one screen.
    pager.env("LESS", format!("{} -FRX", std::env::var("LESS").unwrap_or_default())).stdin(Stdio::piped()).spawn().ok()
}

/// A reader that has gone is no error.
pub fn show(bytes: &[u8]) -> anyhow::Result<()> {
    let written = match (io::stdout().is_terminal() && !bytes.is_empty()).then(start).flatten() {
        Some(mut pager) => {
            let written = pager.stdin.take().map_or(Ok(()), |mut input| input.write_all(bytes));
            pager.wait().and(written)
        }
        None => io::stdout().write_all(bytes).and_then(|()| io::stdout().flush()),
    };
    match written {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}
