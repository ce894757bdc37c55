//! What a link or a whole folder would change for the host's tools, if it came to a place.

use std::path::{Path, PathBuf};

use super::git::strands_worktree;
use super::references::checkouts_at;
use super::unguarded::{LEADS_THERE, enters_a_process, may_lead_there, way_along};
use super::{Guard, moved, settings};
use crate::files::present;
use crate::git::Checkout;
use crate::rules::link_on_the_way;
use crate::{Cause, Effect, Rule, resolve};

const LED_ELSEWHERE: &str = "a pointer or a remote leads here, and would then lead elsewhere";

/// Whether `content`, standing at `place`, has an entry at `path` or a link on the way. No content stands for a link.
fn supplies(place: &Path, content: Option<&Path>, path: &Path) -> bool {
    path.starts_with(place)
        && content.is_none_or(|content| {
            link_on_the_way(content, path, place.iter().count()) || present(&moved(path, place, content))
        })
}

impl Guard<'_> {
    /// What is wrong with a link to `target` at `place`, if anything.
    pub fn refuses_link(&mut self, place: &Path, target: &Path, rule: &Rule) -> Option<Cause> {
        self.survey.catch_up();
        if may_lead_there(target.as_os_str().as_encoded_bytes())
            || enters_a_process(&way_along(&place.with_file_name(target)))
        {
            return Some(Cause::fixed(LEADS_THERE));
        }
        let is_on_a_way = self.survey.known.values().flat_map(|found| &found.ways).any(|way| way == place);
        self.refuses_to_supply(place, None, rule).or_else(|| is_on_a_way.then(|| Cause::git(LED_ELSEWHERE)))
    }

    /// What is wrong with the folder now at `content` moving to `place`, if anything.
    pub fn refuses_move(&mut self, place: &Path, content: &Path, rule: &Rule) -> Option<Cause> {
        self.survey.catch_up();
        if strands_worktree(place, content) {
            return Some(Cause::git("a worktree's git folder must stay in its repository"));
        }
        let mut ways = self.survey.known.values().flat_map(|found| &found.ways).filter(|way| way.starts_with(place));
        if ways.any(|way| link_on_the_way(content, way, place.iter().count())) {
            return Some(Cause::git(LED_ELSEWHERE));
        }
        let mut inner = self.survey.within(content).flat_map(|top| checkouts_at(top));
        let problem = inner.find_map(|checkout| self.refuses_to_leave(&checkout, content, place));
        drop(inner);
        let problem = problem.or_else(|| self.refuses_for_pointers(place, content));
        problem.map(|what| Cause::git(&what)).or_else(|| self.refuses_to_supply(place, Some(content), rule))
    }

    fn refuses_to_supply(&mut self, place: &Path, content: Option<&Path>, rule: &Rule) -> Option<Cause> {
        let around = self.runs_around(place.parent()?);
        let known = || self.survey.known.iter();
        let mut runs = around.iter().map(|(path, _)| path).chain(known().flat_map(|(_, found)| &found.runs));
        if runs.any(|path| supplies(place, content, path)) {
            return Some(Cause::git("git would find hooks here"));
        }
        let linked = known().find_map(|(project, found)| {
            let top = found.settings.iter().find(|path| supplies(place, content, path))?;
            Some(settings::Settings { project: project.clone(), top: top.clone() })
        });
        let named =
            || settings::supplied(place, content).filter(|it| rule.effect == Effect::Write || it.are_a_repositorys());
        linked.or_else(named).map(|settings| Cause::settings(&settings, &settings.top))
    }

    /// A checkout whose pointer leads into `place` must not find hooks waiting when a repository comes there.
    fn refuses_for_pointers(&self, place: &Path, content: &Path) -> Option<String> {
        self.survey.known.iter().find_map(|(top, found)| {
            let git = found.git.as_ref().filter(|git| git.starts_with(place))?;
            let now = moved(git, place, content);
            let common = git.ancestors().nth(2).filter(|_| present(&now.join("commondir"))).unwrap_or(git);
            self.refuses_checkout(&Checkout { top: top.clone(), common: moved(common, place, content), git: now })
        })
    }

    /// What a checkout names by a relative path leads elsewhere once a folder around it has moved.
    fn refuses_to_leave(&self, checkout: &Checkout, from: &Path, to: &Path) -> Option<String> {
        let (home, top) = (&self.plan.home, moved(&checkout.top, from, to));
        let leaves = |path: &PathBuf| path.starts_with(from) && !resolve(path).path.starts_with(from);
        let changed =
            |path: PathBuf| Some(moved(&path, from, to)).filter(|new| resolve(new).path != resolve(&path).path);
        let finds_waiting = |path: PathBuf| Some(resolve(&path)).is_some_and(|it| it.exists() || !it.links.is_empty());
        if checkout
            .runs(home, &self.plan.shared_hooks())
            .into_iter()
            .filter(leaves)
            .filter_map(changed)
            .any(finds_waiting)
        {
            return Some("a checkout that would find other hooks there".into());
        }
        let mut places = checkout.places(home).into_iter().filter(leaves).filter_map(changed);
        if places.any(|place| enters_a_process(&way_along(&place))) {
            return Some(LEADS_THERE.into());
        }
        let git = checkout.pointer().filter(leaves).and_then(changed).map(|git| resolve(&git).path)?;
        if !self.is_guarded(&git) && present(&git) {
            return Some("a pointer to anything but a guarded git folder".into());
        }
        let waiting_at = |top: &Path| self.refuses_checkout(&Checkout::new(top, git.clone()));
        waiting_at(&checkout.top).or_else(|| waiting_at(&top))
    }
}
