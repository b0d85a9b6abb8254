//! Compares a source's files with the committed ones, opening only those whose listing leaves a doubt.

use std::collections::{BTreeMap, HashMap, HashSet};

use futures::{StreamExt, TryStreamExt, stream};

use super::graph::Graph;
use crate::dag::{Dag, Work};
use crate::error::catch_panic;
use crate::output::{GroupMember, Mode};
use crate::source::{Source, SourceInput};
use crate::state::{CommittedFile, Content, Ledger};
use crate::{Error, Result};

const FINGERPRINTS_AT_ONCE: usize = 8;

/// Fingerprints that no commit has recorded, so that a touched file is not read again at every look.
#[derive(Default)]
pub(super) struct Prints(HashMap<String, Content>);

impl Prints {
    pub(super) async fn of(&mut self, source: &dyn Source, inputs: &[&SourceInput]) -> Result<Vec<u128>> {
        let known = |input: &SourceInput| self.0.get(input.location()).filter(|content| content.is_untouched(input));
        let prints = stream::iter(0..inputs.len()).map(|index| {
            let (input, known) = (inputs[index], known(inputs[index]).map(|content| content.fingerprint));
            async move {
                match known {
                    Some(known) => Ok(known),
                    None => catch_panic(source.fingerprint(input, input.size())).await,
                }
            }
        });
        let prints: Vec<u128> = prints.buffered(FINGERPRINTS_AT_ONCE).try_collect().await?;
        let contents = inputs.iter().zip(&prints);
        self.0.extend(contents.map(|(input, print)| (input.location().to_owned(), Content::of(input, *print))));
        Ok(prints)
    }
}

/// One source's files, by their places in its listing. Each list is in source order.
#[derive(Debug, Default)]
pub(super) struct News {
    /// All but those that are left for a later epoch.
    pub(super) present: Vec<usize>,
    /// Those that the outputs that add rows have yet to get.
    pub(super) new: Vec<usize>,
    /// Those of the new ones that were committed with other content.
    pub(super) rewritten: Vec<usize>,
    /// By output, those that were committed only to others.
    pub(super) lacking: BTreeMap<usize, Vec<usize>>,
    /// Those that differ from what the partitions were built from.
    pub(super) changed: Vec<usize>,
    /// The locations that partitions were built from, and that are gone.
    pub(super) removed: Vec<String>,
    /// Those that had to be opened, with their fingerprints.
    pub(super) touched: Vec<(usize, u128)>,
    pub(super) backlog: u64,
    /// Whether the source feeds an output that replaces partitions.
    pub(super) has_graph: bool,
}

pub(super) struct Committed<'a> {
    pub(super) dag: &'a Dag,
    pub(super) members: &'a [GroupMember],
    pub(super) ledger: &'a Ledger,
    pub(super) graph: &'a Graph,
}

/// What the state has on one file.
struct Past {
    versions: Vec<CommittedFile>,
    built: Option<Content>,
}

impl Past {
    fn contents(&self) -> impl Iterator<Item = &Content> {
        self.versions.iter().map(|file| &file.content).chain(&self.built)
    }
}

impl Committed<'_> {
    /// `limit` bounds the bytes of the files that no run has seen.
    pub(super) async fn compare(&self, index: usize, limit: Option<u64>, prints: &mut Prints) -> Result<News> {
        let node = &self.dag.nodes[index];
        let Work::Read { source, discovery, .. } = &node.work else { return Ok(News::default()) };
        let fed = self.dag.feeds.iter().zip(self.members).filter(|(feed, _)| self.dag.upstream_of(feed)[index]);
        let (rebuilt, adding): (Vec<_>, Vec<_>) =
            fed.map(|(_, member)| member).partition(|member| member.mode == Mode::ReplacePartitions);
        let adding: Vec<_> = adding.into_iter().map(|member| (member.number, member.ledger_name())).collect();
        let (inputs, has_graph) = (discovery.inputs(), !rebuilt.is_empty());

        let mut news = News { has_graph, ..News::default() };
        let (mut doubtful, mut room, mut still_built) = (Vec::new(), limit.unwrap_or(u64::MAX), 0);
        let mut has_taken_any = false;
        for (file, input) in inputs.iter().enumerate() {
            let past = self.past(&node.name, input, has_graph)?;
            still_built += usize::from(past.built.is_some());
            if limit.is_some() && past.contents().next().is_none() {
                // A file with no bytes may only just have been created.
                if input.size() == 0 {
                    continue;
                }
                if news.backlog > 0 || (has_taken_any && input.size() > room) {
                    news.backlog += 1;
                    continue;
                }
                (room, has_taken_any) = (room.saturating_sub(input.size()), true);
            }
            news.present.push(file);
            let untouched = past.contents().find(|content| content.is_untouched(input)).map(|same| same.fingerprint);
            if untouched.is_none() && past.contents().any(|content| content.size == input.size()) {
                doubtful.push((file, past));
            } else {
                self.sort(&mut news, (file, input), untouched, &past, &adding);
            }
        }

        let opened: Vec<&SourceInput> = doubtful.iter().map(|(file, _)| &inputs[*file]).collect();
        let found = prints.of(source.as_ref(), &opened).await.map_err(|error| error.at(node.place()))?;
        for ((file, past), fingerprint) in doubtful.into_iter().zip(found) {
            news.touched.push((file, fingerprint));
            self.sort(&mut news, (file, &inputs[file]), Some(fingerprint), &past, &adding);
        }
        let lists = [&mut news.new, &mut news.rewritten, &mut news.changed];
        lists.into_iter().chain(news.lacking.values_mut()).for_each(|files| files.sort_unstable());

        let built = if has_graph { self.graph.inputs(&node.name) } else { Vec::new() };
        if built.len() > still_built {
            let listed: HashSet<&[u8]> = inputs.iter().map(|input| input.location().as_bytes()).collect();
            let gone = built.iter().filter(|location| !listed.contains(&location[..]));
            news.removed = gone.map(|location| String::from_utf8_lossy(location).into_owned()).collect();
        }
        Ok(news)
    }

    fn past(&self, source: &str, input: &SourceInput, has_graph: bool) -> Result<Past> {
        let mut versions = self.ledger.versions(input.location())?;
        // What another source made of the file is no concern of this one, unless this is that source renamed.
        versions.retain(|file| {
            let reader = self.ledger.source_of(&file.by);
            reader == Some(source) || self.dag.nodes.iter().all(|node| Some(node.name.as_str()) != reader)
        });
        Ok(Past { versions, built: if has_graph { self.graph.input(source, input.location())? } else { None } })
    }

    /// Without a fingerprint, the file is unlike all that is committed.
    fn sort(
        &self,
        news: &mut News,
        (file, input): (usize, &SourceInput),
        fingerprint: Option<u128>,
        past: &Past,
        adding: &[(usize, String)],
    ) {
        let is_same = |content: &Content| fingerprint.is_some_and(|print| content.is(input.size(), print));
        if news.has_graph && !past.built.as_ref().is_some_and(is_same) {
            news.changed.push(file);
        }
        let same = || past.versions.iter().filter(|version| is_same(&version.content));
        let reached = |version: &CommittedFile, name: &str| self.ledger.reached(&version.by, name);
        if same().next().is_some() {
            for (output, _) in adding.iter().filter(|(_, name)| !same().any(|version| reached(version, name))) {
                news.lacking.entry(*output).or_default().push(file);
            }
        } else if !adding.is_empty() {
            news.new.push(file);
            let gave_rows = |old: &CommittedFile| old.content.size > 0 && adding.iter().any(|(_, to)| reached(old, to));
            if past.versions.iter().any(gave_rows) {
                news.rewritten.push(file);
            }
        }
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
