//! What a run keeps of its rejected rows beside their counts: the first few, and where asked, each file's share.

use std::collections::{BTreeMap, BTreeSet};

use arrow::array::{Array, AsArray};
use arrow::datatypes::Int32Type;
use serde::{Deserialize, Serialize};

use super::reject_share::RejectShare;
use super::{Rejection, Rows};
use crate::output::Payload;
use crate::rows::{BAD_FILE, WHOLE_FILE_REASONS};

/// How many rejected rows of a vertex an error shows.
const SAMPLES: usize = 5;

/// By vertex.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct RejectLog(BTreeMap<String, VertexLog>);

#[derive(Debug, Default, Serialize, Deserialize)]
struct VertexLog {
    samples: Vec<Rejection>,
    /// By location. Rows that do not show their file are left out.
    files: BTreeMap<String, FileLog>,
    /// The locations of the files that a source could not read.
    bad_files: BTreeSet<String>,
    /// By location, what a source needs to read its rejected records again.
    layouts: BTreeMap<String, Payload>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
struct FileLog {
    share: RejectShare,
    first: Option<Rejection>,
}

impl RejectLog {
    pub(crate) fn samples(&self, vertex: &str) -> &[Rejection] {
        self.0.get(vertex).map_or(&[], |log| &log.samples)
    }

    pub(crate) fn samples_of_file(&self, vertex: &str, location: &str) -> &[Rejection] {
        self.file(vertex, location).map_or(&[], |file| file.first.as_slice())
    }

    pub(crate) fn of_file(&self, vertex: &str, location: &str) -> RejectShare {
        self.file(vertex, location).map(|file| file.share).unwrap_or_default()
    }

    /// Takes in a later pass of the same run. As with counters, the last pass that a vertex took part in counts.
    pub(crate) fn supersede(&mut self, later: Self) {
        for (vertex, mut log) in later.0 {
            let earlier = self.0.remove(&vertex).unwrap_or_default();
            log.bad_files.extend(earlier.bad_files);
            log.layouts.extend(earlier.layouts);
            self.0.insert(vertex, log);
        }
    }

    pub(crate) fn is_bad_file(&self, source: &str, location: &str) -> bool {
        self.0.get(source).is_some_and(|log| log.bad_files.contains(location))
    }

    pub(super) fn note_bad_files(&mut self, source: &str, rejections: &[Rejection]) {
        let bad = rejections.iter().filter(|rejection| rejection.reason() == BAD_FILE).filter_map(Rejection::source);
        self.0.entry(source.to_owned()).or_default().bad_files.extend(bad.map(str::to_owned));
    }

    pub(super) fn note_layout(&mut self, source: &str, location: &str, layout: Payload) {
        self.0.entry(source.to_owned()).or_default().layouts.insert(location.to_owned(), layout);
    }

    /// By source, each layout with its files. Neighbours mostly share theirs.
    pub(crate) fn layouts(&self) -> BTreeMap<String, Vec<(Payload, Vec<String>)>> {
        let mut all = BTreeMap::<String, Vec<(Payload, Vec<String>)>>::new();
        for (source, log) in &self.0 {
            for (location, layout) in &log.layouts {
                let known = all.entry(source.clone()).or_default();
                match known.last_mut().filter(|(last, _)| last == layout) {
                    Some((_, files)) => files.push(location.clone()),
                    None => known.push((layout.clone(), vec![location.clone()])),
                }
            }
        }
        all
    }

    pub(super) fn merge(&mut self, other: Self) {
        for (vertex, log) in other.0 {
            self.add_samples(&vertex, &log.samples);
            let own = self.0.entry(vertex.clone()).or_default();
            own.bad_files.extend(log.bad_files);
            own.layouts.extend(log.layouts);
            for (location, file) in log.files {
                let own = self.file_mut(&vertex, &location);
                own.share = own.share + file.share;
                own.first = own.first.take().or(file.first);
            }
        }
    }

    pub(super) fn add_samples(&mut self, vertex: &str, rejections: &[Rejection]) {
        let samples = &mut self.0.entry(vertex.to_owned()).or_default().samples;
        samples.extend(rejections.iter().take(SAMPLES - samples.len()).cloned());
    }

    /// Counts by file the rows that a transform reads, or that a source passes on.
    pub(super) fn count_rows(&mut self, vertex: &str, rows: &Rows) {
        let Some(inputs) = rows.inputs().map(|inputs| inputs.as_dictionary::<Int32Type>()) else { return };
        let locations = inputs.values().as_string::<i32>();
        let mut counts = vec![0; locations.len()];
        match &mut counts[..] {
            [only] => *only = (inputs.len() - inputs.null_count()) as u64,
            counts => inputs.keys().iter().flatten().for_each(|key| counts[key as usize] += 1),
        }
        for (key, count) in counts.into_iter().enumerate().filter(|(_, count)| *count > 0) {
            self.file_mut(vertex, locations.value(key)).share.judged += count;
        }
    }

    /// Counts rejected rows by file. A transform has counted them as read already.
    pub(super) fn count_rejections(&mut self, vertex: &str, rejections: &[Rejection], is_source: bool) {
        for rejection in
            rejections.iter().filter(|rejection| !is_source || !WHOLE_FILE_REASONS.contains(&rejection.reason()))
        {
            let Some(location) = rejection.source() else { continue };
            let file = self.file_mut(vertex, location);
            file.share = file.share + RejectShare { rejected: 1, judged: is_source.into() };
            file.first.get_or_insert_with(|| rejection.clone());
        }
    }

    fn file(&self, vertex: &str, location: &str) -> Option<&FileLog> {
        self.0.get(vertex)?.files.get(location)
    }

    fn file_mut(&mut self, vertex: &str, location: &str) -> &mut FileLog {
        self.0.entry(vertex.to_owned()).or_default().files.entry(location.to_owned()).or_default()
    }
}

/// The end of an error's message.
pub(crate) fn show_samples<'a>(samples: impl IntoIterator<Item = &'a Rejection>) -> String {
    let rows: String = samples.into_iter().map(|row| format!("\n  {row}")).collect();
    // Those of earlier epochs are in the quarantine.
    if rows.is_empty() { rows } else { format!("; the first were:{rows}") }
}
