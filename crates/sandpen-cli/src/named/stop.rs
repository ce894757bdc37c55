//! `sandpen stop`.

use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Stop {
    /// A sandbox's name, or a run's number from `sandpen ps`
    name: String,
    /// The project's folder [default: the git checkout around the current directory, or else that directory]
    #[arg(long, value_name = "DIR")]
    workspace: Option<PathBuf>,
}

impl Stop {
    pub fn run(self) -> anyhow::Result<u8> {
        super::check()?;
        #[cfg(target_os = "linux")]
        match sandpen::named::Running::find(&self.name, self.workspace.clone()) {
            Err(error) if error.kind() == sandpen::ErrorKind::Ended => {
                if !sandpen::named::Running::forget(&self.name, self.workspace)? {
                    crate::output::say(error);
                    return Ok(1);
                }
            }
            running => running?.stop()?,
        }
        Ok(0)
    }
}
