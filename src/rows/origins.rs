//! The file and line of each row of a batch, as columns.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, DictionaryArray, Int32Array, Int32Builder, Int64Array, StringArray, StringBuilder,
};
use arrow::datatypes::{DataType, Int32Type, Int64Type};

use crate::{Error, Result};

/// Where one row came from.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Origin<'a> {
    /// The input, such as a file's path.
    pub source: &'a str,
    /// The line on which the record starts, from 1; the row's number in an input that has no lines.
    pub line: i64,
    /// Tells the records of one input apart, even those that share a line. It is negative after a join, which gives
    /// the rows of one record in no fixed order.
    pub position: i64,
}

/// The source (a dictionary of strings, null where the origin is unknown), the line and the position.
#[derive(Debug, Clone)]
pub(super) struct Origins(pub(super) [ArrayRef; 3]);

struct Columns<'a> {
    keys: &'a Int32Array,
    sources: &'a StringArray,
    lines: &'a [i64],
    positions: &'a [i64],
}

impl Origins {
    pub(super) fn new(source: &str, lines: Int64Array, positions: Int64Array) -> Result<Self> {
        let keys = Int32Array::from(vec![0; lines.len()]);
        let sources = DictionaryArray::try_new(keys, Arc::new(StringArray::from(vec![source])))?;
        Ok(Self([Arc::new(sources), Arc::new(lines), Arc::new(positions)]))
    }

    /// The types of the source and the line.
    pub(super) fn place_types() -> [DataType; 2] {
        [DataType::Dictionary(Box::new(DataType::Int32), Box::new(DataType::Utf8)), DataType::Int64]
    }

    /// Origins that have no position.
    pub(super) fn from_places([sources, lines]: [ArrayRef; 2]) -> Result<Self> {
        if Self::place_types().iter().ne([sources.data_type(), lines.data_type()]) {
            return Err(Error::invalid("the columns of a batch's origins have changed their types"));
        }
        // Kernels may move a null from the keys to the values, and only the keys are looked at here.
        let packed = sources.as_dictionary::<Int32Type>();
        let keys = Int32Array::try_new(packed.keys().values().clone(), packed.logical_nulls())?;
        let sources = DictionaryArray::try_new(keys, packed.values().clone())?;
        let positions = Int64Array::from_value(-1, lines.len());
        Ok(Self([Arc::new(sources), lines, Arc::new(positions)]))
    }

    pub(super) fn get(&self, row: usize) -> Option<Origin<'_>> {
        let Columns { keys, sources, lines, positions } = self.columns();
        (row < keys.len() && keys.is_valid(row)).then(|| Origin {
            source: sources.value(keys.value(row) as usize),
            line: lines[row],
            position: positions[row],
        })
    }

    pub(super) fn line_runs(&self) -> impl Iterator<Item = (Range<usize>, Origin<'_>)> {
        let Columns { keys, lines, .. } = self.columns();
        let follows = move |row: usize| {
            lines[row] == lines[row - 1] + 1
                && keys.values()[row] == keys.values()[row - 1]
                && keys.is_valid(row) == keys.is_valid(row - 1)
        };
        let ends = (1..=lines.len()).filter(move |&row| row == lines.len() || !follows(row));
        let runs = ends.scan(0, |start, end| Some(std::mem::replace(start, end)..end));
        runs.filter_map(|run| self.get(run.start).map(|origin| (run, origin)))
    }

    pub(super) fn select(&self, select: impl Fn(&dyn Array) -> arrow::error::Result<ArrayRef>) -> Result<Self> {
        let [sources, lines, positions] = &self.0;
        let selected_lines = select(lines)?;
        let shared = self.columns().lines.as_ptr() == self.columns().positions.as_ptr();
        let selected_positions = if shared { selected_lines.clone() } else { select(positions)? };
        Ok(Self([select(sources)?, selected_lines, selected_positions]))
    }

    /// The origins of the picked rows, each a piece and a row in it. Arrow's own kernels would repeat each source's
    /// name once for every piece.
    pub(super) fn gather(pieces: &[Option<&Self>], picks: impl Iterator<Item = (usize, usize)>) -> Result<Self> {
        let pieces: Vec<_> = pieces.iter().map(|piece| piece.map(Self::columns)).collect();
        let mut renumbered = vec![Vec::new(); pieces.len()];
        let (mut numbers, mut names) = (HashMap::new(), StringBuilder::with_capacity(1, 0));
        let (mut keys, mut lines, mut positions) = (Int32Builder::with_capacity(0), Vec::new(), Vec::new());
        for (index, row) in picks {
            let known = pieces[index].as_ref().filter(|piece| piece.keys.is_valid(row));
            keys.append_option(known.map(|piece| {
                let key = piece.keys.value(row) as usize;
                renumbered[index].resize(piece.sources.len(), None);
                *renumbered[index][key].get_or_insert_with(|| {
                    let next = numbers.len() as i32;
                    *numbers.entry(piece.sources.value(key)).or_insert_with_key(|name| {
                        names.append_value(name);
                        next
                    })
                })
            }));
            lines.push(known.map_or(0, |piece| piece.lines[row]));
            positions.push(known.map_or(0, |piece| piece.positions[row]));
        }
        let column = |mut values: Vec<i64>| -> ArrayRef {
            values.shrink_to_fit();
            Arc::new(Int64Array::from(values))
        };
        let positions = (positions != lines).then(|| column(positions));
        let (sources, lines) = (DictionaryArray::try_new(keys.finish(), Arc::new(names.finish()))?, column(lines));
        Ok(Self([Arc::new(sources), lines.clone(), positions.unwrap_or(lines)]))
    }

    fn columns(&self) -> Columns<'_> {
        let [sources, lines, positions] = &self.0;
        let sources = sources.as_dictionary::<Int32Type>();
        Columns {
            keys: sources.keys(),
            sources: sources.values().as_string(),
            lines: lines.as_primitive::<Int64Type>().values(),
            positions: positions.as_primitive::<Int64Type>().values(),
        }
    }
}
