//! `.env` files, which commands see with a stand-in for each secret value. See docs/dotenv.md.

mod notes;
mod search;
mod secrets;
mod stand_ins;
mod syntax;
mod tracking;

use std::path::Path;

pub use self::notes::Notes;
pub use self::search::{Search, search};
pub use self::stand_ins::{Key, StandIns, has_stand_in};
pub use self::tracking::Tracking;
use crate::catalog::DOTENV_TEMPLATES;
use crate::sources::Consult;
use crate::{Access, Effect, Plan, Reason};

/// Whether this is `.env`, an editor's backup of it, `.env.*`, `.env-*` or `.env_*`, and no template.
pub fn is_named(path: &Path) -> bool {
    // The broker asks for each file, so the path is not taken apart.
    let name = path.as_os_str().as_encoded_bytes().rsplit(|&byte| std::path::is_separator(byte.into())).next();
    let Some((start, rest)) = name.and_then(|name| name.split_at_checked(4)) else { return false };
    start.eq_ignore_ascii_case(b".env") && matches!(rest, [] | [b'~'] | [b'.' | b'-' | b'_', ..]) && !is_template(path)
}

fn is_template(path: &Path) -> bool {
    let last = path.as_os_str().as_encoded_bytes().rsplit(|byte| b".-_".contains(byte)).next().unwrap_or_default();
    DOTENV_TEMPLATES.iter().any(|known| last.eq_ignore_ascii_case(known.as_bytes()))
}

/// Whether a layer grants this very file, which is then shown whole.
pub fn is_granted(plan: &Plan, path: &Path) -> bool {
    let mut rules = plan.rules.around(path).take_while(|rule| rule.path == path);
    rules.any(|rule| rule.reason == Reason::Asked && !rule.effect.denies())
}

/// Whether commands can read the host's file at this path, and haven't been given it whole.
pub fn is_hideable(plan: &Plan, path: &Path) -> bool {
    let rule = plan.rules.decide(Access::Read, path).0.filter(|rule| rule.reason != Reason::System);
    rule.is_some_and(|rule| matches!(rule.effect, Effect::Read | Effect::Write)) && !is_granted(plan, path)
}

/// A file that has no other name. A link would let a command choose what is read.
fn read_own(path: &Path) -> Option<Vec<u8>> {
    let entry = path.consult().symlink_metadata().ok().filter(std::fs::Metadata::is_file)?;
    let file = crate::files::open_regular(path).ok()?;
    #[cfg(unix)]
    {
        use std::os::unix::fs::MetadataExt;
        file.metadata().ok().filter(|it| (it.dev(), it.ino(), it.nlink()) == (entry.dev(), entry.ino(), 1))?;
    }
    crate::files::read_limited(&file).ok().filter(|_| entry.len() > 0)
}

#[cfg(test)]
mod tests;
