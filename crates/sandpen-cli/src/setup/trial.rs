//! For `--check`: real commands through the launcher, in a project that is made for them.

use std::process::{Command, Stdio};

use anyhow::{Context, ensure};

use super::call::{CONVERSATION, PROJECT};

pub fn run(launcher: &str, is_server: bool) -> anyhow::Result<()> {
    let project = tempfile::Builder::new().prefix("sandpen-check").tempdir()?;
    let call = |words: &[&str]| {
        let mut command = Command::new(launcher);
        for name in ["CLAUDE_PID", "CLAUDE_PROJECT_DIR", PROJECT] {
            command.env_remove(name);
        }
        let id = format!("check{}", std::process::id());
        command.envs([(CONVERSATION, &id), ("CLAUDE_CODE_SESSION_ID", &id)]).current_dir(&project);
        let done =
            command.args(words).stdin(Stdio::null()).output().with_context(|| format!("cannot run {launcher}"))?;
        let words = String::from_utf8_lossy(&done.stderr);
        ensure!(done.status.success(), "a trial command failed: {}", words.trim().trim_start_matches("sandpen: "));
        Ok(String::from_utf8_lossy(&done.stdout).trim().to_owned())
    };
    if is_server {
        call(&["--mcp"])?;
    }
    let quoted = sandpen_policy::text::shell_words(&[launcher.into()]);
    let first = format!("echo kept > \"$TMPDIR/note\"; echo \"$SANDPEN\"; true 2>&- >> {quoted} && echo open; true");
    let answers = call(&["-c", &first]).and_then(|first| Ok((first, call(&["-c", "cat \"$TMPDIR/note\""])?)));
    let ended = call(&["--end"]);
    let (first, second) = answers?;
    ensure!(!first.is_empty(), "a trial command ran outside the sandbox");
    ensure!(!first.ends_with("open"), "a command can rewrite {launcher}; grant less");
    ensure!(second == "kept", "two trial commands did not share a sandbox");
    ended.map(drop)
}
