//! A mirror that lacks some of the committed changes is given its whole table again, and never just the new ones.

use std::collections::BTreeSet;

use crate::Result;
use crate::dag::Dag;
use crate::output::GroupMember;
use crate::reconcile::{Committed, Reconciliation};
use crate::state::position_of;

/// The tables, as `source.table`, of which this run would give such a mirror only changes.
pub(super) fn tables_to_reload(
    (dag, members): (&Dag, &[GroupMember]),
    committed: Committed<'_>,
    reconciliation: &Reconciliation,
    is_forced: bool,
) -> Result<BTreeSet<String>> {
    let mut reloads = BTreeSet::new();
    for (feed, member) in dag.feeds.iter().zip(members).filter(|(feed, _)| feed.is_partial_mirror()) {
        let node = &dag.nodes[feed.from[0].node];
        let (table, has_changes) = (&node.name, node.discovery().is_some_and(|found| found.has_new_rows == Some(true)));
        let is_harmed = member.destination.is_altered || (member.destination.is_empty && has_changes);
        let has_had_all = position_of(committed.tables, table)?
            .is_some_and(|position| position.destinations.contains(&member.ledger_name()));
        let is_restored = reconciliation.outputs.get(member.number).is_some_and(|output| output.restore.is_some());
        let was_abandoned = committed.history.latest_commit().is_some_and(|run| run.has_abandoned(&member.name));
        reloads.extend((is_forced || !has_had_all || is_restored || is_harmed || was_abandoned).then(|| table.clone()));
    }
    Ok(reloads)
}
