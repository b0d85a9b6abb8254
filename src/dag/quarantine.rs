//! Keeps a full run from deleting the rows that earlier runs rejected.
//!
//! Such a run replaces a partition with what its own input gives, so each partition of rejected rows must belong to
//! one input or one run. An incremental run rebuilds a partition from every file that feeds it, and needs none of this.

use super::{Dag, Feed, PortId, PortKind, Work};
use crate::names::quoted;
use crate::output::Mode;
use crate::{Error, Place, Result};

const SOURCE: &str = "source";
const RUN: &str = "run";

/// Refuses the outputs in which a full run could replace the rejected rows of other inputs.
pub(crate) fn check_quarantines(dag: &Dag) -> Result<()> {
    let shared = dag.feeds.iter().filter(|feed| {
        let takes_rejects = feed.from.iter().any(|port| dag.port(*port).kind == PortKind::Rejected);
        takes_rejects && replaces_across_runs(feed) && !is_by(feed, SOURCE)
    });
    let shared = shared.map(|feed| {
        let columns = quoted(&feed.partition_by);
        Error::invalid(format!(
            "its partitions by {columns} hold the rejected rows of every input, so a run would delete those of earlier ones"
        ))
        .with_help("add `source` to `partition_by`; or use mode `append`, or `replace` to keep only the latest run's")
        .with_setting("partition_by")
        .at(Place::Output(feed.output.clone()))
    });
    let unplaced = dag.origins_lost_before().into_iter().enumerate().filter_map(|(node, lost_in)| {
        let lost_in = lost_in?;
        let feed = dag.quarantine_by_source(node).filter(|_| dag.only_input(node).is_none())?;
        let vertex = &dag.nodes[node].name;
        Some(no_source(feed, &format!("the rows that `{vertex}` rejects lose their file in `{lost_in}`")))
    });
    Error::all(shared.chain(unplaced))
}

impl Dag {
    /// In a full run, the `source` for a node's rejected rows that have none, if an output needs one.
    pub(crate) fn default_source(&self, node: usize) -> Result<Option<&str>> {
        let Some(feed) = self.quarantine_by_source(node) else { return Ok(None) };
        let cause = || format!("`{}` rejected a row that does not show its file", self.nodes[node].name);
        self.only_input(node).map(Some).ok_or_else(|| no_source(feed, &cause()))
    }

    /// An output that the node's rejected rows reach, and that replaces them by their source.
    fn quarantine_by_source(&self, node: usize) -> Option<&Feed> {
        let port = PortId { node, port: self.nodes[node].rejected_port()? };
        self.feeds.iter().filter(|feed| replaces_across_runs(feed) && is_by(feed, SOURCE)).find(|feed| {
            let upstream = self.upstream_of(feed);
            feed.from.contains(&port) || self.readers(port).any(|(reader, _)| upstream[reader])
        })
    }

    /// The file that all of a node's rows come from, lookups aside, if there is just one.
    fn only_input(&self, node: usize) -> Option<&str> {
        let (upstream, is_lookup) = (self.upstream_of_node(node), self.nodes[node].is_lookup);
        let mut sources = self.nodes.iter().zip(upstream).filter_map(|(source, is_upstream)| {
            (is_upstream && source.is_lookup == is_lookup && matches!(source.work, Work::Read { .. })).then_some(source)
        });
        sources.next().filter(|_| sources.next().is_none())?.only_file()
    }
}

fn replaces_across_runs(feed: &Feed) -> bool {
    feed.mode == Mode::ReplacePartitions && !feed.partition_by.is_empty() && !is_by(feed, RUN)
}

fn is_by(feed: &Feed, column: &str) -> bool {
    feed.partition_by.iter().any(|name| name == column)
}

fn no_source(feed: &Feed, cause: &str) -> Error {
    Error::invalid(format!(
        "{cause}, and with no `source` they would replace the null partition, which other runs' rejected rows share"
    ))
    .with_help(
        "use mode `append`, or `replace` to keep only the latest run's; or reject the rows before that step; or, if it \
         is a join, mark the reference data with `lookup = true`",
    )
    .with_setting("mode")
    .at(Place::Output(feed.output.clone()))
}
