//! Compares a source's files with the committed ones, opening only those whose listing leaves a doubt.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;

use crate::dag::{Dag, Work};
use crate::error::catch_panic;
use crate::output::{GroupMember, Mode};
use crate::source::{RemovedFiles, Source, SourceInput};
use crate::state::{Content, FileMatch, FingerprintCache, Graph, Ledger, Matcher, Part, Relation};
use crate::{Error, Result};

/// What to read of some of a source's files, by their places in its listing.
pub(crate) type Parts = BTreeMap<usize, Part>;

/// One source's files, by their places in its listing. Each list is in source order.
#[derive(Debug, Default)]
pub(super) struct FileChanges {
    /// For each listed file.
    pub(super) matches: Arc<[FileMatch]>,
    /// All but those that are left for a later run.
    pub(super) present: Vec<usize>,
    /// What the outputs that add rows have yet to get.
    pub(super) new: Parts,
    /// Those of the new ones that were committed with other content.
    pub(super) rewritten: Vec<usize>,
    /// By output, the files that were committed only to others, and what it needs of each.
    pub(super) lacking: BTreeMap<usize, Parts>,
    /// Those that differ from what the partitions were built from.
    pub(super) changed: Vec<usize>,
    /// What partitions are built from of the files that repeat others.
    pub(super) repeats: Parts,
    /// The locations that partitions were built from, and that are gone.
    pub(super) removed: Vec<String>,
    /// Those of a source that keeps the partitions of its removed files, which are then not among `removed`.
    pub(super) kept: Vec<String>,
    /// Those that are still being written.
    pub(super) unfinished: Vec<usize>,
    /// Whether partitions were built from one of those, and so cannot be rebuilt yet.
    pub(super) is_blocked: bool,
    pub(super) backlog: u64,
}

impl FileChanges {
    /// The files that are new or have changed.
    pub(super) fn arrived(&self) -> BTreeSet<usize> {
        self.new.keys().chain(&self.changed).copied().collect()
    }

    /// Whether a file is known only by its content, so that each look opens it until a commit records its name.
    pub(super) fn has_renames(&self) -> bool {
        self.matches.iter().filter_map(|found| found.base.as_ref()).any(|base| base.relation != Relation::Own)
    }
}

pub(super) struct Committed<'a> {
    pub(super) dag: &'a Dag,
    pub(super) members: &'a [GroupMember],
    pub(super) ledger: &'a Ledger,
    pub(super) graph: &'a Graph,
}

impl Committed<'_> {
    /// `limit` bounds the bytes of the files that no run has seen.
    pub(super) async fn compare(
        &self,
        index: usize,
        limit: Option<u64>,
        cache: &mut FingerprintCache,
    ) -> Result<FileChanges> {
        let node = &self.dag.nodes[index];
        let (Work::Read { source, .. }, Some(matcher)) = (&node.work, Matcher::new(self.ledger, self.dag, index))
        else {
            return Ok(FileChanges::default());
        };
        let fed = self.dag.feeds.iter().zip(self.members).filter(|(feed, _)| self.dag.upstream_of(feed)[index]);
        let (rebuilt, adding): (Vec<_>, Vec<_>) =
            fed.map(|(_, member)| member).partition(|member| member.mode == Mode::ReplacePartitions);
        let adding: Vec<_> = adding.into_iter().map(|member| (member.number, member.ledger_name())).collect();
        let (source, inputs, has_graph) = (source.as_ref(), node.listing(), !rebuilt.is_empty());

        let mut matches = matcher.look_up()?;
        let built =
            |input: &SourceInput| if has_graph { self.graph.input(&node.name, input.location()) } else { Ok(None) };
        let built = inputs.iter().map(built).collect::<Result<Vec<_>>>()?;
        let mut file_changes = FileChanges::default();
        let examining = async {
            file_changes.unfinished = being_written(source, inputs, &matches).await?;
            take_files(&mut file_changes, (inputs, &matches, &built), limit);
            matcher.examine(&mut matches, &file_changes.present, cache).await
        };
        examining.await.map_err(|error| error.at(node.place()))?;
        file_changes.is_blocked = file_changes.unfinished.iter().any(|&file| built[file].is_some());
        file_changes.repeats = self.ledger.repeats_among(source, (inputs, &matches), &file_changes.present)?;

        for file in file_changes.present.clone() {
            let (input, found) = (&inputs[file], &matches[file]);
            let start = file_changes.repeats.get(&file).map_or(0, |part| part.start);
            let is_same = |built: &Content| {
                (built.size, Some(built.fingerprint), built.repeated) == (input.size(), found.fingerprint, start)
            };
            if has_graph && (found.is_retried || !built[file].as_ref().is_some_and(is_same)) {
                file_changes.changed.push(file);
            }
            if !adding.is_empty() {
                self.find_additions(&mut file_changes, source, (file, input, found), &adding)?;
            }
        }

        let locations = if has_graph { self.graph.inputs(&node.name) } else { Vec::new() };
        if locations.len() > built.iter().flatten().count() {
            let listed: HashSet<&[u8]> = inputs.iter().map(|input| input.location().as_bytes()).collect();
            let gone = locations.iter().filter(|location| !listed.contains(&location[..]));
            file_changes.removed = gone.map(|location| String::from_utf8_lossy(location).into_owned()).collect();
        }
        if keeps_removed_files(source) && !file_changes.removed.is_empty() {
            // A file that is listed under another name has moved, and its rows would otherwise be there twice.
            let changed = Vec::from_iter(file_changes.changed.iter().map(|&file| &inputs[file]));
            let listed: HashSet<u128> =
                cache.of(source, &changed).await.map_err(|error| error.at(node.place()))?.into_iter().collect();
            for location in std::mem::take(&mut file_changes.removed) {
                match self.graph.input(&node.name, &location)? {
                    Some(content) if listed.contains(&content.fingerprint) => file_changes.removed.push(location),
                    _ => file_changes.kept.push(location),
                }
            }
        }
        Ok(FileChanges { matches: matches.into(), ..file_changes })
    }

    /// What the outputs that add rows need of one file.
    fn find_additions(
        &self,
        file_changes: &mut FileChanges,
        source: &dyn Source,
        (file, input, found): (usize, &SourceInput, &FileMatch),
        adding: &[(usize, String)],
    ) -> Result<()> {
        let base = found.base.as_ref().filter(|base| base.is_whole_rows);
        let start = base.map_or(0, |base| base.content.size);
        let new = found.original().map_or(Part { start, original: None }, |of| Part::of_copy(start, of, source));
        if found.whole(input).is_none() || new.original.is_some() {
            file_changes.new.insert(file, new.clone());
        }
        if base.is_none() || found.original().is_some() {
            let gave_rows =
                adding.iter().any(|(_, to)| found.earlier.iter().any(|old| self.ledger.reached(&old.by, to)));
            if gave_rows && found.earlier.last().is_some_and(|latest| latest.content.size > latest.content.repeated) {
                file_changes.rewritten.push(file);
            }
        }
        let Some(versions) = base.map(|base| &base.versions).filter(|versions| !versions.is_empty()) else {
            return Ok(());
        };
        for (output, name) in adding {
            if !versions.iter().any(|version| self.ledger.reached(&version.by, name)) {
                let repeated = file_changes.repeats.get(&file).map_or(0, |part| part.start);
                let start = self.ledger.bytes_reached(versions, name)?.max(repeated);
                let original = new.original.clone().filter(|_| start == new.start);
                file_changes.lacking.entry(*output).or_default().insert(file, Part { start, original });
            }
        }
        Ok(())
    }
}

pub(super) fn keeps_removed_files(source: &dyn Source) -> bool {
    source.input_files().is_some_and(|files| files.removed_files() == RemovedFiles::Keep)
}

async fn being_written(source: &dyn Source, inputs: &[SourceInput], matches: &[FileMatch]) -> Result<Vec<usize>> {
    let doubtful: Vec<usize> = (0..inputs.len()).filter(|&file| !matches[file].is_untouched).collect();
    let Some(files) = source.input_files().filter(|_| !doubtful.is_empty()) else { return Ok(Vec::new()) };
    let answers = catch_panic(files.being_written(&Vec::from_iter(doubtful.iter().map(|&file| &inputs[file])))).await?;
    Ok(doubtful.into_iter().zip(answers).filter(|(_, is_unfinished)| *is_unfinished).map(|(file, _)| file).collect())
}

/// Picks the files of this run, and counts those that are left for a later epoch.
fn take_files(
    file_changes: &mut FileChanges,
    (inputs, matches, built): (&[SourceInput], &[FileMatch], &[Option<Content>]),
    limit: Option<u64>,
) {
    let (mut room, mut has_taken_any) = (limit.unwrap_or(u64::MAX), false);
    for (file, input) in
        inputs.iter().enumerate().filter(|(file, _)| file_changes.unfinished.binary_search(file).is_err())
    {
        if limit.is_some() && matches[file].earlier.is_empty() && built[file].is_none() {
            // A file with no bytes may only just have been created.
            if input.size() == 0 {
                continue;
            }
            if file_changes.backlog > 0 || (has_taken_any && input.size() > room) {
                file_changes.backlog += 1;
                continue;
            }
            (room, has_taken_any) = (room.saturating_sub(input.size()), true);
        }
        file_changes.present.push(file);
    }
}

pub(super) fn rewritten_input(input: &SourceInput, count: usize) -> Error {
    let others = if count > 1 { format!(", like {} more of the input files", count - 1) } else { String::new() };
    Error::refused(format!(
        "{} has changed since it was committed{others}, and only `replace_partitions` can take its earlier rows back",
        input.location()
    ))
    .with_help("put the committed content back and give new rows a new file, or use `--force` to load all of it again")
}
