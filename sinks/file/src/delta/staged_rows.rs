//! An upsert's rows, as Arrow IPC streams in the run's scratch folder. They stay until the run is published, so that the
//! merge can be done again.

use std::fs::File;
use std::io::{BufReader, Seek};

use fanfold::arrow::array::RecordBatch;
use fanfold::arrow::ipc::reader::StreamReader;
use fanfold::arrow::ipc::writer::StreamWriter;
use fanfold::output::{JobContext, Receipt, RecordWriter, TaskContext};
use fanfold::store::ObjectWriter;
use fanfold::{Error, Result, async_trait};
use serde::{Deserialize, Serialize};

use crate::read::open;

/// The last column, if there is a `deleted_if`.
pub(super) const DELETED: &str = "_fanfold_deleted";

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct RowFile {
    /// Relative to the output's scratch folder.
    key: String,
    pub(super) rows: usize,
    bytes: u64,
}

pub(super) struct RowWriter {
    file: RowFile,
    object: Box<dyn ObjectWriter>,
    stream: Option<StreamWriter<Vec<u8>>>,
}

impl RowWriter {
    pub(super) async fn new(task: &TaskContext) -> Result<Self> {
        let file = RowFile { key: format!("{}/rows.arrows", task.attempt_id()), rows: 0, bytes: 0 };
        Ok(Self { object: task.job().scratch().create(&file.key).await?, file, stream: None })
    }
}

#[async_trait]
impl RecordWriter for RowWriter {
    async fn write(&mut self, batch: RecordBatch) -> Result<()> {
        let stream = match &mut self.stream {
            Some(stream) => stream,
            unstarted => unstarted.insert(StreamWriter::try_new(Vec::new(), batch.schema_ref())?),
        };
        stream.write(&batch)?;
        let bytes = std::mem::take(stream.get_mut());
        self.file.rows += batch.num_rows();
        self.file.bytes += bytes.len() as u64;
        self.object.write(bytes.into()).await
    }

    async fn close(self: Box<Self>) -> Result<Receipt> {
        self.object.finish().await?;
        Receipt::new(&self.file)
    }
}

/// The rows of all accepted attempts, in source order.
pub(super) struct StagedRows {
    files: Vec<File>,
    pub(super) rows: usize,
}

impl StagedRows {
    pub(super) async fn open(job: &JobContext, staged: &[RowFile]) -> Result<Self> {
        let (scratch, mut files) = (job.scratch(), Vec::new());
        for RowFile { key, bytes, .. } in staged.iter().filter(|file| file.rows > 0) {
            if scratch.head(key).await?.is_none_or(|found| found.size != *bytes) {
                return Err(Error::refused(format!(
                    "the staged file {}/{key} is missing or altered",
                    scratch.location()
                ))
                .with_help("make sure that nothing else changes or cleans the journal's folder"));
            }
            files.push(open(&scratch, key).await?);
        }
        Ok(Self { files, rows: staged.iter().map(|file| file.rows).sum() })
    }

    /// Shows each batch with the number of its first row. It must not be called twice at once.
    pub(super) fn each(
        &self,
        columns: Option<&[usize]>,
        mut visit: impl FnMut(usize, RecordBatch) -> Result<()>,
    ) -> Result<()> {
        let mut first = 0;
        for mut file in &self.files {
            file.rewind().map_err(|cause| Error::io("cannot read the staged rows", cause))?;
            for batch in StreamReader::try_new(BufReader::new(file), columns.map(<[_]>::to_vec))? {
                let batch = batch?;
                let rows = batch.num_rows();
                visit(first, batch)?;
                first += rows;
            }
        }
        Ok(())
    }
}
