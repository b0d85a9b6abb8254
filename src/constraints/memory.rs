//! The rows of each file that `unique` or `fits` rejected, in the table `verdicts/<vertex>`.
//!
//! A committed file is read again to rebuild a partition or to load a new output. Judged again, its rows would conflict
//! with themselves, so they get the verdicts that they had.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_64;

use crate::collector::Collector;
use crate::output::{Reason, Verdicts};
use crate::rows::{Origin, Rejection, Rows, json_lines};
use crate::source::Source;
use crate::table::{Changes, decode, encode};
use crate::{Error, Result};

pub(crate) const VERDICTS: &str = "verdicts/";

/// A file's key in the table, which stays when the job and its input are moved together.
pub(crate) fn file_key(name: &str, source: &dyn Source, location: &str) -> String {
    format!("{name}/{}", source.file_name(location))
}

/// A row's line; its position, or where it has none a hash of its values; and how many rows before it had the same.
type RowId = (i64, i64, u32);

#[derive(Default, Serialize, Deserialize)]
struct FileVerdicts {
    reasons: Vec<Rejection>,
    /// In order, each with its place in `reasons`.
    rows: Vec<(RowId, usize)>,
}

#[derive(Default)]
struct File {
    key: String,
    committed: FileVerdicts,
    first_line: i64,
    /// This attempt's rejected rows.
    rejected: Vec<(RowId, Reason)>,
}

/// Is shown every row that is to be judged, in order.
pub(super) struct VerdictMemory<'a> {
    out: &'a Collector,
    /// The columns that are the same whenever a row is read.
    stable_columns: &'a [usize],
    files: HashMap<String, File>,
    previous: RowId,
}

impl<'a> VerdictMemory<'a> {
    pub(super) fn new(out: &'a Collector, stable_columns: &'a [usize]) -> Self {
        Self { out, stable_columns, files: HashMap::new(), previous: RowId::default() }
    }

    /// Refuses the rows that were rejected when they were first judged. The first of these has the number `first`.
    pub(super) fn recall(&mut self, rows: &Rows, first: u64, verdicts: &mut Verdicts) -> Result<()> {
        let mut reasons = HashMap::new();
        for (row, id) in self.ids(rows)?.into_iter().enumerate() {
            let Some(origin) = rows.origin(row) else {
                return Err(Error::refused("its rows were judged in an earlier run, and do not show which they are")
                    .with_help("empty the outputs, and use `--reset-state`"));
            };
            let FileVerdicts { reasons: known, rows } = &self.file(origin)?.committed;
            if let Ok(at) = rows.binary_search_by_key(&id, |(id, _)| *id)
                && let Some(why) = known.get(rows[at].1)
            {
                let reason =
                    reasons.entry((origin.source, rows[at].1)).or_insert_with(|| verdicts.add_reason(why.clone()));
                verdicts.refuse(first + row as u64, *reason);
            }
        }
        Ok(())
    }

    /// Notes which of these rows are rejected.
    pub(super) fn note(&mut self, rows: &Rows, rejected: &[(usize, Reason)]) -> Result<()> {
        for (_, origin) in rows.line_runs() {
            let file = self.file(origin)?;
            file.first_line = file.first_line.min(origin.line);
        }
        // Only a row's own line can have rows before it with the same id.
        let from = if rejected.is_empty() { last_line_start(rows) } else { 0 };
        let ids = self.ids(&rows.slice(from, rows.len()))?;
        for &(row, reason) in rejected {
            if let Some(origin) = rows.origin(row) {
                self.file(origin)?.rejected.push((ids[row], reason));
            }
        }
        Ok(())
    }

    /// A file that has grown keeps the verdicts on its earlier lines.
    pub(super) fn store(self, reasons: &[Rejection]) -> Result<()> {
        let mut changes = Changes::default();
        for File { key, committed, first_line, rejected } in self.files.into_values() {
            let earlier = committed.rows.iter().filter(|((line, ..), _)| *line < first_line);
            let earlier = earlier.filter_map(|(id, reason)| Some((*id, committed.reasons.get(*reason)?)));
            let (mut now, mut places) = (FileVerdicts::default(), HashMap::new());
            for (id, why) in earlier.chain(rejected.iter().map(|(id, reason)| (*id, &reasons[reason.0 as usize]))) {
                let why = why.headline();
                let place = *places.entry(why.to_string()).or_insert_with(|| {
                    now.reasons.push(why);
                    now.reasons.len() - 1
                });
                now.rows.push((id, place));
            }
            now.rows.sort_unstable();
            if now.rows.is_empty() { changes.delete(key) } else { changes.put(key, encode(&now)?) }
        }
        self.out.running.change_table(&table_name(self.out), changes);
        Ok(())
    }

    fn file(&mut self, origin: Origin<'_>) -> Result<&mut File> {
        if !self.files.contains_key(origin.source) {
            let key = self.out.running.file_key(origin.source);
            let committed = self
                .out
                .running
                .table(&table_name(self.out))
                .get(key.as_bytes())
                .map(|stored| decode(stored))
                .transpose()?;
            let file =
                File { key, committed: committed.unwrap_or_default(), first_line: i64::MAX, rejected: Vec::new() };
            self.files.insert(origin.source.to_owned(), file);
        }
        self.files.get_mut(origin.source).ok_or_else(Error::stopped)
    }

    fn ids(&mut self, rows: &Rows) -> Result<Vec<RowId>> {
        let lacks_positions = (0..rows.len()).any(|row| rows.origin(row).is_some_and(|origin| origin.position < 0));
        let records =
            if lacks_positions { json_lines(&rows.batch().project(self.stable_columns)?)? } else { Vec::new() };
        let mut records = records.split(|&byte| byte == b'\n');
        let id = |row| {
            let (line, position) = rows.origin(row).map_or((0, 0), |origin| (origin.line, origin.position));
            let hash = records.next().filter(|_| position < 0).map(|record| XxHash3_64::oneshot(record).cast_signed());
            let (position, previous) = (hash.unwrap_or(position), self.previous);
            self.previous =
                (line, position, if (line, position) == (previous.0, previous.1) { previous.2 + 1 } else { 0 });
            self.previous
        };
        Ok((0..rows.len()).map(id).collect())
    }
}

/// The row before those that share the last one's line.
fn last_line_start(rows: &Rows) -> usize {
    let line = |row| rows.origin(row).map(|origin| origin.line);
    (0..rows.len()).rfind(|&row| line(row) != line(rows.len() - 1)).unwrap_or(0)
}

fn table_name(out: &Collector) -> String {
    format!("{VERDICTS}{}", out.vertex())
}
