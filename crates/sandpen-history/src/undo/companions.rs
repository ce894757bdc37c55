//! A database's later journal would be played into its old content, and ruin it.

use sandpen_policy::catalog::JOURNAL_ENDINGS;

use super::plan::{Deed, Plan};
use crate::folders::Folders;
use crate::span::Span;

pub fn find_strays(span: &Span, plan: &mut Plan) {
    let (tree, mut folders) = (&span.tree, Folders::default());
    let is_rewritten =
        |&node: &_| plan.deeds[node] == Deed::Mend && tree.original(node).is_some_and(|it| it.is_rewritten);
    let replaced = (0..plan.deeds.len()).filter(is_rewritten).chain(plan.displace.iter().copied());
    for file in replaced.filter_map(|node| plan.destination(tree, node)).collect::<Vec<_>>() {
        for ending in JOURNAL_ENDINGS {
            let mut journal = file.clone();
            journal.as_mut_os_string().push(ending);
            let is_planned = |node| plan.deeds[node] != Deed::Nothing;
            let has_plan = tree.find(&journal).is_some_and(is_planned) || plan.conflicts.contains(&journal);
            let facts = folders.facts(&journal).ok().flatten().filter(|_| !has_plan);
            if facts.is_some_and(|facts| facts.is_file() && facts.size > 0 && facts.modified > span.start()) {
                plan.conflicts.push(journal.clone());
                plan.strays.push(journal);
            }
        }
    }
}
