//! Finds the equal ones among more hashes than memory holds.

use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch, UInt64Array};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef, UInt64Type};

use super::sort::SortSpace;
use super::spill::{SpillFile, Spilled};
use crate::Result;

/// With this many, one bucket of a billion hashes takes about 100 MiB.
const BUCKETS: usize = 256;

/// A hash's two halves, and the caller's number for it.
type Entry = [u64; 3];

pub(crate) struct HashGroups {
    space: SortSpace,
    buckets: Vec<(Vec<Entry>, Vec<Spilled>)>,
    held: usize,
    file: Option<SpillFile>,
}

impl HashGroups {
    pub(crate) fn new(space: SortSpace) -> Self {
        Self { space, buckets: (0..BUCKETS).map(|_| Default::default()).collect(), held: 0, file: None }
    }

    pub(crate) fn add(&mut self, hash: u128, number: u64) -> Result<()> {
        self.buckets[(hash >> 120) as usize].0.push([(hash >> 64) as u64, hash as u64, number]);
        self.held += 1;
        // A vector may have room for twice its entries.
        if self.held >= (self.space.memory / size_of::<Entry>() / 2).max(1 << 16) { self.spill() } else { Ok(()) }
    }

    /// Shows `visit` each distinct hash, in order, with its numbers in order.
    pub(crate) fn for_each(self, mut visit: impl FnMut(u128, &[u64])) -> Result<()> {
        let mut numbers = Vec::new();
        for (mut entries, spilled) in self.buckets {
            for spilled in spilled {
                let rows = spilled.load(&schema())?;
                entries.extend_from_slice(rows.batch().column(0).as_primitive::<UInt64Type>().values().as_chunks().0);
            }
            entries.sort_unstable();
            for equal in entries.chunk_by(|a, b| a[..2] == b[..2]) {
                numbers.clear();
                numbers.extend(equal.iter().map(|entry| entry[2]));
                visit(u128::from(equal[0][0]) << 64 | u128::from(equal[0][1]), &numbers);
            }
        }
        Ok(())
    }

    fn spill(&mut self) -> Result<()> {
        let file = match &self.file {
            Some(file) => file,
            None => self.file.insert(self.space.folder.file()?),
        };
        for (entries, spilled) in self.buckets.iter_mut().filter(|(entries, _)| !entries.is_empty()) {
            let words = UInt64Array::from(std::mem::take(entries).into_flattened());
            spilled.push(file.append(&RecordBatch::try_new(schema(), vec![Arc::new(words)])?.into())?);
        }
        self.held = 0;
        Ok(())
    }
}

fn schema() -> SchemaRef {
    Arc::new(Schema::new(vec![Field::new("", DataType::UInt64, false)]))
}
