//! What a full run leaves for the next one to judge by.

use super::Quarantines;
use super::files::Parts;
use crate::Result;
use crate::commit::{RunStrategy, StateUpdate};
use crate::dag::{Dag, Feed};
use crate::incremental::note_partitions;
use crate::source::SourceInput;
use crate::state::InputSet;

#[derive(Default)]
pub(crate) struct FullRunRecord {
    pub(crate) parts: Parts,
    pub(crate) quarantines: Quarantines,
}

impl RunStrategy for FullRunRecord {
    fn record(self: Box<Self>, update: StateUpdate<'_>) -> Result<()> {
        let StateUpdate { dag, members, files, done, reconciliation, changes, .. } = update;
        for (feed, output) in dag.feeds.iter().zip(&mut reconciliation.outputs) {
            let listed = files.iter().flat_map(|(&node, files)| {
                files.listing.iter().enumerate().map(move |(file, input)| (node, file, input))
            });
            let read = listed.filter_map(|(node, file, input)| {
                Some((node, file, input, *done.fingerprints.get(&(node, input.location().to_owned()))?))
            });
            output.state.inputs = feed.mode.rebuilds().then(|| inputs_of(dag, feed, &self.parts, read));
        }
        self.quarantines.record((dag, members), (files, &done.fingerprints), &mut done.traces, changes);
        note_partitions(members, &done.traces, changes);
        Ok(())
    }
}

/// Identifies those of the files, each given with its node, place and fingerprint, that give an output rows.
pub(super) fn inputs_of<'a>(
    dag: &Dag,
    feed: &Feed,
    parts: &Parts,
    files: impl Iterator<Item = (usize, usize, &'a SourceInput, u128)>,
) -> String {
    let (upstream, mut inputs) = (dag.upstream_of(feed), InputSet::default());
    for (node, file, input, fingerprint) in files.filter(|(node, ..)| upstream[*node]) {
        if parts.get(&node).and_then(|parts| parts.get(&file)).is_none_or(|part| part.start < input.size()) {
            inputs.add_file(input.location(), fingerprint);
        }
    }
    inputs.spell()
}
