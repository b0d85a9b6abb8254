//! Checks in `prepare_job` all that could refuse the rows, and writes them in `commit_job`.

use async_trait::async_trait;
use fanfold::output::{Deleted, JobContext, OutputCommitter, Plan, Receipt};
use fanfold::{Error, Result, fail_point};
use fanfold_staging::{Frames, StagedFile, check_present, put_cell};
use futures::TryStreamExt;
use futures::stream::FuturesUnordered;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::connection::{CONCURRENCY, Cells, Connection};
use crate::encode::staged_rows;
use crate::keys::Keys;
use crate::marks::MARKS;
use crate::target::Target;
use crate::writer::Staged;
use crate::{CassandraOutput, Consistency};

pub(crate) struct CassandraCommitter {
    pub(crate) output: CassandraOutput,
    /// The timestamp before which this committer has written every row, so that a retry need not start over.
    pub(crate) written: i64,
}

/// The journal stores it, so later versions must read it.
#[derive(Serialize, Deserialize)]
struct Publication {
    files: Vec<StagedFile>,
    rows: i64,
    /// That of the first row, in microseconds. Each further row has the next, so that of two with one key the later wins.
    timestamp: i64,
    /// The id of the table of marks, which tells the keyspace from any other.
    marks_id: Option<String>,
}

#[async_trait]
impl OutputCommitter for CassandraCommitter {
    async fn prepare_job(&mut self, job: &JobContext, receipts: &[Receipt]) -> Result<Plan> {
        let connection = self.output.connect().await?;
        self.output.dropping_on_outage(prepare(&connection, job, receipts, self.output.consistency).await)
    }

    async fn commit_job(&mut self, job: &JobContext, plan: &Plan) -> Result<()> {
        let connection = self.output.connect().await?;
        let published = self.publish(&connection, job, &plan.decode()?).await;
        self.output.dropping_on_outage(published)
    }

    async fn abort_job(&mut self, _job: &JobContext) -> Result<()> {
        Ok(())
    }
}

async fn prepare(
    connection: &Connection,
    job: &JobContext,
    receipts: &[Receipt],
    consistency: Consistency,
) -> Result<Plan> {
    let (target, run): (Target, _) = (job.destination().details()?, job.run());
    let staged = receipts.iter().map(Receipt::decode).collect::<Result<Vec<Staged>>>()?;
    let files = Vec::from_iter(staged.iter().map(|staged| staged.file.clone()));
    check_present(&job.scratch(), &files).await?;
    let keys = Keys { job, target: &target, receipts, files: &files };
    if !run.is_incremental() {
        keys.refuse_repeats().await?;
    }
    let (table, mut deleted) = (connection.table(&target.keyspace, &target.table).await?, Deleted::new());
    if let Some(table) = &table {
        target.check_still_fits(table)?;
        connection.run(&format!("write to table `{}`", target.table), target.delete_nothing(), ()).await?;
        if run.may_be_stale() {
            keys.refuse_known(connection).await?;
        }
        if staged.iter().any(|staged| staged.has_deletions) {
            deleted = deleted.rows(keys.count_deleted(connection).await?);
        }
    }
    let marks_id = match connection.table_id(&target.keyspace, MARKS).await?.filter(|_| table.is_some()) {
        None if !run.is_dry_run() => Some(connection.create_marks(&target.keyspace).await?),
        found => found,
    };
    if marks_id.is_some() {
        connection.check_may_mark(&target.keyspace, consistency.of_driver()).await?;
    }
    // The cluster's clock and not ours, since a timestamp in the future would hide what others write until then.
    let now = connection.rows("read the time", "SELECT toUnixTimestamp(now()) FROM system.local", ()).await?;
    let now = now.into_iter().map(|(millis,): (i64,)| (millis + 1) * 1000);
    let timestamp =
        now.chain(connection.marks(&target).await?.iter().map(|mark| mark.timestamp + 1)).max().unwrap_or(0);
    let rows = receipts.iter().map(Receipt::rows).sum::<u64>().cast_signed();
    let publication = Publication { files, rows, timestamp, marks_id: marks_id.as_ref().map(Uuid::to_string) };
    Ok(Plan::new(&publication)?.deleting(job.output(), deleted))
}

impl CassandraCommitter {
    async fn publish(&mut self, connection: &Connection, job: &JobContext, publication: &Publication) -> Result<()> {
        let (target, run): (Target, _) = (job.destination().details()?, job.run());
        if connection.table_id(&target.keyspace, MARKS).await?.as_ref().map(Uuid::to_string) != publication.marks_id {
            return Err(Error::refused(format!(
                "{} lacks the table `{MARKS}` with which the run was prepared",
                connection.address
            ))
            .with_help(format!("point `url` to the cluster of {}", job.destination().location()))
            .with_setting("url"));
        }
        let end = publication.timestamp + publication.rows;
        let marks = connection.marks(&target).await?;
        if marks
            .iter()
            .any(|mark| mark.journal == run.journal_id() && (mark.sequence > run.sequence() || mark.timestamp == end))
        {
            return Ok(());
        }
        let table = match connection.table(&target.keyspace, &target.table).await? {
            Some(table) => table,
            None => {
                connection.run(&format!("create table `{}`", target.table), target.create(), ()).await?;
                fail_point("cassandra.table_created");
                self.written = 0;
                let created = connection.table(&target.keyspace, &target.table).await?;
                created.ok_or_else(|| Error::transient(format!("table `{}` is not on every node yet", target.table)))?
            }
        };
        target.check_still_fits(&table)?;
        if publication.rows > 0 {
            self.write_rows(connection, job, &target, publication).await?;
            connection.mark(&target, table.id, run, end).await?;
            fail_point("cassandra.marked");
        }
        Ok(())
    }

    async fn write_rows(
        &mut self,
        connection: &Connection,
        job: &JobContext,
        target: &Target,
        publication: &Publication,
    ) -> Result<()> {
        let (what, consistency) = (&format!("write to table `{}`", target.table), self.output.consistency.of_driver());
        let insert = &connection.prepare(what, target.insert(), consistency).await?;
        let delete = &connection.prepare(what, target.delete(), consistency).await?;
        let frames = Frames::read(job.scratch(), publication.files.clone());
        let (mut frames, mut next) = (frames.reporting(job, job.output(), &publication.files), publication.timestamp);
        while let Some(frame) = frames.next().await? {
            fail_point("cassandra.writing");
            let (rows, mut writes) = (staged_rows(&frame)?, FuturesUnordered::new());
            for (timestamp, row) in (next..).zip(&rows).skip((self.written - next).max(0) as usize) {
                if writes.len() == CONCURRENCY {
                    writes.try_next().await?;
                }
                writes.push(async move {
                    let mut when = Vec::with_capacity(12);
                    put_cell(&mut when, Some(&timestamp.to_be_bytes()));
                    match row.is_deletion {
                        true => connection.execute(what, delete, Cells(&[&when, row.key])).await.map(drop),
                        false => connection.execute(what, insert, Cells(&[row.key, row.others, &when])).await.map(drop),
                    }
                });
            }
            while writes.try_next().await?.is_some() {}
            next += rows.len() as i64;
            self.written = self.written.max(next);
            fail_point("cassandra.written");
        }
        Ok(())
    }
}
