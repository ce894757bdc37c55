//! Plans for back ends that can't lay one folder over another: private folders get real paths, and variables lead the
//! tools to them.

use std::path::{Path, PathBuf};

use super::Shadow;
use crate::{Effect, Found, Plan, Reason, Rule, Rules};

/// Maven has a property where other tools have a variable.
const MAVEN: &str = "maven.repo.local";

impl Plan {
    /// Makes the host's caches read-only, and gives each tool a shadow of its own.
    pub fn without_overlays(&mut self) {
        let maven = self.home.join(".m2");
        if self.rules.around(&maven).next().is_some_and(|rule| rule.effect == Effect::Private) {
            let path = self.shadow_folder().join("maven");
            self.shadows.push(Shadow {
                variable: MAVEN.into(),
                source: maven.join("repository"),
                path,
                ..Shadow::default()
            });
        }
        let asked =
            |rule: &&Rule| rule.reason == Reason::Asked && matches!(rule.effect, Effect::Cache | Effect::Private);
        for rule in self.rules.literal().filter(asked) {
            self.notices.push(format!(
                "the {} back end can't make {} private, so it is read-only",
                self.backend,
                rule.shown()
            ));
        }
        self.replace_effects(|rule| match rule.effect {
            Effect::Cache => Some(Effect::Read),
            Effect::Private => None,
            other => Some(other),
        });
        self.shadows.iter_mut().for_each(|shadow| shadow.in_use = true);
    }

    pub fn shadow_folder(&self) -> PathBuf {
        self.cache_root.join("tools")
    }

    /// Leads each tool to its shadow, once `shadow_folder` exists.
    pub fn use_shadows(&mut self) {
        self.rules.add(Rule::built_in(self.shadow_folder(), Found::Folder, Effect::Scratch, Reason::Private));
        for shadow in self.shadows.clone().into_iter().filter(|shadow| shadow.in_use) {
            match &*shadow.variable {
                MAVEN => self.tell_maven(MAVEN, &shadow.path),
                variable => {
                    let mut value = shadow.path.into_os_string();
                    value.push(shadow.suffix);
                    self.env.insert(variable.into(), value);
                }
            }
        }
    }

    /// Puts `temp`, a real folder that lasts as long as the sandbox, in place of the usual temp folders.
    pub fn with_temp_at(&mut self, temp: &Path) {
        self.replace_effects(|rule| Some(if rule.effect == Effect::Temp { Effect::Closed } else { rule.effect }));
        self.rules.add(Rule::built_in(temp.into(), Found::Folder, Effect::Scratch, Reason::Private));
        self.env.insert("TMPDIR".into(), temp.into());
    }

    fn tell_maven(&mut self, property: &str, path: &Path) {
        // Maven's launcher splits this variable at white space, with no way to quote.
        if let Some(path) = path.to_str().filter(|path| !path.contains(char::is_whitespace)) {
            self.env.entry("MAVEN_OPTS".into()).or_default().push(format!(" -D{property}={path}"));
        }
    }

    pub fn retain_rules(&mut self, keep: impl Fn(&Rule) -> bool) {
        self.replace_effects(|rule| keep(rule).then_some(rule.effect));
    }

    fn replace_effects(&mut self, replace: impl Fn(&Rule) -> Option<Effect>) {
        let mut rules = Rules::new(self.rules.folds_case());
        for rule in self.rules.literal().chain(self.rules.patterns()) {
            if let Some(effect) = replace(rule) {
                rules.add(Rule { effect, ..rule.clone() });
            }
        }
        self.rules = rules;
    }
}
