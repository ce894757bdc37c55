//! What a launcher tells a `sandpen` inside its sandbox, and where.

use std::path::Path;

use sandpen_policy::{Plan, STATUS_SOCKET};

use crate::Denial;

pub const VARIABLE: &str = "SANDPEN_STATUS";
/// The form is private to one build, and the `sandpen` inside may be another.
const FORM: &str = concat!("sandpen ", env!("CARGO_PKG_VERSION"), "\n");

/// Tells the commands where they are. `own` is sandpen's own folder inside.
pub fn announce(plan: &mut Plan, own: &Path) {
    plan.env.insert("SANDPEN".into(), plan.backend.name().into());
    plan.env.insert(VARIABLE.into(), own.join(STATUS_SOCKET).into());
    if plan.binary.is_some() {
        plan.extend_path(own);
        plan.sign_through(&own.join("sandpen"));
    }
}

pub fn encode(plan: &Plan, denials: &[Denial]) -> Vec<u8> {
    postcard::to_extend(&(plan, denials), FORM.as_bytes().to_vec()).unwrap_or_default()
}

pub fn decode(bytes: &[u8]) -> Option<(Plan, Vec<Denial>)> {
    postcard::from_bytes(bytes.strip_prefix(FORM.as_bytes())?).ok()
}
