//! A sink that appends JSON Lines files to a folder, built on the public API alone.
//!
//! Each attempt writes one file in a sibling folder, and publishing renames the accepted ones into place. An empty
//! file in `_commits` then shows the job's latest run, so that a lost journal or folder is noticed.
//! Run it with `cargo run --example custom_sink -- FOLDER`, and test it with `cargo test --example custom_sink`.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, BufWriter};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use fanfold::arrow::array::{ArrayRef, RecordBatch, StringArray};
use fanfold::arrow::datatypes::SchemaRef;
use fanfold::arrow::json::LineDelimitedWriter;
use fanfold::output::{
    CommitMark, Destination, JobContext, OutputCommitter, OutputFormat, Plan, Published, Receipt, RecordWriter, SinkId,
    TaskContext,
};
use fanfold::source::MemorySource;
use fanfold::store::{Store, create_private_folder, resolve_path};
use fanfold::{Error, Job, Output, Result, Vertex, async_trait};

pub(crate) struct JsonFolder(pub(crate) PathBuf);

#[async_trait]
impl OutputFormat for JsonFolder {
    fn sink(&self) -> SinkId {
        SinkId::new("json-folder", 1)
    }

    async fn destination(&self, _job: &str, _schema: &SchemaRef) -> Result<Destination> {
        Ok(Destination::new(resolve_path(&self.0)?.to_string_lossy()))
    }

    async fn published(&self, job: &str, destination: &Destination) -> Result<Option<Published>> {
        let mut latest = BTreeMap::new();
        // The names come in order, so each journal's last is its latest.
        for name in marks(job, destination)?.list_names("").await? {
            if let [journal, sequence, run] = name.split('-').collect::<Vec<_>>()[..]
                && let Ok(sequence) = sequence.parse()
            {
                latest.insert(journal.to_owned(), CommitMark::new(journal, sequence, run));
            }
        }
        let published = Published::new(latest.into_values().collect());
        Ok(Some(if Path::new(destination.location()).exists() { published } else { published.missing() }))
    }

    async fn record_writer(&self, task: &TaskContext) -> Result<Box<dyn RecordWriter>> {
        let file = File::create_new(staging(task.job()).join(file_name(task.job(), task.attempt_id())));
        Ok(Box::new(Writer(LineDelimitedWriter::new(BufWriter::new(file.map_err(failed)?)))))
    }

    fn committer(&self) -> Box<dyn OutputCommitter> {
        Box::new(Committer)
    }
}

struct Writer(LineDelimitedWriter<BufWriter<File>>);

#[async_trait]
impl RecordWriter for Writer {
    async fn write(&mut self, batch: RecordBatch) -> Result<()> {
        Ok(self.0.write(&batch)?)
    }

    async fn close(self: Box<Self>) -> Result<Receipt> {
        let file = self.0.into_inner().into_inner().map_err(|error| failed(error.into_error()))?;
        file.sync_all().map_err(failed)?;
        Receipt::new(&file.metadata().map_err(failed)?.len())
    }
}

/// It has no fields: all it needs is in the context and the plan, which is what lets a fresh process recover.
struct Committer;

#[async_trait]
impl OutputCommitter for Committer {
    async fn setup_job(&mut self, job: &JobContext) -> Result<()> {
        let staging = staging(job);
        staging.parent().map_or(Ok(()), fs::create_dir_all).map_err(failed)?;
        create_private_folder(&staging).or_else(|cause| if staging.is_dir() { Ok(()) } else { Err(failed(cause)) })
    }

    async fn abort_task(&mut self, task: &TaskContext) -> Result<()> {
        unstage(task.job(), |_, attempt| attempt == task.attempt_id()).map_err(failed)
    }

    async fn prepare_job(&mut self, job: &JobContext, receipts: &[Receipt]) -> Result<Plan> {
        let mut names = Vec::new();
        for receipt in receipts {
            let name = file_name(job, receipt.attempt_id());
            if fs::metadata(staging(job).join(&name)).map_err(failed)?.len() != receipt.decode::<u64>()? {
                return Err(Error::refused(format!("the staged file {name} has changed")));
            }
            names.push(name);
        }
        sync(&staging(job)).map_err(failed)?;
        Plan::new(&names)
    }

    async fn commit_job(&mut self, job: &JobContext, plan: &Plan) -> Result<()> {
        let (folder, names) = (Path::new(job.destination().location()), plan.decode::<Vec<String>>()?);
        if names.is_empty() {
            return Ok(());
        }
        fs::create_dir_all(folder).map_err(failed)?;
        for name in names {
            let published = folder.join(&name).with_extension("jsonl");
            // Names are never reused, so a file that is in place was put there by an earlier call.
            match fs::rename(staging(job).join(&name), &published) {
                Err(cause) if !published.exists() => return Err(failed(cause)),
                _ => {}
            }
        }
        sync(folder).map_err(failed)?;

        let (run, marks) = (job.run(), marks(job.run().job(), job.destination())?);
        marks.put(&format!("{}-{:020}-{}", run.journal_id(), run.sequence(), run.run_id()), "").await?;
        // The highest stays, even if this is a stale driver's call.
        let mut earlier = marks.list_names(&format!("{}-", run.journal_id())).await?;
        earlier.pop();
        marks.delete_many(&earlier).await
    }

    async fn abort_job(&mut self, job: &JobContext) -> Result<()> {
        unstage(job, |sequence, _| sequence == job.run().sequence()).map_err(failed)
    }

    async fn sweep(&mut self, job: &JobContext) -> Result<()> {
        unstage(job, |sequence, _| sequence <= job.run().sequence()).map_err(failed)
    }
}

fn marks(job: &str, destination: &Destination) -> Result<Store> {
    Ok(Store::local(destination.location())?.child("_commits").child(job))
}

fn staging(job: &JobContext) -> PathBuf {
    format!("{}.staging", job.destination().location()).into()
}

fn file_name(job: &JobContext, attempt: &str) -> String {
    format!("{}-{}-{attempt}", job.run().journal_id(), job.run().sequence())
}

/// Removes this journal's staged files that are chosen by their run's sequence number and their attempt.
fn unstage(job: &JobContext, chosen: impl Fn(u64, &str) -> bool) -> io::Result<()> {
    let entries = match fs::read_dir(staging(job)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
        entries => entries?,
    };
    for entry in entries {
        let entry = entry?;
        if let [journal, sequence, attempt] = entry.file_name().to_string_lossy().split('-').collect::<Vec<_>>()[..]
            && journal == job.run().journal_id()
            && sequence.parse().is_ok_and(|sequence| chosen(sequence, attempt))
        {
            fs::remove_file(entry.path())?;
        }
    }
    Ok(())
}

/// Makes a folder and the names in it durable.
fn sync(folder: &Path) -> io::Result<()> {
    folder.ancestors().take(2).try_for_each(|folder| File::open(folder)?.sync_all())
}

fn failed(cause: io::Error) -> Error {
    Error::io("cannot write the JSON folder", cause)
}

#[tokio::main]
async fn main() -> Result<()> {
    let folder = PathBuf::from(std::env::args_os().nth(1).ok_or_else(|| Error::invalid("give a folder to work in"))?);
    let cities = RecordBatch::try_from_iter([("city", Arc::new(StringArray::from(vec!["Oslo", "Lima"])) as ArrayRef)])?;
    let job = Job::new("cities")
        .journal(Store::local(folder.join("journal"))?)
        .vertex(Vertex::source("cities", MemorySource::from(cities)))
        .output(Output::new("json", JsonFolder(folder.join("cities"))).input("cities"));
    for output in job.run().await?.outputs {
        println!("{} rows in {}", output.rows, output.location);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use fanfold::testing::{SinkFixture, check_sink};

    use super::*;

    struct Fixture(tempfile::TempDir);

    impl Fixture {
        fn files(&self, folder: &str) -> impl Iterator<Item = PathBuf> {
            fs::read_dir(self.0.path().join(folder)).into_iter().flatten().map(|entry| entry.unwrap().path())
        }
    }

    #[async_trait]
    impl SinkFixture for Fixture {
        fn format(&self) -> Arc<dyn OutputFormat> {
            Arc::new(JsonFolder(self.0.path().join("out")))
        }

        async fn rows(&self) -> Result<Vec<(i64, String)>> {
            let text: String =
                self.files("out").filter(|path| path.is_file()).map(|file| fs::read_to_string(file).unwrap()).collect();
            let objects = text.lines().map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap());
            Ok(objects.map(|row| (row["id"].as_i64().unwrap(), row["label"].as_str().unwrap().to_owned())).collect())
        }

        async fn leftovers(&self) -> Result<Vec<String>> {
            Ok(self.files("out.staging").map(|file| file.display().to_string()).collect())
        }
    }

    #[tokio::test]
    async fn the_sink_keeps_the_commit_contract() -> Result<()> {
        check_sink(async || Fixture(tempfile::tempdir().unwrap())).await
    }
}
