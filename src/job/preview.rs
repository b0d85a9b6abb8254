//! The first rows of a vertex, for the least reading that gives them.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, PoisonError};

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use tokio_util::sync::CancellationToken;

use super::Job;
use crate::collector::Collector;
use crate::dag::{
    Blueprint, Dag, InputSchemas, PortKind, Processor, RejectLimit, Role, Transform, Work, flows, resolve_vertices,
    split_input,
};
use crate::events::Observer;
use crate::input::Inputs;
use crate::names::known_names;
use crate::options::RunKind;
use crate::output::RunContext;
use crate::rows::rejected_schema;
use crate::runtime::{Limits, RunInputs, Schedule, TaskConfig, early_receipts, run_tasks};
use crate::source::{Discovery, RunScope, Source, Split};
use crate::store::Store;
use crate::table::Tables;
use crate::{Error, Result, Vertex};

/// How many times more rows the sources give, when too few came through.
const GROWTH: usize = 64;

/// The first rows of a vertex or a port.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Preview {
    /// The rows.
    pub rows: RecordBatch,
    /// The first rows that the vertex, and each one upstream, rejected among those that were read.
    pub rejected: RecordBatch,
}

impl Job {
    /// Gives the first `limit` rows of `vertex` or `vertex.port`, as a full run would make them. It needs no output,
    /// reads no state and changes nothing. Reading ends early unless the rows depend on all the input.
    pub async fn preview(&self, input: &str, limit: usize) -> Result<Preview> {
        let vertices = self.upstream_of(split_input(input).0)?;
        let dag = self.spec.unless_stopped(resolve_vertices(&vertices, Default::default())).await?;
        let flow = dag.nodes.iter().zip(flows(&dag)).rfind(|(node, _)| node.name == split_input(input).0);
        let is_row_by_row = flow.is_some_and(|(_, flow)| flow.needs_everything.is_none() && flow.stateful.is_none());
        // A join or a union starts only once its inputs have ended, so they are ended early.
        let mut budget = is_row_by_row.then_some(limit.max(1));
        loop {
            let (preview, was_cut_short) = self.try_preview(&vertices, &dag, (input, limit), budget).await?;
            if preview.rows.num_rows() >= limit || !was_cut_short {
                return Ok(preview);
            }
            budget = budget.map(|rows| rows.saturating_mul(GROWTH).max(1 << 15));
        }
    }

    /// The vertex and all that it reads, each as one task.
    fn upstream_of(&self, name: &str) -> Result<Vec<Vertex>> {
        let all = &self.spec.vertices;
        if all.iter().all(|vertex| vertex.name != name) {
            let help = known_names(name, "sources and transforms", all.iter().map(|vertex| &vertex.name));
            return Err(Error::invalid(format!("there is no source or transform `{name}`")).with_help(help));
        }
        let (mut needed, mut waiting) = (BTreeSet::new(), vec![name]);
        while let Some(name) = waiting.pop() {
            let vertex = all.iter().find(|vertex| vertex.name == name).filter(|_| needed.insert(name));
            waiting.extend(vertex.iter().flat_map(|vertex| &vertex.inputs).map(|(input, _)| split_input(input).0));
        }
        let needed = all.iter().filter(|vertex| needed.contains(vertex.name.as_str()));
        Ok(needed.map(|vertex| Vertex { parallelism: None, is_separate: false, ..vertex.clone() }).collect())
    }

    /// Also tells whether a source had more rows than the `budget`.
    async fn try_preview(
        &self,
        vertices: &[Vertex],
        planned: &Dag,
        (input, limit): (&str, usize),
        budget: Option<usize>,
    ) -> Result<(Preview, bool)> {
        let (wanted, mut rejects, mut budgets) = (Capture::new(limit), Vec::new(), Vec::new());
        let mut captures = vec![(input.to_owned(), wanted.clone())];
        let mut vertices = vertices.to_vec();
        for vertex in &mut vertices {
            if let Role::Source(source) = &mut vertex.role {
                let spent = Capture { full: wanted.full.child_token(), ..Capture::new(budget.unwrap_or(0)) };
                *source = Arc::new(Stoppable { source: source.clone(), stop: spent.full.clone() });
                let has_tables =
                    planned.nodes.iter().any(|node| node.is_table && split_input(&node.name).0 == vertex.name);
                if budget.is_some() && !vertex.lookup && !has_tables {
                    captures.push((vertex.name.clone(), Capture { keeps_rows: false, ..spent.clone() }));
                    budgets.push(spent);
                }
            }
            vertex.max_rejected = vertex.max_rejected.map(|_| RejectLimit::Percent(100.0));
        }
        for node in planned.nodes.iter().filter(|node| !node.is_combiner) {
            for port in node.ports.iter().filter(|port| matches!(port.kind, PortKind::Rejected | PortKind::Guarded)) {
                let (name, capture) = (format!("{}.{}", node.name, port.name), Capture::new(limit));
                rejects.extend((port.kind == PortKind::Rejected && name != input).then(|| capture.clone()));
                captures.push((name, capture));
            }
        }
        let named = |(index, (input, capture))| Vertex::transform(format!("{CAPTURE}{index}"), capture).input(input);
        vertices.extend(captures.into_iter().enumerate().map(named));
        let found = planned.nodes.iter().filter_map(|node| match &node.work {
            Work::Read { discovery, .. } => Some((node.name.clone(), Ok(discovery.clone()))),
            Work::Process(_) => None,
        });
        let dag = resolve_vertices(&vertices, found.collect()).await.map_err(without_captures)?;
        let capture = dag.nodes.iter().find(|node| node.name == format!("{CAPTURE}0"));
        let schema = capture.map_or_else(rejected_schema, |node| dag.port(node.inputs[0].from).schema.clone());
        let result = self.run_without_journal(dag).await;
        let rows = wanted.rows(&schema)?;
        // What fails beyond the first rows, or because their input was cut short, does not concern them.
        if rows.num_rows() < limit {
            result?;
        }
        let rejected = rejects.iter().map(|capture| capture.rows(&rejected_schema())).collect::<Result<Vec<_>>>()?;
        let preview = Preview { rows, rejected: concat_batches(&rejected_schema(), &rejected)? };
        Ok((preview, budgets.iter().any(|spent| spent.full.is_cancelled())))
    }

    async fn run_without_journal(&self, dag: Dag) -> Result<()> {
        let (host, limits) = (&self.spec.host, Limits { parallelism: 1, max_attempts: 1, ..self.spec.limits });
        let spills = tempfile::tempdir().map_err(|cause| Error::io("cannot make a temporary folder", cause))?;
        let context =
            RunContext::new(&self.spec.name, "preview", 1, &host.new_id(), Store::local(spills.path())?.private());
        let schedule = Schedule::new(Arc::new(dag), 1, None).await?;
        let task_config = TaskConfig::new(RunKind::Full, host.now());
        let inputs = RunInputs { schedule, task_config, tables: Tables::default(), cluster: None };
        let stop = CancellationToken::new();
        let (unheard, observer) = (early_receipts().0, Observer::default());
        run_tasks(inputs, &context, Vec::new(), limits, unheard, (host, &observer, &stop)).await.map(drop)
    }
}

/// Starts the names of the vertices that a preview adds.
const CAPTURE: &str = "_fanfold_preview_";

/// An unknown port is the user's mistake, and not that of the vertex which would read it.
fn without_captures(errors: Error) -> Error {
    errors.help().into_iter().fold(Error::new(errors.kind(), errors.message()), Error::with_help)
}

/// A vertex that takes the first rows of its input, and passes over the rest.
#[derive(Clone)]
struct Capture {
    limit: usize,
    keeps_rows: bool,
    batches: Arc<Mutex<Vec<RecordBatch>>>,
    /// Cancelled once it has seen `limit` rows.
    full: CancellationToken,
}

impl Capture {
    fn new(limit: usize) -> Self {
        Self { limit, keeps_rows: true, batches: Arc::default(), full: CancellationToken::new() }
    }

    fn rows(&self, schema: &SchemaRef) -> Result<RecordBatch> {
        Ok(concat_batches(schema, self.batches.lock().unwrap_or_else(PoisonError::into_inner).iter())?)
    }
}

#[async_trait]
impl Transform for Capture {
    async fn plan(&self, _: &InputSchemas) -> Result<Blueprint> {
        Ok(Blueprint::new(self.clone()))
    }
}

#[async_trait]
impl Processor for Capture {
    async fn run(&self, inputs: Inputs, _: Collector) -> Result<()> {
        let (mut input, mut room) = (inputs.merged()?, self.limit);
        while room > 0 {
            let Some(rows) = input.next_rows().await? else { return Ok(()) };
            let taken = rows.batch().slice(0, room.min(rows.len()));
            room -= taken.num_rows();
            self.batches.lock().unwrap_or_else(PoisonError::into_inner).extend(self.keeps_rows.then_some(taken));
        }
        self.full.cancel();
        Ok(())
    }
}

/// A source that ends when it is told to, as if it had no more rows.
struct Stoppable {
    source: Arc<dyn Source>,
    stop: CancellationToken,
}

#[async_trait]
impl Source for Stoppable {
    async fn discover(&self) -> Result<Discovery> {
        self.source.discover().await
    }

    fn file_name(&self, location: &str) -> String {
        self.source.file_name(location)
    }

    async fn enlist(&self, discovery: Discovery, scope: &mut RunScope) -> Result<Discovery> {
        self.source.enlist(discovery, scope).await
    }

    async fn splits(&self, discovery: &Discovery, parallelism: usize) -> Result<Vec<Split>> {
        self.source.splits(discovery, parallelism).await
    }

    async fn read(&self, split: &Split, out: &Collector) -> Result<()> {
        tokio::select! {
            biased;
            () = self.stop.cancelled() => Ok(()),
            result = self.source.read(split, out) => result,
        }
    }
}
