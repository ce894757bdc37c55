//! sandpen's own words.

use std::fmt::Display;
use std::io::{self, Write};

use sandpen_policy::text::printable;

/// One line on standard error, with anything in it that could steer a terminal escaped.
pub fn say(line: impl Display) {
    let _ = io::stderr().write_all(format!("sandpen: {}\n", printable(&line.to_string())).as_bytes());
}

/// An answer on standard output. A reader that has gone is no error.
pub fn show(text: impl Display) -> anyhow::Result<()> {
    match writeln!(io::stdout(), "{text}") {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

pub fn show_json(value: &impl serde::Serialize) -> anyhow::Result<()> {
    show(serde_json::to_string_pretty(value)?)
}
