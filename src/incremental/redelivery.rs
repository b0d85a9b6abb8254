//! Finds the files whose earlier rows a rebuild deletes, so that the commit can judge what takes their place.

use super::rebuild::{Listings, Rebuild};
use crate::Result;
use crate::commit::Redelivery;
use crate::dag::{Node, Work};
use crate::error::catch_panic;
use crate::runtime::{TasksDone, records_read};
use crate::source::Prefix;
use crate::state::Graph;

impl Rebuild {
    /// `graph` is as the last commit left it.
    pub(super) async fn redeliveries(
        &self,
        listings: Listings<'_>,
        graph: &Graph,
        done: &TasksDone,
    ) -> Result<Vec<Redelivery>> {
        let is_untraced = graph.output(&self.id)?.is_none_or(|record| record.is_untraced);
        let mut redeliveries = Vec::new();
        for &source in &self.sources {
            let (node, file_changes) = (&listings.dag.nodes[source], &listings.file_changes[&source]);
            let those_that_fed = |locations: Vec<&str>| {
                let mut fed = Vec::new();
                for location in locations {
                    let may_have = is_untraced && graph.input(&node.name, location)?.is_some_and(|old| old.size > 0);
                    if may_have || !graph.feeds(&self.id, &node.name, location)?.is_empty() {
                        fed.push(location.to_owned());
                    }
                }
                Result::<_>::Ok(fed)
            };
            // The rows of a copy come from its original.
            let changed = file_changes.changed.iter().filter(|file| !file_changes.repeats.contains_key(file));
            let files = those_that_fed(changed.map(|&file| node.listing()[file].location()).collect())?;
            let read = records_read(&done.counters, &node.name).unwrap_or(0);
            let by_file = node.listing().iter().map(|input| done.rejects.of_file(&node.name, input.location()).judged);
            let is_counted_by_file = !files.is_empty() && by_file.sum::<u64>() >= read;

            let may_have_lost_all = read == 0
                && (!those_that_fed(file_changes.removed.iter().map(String::as_str).collect())?.is_empty()
                    || graph.inputs(&node.name).is_empty());
            let present = || file_changes.present.iter().map(|&file| node.listing()[file].location()).collect();
            // A rebuild of every partition has read every file.
            let has_no_other_rows = may_have_lost_all
                && (self.partitions.is_none() || (those_that_fed(present())?.is_empty() && !has_rows(node).await?));
            let output = listings.dag.feeds[self.output].output.clone();
            redeliveries.push(Redelivery { output, source, files, is_counted_by_file, has_no_other_rows });
        }
        Ok(redeliveries)
    }
}

/// Whether any of a source's files has a row. Where the source cannot tell, a file with bytes does.
async fn has_rows(node: &Node) -> Result<bool> {
    let Work::Read { source, discovery, .. } = &node.work else { return Ok(false) };
    let mut inputs = Vec::from_iter(discovery.inputs().iter().filter(|input| input.size() > 0));
    let Some(files) = source.input_files() else { return Ok(!inputs.is_empty()) };
    inputs.sort_by_key(|input| input.size());
    for input in inputs {
        let held = catch_panic(files.prefix(discovery, input, input.size())).await;
        if held.map_err(|error| error.at(node.place()))? != Prefix::NoRows {
            return Ok(true);
        }
    }
    Ok(false)
}
