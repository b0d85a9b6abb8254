//! Refuses a job in which the time or chance decides which rows an output has, or in which partition.

use crate::dag::{Dag, Feed, PortId, PortKind};
use crate::output::Mode;
use crate::{Error, Result};

const KEEP_ALL: &str = "compare with a date from the rows or a variable; or keep the other rows too, with a `validate` \
                        or a `route` whose ports all go to `append` or `upsert` outputs";

/// A row is judged when its file is read, which for a partition is again at every rebuild, and otherwise only once.
pub(super) fn check_drift(dag: &Dag, feed: &Feed) -> Result<()> {
    let is_rebuilt = feed.mode == Mode::ReplacePartitions;
    let upstream = dag.upstream_of(feed);
    for (index, node) in dag.nodes.iter().enumerate().filter(|(index, _)| upstream[*index]) {
        // The first row on any other unread port fails the run.
        let loses_a_port = node
            .ports
            .iter()
            .enumerate()
            .any(|(port, declared)| declared.kind == PortKind::Plain && !dag.is_read(PortId { node: index, port }));
        let routes_by = node.volatility.routes_by.as_ref().filter(|_| is_rebuilt || loses_a_port);
        if let Some(call) = node.volatility.drops_by.as_ref().or(routes_by) {
            let vertex = &node.name;
            return Err(Error::invalid(format!(
                "`{vertex}` picks its rows by {call}, so a row that one run leaves out is lost though a later one would keep it"
            ))
            .with_help(KEEP_ALL));
        }
    }
    for column in feed.partition_by.iter().filter(|_| is_rebuilt) {
        if let Some(call) = feed.from.iter().find_map(|port| dag.volatile_columns(*port).remove(column)) {
            return Err(Error::invalid(format!(
                "its partition column `{column}` comes from {call}, so rows would drift to other partitions and be lost"
            ))
            .with_help("partition by a value of the rows themselves, or use mode `append`, which writes each row once")
            .with_setting("partition_by"));
        }
    }
    Ok(())
}
