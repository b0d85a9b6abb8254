//! A description of a job's DAG, for showing it.

mod render;

use crate::dag::{Dag, Node, PortId, PortKind, Work};
use crate::edge::Edge;
use crate::output::Mode;

/// A job's vertices, edges, stages and outputs, from [`Job::graph`](crate::Job::graph). `Display` draws it as text.
#[derive(Debug, Clone)]
pub struct Graph {
    job: String,
    /// The vertices, each after those that it reads.
    vertices: Vec<GraphVertex>,
    /// The stages, each after those that it reads.
    stages: Vec<GraphStage>,
    /// The outputs, in the job's order.
    outputs: Vec<GraphOutput>,
}

/// One vertex of a [`Graph`].
#[derive(Debug, Clone)]
struct GraphVertex {
    /// Its name. A combiner has the name of the vertex that it serves.
    name: String,
    kind: VertexKind,
    /// Its named ports, read or not.
    ports: Vec<String>,
    /// What it reads, and over which kind of edge.
    inputs: Vec<(GraphPort, Option<Edge>)>,
}

/// What a vertex does.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum VertexKind {
    /// It reads rows from outside the job.
    Source,
    /// It works on other vertices' rows.
    Transform,
    /// It does part of a transform's work before an exchange.
    Combiner,
}

/// Where an edge starts.
#[derive(Debug, Clone)]
struct GraphPort {
    /// The vertex's place in [`Graph::vertices`].
    vertex: usize,
    /// The port's name; none for the main port, and where the vertex writes straight to an output.
    port: Option<String>,
}

/// Vertices that share their tasks. Rows stream between them, and are stored on the way to another stage.
#[derive(Debug, Clone)]
struct GraphStage {
    /// Their places in [`Graph::vertices`].
    vertices: Vec<usize>,
    /// The number of tasks, where the job fixes it; for a source's stage, the most.
    parallelism: Option<usize>,
    cpus: usize,
}

/// One output of a [`Graph`].
#[derive(Debug, Clone)]
struct GraphOutput {
    name: String,
    /// Its sink's name, such as `file`.
    sink: String,
    mode: Mode,
    inputs: Vec<GraphPort>,
}

impl Graph {
    /// The vertices and outputs as the job names them, without the stages, the combiners and the kinds of edge.
    #[must_use]
    pub fn without_stages(mut self) -> Self {
        let inputs = |vertex: &GraphVertex| self.given_inputs(vertex).into_iter().map(|from| (from, None)).collect();
        self.vertices =
            self.vertices.iter().map(|vertex| GraphVertex { inputs: inputs(vertex), ..vertex.clone() }).collect();
        self.stages.clear();
        self
    }

    /// What a vertex reads, past any combiners.
    fn given_inputs(&self, vertex: &GraphVertex) -> Vec<GraphPort> {
        let given = |(from, _): &(GraphPort, _)| match &self.vertices[from.vertex] {
            combiner @ GraphVertex { kind: VertexKind::Combiner, .. } => self.given_inputs(combiner),
            _ => vec![from.clone()],
        };
        vertex.inputs.iter().flat_map(given).collect()
    }

    /// The vertices that are drawn outside any stage, by their places.
    fn unstaged(&self) -> impl Iterator<Item = usize> {
        (0..self.vertices.len()).filter(|&id| self.stages.is_empty() && self.vertices[id].kind != VertexKind::Combiner)
    }

    pub(crate) fn new(job: &str, dag: &Dag) -> Self {
        let start = |id: &PortId| GraphPort { vertex: id.node, port: port_name(dag, *id) };
        let vertex = |(index, node): (usize, &Node)| GraphVertex {
            name: node.name.clone(),
            kind: match node.work {
                Work::Read { .. } => VertexKind::Source,
                Work::Process(_) if node.is_combiner => VertexKind::Combiner,
                Work::Process(_) => VertexKind::Transform,
            },
            ports: (0..node.ports.len()).filter_map(|port| port_name(dag, PortId { node: index, port })).collect(),
            inputs: node.inputs.iter().map(|link| (start(&link.from), Some(link.edge.clone()))).collect(),
        };
        let stages = dag.stages().into_iter();
        let outputs = dag.feeds.iter().map(|feed| GraphOutput {
            name: feed.output.clone(),
            sink: feed.format.sink().name().to_owned(),
            mode: feed.mode,
            inputs: feed.from.iter().map(start).collect(),
        });
        Self {
            job: job.to_owned(),
            vertices: dag.nodes.iter().enumerate().map(vertex).collect(),
            stages: stages
                .map(|stage| GraphStage {
                    parallelism: dag.nodes[stage.root()].parallelism,
                    cpus: stage.cpus(dag),
                    vertices: stage.nodes,
                })
                .collect(),
            outputs: outputs.collect(),
        }
    }
}

fn port_name(dag: &Dag, id: PortId) -> Option<String> {
    let port = dag.port(id);
    (!matches!(port.kind, PortKind::Output | PortKind::Current) && !port.name.is_empty()).then(|| port.name.clone())
}
