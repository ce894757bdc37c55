//! Asks the person at the launcher's terminal. Only a caller that has kept every command away from it may do so.

use std::fs::File;
use std::io::{self, IsTerminal, Read, Write};

use super::{Answer, Question};

const LONGEST_ANSWER: u64 = 100;

/// `None` if nobody is there. A program that captures our standard error, as an agent does, uses the terminal itself.
pub fn ask(question: &Question) -> Option<Answer> {
    let (keyboard, mut screen) = io::stderr().is_terminal().then(open).flatten()?;
    let lines: String = question.to_string().lines().map(|line| format!("sandpen: {line}\r\n")).collect();
    write!(screen, "{lines}sandpen: [o]nce, for this [s]andbox, [a]lways in this workspace, or [N]o? ").ok()?;
    let mut typed = Vec::new();
    let (mut keyboard, mut byte) = (keyboard.take(LONGEST_ANSWER), [0]);
    loop {
        match keyboard.read_exact(&mut byte) {
            Ok(()) if matches!(byte[0], b'\n' | b'\r') => break,
            Ok(()) => typed.push(byte[0].to_ascii_lowercase()),
            Err(_) => return Some(Answer::No),
        }
    }
    Some(match typed.trim_ascii() {
        b"o" | b"once" | b"y" | b"yes" => Answer::Once,
        b"s" | b"sandbox" => Answer::Sandbox,
        b"a" | b"always" => Answer::Always,
        _ => Answer::No,
    })
}

#[cfg(unix)]
fn open() -> Option<(File, File)> {
    use rustix::termios::{QueueSelector, tcflush, tcgetpgrp};
    let terminal = File::options().read(true).write(true).open("/dev/tty").ok()?;
    // A job in the background would be stopped for reading.
    (tcgetpgrp(&terminal).ok()? == rustix::process::getpgrp()).then_some(())?;
    // What came before the question is no answer to it: an earlier program can make a terminal type.
    tcflush(&terminal, QueueSelector::IFlush).ok()?;
    Some((terminal.try_clone().ok()?, terminal))
}

/// Without a way to drop what was typed before, nobody is asked.
#[cfg(not(unix))]
fn open() -> Option<(File, File)> {
    None
}
