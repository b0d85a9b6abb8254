//! Which partitions a change touches, which files feed those, and what the graph is afterwards.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use super::file_changes::{FileChanges, keeps_removed_files};
use crate::dag::{Dag, Work};
use crate::output::PartitionKey;
use crate::runtime::OutputTrace;
use crate::state::{Graph, OutputId};
use crate::{Error, Place, Result};

/// By the source's node, places in its listing.
pub(super) type Files = BTreeMap<usize, BTreeSet<usize>>;

/// The work on one output that replaces partitions.
pub(super) struct Rebuild {
    pub(super) output: usize,
    pub(super) id: OutputId,
    /// The nodes of the sources whose files feed it.
    pub(super) sources: Vec<usize>,
    /// `None` stands for all partitions.
    pub(super) partitions: Option<BTreeSet<PartitionKey>>,
}

/// The sources' listings, and what is new in them.
#[derive(Clone, Copy)]
pub(super) struct Listings<'a> {
    pub(super) dag: &'a Dag,
    pub(super) file_changes: &'a BTreeMap<usize, FileChanges>,
}

impl<'a> Listings<'a> {
    fn location(self, source: usize, file: usize) -> &'a str {
        self.dag.nodes[source].listing()[file].location()
    }

    fn name(self, source: usize) -> &'a str {
        &self.dag.nodes[source].name
    }
}

impl Rebuild {
    /// Takes in the partitions that changed and removed files used to feed.
    pub(super) fn add_former_partitions(&mut self, listings: Listings<'_>, graph: &Graph) -> Result<()> {
        let Some(partitions) = &mut self.partitions else { return Ok(()) };
        for &source in &self.sources {
            let FileChanges { changed, removed, .. } = &listings.file_changes[&source];
            let changed = changed.iter().map(|&file| listings.location(source, file));
            for location in changed.chain(removed.iter().map(String::as_str)) {
                partitions.extend(graph.feeds(&self.id, listings.name(source), location)?);
            }
        }
        Ok(())
    }

    /// The files that must be read to learn which partitions they feed now.
    pub(super) fn unknown_files(&self, listings: Listings<'_>) -> Option<Files> {
        let changed = |&source: &usize| (source, listings.file_changes[&source].changed.iter().copied().collect());
        let files: Files = self.sources.iter().map(changed).collect();
        (self.partitions.is_some() && files.values().any(|files| !files.is_empty())).then_some(files)
    }

    /// Takes in the partitions that those files turned out to feed.
    pub(super) fn add_found_partitions(&mut self, trace: &OutputTrace, listings: Listings<'_>) {
        if !self.is_traced(trace, listings) {
            self.partitions = None;
        }
        if let Some(partitions) = &mut self.partitions {
            partitions.extend(trace.by_input.values().flatten().cloned());
        }
    }

    /// Whether every row showed one of the sources' files.
    pub(super) fn is_traced(&self, trace: &OutputTrace, listings: Listings<'_>) -> bool {
        let mut strangers: HashSet<&str> = trace.by_input.keys().map(String::as_str).collect();
        for input in self.sources.iter().flat_map(|&source| listings.dag.nodes[source].listing()) {
            strangers.remove(input.location());
        }
        !trace.has_untraced_rows && strangers.is_empty()
    }

    /// Refuses to rebuild a partition without the rows of a file that was removed, and whose rows are to be kept.
    pub(super) fn check_files_present(&self, listings: Listings<'_>, graph: &Graph) -> Result<()> {
        let is_untraced = graph.output(&self.id)?.is_some_and(|record| record.is_untraced);
        let is_rebuilt =
            |key: &PartitionKey| self.partitions.as_ref().is_none_or(|partitions| partitions.contains(key));
        for &source in &self.sources {
            for location in &listings.file_changes[&source].kept {
                if is_untraced || graph.feeds(&self.id, listings.name(source), location)?.iter().any(is_rebuilt) {
                    return Err(Error::refused(format!("a partition has to be rebuilt, and has rows of {location}, which was removed"))
                        .with_help("put that file back for this run, or set `removed_files = \"remove\"` to drop the rows of all removed files")
                        .at(Place::Output(listings.dag.feeds[self.output].output.clone())));
                }
            }
        }
        Ok(())
    }

    /// Every file that feeds the partitions.
    pub(super) fn files(&self, listings: Listings<'_>, graph: &Graph) -> Result<Files> {
        let mut files = Files::new();
        for &source in &self.sources {
            let (file_changes, needed) = (&listings.file_changes[&source], files.entry(source).or_default());
            needed.extend(&file_changes.changed);
            for &file in &file_changes.present {
                let is_needed = match &self.partitions {
                    None => true,
                    Some(partitions) => {
                        let feeds = graph.feeds(&self.id, listings.name(source), listings.location(source, file))?;
                        feeds.iter().any(|key| partitions.contains(key))
                    }
                };
                needed.extend(is_needed.then_some(file));
            }
        }
        Ok(files)
    }

    /// Refuses rows that fall in other partitions than when their file was last read, since they would be lost.
    pub(super) fn check_rows_stayed(&self, trace: &OutputTrace, listings: Listings<'_>, graph: &Graph) -> Result<()> {
        let Some(rebuilt) = &self.partitions else { return Ok(()) };
        let ambiguous = self.changed_for_some_sources_only(listings);
        for &source in &self.sources {
            let file_changes = &listings.file_changes[&source];
            for &file in &file_changes.present {
                let location = listings.location(source, file);
                let Some(now) = trace.by_input.get(location).filter(|_| !ambiguous.contains(location)) else {
                    continue;
                };
                let has_stayed = if file_changes.changed.binary_search(&file).is_ok() {
                    now.is_subset(rebuilt)
                } else {
                    let then = BTreeSet::from_iter(graph.feeds(&self.id, listings.name(source), location)?);
                    now.is_subset(&then) && then.difference(now).all(|key| !rebuilt.contains(key))
                };
                if !has_stayed {
                    return Err(Error::refused(format!("the same rows of {location} no longer fall in the same partitions"))
                        .with_help("partition and filter by values that depend on neither the time nor chance, or use `--force` to rebuild them all")
                        .with_setting("partition_by"));
                }
            }
        }
        Ok(())
    }

    /// A trace does not say through which source a file's rows came.
    fn changed_for_some_sources_only<'a>(&self, listings: Listings<'a>) -> HashSet<&'a str> {
        let (mut changed, mut unchanged) = (HashSet::new(), Vec::new());
        for &source in &self.sources {
            let file_changes = &listings.file_changes[&source];
            changed.extend(file_changes.removed.iter().map(String::as_str));
            changed.extend(file_changes.changed.iter().map(|&file| listings.location(source, file)));
            let same = file_changes.present.iter().filter(|file| file_changes.changed.binary_search(file).is_err());
            unchanged.extend(same.map(|&file| listings.location(source, file)));
        }
        unchanged.into_iter().filter(|location| changed.contains(location)).collect()
    }

    /// Records what the rebuilding found, and gives the partitions that it left empty. A partition to which the job
    /// never wrote is not its own to remove.
    pub(super) fn conclude(
        &self,
        trace: &OutputTrace,
        listings: Listings<'_>,
        graph: &mut Graph,
    ) -> Result<BTreeSet<PartitionKey>> {
        let mut emptied: BTreeSet<PartitionKey> = match &self.partitions {
            Some(partitions) => partitions.iter().filter(|key| graph.has_partition(&self.id, key)).cloned().collect(),
            None => {
                graph.forget_feeds(&self.id);
                graph.partitions(&self.id)?
            }
        };
        emptied.retain(|key| !trace.written.contains(key));
        emptied.iter().for_each(|key| graph.set_partition(&self.id, key, false));
        trace.written.iter().for_each(|key| graph.set_partition(&self.id, key, true));
        // After a reset, nothing tells the partitions of removed files from others.
        let keeps = |&source: &usize| matches!(&listings.dag.nodes[source].work, Work::Read { source, .. } if keeps_removed_files(source.as_ref()));
        let may_be_kept = graph.output(&self.id)?.is_none() && self.sources.iter().any(keeps);
        if may_be_kept || !graph.is_partitioned_as(&self.id, &listings.dag.feeds[self.output])? {
            emptied.clear();
        }
        graph.set_emptied(&self.id, &emptied);

        for &source in &self.sources {
            let (file_changes, name) = (&listings.file_changes[&source], listings.name(source));
            for &file in if self.partitions.is_some() { &file_changes.changed } else { &file_changes.present } {
                let location = listings.location(source, file);
                graph.set_feeds(&self.id, name, location, trace.by_input.get(location));
            }
            file_changes.removed.iter().for_each(|location| graph.set_feeds(&self.id, name, location, None));
        }
        Ok(emptied)
    }
}
