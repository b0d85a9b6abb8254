//! Which sources' rows reach which outputs.

use super::{Dag, Feed, PortKind, Work};
use crate::output::Mode;
use crate::source::Source;

impl Dag {
    /// Whether a node's rows can reach an output that appends.
    pub(crate) fn feeds_append(&self, node: usize) -> bool {
        self.feeds.iter().any(|feed| feed.mode == Mode::Append && self.upstream_of(feed)[node])
    }

    /// Whether they can reach one that appends or upserts.
    pub(crate) fn feeds_added_rows(&self, node: usize) -> bool {
        self.feeds.iter().any(|feed| matches!(feed.mode, Mode::Append | Mode::Upsert) && self.upstream_of(feed)[node])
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

    /// Whether an output gets rejected rows as they are, and no others.
    pub(crate) fn takes_only_rejects(&self, feed: &Feed) -> bool {
        feed.from.iter().all(|port| self.port(*port).kind == PortKind::Rejected)
    }
}
