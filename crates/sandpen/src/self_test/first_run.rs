//! Where sandpen's tests have never run, the first sandbox waits for the probes. So does the first after an update of
//! sandpen or of the system.

use std::collections::BTreeMap;
use std::fs;

use sandpen_policy::files::{Existing, private_folder, write_whole};
use sandpen_policy::{Backend, Guarantee};
use serde::{Deserialize, Serialize};

use super::report::{Extent, Verdict};
use super::system::System;
use super::trial;
use crate::terms::Terms;
use crate::{Error, Sandbox, backend};

/// The guarantees that did not pass, each with what happened.
type Disproved = BTreeMap<Guarantee, String>;

#[derive(Serialize, Deserialize)]
struct Record {
    /// The versions of sandpen and of the system.
    subject: String,
    disproved: Disproved,
}

/// Starts a sandbox. A guarantee that does not pass counts as one that the back end lacks.
pub fn start(terms: Terms) -> Result<Sandbox, Error> {
    let system = System::current();
    if terms.only_looking || system.untested().is_none() && terms.policy.backend() != Backend::Container {
        return Sandbox::start(terms);
    }
    // Only starting shows which back end works here.
    let sandbox = Sandbox::start(terms.clone())?;
    let Some(place) = system.untested().or_else(|| backend::untested_engine(sandbox.plan())) else {
        return Ok(sandbox);
    };
    let disproved = disproved(&sandbox, &terms, &system, place)?;
    if disproved.is_empty() {
        return Ok(sandbox);
    }
    drop(sandbox);
    Sandbox::start(Terms { disproved, ..terms })
}

fn disproved(sandbox: &Sandbox, terms: &Terms, system: &System, place: &str) -> Result<Disproved, Error> {
    let plan = sandbox.plan();
    let has_limits = plan.memory.is_some() || plan.processes.is_some();
    let parts = [(true, plan.backend.name()), (plan.broker, "-broker"), (has_limits, "-limits")];
    let name: String = parts.into_iter().filter_map(|(applies, part)| applies.then_some(part)).collect();
    let folder = terms.machine.state_dir().join("self-tests");
    let subject = format!("sandpen {} on {place} {}", env!("CARGO_PKG_VERSION"), system.release);
    let matters = |guarantee: &Guarantee| *guarantee != Guarantee::Network || !plan.open_network;
    let stored = fs::read(folder.join(&name)).ok().and_then(|bytes| serde_json::from_slice::<Record>(&bytes).ok());
    // Nothing is refused on an old result, whose cause may have been mended.
    let is_enough = |record: &Record| {
        record.subject == subject && record.disproved.keys().all(|gap| terms.accepts(*gap) || !matters(gap))
    };
    let record = match stored.filter(is_enough) {
        Some(record) => record,
        None => {
            let extent = if has_limits { Extent::Guarantees } else { Extent::Confinement };
            let record = Record { subject, disproved: test(sandbox, terms, extent, place)? };
            // A home that isn't there is not ours to make.
            let _ = private_folder().recursive(plan.home.is_dir()).create(&folder);
            let _ = serde_json::to_vec(&record).map(|json| write_whole(&folder.join(name), &json, Existing::Replace));
            record
        }
    };
    Ok(record.disproved.into_iter().filter(|(guarantee, _)| matters(guarantee)).collect())
}

fn test(sandbox: &Sandbox, terms: &Terms, extent: Extent, place: &str) -> Result<Disproved, Error> {
    let report = trial::run(sandbox.backend(), extent, terms, Some(sandbox.plan())).map_err(|error| {
        Error::confinement(format!(
            "nothing was run, since the first run's self-test on {place} did not start: {error}"
        ))
    })?;
    let words = |(guarantee, verdict)| match verdict {
        Verdict::Failed(breach) => Some((guarantee, format!("in a self-test on {place}, {breach}"))),
        Verdict::NotTried(cause) => Some((guarantee, format!("a self-test on {place} could not show it: {cause}"))),
        _ => None,
    };
    Ok(report.guarantees.into_iter().filter_map(words).collect())
}
