//! Tells which of a source's files are committed ones: as they were, moved, copied, or with rows added.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, HashSet};

use futures::future::try_join_all;

use super::content::{ContentId, FILES_AT_ONCE, FingerprintCache};
use super::content_index::{PrefixHashes, scope_of};
use super::definitions::reading_digest;
use super::ledger::{CommittedFile, FILE, Ledger};
use crate::dag::{Dag, Work};
use crate::error::catch_panic;
use crate::source::{Discovery, DuplicateFiles, InputFiles, Prefix, Source, SourceInput};
use crate::{Error, Result};

/// Trying a length reads that much of the file. More than a few arise only where the header fills the head.
const MOST_LENGTHS: usize = 8;

/// How one listed file relates to the committed ones, and to the others of its run.
#[derive(Debug, Default)]
pub(crate) struct FileMatch {
    /// The versions that were committed at its location, less any that have moved elsewhere.
    pub(crate) earlier: Vec<CommittedFile>,
    /// The longest known content that it starts with.
    pub(crate) base: Option<Base>,
    /// Of the whole file, where the listing shows it or it had to be computed.
    pub(crate) fingerprint: Option<u128>,
    /// Whether the ledger has it as it is listed.
    pub(crate) is_untouched: bool,
    /// Whether it could not be read under the source's earlier settings.
    pub(crate) is_retried: bool,
    pub(super) head: Option<u64>,
}

#[derive(Debug)]
pub(crate) struct Base {
    pub(crate) content: ContentId,
    /// The versions that held it. There are none if it is another new file's.
    pub(crate) versions: Vec<CommittedFile>,
    pub(crate) relation: Relation,
    /// Whether the rest of the file can be read without it.
    pub(crate) is_whole_rows: bool,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Relation {
    /// It was committed at this location.
    Own,
    /// With the location that it has left.
    Moved(String),
    /// With the original's location, and its place in the listing if it is new too.
    Copy(String, Option<usize>),
}

impl FileMatch {
    /// The known content that is all of the file.
    pub(crate) fn whole(&self, input: &SourceInput) -> Option<&Base> {
        self.base.as_ref().filter(|base| base.content.size == input.size())
    }

    /// The file whose rows this one repeats, unless a commit has dealt with that.
    pub(crate) fn original(&self) -> Option<&str> {
        match &self.base.as_ref()?.relation {
            Relation::Copy(original, _) => Some(original),
            Relation::Own | Relation::Moved(_) => None,
        }
    }

    /// How many leading bytes repeat another file, in this run or when it was committed.
    pub(crate) fn repeated(&self) -> u64 {
        self.base.as_ref().map_or(0, |base| match base.relation {
            Relation::Copy(..) => base.content.size,
            _ => base.versions.last().map_or(0, |version| version.content.repeated),
        })
    }
}

/// Matches the files of one source.
pub(crate) struct Matcher<'a> {
    ledger: &'a Ledger,
    dag: &'a Dag,
    name: &'a str,
    source: &'a dyn Source,
    listing: &'a Discovery,
    settings: String,
    /// Only an `append` output can get a row twice, so without one a copy is a new file.
    finds_copies: bool,
    /// Only an output that adds rows cares whether it has had them under another name.
    finds_moves: bool,
}

/// The committed contents that are still where they were, or that a file has been found to have moved from there.
type Located = HashSet<(String, ContentId)>;

impl<'a> Matcher<'a> {
    /// `None` for a node that is no source.
    pub(crate) fn new(ledger: &'a Ledger, dag: &'a Dag, node: usize) -> Option<Self> {
        let Work::Read { source, discovery: listing, .. } = &dag.nodes[node].work else { return None };
        let policy = source.input_files().map(InputFiles::duplicate_files);
        let finds_copies = policy.is_some_and(|policy| policy != DuplicateFiles::Load) && dag.feeds_append(node);
        let finds_moves = policy.is_some() && dag.feeds_added_rows(node);
        let (name, source) = (&dag.nodes[node].name, source.as_ref());
        Some(Self {
            ledger,
            dag,
            name,
            source,
            listing,
            settings: reading_digest(&dag.nodes[node]),
            finds_copies,
            finds_moves,
        })
    }

    /// What the listing and the ledger tell of each file, without opening any.
    pub(crate) fn look_up(&self) -> Result<Vec<FileMatch>> {
        let loads_copies = self.policy() == DuplicateFiles::Load;
        let look_up = |input: &SourceInput| {
            let mut earlier = self.own(self.ledger.versions(input.location())?);
            // A file that was left out as a duplicate is loaded once the job says so.
            earlier.retain(|file| !(loads_copies && file.content.repeated == file.content.size.max(1)));
            // A file that could not be read counts only while neither it nor the source has changed.
            let is_outdated = |file: &mut CommittedFile| {
                file.content
                    .unreadable
                    .as_ref()
                    .is_some_and(|then| *then != self.settings || file.content.size != input.size())
            };
            let is_retried = earlier.extract_if(.., is_outdated).count() > 0;
            let untouched = earlier.iter().find(|file| file.content.is_untouched(input)).map(|file| file.content.id());
            let mut found =
                FileMatch { earlier, is_untouched: untouched.is_some(), is_retried, ..FileMatch::default() };
            untouched.inspect(|&content| found.keep(content, true));
            found.fingerprint = untouched.map(|content| content.fingerprint);
            Ok(found)
        };
        self.listing.inputs().iter().map(look_up).collect()
    }

    /// Opens those of the `taken` files that the listing leaves in doubt. The others count as unchanged.
    pub(crate) async fn examine(
        &self,
        matches: &mut [FileMatch],
        taken: &[usize],
        cache: &mut FingerprintCache,
    ) -> Result<()> {
        let inputs = self.listing.inputs();
        let mut doubtful: Vec<usize> = taken.iter().copied().filter(|&file| !matches[file].is_untouched).collect();
        let has_size = |&file: &usize| matches[file].earlier.iter().any(|old| old.content.size == inputs[file].size());
        let same_size: Vec<usize> = doubtful.iter().copied().filter(has_size).collect();
        let prints = cache.of(self.source, &Vec::from_iter(same_size.iter().map(|&file| &inputs[file]))).await?;
        for (file, fingerprint) in same_size.into_iter().zip(prints) {
            matches[file].fingerprint = Some(fingerprint);
            matches[file].keep(ContentId { size: inputs[file].size(), fingerprint }, true);
        }
        doubtful.retain(|&file| matches[file].base.is_none() && inputs[file].size() > 0);
        for &file in &doubtful {
            matches[file].earlier.retain(|old| old.content.unreadable.is_none());
            self.find_growth(&inputs[file], &mut matches[file]).await?;
        }
        match self.source.input_files().filter(|_| self.finds_moves && !doubtful.is_empty()) {
            Some(files) => {
                self.find_elsewhere(files, matches, taken, doubtful.clone()).await?;
                let new = doubtful.into_iter().filter(|&file| matches[file].base.is_none()).map(|file| &inputs[file]);
                new.filter(|input| files.is_merged(input)).try_for_each(|input| self.check_none_merged_into(input))
            }
            None => Ok(()),
        }
    }

    /// Refuses a merged file that may hold the rows of committed ones, which would be added again.
    fn check_none_merged_into(&self, merged: &SourceInput) -> Result<()> {
        let folder = merged.location().rsplit_once('/').map_or("", |(folder, _)| folder);
        let listed: HashSet<&str> = self.listing.inputs().iter().map(SourceInput::location).collect();
        let mut gone = self.ledger.locations_under(folder).filter(|location| !listed.contains(location.as_str()));
        let Some(gone) = gone.next().filter(|_| self.policy() != DuplicateFiles::Load) else { return Ok(()) };
        Err(Error::refused(format!("{} was merged by a compaction, and may repeat the rows of committed files such as {gone}", merged.location()))
.with_help("empty this job's outputs, and run it with `--reset-state`; to follow a folder that is compacted, make it a `delta` table"))
    }

    async fn find_growth(&self, input: &SourceInput, found: &mut FileMatch) -> Result<()> {
        let mut shorter: Vec<ContentId> = found.earlier.iter().map(|file| file.content.id()).collect();
        shorter.retain(|content| (1..input.size()).contains(&content.size));
        shorter.sort_by_key(|&content| Reverse(content));
        let mut prints = BTreeMap::new();
        for content in shorter {
            if self.fingerprint(input, content.size, &mut prints).await? == content.fingerprint {
                match self.prefix(input, content.size).await? {
                    Prefix::NoRows if found.earlier.last().is_some_and(|latest| latest.content.id() == content) => {
                        found.earlier.clear();
                    }
                    Prefix::NoRows => {}
                    prefix => found.keep(content, prefix == Prefix::WholeRows),
                }
                break;
            }
        }
        Ok(())
    }

    async fn find_elsewhere(
        &self,
        files: &dyn InputFiles,
        matches: &mut [FileMatch],
        taken: &[usize],
        mut doubtful: Vec<usize>,
    ) -> Result<()> {
        let inputs = self.listing.inputs();
        let mut located = self.still_in_place(matches, taken);
        // A file can start only with one that is no longer, and of two alike the one with a past is the original.
        doubtful
            .sort_by_key(|&file| (inputs[file].size(), matches[file].earlier.is_empty(), name_length(inputs, file)));
        let mut seen = HashMap::<(u64, u64), Vec<usize>>::new();
        for group in doubtful.chunks(FILES_AT_ONCE) {
            let heads = try_join_all(group.iter().map(|&file| PrefixHashes::read(files, &inputs[file]))).await?;
            for (&file, heads) in group.iter().zip(heads) {
                let scope = scope_of(self.name, inputs[file].location());
                let committed = self.ledger.contents_like(scope, &heads, inputs[file].size())?;
                let new: Vec<usize> =
                    heads.all().filter_map(|head| seen.get(&(scope, head))).flatten().copied().collect();
                self.find_original(file, (committed, new), matches, &mut located).await?;
                matches[file].head = Some(heads.own);
                if self.finds_copies && matches[file].whole(&inputs[file]).is_none() {
                    seen.entry((scope, heads.own)).or_default().push(file);
                }
            }
        }

        // What has moved away leaves its name free for a new file.
        let bases = matches.iter().filter_map(|found| found.base.as_ref());
        let moved = bases.filter_map(|base| match &base.relation {
            Relation::Moved(from) => Some(from.clone()),
            _ => None,
        });
        let vacated: HashSet<String> = moved.collect();
        for &file in doubtful.iter().filter(|&&file| vacated.contains(inputs[file].location())) {
            matches[file].earlier.clear();
        }
        Ok(())
    }

    /// Gives the file a longer base than it has, from among committed contents and the run's other new files.
    async fn find_original(
        &self,
        file: usize,
        (committed, new): (Vec<(ContentId, String)>, Vec<usize>),
        matches: &mut [FileMatch],
        located: &mut Located,
    ) -> Result<()> {
        let (inputs, mut prints) = (self.listing.inputs(), BTreeMap::new());
        let input = &inputs[file];
        prints.extend(matches[file].fingerprint.map(|fingerprint| (input.size(), fingerprint)));
        let known = matches[file].base.as_ref().map_or(0, |base| base.content.size);
        let sizes = committed.iter().map(|(content, _)| content.size).chain(new.iter().map(|&new| inputs[new].size()));
        let mut sizes: Vec<u64> = sizes.filter(|&size| size > known).collect();
        sizes.sort_by_key(|&size| Reverse(size));
        sizes.dedup();

        for size in sizes.into_iter().take(MOST_LENGTHS) {
            let content = ContentId { size, fingerprint: self.fingerprint(input, size, &mut prints).await? };
            let mut base = None;
            for (_, location) in committed.iter().filter(|(other, at)| *other == content && at != input.location()) {
                base = base.or(self.committed_base(input, content, location, located)?);
            }
            for &other in new.iter().filter(|&&other| inputs[other].size() == size) {
                if base.is_none() && self.whole_fingerprint(other, matches).await? == content.fingerprint {
                    let relation = Relation::Copy(inputs[other].location().to_owned(), Some(other));
                    base = Some(Base { content, versions: Vec::new(), relation, is_whole_rows: true });
                }
            }
            let Some(base) = base else { continue };
            if self.prefix(input, size).await? == Prefix::WholeRows {
                if let Relation::Moved(from) = &base.relation {
                    located.insert((from.clone(), content));
                }
                matches[file].base = Some(base);
                break;
            }
        }
        matches[file].fingerprint = prints.get(&input.size()).copied();
        Ok(())
    }

    /// How a file that starts with a committed content relates to the file that held it.
    fn committed_base(
        &self,
        input: &SourceInput,
        content: ContentId,
        location: &str,
        located: &Located,
    ) -> Result<Option<Base>> {
        let mut versions = self.own(self.ledger.list(FILE, location)?);
        versions.retain(|version| version.content.id() == content && version.content.unreadable.is_none());
        let is_same_file = |version: &CommittedFile| {
            let is_same = self.source.input_files().and_then(|files| files.is_same_file(&version.content.stamp, input));
            is_same.unwrap_or(self.policy() != DuplicateFiles::Load)
        };
        let relation = if !located.contains(&(location.to_owned(), content)) && versions.iter().any(is_same_file) {
            Relation::Moved(location.to_owned())
        } else if self.finds_copies {
            Relation::Copy(location.to_owned(), None)
        } else {
            return Ok(None);
        };
        if versions.is_empty() {
            versions = self.own(self.ledger.steps(content)?);
        }
        Ok((!versions.is_empty()).then_some(Base { content, versions, relation, is_whole_rows: true }))
    }

    fn still_in_place(&self, matches: &[FileMatch], taken: &[usize]) -> Located {
        let mut located = Located::new();
        for (file, (input, found)) in self.listing.inputs().iter().zip(matches).enumerate() {
            let contents: Vec<ContentId> = match &found.base {
                Some(base) => vec![base.content],
                None if taken.binary_search(&file).is_ok() => continue,
                None => found.earlier.iter().map(|version| version.content.id()).collect(),
            };
            let former = self.ledger.former_locations(input.location()).map(|(_, location)| location);
            for location in former.chain([input.location().to_owned()]) {
                located.extend(contents.iter().map(|&content| (location.clone(), content)));
            }
        }
        located
    }

    /// What another source made of a file is no concern of this one, unless this is that source renamed.
    fn own(&self, mut versions: Vec<CommittedFile>) -> Vec<CommittedFile> {
        versions.retain(|file| {
            let reader = self.ledger.source_of(&file.by);
            reader == Some(self.name) || self.dag.nodes.iter().all(|node| Some(node.name.as_str()) != reader)
        });
        versions
    }

    fn policy(&self) -> DuplicateFiles {
        self.source.input_files().map_or(DuplicateFiles::Load, InputFiles::duplicate_files)
    }

    async fn prefix(&self, input: &SourceInput, length: u64) -> Result<Prefix> {
        match self.source.input_files() {
            Some(files) => catch_panic(files.prefix(self.listing, input, length)).await,
            None => Ok(Prefix::Partial),
        }
    }

    async fn fingerprint(&self, input: &SourceInput, length: u64, known: &mut BTreeMap<u64, u128>) -> Result<u128> {
        if let Some(&fingerprint) = known.get(&length) {
            return Ok(fingerprint);
        }
        let fingerprint = catch_panic(self.source.fingerprint(input, length)).await?;
        known.insert(length, fingerprint);
        Ok(fingerprint)
    }

    async fn whole_fingerprint(&self, file: usize, matches: &mut [FileMatch]) -> Result<u128> {
        let input = &self.listing.inputs()[file];
        let mut known = matches[file].fingerprint.map(|fingerprint| (input.size(), fingerprint)).into_iter().collect();
        Ok(*matches[file].fingerprint.insert(self.fingerprint(input, input.size(), &mut known).await?))
    }
}

impl FileMatch {
    /// Takes a content for the base, if it was committed at the file's own location.
    fn keep(&mut self, content: ContentId, is_whole_rows: bool) {
        let versions: Vec<_> = self.earlier.iter().filter(|file| file.content.id() == content).cloned().collect();
        if !versions.is_empty() {
            self.base = Some(Base { content, versions, relation: Relation::Own, is_whole_rows });
        }
    }
}

/// A copy's name is usually the original's with something added.
fn name_length(inputs: &[SourceInput], file: usize) -> usize {
    inputs[file].location().len()
}
