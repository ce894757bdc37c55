//! `sandpen cache`.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Context;
use sandpen::caches::{self, Stored};
use sandpen_policy::files::name_for;
use sandpen_policy::pattern::wildcard;
use sandpen_policy::text::{printable, size};
use sandpen_policy::units::Timeout;
use sandpen_policy::{Machine, Request};

use crate::output::{say, show, show_json};

#[derive(clap::Args)]
pub struct Cache {
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List each workspace's private caches, with their size (the default)
    List {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Print where the host has the files of this name that this workspace's commands left, the newest first
    Find {
        /// A name, in which * stands for any text, or the path that a command gave
        name: PathBuf,
        #[arg(long, value_name = "DIR")]
        workspace: Option<PathBuf>,
    },
    /// Remove those whose workspace is gone, or that have not been used for long
    Prune {
        #[arg(long, value_name = "TIME", default_value = "30d")]
        older_than: Timeout,
    },
    /// Remove this workspace's
    Clear {
        /// Remove every workspace's
        #[arg(long, conflicts_with = "workspace")]
        all: bool,
        #[arg(long, value_name = "DIR")]
        workspace: Option<PathBuf>,
    },
}

fn idle(caches: &Stored) -> Duration {
    caches.used.and_then(|used| used.elapsed().ok()).unwrap_or_default()
}

fn owner(caches: &Stored) -> String {
    let unknown = || format!("an unknown workspace, in {}", caches.folder.display());
    caches.workspace.as_ref().map_or_else(unknown, |workspace| workspace.display().to_string())
}

impl Cache {
    pub fn run(self) -> anyhow::Result<u8> {
        let machine = Machine::current()?;
        let mut stored = caches::list()?;
        let named = |workspace| sandpen_policy::workspace(&machine, &Request { workspace, ..Request::default() });
        let here = named(None)?;
        for caches in stored.iter_mut().filter(|caches| caches.folder.ends_with(name_for(&here))) {
            caches.workspace.get_or_insert_with(|| here.clone());
        }
        match self.action.unwrap_or(Action::List { json: false }) {
            Action::List { json } => return list(&stored, json).map(|()| 0),
            Action::Find { name, workspace } => {
                let folder = name_for(&named(workspace)?);
                return find(stored.iter().find(|caches| caches.folder.ends_with(&folder)), &name);
            }
            Action::Prune { older_than } => {
                let is_gone = |caches: &Stored| caches.workspace.as_ref().is_some_and(|workspace| !workspace.exists());
                stored.retain(|caches| is_gone(caches) || idle(caches) > older_than.0)
            }
            Action::Clear { all: true, .. } => {}
            Action::Clear { workspace, .. } => {
                let name = name_for(&named(workspace)?);
                stored.retain(|caches| caches.folder.ends_with(&name));
            }
        }
        for caches in stored {
            let removed = caches.remove().with_context(|| format!("cannot remove {}", caches.folder.display()))?;
            let workspace = owner(&caches);
            say(if removed {
                format!("removed the caches of {workspace}")
            } else {
                format!("kept the caches of {workspace}: a sandbox is using them")
            });
        }
        Ok(0)
    }
}

fn find(caches: Option<&Stored>, named: &Path) -> anyhow::Result<u8> {
    let name = |path: &Path| path.file_name().unwrap_or_default().as_encoded_bytes().to_vec();
    let files = caches.into_iter().flat_map(Stored::files);
    let mut found: Vec<_> = files.filter(|(path, _)| wildcard(&name(named), &name(path), false)).collect();
    found.sort_by_key(|(_, entry)| std::cmp::Reverse(entry.modified().ok()));
    found.iter().try_for_each(|(path, _)| show(printable(&path.to_string_lossy())))?;
    if found.is_empty() {
        say(format!("this workspace's private caches have no file named {}", named.display()));
    }
    Ok(found.is_empty().into())
}

fn list(stored: &[Stored], json: bool) -> anyhow::Result<()> {
    if json {
        let entry = |caches: &Stored| {
            serde_json::json!({
                "workspace": caches.workspace.as_ref().map(|workspace| workspace.to_string_lossy()),
                "folder": caches.folder.to_string_lossy(),
                "bytes": caches.size(),
                "idle_seconds": idle(caches).as_secs(),
            })
        };
        return show_json(&serde_json::json!({ "version": 1, "caches": stored.iter().map(entry).collect::<Vec<_>>() }));
    }
    stored.iter().try_for_each(|caches| {
        let (size, days) = (size(caches.size()), idle(caches).as_secs() / 86_400);
        show(format_args!("{size:>10}  idle {days:>3} days  {}", printable(&owner(caches))))
    })
}
