//! Takes a Delta output through the commit.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use fanfold::output::{Deleted, JobContext, Mode, OutputCommitter, Plan, Receipt, TaskContext};
use fanfold::{Error, ErrorKind, Result, async_trait};
use fanfold_delta::{LOG, Table, arrow_schema};
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

use super::change::{Change, Input, NewFile, are_alike, text_of};
use super::columns::{Fit, conform};
use super::compaction;
use super::merge::Merge;
use super::output::{DeltaOutput, Recorded};
use super::rewrite::Workshop;
use super::staged_rows::StagedRows;
use super::tombstones::{self, Tombstones};
use crate::commit::Marks;
use crate::names::Marker;
use crate::target::{self, Scope, WrittenFile, new_attempt};

/// How often, at most, a following job looks for old files: ten times in `retain`, within these bounds.
const VACUUM_EVERY: (Duration, Duration) = (Duration::from_secs(5), Duration::from_secs(60 * 60));

pub(super) struct DeltaCommitter(pub(super) DeltaOutput);

/// The journal stores this, so later versions must keep reading it.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct DeltaPlan {
    /// The key of its [`Work`] in the scratch folder, unless there is none. That has statistics, which are values of rows.
    work: Option<String>,
    /// Whether it changes rows, and so leaves a transaction and a marker.
    is_marked: bool,
    /// By the key of each new file.
    pub(super) checksums: BTreeMap<String, String>,
}

/// A recovery reads this, so later versions must keep reading it.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Work {
    pub(super) input: Input,
    pub(super) change: Option<Change>,
    pub(super) tombstones: Tombstones,
    /// It follows as an entry of its own, unless another writer has touched its files.
    pub(super) compaction: Option<Change>,
    pub(super) expired: Vec<String>,
}

impl DeltaCommitter {
    async fn in_workshop<T: Send + 'static>(
        &self,
        job: &JobContext,
        work: impl FnOnce(&Workshop, &mut Option<Table>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (target, recorded) = (self.0.target(job.destination()).await?, target::table_of(job.destination())?);
        let (job, files, runtime, stop) =
            (job.clone(), self.0.files.clone(), tokio::runtime::Handle::current(), CancellationToken::new());
        let _stops_when_dropped = stop.clone().drop_guard();
        self.0
            .with_table(&*target.clone(), move |storage, table| {
                work(&Workshop { job, recorded, files, target, storage: storage.clone(), runtime, stop }, table)
            })
            .await
    }

    async fn discard(&self, job: &JobContext, scope: Scope<'_>) -> Result<()> {
        let target = self.0.target(job.destination()).await?;
        let is_recovery = job.schema().fields().is_empty() && matches!(scope, Scope::Run);
        if is_recovery && target.store().local_path().is_some() {
            // The process may have died while it wrote an entry or a checkpoint.
            let log = target.store().child(LOG);
            log.delete_many(&log.list_names(".partial-").await?).await?;
        }
        target.discard(job, scope).await
    }

    async fn check_server(&self, job: &JobContext) -> Result<()> {
        let store = self.0.target(job.destination()).await?.store().clone();
        let is_checked = self.0.known().is_server_checked;
        if !is_checked
            && store.endpoint().await?.is_some()
            && !store.writes_once(&format!("_fanfold_probe_{}", job.run().journal_id())).await?
        {
            return Err(Error::refused(format!(
                "the server of {} ignores `If-None-Match`, so two writers could overwrite each other's commits",
                store.location()
            ))
            .with_help("use a server with conditional writes, or a `file` output"));
        }
        self.0.known().is_server_checked = true;
        Ok(())
    }
}

#[async_trait]
impl OutputCommitter for DeltaCommitter {
    async fn abort_task(&mut self, task: &TaskContext) -> Result<()> {
        self.discard(task.job(), Scope::Attempt(task.attempt_id())).await
    }

    async fn prepare_job(&mut self, job: &JobContext, receipts: &[Receipt]) -> Result<Plan> {
        let recorded: Recorded = target::table_of(job.destination())?;
        let (input, is_compacting) = (input_of(job, &recorded, receipts)?, self.0.is_compacting);
        let every = (recorded.settings.retain / 10).clamp(VACUUM_EVERY.0, VACUUM_EVERY.1);
        let vacuums = is_compacting
            || (job.run().is_epoch() && self.0.known().vacuumed.is_none_or(|last| last.elapsed() >= every));
        let (work, mut deleted) =
            self.in_workshop(job, move |shop, table| shop.prepare(input, table, is_compacting, vacuums)).await?;
        if vacuums {
            self.0.known().vacuumed = Some(Instant::now());
        }
        if is_compacting {
            let merged = work.compaction.as_ref().map_or(0, |compaction| compaction.removes.len());
            deleted = Deleted::new().rows(0).files(work.expired.len() as u64).merged_files(merged as u64);
        }
        let new = Vec::from_iter(work.change.iter().chain(&work.compaction).flat_map(|change| &change.adds));
        let mut plan = DeltaPlan {
            work: None,
            is_marked: work.change.is_some(),
            checksums: new.iter().map(|file| (file.add.key(), file.checksum.clone())).collect(),
        };
        if plan.is_marked || work.compaction.is_some() || !work.expired.is_empty() {
            let staged = Vec::from_iter(new.iter().map(|file| &file.staged).chain(&work.tombstones.publish).cloned());
            self.0.target(job.destination()).await?.verify(&staged, &[], &Marker::of(job.run()).name).await?;
            self.check_server(job).await?;
            let text = serde_json::to_vec(&work)
                .map_err(|cause| Error::invalid("cannot describe the commit").because(cause))?;
            job.scratch().put(plan.work.insert(format!("{}.json", new_attempt("work"))), text).await?;
        }
        let unchanged =
            work.change.as_ref().filter(|_| job.mode() == Mode::Mirror).map_or(0, |change| change.unwritten);
        Ok(Plan::new(&plan)?.deleting(job.output(), deleted).leaving_unchanged(job.output(), unchanged))
    }

    async fn commit_job(&mut self, job: &JobContext, plan: &Plan) -> Result<()> {
        let DeltaPlan { work: Some(key), is_marked, .. } = plan.decode()? else { return Ok(()) };
        let damaged = |cause| {
            Error::new(ErrorKind::Damaged, format!("cannot read {}/{key}", job.scratch().location())).because(cause)
        };
        let work =
            job.scratch().get(&key).await?.map(|text| serde_json::from_slice(&text)).transpose().map_err(damaged)?;
        self.in_workshop(job, move |shop, table| shop.publish(work, is_marked, table)).await?;
        let target = self.0.target(job.destination()).await?;
        if is_marked {
            Marks::new(&self.0.files, &*target, job.run().job(), job.destination()).leave(job).await
        } else {
            Ok(())
        }
    }

    async fn abort_job(&mut self, job: &JobContext) -> Result<()> {
        self.discard(job, Scope::Run).await
    }

    async fn sweep(&mut self, job: &JobContext) -> Result<()> {
        self.discard(job, Scope::RunAndEarlier).await
    }
}

fn input_of(job: &JobContext, recorded: &Recorded, receipts: &[Receipt]) -> Result<Input> {
    let (schema, mut input) = (
        arrow_schema(&recorded.staged.columns()?)?,
        Input {
            later_wins: job.run().is_incremental() && recorded.settings.acts_as(job.mode()) != Mode::Mirror,
            ..Input::default()
        },
    );
    for receipt in receipts {
        if recorded.settings.merges(job.mode()) {
            input.rows.push(receipt.decode()?);
            continue;
        }
        for file in receipt.decode::<Vec<WrittenFile>>()? {
            input.files.push(NewFile::of(file, &schema)?);
        }
    }
    if let Some(values) = job.partitions_to_replace() {
        let fields =
            recorded.settings.partition_by.iter().filter_map(|name| schema.fields().get(recorded.rows.index_of(name)?));
        let columns = values
            .columns()
            .iter()
            .zip(fields)
            .map(|(values, field)| conform(values, field))
            .collect::<Result<Vec<_>>>()?;
        input.named = (0..values.num_rows())
            .map(|row| columns.iter().map(|values| text_of(values, row)).collect())
            .collect::<Result<_>>()?;
    }
    Ok(input)
}

impl Workshop {
    fn prepare(
        &self,
        input: Input,
        table: &mut Option<Table>,
        is_compacting: bool,
        vacuums: bool,
    ) -> Result<(Work, Deleted)> {
        let (Recorded { settings, rows, staged }, mode) = (&self.recorded, self.mode());
        let (fit, mut work, mut deleted) =
            (Fit::new(settings, rows, mode, table.as_ref())?, Work::default(), Deleted::new());
        if table.is_none() && settings.mirror.is_some() && settings.deleted_if.is_some() && !is_compacting {
            return Err(Error::refused("the Delta table has gone since the run began").with_help("run the job again"));
        }
        let is_idle = table.as_ref().is_some_and(|table| settings.mirror.is_none() || table.metadata == fit.metadata)
            && input.files.is_empty()
            && input.rows.is_empty()
            && matches!(mode, Mode::Append | Mode::Upsert);
        if !is_idle && !is_compacting {
            // They cannot be read before they are published.
            if !input.files.is_empty() && !are_alike(staged, &fit.of_rows()?) {
                return Err(Error::refused("another writer has changed the Delta table's columns since the run began")
                    .with_help("run the job again"));
            }
            let (change, counted) = self.change(&input, &fit, table.as_mut())?;
            if mode == Mode::Upsert {
                let staged = self.runtime.block_on(StagedRows::open(&self.job, &input.rows))?;
                work.tombstones =
                    tombstones::stage(self, &Merge::new(self, &staged, &fit, true)?, &fit, table.is_none())?;
            }
            (work.change, work.input, deleted) = (Some(change), input, counted);
        }
        let Some(table) = table.as_mut().filter(|_| is_compacting || self.job.run().is_epoch()) else {
            return Ok((work, deleted));
        };
        let groups = compaction::choose(
            table,
            work.change.as_ref().map_or(&[], |change| &change.removes),
            self.files.file_size,
            is_compacting,
        )?;
        if !groups.is_empty() {
            let mut merged = Change::on(Some(table), &table.metadata);
            let series =
                Vec::from_iter(groups.iter().map(|files| Vec::from_iter(files.iter().map(|file| (file, &[][..])))));
            merged.adds = self.rewrite(&series, &table.metadata, &table.metadata)?;
            merged.remove(groups.iter().flatten());
            work.compaction = Some(merged);
        }
        if vacuums {
            work.expired = compaction::expired(table, settings.retain)?;
        }
        Ok((work, deleted))
    }
}
