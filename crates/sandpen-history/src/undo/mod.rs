//! Taking steps back. An undo is recorded like any command, so it can be taken back too, also when it was cut off.

mod companions;
mod hands;
mod links;
mod plan;
mod repositories;
mod restore;

use std::io;

use sandpen_policy::text::size;

use self::hands::Hands;
pub use self::hands::{Intent, Permit};
use self::plan::Plan;
use crate::past::{Past, nothing};
use crate::record::Recorder;
use crate::store::summary::{Header, Kind, Summary};
use crate::{Change, ChangeKind, Selection, Undo, Undone};

pub struct Undoer<'a> {
    pub past: Past,
    pub how: Undo,
    /// For one that a sandbox asks for. It is asked before each act.
    pub permit: Option<Permit<'a>>,
    /// Is told how many entries are done, and of how many.
    pub progress: &'a dyn Fn(usize, usize),
}

impl Undoer<'_> {
    pub fn undo(&mut self, selection: &Selection) -> io::Result<Undone> {
        // Before the turn is taken, since a running step may need one to end.
        let _ = self.past.choose(selection);
        self.in_turn(Kind::Undo, selection, |past| {
            let mut steps = past.choose(selection)?;
            if let [step] = &steps[..]
                && selection.since.is_none()
            {
                if step.is_undone {
                    return Err(nothing(format!(
                        "step {} is undone already; `sandpen redo` takes an undo back",
                        step.id
                    )));
                }
                let is_part =
                    |it: &&Summary| it.header.is_partial && !it.is_undone && it.header.undoes.first() == Some(&step.id);
                let parts: Vec<_> = past.steps.iter().filter(is_part).cloned().collect();
                steps.extend(parts);
            }
            Ok(steps)
        })
    }

    pub fn redo(&mut self) -> io::Result<Undone> {
        self.in_turn(Kind::Redo, &Selection::default(), |past| {
            Ok(vec![past.newest(Kind::Undo).ok_or_else(|| nothing("there is no undo to take back"))?.clone()])
        })
    }

    /// No broker of this workspace changes anything meanwhile, and no other undo.
    fn in_turn(
        &mut self,
        kind: Kind,
        selection: &Selection,
        choose: impl FnOnce(&mut Past) -> io::Result<Vec<Summary>>,
    ) -> io::Result<Undone> {
        let turn = self.past.store.turn();
        turn.iter().try_for_each(|turn| turn.lock())?;
        self.past.refresh()?;
        let mut notices = Vec::new();
        if let Some((was, repaired)) = self.repair()? {
            if was != kind || repaired.step.is_none() {
                return Ok(repaired);
            }
            notices = repaired.notices;
        }
        let steps = choose(&mut self.past)?;
        // An undo may store past the limit, and a sandbox could repeat it without end.
        let most = self.past.store.limits.max_size;
        if self.permit.is_some() && self.past.store.shrink(None)? / 2 > most {
            return Err(io::Error::other(format!("the store is far past its {}; only the user can undo", size(most))));
        }
        let done = self.take_back(kind, steps, selection).map_err(|cause| match self.repair() {
            Ok(None) => cause,
            Ok(Some((_, repaired))) if repaired.is_whole() => {
                io::Error::new(cause.kind(), format!("{cause}; all is as it was before"))
            }
            _ => io::Error::other(format!("{cause}; it is half done, and the next undo or redo mends that")),
        });
        let id = done.as_ref().ok().and_then(|done| done.step.as_ref()?.id.parse().ok());
        let _ = id.is_some().then(|| self.past.store.shrink(id));
        done.map(|done| Undone { notices: [notices, done.notices].concat(), ..done })
    }

    /// Takes back an undo or a redo that was cut off, and says which of the two it was.
    fn repair(&mut self) -> io::Result<Option<(Kind, Undone)>> {
        let is_broken = |step: &&Summary| step.header.kind != Kind::Command && step.is_cut_off() && !step.is_undone;
        let broken: Vec<_> = self.past.steps.iter().filter(is_broken).cloned().collect();
        let Some((id, kind)) = broken.first().map(|step| (step.id, step.header.kind)) else { return Ok(None) };
        // It leads back to what was there a moment ago.
        let permit = self.permit.take();
        let done = self.take_back(Kind::Repair, broken, &Selection::default());
        self.permit = permit;
        let mut done = done?;
        done.notices.insert(0, format!("step {id} was cut off halfway, so that is taken back first"));
        if let Some(step) = done.step.as_ref().filter(|_| !done.conflicts.is_empty()) {
            let (first, id) = (std::mem::take(&mut done.conflicts).remove(0), &step.id);
            let how = format!("`sandpen undo {id} --force -- PATH` brings one back");
            done.notices.push(format!("that overwrote later edits, as to {}; {how}", first.display()));
        }
        Ok(Some((kind, done)))
    }

    fn take_back(&mut self, kind: Kind, steps: Vec<Summary>, selection: &Selection) -> io::Result<Undone> {
        let is_named = |step: &&Summary| step.is_listed() && !(step.header.is_partial && steps.len() > 1);
        let from: Vec<_> = steps.iter().filter(is_named).map(Summary::step).collect();
        let span = self.past.span(steps, selection)?;
        let plan = Plan::of(&span)?;
        let mut done = Undone { conflicts: plan.conflicts.clone(), lost: plan.lost.clone(), ..Undone::default() };
        if self.how.dry_run || !done.conflicts.is_empty() && !self.how.force {
            let changes = span.tree.changes().into_iter().filter(|change| span.covers(&change.path));
            return Ok(Undone { from, changes: changes.map(reversed).collect(), ..done });
        }
        let ids: Vec<_> = span.steps.iter().map(|step| step.id).collect();
        let name = match (&selection.since, kind) {
            (Some(since), _) => format!("sandpen undo --since {since}"),
            (None, Kind::Redo) => format!("sandpen redo (of {})", ids[0]),
            (None, _) => format!("sandpen undo {}", ids[0]),
        };
        let paths = selection.paths.iter().map(|path| path.strip_prefix(&span.store.workspace).unwrap_or(path));
        let paths: String = paths.map(|path| format!(" {}", path.display())).collect();
        let name = if paths.is_empty() { name } else { format!("{name} --{paths}") };
        let mut header = Header::new(kind, &name, span.store.limits.max_age);
        (header.undoes, header.is_partial) = (ids, plan.is_partial);
        let mut recorder = Recorder::with_header(span.store.clone(), self.past.host.clone(), header);
        let id = recorder.start().map_err(|cause| io::Error::other(format!("cannot record the undo: {cause}")))?;
        let permit = self.permit.as_mut().map(|permit| &mut **permit as _);
        let restored =
            restore::carry_out(&span, &plan, Hands::new(&mut recorder, permit, self.how.force), self.progress);
        let sealed = if restored.is_ok() { recorder.seal(false) } else { recorder.give_up() };
        if span.steps.iter().any(|step| step.header.kind == Kind::Command && step.is_cut_off()) {
            done.notices.push(
                "its sandbox was killed, so later edits to its files can't be told from its own; \
                 `sandpen redo` brings back all that this replaced"
                    .into(),
            );
        }
        if let Some(path) = plan.still_open.first() {
            let whose = "so later edits to it can't be told from the step's own; `sandpen redo` brings them back";
            done.notices.push(format!("the step's processes still had {} open, {whose}", path.display()));
        }
        done.changes = recorder.changes();
        drop(recorder);
        self.past.refresh()?;
        done.notices.extend(restored?);
        sealed?;
        let step = self.past.steps.iter().find(|step| step.id == id).map(Summary::step);
        Ok(Undone { from, step, ..done })
    }
}

fn reversed(change: Change) -> Change {
    let kind = match change.kind {
        ChangeKind::Created => ChangeKind::Deleted,
        ChangeKind::Modified => ChangeKind::Modified,
        ChangeKind::Deleted => ChangeKind::Created,
    };
    Change { kind, ..change }
}
