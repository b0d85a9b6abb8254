//! The record of committed keys and input files, and of the destinations that got them.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet, HashMap};

use futures::future::try_join_all;
use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_128;

use super::State;
use super::moved::Move;
use super::rerun::outputs_served;
use crate::Result;
use crate::commit::journal::{History, Journal, RunRecords};
use crate::dag::{Dag, Work};
use crate::error::catch_panic;
use crate::output::GroupMember;
use crate::source::SourceInput;

pub(crate) struct Ledger {
    segments: Vec<Segment>,
    /// Where the journal is today.
    journal: String,
    /// The set of files that the latest commit read.
    pub(super) latest_inputs: Option<String>,
}

/// One state file. Each is over twice the size of the next, so there are few, and an entry is seldom rewritten.
struct Segment {
    /// Missing until it is written, and once it has changed.
    file: Option<String>,
    entries: Vec<Entry>,
}

/// One commit's key, or the files that it added from one source.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Entry {
    sequence: u64,
    pub(super) run: String,
    /// Where the journal was.
    #[serde(default)]
    journal: Option<String>,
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
pub(super) type FileIndex<'a> = HashMap<Cow<'a, str>, Vec<(&'a CommittedFile, &'a Entry)>>;

pub(super) fn spell(fingerprint: u128) -> String {
    format!("{fingerprint:032x}")
}

/// Identifies a set of files by their fingerprints, in any order.
#[derive(Default)]
pub(super) struct InputSet(u128);

impl InputSet {
    pub(super) fn add(&mut self, fingerprint: &str) {
        self.0 = self.0.wrapping_add(XxHash3_128::oneshot(fingerprint.as_bytes()));
    }

    pub(super) fn spell(&self) -> String {
        spell(self.0)
    }
}

impl Ledger {
    /// The ledger as the latest commit left it.
    pub(crate) async fn load(journal: &Journal, history: &History) -> Result<Self> {
        let empty = Self { segments: Vec::new(), journal: journal.store().location(), latest_inputs: None };
        let Some(run) = history.latest_commit() else { return Ok(empty) };
        let files = run.commit().iter().flat_map(|commit| commit.state.ledger.clone()).collect::<Vec<_>>();
        let read = |file: String| async {
            Ok::<_, crate::Error>(Segment { entries: journal.read_state(run.sequence, &file).await?, file: Some(file) })
        };
        let latest_inputs = run.commit().and_then(|commit| commit.state.inputs.clone());
        let mut ledger = Self { segments: try_join_all(files.into_iter().map(read)).await?, latest_inputs, ..empty };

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
            let moved = entry.journal.as_deref().and_then(|then| Move::between(then, &self.journal));
            for file in &entry.files {
                let location = file.input.location();
                let now_at = moved.as_ref().and_then(|moved| moved.follow(location));
                for location in now_at.map(Cow::Owned).into_iter().chain([Cow::Borrowed(location)]) {
                    index.entry(location).or_default().push((file, entry));
                }
            }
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
        let entry = |key, members: Vec<&GroupMember>| Entry {
            sequence: run.sequence,
            run: run.begin.run.clone(),
            journal: Some(self.journal.clone()),
            key,
            destinations: members.into_iter().map(GroupMember::ledger_name).collect(),
            files: Vec::new(),
        };
        let mut entries = vec![entry(run.begin.key.clone(), run.begin.outputs.iter().collect())];
        let (known, mut inputs) = (self.files(), InputSet::default());
        for (index, node) in dag.nodes.iter().enumerate() {
            let Work::Read { source, discovery, lookup: false } = &node.work else { continue };
            let mut own = entry(None, outputs_served(dag, index, &run.begin.outputs));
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
                inputs.add(&fingerprint);
                let is_known = |(file, entry): &(&CommittedFile, &Entry)| {
                    (file.input.size(), &file.fingerprint) == (input.size(), &fingerprint)
                        && entry.destinations.is_superset(&own.destinations)
                };
                if !versions.iter().any(is_known) {
                    own.files.push(CommittedFile { input: input.clone(), fingerprint });
                }
            }
            entries.push(own);
        }
        entries.retain(|entry| entry.key.is_some() || !entry.files.is_empty());
        entries.into_iter().for_each(|entry| self.push(entry));
        self.latest_inputs = Some(inputs.spell());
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
        Ok(State { ledger, inputs: self.latest_inputs, ..State::default() })
    }
}
