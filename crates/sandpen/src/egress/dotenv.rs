//! A secret whose value is in a `.env` file.

use sandpen_egress::Secret;
use sandpen_policy::Plan;
use sandpen_policy::hosts::HostPattern;

use crate::{Error, ErrorKind};

/// It gets the stand-in that the file shows. As in dotenv libraries, another value that is `exported` wins.
pub fn secret(plan: &Plan, name: &str, exported: Option<&str>, hosts: &[HostPattern]) -> Result<Option<Secret>, Error> {
    match plan.dotenv_secret(name) {
        Ok(Some((value, stand_in))) if exported.is_none_or(|exported| exported == value) => {
            Ok(Some(Secret::new(name, &value, hosts.into())?.with_stand_in(stand_in)))
        }
        Err(why) if exported.is_none() => {
            Err(Error::new(ErrorKind::Policy, format!("secret {name}: {why}; export it")))
        }
        _ => Ok(None),
    }
}
