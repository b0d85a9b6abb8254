//! A source that stands for several tables has a node for each, and an output of `source.*` a feed for each.

use super::REJECTED_PORT;
use super::graph::{Dag, Feed, Node, PortId, Work};
use super::resolve::{Resolver, source_node};
use super::transform::PortKind;
use super::vertex::Vertex;
use super::wiring::split_input;
use crate::names::known_names;
use crate::output::{Mode, Output, SourceTable};
use crate::{Error, Place, Result, RunOptions};

impl Resolver<'_> {
    /// Adds the nodes of a source's tables, if it stands for any, after its own.
    pub(super) fn add_tables(&mut self, vertex: &Vertex, own: usize) {
        let Work::Read { source, discovery, .. } = self.dag.nodes[own].work.clone() else { return };
        for (table, discovery) in discovery.tables() {
            let name = format!("{}.{table}", vertex.name);
            let node = Node { name: name.clone(), is_table: true, ..source_node(vertex, &source, discovery.clone()) };
            match self.add(node) {
                Ok(index) => drop(self.tables.insert(name, index)),
                Err(mistake) => self.mistakes.push(mistake.at(Place::Source(name))),
            }
        }
    }

    /// The ports that `source.table` or `source.table.rejected` names.
    pub(super) fn table_port(&self, input: &str) -> Option<PortId> {
        let own = self.tables.get(input).filter(|_| split_input(input).1 != REJECTED_PORT);
        own.map(|&node| PortId { node, port: 0 }).or_else(|| {
            let node = *self.tables.get(input.strip_suffix(REJECTED_PORT)?.strip_suffix('.')?)?;
            Some(PortId { node, port: self.dag.nodes[node].rejected_port()? })
        })
    }

    /// Each of the outputs that one of `source.*` stands for, with its input. `None` if the source is not planned.
    pub(super) fn outputs_for_tables(&self, output: &Output, source: &str) -> Result<Option<Vec<(Output, PortId)>>> {
        let wrong = |message: String, help| Err(Error::invalid(message).with_help(help).with_setting("inputs"));
        if output.inputs.len() > 1 {
            return wrong(format!("`{source}.*` must be its only input"), "give the others an output of their own");
        }
        let Some(&own) = self.by_name.get(source) else { return Ok(None) };
        if self.dag.nodes[own].discovery().is_none_or(|discovery| discovery.tables.is_none()) {
            return wrong(
                format!("`{source}` has no tables for `{source}.*` to stand for"),
                "give a `sql` source the key `tables`",
            );
        }
        let for_table =
            |node: usize| Ok((output.for_table(split_input(&self.dag.nodes[node].name).1)?, PortId { node, port: 0 }));
        self.dag.tables_of(own).map(for_table).collect::<Result<_>>().map(Some)
    }
}

impl Dag {
    /// The nodes of a source's tables.
    pub(crate) fn tables_of(&self, source: usize) -> impl Iterator<Item = usize> {
        (source + 1..self.nodes.len())
            .take_while(move |&node| !self.nodes[source].is_table && self.nodes[node].is_table)
    }

    /// Adds the rejected rows of a source's tables to its own.
    pub(super) fn with_rejects_of_tables(&self, port: PortId) -> impl Iterator<Item = PortId> {
        let tables = self.tables_of(port.node).filter(move |_| self.port(port).kind == PortKind::Rejected);
        let rejects = tables.filter_map(|node| Some(PortId { node, port: self.nodes[node].rejected_port()? }));
        [port].into_iter().chain(rejects)
    }

    /// The table whose rows an output takes as they are. It moves a mirror to the port of the table's current rows.
    pub(super) fn table_feeding(&self, from: &mut [PortId], mode: Mode) -> Option<SourceTable> {
        let [port @ PortId { port: 0, .. }] = from else { return None };
        let node = &self.nodes[port.node];
        if mode == Mode::Mirror {
            port.port = node.ports.iter().position(|port| port.kind == PortKind::Current).unwrap_or(0);
        }
        let mut table = node.discovery()?.table.clone()?;
        table.name = node.is_table.then(|| node.name.clone());
        Some(table)
    }

    /// Marks what the run reads anew: everything, or the tables of these names.
    pub(crate) fn reset(&mut self, options: &RunOptions) -> Result<()> {
        let tables = || self.nodes.iter().filter(|node| node.is_table).map(|node| &node.name);
        if let Some(unknown) = options.reset_tables.iter().find(|name| tables().all(|known| known != *name)) {
            return Err(Error::invalid(format!("no source has the table `{unknown}` to reset"))
                .with_help(known_names(unknown, "tables", tables())));
        }
        for node in &mut self.nodes {
            node.is_reset = options.reset_state || options.reset_tables.contains(&node.name);
        }
        for index in 0..self.feeds.len() {
            let is_reset =
                self.feeds[index].mode == Mode::Mirror && (options.reset_state || self.is_fed_anew(&self.feeds[index]));
            if let Some(Feed { table, format, .. }) = self.feeds.get_mut(index).filter(|_| is_reset) {
                let table = table.get_or_insert_default();
                table.is_reset = true;
                *format = format.fed_by(table).unwrap_or_else(|| format.clone());
            }
        }
        Ok(())
    }

    /// Whether all of an output's sources are tables that were reset by name.
    pub(crate) fn is_fed_anew(&self, feed: &Feed) -> bool {
        let mut sources = self.sources_of(feed).map(|(node, _)| &self.nodes[node]).peekable();
        sources.peek().is_some() && sources.all(|node| node.is_table && node.is_reset)
    }
}
