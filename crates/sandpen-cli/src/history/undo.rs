//! `sandpen undo` and `sandpen redo`.

use std::cell::Cell;
use std::io::{self, IsTerminal};
use std::time::{Duration, Instant};

use sandpen::history::{self, History, Selection};

use super::{Which, Whose, diff, words};
use crate::output::{say, show};

#[derive(clap::Args)]
struct How {
    /// Go on although a path has changed since; `sandpen redo` brings the overwritten version back
    #[arg(long)]
    force: bool,
    /// Only list what would be done
    #[arg(long)]
    dry_run: bool,
}

#[derive(clap::Args)]
pub struct Undo {
    #[command(flatten)]
    which: Which,
    #[command(flatten)]
    how: How,
    #[command(flatten)]
    whose: Whose,
}

#[derive(clap::Args)]
pub struct Redo {
    #[command(flatten)]
    how: How,
    #[command(flatten)]
    whose: Whose,
}

impl Undo {
    pub fn run(self) -> anyhow::Result<u8> {
        let selection = self.which.selection()?;
        self.whose.with(|history| take_back(history, Some(&selection), self.how))
    }
}

impl Redo {
    pub fn run(self) -> anyhow::Result<u8> {
        self.whose.with(|history| take_back(history, None, self.how))
    }
}

fn take_back(history: &History, selection: Option<&Selection>, How { force, dry_run }: How) -> anyhow::Result<u8> {
    let (is_terminal, next, is_shown) =
        (io::stderr().is_terminal(), Cell::new(Instant::now() + Duration::from_millis(500)), Cell::new(false));
    let done = history.undo_with_progress(selection, history::Undo { force, dry_run }, |done, all| {
        if is_terminal && Instant::now() > next.get() {
            eprint!("\rrestoring: {done} of {all}");
            next.set(Instant::now() + Duration::from_millis(100));
            is_shown.set(true);
        }
    });
    is_shown.get().then(|| eprint!("\r\x1b[K"));
    let done = done?;
    if dry_run {
        show(diff::listing(&done.changes, history.workspace()) + &words::summary(&done, false))?;
    } else if done.step.is_some() {
        show(words::summary(&done, true))?;
    }
    words::troubles(&done, history.workspace(), "--force").iter().for_each(say);
    let would_be_whole = done.lost.is_empty() && (force || done.conflicts.is_empty());
    Ok((!if dry_run { would_be_whole } else { done.is_whole() }).into())
}
