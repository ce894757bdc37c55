//! Codex's `shell_environment_policy`.

use std::collections::BTreeMap;

use sandpen_policy::catalog::PASSED;
use sandpen_policy::pattern::wildcard;
use serde::Deserialize;

use super::Rest;
use crate::foreign::Translation;

const TABLE: &str = "shell_environment_policy";

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Environment {
    inherit: Option<String>,
    set: BTreeMap<String, String>,
    exclude: Vec<String>,
    include_only: Vec<String>,
    /// A pattern, and `include` or `exclude`.
    filters: BTreeMap<String, String>,
    #[serde(flatten)]
    rest: Rest,
}

impl Environment {
    pub fn translate(&self, to: &mut Translation) {
        let filters =
            |included| self.filters.iter().filter(move |(_, it)| (*it == "include") == included).map(|(it, _)| it);
        let included: Vec<_> = self.include_only.iter().chain(filters(true)).collect();
        let excluded: Vec<_> = self.exclude.iter().chain(filters(false)).collect();
        let fits = |pattern: &str, name: &str| wildcard(pattern.as_bytes(), name.as_bytes(), true);
        let is_included = |name: &str| included.is_empty() || included.iter().any(|pattern| fits(pattern, name));
        to.settings.env.set = self.set.clone();
        to.settings.env.set.retain(|name, _| is_included(name));

        let overlaps = |usual: &str, pattern: &str| fits(&pattern.replace('?', "*"), usual) || fits(usual, pattern);
        let hits_usual = excluded.iter().any(|pattern| PASSED.iter().any(|usual| overlaps(usual, pattern)));
        let inherits_all = self.inherit.as_ref().is_none_or(|inherit| inherit == "all");
        let narrowing = [
            ("inherit", !inherits_all, true),
            ("include_only", !self.include_only.is_empty(), true),
            ("exclude", !self.exclude.is_empty(), hits_usual),
            ("filters", !self.filters.is_empty(), hits_usual || !included.is_empty()),
        ];
        let harmless = ["ignore_default_excludes", "experimental_use_profile"];
        let others = self.rest.keys().map(|key| (key.as_str(), true, !harmless.contains(&key.as_str())));
        let keys: Vec<_> = narrowing.into_iter().chain(others).filter(|(_, is_set, _)| *is_set).collect();
        to.settings.env.pass.extend(keys.is_empty().then(|| "*".into()));
        for (key, _, leaks) in keys {
            if leaks {
                to.leak(
                    format!("{TABLE}.{key}"),
                    "the usual variables, such as PATH, always pass; blank one in `env.set`",
                );
            } else {
                to.note(format!("{TABLE}.{key}"), "only the usual variables pass; name others in `env.pass`");
            }
        }
    }
}
