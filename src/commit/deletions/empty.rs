//! Refuses to delete rows for a source, or a file sent again, that has none.

use std::collections::BTreeMap;

use super::{PreparedRun, describe_loss, earlier_commits};
use crate::dag::{Feed, Work, split_input};
use crate::names::printable;
use crate::options::RunKind;
use crate::output::{GroupMember, Mode};
use crate::runtime::records_read;
use crate::{Error, Result};

/// What has no rows: a source's node, and one of its files unless it is the whole source.
type Delivery<'a> = (usize, Option<&'a str>);

impl PreparedRun<'_> {
    pub(super) fn check_no_empty_delivery(&self) -> Result<()> {
        let mut losses = BTreeMap::<Delivery<'_>, Vec<String>>::new();
        for (feed, member, rows) in self.deleting() {
            let sources = self.empty_sources(feed, member).into_iter().map(|source| (source, None));
            for delivery in sources.chain(self.empty_files(feed)).filter(|(source, _)| !self.allows_empty(*source)) {
                losses.entry(delivery).or_default().push(describe_loss(&member.name, rows));
            }
        }
        let mut losses = Vec::from_iter(losses);
        losses.dedup_by_key(|((source, _), _)| *source);
        Error::all(losses.into_iter().map(|((source, file), losses)| {
            refusal(file, &losses.join(", ")).with_setting("allow_empty").at(self.dag.nodes[source].place())
        }))
    }

    /// An output that still gets rows counts too: an empty source takes its part out of a union, blanks the columns of
    /// an outer join, and turns a total into zero.
    fn empty_sources(&self, feed: &Feed, member: &GroupMember) -> Vec<usize> {
        let sources = |reaches: Vec<bool>| {
            let is_source = |&node: &usize| reaches[node] && matches!(self.dag.nodes[node].work, Work::Read { .. });
            Vec::from_iter((0..reaches.len()).filter(is_source))
        };
        let mut feeding = sources(self.dag.passing_rows_to(feed));
        if feeding.is_empty() {
            // A quarantine is meant to end up empty, though not for lack of any row to judge.
            let mut judged = sources(self.dag.upstream_of(feed));
            if judged.iter().any(|&source| !self.dag.nodes[source].is_lookup) {
                judged.retain(|&source| !self.dag.nodes[source].is_lookup);
            }
            return if judged.iter().all(|&source| self.is_empty(source, feed)) { judged } else { Vec::new() };
        }
        feeding.retain(|&source| self.is_empty(source, feed) && !self.was_built_without(source, member));
        feeding
    }

    fn is_empty(&self, source: usize, feed: &Feed) -> bool {
        let node = &self.dag.nodes[source];
        if node.is_table {
            return self.are_all_tables_empty(split_input(&node.name).0);
        }
        let is_read_whole = self.run_kind == RunKind::Full
            || node.is_lookup
            || self.redeliveries_to(feed).any(|again| again.source == source && again.has_no_other_rows);
        is_read_whole && records_read(&self.commit.counters, &node.name) == Some(0)
    }

    /// One table of many may well be emptied, and a log says when all are.
    fn are_all_tables_empty(&self, source: &str) -> bool {
        let mut tables = self.dag.nodes.iter().filter(|node| node.is_table && split_input(&node.name).0 == source);
        let is_read_whole = self.run_kind == RunKind::Full || self.history.latest_commit().is_none();
        tables
            .all(|node| (is_read_whole || node.is_reset) && records_read(&self.commit.counters, &node.name) == Some(0))
    }

    /// Whether the source was empty already when the rows to be deleted were made, as a list of exceptions may be.
    fn was_built_without(&self, source: usize, member: &GroupMember) -> bool {
        let node = &self.dag.nodes[source];
        let latest = earlier_commits(self.history, member)
            .find_map(|(commit, rows)| Some((records_read(&commit.counters, &node.name)?, rows)));
        match (latest, member.mode) {
            (Some((0, rows)), Mode::Replace) => rows > 0,
            // One commit speaks for every partition only where a changed lookup rebuilds them all.
            (Some((0, _)), _) => node.is_lookup && self.run_kind != RunKind::Full,
            _ => false,
        }
    }

    fn empty_files<'b>(&'b self, feed: &'b Feed) -> Vec<Delivery<'b>> {
        let (feeding, mut empty) = (self.dag.passing_rows_to(feed), Vec::new());
        for again in self.redeliveries_to(feed).filter(|again| feeding[again.source] && again.is_counted_by_file) {
            let source = &self.dag.nodes[again.source].name;
            let files = again.files.iter().filter(|file| self.rejects.of_file(source, file).judged == 0);
            empty.extend(files.map(|file| (again.source, Some(file.as_str()))));
        }
        empty
    }

    fn allows_empty(&self, source: usize) -> bool {
        let node = &self.dag.nodes[source];
        matches!(&node.work, Work::Read { source, .. } if source.allows_empty())
            || self.vertices.iter().any(|vertex| vertex.name == split_input(&node.name).0 && vertex.allow_empty)
    }
}

fn refusal(file: Option<&str>, losses: &str) -> Error {
    match file {
        None => Error::refused(format!("it has no rows, and the run would delete {losses}"))
            .with_help("check the delivery, or set `allow_empty = true` on this source if it is right to have no rows"),
        Some(file) => Error::refused(format!("{} now has no rows, and the run would delete {losses}", printable(file)))
            .with_help(
                "put its rows back; or, if they are to go, remove the file or set `allow_empty = true` on this source",
            ),
    }
}
