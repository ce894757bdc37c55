//! Why an access is allowed or denied, in words.

use std::ffi::OsString;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::guard::settings::Settings;
use crate::rules::{BUILT_IN, Effect, Reason, Rule};

const GIT: &str = "git guard: ";
const SETTINGS: &str = "settings that decide what an agent, an editor or a tool runs on the host";

/// A verdict in words.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cause {
    pub rule: String,
    pub layer: String,
    /// Whether a grant would be a fit answer. It is not for what is hidden or guarded on purpose.
    pub grantable: bool,
    /// For settings and a checkout's own hooks, which the user may well want written: the path to grant.
    pub lifted_by: Option<OsString>,
    /// For a repository that a command made, as tests do: the folder to keep from the host.
    pub kept_apart: Option<OsString>,
}

impl Cause {
    pub fn fixed(rule: impl Into<String>) -> Self {
        Self { rule: rule.into(), layer: BUILT_IN.into(), grantable: false, lifted_by: None, kept_apart: None }
    }

    /// The grant is of one skill or plug-in, which may have several files.
    pub fn settings(settings: &Settings, path: &Path) -> Self {
        let grant: std::path::PathBuf = path.iter().take(settings.top.iter().count() + 2).collect();
        Self { lifted_by: Some(grant.into()), ..Self::fixed(SETTINGS) }
    }

    pub fn git(what: &str) -> Self {
        Self::fixed(format!("{GIT}{what}"))
    }

    pub fn is_gits(&self) -> bool {
        self.rule.starts_with(GIT)
    }

    pub fn of(rule: &Rule) -> Self {
        let words = match rule.reason {
            Reason::Asked => &format!("{} {}", key(rule.effect), rule.shown()),
            Reason::System => "a system folder",
            Reason::Workspace => "the workspace",
            Reason::Assistant => "assistant mode",
            Reason::Toolchain => "a toolchain",
            Reason::Dotfile => "a tool's settings, shown without their tokens",
            Reason::Private | Reason::Temp => "private to the sandbox",
            Reason::GitFolder => "the workspace's git checkout",
            Reason::Credentials => "a credential store",
            Reason::Autostart => "what is here runs later, outside the sandbox",
            Reason::Settings => SETTINGS,
            Reason::Own => "sandpen's own policy, state or output",
            Reason::GitHooks => "git guard: hooks, and what leads to them, run outside the sandbox",
            Reason::GitConfig => "git guard: its config can name programs to run",
            Reason::GitToken => "its git config has a token, which can be hidden only where it is",
            Reason::OtherWorktree => "another worktree's git state",
        };
        Self { layer: rule.layer.to_string(), ..Self::fixed(words) }
    }
}

fn key(effect: Effect) -> &'static str {
    match effect {
        Effect::Hide => "hide",
        Effect::Protect => "protect",
        Effect::Write => "write",
        Effect::Socket => "socket",
        Effect::Device => "device",
        Effect::Read | Effect::Closed => "read",
        Effect::Cache | Effect::Private | Effect::Scratch | Effect::Temp => "cache",
    }
}
