//! The executor's side: plans the job again, and runs one attempt at one task.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use serde_json::value::RawValue;
use tokio_util::sync::CancellationToken;

use super::description::{StageDescription, TaskDescription, shape_of, unreadable};
use super::reply::success_reply;
use crate::dag::{Blueprint, Dag, InputSchemas, Role, Transform, Vertex, resolve_found};
use crate::events::Observer;
use crate::host::Host;
use crate::journal::Journal;
use crate::output::{MultipleOutputsCommitter, Output, RunContext};
use crate::runtime::Schedule;
use crate::runtime::attempt::Worker;
use crate::runtime::engine::{Engine, ThisProcess};
use crate::runtime::exchange::{Exchanges, SharedFolder};
use crate::runtime::live_counters::LiveCounters;
use crate::runtime::schedule::ScheduledStage;
use crate::runtime::scheduler::retry_pause;
use crate::runtime::task::{TaskResult, TaskSpec};
use crate::table::Tables;
use crate::{Error, ErrorKind, Place, Result};

/// How often an attempt looks whether the driver still waits for it.
const LOOK_EVERY: Duration = Duration::from_secs(1);

/// How an attempt ended.
pub enum TaskEnd {
    /// With the reply for the driver.
    Done(String),
    /// The cluster should try the task again.
    Retry(Error),
    /// The run cannot succeed.
    Failed(Error),
}

/// The parts of a job that an executor needs.
pub(crate) struct Executor<'a> {
    pub(crate) vertices: &'a [Vertex],
    pub(crate) outputs: &'a [Output],
    pub(crate) host: &'a Host,
    pub(crate) observer: &'a Observer,
    pub(crate) stop: &'a CancellationToken,
}

pub(crate) async fn execute_task(job: &Executor<'_>, stage: &RawValue, task: &RawValue, attempt: u32) -> TaskEnd {
    let read = serde_json::from_str(stage.get()).and_then(|stage| Ok((stage, serde_json::from_str(task.get())?)));
    let (stage, TaskDescription { index, splits }): (StageDescription, _) = match read {
        Ok(parts) => parts,
        Err(cause) => return TaskEnd::Failed(unreadable(cause)),
    };
    let spec = TaskSpec { index, splits, attempt, ..stage.spec.clone() };
    match Box::pin(run_in_open_run(job, &stage, spec)).await.and_then(success_reply) {
        Ok(reply) => TaskEnd::Done(reply),
        // Whoever stopped this attempt, it says nothing of the run.
        Err(error) if error.kind() == ErrorKind::Stopped => TaskEnd::Retry(error),
        Err(error) if !matches!(error.kind(), ErrorKind::Transient | ErrorKind::Panic) => TaskEnd::Failed(error),
        Err(error) if attempt < stage.max_attempts => {
            job.stop.run_until_cancelled(tokio::time::sleep(retry_pause(job.host, attempt, &error))).await;
            TaskEnd::Retry(error)
        }
        Err(error) if attempt > 1 => TaskEnd::Failed(error.prefixed(format_args!("failed {attempt} times"))),
        Err(error) => TaskEnd::Failed(error),
    }
}

async fn run_in_open_run(job: &Executor<'_>, stage: &StageDescription, spec: TaskSpec) -> Result<TaskResult> {
    let run = stage.run.open()?;
    let folder = SharedFolder::of(&run);
    if !folder.is_open().await.map_err(|error| error.at(Place::Journal))? {
        return Err(Error::refused(format!("an executor does not see this run in {}", run.store.location()))
            .with_help("put the journal on S3, or in a folder that every executor mounts at the same path")
            .at(Place::Journal));
    }
    let worker = Arc::new(job.stop.run_until_cancelled(plan(job, stage, &run)).await.ok_or_else(Error::stopped)??);
    let engine = ThisProcess(worker.clone());
    let mut attempt = engine.run(spec);
    let result = tokio::select! {
        result = &mut attempt => result,
        () = until_closed(&folder) => {
            worker.stop.cancel();
            attempt.await
        }
    };
    if result.is_err() {
        // The next recovery sweeps what this cannot.
        let _ = remove_staging_if_late(job, &run).await;
    }
    result
}

async fn until_closed(folder: &SharedFolder) {
    loop {
        tokio::time::sleep(LOOK_EVERY).await;
        if let Ok(false) = folder.is_open().await {
            return;
        }
    }
}

/// An attempt that outlived its run may have made the run's folder anew. While the run is unfinished, its own end
/// is still to come, and removes the folder.
async fn remove_staging_if_late(job: &Executor<'_>, run: &RunContext) -> Result<()> {
    if SharedFolder::of(run).is_open().await? {
        return Ok(());
    }
    let Some(journal) = Journal::open(&run.store, job.host).await? else { return Ok(()) };
    let history = journal.history().await?;
    if history
        .runs
        .get(&run.sequence)
        .map_or(run.sequence < history.next_sequence(), |records| !records.is_unfinished())
    {
        run.staging().delete_all().await?;
    }
    Ok(())
}

async fn plan(job: &Executor<'_>, stage: &StageDescription, run: &RunContext) -> Result<Worker> {
    let dag = Arc::new(resolve_as_driver(job, stage).await?);
    let outputs = dag.outputs();
    let committer = MultipleOutputsCommitter::for_new_run(run, &stage.members, &outputs, job.host.clone());
    let mut tables = Tables::default();
    if !stage.tables.is_empty() {
        let journal = Journal::open(&run.store, job.host).await?.ok_or_else(Error::stopped)?;
        tables = Tables::load(&journal, run.sequence, &stage.tables).await?;
    }
    Ok(Worker {
        schedule: schedule(dag, &stage.task_counts),
        task_config: stage.task_config.clone(),
        tables,
        targets: committer.targets(),
        exchanges: Arc::new(Exchanges::shared(stage.spec.memory / 4, run, &job.host.new_id())),
        run_id: run.run_id.clone(),
        host: job.host.clone(),
        observer: job.observer.clone(),
        stop: job.stop.child_token(),
        progress: 0.into(),
        live_counters: LiveCounters::default(),
        spare_cores: Arc::default(),
    })
}

/// The driver's schedule, without the splits.
fn schedule(dag: Arc<Dag>, task_counts: &[usize]) -> Schedule {
    let mut schedule =
        Schedule { stages: Vec::new(), stage_of: vec![0; dag.nodes.len()], dag, scope: Default::default() };
    for (stage, &tasks) in schedule.dag.stages().into_iter().zip(task_counts) {
        stage.nodes.iter().for_each(|&node| schedule.stage_of[node] = schedule.stages.len());
        schedule.stages.push(ScheduledStage::new(stage, tasks, Vec::new()));
    }
    schedule
}

async fn resolve_as_driver(job: &Executor<'_>, stage: &StageDescription) -> Result<Dag> {
    let mut vertices = job.vertices.to_vec();
    for vertex in &mut vertices {
        if let Role::Transform(transform) = &mut vertex.role {
            *transform = Arc::new(PlannedAt { transform: transform.clone(), now: stage.task_config.now });
        }
    }
    let found = stage.sources.iter().map(|(name, outline)| (name.clone(), outline.discovery())).collect();
    let dag = resolve_found(&vertices, job.outputs, found).await?;
    if shape_of(&dag) != stage.shape {
        return Err(Error::refused("an executor plans the job differently from the driver")
            .with_help("give the executors the same build of fanfold, and the same values of the job's variables"));
    }
    Ok(dag)
}

/// A transform that gets the same time in every task, whenever that starts.
struct PlannedAt {
    transform: Arc<dyn Transform>,
    now: SystemTime,
}

#[async_trait]
impl Transform for PlannedAt {
    async fn plan(&self, inputs: &InputSchemas) -> Result<Blueprint> {
        self.transform.plan(&InputSchemas { now: self.now, ..inputs.clone() }).await
    }
}
