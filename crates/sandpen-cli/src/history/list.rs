//! `sandpen history`.

use std::time::SystemTime;

use sandpen::history::Step;
use sandpen_policy::text::printable;

use super::{Whose, pager, words};
use crate::output::{say, show, show_json};

#[derive(clap::Args)]
pub struct List {
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Drop this workspace's steps for good, with the files that they keep
    #[arg(long, conflicts_with = "json")]
    clear: bool,
    /// With --clear: those of every workspace
    #[arg(long, requires = "clear")]
    all: bool,
    #[command(flatten)]
    whose: Whose,
}

impl List {
    pub fn run(self) -> anyhow::Result<u8> {
        self.whose.with(|history| {
            if self.clear {
                let running = history.clear(self.all)?;
                (running > 0).then(|| say(format!("{} still running, and kept", words::count(running as u64, "step"))));
                return Ok((running > 0).into());
            }
            let steps = history.steps()?;
            if self.json {
                return show_json(&serde_json::json!({ "version": 1, "steps": steps })).map(|()| 0);
            } else if steps.is_empty() {
                return show(format!("No steps are kept for {}.", printable(&history.workspace().to_string_lossy())))
                    .map(|()| 0);
            }
            let (mut checkpoints, width) = (history.checkpoints()?, steps[0].id.len());
            let mut text = String::new();
            for step in &steps {
                for (name, _) in
                    checkpoints.extract_if(.., |(_, after)| step.id.parse().is_ok_and(|id: u64| id <= *after))
                {
                    text += &format!("{:width$}  checkpoint {}\n", "", printable(&name));
                }
                text += &format!(
                    "{:>width$}  {:>10}  {}\n{:width$}  {:10}  {}\n",
                    step.id,
                    age(step),
                    words::command(step),
                    "",
                    "",
                    state(step)
                );
            }
            pager::show(text.as_bytes()).map(|()| 0)
        })
    }
}

fn age(step: &Step) -> String {
    let time = humantime::parse_rfc3339(&step.time).unwrap_or(SystemTime::UNIX_EPOCH);
    match time.elapsed().unwrap_or_default().as_secs() {
        seconds @ ..60 => format!("{seconds} s ago"),
        seconds @ ..3600 => format!("{} min ago", seconds / 60),
        seconds @ ..172_800 => format!("{} h ago", seconds / 3600),
        seconds => format!("{} days ago", seconds / 86_400),
    }
}

fn state(step: &Step) -> String {
    let marks = [(step.undone, "; undone"), (!step.complete, "; not all of it is kept")];
    let marks: String = marks.into_iter().filter_map(|(holds, mark)| holds.then_some(mark)).collect();
    if step.running {
        "still running".into()
    } else {
        words::counts([step.created, step.modified, step.deleted]) + &marks
    }
}
