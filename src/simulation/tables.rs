//! A model sink that stages in the journal's store, and loads a commit group in one transaction behind a fence.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tokio::time::{Instant, sleep};

use super::faults::Step;
use super::process::Process;
use super::world::{Row, World};
use crate::output::{JobContext, Mode, OutputCommitter, Plan, Receipt, TaskContext};
use crate::{Error, Result};

/// How long a transaction may keep another waiting before the server ends it.
const IDLE_LIMIT: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct Database {
    pub(super) tables: BTreeMap<String, Vec<Row>>,
    /// The fencing row: the last sequence number loaded.
    fence: u64,
    /// The session that has locked the fencing row, and since when.
    lock: Option<(u64, Instant)>,
}

impl Database {
    /// Has some other client hold the lock for about this long.
    pub(super) fn lock_for(&mut self, length: Duration) {
        self.lock = Some((0, Instant::now() + length));
    }
}

/// What was loaded and not yet committed. It dies with its committer.
struct Transaction {
    session: u64,
    loads: Vec<(String, Mode, Vec<Row>)>,
}

/// The output and the attempt of each staged object.
type Objects = Vec<(String, String)>;

pub(super) async fn stage(task: &TaskContext, (process, index): Row) -> Result<()> {
    task.scratch().put("rows", vec![process as u8, index as u8]).await
}

pub(super) struct TableCommitter {
    process: Arc<Process>,
    open: Option<Transaction>,
}

impl TableCommitter {
    pub(super) fn new(process: Arc<Process>) -> Self {
        Self { process, open: None }
    }

    /// Locks the fencing row and loads the rows. Gives `None` if this run or a later one is loaded already.
    async fn load(&self, step: Step, job: &JobContext, objects: &Objects) -> Result<Option<Transaction>> {
        let session = self.process.world().rng.u64(..);
        let fence = loop {
            match self.process.call(step, "lock", move |world| Ok(lock_fence(world, session))).await? {
                Some(fence) => break fence,
                None => sleep(IDLE_LIMIT / 2).await,
            }
        };
        without!(FenceOfTheSink, let fence = 0);
        if fence >= job.run().sequence() {
            return self.roll_back(session).await.map(|()| None);
        }
        let mut loads = Vec::new();
        for member in job.group() {
            let mut rows = Vec::new();
            for (_, attempt) in objects.iter().filter(|(output, _)| output == member.name()) {
                let bytes = job.scratch_of(member).child(attempt).get("rows").await?;
                let bytes = bytes.ok_or_else(|| Error::refused("a staged object is gone"))?;
                rows.push((bytes[0].into(), bytes[1].into()));
            }
            loads.push((member.name().to_owned(), member.mode(), rows));
        }
        Ok(Some(Transaction { session, loads }))
    }

    async fn roll_back(&self, session: u64) -> Result<()> {
        self.process.call(Step::Unstage, "rollback", move |world| Ok(unlock(world, session))).await.map(drop)
    }
}

#[async_trait]
impl OutputCommitter for TableCommitter {
    async fn prepare_job(&mut self, job: &JobContext, receipts: &[Receipt]) -> Result<Plan> {
        let objects: Objects =
            receipts.iter().map(|receipt| (receipt.output().to_owned(), receipt.attempt_id().to_owned())).collect();
        let loaded = self.load(Step::Prepare, job, &objects).await?;
        self.open = Some(loaded.ok_or_else(|| Error::refused("a later run has been loaded"))?);
        Plan::new(&objects)
    }

    async fn commit_job(&mut self, job: &JobContext, plan: &Plan) -> Result<()> {
        let transaction = match self.open.take() {
            None => self.load(Step::Publish, job, &plan.decode()?).await?,
            open => open,
        };
        let (Some(transaction), sequence) = (transaction, job.run().sequence()) else { return Ok(()) };
        self.process.call(Step::Publish, "commit", move |world| commit(world, transaction, sequence)).await
    }

    async fn abort_job(&mut self, _: &JobContext) -> Result<()> {
        match self.open.take() {
            Some(transaction) => self.roll_back(transaction.session).await,
            None => Ok(()),
        }
    }
}

fn lock_fence(world: &mut World, session: u64) -> Option<u64> {
    let database = &mut world.database;
    if database.lock.is_some_and(|(_, since)| since.elapsed() < IDLE_LIMIT) {
        return None;
    }
    database.lock = Some((session, Instant::now()));
    Some(database.fence)
}

/// Gives false if the server has ended the session.
fn unlock(world: &mut World, session: u64) -> bool {
    world.database.lock.take_if(|(holder, _)| *holder == session).is_some()
}

fn commit(world: &mut World, transaction: Transaction, sequence: u64) -> Result<()> {
    if !unlock(world, transaction.session) {
        return Err(Error::transient("the server ended the session"));
    }
    for (name, mode, rows) in transaction.loads {
        rows.iter().for_each(|&row| world.truth.row_shown(&name, row));
        let table = world.database.tables.entry(name).or_default();
        if mode == Mode::Replace {
            table.clear();
        }
        table.extend(rows);
    }
    world.database.fence = sequence;
    Ok(())
}
