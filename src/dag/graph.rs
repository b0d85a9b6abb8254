//! A checked DAG.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;

use super::constraints::OrderedConstraints;
use super::origins::OriginsKept;
use super::vertex::OnChange;
use super::volatility::{VolatileCall, Volatility};
use super::{Dependence, Edge, Port, PortKind, Processor, ProgramFile, RejectLimit};
use crate::Place;
use crate::keyed::Keyed;
use crate::output::{Mode, Output, OutputFormat, SourceTable};
use crate::source::{Discovery, Metadata, Source, SourceInput};

#[derive(Clone)]
pub(crate) struct Dag {
    /// Each after those that it reads.
    pub(crate) nodes: Vec<Node>,
    /// In the order of the job's outputs.
    pub(crate) feeds: Vec<Feed>,
    /// The vertices and outputs that an offline check could not reach. Empty for a DAG that can run.
    pub(crate) unchecked: Vec<Place>,
}

#[derive(Clone)]
pub(crate) struct Node {
    /// A combiner has the name of the vertex that it serves.
    pub(crate) name: String,
    pub(crate) work: Work,
    pub(crate) is_combiner: bool,
    /// Whether it is a combiner that takes all of its vertex's inputs.
    pub(crate) is_first_half: bool,
    pub(crate) ports: Vec<Port>,
    pub(crate) inputs: Vec<Link>,
    /// The number of tasks that was asked for, here or by the vertex that this one is fused to.
    pub(crate) parallelism: Option<usize>,
    /// The input in whose tasks it runs.
    pub(crate) fused_input: Option<usize>,
    pub(crate) cpus: usize,
    pub(crate) max_rejected: Option<RejectLimit>,
    pub(crate) holds_rows: bool,
    /// The columns that a combiner gets, if not all.
    pub(crate) reads_only: Option<Vec<usize>>,
    /// The columns of its input whose values matter, if not all do.
    pub(crate) looks_at: Option<Vec<usize>>,
    pub(crate) keyed: Option<Arc<Keyed>>,
    pub(crate) constraints: Option<OrderedConstraints>,
    /// The size of the files upstream, if all its sources list theirs.
    pub(crate) source_bytes: Option<u64>,
    /// Whether its rows are made from lookups alone.
    pub(crate) is_lookup: bool,
    pub(crate) dependence: Dependence,
    pub(crate) origins_kept: OriginsKept,
    pub(crate) volatility: Volatility,
    /// Changes whenever the same input may give other rows, unless that is the doing of `files`.
    pub(crate) definition: String,
    pub(crate) files: Vec<ProgramFile>,
    /// What a source's last columns hold.
    pub(crate) metadata: Vec<Metadata>,
    pub(crate) on_change: OnChange,
    /// Whether it is one of the tables that a source stands for. Its name is then `source.table`.
    pub(crate) is_table: bool,
    /// Whether the run reads it anew.
    pub(crate) is_reset: bool,
}

#[derive(Clone)]
#[expect(clippy::large_enum_variant, reason = "there is one for each vertex")]
pub(crate) enum Work {
    Read { source: Arc<dyn Source>, discovery: Discovery, lookup: bool },
    Process(Arc<dyn Processor>),
}

/// One port of one node, by their places in `Dag::nodes` and `Node::ports`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct PortId {
    pub(crate) node: usize,
    pub(crate) port: usize,
}

#[derive(Debug, Clone)]
pub(crate) struct Link {
    /// The input's name.
    pub(crate) name: String,
    pub(crate) from: PortId,
    pub(crate) edge: Edge,
}

/// The rows of one output.
#[derive(Clone)]
pub(crate) struct Feed {
    pub(crate) output: String,
    pub(crate) schema: SchemaRef,
    pub(crate) from: Vec<PortId>,
    pub(crate) mode: Mode,
    pub(crate) partition_by: Vec<String>,
    /// Whether an upsert leaves the same rows in whatever order they come.
    pub(crate) ignores_order: bool,
    pub(crate) format: Arc<dyn OutputFormat>,
    /// Set if it takes a table's rows as they are.
    pub(crate) table: Option<SourceTable>,
}

impl Feed {
    pub(crate) fn to_output(&self) -> Output {
        Output::shared(&self.output, self.format.clone())
    }

    /// Whether it is a mirror that gets only changes.
    pub(crate) fn is_partial_mirror(&self) -> bool {
        self.mode == Mode::Mirror && self.table.as_ref().is_some_and(SourceTable::is_partial)
    }

    /// Whether the run deletes rows because it does not bring them.
    pub(crate) fn deletes(&self) -> bool {
        self.mode.deletes() && !self.is_partial_mirror()
    }
}

impl Node {
    /// A node that is no vertex of the job: one task that passes on single rows.
    pub(crate) fn plain(name: &str, work: Work, ports: Vec<Port>, inputs: Vec<Link>) -> Self {
        Self {
            name: name.to_owned(),
            work,
            is_combiner: false,
            is_first_half: false,
            ports,
            inputs,
            parallelism: Some(1),
            fused_input: None,
            cpus: 1,
            max_rejected: None,
            holds_rows: false,
            reads_only: None,
            looks_at: None,
            keyed: None,
            constraints: None,
            source_bytes: None,
            is_lookup: false,
            dependence: Dependence::row_by_row(),
            origins_kept: OriginsKept::All,
            volatility: Volatility::default(),
            definition: String::new(),
            files: Vec::new(),
            metadata: Vec::new(),
            on_change: OnChange::Refuse,
            is_table: false,
            is_reset: false,
        }
    }

    pub(crate) fn discovery(&self) -> Option<&Discovery> {
        match &self.work {
            Work::Read { discovery, .. } => Some(discovery),
            Work::Process(_) => None,
        }
    }

    /// A source's files.
    pub(crate) fn listing(&self) -> &[SourceInput] {
        match &self.work {
            Work::Read { discovery, .. } => discovery.inputs(),
            Work::Process(_) => &[],
        }
    }

    /// The location of a source's file, if it has just one.
    pub(crate) fn only_file(&self) -> Option<&str> {
        match self.listing() {
            // An executor has a nameless placeholder for a longer listing.
            [only] if !only.location().is_empty() => Some(only.location()),
            _ => None,
        }
    }

    /// The same, to be kept without a copy.
    pub(crate) fn shared_listing(&self) -> Arc<[SourceInput]> {
        match &self.work {
            Work::Read { discovery, .. } => discovery.inputs.clone().unwrap_or_default(),
            Work::Process(_) => Arc::default(),
        }
    }

    pub(crate) fn place(&self) -> Place {
        match self.work {
            Work::Read { .. } => Place::Source(self.name.clone()),
            Work::Process(_) => Place::Transform(self.name.clone()),
        }
    }
}

impl Dag {
    /// The same shape, with nodes whose sources have discovered other input.
    pub(crate) fn with_nodes(&self, nodes: Vec<Node>) -> Self {
        Self { nodes, feeds: self.feeds.clone(), unchecked: self.unchecked.clone() }
    }

    /// The job's outputs, each with the schema of its rows.
    pub(crate) fn outputs(&self) -> Vec<(Output, SchemaRef)> {
        self.feeds.iter().map(|feed| (feed.to_output(), feed.schema.clone())).collect()
    }

    pub(crate) fn port(&self, id: PortId) -> &Port {
        &self.nodes[id.node].ports[id.port]
    }

    /// The columns of a port that depend on the time or on chance.
    pub(crate) fn volatile_columns(&self, id: PortId) -> BTreeMap<String, VolatileCall> {
        let (port, mut columns) = (self.port(id), self.nodes[id.node].volatility.columns.clone());
        columns.retain(|name, _| port.kind != PortKind::Rejected && port.schema.index_of(name).is_ok());
        columns
    }

    /// The node whose links are a vertex's inputs as the job gives them: its own, or its first half.
    pub(crate) fn receiver(&self, node: usize) -> usize {
        let first_half = self.nodes[node].inputs.iter().find(|link| self.nodes[link.from.node].is_first_half);
        first_half.map_or(node, |link| link.from.node)
    }

    /// The node and input index of every link from a port.
    pub(crate) fn readers(&self, port: PortId) -> impl Iterator<Item = (usize, usize)> {
        self.nodes.iter().enumerate().flat_map(move |(index, node)| {
            let reading = node.inputs.iter().enumerate().filter(move |(_, link)| link.from == port);
            reading.map(move |(input, _)| (index, input))
        })
    }

    /// Whether anything takes a port's rows.
    pub(crate) fn is_read(&self, port: PortId) -> bool {
        self.readers(port).next().is_some() || self.feeds.iter().any(|feed| feed.from.contains(&port))
    }

    /// For each node, whether its rows can reach this output.
    pub(crate) fn upstream_of(&self, feed: &Feed) -> Vec<bool> {
        self.reaching(feed.from.iter().copied(), |_| true)
    }

    /// For each node, whether it is this one or its rows can reach it.
    pub(crate) fn upstream_of_node(&self, node: usize) -> Vec<bool> {
        self.reaching([PortId { node, port: 0 }], |_| true)
    }

    /// For each node, whether its rows can reach this output without being rejected on the way.
    pub(crate) fn passing_rows_to(&self, feed: &Feed) -> Vec<bool> {
        self.reaching(feed.from.iter().copied(), |port| self.port(port).kind != PortKind::Rejected)
    }

    pub(super) fn reaching(
        &self,
        ends: impl IntoIterator<Item = PortId>,
        through: impl Fn(PortId) -> bool,
    ) -> Vec<bool> {
        let mut reaches = vec![false; self.nodes.len()];
        for port in ends.into_iter().filter(|port| through(*port)) {
            reaches[port.node] = true;
        }
        for (index, node) in self.nodes.iter().enumerate().rev() {
            for link in node.inputs.iter().filter(|link| through(link.from)) {
                reaches[link.from.node] |= reaches[index];
            }
        }
        reaches
    }
}
