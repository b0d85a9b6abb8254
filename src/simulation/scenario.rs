//! One seed's story: a scheduler starts the job again and again, things go wrong, and at last all is calm.

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use futures::future::{Either, select};
use tokio::time::{sleep, timeout};

use super::faults::Trap;
use super::invariants::check_the_end;
use super::process::{LEASE, Process};
use super::source::ModelSource;
use super::staging::{FOLDER, ModelOutput};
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

pub(super) fn play(seed: u64, is_traced: bool) -> Played {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    runtime.block_on(async {
        let world = World::new(seed, is_traced);
        let ended = timeout(Duration::from_secs(3600), tell(&world)).await.is_ok();
        let mut world = lock(&world);
        world.truth.require(ended, || "a process hung".to_owned());
        Played { violation: world.truth.violation.take(), trace: world.trace.take().unwrap_or_default() }
    })
}

async fn tell(world: &Shared) {
    let mut rng = lock(world).rng.fork();
    let setup = Setup::random(&mut rng);
    lock(world).note(format_args!("{setup:?}"));
    lock(world).truth.outputs = setup.outputs.iter().map(|(name, _)| *name).collect();

    let mut is_racing = false;
    for _ in 0..rng.usize(2..8) {
        // Those that follow a stalled driver mostly go well, so that it wakes to find its run finished and pruned.
        let counts = if lock(world).stalled.is_empty() { [0, 1, 1, 2, 2, 3] } else { [0, 0, 0, 1, 1, 2] };
        let traps = (0..rng.choice(counts).unwrap()).map(|_| Trap::random(&mut rng)).collect();
        let has_rival = rng.u8(..12) == 0;
        let process = start(world, &setup, Launch::random(&mut rng, &setup), traps, is_racing || has_rival);
        is_racing = has_rival;
        if has_rival {
            sleep(Duration::from_millis(rng.u64(..3).pow(9))).await;
        } else {
            process.gave_way.cancelled().await;
            // Most processes come when any lease has long lapsed; a few have to watch it.
            sleep(if rng.u8(..12) == 0 { Duration::ZERO } else { LEASE * 20 }).await;
        }
    }

    lock(world).calm = true;
    while lock(world).hasten() {
        sleep(Duration::from_millis(rng.u64(..2) * 100)).await;
    }
    wait_for_all(world).await;
    sleep(LEASE * 20).await;
    let last = Launch { only_recovers: rng.bool(), is_dry: false, ..Launch::random(&mut rng, &setup) };
    start(world, &setup, last, Vec::new(), false);
    wait_for_all(world).await;
    check_the_end(&mut lock(world), &setup);
}

async fn wait_for_all(world: &Shared) {
    loop {
        let Some(task) = lock(world).tasks.pop() else { break };
        let ended = task.await;
        lock(world).truth.require(ended.is_ok(), || format!("a process panicked: {ended:?}"));
    }
}

fn start(world: &Shared, setup: &Setup, launch: Launch, traps: Vec<Trap>, is_slow: bool) -> Arc<Process> {
    let (id, must_succeed) = {
        let mut world = lock(world);
        let id = world.truth.launches.len();
        world.note(format_args!("process {id} starts: {launch:?}"));
        world.truth.launches.push(launch);
        (id, world.calm)
    };
    let process = Process::driver(world, id, traps, is_slow);
    let (job, own) = (build_job(&process, setup, launch), process.clone());
    process.start(async move {
        let work = Box::pin(async {
            if launch.only_recovers {
                return job.recover().await.map(drop);
            }
            let result = job.run_with(launch.options()).await;
            own.world().truth.run_returned(id, &result);
            result.map(drop)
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
        .vertex(Vertex::source("rows", ModelSource { process: id, tasks: launch.tasks, file }))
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
    (job.host, job.kept_runs) = (process.host(), setup.kept_runs);
    job
}

impl Setup {
    fn random(rng: &mut Rng) -> Self {
        let names = &[FOLDER, "parents", "children"][..rng.choice([1, 2, 2, 3]).unwrap()];
        let outputs = names.iter().map(|&name| (name, if rng.u8(..3) == 0 { Mode::Replace } else { Mode::Append }));
        Self { outputs: outputs.collect(), kept_runs: rng.choice([1, 1, 1, 2]).unwrap() }
    }
}

impl Launch {
    fn random(rng: &mut Rng, setup: &Setup) -> Self {
        // A job that only replaces reads its files again, by design.
        let appends = setup.outputs.iter().any(|(_, mode)| *mode == Mode::Append);
        let batch = match rng.u8(..4) {
            0 => Batch::Unnamed,
            1 if appends => Batch::File(rng.u8(..2)),
            _ => Batch::Key(rng.u8(..4)),
        };
        let tasks = rng.choice([0, 1, 1, 1, 1, 1, 2, 2, 2, 2]).unwrap();
        Self { only_recovers: rng.u8(..8) == 0, batch, tasks, is_forced: rng.u8(..12) == 0, is_dry: rng.u8(..12) == 0 }
    }

    fn options(self) -> RunOptions {
        let options = RunOptions::new().force(self.is_forced).dry_run(self.is_dry);
        if let Batch::Key(number) = self.batch { options.key(number.to_string()) } else { options }
    }
}
