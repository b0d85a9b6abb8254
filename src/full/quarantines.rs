//! Notes the rejected rows that a full run appends, where a later one may read the same input for other outputs.

use std::collections::{BTreeMap, BTreeSet};

use super::FullRun;
use crate::dag::Dag;
use crate::output::{GroupMember, Mode};
use crate::runtime::{Gate, SeenRejects, Traces};
use crate::state::{ContentId, Fingerprints, InputSet, SourceFiles, note_rejects, noted_rejects};
use crate::table::{StateChanges, Tables};

/// By output number, the rows that each noted quarantine has.
#[derive(Default)]
pub(crate) struct Quarantines(BTreeMap<usize, SeenRejects>);

impl Quarantines {
    pub(crate) fn plan(dag: &Dag, members: &[GroupMember], run: &FullRun, tables: &Tables) -> Self {
        // A job that only appends rows has no reason to read its input twice.
        let is_quarantine = |feed| dag.takes_only_rejects(feed);
        let reads_again = dag.feeds.iter().any(|feed| feed.mode != Mode::Append) || dag.feeds.iter().all(is_quarantine);
        let mut all = BTreeMap::new();
        for (feed, member) in dag.feeds.iter().zip(members) {
            let gets_all = !run.reads_no_rows && !run.shut.contains(&member.number);
            let is_noted = reads_again && gets_all && member.mode == Mode::Append && is_quarantine(feed);
            if !is_noted && !run.topped_up.contains(&member.number) {
                continue;
            }
            let by_line = dag.sources_of(feed).all(|(_, source)| source.lists_inputs());
            let mut seen = SeenRejects { by_line, ..SeenRejects::default() };
            if run.topped_up.contains(&member.number) {
                let (name, contents) = (member.ledger_name(), contents(&run.files, &Fingerprints::new()));
                for (location, content) in &contents {
                    seen.of_files.insert(location.clone(), noted_rejects(tables, &name, &content.to_string()));
                }
                seen.of_files.retain(|_, rows| !rows.is_empty());
                seen.others = noted_rejects(tables, &name, &all_input(dag, &contents));
            }
            all.insert(member.number, seen);
        }
        Self(all)
    }

    pub(crate) fn outputs(&self) -> BTreeSet<usize> {
        self.0.keys().copied().collect()
    }

    pub(crate) fn gate(&self, output: usize) -> Option<Gate> {
        self.0.get(&output).cloned().map(Gate::Unseen)
    }

    /// Adds the rows that the run gave each quarantine.
    pub(crate) fn record(
        self,
        (dag, members): (&Dag, &[GroupMember]),
        (files, fingerprints): (&BTreeMap<usize, SourceFiles>, &Fingerprints),
        traces: &mut Traces,
        changes: &mut StateChanges,
    ) {
        let contents = if self.0.is_empty() { return } else { contents(files, fingerprints) };
        for (output, SeenRejects { mut of_files, mut others, .. }) in self.0 {
            let (name, known) = (members[output].ledger_name(), others.len());
            let mut by_content = BTreeMap::<ContentId, BTreeSet<u64>>::new();
            for (source, rows) in traces.outputs.remove(&output).unwrap_or_default().rejects {
                match contents.get(&source) {
                    Some(&content) => by_content
                        .entry(content)
                        .or_default()
                        .extend(of_files.remove(&source).into_iter().flatten().chain(rows)),
                    None => others.extend(rows),
                }
            }
            by_content.iter().for_each(|(content, rows)| note_rejects(changes, &name, &content.to_string(), rows));
            if others.len() > known {
                note_rejects(changes, &name, &all_input(dag, &contents), &others);
            }
        }
    }
}

/// By location, the files whose fingerprints are known.
fn contents(files: &BTreeMap<usize, SourceFiles>, fingerprints: &Fingerprints) -> BTreeMap<String, ContentId> {
    let mut contents = BTreeMap::new();
    for (&node, files) in files {
        for (input, found) in files.listing.iter().zip(files.matches.iter()) {
            let key = (node, input.location().to_owned());
            let fingerprint = found.fingerprint.or(fingerprints.get(&key).copied());
            contents.extend(fingerprint.map(|fingerprint| (key.1, ContentId { size: input.size(), fingerprint })));
        }
    }
    contents
}

/// Names all that a run reads, for the rows that show no file.
fn all_input(dag: &Dag, contents: &BTreeMap<String, ContentId>) -> String {
    let mut all = InputSet::default();
    BTreeSet::from_iter(contents.values()).into_iter().for_each(|content| all.add(content.fingerprint));
    // A source of tables is the same input whichever it has.
    let sources = dag.feeds.iter().flat_map(|feed| dag.sources_of(feed)).filter(|(node, _)| !dag.nodes[*node].is_table);
    let origins = sources.filter_map(|(_, source)| source.origin.as_deref());
    BTreeSet::from_iter(origins).into_iter().fold(all.spell(), |all, origin| format!("{all}-{origin}"))
}
