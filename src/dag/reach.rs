//! Which sources' rows reach which outputs.

use super::graph::Node;
use super::{Dag, Feed, PortKind, Work};
use crate::output::Mode;
use crate::source::Source;

impl Dag {
    /// For each output, whether a node's rows can reach it.
    pub(crate) fn fed_by(&self, node: usize) -> Vec<bool> {
        let mut reached = vec![false; self.nodes.len()];
        for (index, later) in self.nodes.iter().enumerate().skip(node) {
            reached[index] = index == node || later.inputs.iter().any(|link| reached[link.from.node]);
        }
        self.feeds.iter().map(|feed| feed.from.iter().any(|port| reached[port.node])).collect()
    }

    /// Whether a node's rows can reach an output that appends.
    pub(crate) fn feeds_append(&self, node: usize) -> bool {
        self.feeds.iter().zip(self.fed_by(node)).any(|(feed, is_fed)| is_fed && feed.mode == Mode::Append)
    }

    /// Whether they can reach one that appends or upserts.
    pub(crate) fn feeds_added_rows(&self, node: usize) -> bool {
        self.feeds
            .iter()
            .zip(self.fed_by(node))
            .any(|(feed, is_fed)| is_fed && matches!(feed.mode, Mode::Append | Mode::Upsert))
    }

    /// Whether an output is fed by files that are not a lookup's.
    pub(crate) fn has_files_upstream(&self, feed: &Feed) -> bool {
        self.sources_of(feed).any(|(_, discovery)| discovery.lists_inputs())
    }

    /// The sources of an output that are not lookups, by node.
    pub(crate) fn sources_of(&self, feed: &Feed) -> impl Iterator<Item = (usize, &crate::source::Discovery)> {
        let upstream = self.upstream_of(feed);
        self.nodes.iter().enumerate().filter_map(move |(index, node)| match &node.work {
            Work::Read { discovery, lookup: false, .. } if upstream[index] => Some((index, discovery)),
            _ => None,
        })
    }

    /// The source upstream of a node that lists this file, with its name. It knows the file by the shortest name.
    pub(crate) fn source_of_file(&self, node: usize, location: &str) -> Option<(&str, &dyn Source)> {
        let upstream = self.nodes.iter().zip(self.upstream_of_node(node)).filter(|(_, is_upstream)| *is_upstream);
        let sources = upstream.filter_map(|(node, _)| match &node.work {
            Work::Read { source, .. } => Some((node, source.as_ref())),
            Work::Process(_) => None,
        });
        let (node, source) = sources.min_by_key(|(node, source)| (node.is_lookup, source.file_name(location).len()))?;
        Some((&node.name, source))
    }

    pub(crate) fn warnings_of_sources(&self) -> Vec<String> {
        let of_node = |node: &Node| {
            Vec::from_iter(
                node.discovery()
                    .iter()
                    .flat_map(|found| &found.warnings)
                    .map(|warning| format!("{}: {warning}", node.place())),
            )
        };
        self.nodes.iter().flat_map(of_node).collect()
    }

    /// Whether an output gets rejected rows as they are, and no others.
    pub(crate) fn takes_only_rejects(&self, feed: &Feed) -> bool {
        feed.from.iter().all(|port| self.port(*port).kind == PortKind::Rejected)
    }
}
