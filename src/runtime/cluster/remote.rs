//! The driver's side: hands each stage to the cluster whole, and takes one reply for each task.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use serde_json::value::{RawValue, to_raw_value};
use tokio::sync::oneshot;
use tokio_util::task::TaskTracker;

use super::description::{StageDescription, TaskDescription};
use super::reply::read_reply;
use super::{Cluster, StageOrder};
use crate::host::lock;
use crate::output::RunContext;
use crate::runtime::Limits;
use crate::runtime::attempt::Worker;
use crate::runtime::engine::Engine;
use crate::runtime::exchange::{ExchangeHandle, SharedFolder};
use crate::runtime::task::{TaskResult, TaskSpec};
use crate::source::Split;
use crate::{Error, Event, Place, Result};

type Waiter = oneshot::Sender<Result<TaskResult>>;

pub(in crate::runtime) struct Remote {
    cluster: Arc<dyn Cluster>,
    worker: Arc<Worker>,
    run: RunContext,
    limits: Limits,
    /// By stage, the tasks that wait for the rest of theirs.
    gathering: Mutex<BTreeMap<usize, Vec<(TaskSpec, Waiter)>>>,
    stages: TaskTracker,
}

impl Remote {
    pub(in crate::runtime) async fn open(
        cluster: Arc<dyn Cluster>,
        worker: &Arc<Worker>,
        run: &RunContext,
        limits: Limits,
    ) -> Result<Self> {
        let folder = SharedFolder::of(run);
        worker.host.retry(|| folder.open()).await.map_err(|error| error.at(Place::Journal))?;
        let (gathering, stages) = Default::default();
        Ok(Self { cluster, worker: worker.clone(), run: run.clone(), limits, gathering, stages })
    }

    /// Tells the attempts that still run that none will be accepted, and waits for the cluster to end the stages.
    pub(in crate::runtime) async fn close(&self) {
        // The end of the run removes the whole folder.
        let _ = SharedFolder::of(&self.run).close().await;
        self.stages.close();
        self.stages.wait().await;
    }

    fn submit(&self, mut tasks: Vec<(TaskSpec, Waiter)>) {
        tasks.sort_by_key(|(spec, _)| spec.index);
        let (specs, waiters): (Vec<_>, Vec<_>) = tasks.into_iter().map(|(spec, waiter)| (spec, Some(waiter))).unzip();
        let order = self.order(specs);
        let (cluster, stop) = (self.cluster.clone(), self.worker.stop.clone());
        self.stages.spawn(async move {
            let mut waiters = waiters;
            let mut accept = |index: usize, reply: &str| {
                if let Some(waiter) = waiters.get_mut(index).and_then(Option::take) {
                    let _ = waiter.send(read_reply(reply));
                }
            };
            let ended = match order {
                Ok(_) if stop.is_cancelled() => Err(Error::stopped()),
                Ok(order) => cluster.run_stage(order, &mut accept, &stop).await,
                Err(error) => Err(error),
            };
            let error = ended.err().unwrap_or_else(|| Error::transient("the cluster lost a task's reply"));
            waiters.into_iter().flatten().for_each(|waiter| drop(waiter.send(Err(error.clone()))));
        });
    }

    fn order(&self, mut specs: Vec<TaskSpec>) -> Result<StageOrder> {
        let own =
            |spec: &mut TaskSpec| raw(&TaskDescription { index: spec.index, splits: std::mem::take(&mut spec.splits) });
        let tasks = specs.iter_mut().map(own).collect::<Result<_>>()?;
        let spec = TaskSpec { memory: self.limits.memory, ..specs.swap_remove(0) };
        let schedule = &self.worker.schedule;
        let nodes = schedule.stages[spec.stage].stage.nodes.iter();
        let vertices: Vec<&str> = nodes.map(|&node| schedule.dag.nodes[node].name.as_str()).collect();
        let name = format!("{} run {}: {}", self.run.job(), self.run.sequence(), vertices.join(", "));
        let cpus = schedule.stages[spec.stage].stage.cpus(&schedule.dag);
        let stage = raw(&StageDescription::new(&self.worker, &self.run, self.limits.max_attempts, spec)?)?;
        Ok(StageOrder { name, cpus, stage, tasks })
    }
}

#[async_trait]
impl Engine for Remote {
    async fn run(&self, spec: TaskSpec) -> Result<TaskResult> {
        let (stage, size) = (spec.stage, spec.splits.iter().map(Split::size).sum());
        let root = self.worker.schedule.stages[stage].stage.root();
        if self.worker.task_config.pass.as_ref().is_some_and(|pass| !pass.active[root]) {
            return Ok(TaskResult::default());
        }
        let (waiter, answer) = oneshot::channel();
        {
            let mut gathering = lock(&self.gathering);
            let tasks = gathering.entry(stage).or_default();
            tasks.push((spec, waiter));
            if tasks.len() == self.worker.schedule.stages[stage].tasks {
                self.submit(std::mem::take(tasks));
            }
        }
        let answer = self.worker.stop.run_until_cancelled(answer).await.ok_or_else(Error::stopped)?;
        let result = answer.map_err(|_| Error::transient("the link to the cluster died"))??;
        let done = self.worker.progress.fetch_add(size, Ordering::Relaxed) + size;
        self.worker.observer.notify(&Event::Read { done });
        Ok(result)
    }

    /// A duplicate attempt may still be reading them, so the files stay until the run ends.
    fn release(&self, _handle: ExchangeHandle) {}
}

fn raw(value: &impl serde::Serialize) -> Result<Box<RawValue>> {
    to_raw_value(value).map_err(|cause| Error::refused("cannot describe a task").because(cause))
}
