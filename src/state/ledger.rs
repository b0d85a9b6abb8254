//! The record of committed keys and input files, and of the destinations that got them.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use futures::future::try_join_all;
use serde::{Deserialize, Serialize};

use super::State;
use crate::Result;
use crate::commit::journal::{History, Journal, RunRecords};
use crate::dag::{Dag, Work};
use crate::error::catch_panic;
use crate::source::SourceInput;

pub(crate) struct Ledger {
    segments: Vec<Segment>,
}

/// One state file. Each is over twice the size of the next, so there are few, and an entry is seldom rewritten.
struct Segment {
    /// Missing until it is written, and once it has changed.
    file: Option<String>,
    entries: Vec<Entry>,
}

/// What one commit added.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Entry {
    sequence: u64,
    pub(super) run: String,
    pub(super) key: Option<String>,
    pub(super) destinations: BTreeSet<String>,
    files: Vec<CommittedFile>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct CommittedFile {
    #[serde(flatten)]
    pub(super) input: SourceInput,
    pub(super) fingerprint: String,
}

/// Every version of a file that was committed, and by what, keyed by its location.
pub(super) type FileIndex<'a> = HashMap<&'a str, Vec<(&'a CommittedFile, &'a Entry)>>;

pub(super) fn spell(fingerprint: u128) -> String {
    format!("{fingerprint:032x}")
}

impl Ledger {
    /// The ledger as the latest commit left it.
    pub(crate) async fn load(journal: &Journal, history: &History) -> Result<Self> {
        let Some(run) = history.latest_commit() else { return Ok(Self { segments: Vec::new() }) };
        let files = run.commit().iter().flat_map(|commit| commit.state.ledger.clone()).collect::<Vec<_>>();
        let read = |file: String| async {
            Ok::<_, crate::Error>(Segment { entries: journal.read_state(run.sequence, &file).await?, file: Some(file) })
        };
        let mut ledger = Self { segments: try_join_all(files.into_iter().map(read)).await? };

        // An output is abandoned after its run's state was written, so the next run carries the correction.
        for member in run.begin.outputs.iter().filter(|member| run.has_abandoned(&member.name)) {
            for segment in &mut ledger.segments {
                for entry in segment.entries.iter_mut().filter(|entry| entry.sequence == run.sequence) {
                    entry.destinations.remove(&member.ledger_name());
                    segment.file = None;
                }
            }
        }
        Ok(ledger)
    }

    pub(super) fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.segments.iter().flat_map(|segment| &segment.entries)
    }

    pub(super) fn files(&self) -> FileIndex<'_> {
        let mut index = FileIndex::new();
        for entry in self.entries() {
            entry.files.iter().for_each(|file| index.entry(file.input.location()).or_default().push((file, entry)));
        }
        index
    }

    /// Adds a run's key and the files that it read. `reported` has the fingerprints that its tasks computed.
    pub(crate) async fn record(
        &mut self,
        run: &RunRecords,
        dag: &Dag,
        reported: &BTreeMap<(usize, String), u128>,
    ) -> Result<()> {
        let destinations: BTreeSet<String> = run.begin.outputs.iter().map(|member| member.ledger_name()).collect();
        let known = self.files();
        let mut files = Vec::new();
        for (index, node) in dag.nodes.iter().enumerate() {
            let Work::Read { source, discovery, lookup: false } = &node.work else { continue };
            for input in discovery.inputs() {
                let versions = known.get(input.location()).map_or(&[][..], Vec::as_slice);
                let unchanged = versions.iter().find(|(file, _)| file.input == *input);
                let fingerprint = match (reported.get(&(index, input.location().to_owned())), unchanged) {
                    (Some(&fingerprint), _) => spell(fingerprint),
                    (None, Some((file, _))) => file.fingerprint.clone(),
                    (None, None) => {
                        let computed = catch_panic(source.fingerprint(input, input.size())).await;
                        spell(computed.map_err(|error| error.at(node.place()))?)
                    }
                };
                let is_known = |(file, entry): &(&CommittedFile, &Entry)| {
                    (file.input.size(), &file.fingerprint) == (input.size(), &fingerprint)
                        && entry.destinations.is_superset(&destinations)
                };
                if !versions.iter().any(is_known) {
                    files.push(CommittedFile { input: input.clone(), fingerprint });
                }
            }
        }
        let key = run.begin.key.clone();
        if key.is_some() || !files.is_empty() {
            self.push(Entry { sequence: run.sequence, run: run.begin.run.clone(), key, destinations, files });
        }
        Ok(())
    }

    fn push(&mut self, entry: Entry) {
        let weight = |entries: &[Entry]| entries.iter().map(|entry| entry.files.len() + 1).sum::<usize>();
        let mut entries = vec![entry];
        while let Some(mut older) = self.segments.pop_if(|older| weight(&older.entries) <= 2 * weight(&entries)) {
            older.entries.append(&mut entries);
            entries = older.entries;
        }
        self.segments.push(Segment { file: None, entries });
    }

    /// Writes the segments that changed. They count only once an outcome names them.
    pub(crate) async fn store(self, journal: &Journal, run: &RunRecords) -> Result<State> {
        let mut ledger = Vec::new();
        for Segment { file, entries } in self.segments {
            ledger.push(match file {
                Some(file) => file,
                None => {
                    let file = format!("{:012}-{}-ledger-{}.json", run.sequence, run.begin.run, ledger.len());
                    journal.write_state(&file, &entries).await?;
                    file
                }
            });
        }
        Ok(State { ledger })
    }
}
