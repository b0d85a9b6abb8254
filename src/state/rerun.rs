//! Whether a run would load again what an earlier one committed.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::ledger::{CommittedFile, Delivery, InputSet};
use super::{Ledger, Tables, position_of};
use crate::dag::{Dag, Feed, Work};
use crate::error::catch_panic;
use crate::names::quoted;
use crate::output::{GroupMember, Mode};
use crate::source::{Source, SourceInput};
use crate::{Error, Output, Place, Result};

#[must_use]
pub(crate) enum Rerun {
    Run,
    /// With the reason.
    Skip(String),
}

/// How much of an input has been committed.
enum Standing {
    New,
    Grown,
    Committed { fingerprint: u128, deliveries: Vec<Delivery> },
}

impl Ledger {
    /// Skips a key that is committed, or gives an error if some output lacks its rows.
    pub(crate) fn judge_key(&self, key: Option<&str>, members: &[GroupMember]) -> Result<Rerun> {
        let Some(key) = key else { return Ok(Rerun::Run) };
        let (runs, deliveries): (Vec<_>, Vec<_>) =
            self.commits_of(key)?.into_iter().map(|key| (key.run, key.by)).unzip();
        let Some(run) = runs.last() else { return Ok(Rerun::Run) };
        self.check_all_got(&deliveries, &Vec::from_iter(members), &format!("the key `{key}`"))?;
        Ok(Rerun::Skip(format!("the key `{key}` was committed by run {run}")))
    }

    /// Gives an error where neither reading everything nor skipping would leave each row in each output once.
    pub(crate) async fn judge(&self, key: Option<&str>, dag: &Dag, members: &[GroupMember]) -> Result<Rerun> {
        if let skip @ Rerun::Skip(_) = self.judge_key(key, members)? {
            return Ok(skip);
        }
        let appended = feeds_appends(dag, members.iter().map(GroupMember::mode));
        if !appended.contains(&true) {
            return Ok(Rerun::Run);
        }

        let mut committed = Vec::new();
        let mut repeated = Vec::new();
        let mut has_news = false;
        let mut inputs = InputSet::default();
        for (index, (node, is_appended)) in dag.nodes.iter().zip(appended).enumerate() {
            let Work::Read { source, discovery, lookup: false } = &node.work else { continue };
            let served = Arc::new(outputs_served(dag, index, members));
            has_news |= !discovery.lists_inputs();
            for input in discovery.inputs() {
                let standing = standing(source.as_ref(), input, self.versions(input.location())?).await;
                let standing = standing.map_err(|error| error.at(node.place()))?;
                // Reading an empty file again doubles nothing.
                if is_appended && input.size() > 0 && !matches!(standing, Standing::New) {
                    repeated.push((node.place(), input, matches!(standing, Standing::Grown)));
                }
                match standing {
                    Standing::Committed { fingerprint, deliveries } => {
                        inputs.add(fingerprint);
                        committed.push((input, deliveries, served.clone()));
                    }
                    Standing::New | Standing::Grown => has_news = true,
                }
            }
        }
        match repeated.first() {
            None => Ok(Rerun::Run),
            Some((place, input, grown)) if has_news => {
                Err(partly_committed(input, *grown, repeated.len()).at(place.clone()))
            }
            Some(_) => {
                for (input, deliveries, served) in &committed {
                    self.check_all_got(deliveries, served, input.location())?;
                }
                let mut reason = "every input file is already committed".to_owned();
                let replaced =
                    quoted(members.iter().filter(|member| member.mode == Mode::Replace).map(GroupMember::name));
                if !replaced.is_empty() && self.latest_inputs.as_ref().is_some_and(|latest| *latest != inputs.spell()) {
                    reason +=
                        &format!(", but {replaced} was last replaced from other files; `--force` loads these again");
                }
                Ok(Rerun::Skip(reason))
            }
        }
    }

    fn check_all_got(&self, deliveries: &[Delivery], members: &[&GroupMember], what: &str) -> Result<()> {
        let lacks = |member: &&GroupMember| !deliveries.iter().any(|by| self.reached(by, &member.ledger_name()));
        Error::all(members.iter().copied().filter(lacks).map(|member| {
            not_committed_to(member, what).with_help(
                "load it with a job of its own, or use `--force`, which appends the rows again to every other output",
            )
        }))
    }
}

/// Refuses to append everything from a source that incremental runs have been reading.
pub(crate) fn check_no_position(tables: &Tables, dag: &Dag, members: &[GroupMember]) -> Result<()> {
    for (node, is_appended) in dag.nodes.iter().zip(feeds_appends(dag, members.iter().map(GroupMember::mode))) {
        if is_appended
            && matches!(&node.work, Work::Read { discovery, lookup: false, .. } if discovery.has_news.is_some())
            && position_of(tables, &node.name)?.is_some_and(|position| position.is_incremental)
        {
            return Err(Error::refused(
                "some of its rows are already committed, so appending them all would double rows",
            )
            .with_help("set `incremental = true` to read only what is new, or use `--force` to append everything again")
            .at(node.place()));
        }
    }
    Ok(())
}

pub(crate) fn not_committed_to(member: &GroupMember, what: &str) -> Error {
    let place = member.destination.location();
    Error::refused(format!(
        "{what} is already committed, but not to {place}: the output was added, moved, given other inputs or abandoned"
    ))
    .at(Place::Output(member.name.clone()))
}

/// The appending outputs whose rows come from something that is not remembered, so that a run with no key repeats them.
pub(crate) fn repeats_on_rerun<'a>(dag: &'a Dag, outputs: &[Output]) -> Vec<&'a str> {
    let appending = dag.feeds.iter().zip(outputs).filter(|(_, output)| output.format.mode() == Mode::Append);
    appending.filter(|(feed, _)| !has_remembered_source(dag, feed)).map(|(feed, _)| feed.output.as_str()).collect()
}

/// The outputs that get a source's files, and those that have no files of their own to be remembered by.
pub(super) fn outputs_served<'a>(dag: &Dag, source: usize, members: &'a [GroupMember]) -> Vec<&'a GroupMember> {
    let is_served = |feed: &Feed| dag.upstream_of(feed)[source] || !has_remembered_source(dag, feed);
    dag.feeds.iter().zip(members).filter(|(feed, _)| is_served(feed)).map(|(_, member)| member).collect()
}

fn has_remembered_source(dag: &Dag, feed: &Feed) -> bool {
    let is_remembered =
        |work: &Work| matches!(work, Work::Read { discovery, lookup: false, .. } if discovery.lists_inputs());
    dag.nodes.iter().zip(dag.upstream_of(feed)).any(|(node, feeds)| feeds && is_remembered(&node.work))
}

/// For each node, whether its rows can reach an output that appends.
fn feeds_appends(dag: &Dag, modes: impl Iterator<Item = Mode>) -> Vec<bool> {
    let mut feeds = vec![false; dag.nodes.len()];
    for (feed, _) in dag.feeds.iter().zip(modes).filter(|(_, mode)| *mode == Mode::Append) {
        feeds.iter_mut().zip(dag.upstream_of(feed)).for_each(|(any, this)| *any |= this);
    }
    feeds
}

async fn standing(source: &dyn Source, input: &SourceInput, mut versions: Vec<CommittedFile>) -> Result<Standing> {
    let untouched = versions.iter().find(|file| file.content.is_untouched(input)).map(|file| file.content.fingerprint);
    let lengths: BTreeSet<u64> = versions.iter().map(|file| file.content.size).collect();
    for length in
        lengths.into_iter().rev().filter(|&length| length == input.size() || (1..input.size()).contains(&length))
    {
        let fingerprint = match untouched.filter(|_| length == input.size()) {
            Some(fingerprint) => fingerprint,
            None => catch_panic(source.fingerprint(input, length)).await?,
        };
        let same = versions.extract_if(.., |file| file.content.is(length, fingerprint));
        let deliveries: Vec<Delivery> = same.map(|file| file.by).collect();
        if !deliveries.is_empty() {
            let is_whole = length == input.size();
            return Ok(if is_whole { Standing::Committed { fingerprint, deliveries } } else { Standing::Grown });
        }
    }
    Ok(Standing::New)
}

fn partly_committed(input: &SourceInput, grown: bool, count: usize) -> Error {
    let state = if grown { "has only grown since it was committed" } else { "is already committed" };
    let others = if count > 1 { format!(", like {} more of the input files", count - 1) } else { String::new() };
    Error::refused(format!("{} {state}{others}, so appending all the input would double rows", input.location()))
        .with_help(
            "move committed files away; or set `incremental = true` to read only what is new, mark reference data with \
         `lookup = true`, or use `--force` to append everything again",
        )
}
