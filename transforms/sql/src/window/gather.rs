//! Aggregates rows by key and pane, and then adds the result to the state.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use datafusion::logical_expr::EmitTo;
use fanfold::Result;
use fanfold::arrow::array::{ArrayRef, BooleanArray};
use fanfold::keyed::{Clock, Codec, Key, TaskState};
use fanfold::runtime::Rows;

use super::aggregates::{Partials, failure};
use super::call::{Call, CallState, KeptArguments};
use super::{Windows, stored};

/// Past either, what was gathered moves to the state, so that it is not held twice.
const MOST_PANES: usize = 1 << 16;
const MOST_BYTES: usize = 16 << 20;

pub(super) struct Gathering<'a> {
    windows: &'a Windows,
    panes: Vec<Pane>,
    /// For each key, by a pane's start, its place in `panes`.
    places: HashMap<(Key, i64), usize>,
    partials: Partials<'a>,
    kept: Vec<Kept<'a>>,
    kept_bytes: usize,
}

struct Pane {
    key: Key,
    start: i64,
    rows: u64,
}

/// The arguments of a call that has no partial state. The lists follow `Gathering::panes`.
struct Kept<'a> {
    number: usize,
    call: &'a Call,
    which: KeptArguments,
    codec: &'a Codec,
    distinct: Vec<HashSet<Box<[u8]>>>,
    chunks: Vec<Vec<u8>>,
}

impl<'a> Gathering<'a> {
    pub(super) fn new(windows: &'a Windows) -> Result<Self> {
        let kept = windows.aggregates.calls.iter().enumerate().filter_map(|(number, call)| {
            let CallState::Arguments(which, codec) = &call.keeps else { return None };
            Some(Kept { number, call, which: *which, codec, distinct: Vec::new(), chunks: Vec::new() })
        });
        let (partials, kept) = (windows.aggregates.new_partials()?, kept.collect());
        Ok(Self { windows, panes: Vec::new(), places: HashMap::new(), partials, kept, kept_bytes: 0 })
    }

    pub(super) fn is_full(&self) -> bool {
        self.panes.len() >= MOST_PANES || self.kept_bytes >= MOST_BYTES
    }

    /// Every row must have a time.
    pub(super) fn add(&mut self, rows: &Rows, state: &TaskState) -> Result<()> {
        if rows.is_empty() {
            return Ok(());
        }
        let (keys, times) = (state.keys(rows.batch())?, state.event_times(rows.batch())?);
        // A key's next row is mostly in the pane of its last.
        let mut recent: Vec<Option<usize>> = vec![None; keys.distinct.len()];
        let mut places = Vec::with_capacity(rows.len());
        for (&key, &time) in keys.of_rows.iter().zip(times.values()) {
            let start = self.windows.grid.pane(time);
            let known = recent[key].filter(|&place| self.panes[place].start == start);
            let place = known.unwrap_or_else(|| self.place_of(&keys.distinct[key], start));
            recent[key] = Some(place);
            self.panes[place].rows += 1;
            places.push(place);
        }

        for (call, accumulator) in &mut self.partials.0 {
            let (arguments, filter) = call.evaluate(rows)?;
            accumulator.update_batch(&arguments, &places, filter.as_ref(), self.panes.len()).map_err(failure)?;
        }
        let times: ArrayRef = Arc::new(times);
        for kept in &mut self.kept {
            let (mut arguments, filter) = kept.call.evaluate(rows)?;
            if kept.which != KeptArguments::Distinct {
                arguments.insert(0, times.clone());
            }
            self.kept_bytes += kept.add(&arguments, filter.as_ref(), &places, self.panes.len())?;
        }
        Ok(())
    }

    fn place_of(&mut self, key: &Key, start: i64) -> usize {
        *self.places.entry((key.clone(), start)).or_insert_with(|| {
            self.panes.push(Pane { key: key.clone(), start, rows: 0 });
            self.panes.len() - 1
        })
    }

    pub(super) fn store(mut self, state: &mut TaskState) -> Result<()> {
        if self.panes.is_empty() {
            return Ok(());
        }
        let codec = &self.windows.aggregates.partials;
        let (mut earlier, mut places) = (Vec::new(), Vec::new());
        for (place, pane) in self.panes.iter_mut().enumerate() {
            let mut state = state.of(&pane.key);
            let Some(head) = state.entry(&stored::head(pane.start)) else {
                self.windows.grid.ends(pane.start).try_for_each(|end| state.set_timer(Clock::Event, end - 1))?;
                continue;
            };
            let (rows, partials) = stored::split_head(head)?;
            pane.rows += rows;
            earlier.push(partials.to_vec());
            places.push(place);
        }
        if !places.is_empty() {
            self.partials.merge(&codec.decode(earlier.iter().map(Vec::as_slice))?, &places, self.panes.len())?;
        }

        let mut partials = Vec::new();
        for (_, accumulator) in &mut self.partials.0 {
            partials.extend(accumulator.state(EmitTo::All).map_err(failure)?);
        }
        for (pane, partials) in self.panes.iter().zip(codec.encode(&partials, self.panes.len())?.iter()) {
            state.of(&pane.key).set_entry(&stored::head(pane.start), [&pane.rows.to_be_bytes(), partials].concat());
        }
        self.kept.into_iter().try_for_each(|kept| kept.store(&self.panes, state))
    }
}

impl Kept<'_> {
    /// Gives the number of bytes that it kept.
    fn add(
        &mut self,
        columns: &[ArrayRef],
        filter: Option<&BooleanArray>,
        places: &[usize],
        panes: usize,
    ) -> Result<usize> {
        match self.which {
            KeptArguments::Distinct => self.distinct.resize_with(panes, HashSet::new),
            _ => self.chunks.resize_with(panes, Vec::new),
        }
        let mut bytes = 0;
        for (index, (row, &place)) in self.codec.encode(columns, places.len())?.iter().zip(places).enumerate() {
            match self.which {
                _ if filter.is_some_and(|filter| !filter.value(index)) => continue,
                KeptArguments::Distinct if self.distinct[place].contains(row) => continue,
                KeptArguments::Distinct => drop(self.distinct[place].insert(row.into())),
                _ => stored::add_to_chunk(&mut self.chunks[place], row),
            }
            bytes += row.len();
        }
        Ok(bytes)
    }

    fn store(self, panes: &[Pane], state: &mut TaskState) -> Result<()> {
        let name = |pane: &Pane, which: &[u8]| stored::kept(pane.start, self.number, which);
        match self.which {
            KeptArguments::Distinct => {
                for (pane, rows) in panes.iter().zip(&self.distinct) {
                    rows.iter().for_each(|row| state.of(&pane.key).set_entry(&name(pane, row), Vec::new()));
                }
            }
            KeptArguments::All => {
                // A pane's count of rows only grows, so it tells the chunks apart.
                for (pane, chunk) in panes.iter().zip(self.chunks).filter(|(_, chunk)| !chunk.is_empty()) {
                    state.of(&pane.key).set_entry(&name(pane, &pane.rows.to_be_bytes()), chunk);
                }
            }
            KeptArguments::First | KeptArguments::Last => {
                let mut chunks = self.chunks;
                let mut rows = Vec::new();
                for (place, (pane, chunk)) in panes.iter().zip(&mut chunks).enumerate() {
                    chunk.extend_from_slice(state.of(&pane.key).entry(&name(pane, &[])).unwrap_or_default());
                    rows.extend(stored::rows_of_chunk(chunk)?.into_iter().map(|row| (place, row)));
                }
                self.call.sort(self.which, self.codec, &mut rows)?;
                for rivals in rows.chunk_by(|a, b| a.0 == b.0) {
                    let (place, row) = rivals[if self.which == KeptArguments::First { 0 } else { rivals.len() - 1 }];
                    let mut chunk = Vec::new();
                    stored::add_to_chunk(&mut chunk, row);
                    state.of(&panes[place].key).set_entry(&name(&panes[place], &[]), chunk);
                }
            }
        }
        Ok(())
    }
}
