//! `sandpen doctor`.

mod desktop;
mod self_test;
mod trial;
mod warnings;

use std::collections::BTreeMap;

use sandpen::inside::Status;
use sandpen::{Backend, Builder, Guarantee, availability, caches};
use sandpen_policy::text::printable;
use sandpen_policy::{Error, Machine, Policy};
use serde::Serialize;

pub use self::self_test::dial;
use self::trial::Row;
use crate::options::Options;
use crate::output::{show, show_json};

#[derive(clap::Args)]
pub struct Doctor {
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Print the AppArmor profile that lets this binary make namespaces
    #[arg(long, conflicts_with = "json")]
    apparmor: bool,
    /// Try each guarantee and some everyday jobs in a throw-away folder, and print a table for a bug report
    #[arg(long, conflicts_with = "apparmor")]
    self_test: bool,
    #[command(flatten)]
    options: Options,
}

#[derive(Serialize)]
struct Findings {
    version: u32,
    /// What `run` would use.
    backend: Option<Backend>,
    backends: Vec<Row>,
    /// Each with what it lacks, if anything.
    not_tried: BTreeMap<Backend, Option<String>>,
    warnings: Vec<String>,
    notes: Vec<String>,
}

impl Doctor {
    pub fn run(self) -> anyhow::Result<u8> {
        if self.apparmor {
            return show(apparmor_profile()?).map(|()| 0);
        }
        let machine = Machine::current()?;
        let (elsewhere, refusal) = match Policy::load(&machine, &self.options.clone().request()) {
            // What the host enforces is the same in any folder.
            Err(wide @ (Error::WideWorkspace { .. } | Error::RootAsWorkspace)) if Status::read().is_none() => {
                (Some(Elsewhere::new()?), Some(format!("`sandpen run` refuses to start here: {wide}")))
            }
            _ => (None, None),
        };
        let options = match &elsewhere {
            Some(Elsewhere(folder)) => self.options.in_workspace(folder.path()),
            None => self.options,
        };
        let builder = Builder::from(options.clone().request());
        if self.self_test {
            return self_test::run(builder, self.json);
        }
        let plan = options.plan()?;
        // A container or a VM takes long to start, so it is tried only when it is named.
        let (named, others): (Vec<Backend>, _) =
            availability::only_by_name().iter().partition(|&&backend| backend == plan.backend);
        let backends: Vec<_> = availability::automatic()
            .iter()
            .chain(&named)
            .map(|&backend| trial::of(backend, builder.clone()))
            .collect();
        let not_tried = others.into_iter().map(|backend| (backend, availability::missing(backend, &plan))).collect();
        let backend = backends.iter().find(|row| row.name == plan.backend && row.works).map(|row| row.name);
        let warnings = refusal.into_iter().chain(warnings::about(&plan, &machine)).collect();
        let notes = desktop::notes(&backends, &machine);
        let findings = Findings { version: 1, backend, backends, not_tried, warnings, notes };
        if self.json { show_json(&findings) } else { show(findings.text()) }?;
        Ok(backend.is_none().into())
    }
}

impl Findings {
    fn text(&self) -> String {
        let row = |title: &str, cell: &dyn Fn(&Row) -> &str| {
            let cells: String = self.backends.iter().map(|row| format!("{:<12}", cell(row))).collect();
            format!("{title:<14}{}", cells.trim_end())
        };
        let yes = |holds: bool| if holds { "yes" } else { "no" };
        let mut lines = vec![row("", &|row| row.name.name()), row("starts", &|row| yes(row.works))];
        lines.extend(
            Guarantee::ALL
                .iter()
                .map(|name| row(name.name(), &|row| row.guarantees.get(name).map_or("-", |&holds| yes(holds)))),
        );
        lines.push(String::new());
        lines
            .push(self.backend.map_or("No back end can confine a command here.".into(), |name| {
                format!("`sandpen run` uses {name}.")
            }));
        for row in &self.backends {
            lines.extend(row.problem.clone());
            lines.extend(
                row.remedies.iter().map(|(guarantee, remedy)| format!("{} lacks {guarantee}: {remedy}", row.name)),
            );
        }
        lines.extend(self.notes.iter().cloned());
        lines.extend(self.not_tried.iter().map(|(backend, missing)| match missing {
            Some(missing) => format!("{backend}: {missing}"),
            None => format!("{backend}: installed; `sandpen doctor --backend {backend}` tries it"),
        }));
        lines.extend(self.warnings.iter().map(|warning| format!("Warning: {warning}")));
        lines.iter().map(|line| printable(line)).collect::<Vec<_>>().join("\n")
    }
}

/// An empty workspace, which leaves nothing behind.
struct Elsewhere(tempfile::TempDir);

impl Elsewhere {
    fn new() -> std::io::Result<Self> {
        tempfile::tempdir().or_else(|_| tempfile::tempdir_in("/var/tmp")).map(Self)
    }
}

impl Drop for Elsewhere {
    fn drop(&mut self) {
        let workspace = Some(sandpen_policy::resolve(self.0.path()).path);
        let own = caches::list().into_iter().flatten().filter(|caches| caches.workspace == workspace);
        own.for_each(|caches| _ = caches.remove());
    }
}

fn apparmor_profile() -> anyhow::Result<String> {
    let binary = std::env::current_exe()?;
    let plain = |path: &&str| path.chars().all(|c| c.is_ascii_alphanumeric() || "/._-+ ".contains(c));
    let path = binary
        .to_str()
        .filter(plain)
        .ok_or_else(|| anyhow::anyhow!("AppArmor would misread this binary's path; install it in /usr/local/bin"))?;
    Ok(include_str!("apparmor.profile").trim_end().replace("/usr/local/bin/sandpen", path))
}
