//! In place of `join`, on the systems that have no named sandboxes.

use std::ffi::OsString;

use sandpen::{Child, Error, Outcome, Sandbox};
use sandpen_policy::Request;

use crate::report::Report;
use crate::telling::Telling;

pub fn keep(_: &str, _: Request) -> anyhow::Error {
    anyhow::anyhow!(super::NEEDS_LINUX)
}

pub fn join(
    _: &str,
    _: (Request, Vec<OsString>),
    _: &[OsString],
    _: Option<&Telling>,
    _: &mut Report,
) -> anyhow::Result<Outcome> {
    anyhow::bail!(super::NEEDS_LINUX)
}

pub fn wait(_: &Sandbox, child: &mut Child) -> Result<Outcome, Error> {
    child.wait()
}

pub fn grantable(_: &sandpen_policy::Plan, _: &[sandpen::Denial], _: &[sandpen::Hint]) -> Option<Vec<String>> {
    None
}

pub enum Listing {}

pub fn list(_: &Sandbox) -> Option<Listing> {
    None
}
