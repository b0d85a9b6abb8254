//! Reads what `spark-submit` prints: passes on what the user should know, and keeps why it might end.

use std::sync::{Arc, Mutex};

use fanfold::Error;
use tokio::io::{AsyncBufReadExt, AsyncRead, BufReader};

use crate::console::lock;

#[derive(Clone, Default)]
pub(super) struct Log(Arc<Mutex<ExitReason>>);

/// The line that best explains an early end so far, and how well it does.
#[derive(Default)]
struct ExitReason(Weight, String);

#[derive(Default, Clone, Copy, PartialEq, PartialOrd)]
enum Weight {
    #[default]
    Any,
    Exception,
    Program,
    Error,
}

impl Log {
    pub(super) async fn read(self, stream: Option<impl AsyncRead + Unpin>) {
        let Some(stream) = stream else { return };
        let mut lines = BufReader::new(stream).split(b'\n');
        while let Ok(Some(line)) = lines.next_segment().await {
            self.note(&String::from_utf8_lossy(&line));
        }
    }

    fn note(&self, line: &str) {
        tracing::debug!("spark: {line}");
        if line.contains("Initial job has not accepted any resources") {
            tracing::warn!("Spark has no executor for this job yet; its master's page shows the free cores and memory");
        } else if let Some((_, lost)) = line.split_once(" WARN TaskSetManager: Lost task ")
            && !lost.contains("TaskKilled")
            // Its cause is on a later line.
            && !lost.contains("PythonException")
        {
            tracing::warn!("Spark lost task {lost}");
        } else if let Some(cause) = line.strip_prefix("TaskFailed: ") {
            tracing::warn!("a task's attempt failed: {cause}");
        }

        let (weight, words) = if let Some((_, words)) = line.split_once(" ERROR ")
            // The program tells that one's cause.
            && !words.contains("Error initializing SparkContext")
        {
            (Weight::Error, words)
        } else if let Some(words) = line.strip_prefix("fanfold: ") {
            (Weight::Program, words)
        } else if line.starts_with("Exception") || line.starts_with("Error") {
            (Weight::Exception, line)
        } else {
            (Weight::Any, line)
        };
        let mut last = lock(&self.0);
        // The first error causes the others, but without any the last line is the likeliest.
        if weight > last.0 || (last.0 == Weight::Any && line.starts_with(|first: char| !first.is_whitespace())) {
            *last = ExitReason(weight, words.to_owned());
        }
    }

    /// What was logged before a success explains no later failure.
    pub(super) fn forget(&self) {
        *lock(&self.0) = ExitReason::default();
    }

    pub(super) fn ended(&self) -> Error {
        let ExitReason(_, words) = &*lock(&self.0);
        let cause = if words.is_empty() { "it gave no reason" } else { words };
        let is_of_python =
            cause.split_once(':').is_some_and(|(name, _)| name.ends_with("Error") && !name.contains(['.', ' ']));
        let advice = match is_of_python {
            true => "check that PYSPARK_PYTHON is Python 3.8 or later, and of a version that this Spark supports",
            false => "check `--master` and each `--spark-conf`, and that Java is version 17 or later",
        };
        Error::transient(format!("the Spark application ended: {cause}"))
            .with_help(format!("{advice}; `-vv` shows Spark's log"))
    }
}
