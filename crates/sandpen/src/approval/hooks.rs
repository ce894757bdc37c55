//! The functions through which a sandbox asks and tells its caller.

use std::fmt;
use std::sync::Arc;

use super::{Answer, Question};
use crate::{Denial, Hint};

/// Puts a question to the person. `None` if there is nobody to ask.
pub type Ask<'a> = &'a dyn Fn(&Question) -> Option<Answer>;
pub type SharedAsk = Arc<dyn Fn(&Question) -> Option<Answer> + Send + Sync>;
pub type Watcher<T = Denial> = Arc<dyn Fn(&T) + Send + Sync>;

/// The caller's part in a sandbox.
#[derive(Clone, Default)]
pub struct Hooks {
    pub ask: Option<SharedAsk>,
    pub asks_on_terminal: bool,
    /// Hosts and paths may be granted later, which takes a gateway, and temp folders that can be shared.
    pub takes_grants: bool,
    pub watcher: Option<Watcher>,
    pub hint_watcher: Option<Watcher<Hint>>,
}

impl fmt::Debug for Hooks {
    fn fmt(&self, to: &mut fmt::Formatter) -> fmt::Result {
        to.debug_struct("Hooks").field("takes_grants", &self.takes_grants).finish_non_exhaustive()
    }
}
