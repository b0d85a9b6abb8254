//! Takes a file output through the commit.

mod contents;
mod fit;
mod known_fit;

use std::collections::{BTreeSet, HashSet};

use fanfold::output::{JobContext, OutputCommitter, Plan, Receipt, TaskContext};
use fanfold::testing::fail_point;
use fanfold::{Error, Result, async_trait};
use serde::{Deserialize, Serialize};

pub(crate) use self::contents::Contents;
pub(crate) use self::known_fit::KnownFit;
use crate::FileOutput;
use crate::layout::Layout;
use crate::names::{PartName, folder_of, hash};
use crate::target::{Entry, Scope, StagedFile, Target};
use crate::write::{folders_of, stage_schema_file};

pub(crate) struct FileCommitter {
    output: FileOutput,
}

/// The journal stores this, so later versions must keep reading it.
#[derive(Serialize, Deserialize)]
struct FilePlan {
    publish: Vec<StagedFile>,
    /// Files of fanfold's, whose names are never used again.
    delete: Vec<String>,
    /// Others' files, which are deleted only while they are the ones that were seen.
    delete_foreign: Vec<Entry>,
    /// A file of this job with a higher sequence number is from a later run. It is above the run's own number where
    /// the folder holds files from a journal that was lost.
    latest_sequence: u64,
}

impl FileCommitter {
    pub(crate) fn new(output: FileOutput) -> Self {
        Self { output }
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
        let layout = Layout::new(&self.output, job.schema())?;
        let mut publish = receipts.iter().map(Receipt::decode).collect::<Result<Vec<Vec<StagedFile>>>>()?.concat();
        if let Some(latest) = self.output.known_fit.latest_sequence(job) {
            target.verify(&publish, &[]).await?;
            let latest_sequence = latest.max(job.run().sequence());
            return Plan::new(&FilePlan { publish, delete: Vec::new(), delete_foreign: Vec::new(), latest_sequence });
        }

        let contents = Contents::list(&*target, &self.output, &layout, job.run().job()).await?;
        let written: BTreeSet<_> = publish.iter().map(|file| folder_of(file.key())).collect();
        let named = job.partitions_to_replace().map(|values| folders_of(values, &layout)).transpose()?;
        let change = contents.change_for(&written, &named.into_iter().flatten().collect()).await?;
        if change.needs_schema_file {
            publish = stage_schema_file(&self.output, &layout, &*target, job).await?;
        }
        let doomed: Vec<_> = change.doomed.iter().map(|entry| entry.key.as_str()).collect();
        target.verify(&publish, &doomed).await?;
        if change.has_only_rows {
            self.output.known_fit.remember(job, change.latest_sequence);
        }

        let (parts, foreign): (Vec<_>, _) =
            change.doomed.into_iter().partition(|entry| PartName::parse(&entry.key).is_some());
        Plan::new(&FilePlan {
            publish,
            delete: parts.into_iter().map(|entry| entry.key).collect(),
            delete_foreign: foreign,
            latest_sequence: change.latest_sequence.max(job.run().sequence()),
        })
    }

    async fn commit_job(&mut self, job: &JobContext, plan: &Plan) -> Result<()> {
        let (target, plan) = (self.output.recorded_target(job).await?, plan.decode::<FilePlan>()?);
        if plan.publish.is_empty() && plan.delete.is_empty() && plan.delete_foreign.is_empty() {
            return Ok(());
        }
        let missing = target.publish(&plan.publish).await?;
        if !missing.is_empty() {
            return plan.account_for(&missing, &*target, job).await;
        }
        plan.delete_old_files(&*target).await?;
        target.mark_success().await?;
        fail_point("file.marked");
        Ok(())
    }

    async fn abort_job(&mut self, job: &JobContext) -> Result<()> {
        self.discard(job, Scope::Run).await
    }

    async fn sweep(&mut self, job: &JobContext) -> Result<()> {
        self.discard(job, Scope::RunAndEarlier).await
    }
}

impl FilePlan {
    async fn delete_old_files(&self, target: &dyn Target) -> Result<()> {
        let mut keys: Vec<_> = self.delete.iter().map(String::as_str).collect();
        if !self.delete_foreign.is_empty() {
            let present: HashSet<_> = target.list().await?.into_iter().collect();
            let unchanged = self.delete_foreign.iter().filter(|entry| present.contains(entry));
            keys.extend(unchanged.map(|entry| entry.key.as_str()));
        }
        if keys.is_empty() { Ok(()) } else { target.delete(&keys).await }
    }

    /// Files may be missing because they were published and have since been replaced. Anything else is a loss.
    async fn account_for(&self, missing: &[String], target: &dyn Target, job: &JobContext) -> Result<()> {
        let (present, own) = (target.list().await?, hash(job.run().job()));
        let parts = || present.iter().filter_map(|entry| PartName::parse(&entry.key));
        if parts().any(|part| part.job_hash == own && part.sequence > self.latest_sequence) {
            return Ok(());
        }
        // Another job's rows take the place of a file that only keeps the schema.
        let had_no_rows = missing.iter().all(|key| PartName::parse(key).is_some_and(|part| !part.has_rows));
        if had_no_rows && parts().any(|part| part.job_hash != own && part.has_rows) {
            return self.delete_old_files(target).await;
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
