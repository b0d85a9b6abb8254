//! Where in a DAG rows still show their file and line, and where anything looks at those.

use super::{Dag, Link, Node, PortId, PortKind};
use crate::collector::MAIN_PORT;
use crate::edge::Routing;

/// Which rows of a vertex's main port keep the origins that they came with.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum OriginsKept {
    /// Every row.
    All,
    /// Not those that are made from lookups alone, for example.
    Some,
    /// No row.
    None,
}

impl Node {
    pub(crate) fn rejected_port(&self) -> Option<usize> {
        self.ports.iter().position(|port| port.kind == PortKind::Rejected)
    }
}

impl Dag {
    /// Whether a vertex downstream may reject one of the node's rows, and would then give its origin.
    pub(crate) fn needs_origins_of(&self, node: usize) -> bool {
        let mut is_needed = vec![false; self.nodes.len()];
        for (index, reader) in self.nodes.iter().enumerate().rev() {
            let passes_on = is_needed[index] && reader.origins_kept != OriginsKept::None;
            if passes_on || reader.rejected_port().is_some() {
                reader.inputs.iter().for_each(|link| is_needed[link.from.node] = true);
            }
        }
        is_needed[node]
    }

    /// For each node, a vertex upstream that is known to give it rows without origins.
    pub(super) fn origins_lost_before(&self) -> Vec<Option<&str>> {
        let mut lost: Vec<Option<&str>> = Vec::new();
        for node in &self.nodes {
            let mut links = node.inputs.iter().filter(|link| !self.is_side_input(link));
            let before = links.find_map(|link| self.loses_origins(link.from).or(lost[link.from.node]));
            lost.push(before);
        }
        lost
    }

    fn loses_origins(&self, id: PortId) -> Option<&str> {
        let (node, port) = (&self.nodes[id.node], self.port(id));
        let loses =
            port.kind == PortKind::Rejected || (port.name == MAIN_PORT && node.origins_kept != OriginsKept::All);
        loses.then_some(&node.name)
    }

    /// Whether the reader's rows take no origins from this input, as from the lookup of a join.
    fn is_side_input(&self, link: &Link) -> bool {
        match &self.nodes[link.from.node] {
            combiner if combiner.is_combiner => combiner.origins_kept == OriginsKept::None,
            _ => matches!(link.edge.routing, Routing::Broadcast),
        }
    }
}
