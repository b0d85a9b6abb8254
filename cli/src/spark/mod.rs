//! `--engine spark`: Spark places and retries the tasks, and `fanfold task` runs each.

mod args;
mod launch;
mod log;
mod master;
#[cfg_attr(not(unix), path = "no_session.rs")]
mod session;

use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use fanfold::cluster::{Cluster, OnReply, StageOrder, place_on};
use fanfold::{Error, Job, Result, async_trait};
use fanfold_jobfile::{JobFile, PortableJob};
use serde::Serialize;
use serde_json::value::RawValue;
use tokio_util::sync::CancellationToken;

pub(crate) use self::args::SparkArgs;
#[cfg(feature = "internal-api")]
pub(crate) use self::launch::EXTENSION;
use self::launch::Launch;
use self::master::Master;
use self::session::Session;
use crate::commands::task::VERSION;
use crate::console::lock;

/// The command's Spark application. It starts with the first run that has tasks, and serves every later one.
pub(crate) struct Spark {
    /// `None` for the local engine, which leaves jobs as they are.
    master: Option<Master>,
    shared_folders: Vec<PathBuf>,
    args: SparkArgs,
    session: Mutex<Option<Arc<Session>>>,
}

/// One loaded job file on that application.
struct Placement {
    spark: Arc<Spark>,
    launch: Launch,
    name: String,
    job: PortableJob,
    max_attempts: u32,
    sets_parallelism: bool,
}

#[derive(Serialize)]
struct Stage<'a> {
    /// With a task and its attempt's number, this makes the description that `fanfold task` reads.
    common: Common<'a>,
    tasks: &'a [Box<RawValue>],
    cpus: usize,
}

#[derive(Serialize)]
struct Common<'a> {
    version: &'a str,
    job: &'a PortableJob,
    stage: &'a RawValue,
}

impl Spark {
    pub(crate) fn new(args: &SparkArgs) -> Result<Arc<Self>> {
        let master = args.master()?.map(|master| Master(master.to_owned()));
        let shared_folders = args.shared_folder.iter().map(|folder| fanfold::store::resolve_path(folder));
        let shared_folders = shared_folders.collect::<Result<_>>()?;
        Ok(Arc::new(Self { master, shared_folders, args: args.clone(), session: Mutex::default() }))
    }

    /// Refuses a job that the executors could not run, and otherwise has its tasks run there.
    pub(crate) fn place(self: &Arc<Self>, job: Job, file: &JobFile) -> Result<Job> {
        let Some(master) = &self.master else { return Ok(job) };
        let portable = file.portable();
        let unshared = if master.is_on_this_machine() { Ok(()) } else { file.check_shared(&self.shared_folders) };
        Error::all(unshared.err().into_iter().chain(portable.as_ref().err().cloned()))?;
        let placement = Placement {
            spark: self.clone(),
            launch: Launch::new(master.clone(), &self.args)?,
            name: job.name().to_owned(),
            job: portable?,
            max_attempts: fanfold::cluster::max_attempts(&job),
            sets_parallelism: file.sets_parallelism(),
        };
        Ok(place_on(job, Arc::new(placement)))
    }

    pub(crate) async fn stop(&self) {
        let session = lock(&self.session).take();
        if let Some(session) = session {
            session.close().await;
        }
    }

    fn session(&self) -> Option<Arc<Session>> {
        lock(&self.session).clone()
    }
}

#[async_trait]
impl Cluster for Placement {
    async fn start(&self) -> Result<Option<usize>> {
        let session = match self.spark.session().filter(|session| session.is_usable()) {
            Some(session) => session,
            None => {
                self.spark.stop().await;
                tracing::info!("starting Spark");
                let session =
                    Session::start(self.launch.command(&self.name, self.max_attempts), &self.launch.executor)?;
                lock(&self.spark.session).insert(Arc::new(session)).clone()
            }
        };
        let name = format!("{}: waiting for executors", self.name);
        let action = if self.sets_parallelism { "greet" } else { "count_slots" };
        session.ask((action, &name, ()), |_, _| {}, &CancellationToken::new()).await
    }

    async fn run_stage(&self, order: StageOrder, replies: OnReply<'_>, stop: &CancellationToken) -> Result<()> {
        let session = self.spark.session().ok_or_else(|| Error::transient("the Spark application has ended"))?;
        let stage = Stage {
            common: Common { version: VERSION, job: &self.job, stage: &order.stage },
            tasks: &order.tasks,
            cpus: order.cpus,
        };
        session.ask(("run_stage", &order.name, stage), replies, stop).await.map(drop)
    }
}
