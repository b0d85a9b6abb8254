//! Adds what a run has read to the ledger.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures::future::try_join_all;

use super::content::{Content, ContentId, FILES_AT_ONCE, Fingerprints};
use super::content_index::{CONTENTS, ContentIndex, PrefixHashes, scope_of};
use super::definitions::reading_digest;
use super::ledger::{
    ABANDONED, CommittedFile, CommittedKey, Definition, Delivery, FILE, KEY, LEDGER, ORIGIN, RESTORES, ROUTE, Restore,
    Route, STEP,
};
use super::{FileMatch, Ledger, Relation};
use crate::Result;
use crate::counters::Counters;
use crate::dag::{Dag, Work};
use crate::error::catch_panic;
use crate::journal::RunRecords;
use crate::output::{GroupMember, Mode};
use crate::source::{Source, SourceInput};
use crate::table::{Changes, StateChanges, digest, encode};

/// What planning has found that the ledger must keep.
#[derive(Default)]
pub(crate) struct LedgerEntries {
    /// By the source's node.
    pub(crate) files: BTreeMap<usize, SourceFiles>,
    /// For each output.
    pub(crate) definitions: Vec<Definition>,
    /// Whether the run reads all its input, so that a file's entry says what its rows were made by.
    pub(crate) is_full_run: bool,
    /// The outputs, by number, whose rejected rows the run notes.
    pub(crate) noted: BTreeSet<usize>,
    pub(crate) restores: Vec<Restore>,
}

pub(crate) struct SourceFiles {
    pub(crate) listing: Arc<[SourceInput]>,
    /// For each listed file.
    pub(crate) matches: Arc<[FileMatch]>,
    /// Those that the commit deals with, by their places in the listing.
    pub(crate) committed: BTreeSet<usize>,
}

struct Recording<'a> {
    ledger: &'a Ledger,
    run: &'a RunRecords,
    entries: &'a LedgerEntries,
    changes: Changes,
    /// By key. Two sources may read one file, and a file may take another's place.
    edited: BTreeMap<String, Vec<CommittedFile>>,
}

impl Ledger {
    /// Adds a run's key, files and tables. It computes the fingerprints that are missing.
    pub(crate) async fn record(
        mut self,
        (run, dag, counters): (&RunRecords, &Dag, &Counters),
        is_bad_file: impl Fn(&str, &str) -> bool,
        entries: &LedgerEntries,
        fingerprints: &mut Fingerprints,
        changes: &mut StateChanges,
    ) -> Result<()> {
        self.take_back(&entries.restores);
        let mut recording =
            Recording { ledger: &self, run, entries, changes: Changes::default(), edited: BTreeMap::new() };
        recording.add_losses()?;
        if let Some(key) = &run.begin.key {
            let mut commits = self.commits_of(key)?;
            let by = recording.delivery(None, &Vec::from_iter(&run.begin.outputs))?;
            commits.push(CommittedKey { run: run.begin.run.clone(), by });
            recording.changes.put(format!("{KEY}{key}"), encode(&commits)?);
        }
        let mut index = None;
        for (number, node) in dag.nodes.iter().enumerate() {
            let Work::Read { source, discovery, lookup: false } = &node.work else { continue };
            let served = outputs_served(dag, number, &run.begin.outputs);
            if let Some(origin) = discovery.origin.as_ref().filter(|_| entries.is_full_run) {
                let counters = counters.vertex(&node.name);
                if counters.get("rows") + counters.get("rejected") > 0 {
                    recording.add_origin(origin, &node.name, &served)?;
                }
            }
            let Some(files) = entries.files.get(&number).filter(|files| !files.committed.is_empty()) else { continue };
            let found = identify(source.as_ref(), number, files, fingerprints, dag.feeds_added_rows(number)).await;
            let by = recording.delivery(Some(&node.name), &served)?;
            for (file, mut content, head) in found.map_err(|error| error.at(node.place()))? {
                let location = files.listing[file].location();
                let same = files.matches[file].whole(&files.listing[file]).and_then(|base| base.versions.last());
                content.unreadable = match is_bad_file(&node.name, location) {
                    true => Some(reading_digest(node)),
                    false => same.and_then(|version| version.content.unreadable.clone()),
                };
                if let Some(head) = head.filter(|_| content.unreadable.is_none()) {
                    let index = match &mut index {
                        Some(index) => index,
                        none => none.insert(self.complete_contents()?),
                    };
                    ContentIndex::put(index, scope_of(&node.name, location), head, content.id(), location);
                }
                recording.add_file(location, content, &files.matches[file], (&node.name, &served, &by))?;
            }
        }
        changes.entry(LEDGER.to_owned()).or_default().merge(recording.finish()?);
        changes.extend(index.map(|index| (CONTENTS.to_owned(), index)));
        Ok(())
    }
}

/// Each committed file's content, with its head if the index is to point to it.
async fn identify(
    source: &dyn Source,
    node: usize,
    SourceFiles { listing, matches, committed }: &SourceFiles,
    fingerprints: &mut Fingerprints,
    is_indexed: bool,
) -> Result<Vec<(usize, Content, Option<u64>)>> {
    let key = |file: usize| (node, listing[file].location().to_owned());
    let mut all = Vec::new();
    for group in Vec::from_iter(committed.iter().copied()).chunks(FILES_AT_ONCE) {
        let identify = |&file: &usize| {
            let (input, found) = (&listing[file], &matches[file]);
            let known = found.fingerprint.or(fingerprints.get(&key(file)).copied());
            async move {
                let fingerprint = match known {
                    Some(known) => known,
                    None => catch_panic(source.fingerprint(input, input.size())).await?,
                };
                let is_original = is_indexed && found.repeated() < input.size();
                let head = match (found.head, source.input_files()) {
                    (None, Some(files)) if is_original && !found.is_untouched => {
                        Some(PrefixHashes::read(files, input).await?.own)
                    }
                    (head, _) => head.filter(|_| is_original),
                };
                Result::<_>::Ok((file, Content::of(input, fingerprint).repeating(found.repeated()), head))
            }
        };
        let found = try_join_all(group.iter().map(identify)).await?;
        fingerprints.extend(found.iter().map(|(file, content, _)| (key(*file), content.fingerprint)));
        all.extend(found);
    }
    Ok(all)
}

impl Recording<'_> {
    fn add_losses(&mut self) -> Result<()> {
        for (sequence, destinations) in &self.ledger.abandoned {
            self.changes.put(format!("{ABANDONED}{sequence}"), encode(destinations)?);
        }
        if !self.entries.restores.is_empty() {
            self.changes.put(RESTORES, encode(&self.ledger.restores)?);
        }
        Ok(())
    }

    /// This run's delivery to some outputs, of a source's rows or of the key.
    fn delivery(&mut self, source: Option<&str>, members: &[&GroupMember]) -> Result<Delivery> {
        let LedgerEntries { definitions, is_full_run, noted, .. } = self.entries;
        let defined = members.iter().filter(|_| *is_full_run || source.is_none());
        let defined =
            defined.filter_map(|member| Some((member.ledger_name(), definitions.get(member.number)?.clone())));
        let noted = members.iter().filter(|member| noted.contains(&member.number));
        let route = encode(&Route {
            source: source.map(str::to_owned),
            destinations: members.iter().map(|member| member.ledger_name()).collect(),
            journal: self.ledger.journal.clone(),
            definitions: defined.collect(),
            noted: noted.map(|member| member.ledger_name()).collect(),
        })?;
        let delivery = Delivery { sequence: self.run.sequence, route: digest(&route) };
        self.changes.put(format!("{ROUTE}{}", delivery.route), route);
        Ok(delivery)
    }

    fn add_origin(&mut self, origin: &str, source: &str, served: &[&GroupMember]) -> Result<()> {
        let (by, mut deliveries) = (self.delivery(Some(source), served)?, self.ledger.deliveries_of(origin)?);
        let has_all = |by| served.iter().all(|member| self.ledger.reached(by, &member.ledger_name()));
        if !deliveries.last().is_some_and(|latest| latest.route == by.route && has_all(latest)) {
            deliveries.push(by);
            self.changes.put(format!("{ORIGIN}{origin}"), encode(&deliveries)?);
        }
        Ok(())
    }

    fn add_file(
        &mut self,
        location: &str,
        content: Content,
        found: &FileMatch,
        (source, served, by): (&str, &[&GroupMember], &Delivery),
    ) -> Result<()> {
        let (ledger, id, key) = (self.ledger, content.id(), format!("{FILE}{location}"));
        // What a file held before it became unreadable stays, so that its rows are known when it is fixed.
        let base = found
            .base
            .as_ref()
            .filter(|base| base.is_whole_rows && (content.unreadable.is_none() || base.content == id));
        let (mut same, mut extends) = (Vec::new(), None);
        if let Some(base) = base {
            if base.content == id {
                same.clone_from(&base.versions);
                extends = same.iter().find_map(|version| version.extends);
            } else {
                extends = Some(base.content);
                self.add_step(base.content, &base.versions, by)?;
            }
            let held_by = match &base.relation {
                Relation::Own => Some(key.clone()),
                Relation::Moved(from) => Some(format!("{FILE}{from}")),
                Relation::Copy(..) => None,
            };
            if let Some(held_by) = held_by {
                let has_left = |old: &CommittedFile| base.versions.iter().any(|version| version.is_same_as(old));
                self.versions(held_by)?.retain(|old| !has_left(old));
            }
        }

        let is_full_run = self.entries.is_full_run;
        let versions = self.versions(key)?;
        let is_own = |old: &CommittedFile| ledger.source_of(&old.by) == Some(source);
        // A duplicate or an unreadable file that is now loaded, or overwritten, never gave a row.
        versions.retain(|old| {
            !(is_own(old) && (old.content.repeated == old.content.size || old.content.unreadable.is_some()))
        });
        same.splice(..0, versions.extract_if(.., |old| is_own(old) && old.content.id() == id));

        let names: Vec<String> = served.iter().map(|member| member.ledger_name()).collect();
        let is_known = same.last().is_some_and(|latest| {
            is_own(latest)
                && names.iter().all(|destination| ledger.reached(&latest.by, destination))
                && (!is_full_run || latest.by.route == by.route)
        });
        // Only an append keeps the rows of earlier deliveries.
        let appends = served.iter().any(|member| member.mode == Mode::Append) || content.unreadable.is_some();
        let is_kept = |old: &CommittedFile| appends || !is_own(old) || !ledger.went_only_to(&old.by, &names);
        versions.retain(is_kept);
        if !is_known {
            same.retain(is_kept);
            same.push(CommittedFile { content: content.clone(), by: by.clone(), extends });
        }
        versions.extend(same.into_iter().map(|version| CommittedFile { content: content.clone(), ..version }));
        Ok(())
    }

    /// Keeps who got a content that a file has grown from. One with no versions is new in this run.
    fn add_step(&mut self, content: ContentId, versions: &[CommittedFile], by: &Delivery) -> Result<()> {
        let new = CommittedFile { content: Content::unplaced(content), by: by.clone(), extends: None };
        let steps = self.versions(format!("{STEP}{content}"))?;
        for version in if versions.is_empty() { std::slice::from_ref(&new) } else { versions } {
            if !steps.iter().any(|step| step.is_same_as(version)) {
                steps.push(version.clone());
            }
        }
        Ok(())
    }

    fn versions(&mut self, key: String) -> Result<&mut Vec<CommittedFile>> {
        let committed = if self.edited.contains_key(&key) { Vec::new() } else { self.ledger.list("", &key)? };
        Ok(self.edited.entry(key).or_insert(committed))
    }

    fn finish(mut self) -> Result<Changes> {
        for (key, versions) in self.edited {
            match versions.is_empty() {
                true => self.changes.delete(key),
                false => self.changes.put(key, encode(&versions)?),
            }
        }
        Ok(self.changes)
    }
}

impl CommittedFile {
    fn is_same_as(&self, other: &Self) -> bool {
        self.content.id() == other.content.id() && self.by == other.by
    }
}

/// The outputs that get a source's rows, and those that have no files of their own to be remembered by.
pub(crate) fn outputs_served<'a>(dag: &Dag, source: usize, members: &'a [GroupMember]) -> Vec<&'a GroupMember> {
    let has_files = matches!(&dag.nodes[source].work, Work::Read { discovery, .. } if discovery.lists_inputs());
    let all = dag.feeds.iter().zip(dag.fed_by(source)).zip(members);
    let fed = all.filter(|((feed, is_fed), _)| *is_fed || (has_files && !dag.has_files_upstream(feed)));
    fed.map(|(_, member)| member).collect()
}
