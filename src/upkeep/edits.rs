//! Finds the quarantined row that each row of an edited copy stands for.

use std::collections::{HashMap, VecDeque};

use arrow::array::RecordBatch;

use crate::names::printable;
use crate::rows::Quarantined;
use crate::{Error, Result};

/// The vertex, the input and the line.
type RowPlace = (String, Option<String>, Option<i64>);

pub(super) struct Edits {
    /// Each edit's run, if it shows one, and its record.
    left: HashMap<RowPlace, VecDeque<(Option<String>, String)>>,
    /// How many quarantined rows each place and run has, where an edit names that place.
    candidates: HashMap<(RowPlace, String), usize>,
}

impl Edits {
    pub(super) fn new(copy: &RecordBatch) -> Result<Self> {
        if let Some(lacked) =
            ["vertex", "source", "line", "record"].iter().find(|name| copy.column_by_name(name).is_none())
        {
            return Err(Error::refused(format!("the edited rows lack the column `{lacked}`"))
                .with_help("keep the quarantine's columns, and change only `record`"));
        }
        let mut left = HashMap::<_, VecDeque<_>>::new();
        for row in Quarantined::all(copy)? {
            // A spreadsheet may have taken the id for a number.
            let run = Some(row.run.clone())
                .filter(|run| run.len() == 16 && run.bytes().all(|digit| digit.is_ascii_hexdigit()));
            left.entry(place_of(&row)).or_default().push_back((run, row.why.text().to_owned()));
        }
        Ok(Self { left, candidates: HashMap::new() })
    }

    /// Is shown every row that could be replayed, before any is taken.
    pub(super) fn count(&mut self, row: &Quarantined) {
        if self.left.contains_key(&place_of(row)) {
            *self.candidates.entry((place_of(row), row.run.clone())).or_default() += 1;
        }
    }

    /// Rows that share a place are told apart by their order alone, so the copy must have them all.
    pub(super) fn check_unambiguous(&self) -> Result<()> {
        let mut at_place = HashMap::<&RowPlace, usize>::new();
        self.candidates.iter().for_each(|((place, _), rows)| *at_place.entry(place).or_default() += rows);
        for ((place, run), &rows) in &self.candidates {
            let edits = self.left.get(place).into_iter().flatten();
            let (own, nameless) = (
                edits.clone().filter(|(of, _)| of.as_ref() == Some(run)).count(),
                edits.filter(|(of, _)| of.is_none()).count(),
            );
            let (edited, rows) = if nameless > 0 { (own + nameless, at_place[place]) } else { (own, rows) };
            if edited != 0 && edited != rows {
                let (vertex, source, line) = place;
                let at = source.as_ref().zip(*line).map_or("with no file".to_owned(), |(source, line)| {
                    format!("from {}, line {line}", printable(source))
                });
                return Err(Error::refused(format!(
                    "the quarantine has {rows} of `{vertex}`'s rows {at}, and the edited copy has {edited}"
                ))
                .with_help("copy the quarantine again, and keep all those rows or none, in their order"));
            }
        }
        Ok(())
    }

    /// The row's edited record, if the copy has the row.
    pub(super) fn take(&mut self, row: &Quarantined) -> Option<String> {
        let edits = self.left.get_mut(&place_of(row))?;
        let (_, record) =
            edits.remove(edits.iter().position(|(run, _)| run.as_ref().is_none_or(|run| *run == row.run))?)?;
        // A CSV quarantine puts one more quote before what a spreadsheet would run.
        let quotes = |text: &str| text.len() - text.trim_start_matches('\'').len();
        let original = row.why.text();
        let is_marked =
            quotes(&record) > quotes(original) && !original[quotes(original)..].starts_with(char::is_alphanumeric);
        Some(record[usize::from(is_marked)..].to_owned())
    }

    pub(super) fn unmatched(&self) -> usize {
        self.left.values().map(VecDeque::len).sum()
    }
}

fn place_of(row: &Quarantined) -> RowPlace {
    (row.vertex.clone(), row.why.source().map(str::to_owned), row.why.line())
}
