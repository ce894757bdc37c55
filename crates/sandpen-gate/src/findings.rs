//! What the rules and detectors found in a line.

use crate::unknown::is_unknown;

const MOST_FLAGS: usize = 5;

#[derive(Default)]
pub(crate) struct Findings {
    /// The first circuit breaker that tripped.
    pub denial: Option<Finding>,
    pub flags: Vec<Finding>,
    /// Some part of the line is not plainly read-only.
    pub may_change: bool,
}

pub(crate) struct Finding {
    pub cause: String,
    /// The command or path at fault, whole, so that secrets can be removed before it is cut short.
    pub subject: String,
}

impl Finding {
    fn new(cause: &str, subject: &str) -> Self {
        Self { cause: cause.into(), subject: subject.replace(is_unknown, "…") }
    }
}

impl Findings {
    pub fn deny(&mut self, cause: &str, subject: &str) {
        self.denial.get_or_insert_with(|| Finding::new(cause, subject));
    }

    pub fn flag(&mut self, cause: &str, subject: &str) {
        if self.flags.len() < MOST_FLAGS && self.flags.iter().all(|flag| flag.cause != cause) {
            self.flags.push(Finding::new(cause, subject));
        }
    }
}
