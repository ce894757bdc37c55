//! One call of the launcher by an agent.

use std::ffi::OsString;
use std::fs::File;
use std::io::{Read, Seek};
use std::path::{Path, PathBuf};

use anyhow::Context;
use sandpen::shell;

use super::os;
use crate::options::Options;
use crate::output::show;
use crate::report::Report;

/// A plug-in sets these two for the commands of a conversation.
pub const CONVERSATION: &str = "SANDPEN_CONVERSATION";
pub const PROJECT: &str = "SANDPEN_PROJECT";

pub struct Call {
    pub launcher: String,
    pub options: Options,
    /// The same options, as they were written.
    pub flags: Vec<OsString>,
    pub words: Vec<OsString>,
}

/// Some agents begin an id with the time, so it is the end that tells two apart.
pub fn sandbox_name(agent: &str, conversation: Option<String>) -> String {
    let id = conversation.filter(|id| !id.is_empty()).unwrap_or_else(|| format!("pid{}", os::parent()));
    let id: String = id.chars().filter(char::is_ascii_alphanumeric).collect();
    format!("{agent}-{}", &id[id.len().saturating_sub(12)..])
}

/// The workspace is found from there, as for a `run` that is typed there. A command's own folder is the model's choice.
pub fn enter(project: &Path) -> anyhow::Result<()> {
    std::env::set_current_dir(project).with_context(|| format!("cannot enter {}", project.display()))
}

/// Whether a line may end in another folder than it began in.
pub fn may_move(line: &str) -> bool {
    let mut code = line.lines().filter(|line| !line.trim_start().starts_with('#'));
    code.any(|line| ["cd", "pushd", "popd", "source", "eval", ". "].iter().any(|word| line.contains(word)))
}

impl Call {
    pub fn verb(&self) -> &str {
        self.words.first().and_then(|word| word.to_str()).unwrap_or_default()
    }

    /// For an agent that takes the launcher for a shell.
    pub fn play_shell(self, agent: &str, check: impl Fn(&Path, &str) -> anyhow::Result<()>) -> anyhow::Result<u8> {
        let project = std::env::var_os(PROJECT).map_or_else(std::env::current_dir, |path| Ok(PathBuf::from(path)))?;
        let name = sandbox_name(agent, std::env::var(CONVERSATION).ok());
        let argv = match (self.verb(), &self.words[..]) {
            ("--guard", _) => return check(&project, &self.launcher).map(|()| 0),
            ("--describe", _) => return self.describe(&project),
            ("--end", _) => return self.end(&name, &project),
            ("-c", [_, line]) => shell::argv(line),
            (_, words) => [&[shell::program()], words].concat(),
        };
        self.run(&name, &project, &argv)
    }

    pub fn run(self, name: &str, project: &Path, argv: &[OsString]) -> anyhow::Result<u8> {
        let mut request = self.options.request();
        request.cwd = Some(std::env::current_dir().context("cannot find the current directory")?);
        enter(project)?;
        let flags = [vec!["--name".into(), name.into()], self.flags].concat();
        Ok(crate::run::joined(name, (request, flags), argv, false, &mut Report::default()))
    }

    /// Runs a line that takes no input. Returns its status, and the folder that it says it ended in.
    pub fn run_and_follow(self, name: &str, project: &Path, line: &str) -> anyhow::Result<(u8, PathBuf)> {
        let before = std::env::current_dir()?;
        if !may_move(line) {
            os::replace_input(&File::open("/dev/null")?)?;
            return Ok((self.run(name, project, &shell::argv(line.as_ref()))?, before));
        }
        // The sandbox can reach no file of ours by name, so the folder comes back by way of the input.
        let mut answer = tempfile::tempfile().context("cannot make a temp file")?;
        os::replace_input(&answer)?;
        let line = format!("{{ {line}\n\n}} </dev/null && {{ pwd -P >&0 || :; }}");
        let status = self.run(name, project, &shell::argv(line.as_ref()))?;
        let mut after = Vec::new();
        answer.rewind()?;
        answer.take(4096).read_to_end(&mut after)?;
        let after = str::from_utf8(&after).ok().and_then(|text| text.strip_suffix('\n'));
        Ok((status, after.filter(|folder| folder.starts_with('/')).map_or(before, Into::into)))
    }

    pub fn description(self, project: &Path) -> anyhow::Result<String> {
        enter(project)?;
        let sharing = "Your shell commands share one such sandbox. After a denial, pass its fix on to the user.";
        Ok(format!("{}\n{sharing}", self.options.plan()?.describe().to_string().trim_end()))
    }

    pub fn describe(self, project: &Path) -> anyhow::Result<u8> {
        self.description(project)?.lines().try_for_each(show)?;
        Ok(0)
    }

    pub fn end(self, name: &str, project: &Path) -> anyhow::Result<u8> {
        enter(project)?;
        #[cfg(target_os = "linux")]
        match sandpen::named::Running::find(name, self.options.request().workspace) {
            Err(error) if error.kind() == sandpen::ErrorKind::Ended => {}
            running => running?.stop()?,
        }
        #[cfg(not(target_os = "linux"))]
        let _ = name;
        Ok(0)
    }
}
