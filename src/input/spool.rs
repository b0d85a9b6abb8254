//! Rows that are read again later: held in memory within a budget, and spilled beyond it.

use arrow::datatypes::SchemaRef;

use super::sort::SortSpace;
use super::spill::{SpillFile, Spilled};
use crate::Result;
use crate::rows::Rows;

pub(crate) struct Spool {
    schema: SchemaRef,
    space: SortSpace,
    held: Vec<Rows>,
    /// They follow the held ones.
    spilled: Vec<Spilled>,
    file: Option<SpillFile>,
    rows: u64,
}

impl Spool {
    pub(crate) fn new(schema: SchemaRef, space: SortSpace) -> Self {
        Self { schema, space, held: Vec::new(), spilled: Vec::new(), file: None, rows: 0 }
    }

    pub(crate) fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    pub(crate) fn push(&mut self, rows: Rows) -> Result<()> {
        self.rows += rows.len() as u64;
        match (&self.file, self.space.memory.checked_sub(rows.footprint())) {
            _ if rows.is_empty() => {}
            (Some(file), _) => self.spilled.push(file.append(&rows)?),
            (None, Some(left)) => {
                self.space.memory = left;
                self.held.push(rows);
            }
            (None, None) => self.spilled.push(self.file.insert(self.space.folder.file()?).append(&rows)?),
        }
        Ok(())
    }

    /// The number of rows.
    pub(crate) fn len(&self) -> u64 {
        self.rows
    }

    /// The batches, in order.
    pub(crate) fn iter(&self) -> impl Iterator<Item = Result<Rows>> + Send {
        self.held.iter().cloned().map(Ok).chain(self.spilled.iter().map(|spilled| spilled.load(&self.schema)))
    }
}
