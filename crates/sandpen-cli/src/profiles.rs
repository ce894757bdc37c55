//! `sandpen profiles`.

use sandpen_policy::Machine;
use sandpen_policy::profiles::Profile;
use sandpen_policy::text::printable;
use serde_json::json;

use crate::output::{show, show_json};

#[derive(clap::Args)]
pub struct Profiles {
    /// Print this profile's policy
    name: Option<String>,
    /// Print the list as JSON
    #[arg(long, conflicts_with = "name")]
    json: bool,
}

impl Profiles {
    pub fn run(self) -> anyhow::Result<u8> {
        let machine = Machine::current()?;
        if let Some(name) = self.name {
            let profile = Profile::find(&machine, &name)?;
            let text = String::from_utf8_lossy(&profile.bytes).replace('\t', "    ");
            return show(text.lines().map(printable).collect::<Vec<_>>().join("\n")).map(|()| 0);
        }
        let names = Profile::names(&machine);
        let profiles = names.iter().map(|name| Profile::find(&machine, name)).collect::<Result<Vec<_>, _>>()?;
        if self.json {
            let entry = |one: &Profile| json!({"name": one.name, "summary": one.summary(), "origin": one.origin()});
            return show_json(&json!({"version": 1, "profiles": profiles.iter().map(entry).collect::<Vec<_>>()}))
                .map(|()| 0);
        }
        let width = names.iter().map(|name| name.chars().count()).max().unwrap_or_default();
        for profile in profiles {
            let file = profile.file.as_ref().map(|file| format!(" ({})", file.display())).unwrap_or_default();
            show(printable(&format!("{:width$}  {}{file}", profile.name, profile.summary())))?;
        }
        Ok(0)
    }
}
