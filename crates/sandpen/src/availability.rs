//! Which back ends this system has. Only starting one shows whether the host allows it.

use sandpen_policy::Plan;

use crate::{Backend, backend};

/// Those that [`Backend::Auto`] tries, the strongest first.
pub fn automatic() -> &'static [Backend] {
    backend::platform::BACKENDS
}

/// Those that are used only when named, such as the container.
pub fn only_by_name() -> &'static [Backend] {
    backend::ONLY_BY_NAME
}

/// What one of [`only_by_name`] lacks on this host, with the remedy. Nothing is started.
pub fn missing(backend: Backend, plan: &Plan) -> Option<String> {
    backend::missing_for(backend, plan)
}
