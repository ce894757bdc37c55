//! One back end's column in `doctor`'s table.

use std::collections::BTreeMap;

use sandpen::self_test::{Extent, Verdict};
use sandpen::{Backend, Builder, Guarantee};
use serde::Serialize;

#[derive(Serialize)]
pub struct Row {
    pub name: Backend,
    pub works: bool,
    /// Why it does not start, with the remedy.
    pub problem: Option<String>,
    pub guarantees: BTreeMap<Guarantee, bool>,
    pub remedies: BTreeMap<Guarantee, String>,
}

pub fn of(backend: Backend, builder: Builder) -> Row {
    let mut row = Row { name: backend, works: false, problem: None, guarantees: [].into(), remedies: [].into() };
    let report = match builder.self_test(backend, Extent::Guarantees) {
        Ok(report) => report,
        Err(error) => {
            let error = error.to_string();
            let cause = error.split_once(&format!("{backend}: ")).map_or(&*error, |(_, cause)| cause);
            return Row { problem: Some(format!("{backend}: {cause}")), ..row };
        }
    };
    row.works = true;
    for (guarantee, verdict) in report.guarantees {
        row.guarantees.insert(guarantee, verdict == Verdict::Passed);
        let remedy = match verdict {
            Verdict::Passed => continue,
            Verdict::Partly(remedy) | Verdict::Lacking(remedy) => remedy,
            Verdict::Failed(breach) => format!("{breach}; please report what `sandpen doctor --self-test` prints"),
            Verdict::NotTried(cause) => format!("it could not be shown: {cause}"),
        };
        row.remedies.insert(guarantee, remedy);
    }
    row
}
