//! Takes a file output through the commit.

mod contents;
mod deleted;
mod fit;
mod footer;
mod known_fit;
mod marks;

use std::collections::{BTreeSet, HashMap};

use fanfold::output::{Deleted, JobContext, Mode, OutputCommitter, Plan, Receipt, TaskContext};
use fanfold::{Error, Result, async_trait};
use serde::{Deserialize, Serialize};

use crate::FileOutput;
use crate::compact;
use crate::layout::Layout;
use crate::names::{Marker, PartName, folder_of, has_rows, hash};
use crate::target::{Entry, Scope, StagedFile, Target, WrittenFile};
use crate::write::{folders_of, stage_schema_file};

pub(crate) use self::contents::Contents;
pub(crate) use self::known_fit::KnownFit;
pub(crate) use self::marks::{MarkCache, Marks};

pub(crate) struct FileCommitter {
    output: FileOutput,
}

/// The journal stores this, so later versions must keep reading it.
#[derive(Serialize, Deserialize)]
pub(crate) struct FilePlan {
    pub(crate) publish: Vec<StagedFile>,
    /// One for each of those, or none in format version 1.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) checksums: Vec<String>,
    /// Part files and markers, whose names are never used again.
    pub(crate) delete: Vec<String>,
    /// Others' files, which are deleted only while they are the ones that were seen.
    delete_foreign: Vec<Entry>,
    /// A file of this job with a higher sequence number is from a later run. It is above the run's own number where
    /// the folder holds files from a journal that was lost.
    latest_sequence: u64,
    /// Whether no other job writes to the folder, so that it may be exchanged for another.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    is_alone: bool,
}

impl FileCommitter {
    pub(crate) fn new(output: FileOutput) -> Self {
        Self { output }
    }

    async fn prepare_compaction(&self, job: &JobContext, target: &dyn Target) -> Result<Plan> {
        let (files, delete) = compact::merge(target, &self.output, job).await?;
        let ((publish, checksums), own) = (apart(files), hash(job.run().job()));
        target
            .verify(&publish, &Vec::from_iter(delete.iter().map(String::as_str)), &Marker::of(job.run()).name)
            .await?;
        let present = target.list().await?;
        let parts = Vec::from_iter(
            present.iter().filter_map(|entry| PartName::parse(&entry.key)).filter(|part| part.job_hash == own),
        );
        let latest_sequence = parts.iter().map(|part| part.sequence).fold(job.run().sequence(), u64::max);
        let merged = Deleted::new().rows(0).merged_files(delete.len() as u64);
        let plan = FilePlan {
            publish,
            checksums,
            delete,
            delete_foreign: Vec::new(),
            latest_sequence,
            is_alone: parts.len() == present.len(),
        };
        Ok(Plan::new(&plan)?.deleting(job.output(), merged))
    }

    async fn discard(&self, job: &JobContext, scope: Scope<'_>) -> Result<()> {
        self.output.recorded_target(job).await?.discard(job, scope).await
    }
}

#[async_trait]
impl OutputCommitter for FileCommitter {
    async fn abort_task(&mut self, task: &TaskContext) -> Result<()> {
        self.discard(task.job(), Scope::Attempt(task.attempt_id())).await
    }

    async fn prepare_job(&mut self, job: &JobContext, receipts: &[Receipt]) -> Result<Plan> {
        let target = self.output.recorded_target(job).await?;
        if self.output.is_compacting {
            return self.prepare_compaction(job, &*target).await;
        }
        let layout = Layout::at(&self.output, job.schema(), job.destination())?;

        let (mut publish, mut checksums): (Vec<_>, _) =
            apart(receipts.iter().map(Receipt::decode).collect::<Result<Vec<Vec<_>>>>()?.concat());
        let marks = Marks::new(&self.output, &*target, job.run().job(), job.destination());
        let marker = Marker::of(job.run()).name;
        let writes_nothing = publish.is_empty() && self.output.known_fit.latest_sequence(job).is_some();
        if job.mode() != Mode::Replace && !writes_nothing {
            marks.check_not_deleted().await?;
        }
        if let Some(latest) = self.output.known_fit.latest_sequence(job) {
            target.verify(&publish, &[], &marker).await?;
            let latest_sequence = latest.max(job.run().sequence());
            return Plan::new(&FilePlan {
                publish,
                checksums,
                delete: Vec::new(),
                delete_foreign: Vec::new(),
                latest_sequence,
                is_alone: false,
            });
        }

        let contents = Contents::list(&*target, &self.output, &layout, job.run().job()).await?;
        let written: BTreeSet<_> = publish.iter().map(|file| folder_of(file.key())).collect();
        let named = job.partitions_to_replace().map(|values| folders_of(values, &layout)).transpose()?;
        let change = contents.change_for(&written, &named.into_iter().flatten().collect()).await?;
        if change.needs_schema_file {
            (publish, checksums) = apart(stage_schema_file(&self.output, &layout, &*target, job).await?);
        }
        let doomed: Vec<_> = change.doomed.iter().map(|entry| entry.key.as_str()).collect();
        target.verify(&publish, &doomed, &marker).await?;
        if change.has_only_rows {
            self.output.known_fit.remember(job, change.latest_sequence);
        }

        let deleted = match job.mode() {
            Mode::Append => Deleted::new(),
            _ => deleted::count(&*target, &change.doomed).await?,
        };
        let (parts, delete_foreign): (Vec<_>, _) =
            change.doomed.into_iter().partition(|entry| PartName::parse(&entry.key).is_some());
        let mut delete: Vec<_> = parts.into_iter().map(|entry| entry.key).collect();
        if job.mode() == Mode::Replace {
            // Their rows go too. The plan names them, so that a stale driver cannot take those of a later journal.
            delete.extend(marks.of_other_journals(job).await?);
        }
        let latest_sequence = change.latest_sequence.max(job.run().sequence());
        let is_alone = job.mode() == Mode::Replace && change.keeps_nothing;
        Ok(Plan::new(&FilePlan { publish, checksums, delete, delete_foreign, latest_sequence, is_alone })?
            .deleting(job.output(), deleted))
    }

    async fn commit_job(&mut self, job: &JobContext, plan: &Plan) -> Result<()> {
        let (target, plan) = (self.output.recorded_target(job).await?, plan.decode::<FilePlan>()?);
        if job.mode() == Mode::Append && plan.publish.is_empty() {
            return Ok(());
        }
        if plan.is_alone && plan.delete.len() + plan.delete_foreign.len() > 0 {
            target.swap(job, &plan.publish, &plan.doomed(&*target).await?).await?;
        }
        let missing = target.publish(&plan.publish).await?;
        if !missing.is_empty() && plan.is_superseded(&missing, &*target, job).await? {
            return Ok(());
        }
        let doomed = plan.doomed(&*target).await?;
        if !doomed.is_empty() {
            target.delete(&Vec::from_iter(doomed.iter().map(String::as_str))).await?;
        }
        Marks::new(&self.output, &*target, job.run().job(), job.destination()).leave(job).await
    }

    async fn abort_job(&mut self, job: &JobContext) -> Result<()> {
        self.discard(job, Scope::Run).await
    }

    async fn sweep(&mut self, job: &JobContext) -> Result<()> {
        self.discard(job, Scope::RunAndEarlier).await
    }
}

impl FilePlan {
    async fn doomed(&self, target: &dyn Target) -> Result<Vec<String>> {
        let mut keys = self.delete.clone();
        if !self.delete_foreign.is_empty() {
            let present: HashMap<_, _> = target.list().await?.into_iter().map(|file| (file.key, file.stamp)).collect();
            let unchanged = self.delete_foreign.iter().filter(|entry| present.get(&entry.key) == Some(&entry.stamp));
            keys.extend(unchanged.map(|entry| entry.key.clone()));
        }
        Ok(keys)
    }

    /// Whether files are missing because a later run of the job has replaced them. It is an error if rows are lost.
    async fn is_superseded(&self, missing: &[String], target: &dyn Target, job: &JobContext) -> Result<bool> {
        let (present, own) = (target.list().await?, hash(job.run().job()));
        let parts = || present.iter().filter_map(|entry| PartName::parse(&entry.key));
        if parts().any(|part| part.job_hash == own && part.sequence > self.latest_sequence) {
            return Ok(true);
        }
        // Another job's rows take the place of a file that only keeps the schema.
        let had_no_rows = !missing.iter().any(|key| has_rows(key));
        if had_no_rows && parts().any(|part| part.job_hash != own && part.has_rows) {
            return Ok(false);
        }
        let (location, all) = (job.destination().location(), self.publish.len());
        let first = missing.iter().min().map_or("", String::as_str);
        let cause = match target.store().local_path() {
            Some(_) => "something removed the staged data or the folder",
            None => "a lifecycle rule may have expired the uploads",
        };
        Err(Error::refused(format!(
            "{} of {all} files are neither staged nor in {location}, such as {first}",
            missing.len()
        ))
        .with_help(format!("{cause}, and no older file was deleted")))
    }
}

fn apart(files: Vec<WrittenFile>) -> (Vec<StagedFile>, Vec<String>) {
    files.into_iter().map(|written| (written.file, written.checksum)).unzip()
}
