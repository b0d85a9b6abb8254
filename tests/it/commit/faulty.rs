//! A memory sink whose calls fail, panic or wait on request, or that breaks the contract on purpose.

use std::sync::{Arc, Mutex};

use fanfold::arrow::array::{AsArray, RecordBatch};
use fanfold::arrow::datatypes::{Int64Type, SchemaRef};
use fanfold::output::{
    Destination, JobContext, Mode, OutputCommitter, OutputFormat, Plan, Receipt, RecordWriter, SinkId, TaskContext,
};
use fanfold::testing::MemoryOutput;
use fanfold::{Error, ErrorKind, Result, async_trait};
use tokio::sync::Semaphore;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Call {
    SetupJob,
    Write,
    Close,
    CommitTask,
    AbortTask,
    PrepareJob,
    CommitJob,
    AbortJob,
    CleanupJob,
    Sweep,
}

#[derive(Clone)]
pub(crate) enum Fault {
    /// The call fails without any effect.
    Fails(ErrorKind),
    /// The call takes effect, and then reports a transient error.
    LosesReply,
    /// The call reports success without any effect.
    DoesNothing,
    Panics,
    /// The call waits at the gate before it goes on.
    Waits(Gate),
}

#[derive(Clone)]
pub(crate) struct Gate {
    reached: Arc<Semaphore>,
    opened: Arc<Semaphore>,
}

impl Gate {
    pub(crate) async fn reached(&self) {
        self.reached.acquire().await.unwrap().forget();
    }

    pub(crate) fn open(&self) {
        self.opened.close();
    }
}

#[derive(Default)]
struct Script {
    /// With the number of times left.
    faults: Vec<(Call, Fault, usize)>,
    calls: Vec<Call>,
}

#[derive(Clone, Default)]
pub(crate) struct Faulty {
    pub(crate) memory: MemoryOutput,
    script: Arc<Mutex<Script>>,
    group: Option<&'static str>,
}

impl Faulty {
    pub(crate) fn replacing() -> Self {
        Self { memory: MemoryOutput::new().mode(Mode::Replace), ..Self::default() }
    }

    /// A member of a commit group that holds locks. Its committer serves only its own rows.
    pub(crate) fn locking(group: &'static str) -> Self {
        Self { group: Some(group), ..Self::default() }
    }

    pub(crate) fn once(&self, call: Call, fault: Fault) {
        self.script.lock().unwrap().faults.push((call, fault, 1));
    }

    pub(crate) fn always(&self, call: Call, fault: Fault) {
        self.script.lock().unwrap().faults.push((call, fault, usize::MAX));
    }

    /// Holds up the next such call.
    pub(crate) fn hold(&self, call: Call) -> Gate {
        let gate = Gate { reached: Arc::new(Semaphore::new(0)), opened: Arc::new(Semaphore::new(0)) };
        self.once(call, Fault::Waits(gate.clone()));
        gate
    }

    pub(crate) fn fix(&self) {
        self.script.lock().unwrap().faults.clear();
    }

    pub(crate) fn calls(&self) -> Vec<Call> {
        self.script.lock().unwrap().calls.clone()
    }

    /// The first column of the published rows.
    pub(crate) fn ids(&self) -> Vec<i64> {
        let ids = |batch: &RecordBatch| batch.column(0).as_primitive::<Int64Type>().values().to_vec();
        self.memory.batches().iter().flat_map(ids).collect()
    }

    pub(crate) fn has_leftovers(&self) -> bool {
        !self.memory.leftovers().is_empty()
    }

    /// Gives `None` for a call that does nothing.
    async fn call<T>(&self, call: Call, real: impl Future<Output = Result<T>>) -> Result<Option<T>> {
        let fault = {
            let mut script = self.script.lock().unwrap();
            script.calls.push(call);
            script.faults.iter_mut().find(|(at, _, left)| *at == call && *left > 0).map(|(_, fault, left)| {
                *left -= 1;
                fault.clone()
            })
        };
        match fault {
            Some(Fault::Fails(kind)) => return Err(Error::new(kind, format!("{call:?} failed on purpose"))),
            Some(Fault::LosesReply) => return real.await.and(Err(Error::transient("the reply was lost"))),
            Some(Fault::DoesNothing) => return Ok(None),
            Some(Fault::Panics) => panic!("{call:?} panicked on purpose"),
            Some(Fault::Waits(gate)) => {
                gate.reached.add_permits(1);
                let _closed = gate.opened.acquire().await;
            }
            None => {}
        }
        real.await.map(Some)
    }
}

#[async_trait]
impl OutputFormat for Faulty {
    fn sink(&self) -> SinkId {
        self.memory.sink()
    }

    fn mode(&self) -> Mode {
        OutputFormat::mode(&self.memory)
    }

    fn partition_columns(&self) -> &[String] {
        self.memory.partition_columns()
    }

    async fn destination(&self, job: &str, schema: &SchemaRef) -> Result<Destination> {
        let destination = self.memory.destination(job, schema).await?;
        Ok(match self.group {
            Some(group) => destination.in_group(group).holding_locks(),
            None => destination,
        })
    }

    async fn record_writer(&self, task: &TaskContext) -> Result<Box<dyn RecordWriter>> {
        Ok(Box::new(Wrapped(self.clone(), self.memory.record_writer(task).await?)))
    }

    fn committer(&self) -> Box<dyn OutputCommitter> {
        Box::new(Wrapped(self.clone(), self.memory.committer()))
    }
}

struct Wrapped<T>(Faulty, T);

#[async_trait]
impl RecordWriter for Wrapped<Box<dyn RecordWriter>> {
    async fn write(&mut self, batch: RecordBatch) -> Result<()> {
        self.0.call(Call::Write, self.1.write(batch)).await.map(drop)
    }

    async fn close(self: Box<Self>) -> Result<Receipt> {
        self.0.call(Call::Close, self.1.close()).await.map(Option::unwrap)
    }
}

#[async_trait]
impl OutputCommitter for Wrapped<Box<dyn OutputCommitter>> {
    async fn setup_job(&mut self, job: &JobContext) -> Result<()> {
        self.0.call(Call::SetupJob, self.1.setup_job(job)).await.map(drop)
    }

    async fn commit_task(&mut self, task: &TaskContext, staged: Receipt) -> Result<Receipt> {
        self.0.call(Call::CommitTask, self.1.commit_task(task, staged)).await.map(Option::unwrap)
    }

    async fn abort_task(&mut self, task: &TaskContext) -> Result<()> {
        self.0.call(Call::AbortTask, self.1.abort_task(task)).await.map(drop)
    }

    async fn prepare_job(&mut self, job: &JobContext, receipts: &[Receipt]) -> Result<Plan> {
        let own: Vec<_> = receipts.iter().filter(|receipt| receipt.output() == job.output()).cloned().collect();
        self.0.call(Call::PrepareJob, self.1.prepare_job(job, &own)).await.map(Option::unwrap)
    }

    async fn commit_job(&mut self, job: &JobContext, plan: &Plan) -> Result<()> {
        self.0.call(Call::CommitJob, self.1.commit_job(job, plan)).await.map(drop)
    }

    async fn abort_job(&mut self, job: &JobContext) -> Result<()> {
        self.0.call(Call::AbortJob, self.1.abort_job(job)).await.map(drop)
    }

    async fn cleanup_job(&mut self, job: &JobContext) -> Result<()> {
        self.0.call(Call::CleanupJob, self.1.cleanup_job(job)).await.map(drop)
    }

    async fn sweep(&mut self, job: &JobContext) -> Result<()> {
        self.0.call(Call::Sweep, self.1.sweep(job)).await.map(drop)
    }
}
