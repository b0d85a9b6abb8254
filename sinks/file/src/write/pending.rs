//! Holds rows by partition: in memory within a budget, and beyond it in one temporary file.
//!
//! So any number of partitions needs no more memory and no more open files than one, and each gets large files.

use std::fs::File;
use std::io::{self, BufWriter, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use fanfold::arrow::array::RecordBatch;
use fanfold::arrow::ipc::reader::StreamReader;
use fanfold::arrow::ipc::writer::StreamWriter;
use fanfold::output::interleave_batches;
use fanfold::store::Store;
use fanfold::{Error, Result};
use fanfold_formats::encode::bytes_in;

/// More memory would save only a copy through the page cache.
const MOST_HELD_BYTES: usize = 32 << 20;
const MOST_SPILLED_BYTES: u64 = 2 << 30;
const ROWS_PER_BATCH: usize = 8192;
/// What an array takes besides its values.
const ARRAY_OVERHEAD: usize = 256;

pub(super) struct PendingRows {
    batches: Vec<RecordBatch>,
    held_bytes: usize,
    most_held_bytes: usize,
    partitions: Vec<Partition>,
    spill: Spill,
}

#[derive(Default)]
struct Partition {
    /// The batch and the row of each that is in memory. They came after those that are spilled.
    held: Vec<(u32, u32)>,
    /// The offset and the length of each spilled batch.
    spilled: Vec<(u64, usize)>,
}

/// The file has no name, so not even a killed process leaves it behind.
struct Spill {
    folder: PathBuf,
    file: Option<BufWriter<File>>,
    bytes: u64,
}

impl PendingRows {
    /// Spills to the journal's disk if that is on this machine, since the temporary folder may be memory.
    pub(super) fn new(scratch: &Store, memory: usize) -> Self {
        let near_journal = scratch.local_path();
        let near_journal = near_journal.iter().flat_map(|path| path.ancestors()).find(|folder| folder.is_dir());
        let folder = near_journal.map_or_else(std::env::temp_dir, Path::to_owned);
        Self {
            batches: Vec::new(),
            held_bytes: 0,
            most_held_bytes: memory.min(MOST_HELD_BYTES),
            partitions: Vec::new(),
            spill: Spill { folder, file: None, bytes: 0 },
        }
    }

    pub(super) fn add(&mut self, batch: RecordBatch, partition_of_row: &[usize]) -> Result<()> {
        let count = partition_of_row.iter().max().map_or(0, |last| last + 1);
        self.partitions.resize_with(count.max(self.partitions.len()), Partition::default);
        // Sorted while it is in the cache, so that a partition's rows are later fetched together.
        let order = (!partition_of_row.is_sorted()).then(|| by_partition(partition_of_row, count));
        let batch = order.as_ref().map_or(Ok(batch.clone()), |order| interleave_batches(&[&batch], order))?;
        for row in 0..partition_of_row.len() {
            let partition = partition_of_row[order.as_ref().map_or(row, |order| order[row].1)];
            self.partitions[partition].held.push((self.batches.len() as u32, row as u32));
        }
        self.held_bytes += bytes_in(&batch) + size_of_val(partition_of_row) + batch.num_columns() * ARRAY_OVERHEAD;
        self.batches.push(batch);
        if self.held_bytes < self.most_held_bytes {
            return Ok(());
        }
        for partition in &mut self.partitions {
            for rows in std::mem::take(&mut partition.held).chunks(ROWS_PER_BATCH) {
                partition.spilled.push(self.spill.write(&gather(&self.batches, rows)?)?);
            }
        }
        (self.batches, self.held_bytes) = (Vec::new(), 0);
        self.spill.flush()
    }

    /// Whether the rows should now be written, to bound the use of the disk.
    pub(super) fn is_full(&self) -> bool {
        self.spill.bytes >= MOST_SPILLED_BYTES
    }

    /// The partitions that have rows.
    pub(super) fn partitions(&self) -> Vec<usize> {
        let has_rows = |partition: &Partition| !partition.held.is_empty() || !partition.spilled.is_empty();
        (0..self.partitions.len()).filter(|&number| has_rows(&self.partitions[number])).collect()
    }

    /// A partition's rows, in the order that they came.
    pub(super) fn rows_of(&self, partition: usize) -> impl Iterator<Item = Result<RecordBatch>> + Send {
        let Partition { held, spilled } = &self.partitions[partition];
        let spilled = spilled.iter().map(|&place| self.spill.read(place));
        spilled.chain(held.chunks(ROWS_PER_BATCH).map(|rows| gather(&self.batches, rows)))
    }

    pub(super) fn clear(&mut self) {
        (self.batches, self.held_bytes, self.partitions) = Default::default();
        (self.spill.file, self.spill.bytes) = (None, 0);
    }
}

/// The picks that sort one batch stably.
fn by_partition(partition_of_row: &[usize], partitions: usize) -> Vec<(usize, usize)> {
    let (mut next, mut picks) = (vec![0; partitions], vec![(0, 0); partition_of_row.len()]);
    partition_of_row.iter().for_each(|partition| next[*partition] += 1);
    next.iter_mut().fold(0, |before, count| before + std::mem::replace(count, before));
    for (row, &partition) in partition_of_row.iter().enumerate() {
        picks[next[partition]].1 = row;
        next[partition] += 1;
    }
    picks
}

/// Passes on only the batches that have such rows, since the work grows with the number of batches.
fn gather(batches: &[RecordBatch], rows: &[(u32, u32)]) -> Result<RecordBatch> {
    let (mut used, mut places) = (Vec::new(), Vec::with_capacity(rows.len()));
    for of_one_batch in rows.chunk_by(|a, b| a.0 == b.0) {
        places.extend(of_one_batch.iter().map(|&(_, row)| (used.len(), row as usize)));
        used.push(&batches[of_one_batch[0].0 as usize]);
    }
    interleave_batches(&used, &places)
}

impl Spill {
    fn write(&mut self, batch: &RecordBatch) -> Result<(u64, usize)> {
        let mut stream = StreamWriter::try_new(Vec::with_capacity(bytes_in(batch) + 4096), batch.schema_ref())?;
        stream.write(batch)?;
        let bytes = stream.into_inner()?;
        self.append(&bytes).map_err(|cause| self.failed(cause))?;
        self.bytes += bytes.len() as u64;
        Ok((self.bytes - bytes.len() as u64, bytes.len()))
    }

    fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        match &mut self.file {
            Some(file) => file.write_all(bytes),
            none => {
                none.insert(BufWriter::with_capacity(256 << 10, tempfile::tempfile_in(&self.folder)?)).write_all(bytes)
            }
        }
    }

    fn flush(&mut self) -> Result<()> {
        self.file.as_mut().map_or(Ok(()), BufWriter::flush).map_err(|cause| self.failed(cause))
    }

    /// Reading moves the file's position, so nothing is written after it until the file has been dropped.
    fn read(&self, (offset, length): (u64, usize)) -> Result<RecordBatch> {
        let open = || {
            let mut file = self.file.as_ref().ok_or(io::ErrorKind::NotFound)?.get_ref();
            file.seek(SeekFrom::Start(offset))?;
            Ok(file.take(length as u64))
        };
        let mut stream = StreamReader::try_new_buffered(open().map_err(|cause| self.failed(cause))?, None)?;
        Ok(stream.next().ok_or_else(|| self.failed(io::ErrorKind::UnexpectedEof.into()))??)
    }

    fn failed(&self, cause: io::Error) -> Error {
        Error::io(format!("cannot use a temporary file in {}", self.folder.display()), cause)
    }
}
