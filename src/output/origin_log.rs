//! The file and line of each row that an attempt staged, so that a refusal in prepare can name them.

use std::collections::HashMap;

use crate::names::printable;
use crate::rows::Rows;

/// Past this many, as after a large sort, the later rows' places are unknown.
const MOST_RUNS: usize = 1 << 18;

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct OriginLog {
    runs: Vec<Run>,
    sources: HashMap<String, u32>,
    rows: u64,
}

/// Rows on consecutive lines of one input.
#[derive(Debug, Clone, PartialEq)]
struct Run {
    first_row: u64,
    first_line: i64,
    length: u32,
    source: u32,
}

impl OriginLog {
    pub(super) fn add(&mut self, rows: &Rows) {
        for (range, origin) in rows.line_runs().take(MOST_RUNS - self.runs.len()) {
            let next = self.sources.len() as u32;
            let known = self.sources.get(origin.source).copied();
            let source = known.unwrap_or_else(|| *self.sources.entry(origin.source.to_owned()).or_insert(next));
            self.runs.push(Run {
                first_row: self.rows + range.start as u64,
                first_line: origin.line,
                length: range.len() as u32,
                source,
            });
        }
        self.rows += rows.len() as u64;
    }

    /// As in "orders.csv, line 83".
    pub(super) fn place_of(&self, row: u64) -> Option<String> {
        let run = self.runs[..self.runs.partition_point(|run| run.first_row <= row)].last()?;
        let offset = Some(row - run.first_row).filter(|offset| *offset < u64::from(run.length))?;
        let (source, _) = self.sources.iter().find(|(_, number)| **number == run.source)?;
        Some(format!("{}, line {}", printable(source), run.first_line + offset as i64))
    }
}
