//! Makes rows of the windows whose timers fire.

use std::sync::Arc;

use datafusion::common::ScalarValue;
use datafusion::error::Result as DfResult;
use datafusion::logical_expr::EmitTo;
use fanfold::Result;
use fanfold::arrow::array::{ArrayRef, Int64Array, RecordBatch};
use fanfold::arrow::compute::cast;
use fanfold::keyed::{Codec, Key, TaskState};

use super::aggregates::failure;
use super::call::{Call, CallState, KeptArguments};
use super::{Windows, stored};

const MOST_WINDOWS: usize = 8192;
const MOST_BYTES: usize = 8 << 20;

/// One batch of closed windows.
pub(super) struct Closing<'a> {
    windows: &'a Windows,
    keys: Vec<Key>,
    ends: Vec<i64>,
    /// The partial states of each pane.
    partials: Pieces,
    /// For each call, its kept rows.
    kept: Vec<Pieces>,
}

/// Encoded rows, each with the place of its window.
#[derive(Default, Clone)]
struct Pieces {
    chunk: Vec<u8>,
    windows: Vec<usize>,
}

impl<'a> Closing<'a> {
    pub(super) fn new(windows: &'a Windows) -> Self {
        let kept = vec![Pieces::default(); windows.aggregates.calls.len()];
        Self { windows, keys: Vec::new(), ends: Vec::new(), partials: Pieces::default(), kept }
    }

    pub(super) fn is_full(&self) -> bool {
        let bytes: usize = self.kept.iter().chain([&self.partials]).map(|pieces| pieces.chunk.len()).sum();
        self.keys.len() >= MOST_WINDOWS || bytes >= MOST_BYTES
    }

    /// Copies a window's panes out of the state, and removes those that no later window has.
    pub(super) fn add(&mut self, key: Key, end: i64, state: &mut TaskState) -> Result<()> {
        let (Windows { grid, aggregates, .. }, window) = (self.windows, self.keys.len());
        let (mut state, start) = (state.of(&key), stored::head(end - grid.size));
        for (name, bytes) in state.entries(&start[..]..&stored::head(end)[..]) {
            let Some((call, which)) = stored::split_name(name) else {
                self.partials.push(window, stored::split_head(bytes)?.1);
                continue;
            };
            match aggregates.calls.get(call).map(|call| &call.keeps) {
                Some(CallState::Arguments(KeptArguments::Distinct, _)) => self.kept[call].push(window, which),
                Some(CallState::Arguments(..)) => {
                    stored::rows_of_chunk(bytes)?.into_iter().for_each(|row| self.kept[call].push(window, row));
                }
                _ => return Err(stored::malformed()),
            }
        }
        state.remove_entries(&start[..]..&stored::head(end - grid.size + grid.slide)[..]);
        self.keys.push(key);
        self.ends.push(end);
        Ok(())
    }

    /// `None` if there are no windows.
    pub(super) fn finish(self, state: &TaskState) -> Result<Option<RecordBatch>> {
        let (Windows { grid, aggregates, bound, schema, .. }, count) = (self.windows, self.keys.len());
        if count == 0 {
            return Ok(None);
        }
        let mut partials = aggregates.new_partials()?;
        let states = aggregates.partials.decode(stored::rows_of_chunk(&self.partials.chunk)?)?;
        partials.merge(&states, &self.partials.windows, count)?;
        let mut partials = partials.0.into_iter();
        let mut results = Vec::new();
        for (call, kept) in aggregates.calls.iter().zip(&self.kept) {
            match &call.keeps {
                CallState::Arguments(which, codec) => results.push(kept.results(call, *which, codec, count)?),
                CallState::Partial(_) => {
                    let merged = partials.next().map(|(_, mut accumulator)| accumulator.evaluate(EmitTo::All));
                    results.extend(merged.transpose().map_err(failure)?);
                }
            }
        }

        let mut columns = state.key_columns(&self.keys)?;
        for before_end in [grid.size, 0] {
            let times: ArrayRef = Arc::new(Int64Array::from_iter_values(self.ends.iter().map(|end| end - before_end)));
            columns.push(cast(&times, bound)?);
        }
        columns.extend_from_slice(aggregates.finish(results, count).map_err(failure)?.columns());
        Ok(Some(RecordBatch::try_new(schema.clone(), columns)?))
    }
}

impl Pieces {
    fn push(&mut self, window: usize, row: &[u8]) {
        stored::add_to_chunk(&mut self.chunk, row);
        self.windows.push(window);
    }

    fn results(&self, call: &Call, which: KeptArguments, codec: &Codec, windows: usize) -> Result<ArrayRef> {
        let mut rows = self.windows.iter().copied().zip(stored::rows_of_chunk(&self.chunk)?).collect();
        let arguments = call.sort(which, codec, &mut rows)?;
        let start_of = |window| rows.partition_point(|(other, _)| *other < window);
        let result = |window| call.result(&arguments, start_of(window), start_of(window + 1) - start_of(window));
        (0..windows).map(result).collect::<DfResult<Vec<_>>>().and_then(ScalarValue::iter_to_array).map_err(failure)
    }
}
