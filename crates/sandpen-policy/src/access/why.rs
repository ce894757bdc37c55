//! The answer to "may the command do this, and why".

use std::io::ErrorKind;
use std::path::Path;

use serde::Serialize;

use crate::catalog::SYSTEM_SECRETS;
use crate::files::present;
use crate::pattern::wildcard;
use crate::sources::Consult;
use crate::{Access, BUILT_IN, Backend, Cause, Checker, Effect, Plan, Reason, Rule};

#[derive(Clone, Debug, Serialize)]
pub struct Answer {
    version: u32,
    pub allowed: bool,
    pub rule: String,
    pub layer: String,
    pub fix: Option<Vec<String>>,
}

impl Answer {
    pub fn new(allowed: bool, rule: impl Into<String>, layer: impl Into<String>, fix: Option<Vec<String>>) -> Self {
        Self { version: 1, allowed, rule: rule.into(), layer: layer.into(), fix }
    }
}

impl Plan {
    /// `path` is absolute.
    pub fn why(&self, access: Access, path: &Path) -> Answer {
        if self.backend == Backend::Windows && access != Access::Write {
            return Answer::new(true, "the windows back end does not confine this", BUILT_IN, None);
        }
        let streams = ["/dev/stdin", "/dev/stdout", "/dev/stderr", "/dev/fd"];
        let plain = !path.components().any(|part| part == std::path::Component::ParentDir);
        if plain && access != Access::Connect && streams.iter().any(|stream| path.starts_with(stream)) {
            return Answer::new(true, "what the command has open already", BUILT_IN, None);
        }
        // Where the sandbox has its own folder, the host's links there mean nothing.
        let own = |rule: &Rule| matches!(rule.effect, Effect::Temp) || path.starts_with("/proc");
        let mut by_absent_link = None;
        let path = match self.rules.decide(Access::Read, path).0 {
            Some(rule) if plain && own(rule) => path.components().collect(),
            _ => {
                let found = crate::resolve(path);
                by_absent_link = self.way_by_absent_link(&found);
                let mut links = found.links.into_iter().map(|link| link.path);
                links.find(|link| self.rules.pattern_against(access, link).is_some()).unwrap_or(found.path)
            }
        };
        let verdict = Checker::new(self, None).verdict(access, &path);
        if access != Access::Connect && verdict.rule.is_some_and(|rule| self.is_new_in_shared_temp(rule, &path)) {
            return Answer::new(true, "private to the sandbox", BUILT_IN, None);
        }
        let cause = match verdict.rule {
            Some(rule) if rule.reason == Reason::System && is_system_secret(&path) => {
                return Answer::new(false, "a credential store", BUILT_IN, None);
            }
            _ => verdict.cause(access, &path),
        };
        if let Some(way) = by_absent_link.as_ref().filter(|_| verdict.allowed) {
            let cause = Cause { grantable: true, ..Cause::fixed("the sandbox doesn't have a link on the way") };
            let fix = way
                .ancestors()
                .find(|at| at.consult().exists())
                .and_then(|at| self.fix(&cause, Access::Read, at, false));
            return Answer::new(false, cause.rule, cause.layer, fix);
        }
        if access == Access::Read && verdict.allowed && self.shows_stand_ins_in(&path) {
            let cause = Cause { grantable: true, ..Cause::fixed("with a stand-in for each secret value") };
            return Answer::new(true, &cause.rule, BUILT_IN, self.fix(&cause, access, &path, false));
        }
        let fix = self.fix(&cause, access, by_absent_link.as_ref().unwrap_or(&path), false);
        Answer::new(verdict.allowed, cause.rule, cause.layer, fix)
    }

    /// Without mounts the host's temp folders are closed, but a name that is free there is made in a private one.
    fn is_new_in_shared_temp(&self, rule: &Rule, path: &Path) -> bool {
        let top = path.strip_prefix(&rule.path).ok().and_then(|rest| rest.iter().next());
        self.backend == Backend::Landlock
            && (rule.effect, rule.reason) == (Effect::Closed, Reason::Private)
            && top.is_none_or(|name| !present(&rule.path.join(name)))
    }
}

/// These have no rule where their own permissions keep the user out.
fn is_system_secret(path: &Path) -> bool {
    let fits = |at: &Path, entry: &str| wildcard(entry.as_bytes(), at.as_os_str().as_encoded_bytes(), false);
    let is_closed = || path.consult().open().is_err_and(|error| error.kind() == ErrorKind::PermissionDenied);
    path.ancestors().any(|at| SYSTEM_SECRETS.iter().any(|entry| fits(at, entry))) && is_closed()
}
