//! Hints about `.env` files.

use std::path::Path;

use sandpen_policy::{Access, Effect, Plan, Reason};

use crate::{Hint, HintKind};

pub fn secrets_in_sight(path: &Path) -> Hint {
    let name = path.display().to_string();
    let text = format!("{name} got secrets after this sandbox began, and it can't hide them; start a new one");
    Hint::new(HintKind::Read, name, text)
}

pub fn stand_ins_left(path: &Path) -> Hint {
    let name = path.display().to_string();
    let text =
        format!("{name} has stand-ins on the host too: only a .env file that git doesn't track gets real values");
    Hint::new(HintKind::Write, name, text)
}

/// For a command that failed for no known reason. A real key would have helped only if it could reach a server.
pub fn read_stand_ins(plan: &Plan, has_read: impl Fn(&Path) -> bool) -> Option<Hint> {
    let has_socket = plan.rules.literal().any(|rule| rule.effect == Effect::Socket && rule.reason == Reason::Asked);
    let has_network = plan.open_network || !plan.egress.hosts.is_empty() || has_socket;
    let is_in_use = !plan.dotenvs.values.is_empty();
    let read: Vec<_> =
        plan.dotenvs.files.iter().map(Path::new).filter(|it| has_network && !is_in_use && has_read(it)).collect();
    let name = read.first()?.display().to_string();
    let text = format!(
        "{name} was read with stand-ins for its secrets; if a server refused one, --secret NAME=HOST makes it work"
    );
    Some(Hint { fix: plan.why(Access::Read, read[0]).fix, ..Hint::new(HintKind::Read, name, text) })
}
