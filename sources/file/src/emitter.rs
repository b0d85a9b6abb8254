//! Where a reader sends its rows: to the job, or nowhere while a file is only being tried.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, OnceLock, PoisonError};

use fanfold::Result;
use fanfold::arrow::array::ArrayRef;
use fanfold::runtime::{Collector, Rejection, Rows};

/// The reasons for which something is no record of this source at all.
const FOREIGN: [&str; 4] = ["invalid_json", "not_an_object", "unknown_key", "invalid_encoding"];

#[derive(Default)]
pub(crate) struct Emitter<'a> {
    out: Option<&'a Collector>,
    has_records: AtomicBool,
    first_foreign: OnceLock<Rejection>,
    /// For each column, whether some row had a value in it.
    has_values: Mutex<Vec<bool>>,
}

impl<'a> Emitter<'a> {
    pub(crate) fn to(out: &'a Collector) -> Self {
        Self { out: Some(out), ..Self::default() }
    }

    /// After a trial: the first rejection, if nothing in the file was a record of this source.
    pub(crate) fn only_foreign(self) -> Option<Rejection> {
        self.first_foreign.into_inner().filter(|_| !self.has_records.into_inner())
    }

    pub(crate) async fn emit(&self, rows: Rows) -> Result<()> {
        self.has_records.fetch_or(!rows.is_empty(), Ordering::Relaxed);
        if !rows.is_empty() {
            self.note_values(rows.batch().columns());
        }
        let Some(out) = self.out else { return Ok(()) };
        out.emit(rows).await
    }

    fn note_values(&self, columns: &[ArrayRef]) {
        let mut has_values = self.has_values.lock().unwrap_or_else(PoisonError::into_inner);
        has_values.resize(columns.len(), false);
        has_values.iter_mut().zip(columns).for_each(|(has, column)| *has |= column.null_count() < column.len());
    }

    /// The columns that were null in every row, if there were any rows.
    pub(crate) fn empty_columns(&self) -> Vec<usize> {
        let has_values = self.has_values.lock().unwrap_or_else(PoisonError::into_inner);
        (0..has_values.len()).filter(|&column| !has_values[column]).collect()
    }

    pub(crate) async fn reject(&self, rejections: Vec<Rejection>) -> Result<()> {
        if let Some(out) = self.out {
            return out.reject(rejections).await;
        }
        for rejection in rejections {
            self.has_records.fetch_or(!FOREIGN.contains(&rejection.reason()), Ordering::Relaxed);
            self.first_foreign.get_or_init(|| rejection);
        }
        Ok(())
    }

    pub(crate) async fn reject_rows(&self, rows: &Rows, rejections: Vec<(usize, Rejection)>) -> Result<()> {
        let Some(out) = self.out else { return Ok(()) };
        out.reject_rows(rows, rejections).await
    }

    pub(crate) fn wanted_columns(&self) -> Option<Vec<usize>> {
        self.out?.wanted_columns()
    }

    pub(crate) fn note_layout(&self, location: &str, layout: &impl serde::Serialize) -> Result<()> {
        self.out.map_or(Ok(()), |out| out.note_layout(location, layout))
    }

    pub(crate) fn count(&self, name: &str, amount: u64) {
        self.out.inspect(|out| out.count(name, amount));
    }

    pub(crate) fn advance(&self, amount: u64) {
        self.out.inspect(|out| out.advance(amount));
    }

    pub(crate) fn add_fingerprint(&self, location: &str, part: u128) {
        self.out.inspect(|out| out.add_fingerprint(location, part));
    }
}
