//! `sandpen diff`.

use std::io::{self, IsTerminal};
use std::path::Path;

use sandpen::history::{Change, ChangeKind};
use sandpen_policy::text::printable;

use super::{Which, Whose, pager, words};
use crate::output::{say, show_json};

#[derive(clap::Args)]
pub struct Diff {
    #[command(flatten)]
    which: Which,
    /// List the changed paths, without their content
    #[arg(long)]
    stat: bool,
    /// The same as JSON
    #[arg(long, conflicts_with = "stat")]
    json: bool,
    #[command(flatten)]
    whose: Whose,
}

impl Diff {
    pub fn run(self) -> anyhow::Result<u8> {
        let selection = self.which.selection()?;
        self.whose.with(|history| {
            if self.json {
                show_json(&serde_json::json!({ "version": 1, "changes": history.changes(&selection)? }))?;
            } else if self.stat {
                let changes = history.changes(&selection)?;
                pager::show(
                    (listing(&changes, history.workspace()) + &words::counts(words::tally(&changes)) + "\n").as_bytes(),
                )?;
            } else {
                let patch = history.patch(&selection)?;
                pager::show(&if io::stdout().is_terminal() { for_terminal(&patch.text).into() } else { patch.text })?;
                patch.notices.iter().for_each(say);
            }
            Ok(0)
        })
    }
}

/// A line for each change, but one for all those in a folder that git or a build keeps.
pub fn listing(changes: &[Change], workspace: &Path) -> String {
    let line = |alike: &[Change]| match (alike[0].summed_up_in(workspace), alike[0].kind) {
        (Some(top), _) if alike.len() > 1 => {
            format!("{:8}  {}/: {}\n", "", words::path(top, workspace), words::counts(words::tally(alike)))
        }
        (_, kind) => {
            let kind = match kind {
                ChangeKind::Created => "created",
                ChangeKind::Modified => "modified",
                ChangeKind::Deleted => "deleted",
            };
            format!("{kind:8}  {}\n", words::path(&alike[0].path, workspace))
        }
    };
    changes
        .chunk_by(|a, b| a.summed_up_in(workspace).is_some() && a.summed_up_in(workspace) == b.summed_up_in(workspace))
        .map(line)
        .collect()
}

/// Coloured, and with nothing of a file's own that could steer the terminal.
fn for_terminal(patch: &[u8]) -> String {
    let has_colour = std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
        && std::env::var_os("TERM").is_some_and(|name| name != "dumb");
    let mut is_in_hunk = false;
    let show = |line: &str| {
        is_in_hunk = line.starts_with("@@") || is_in_hunk && !line.starts_with("diff ");
        let colour = match line.bytes().next() {
            _ if !is_in_hunk => "1",
            Some(b'@') => "36",
            Some(b'+') => "32",
            Some(b'-') => "31",
            _ => "0",
        };
        let text = line.split('\t').map(printable).collect::<Vec<_>>().join("\t");
        if has_colour { format!("\x1b[{colour}m{text}\x1b[0m\n") } else { text + "\n" }
    };
    String::from_utf8_lossy(patch).split_terminator('\n').map(show).collect()
}
