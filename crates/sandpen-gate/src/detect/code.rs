//! Detects code that comes from the network or that the line hides.

use super::{Detector, spelled};
use crate::call::Call;
use crate::unknown::{Origin, is_unknown};

const RUNS_A_DOWNLOAD: &str = "it pipes a download to a shell or an interpreter";

impl Detector<'_> {
    pub(super) fn program_name(&mut self, path: &str, call: &Call) {
        let origin = Origin::of(call.program);
        let is_glob = call.program.contains(['*', '?']) || (call.program.contains('[') && call.program.contains(']'));
        // A loop over `tests/*.sh` hides nothing.
        if path.contains('/') && !path.starts_with('/') && !path.starts_with(is_unknown) {
            return;
        }
        let is_pieced = call.program.contains(is_unknown) && !call.program.chars().all(is_unknown);
        if origin.has(Origin::DOWNLOAD) && path.starts_with(is_unknown) {
            self.findings.deny(RUNS_A_DOWNLOAD, "");
        } else if origin.has(Origin::COMPUTED | Origin::DOWNLOAD | Origin::SAVED_DOWNLOAD) && !is_pieced {
            self.findings.flag("obfuscation: it runs text that another command makes", "");
        } else if is_glob || (is_pieced && !path.contains('/') && !path.contains(['-', '.', '='])) {
            self.findings.flag("obfuscation: the program's name is disguised", &spelled(call));
        }
    }

    pub fn shell_code(&mut self, code: &str) {
        let origin = Origin::of(code);
        if origin.has(Origin::DOWNLOAD | Origin::SAVED_DOWNLOAD) {
            self.findings.flag("obfuscation: it runs downloaded text", "");
        } else if origin.has(Origin::DECODED) {
            self.findings.flag("obfuscation: it runs decoded text", "");
        } else if origin.has(Origin::UNSET) && code.trim().chars().all(is_unknown) {
            self.findings.flag("obfuscation: it runs the text of a variable that the line doesn't set", "");
        }
    }

    /// Code in another language, which is searched for telling phrases but not parsed.
    pub fn foreign_code(&mut self, call: &Call, code: &str, input: &str) {
        let catalog = &self.knowledge.catalog;
        if Origin::of(code).has(Origin::DOWNLOAD) && code.trim().chars().all(is_unknown) {
            self.findings.deny(RUNS_A_DOWNLOAD, call.program);
        }
        self.shell_code(code);
        if Origin::of(input).has(Origin::DOWNLOAD) && catalog.has_name("evaluation", code) {
            self.findings.flag("obfuscation: it runs downloaded text", call.program);
        }
        if let Some(entry) = catalog.find_name("code", code) {
            self.findings.flag(entry.remark, &spelled(call));
        }
    }
}
