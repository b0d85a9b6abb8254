//! Rows as they are staged.
//!
//! A row is one byte, 1 if it deletes its key, and two cells. The first holds its key's cells, and the second those of its
//! other columns, which a deletion lacks.

use fanfold::arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch};
use fanfold::arrow::compute::{CastOptions, cast_with_options};
use fanfold::output::{json_lines, json_texts};
use fanfold::{Error, Result};
use fanfold_staging::{put_cell, take_cell};

use crate::target::{Column, Target};
use crate::types::{CqlType, normal};
use crate::values::{Misfit, put};

/// More than a write takes beside its values, and for each of its cells or elements.
const ROW_OVERHEAD: usize = 1024;
const CELL_OVERHEAD: usize = 32;

pub(crate) struct Encoder<'a> {
    target: &'a Target,
    arrays: Vec<ArrayRef>,
    deleted: Option<BooleanArray>,
    cells: Vec<u8>,
}

pub(crate) struct Refusal<'a> {
    pub(crate) column: Option<&'a Column>,
    pub(crate) why: Misfit,
}

impl<'a> Encoder<'a> {
    pub(crate) fn new(target: &'a Target, batch: &RecordBatch) -> Result<Self> {
        let named = |name: &str| {
            batch.column_by_name(name).ok_or_else(|| Error::invalid(format!("the rows lack column `{name}`")))
        };
        let array = |column: &Column| {
            let given = named(&column.field)?;
            if column.holds == CqlType::Text && given.data_type().is_nested() {
                let objects = json_lines(&RecordBatch::try_from_iter([("", given.clone())])?)?;
                return Ok(json_texts(&[""], String::from_utf8_lossy(&objects).lines())?.column(0).clone());
            }
            Ok(cast_with_options(
                given,
                &normal(given.data_type()),
                &CastOptions { safe: false, ..CastOptions::default() },
            )?)
        };
        let deleted =
            target.deleted_if.as_deref().map(named).transpose()?.and_then(|flags| flags.as_boolean_opt().cloned());
        Ok(Self {
            target,
            arrays: target.columns.iter().map(array).collect::<Result<_>>()?,
            deleted,
            cells: Vec::new(),
        })
    }

    /// Appends a row, or nothing if it is refused. Gives it as it is staged.
    pub(crate) fn encode(&mut self, row: usize, out: &mut Vec<u8>) -> Result<StagedRow<'_>, Refusal<'a>> {
        let target = self.target;
        let is_deletion = self.deleted.as_ref().is_some_and(|flags| flags.is_valid(row) && flags.value(row));
        let written = if is_deletion { target.key_columns } else { target.columns.len() };
        let (mut key_end, mut clustering_start, mut cells) = (0, 0, written);
        self.cells.clear();
        for (place, (column, array)) in target.columns.iter().zip(&self.arrays).take(written).enumerate() {
            let (start, refuse) = (self.cells.len(), |why| Refusal { column: Some(column), why });
            put(&column.holds, array, row, &mut self.cells).map_err(refuse)?;
            let (cell, is_key) = (&self.cells[start..], place < target.key_columns);
            match cell.len() - 4 {
                0 if is_key && cell[0] != 0 => return Err(refuse("is null, and part of the key")),
                0 if place == 0 && target.partition_columns == 1 => {
                    return Err(refuse("is empty, and the partition key"));
                }
                bytes if column.max_bytes.is_some_and(|most| bytes > most) => {
                    return Err(refuse("is too long for a key or an index"));
                }
                // Each element of a collection that is not frozen is a cell, and takes at least 4 bytes here.
                bytes if column.declared.ends_with('>') && !column.declared.starts_with("frozen") => cells += bytes / 4,
                _ => {}
            }
            key_end = if is_key { self.cells.len() } else { key_end };
            clustering_start = if place < target.partition_columns { key_end } else { clustering_start };
        }
        if clustering_start.max(key_end - clustering_start) > u16::MAX.into() {
            return Err(Refusal { column: None, why: "has a key of more than 64 KiB" });
        }
        if self.cells.len() + cells * CELL_OVERHEAD + ROW_OVERHEAD > target.mutation_bytes {
            return Err(Refusal { column: None, why: "is larger than the cluster's max_mutation_size" });
        }
        let (key, others) = self.cells.split_at(key_end);
        out.push(is_deletion.into());
        put_cell(out, Some(key));
        put_cell(out, Some(others));
        Ok(StagedRow { is_deletion, key, others })
    }
}

impl Refusal<'_> {
    pub(crate) fn message(&self, table: &str) -> String {
        match self.column {
            Some(Column { name, declared, .. }) => {
                format!("a value for column `{name}` ({declared}) of table `{table}` {}", self.why)
            }
            None => format!("a row for table `{table}` {}", self.why),
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct StagedRow<'a> {
    pub(crate) is_deletion: bool,
    pub(crate) key: &'a [u8],
    pub(crate) others: &'a [u8],
}

pub(crate) fn staged_rows(mut frame: &[u8]) -> Result<Vec<StagedRow<'_>>> {
    let mut rows = Vec::new();
    while let Some(flag) = frame.split_off_first() {
        let (key, others) = (take_cell(&mut frame)?.unwrap_or_default(), take_cell(&mut frame)?.unwrap_or_default());
        rows.push(StagedRow { is_deletion: *flag == 1, key, others });
    }
    Ok(rows)
}
