//! Starts the job in simulated processes, and ends a story by checking what they left.

use std::sync::Arc;
use std::time::Duration;

use futures::future::{Either, select};
use tokio::time::{sleep, timeout};

use super::faults::Trap;
use super::invariants::check_the_end;
use super::process::{LEASE, Process};
use super::source::ModelSource;
use super::staging::ModelOutput;
use super::store::{JOB, store_of};
use super::world::{Shared, World};
use crate::host::lock;
use crate::output::Mode;
use crate::{Event, Job, Output, RunOptions, Vertex};

pub(super) struct Played {
    pub(super) violation: Option<String>,
    pub(super) trace: Vec<String>,
}

/// What stays the same from run to run.
#[derive(Debug)]
pub(super) struct Setup {
    pub(super) outputs: Vec<(&'static str, Mode)>,
    pub(super) kept_runs: u64,
}

/// What one process is asked to do.
#[derive(Debug, Clone, Copy)]
pub(super) struct Launch {
    pub(super) only_recovers: bool,
    pub(super) batch: Batch,
    /// Each reads one row, so with none the run is empty.
    pub(super) tasks: usize,
    pub(super) is_forced: bool,
    pub(super) is_dry: bool,
}

/// How a rerun would know the rows.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Batch {
    Unnamed,
    Key(u8),
    File(u8),
}

/// Tells a story in a new world, on a clock that skips every wait.
pub(super) fn tell(seed: u64, is_traced: bool, story: impl AsyncFnOnce(&Shared)) -> Played {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    runtime.block_on(async {
        let world = World::new(seed, is_traced);
        let ended = timeout(LEASE * 1000, story(&world)).await.is_ok();
        let mut world = lock(&world);
        world.truth.require(ended, || "a process hung".to_owned());
        Played { violation: world.truth.violation.take(), trace: world.trace.take().unwrap_or_default() }
    })
}

/// Waits until any lease has lapsed, by even the slowest clock.
pub(super) async fn let_leases_lapse() {
    sleep(LEASE * 20).await;
}

/// Stops all faults, and lets every stalled process and late request finish.
pub(super) async fn calm_down(world: &Shared) {
    lock(world).calm = true;
    while lock(world).hasten() {
        let pause = lock(world).rng.u64(..2) * 100;
        sleep(Duration::from_millis(pause)).await;
    }
    wait_for_all(world).await;
}

/// Has one last process recover the job in peace, and checks the invariants.
pub(super) async fn end(world: &Shared, setup: &Setup, last: Launch) {
    calm_down(world).await;
    let_leases_lapse().await;
    start(world, setup, last, Vec::new(), false);
    wait_for_all(world).await;
    check_the_end(&mut lock(world), setup);
}

async fn wait_for_all(world: &Shared) {
    loop {
        let Some(task) = lock(world).tasks.pop() else { break };
        let ended = task.await;
        lock(world).truth.require(ended.is_ok(), || format!("a process panicked: {ended:?}"));
    }
}

pub(super) fn start(world: &Shared, setup: &Setup, launch: Launch, traps: Vec<Trap>, is_slow: bool) -> Arc<Process> {
    let (id, must_succeed) = {
        let mut world = lock(world);
        let id = world.truth.launches.len();
        world.note(format_args!("process {id} starts: {launch:?}"));
        world.truth.launches.push(launch);
        world.truth.outputs = setup.outputs.clone();
        (id, world.calm)
    };
    let process = Process::driver(world, id, traps, is_slow);
    let (job, own) = (build_job(&process, setup, launch), process.clone());
    process.start(async move {
        let work = Box::pin(async {
            if launch.only_recovers {
                return job.recover().await.map(|report| report.map(|report| report.outcome));
            }
            let result = job.run_with(launch.options()).await;
            own.world().truth.run_returned(id, &result);
            result.map(|report| Some(report.outcome))
        });
        let result = match select(work, Box::pin(own.stop.cancelled())).await {
            Either::Left((result, _)) => result,
            Either::Right(((), work)) => {
                job.stop_handle().stop();
                work.await
            }
        };
        let mut world = own.world();
        world.note(format_args!("process {id} ends: {result:?}"));
        world.results.insert(id, result.clone().map_err(|error| error.kind()));
        if let Err(error) = result {
            world.truth.failed(id, &error);
            world.truth.require(!must_succeed, || format!("the last process failed for no reason: {error}"));
        }
    });
    process
}

fn build_job(process: &Arc<Process>, setup: &Setup, launch: Launch) -> Job {
    let (id, world) = (process.id, process.world.clone());
    let file = if let Batch::File(number) = launch.batch { Some(format!("file-{number}")) } else { None };
    let mut job = Job::new(JOB)
        .journal(store_of(process))
        .lease(LEASE)
        .parallelism(2)
        .vertex(Vertex::source("rows", ModelSource { process: id, tasks: launch.tasks, file }).allow_empty(true))
        .on_event(move |event| {
            if let Event::RunEnded(report) = event {
                let mut world = lock(&world);
                world.note(format_args!("process {id} reports run {:?} as {}", report.sequence, report.outcome));
                world.truth.run_reported(id, report);
            }
        });
    for &(name, mode) in &setup.outputs {
        job = job.output(Output::new(name, ModelOutput { process: process.clone(), name, mode }).input("rows"));
    }
    (job.spec.host, job.spec.kept_runs) = (process.host(), setup.kept_runs);
    job
}

impl Launch {
    fn options(self) -> RunOptions {
        let options = RunOptions::new().force(self.is_forced).dry_run(self.is_dry);
        if let Batch::Key(number) = self.batch { options.key(number.to_string()) } else { options }
    }
}
