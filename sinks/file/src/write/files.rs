//! A row of files: one being encoded, and a few being synced or uploaded behind it.

use std::collections::{HashMap, VecDeque};

use fanfold::arrow::array::RecordBatch;
use fanfold::arrow::datatypes::SchemaRef;
use fanfold::output::JobContext;
use fanfold::{Error, Result, fail_point};
use fanfold_formats::encode::{Encoder, Encoders, Marking};
use tokio_util::task::AbortOnDropHandle;

use super::statistics::Statistics;
use crate::FileOutput;
use crate::layout::slices;
use crate::names::PartName;
use crate::target::{Checksum, Stage, StagingFile, Target, WrittenFile};
use std::sync::Arc;

const MOST_FILES_ENDING: usize = 16;
const MOST_BYTES_ENDING: usize = 24 << 20;
/// A file's size is looked at this often on its way to `file_size`.
const STEPS_PER_FILE: u64 = 16;

pub(crate) struct Files {
    stage: Box<dyn Stage>,
    encoders: Encoders,
    stem: String,
    extension: String,
    file_size: u64,
    named: u64,
    /// For some folders, the key of their next file, of which the stage has been told.
    announced: HashMap<String, String>,
    open: Option<OpenFile>,
    /// Each with its size.
    ending: VecDeque<(u64, AbortOnDropHandle<Result<WrittenFile>>)>,
    most_bytes_ending: u64,
    ended: Vec<WrittenFile>,
    /// In the files that are no longer open.
    marked_cells: u64,
    measured: Option<Arc<[String]>>,
}

struct OpenFile {
    encoder: Box<dyn Encoder>,
    staging: Box<dyn StagingFile>,
    checksum: Checksum,
    statistics: Option<Statistics>,
}

impl Files {
    pub(crate) fn new(
        output: &FileOutput,
        (schema, marking): (&SchemaRef, Marking),
        target: &dyn Target,
        (job, attempt): (&JobContext, &str),
        memory: usize,
    ) -> Self {
        Self {
            stage: target.stage(job, attempt),
            encoders: Encoders::new(output.format, output.compression, schema, marking, memory / 2),
            stem: PartName::stem(job.run(), attempt),
            extension: output.format.extension(output.compression).unwrap_or_default(),
            file_size: output.file_size,
            named: 0,
            announced: HashMap::new(),
            open: None,
            ending: VecDeque::new(),
            most_bytes_ending: MOST_BYTES_ENDING.min(memory / 4) as u64,
            ended: Vec::new(),
            marked_cells: 0,
            measured: output.measured.clone(),
        }
    }

    /// Has the next files written by other encoders, and under another ending.
    pub(crate) fn encode_with(&mut self, encoders: Encoders, extension: String) {
        (self.encoders, self.extension) = (encoders, extension);
    }

    /// Names the next file of each folder, so that the stage can note them all in one write.
    pub(crate) async fn announce(&mut self, folders: Vec<&str>) -> Result<()> {
        let keys: Vec<_> = folders.iter().map(|folder| self.next_key(folder)).collect();
        self.stage.announce(&keys).await?;
        self.announced.extend(folders.into_iter().map(str::to_owned).zip(keys));
        Ok(())
    }

    /// Adds rows to the open file, which must be in this folder, or else to a new one.
    pub(crate) async fn write(&mut self, folder: &str, batch: &RecordBatch) -> Result<()> {
        for rows in slices(batch, usize::try_from(self.file_size / STEPS_PER_FILE).unwrap_or(usize::MAX)) {
            let mut file = match self.open.take() {
                Some(file) => file,
                None => self.start_file(folder).await?,
            };
            file.encoder.write(&rows)?;
            file.statistics.iter_mut().try_for_each(|statistics| statistics.add(&rows))?;
            let mut is_full = false;
            if file.encoder.size() >= self.file_size {
                file.encoder.settle()?;
                is_full = file.encoder.size() >= self.file_size - self.file_size / 5;
            }
            for chunk in file.encoder.take() {
                file.checksum.add(&chunk);
                file.staging.write(chunk).await?;
            }
            self.open = Some(file);
            if is_full {
                self.end_file().await?;
            }
        }
        Ok(())
    }

    pub(crate) async fn write_empty(&mut self) -> Result<()> {
        self.open = Some(self.start_file("").await?);
        Ok(())
    }

    /// Leaves the open file to become durable in the background.
    pub(crate) async fn end_file(&mut self) -> Result<()> {
        let Some(OpenFile { encoder, mut staging, mut checksum, statistics }) = self.open.take() else { return Ok(()) };
        let size = encoder.size();
        self.marked_cells += encoder.marked_cells();
        for chunk in encoder.finish()? {
            checksum.add(&chunk);
            staging.write(chunk).await?;
        }
        while !self.ending.is_empty()
            && (self.ending.len() >= MOST_FILES_ENDING
                || self.ending.iter().map(|(size, _)| size).sum::<u64>() + size > self.most_bytes_ending)
        {
            self.wait_for_oldest().await?;
        }
        let ending = async move {
            Ok(WrittenFile {
                file: staging.finish().await?,
                checksum: checksum.finish(),
                size: checksum.bytes,
                statistics: statistics.map(Statistics::finish),
            })
        };
        self.ending.push_back((size, AbortOnDropHandle::new(tokio::spawn(ending))));
        Ok(())
    }

    pub(crate) fn marked_cells(&self) -> u64 {
        self.marked_cells + self.open.as_ref().map_or(0, |file| file.encoder.marked_cells())
    }

    /// Makes every file durable if `written` is a success, and otherwise leaves nothing running.
    pub(crate) async fn close_after(mut self, written: Result<()>) -> Result<Vec<WrittenFile>> {
        let closed = async {
            written?;
            self.end_file().await?;
            while !self.ending.is_empty() {
                self.wait_for_oldest().await?;
            }
            self.stage.seal().await
        };
        if let Err(error) = closed.await {
            self.abort().await;
            return Err(error);
        }
        Ok(self.ended)
    }

    pub(crate) async fn abort(mut self) {
        self.open = None;
        // A request that was cut off could still start an upload, after the abort has looked for it.
        while !self.ending.is_empty() {
            let _ = self.wait_for_oldest().await;
        }
        let _ = self.stage.seal().await;
    }

    async fn start_file(&mut self, folder: &str) -> Result<OpenFile> {
        let key = match self.announced.remove(folder) {
            Some(key) => key,
            None => {
                let key = self.next_key(folder);
                self.stage.announce(std::slice::from_ref(&key)).await?;
                key
            }
        };
        Ok(OpenFile {
            encoder: self.encoders.start()?,
            staging: self.stage.create(&key)?,
            checksum: Checksum::default(),
            statistics: self.measured.clone().map(Statistics::new),
        })
    }

    fn next_key(&mut self, folder: &str) -> String {
        self.named += 1;
        format!("{folder}{}-{:05}{}", self.stem, self.named - 1, self.extension)
    }

    async fn wait_for_oldest(&mut self) -> Result<()> {
        if let Some((_, oldest)) = self.ending.pop_front() {
            self.ended.push(oldest.await.map_err(|cause| Error::transient("cannot end a file").because(cause))??);
            fail_point("file.staged");
        }
        Ok(())
    }
}
