//! `sandpen allow`.

use std::num::NonZeroU16;
use std::path::PathBuf;

use sandpen_policy::text::shell_words;

#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("access").required(true).multiple(true)))]
pub struct Allow {
    /// A sandbox's name, or a run's number from `sandpen ps`
    name: String,
    /// In every later sandbox of its workspace too; `sandpen grants --clear` takes that back
    #[arg(long)]
    always: bool,
    /// Allow a host, at once
    #[arg(long, value_name = "HOST", group = "access")]
    allow_host: Vec<String>,
    /// Allow only downloads from a host or from below a URL
    #[arg(long, value_name = "HOST", group = "access")]
    allow_download: Vec<String>,
    /// Allow requests by method and path
    #[arg(long, value_name = "RULE", group = "access")]
    allow_request: Vec<String>,
    /// Let git fetch from a repository and update some branches
    #[arg(long, value_name = "URL#BRANCH", group = "access")]
    allow_push: Vec<String>,
    /// Allow downloads from the registries that your npm, pip, cargo or go uses
    #[arg(long, value_name = "TOOL", group = "access", value_delimiter = ',')]
    registry: Vec<String>,
    /// Allow the private address that a name was refused for, at once
    #[arg(long, value_name = "NAME=ADDRESS", group = "access")]
    resolve: Vec<String>,
    /// Make a port inside reachable on the host's loopback, at once
    #[arg(long, value_name = "PORT", group = "access")]
    publish: Vec<NonZeroU16>,
    /// Make a path readable, from the next command on
    #[arg(long, value_name = "PATH", group = "access")]
    read: Vec<PathBuf>,
    /// Make a path readable and writable, from the next command on
    #[arg(long, value_name = "PATH", group = "access")]
    write: Vec<PathBuf>,
    /// The same for a file, which is made empty if it is missing
    #[arg(long, value_name = "FILE", group = "access")]
    write_new: Vec<PathBuf>,
    /// The project's folder [default: the git checkout around the current directory, or else that directory]
    #[arg(long, value_name = "DIR")]
    workspace: Option<PathBuf>,
}

pub fn offer(name: &str, fix: &[String]) -> String {
    format!("the user can grant that from another terminal: sandpen allow {name} {}", shell_words(fix))
}

impl Allow {
    pub fn run(self) -> anyhow::Result<u8> {
        super::check()?;
        #[cfg(target_os = "linux")]
        {
            use sandpen::named::{Allow, Running};
            let (running, machine) = (Running::find(&self.name, self.workspace)?, sandpen_policy::Machine::current()?);
            let whole = |path: &PathBuf| machine.cwd.join(machine.expand(path)).into_os_string();
            let paths =
                self.read.iter().map(whole).map(Allow::Read).chain(self.write.iter().map(whole).map(Allow::Write));
            let paths = paths.chain(self.write_new.iter().map(whole).map(Allow::WriteNew));
            let hosts =
                self.allow_host.into_iter().map(Allow::Host).chain(self.resolve.into_iter().map(Allow::Address));
            let requests = [
                ("--allow-download", self.allow_download),
                ("--allow-request", self.allow_request),
                ("--allow-push", self.allow_push),
                ("--registry", self.registry),
            ];
            let hosts = hosts.chain(requests.into_iter().flat_map(|(flag, values)| {
                values.into_iter().map(move |value| Allow::Requests { flag: flag.into(), value })
            }));
            for access in hosts.chain(self.publish.iter().map(|port| Allow::Publish(port.get()))).chain(paths) {
                crate::output::show(running.allow(access, self.always)?)?;
            }
        }
        Ok(0)
    }
}
