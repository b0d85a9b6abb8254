//! One attempt's rows, on their way into staged files.

mod files;
mod partitions;
mod pending;
mod statistics;

use fanfold::arrow::array::RecordBatch;
use fanfold::output::{JobContext, Mode, Receipt, RecordWriter, TaskContext};
use fanfold::{Result, async_trait};

use self::partitions::Partitions;
use self::pending::PendingRows;
use crate::FileOutput;
use crate::layout::{Layout, slices};
use crate::names::NO_ROWS;
use crate::spellings::ExistingFolders;
use crate::target::{Target, WrittenFile};

pub(crate) use self::files::Files;
pub(crate) use self::partitions::folders_of;

/// Below this, files and spills would be cut uselessly small.
const LEAST_MEMORY: usize = 1 << 20;
/// A larger batch is cast and sorted into partitions piece by piece.
const STEP_BYTES: usize = 4 << 20;

/// Writes one file at a time. Rows of partitions wait, in memory and then on disk, until their file's turn.
pub(crate) struct FileWriter {
    layout: Layout,
    files: Files,
    partitioned: Option<(Partitions, PendingRows)>,
}

impl FileWriter {
    pub(crate) fn new(output: &FileOutput, target: &dyn Target, task: &TaskContext) -> Result<Self> {
        let layout = Layout::at(output, task.job().schema(), task.job().destination())?;
        Self::with_layout(output, layout, target, (task.job(), task.attempt_id()), task.memory())
    }

    pub(crate) fn with_layout(
        output: &FileOutput,
        layout: Layout,
        target: &dyn Target,
        (job, attempt): (&JobContext, &str),
        memory: usize,
    ) -> Result<Self> {
        let (mut memory, mut partitioned) = (memory.max(LEAST_MEMORY), None);
        if !layout.partition_columns.is_empty() {
            memory /= 2;
            // The other modes delete a partition's old folder, whatever its name.
            let existing = (output.mode == Mode::Append).then(|| ExistingFolders::new(target.store().clone(), &layout));
            partitioned =
                Some((Partitions::new(&layout, existing)?, PendingRows::new(&job.scratch().child(attempt), memory)));
        }
        let files = Files::new(output, (&layout.stored, layout.marking), target, (job, attempt), memory);
        Ok(Self { layout, files, partitioned })
    }

    /// As `close`, with the files themselves.
    #[cfg(feature = "delta")]
    pub(crate) async fn finish_after(mut self, written: Result<()>) -> Result<Vec<WrittenFile>> {
        let written = match written {
            Ok(()) => self.write_partitions().await,
            failed => failed,
        };
        self.files.close_after(written).await
    }

    async fn write_step(&mut self, batch: RecordBatch) -> Result<()> {
        let batch = self.layout.conform(&batch)?;
        let Some((partitions, pending)) = &mut self.partitioned else { return self.files.write("", &batch).await };
        pending.add(batch.project(&self.layout.stored_columns)?, &partitions.of_rows(&batch)?)?;
        if pending.is_full() { self.write_partitions().await } else { Ok(()) }
    }

    async fn write_partitions(&mut self) -> Result<()> {
        let Some((partitions, pending)) = &mut self.partitioned else { return Ok(()) };
        let waiting = pending.partitions();
        partitions.adopt_existing_folders().await?;
        self.files.announce(waiting.iter().map(|&partition| partitions.folder(partition)).collect()).await?;
        for partition in waiting {
            for batch in pending.rows_of(partition) {
                self.files.write(partitions.folder(partition), &batch?).await?;
            }
            self.files.end_file().await?;
        }
        pending.clear();
        Ok(())
    }
}

#[async_trait]
impl RecordWriter for FileWriter {
    async fn write(&mut self, batch: RecordBatch) -> Result<()> {
        for step in slices(&batch, STEP_BYTES) {
            self.write_step(step).await?;
        }
        Ok(())
    }

    async fn close(mut self: Box<Self>) -> Result<Receipt> {
        let written = self.write_partitions().await;
        let marked_cells = self.files.marked_cells();
        Ok(Receipt::new(&self.files.close_after(written).await?)?.with_marked_cells(marked_cells))
    }

    async fn abort(self: Box<Self>) {
        self.files.abort().await;
    }
}

/// Stages the file that gives an output with no rows its schema. It lies outside any partition, with every column.
pub(crate) async fn stage_schema_file(
    output: &FileOutput,
    layout: &Layout,
    target: &dyn Target,
    job: &JobContext,
) -> Result<Vec<WrittenFile>> {
    let mut files = Files::new(output, (&layout.all, layout.marking), target, (job, NO_ROWS), LEAST_MEMORY);
    let written = files.write_empty().await;
    files.close_after(written).await
}
