//! What an executor is told, from which it plans the driver's very DAG without listing or inferring anything.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::time::Duration;

use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_64;

use crate::dag::{Dag, Node, Work};
use crate::journal::TableFiles;
use crate::output::{GroupMember, RunContext, SourceTable};
use crate::runtime::TaskConfig;
use crate::runtime::attempt::Worker;
use crate::runtime::task::TaskSpec;
use crate::source::{Discovery, SourceInput, Split};
use crate::store::Store;
use crate::{Error, Result};

#[derive(Serialize, Deserialize)]
pub(super) struct StageDescription {
    pub(super) run: RunIdentity,
    pub(super) task_config: TaskConfig,
    pub(super) sources: BTreeMap<String, SourceOutline>,
    pub(super) shape: u64,
    /// How many tasks each stage has.
    pub(super) task_counts: Vec<usize>,
    pub(super) members: Vec<GroupMember>,
    pub(super) tables: TableFiles,
    pub(super) max_attempts: u32,
    /// Any task of the stage, without its splits.
    pub(super) spec: TaskSpec,
}

#[derive(Serialize, Deserialize)]
pub(super) struct TaskDescription {
    pub(super) index: usize,
    pub(super) splits: Vec<Split>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct RunIdentity {
    job: String,
    journal: String,
    journal_id: String,
    sequence: u64,
    run_id: String,
    lease: Duration,
    is_epoch: bool,
    is_incremental: bool,
}

/// As much of a discovery as planning looks at.
#[derive(Serialize, Deserialize)]
pub(super) struct SourceOutline {
    /// Arrow IPC, in base64.
    schema: String,
    bytes: Option<u64>,
    only_file: Option<String>,
    table: Option<SourceTable>,
    tables: Option<Vec<(String, SourceOutline)>>,
}

impl StageDescription {
    pub(super) fn new(worker: &Worker, run: &RunContext, max_attempts: u32, spec: TaskSpec) -> Result<Self> {
        let dag = &worker.schedule.dag;
        let mut sources = BTreeMap::new();
        for node in dag.nodes.iter().filter(|node| !node.is_table) {
            if let Work::Read { discovery, .. } = &node.work {
                sources.insert(node.name.clone(), SourceOutline::new(discovery, node)?);
            }
        }
        let mut members: Vec<_> = worker.targets.iter().map(|target| target.context.member.clone()).collect();
        members.sort_by_key(|member| member.number);
        let mut tables = worker.tables.files();
        tables.0.retain(|table, _| may_read(dag, &worker.schedule.stages[spec.stage].stage.nodes, table));
        Ok(Self {
            run: RunIdentity::of(run),
            task_config: worker.task_config.clone(),
            sources,
            shape: shape_of(dag),
            task_counts: worker.schedule.stages.iter().map(|stage| stage.tasks).collect(),
            members,
            tables,
            max_attempts,
            spec,
        })
    }
}

/// Tasks read only the tables named `KIND/VERTEX` of their own vertices.
fn may_read(dag: &Dag, stage: &[usize], table: &str) -> bool {
    table.split_once('/').is_some_and(|(_, owner)| stage.iter().any(|&node| owner.starts_with(&dag.nodes[node].name)))
}

/// Differs between two DAGs whose tasks could not work together, or would give other rows.
pub(super) fn shape_of(dag: &Dag) -> u64 {
    let mut text = String::new();
    for node in &dag.nodes {
        let keying = node.keyed.as_ref().map(|keyed| &keyed.definition);
        let _ = writeln!(text, "{:?} {:?} {:?} {keying:?}", node.name, node.fused_input, node.definition);
        for link in &node.inputs {
            let _ = writeln!(text, "{:?} {}", link.from, link.edge);
        }
        for port in &node.ports {
            let _ = writeln!(text, "{:?} {}", port.name, crate::schema::format(&port.schema));
        }
    }
    for feed in &dag.feeds {
        let _ = writeln!(text, "{:?} {:?}", feed.output, feed.from);
    }
    XxHash3_64::oneshot(text.as_bytes())
}

impl RunIdentity {
    fn of(run: &RunContext) -> Self {
        let RunContext { job, journal_id, sequence, run_id, store, lease, is_epoch, is_incremental, .. } = run.clone();
        Self { job, journal: store.location(), journal_id, sequence, run_id, lease, is_epoch, is_incremental }
    }

    /// Reaches the journal with this process's own credentials.
    pub(super) fn open(&self) -> Result<RunContext> {
        let Self { job, journal, journal_id, sequence, run_id, lease, is_epoch, is_incremental } = self.clone();
        let store = Store::open(&journal)?.private();
        let listener = Default::default();
        Ok(RunContext {
            memory: RunContext::DEFAULT_MEMORY,
            listener,
            job,
            journal_id,
            sequence,
            run_id,
            store,
            lease,
            is_epoch,
            is_incremental,
            is_dry_run: false,
            may_be_stale: false,
        })
    }
}

impl SourceOutline {
    fn new(discovery: &Discovery, source: &Node) -> Result<Self> {
        let outline = |(name, table): &(String, Discovery)| Ok((name.clone(), Self::new(table, source)?));
        Ok(Self {
            schema: BASE64_STANDARD.encode(StreamWriter::try_new(Vec::new(), discovery.schema())?.into_inner()?),
            bytes: source.source_bytes,
            only_file: source.only_file().map(str::to_owned),
            table: discovery.table.clone(),
            tables: discovery
                .tables
                .as_ref()
                .map(|tables| tables.iter().map(outline).collect::<Result<_>>())
                .transpose()?,
        })
    }

    pub(super) fn discovery(&self) -> Result<Discovery> {
        let schema = BASE64_STANDARD.decode(&self.schema).map_err(unreadable)?;
        let mut discovery = Discovery::new(StreamReader::try_new(schema.as_slice(), None)?.schema());
        let table = |(name, outline): &(String, Self)| Ok((name.clone(), outline.discovery()?));
        discovery.table.clone_from(&self.table);
        discovery.tables =
            self.tables.as_ref().map(|tables| tables.iter().map(table).collect::<Result<_>>()).transpose()?;
        Ok(match self.bytes {
            Some(bytes) => {
                discovery.with_inputs(vec![SourceInput::new(self.only_file.as_deref().unwrap_or(""), bytes, "")])
            }
            None => discovery,
        })
    }
}

pub(super) fn unreadable(cause: impl std::error::Error + Send + Sync + 'static) -> Error {
    Error::refused("an executor cannot read its task's description")
        .because(cause)
        .with_help("give the driver and the executors the same build of fanfold")
}
