//! The commit, through a job with a journal in a folder and sinks that fail on request.

mod damage;
mod faults;
pub(crate) mod faulty;
mod following;
mod operating;
mod reruns;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use fanfold::arrow::array::{ArrayRef, Int64Array, RecordBatch};
use fanfold::source::{MemorySource, Source};
use fanfold::store::Store;
use fanfold::{Event, Job, Outcome, Output, RunOptions, Vertex};
use tempfile::TempDir;

use self::faulty::{Call, Faulty, Gate};

/// One job's journal and outputs. Each job made from it stands for a new process.
struct Site {
    folder: TempDir,
    lake: Faulty,
    table: Faulty,
    warnings: Arc<Mutex<Vec<String>>>,
}

fn batch(ids: &[i64]) -> RecordBatch {
    RecordBatch::try_from_iter([("id", Arc::new(Int64Array::from(ids.to_vec())) as ArrayRef)]).unwrap()
}

fn key(key: impl ToString) -> RunOptions {
    RunOptions::new().key(key.to_string())
}

impl Site {
    /// The table holds locks, so it is prepared last.
    fn new() -> Self {
        let (lake, table) = (Faulty::default(), Faulty::locking("database"));
        Self { folder: tempfile::tempdir().unwrap(), lake, table, warnings: Arc::default() }
    }

    /// A job with a task for each id.
    fn job(&self, ids: &[i64]) -> Job {
        self.job_reading(MemorySource::new(batch(&[]).schema(), ids.iter().map(|&id| batch(&[id]))))
    }

    fn job_reading(&self, source: impl Source) -> Job {
        self.bare_job()
            .vertex(Vertex::source("ids", source))
            .output(Output::new("table", self.table.clone()).input("ids"))
            .output(Output::new("lake", self.lake.clone()).input("ids"))
    }

    fn bare_job(&self) -> Job {
        let warnings = self.warnings.clone();
        let job = Job::new("load").journal(Store::local(self.folder.path()).unwrap());
        job.parallelism(2).retry_for(Duration::from_millis(1)).on_event(move |event| {
            if let Event::Warning(warning) = event {
                warnings.lock().unwrap().push((*warning).to_owned());
            }
        })
    }

    /// Leaves a run with the key `crashed` as a process would that died during this call to the table.
    async fn crash_in(&self, call: Call, ids: &[i64]) {
        let gate = self.table.hold(call);
        drop_at(&gate, self.job(ids).run_with(key("crashed"))).await;
    }

    /// Checks that both outputs have exactly these rows, and that nothing is left over or unfinished.
    async fn assert_settled(&self, ids: &[i64]) {
        assert_eq!((self.lake.ids(), self.table.ids()), (ids.to_vec(), ids.to_vec()));
        assert!(!self.lake.has_leftovers() && !self.table.has_leftovers());
        assert!(!self.outcomes().await.contains(&Outcome::Unfinished));
    }

    async fn outcomes(&self) -> Vec<Outcome> {
        self.bare_job().status().await.unwrap().runs.iter().map(|run| run.outcome).collect()
    }

    fn was_warned(&self, words: &str) -> bool {
        self.warnings.lock().unwrap().iter().any(|warning| warning.contains(words))
    }

    fn journal(&self) -> PathBuf {
        self.folder.path().join("load")
    }

    /// The records and the state files, with their content.
    fn journal_files(&self) -> BTreeMap<PathBuf, Vec<u8>> {
        let files = ["records", "state"].into_iter().flat_map(|folder| files_in(&self.journal().join(folder)));
        files.map(|path| (path.clone(), std::fs::read(path).unwrap())).collect()
    }
}

fn files_in(folder: &Path) -> Vec<PathBuf> {
    std::fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path()).collect()
}

/// Drops a call when it reaches the gate, which is all that a crash does to a sink in memory.
async fn drop_at<T: std::fmt::Debug>(gate: &Gate, call: impl Future<Output = T>) {
    tokio::select! {
        result = call => panic!("it ended before the gate: {result:?}"),
        () = gate.reached() => {}
    }
}
