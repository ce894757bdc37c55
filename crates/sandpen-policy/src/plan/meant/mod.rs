//! What a restriction that names nothing was evidently meant to name.

mod case;
mod spelling;

use std::path::{Path, PathBuf};

use crate::Machine;
use crate::files::present;
use crate::settings::RULE_LIMIT;

/// Serves all the rules of one plan, so that no folder is listed twice.
#[derive(Default)]
pub(super) struct Meant {
    listings: case::Listings,
    count: usize,
}

impl Meant {
    /// The further paths that a rule must cover, or why it is refused. No file has the rule's own name.
    pub fn by(
        &mut self,
        machine: &Machine,
        base: &Path,
        rule: &Path,
        folds_case: bool,
    ) -> Result<Vec<PathBuf>, String> {
        let locate = |path: &Path| base.join(machine.expand(path));
        let exists = |path: &Path| present(&locate(path));
        let Some(text) = rule.to_str() else { return Ok(Vec::new()) };
        // The folders that exist are spelt right, whatever is in their names.
        let mut folders = text.rmatch_indices('/').map(|(at, _)| at + 1);
        let (right, rest) = text.split_at(folders.find(|end| exists(text[..*end].as_ref())).unwrap_or(0));
        let readings = spelling::readings(right, rest, &|text| exists(text.as_ref()))?;
        let mut meant: Vec<_> = readings.into_iter().map(PathBuf::from).collect();
        if !folds_case {
            let all = meant.iter().map(PathBuf::as_path).chain([rule]);
            let recased: Vec<_> = all.flat_map(|path| self.listings.in_another_case(&locate(path))).collect();
            meant.extend(recased);
        }
        self.count += meant.len();
        if self.count > RULE_LIMIT {
            return Err("the rules stand for more paths than the limit of 10,000; write each path as a rule".into());
        }
        Ok(meant)
    }
}
