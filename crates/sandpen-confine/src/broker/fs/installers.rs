//! Tools such as husky and pre-commit install hooks that run the project's code, which a command may have written. They
//! are mostly one step of a larger install, so what they may not do is left out, and not refused.

use std::path::Path;

use rustix::fs::AtFlags;
use rustix::io::Result;
use sandpen_policy::files::present;
use sandpen_policy::guard::{Part, stock};
use sandpen_policy::{Cause, Need, Verdict};

use crate::broker::Broker;
use crate::broker::caller::Caller;
use crate::broker::resolve::Place;
use crate::processes::{self, program_of};

/// If the caller is an installer at work on this part: the command that would do its work on the host.
pub fn installer(caller: Caller, part: Option<&Part>) -> Option<&'static str> {
    match part? {
        Part::Runs { .. } => program_of(caller.thread).installer(),
        // It has git write the key.
        Part::Config => program_of(processes::look_up(caller.thread)?.parent).installer(),
        _ => None,
    }
}

/// Whether the caller clears a hook out of the way of its own. That may not come, so the old one stays.
pub fn makes_room(caller: Caller, place: &Place, verdict: &Verdict) -> bool {
    let hook = verdict.part.as_ref().filter(|part| matches!(part, Part::Runs { .. }));
    installer(caller, hook).is_some() && place.stat().is_ok()
}

impl Broker<'_> {
    pub fn leave_hooks_out(&self, caller: Caller, path: &Path, command: &str) {
        let rule = format!(
            "left out, since these hooks would run the project's code outside the sandbox; to install them, run \
             `{command}` on the host"
        );
        self.report(caller, Need::Create, path, Cause::fixed(rule));
    }

    /// To be called when `path` could not be made.
    pub fn note_missing_hook(&mut self, caller: Caller, path: &Path) {
        if stock::is_needed(path) && !present(path) {
            self.files.missing_hook = Some((caller.process(), path.into()));
        }
    }

    /// Git LFS goes on without its hook, and a push would then lose what it stores. So it can't store anything new.
    pub fn refuse_without_hook(&self, caller: Caller, moved: &Path) -> Result<()> {
        let Some((process, hook)) = &self.files.missing_hook else { return Ok(()) };
        match stock::needs(moved, hook).filter(|_| *process == caller.process()) {
            Some(command) => {
                let rule = format!(
                    "a push would lack this file, since {} can't be made; run `{command}` on the host",
                    hook.display()
                );
                Err(self.deny(caller, Need::Create, moved.parent().unwrap_or(moved), Cause::fixed(rule)))
            }
            None => Ok(()),
        }
    }

    /// True if an installer's change of a hook's mode is dealt with. An empty file stood in until this last step.
    pub fn ends_install(&mut self, caller: Caller, path: &Path, verdict: &Verdict) -> Result<bool> {
        let Some(place) = Place::at(path).ok().filter(|place| makes_room(caller, place, verdict)) else {
            return Ok(false);
        };
        if self.files.left_out.has(&place) {
            self.unlink(caller, &place, AtFlags::empty())?;
        }
        Ok(true)
    }
}
