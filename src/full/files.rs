//! The files of a full run, and which of them an appending output has had.

use std::collections::BTreeMap;

use crate::dag::{Dag, Work};
use crate::output::Mode;
use crate::source::{Source, SourceInput};
use crate::state::{FileMatch, FingerprintCache, Ledger, Matcher, Part, Relation, SourceFiles};
use crate::{Error, Result};

/// By source and by place in its listing.
pub(crate) type Parts = BTreeMap<usize, BTreeMap<usize, Part>>;

/// By node, the matches of each source that lists files and is no lookup.
pub(super) struct ListedFiles(BTreeMap<usize, Vec<FileMatch>>);

impl ListedFiles {
    pub(super) async fn examine(dag: &Dag, ledger: &Ledger) -> Result<Self> {
        // A job that appends nothing runs whatever is committed, so it need not open a file to know.
        let appends = dag.feeds.iter().any(|feed| feed.mode == Mode::Append);
        let mut all = BTreeMap::new();
        for (index, node) in dag.nodes.iter().enumerate() {
            let is_listed =
                matches!(&node.work, Work::Read { discovery, lookup: false, .. } if discovery.lists_inputs());
            let Some(matcher) = Matcher::new(ledger, dag, index).filter(|_| is_listed) else { continue };
            let mut matches = matcher.look_up()?;
            let taken = Vec::from_iter((0..matches.len()).filter(|_| appends));
            let examined = matcher.examine(&mut matches, &taken, &mut FingerprintCache::default()).await;
            examined.map_err(|error| error.at(node.place()))?;
            all.insert(index, matches);
        }
        Ok(Self(all))
    }

    /// Each file of these sources, with its source's node.
    pub(super) fn iter<'a>(&'a self, dag: &'a Dag) -> impl Iterator<Item = (usize, &'a SourceInput, &'a FileMatch)> {
        self.0.iter().flat_map(|(&node, matches)| {
            dag.nodes[node].listing().iter().zip(matches).map(move |(input, found)| (node, input, found))
        })
    }

    /// Each file whose fingerprint is known, with its node and its place in the listing.
    pub(super) fn fingerprints<'a>(
        &'a self,
        dag: &'a Dag,
    ) -> impl Iterator<Item = (usize, usize, &'a SourceInput, u128)> {
        self.0.iter().flat_map(|(&node, matches)| {
            let files = dag.nodes[node].listing().iter().zip(matches).enumerate();
            files.filter_map(move |(file, (input, found))| Some((node, file, input, found.fingerprint?)))
        })
    }

    /// Whether any source may give a row that no commit has had.
    pub(super) fn has_new_rows(&self, dag: &Dag) -> bool {
        let is_unlisted = |(index, node): (usize, &crate::dag::Node)| {
            matches!(node.work, Work::Read { lookup: false, .. }) && !self.0.contains_key(&index)
        };
        dag.nodes.iter().enumerate().any(is_unlisted)
            || self.iter(dag).any(|(_, input, found)| found.whole(input).is_none())
    }

    /// Whether an appending output has had any of the files. Reading an empty one again doubles nothing.
    pub(super) fn repeats_an_append(&self, dag: &Dag) -> bool {
        let appended: Vec<usize> = self.0.keys().copied().filter(|&node| dag.feeds_append(node)).collect();
        self.iter(dag).any(|(node, input, found)| appended.contains(&node) && input.size() > 0 && found.base.is_some())
    }

    /// What to read of the copies, so that the files give each of their rows once.
    pub(super) fn repeats(&self, dag: &Dag, ledger: &Ledger) -> Result<Parts> {
        let of_source = |(&node, matches): (&usize, &Vec<FileMatch>)| {
            let Some(source) = source_of(dag, node) else { return Ok((node, BTreeMap::new())) };
            let (listed, all) = ((dag.nodes[node].listing(), &matches[..]), Vec::from_iter(0..matches.len()));
            Ok((node, ledger.repeats_among(source, listed, &all)?))
        };
        self.0.iter().map(of_source).collect()
    }

    /// What to read of the copies, so that they give only rows that no output has had. It refuses committed files,
    /// since a full run gives every output all its input.
    pub(super) fn new_parts(&self, dag: &Dag, ledger: &Ledger) -> Result<Parts> {
        let mut parts = self.repeats(dag, ledger)?;
        for (&node, matches) in self.0.iter().filter(|(node, _)| dag.feeds_append(**node)) {
            let fed = || dag.feeds.iter().filter(|feed| dag.upstream_of(feed)[node]);
            let only_adds = fed().all(|feed| matches!(feed.mode, Mode::Append | Mode::Upsert));
            let appends_rows = fed().any(|feed| feed.mode == Mode::Append && !dag.takes_only_rejects(feed));
            let mut committed = Vec::new();
            for (file, (input, found)) in dag.nodes[node].listing().iter().zip(matches).enumerate() {
                let Some(base) = found.base.as_ref().filter(|_| input.size() > 0) else { continue };
                match (&base.relation, source_of(dag, node)) {
                    (Relation::Copy(_, Some(_)), _) => {}
                    (Relation::Copy(original, None), Some(source)) if only_adds => {
                        parts.entry(node).or_default().insert(file, Part::of_copy(base.content.size, original, source));
                    }
                    // An export that repeats the last one is what a replaced output expects.
                    (Relation::Copy(_, None), _) if !appends_rows => {}
                    _ => committed.push((input, found)),
                }
            }
            if let Some((input, found)) = committed.first() {
                return Err(partly_committed(input, found, committed.len()).at(dag.nodes[node].place()));
            }
        }
        Ok(parts)
    }

    /// Reads nothing but the rejected row of each new duplicate.
    pub(super) fn duplicates_only(&self, dag: &Dag) -> Parts {
        let of_source = |(&node, matches): (&usize, &Vec<FileMatch>)| {
            let files = dag.nodes[node].listing().iter().zip(matches);
            let parts = files.map(|(input, found)| match found.original().zip(source_of(dag, node)) {
                Some((original, source)) => Part::of_copy(input.size(), original, source),
                None => Part { start: input.size(), original: None },
            });
            (node, parts.enumerate().collect())
        };
        self.0.iter().map(of_source).collect()
    }

    pub(super) fn into_entries(self, dag: &Dag) -> BTreeMap<usize, SourceFiles> {
        let entry = |(node, matches): (usize, Vec<FileMatch>)| {
            let (listing, committed) = (dag.nodes[node].shared_listing(), (0..matches.len()).collect());
            (node, SourceFiles { listing, matches: matches.into(), committed })
        };
        self.0.into_iter().map(entry).collect()
    }
}

fn source_of(dag: &Dag, node: usize) -> Option<&dyn Source> {
    match &dag.nodes[node].work {
        Work::Read { source, .. } => Some(source.as_ref()),
        Work::Process(_) => None,
    }
}

fn partly_committed(input: &SourceInput, found: &FileMatch, count: usize) -> Error {
    let state = match (found.base.as_ref().map(|base| &base.relation), found.whole(input)) {
        (Some(Relation::Copy(original, _)), _) => format!("repeats the rows of {original}, which is committed"),
        (Some(Relation::Moved(from)), Some(_)) => format!("is already committed, as {from}"),
        (_, Some(_)) => "is already committed".to_owned(),
        (_, None) => "has only grown since it was committed".to_owned(),
    };
    let others = if count > 1 { format!(", like {} more of the input files", count - 1) } else { String::new() };
    Error::refused(format!("{} {state}{others}, so appending all the input would double rows", input.location()))
        .with_help(
            "move committed files away; or set `incremental = true` to read only what is new, mark reference data with \
             `lookup = true`, or use `--force` to append everything again",
        )
}
