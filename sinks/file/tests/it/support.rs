//! A destination under test, and ways to write to it and to look at it.

use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use fanfold::arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch, StringArray};
use fanfold::arrow::datatypes::Int64Type;
use fanfold::output::{MultipleOutputsCommitter, Plan, Receipt, RunContext};
use fanfold::source::MemorySource;
use fanfold::store::{S3Settings, Store};
use fanfold::{Job, Output, Report, Result, Vertex};
use fanfold_sink_file::{FileOutput, Format};
use futures::future::join_all;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use tempfile::TempDir;

use crate::relay::{Relay, decode};

pub(crate) type Row = (i64, String);

/// A folder or a prefix that holds outputs, with a journal elsewhere. The usual output is `events`.
pub(crate) struct Place {
    pub(crate) base: Store,
    pub(crate) relay: Option<Relay>,
    temporary: TempDir,
}

pub(crate) fn variable(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| panic!("{name} is not set; run scripts/test"))
}

pub(crate) fn s3_at(endpoint: &str) -> S3Settings {
    S3Settings::from_env().endpoint(endpoint).region("us-east-1").credentials("testkey", "testsecret123")
}

impl Place {
    pub(crate) fn folder() -> Self {
        let temporary = tempfile::tempdir().unwrap();
        std::fs::create_dir(temporary.path().join("data")).unwrap();
        Self { base: Store::local(temporary.path().join("data")).unwrap(), relay: None, temporary }
    }

    pub(crate) async fn s3() -> Self {
        let server = variable("FANFOLD_TEST_S3");
        let base = Store::open_with(&format!("s3://lake/files-{:x}", fastrand::u64(..)), &s3_at(&server)).unwrap();
        Self { base, relay: Some(Relay::to(&server).await), temporary: tempfile::tempdir().unwrap() }
    }

    pub(crate) fn azure() -> Self {
        variable("AZURE_STORAGE_ENDPOINT");
        let base = Store::open(&format!("az://lake/files-{:x}", fastrand::u64(..))).unwrap();
        Self { base, relay: None, temporary: tempfile::tempdir().unwrap() }
    }

    /// A new place of the same kind.
    pub(crate) async fn another(&self) -> Self {
        match (&self.relay, self.base.local_path()) {
            (Some(_), _) => Self::s3().await,
            (None, Some(_)) => Self::folder(),
            (None, None) => Self::azure(),
        }
    }

    /// The blobs that have only uncommitted blocks. The tests' container is public.
    async fn uncommitted_blobs(&self) -> Vec<String> {
        let (endpoint, prefix) =
            (variable("AZURE_STORAGE_ENDPOINT"), format!("{}/", self.base.location().trim_start_matches("az://lake/")));
        let (address, account) = endpoint.trim_start_matches("http://").split_once('/').unwrap();
        let (mut server, mut answer) = (std::net::TcpStream::connect(address).unwrap(), String::new());
        let query = format!("restype=container&comp=list&include=uncommittedblobs&prefix={prefix}");
        write!(server, "GET /{account}/lake?{query} HTTP/1.0\r\nHost: {address}\r\n\r\n").unwrap();
        server.read_to_string(&mut answer).unwrap();
        assert!(answer.contains("<EnumerationResults"), "{answer}");
        let (committed, names) = (
            self.keys().await,
            answer.split("<Name>").skip(1).map(|rest| rest[prefix.len()..].split('<').next().unwrap().to_owned()),
        );
        names.filter(|name| !committed.contains(name)).collect()
    }

    pub(crate) fn output_at(&self, name: &str, format: Format) -> FileOutput {
        let output = FileOutput::new(self.base.child(name).location(), format);
        self.relay.iter().fold(output, |output, relay| output.s3(s3_at(&relay.endpoint)))
    }

    pub(crate) fn output(&self) -> FileOutput {
        self.output_at("events", Format::Parquet)
    }

    pub(crate) fn journal(&self) -> Store {
        Store::local(self.temporary.path().join("journal")).unwrap()
    }

    pub(crate) fn job(&self, name: &str, output: FileOutput, batches: &[RecordBatch]) -> Job {
        let source = Vertex::source("rows", MemorySource::new(batches[0].schema(), batches.to_vec())).allow_empty(true);
        let job = Job::new(name).journal(self.journal()).parallelism(2).on_event(|_| {});
        job.vertex(source).output(Output::new("out", output).input("rows"))
    }

    pub(crate) async fn run(&self, output: FileOutput, batch: RecordBatch) -> Result<Report> {
        self.job("job", output, &[batch]).run().await
    }

    pub(crate) async fn begin(&self, job: &str, sequence: u64, output: FileOutput) -> Run {
        let id = format!("{:x}", fastrand::u64(..));
        let context = RunContext::new(job, &format!("of{job}"), sequence, &id, self.journal().child(job));
        let outputs = [(Output::new("out", output), batch(&[]).schema())];
        let mut committer = MultipleOutputsCommitter::new(context, &outputs).await.unwrap();
        committer.setup_job().await.unwrap();
        Run { committer, receipts: Vec::new() }
    }

    /// Every key under the place, hidden ones too.
    pub(crate) async fn keys(&self) -> Vec<String> {
        self.base.list().await.unwrap().into_iter().map(|object| object.key).collect()
    }

    /// The keys of the part files.
    pub(crate) async fn parts(&self) -> Vec<String> {
        self.keys().await.into_iter().filter(|key| key.contains("/part-")).collect()
    }

    pub(crate) async fn rows(&self) -> Vec<Row> {
        self.rows_at("events").await
    }

    /// In order of id.
    pub(crate) async fn rows_at(&self, name: &str) -> Vec<Row> {
        let mut rows = self.rows_as_stored(name).await;
        rows.sort();
        rows
    }

    pub(crate) async fn rows_as_stored(&self, name: &str) -> Vec<Row> {
        let (store, mut rows) = (self.base.child(name), Vec::new());
        for file in store.list().await.unwrap().iter().filter(|file| file.key.ends_with(".parquet")) {
            let partition = file.key.strip_prefix("label=").map(|rest| decode(rest.split_once('/').unwrap().0));
            let bytes = store.get(&file.key).await.unwrap().unwrap();
            for batch in ParquetRecordBatchReaderBuilder::try_new(bytes).unwrap().build().unwrap() {
                let batch = batch.unwrap();
                let label =
                    |row| partition.clone().unwrap_or_else(|| batch["label"].as_string::<i32>().value(row).into());
                let ids = batch["id"].as_primitive::<Int64Type>().values().iter();
                rows.extend(ids.enumerate().map(|(row, id)| (*id, label(row))));
            }
        }
        rows
    }

    /// Hidden files and folders, empty folders, and pending uploads.
    pub(crate) async fn leftovers(&self) -> Vec<String> {
        if self.base.location().starts_with("az://") {
            return self.uncommitted_blobs().await;
        }
        let Some(relay) = &self.relay else {
            let paths = paths_under(&self.base.local_path().unwrap()).into_iter();
            let is_left = |path: &PathBuf| {
                path.file_name().unwrap().to_str().unwrap().starts_with('.')
                    || path.read_dir().is_ok_and(|mut entries| entries.next().is_none())
            };
            return paths.filter(is_left).map(|path| path.display().to_string()).collect();
        };
        let uploads = self.base.uploads().unwrap();
        let prefix = format!("{}/", self.base.location().trim_start_matches("s3://lake/"));
        let keys: Vec<_> = relay.started.lock().unwrap().keys().map(|key| key[prefix.len()..].to_owned()).collect();
        let pending = join_all(keys.iter().map(|key| uploads.is_pending(key))).await;
        let (left, gone): (Vec<_>, Vec<_>) = keys.into_iter().zip(pending).partition(|(_, is)| *is.as_ref().unwrap());
        // The first look may have come before the server had started the upload.
        let mut started = relay.started.lock().unwrap();
        gone.iter().for_each(|(key, _)| *started.entry(format!("{prefix}{key}")).or_default() += 1);
        started.retain(|_, looks| *looks < 2);
        left.into_iter().map(|(key, _)| key).collect()
    }

    pub(crate) async fn notes(&self) -> Vec<String> {
        let keys = self.journal().list().await.unwrap().into_iter().map(|object| object.key);
        keys.filter(|key| key.contains("/notes/")).collect()
    }

    pub(crate) async fn assert_holds_only(&self, rows: &[(i64, &str)]) {
        assert_eq!(self.rows().await, owned(rows));
        assert_eq!(self.leftovers().await, [""; 0]);
    }

    /// Removes one staged file, as a cleaner of hidden folders or a lifecycle rule would.
    pub(crate) async fn lose_a_staged_file(&self) {
        let leftover = self.leftovers().await.remove(0);
        match self.base.uploads() {
            Some(uploads) => uploads.abort(&leftover).await.unwrap(),
            None => std::fs::remove_file(Path::new(&leftover).join("0")).unwrap(),
        }
    }
}

pub(crate) fn paths_under(folder: &Path) -> Vec<PathBuf> {
    let paths = folder.read_dir().into_iter().flatten().map(|entry| entry.unwrap().path());
    paths.flat_map(|path| paths_under(&path).into_iter().chain([path])).collect()
}

/// A run that the test takes through the commit by hand.
pub(crate) struct Run {
    pub(crate) committer: MultipleOutputsCommitter,
    pub(crate) receipts: Vec<Receipt>,
}

impl Run {
    /// Commits an attempt whose receipt the driver never gets.
    pub(crate) async fn stage(&self, task: &str, attempt: &str, rows: &[(i64, &str)]) -> Vec<Receipt> {
        let attempt = self.committer.setup_task(task, attempt);
        attempt.write("out", batch(rows)).await.unwrap();
        self.committer.commit_task(&attempt).await.unwrap()
    }

    pub(crate) async fn accept(&mut self, task: &str, rows: &[(i64, &str)]) {
        let receipts = self.stage(task, &format!("accepted{task}"), rows).await;
        self.receipts.extend(receipts);
    }

    pub(crate) async fn prepare(&mut self) -> Result<Vec<Plan>> {
        self.committer.prepare_job(&self.receipts).await
    }

    pub(crate) async fn complete(&mut self) -> Vec<Plan> {
        let plans = self.prepare().await.unwrap();
        self.committer.commit_job(&plans).await.unwrap();
        self.committer.cleanup_job().await.unwrap();
        plans
    }
}

pub(crate) fn batch(rows: &[(i64, &str)]) -> RecordBatch {
    columns([
        ("id", Arc::new(Int64Array::from_iter_values(rows.iter().map(|row| row.0))) as ArrayRef),
        ("label", Arc::new(StringArray::from_iter_values(rows.iter().map(|row| row.1)))),
    ])
}

pub(crate) fn batch_of(rows: &[Row]) -> RecordBatch {
    batch(&rows.iter().map(|(id, label)| (*id, label.as_str())).collect::<Vec<_>>())
}

pub(crate) fn columns<'a>(columns: impl IntoIterator<Item = (&'a str, ArrayRef)>) -> RecordBatch {
    RecordBatch::try_from_iter_with_nullable(columns.into_iter().map(|(name, array)| (name, array, true))).unwrap()
}

pub(crate) fn owned(rows: &[(i64, &str)]) -> Vec<Row> {
    rows.iter().map(|(id, label)| (*id, (*label).to_owned())).collect()
}

#[track_caller]
pub(crate) fn assert_fails<T: std::fmt::Debug>(result: Result<T>, kind: fanfold::ErrorKind, words: &str) {
    let error = result.unwrap_err();
    assert!(error.kind() == kind && format!("{error:?}").contains(words), "{:?}: {error:?}", error.kind());
}
