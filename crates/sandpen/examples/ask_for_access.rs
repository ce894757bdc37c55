//! The agent's loop: run a line, and if a write is denied, ask the person at the terminal for it and run the line again.
//!
//! `cargo run -p sandpen --example ask_for_access -- 'touch ~/Downloads/new'`

use sandpen::{Answer, Grant, Sandbox};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let line = std::env::args().nth(1).ok_or("give a shell line")?;
    let sandbox = Sandbox::builder().ask_on_terminal().build()?;
    let mut outcome = sandbox.shell(&line).output()?;
    for denial in outcome.denials.clone() {
        println!("{denial}");
        if let Some([flag, path]) = denial.fix.as_deref()
            && flag == "--write"
            && sandbox.request(Grant::Write(path.into()), "The line failed without it.")? != Answer::No
        {
            outcome = sandbox.shell(&line).output()?;
        }
    }
    println!("{}", outcome.status);
    Ok(())
}
