//! A description of a job's DAG, for showing it.
//!
//! [`Job::graph`](crate::Job::graph) gives a [`Graph`], which draws itself as text, Mermaid or Graphviz dot.

mod render;

use crate::Output;
use crate::dag::{Dag, Edge, Node, PortId, PortKind, Work};
use crate::output::Mode;

/// A job's vertices, edges, stages and outputs. `Display` draws it as text.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Graph {
    /// The job's name.
    pub job: String,
    /// The vertices, each after those that it reads.
    pub vertices: Vec<GraphVertex>,
    /// The stages, each after those that it reads.
    pub stages: Vec<GraphStage>,
    /// The outputs, in the job's order.
    pub outputs: Vec<GraphOutput>,
}

/// One vertex of a [`Graph`].
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct GraphVertex {
    /// Its name. A combiner has the name of the vertex that it serves.
    pub name: String,
    /// What it does.
    pub kind: VertexKind,
    /// Its named ports, read or not.
    pub ports: Vec<String>,
    /// What it reads, and over which kind of edge.
    pub inputs: Vec<(GraphPort, Edge)>,
}

/// What a vertex does.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum VertexKind {
    /// It reads rows from outside the job.
    Source,
    /// It works on other vertices' rows.
    Transform,
    /// It does part of a transform's work in the tasks that produce one of its inputs.
    Combiner,
}

/// Where an edge starts.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct GraphPort {
    /// The vertex's place in [`Graph::vertices`].
    pub vertex: usize,
    /// The port's name; none for the main port, and where the vertex writes straight to an output.
    pub port: Option<String>,
}

/// Vertices that share their tasks. Rows stream between them, and are stored on the way to another stage.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct GraphStage {
    /// Their places in [`Graph::vertices`].
    pub vertices: Vec<usize>,
    /// The number of tasks, where the job fixes it; for a source's stage, the most.
    pub parallelism: Option<usize>,
}

/// One output of a [`Graph`].
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct GraphOutput {
    /// Its name.
    pub name: String,
    /// Its sink's name, such as `file`.
    pub sink: String,
    /// Its mode.
    pub mode: Mode,
    /// What feeds it.
    pub inputs: Vec<GraphPort>,
}

impl Graph {
    pub(crate) fn new(job: &str, dag: &Dag, outputs: &[Output]) -> Self {
        let start = |id: &PortId| GraphPort { vertex: id.node, port: port_name(dag, *id) };
        let vertex = |(index, node): (usize, &Node)| GraphVertex {
            name: node.name.clone(),
            kind: match node.work {
                Work::Read { .. } => VertexKind::Source,
                Work::Process(_) if node.is_combiner => VertexKind::Combiner,
                Work::Process(_) => VertexKind::Transform,
            },
            ports: (0..node.ports.len()).filter_map(|port| port_name(dag, PortId { node: index, port })).collect(),
            inputs: node.inputs.iter().map(|link| (start(&link.from), link.edge.clone())).collect(),
        };
        let stages = dag.stages().into_iter();
        let outputs = outputs.iter().zip(&dag.feeds).map(|(output, feed)| GraphOutput {
            name: output.name.clone(),
            sink: output.format.sink().name().to_owned(),
            mode: output.format.mode(),
            inputs: feed.from.iter().map(start).collect(),
        });
        Self {
            job: job.to_owned(),
            vertices: dag.nodes.iter().enumerate().map(vertex).collect(),
            stages: stages
                .map(|stage| GraphStage { parallelism: dag.nodes[stage.root()].parallelism, vertices: stage.nodes })
                .collect(),
            outputs: outputs.collect(),
        }
    }
}

fn port_name(dag: &Dag, id: PortId) -> Option<String> {
    let port = dag.port(id);
    (port.kind != PortKind::Output && !port.name.is_empty()).then(|| port.name.clone())
}
