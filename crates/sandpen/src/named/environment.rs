//! A command that joins a sandbox gets what the policy passes of its own caller's variables, as in any run.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::sync::Mutex;

use sandpen_policy::{Machine, Plan, Request};

use crate::approval::Warden;
use crate::{Error, lock};

type Variables = BTreeMap<OsString, OsString>;

/// A shell changes these all the time, and they decide nothing.
const FLEETING: [&str; 3] = ["PWD", "OLDPWD", "_"];
const MOST_KNOWN: usize = 16;

/// For some callers' variables, what a new sandbox's plan would have.
#[derive(Default)]
pub struct Environments(Mutex<Vec<(Variables, Variables)>>);

fn steady(variables: impl IntoIterator<Item = (OsString, OsString)>) -> Variables {
    variables.into_iter().filter(|(name, _)| !FLEETING.iter().any(|known| name == known)).collect()
}

impl Environments {
    pub fn of(&self, warden: &Warden, callers: Vec<(OsString, OsString)>) -> Result<Variables, Error> {
        let (mut inside, callers) = (warden.first.journal.plan.env.clone(), steady(callers));
        let starters = steady(warden.terms.machine.env.clone());
        if callers == starters {
            return Ok(inside);
        }
        let (first, now) = (self.planned(warden, starters)?, self.planned(warden, callers)?);
        for name in first.keys().chain(now.keys()).filter(|name| first.get(*name) != now.get(*name)) {
            // The back end may have added to a value, or put its own in its place.
            let added = match (inside.get(name), first.get(name)) {
                (None, None) => Some(&[][..]),
                (Some(value), Some(planned)) if value == planned || name == "PATH" => {
                    value.as_encoded_bytes().strip_prefix(planned.as_encoded_bytes())
                }
                _ => None,
            };
            let Some(added) = added.map(<std::ffi::OsStr as std::os::unix::ffi::OsStrExt>::from_bytes) else {
                continue;
            };
            match now.get(name).map(|value| [&**value, added].join("".as_ref())) {
                Some(value) => inside.insert(name.clone(), value),
                None => inside.remove(name),
            };
        }
        Ok(inside)
    }

    fn planned(&self, warden: &Warden, callers: Variables) -> Result<Variables, Error> {
        if let Some((_, known)) = lock(&self.0).iter().find(|(known, _)| *known == callers) {
            return Ok(known.clone());
        }
        let (terms, broker) = (&warden.terms, warden.first.journal.plan.broker);
        let (machine, request) =
            (Machine { env: callers, ..terms.machine.clone() }, Request { cwd: None, ..terms.request.clone() });
        let planned = steady(Plan::of(&terms.policy, &machine, &request, broker)?.env);
        let mut known = lock(&self.0);
        known.truncate(MOST_KNOWN - 1);
        known.insert(0, (machine.env, planned.clone()));
        Ok(planned)
    }
}
