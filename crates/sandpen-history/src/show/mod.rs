//! What steps changed, for people and models to read.

mod loss;
mod patch;
mod sides;

use std::io;
use std::path::Path;

use crate::past::Past;
use crate::{Change, Patch, Selection};

impl Past {
    pub fn changes(&mut self, selection: &Selection) -> io::Result<Vec<Change>> {
        let steps = self.choose(selection)?;
        let span = self.span(steps, selection)?;
        let undone = sides::returned(&span);
        let is_shown = |change: &Change| span.covers(&change.path) && !undone.contains(change.path.as_os_str());
        Ok(span.tree.changes().into_iter().filter(is_shown).collect())
    }

    /// Nothing is shown of a file that `may_read` refuses.
    pub fn patch(&mut self, selection: &Selection, may_read: &dyn Fn(&Path) -> bool) -> io::Result<Patch> {
        let steps = self.choose(selection)?;
        let span = self.span(steps, selection)?;
        let (mut patch, changed) = (patch::of(&span, may_read), span.tree.differences());
        let is_changed = |wanted: &Path| {
            changed.keys().map(Path::new).any(|path| path.starts_with(wanted) || wanted.starts_with(path))
        };
        let unchanged = span.paths.iter().filter(|wanted| !is_changed(wanted));
        patch.notices.extend(unchanged.map(|path| format!("{} was not changed", path.display())));
        Ok(patch)
    }

    /// What the newest step deleted that git can't bring back, if that is much, and what of it was not kept.
    pub fn loss(&self) -> Option<crate::Loss> {
        let step =
            self.steps.last().filter(|it| it.end.is_some_and(|end| end.deleted >= loss::MANY || !it.is_complete))?;
        loss::of(&self.span(vec![step.clone()], &Selection::default()).ok()?)
    }
}
