//! `sandpen ps`.

#[derive(clap::Args)]
pub struct Ps {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Ps {
    pub fn run(self) -> anyhow::Result<u8> {
        super::check()?;
        #[cfg(target_os = "linux")]
        show_all(&sandpen::named::list()?, self.json)?;
        Ok(0)
    }
}

#[cfg(target_os = "linux")]
fn show_all(all: &[sandpen::named::Listed], json: bool) -> anyhow::Result<()> {
    use crate::output::{show, show_json};
    let started = |listed: &sandpen::named::Listed| humantime::format_rfc3339_seconds(listed.started).to_string();
    if json {
        let entries = all.iter().map(|it| {
            let workspace = it.workspace.to_string_lossy();
            serde_json::json!({ "name": it.name, "workspace": workspace, "started": started(it), "commands": it.commands, "running": it.running })
        });
        return show_json(&serde_json::json!({ "version": 1, "sandboxes": entries.collect::<Vec<_>>() }));
    }
    let Some(width) = all.iter().map(|listed| listed.name.len().max(4)).max() else {
        return show("No sandbox is running.");
    };
    show(format!("{:width$}  {:20}  COMMANDS  RUNNING  WORKSPACE", "NAME", "STARTED"))?;
    all.iter().try_for_each(|it| {
        let workspace = sandpen_policy::text::printable(&it.workspace.to_string_lossy());
        show(format!("{:width$}  {}  {:>8}  {:>7}  {workspace}", it.name, started(it), it.commands, it.running))
    })
}
