//! What a caller asks for.

use std::path::PathBuf;

use crate::Settings;

/// What a caller asks for, on top of the policy files that are always read.
#[derive(Clone, Debug, Default)]
pub struct Request {
    pub workspace: Option<PathBuf>,
    pub cwd: Option<PathBuf>,
    pub policy_files: Vec<PathBuf>,
    pub flags: Settings,
    /// Files that the launcher writes, such as the report: the command can't change them.
    pub outputs: Vec<PathBuf>,
    /// Files among the flags' `write` that the launcher makes, empty, if they are missing.
    pub new_files: Vec<PathBuf>,
    /// The `sandpen` binary, to be put on PATH inside.
    pub binary: Option<PathBuf>,
    pub trace_reads: bool,
    /// For a sandbox that runs one command.
    pub argv: Vec<std::ffi::OsString>,
    /// For `sandpen srt`: the flags' hosts may lie in a private network.
    pub intranet: Option<crate::hosts::Intranet>,
    /// The gateway runs even with no host allowed, since some may be later.
    pub hosts_may_change: bool,
    /// Variables to take as set or unset in the launcher.
    pub launcher_env: std::collections::BTreeMap<String, Option<String>>,
    /// What `sandpen allow` knows the sandbox by.
    pub name: Option<String>,
    /// For the audit log.
    pub label: Option<String>,
    /// For commands that only answer a question: a workspace that is too wide gets a notice, not an error.
    pub runs_nothing: bool,
}
