//! `sandpen doctor`.

mod desktop;
mod probe;
mod trial;
mod warnings;

use std::collections::BTreeMap;
use std::path::PathBuf;

use sandpen::inside::Status;
use sandpen::{Backend, Guarantee, availability};
use sandpen_policy::text::printable;
use sandpen_policy::{Error, Machine, Policy};
use serde::Serialize;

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
    /// Make the attempts, as the confined side of a trial
    #[arg(long, hide = true)]
    probe: Option<PathBuf>,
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

#[derive(Serialize)]
struct Row {
    name: Backend,
    works: bool,
    /// Why it does not start, with the remedy.
    problem: Option<String>,
    guarantees: BTreeMap<Guarantee, bool>,
    remedies: BTreeMap<Guarantee, String>,
}

impl Doctor {
    pub fn run(self) -> anyhow::Result<u8> {
        if let Some(stage) = self.probe {
            return show_json(&probe::attempt_all(&stage)).map(|()| 0);
        }
        if self.apparmor {
            return show(apparmor_profile()?).map(|()| 0);
        }
        let asked = self.options.clone().request();
        let machine = Machine::current()?;
        let (plan, refusal) = match Policy::load(&machine, &asked) {
            // What the host enforces is the same in any folder.
            Err(wide @ (Error::WideWorkspace { .. } | Error::RootAsWorkspace)) if Status::read().is_none() => {
                let stage = trial::temp_folder()?;
                let plan = self.options.in_workspace(stage.path()).plan();
                trial::remove_caches_of(stage.path())?;
                (plan?, Some(format!("`sandpen run` refuses to start here: {wide}")))
            }
            _ => (self.options.plan()?, None),
        };
        // A container or a VM takes long to start, so it is tried only when it is named.
        let (named, others): (Vec<Backend>, _) =
            availability::only_by_name().iter().partition(|&&backend| backend == plan.backend);
        let backends: Vec<_> =
            availability::automatic().iter().chain(&named).map(|&backend| trial::of(backend, &asked)).collect();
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

fn apparmor_profile() -> anyhow::Result<String> {
    let binary = std::env::current_exe()?;
    let plain = |path: &&str| path.chars().all(|c| c.is_ascii_alphanumeric() || "/._-+ ".contains(c));
    let path = binary
        .to_str()
        .filter(plain)
        .ok_or_else(|| anyhow::anyhow!("AppArmor would misread this binary's path; install it in /usr/local/bin"))?;
    Ok(include_str!("apparmor.profile").trim_end().replace("/usr/local/bin/sandpen", path))
}
