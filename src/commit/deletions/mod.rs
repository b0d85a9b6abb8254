//! Counts what a prepared run would delete, and refuses it where a bad delivery is the cause: a source that is
//! [`empty`], or whose rows were mostly [`rejected`].

mod empty;
mod rejected;

use std::collections::BTreeMap;

use super::strategy::Redelivery;
use crate::dag::{Dag, Feed};
use crate::journal::{Commit, History};
use crate::options::RunKind;
use crate::output::{Deleted, GroupMember, Mode, Plan, Replaced};
use crate::runtime::RejectLog;
use crate::{Result, Vertex};

/// A run between its prepare and its outcome.
pub(super) struct PreparedRun<'a> {
    pub(super) vertices: &'a [Vertex],
    pub(super) dag: &'a Dag,
    pub(super) members: &'a [GroupMember],
    pub(super) run_kind: RunKind,
    pub(super) history: &'a History,
    pub(super) commit: &'a Commit,
    pub(super) rejects: &'a RejectLog,
    pub(super) redeliveries: &'a [Redelivery],
}

impl PreparedRun<'_> {
    pub(super) fn check_deletions(&self) -> Result<()> {
        self.check_no_empty_delivery()?;
        self.check_no_rejected_delivery()
    }

    /// The outputs that lose rows, or may, each with how many if its sink counts them.
    fn deleting(&self) -> impl Iterator<Item = (&Feed, &GroupMember, Option<u64>)> {
        self.members.iter().filter(|member| member.mode.deletes()).filter_map(|member| {
            let feed = self.dag.feeds.iter().find(|feed| feed.output == member.name).filter(|feed| feed.deletes())?;
            let rows = self.commit.deleted.get(&member.name)?.rows;
            (rows != Some(0)).then_some((feed, member, rows))
        })
    }

    fn redeliveries_to<'b>(&'b self, feed: &'b Feed) -> impl Iterator<Item = &'b Redelivery> {
        self.redeliveries.iter().filter(|redelivery| redelivery.output == feed.output)
    }
}

/// What the journal records of each output that can delete. Its `rows` are `None` only where some may be deleted.
pub(super) fn count_deleted(
    members: &[GroupMember],
    plans: &[Plan],
    (written, replaced): (&BTreeMap<String, u64>, &Replaced),
    history: &History,
) -> BTreeMap<String, Deleted> {
    let count = |member: &GroupMember| {
        let reported = plans.iter().find_map(|plan| plan.deleted.get(&member.name)).copied();
        let deletes = match (reported, member.mode) {
            (Some(reported), _) => !reported.is_nothing(),
            // A sink that does not say is taken to hold rows, unless the job itself left it empty.
            (None, Mode::Replace | Mode::Mirror) => {
                earlier_commits(history, member).next().is_none_or(|(_, rows)| rows > 0)
            }
            (None, Mode::ReplacePartitions) => {
                written.get(&member.name).is_some_and(|rows| *rows > 0)
                    || replaced.get(&member.name).is_some_and(|partitions| !partitions.is_empty())
            }
            (None, Mode::Append | Mode::Upsert) => return None,
        };
        let reported = reported.unwrap_or_default();
        Some((member.name.clone(), if deletes { reported } else { reported.rows(0) }))
    };
    members.iter().filter_map(count).collect()
}

/// The commits to an output's destination with the rows that each gave it, latest first, for as long as they were
/// published in the same mode.
fn earlier_commits<'a>(history: &'a History, member: &'a GroupMember) -> impl Iterator<Item = (&'a Commit, u64)> {
    let destination = member.ledger_name();
    let commits = history.runs.values().rev().filter_map(move |run| {
        let then = run.begin.outputs.iter().find(|then| then.ledger_name() == destination)?;
        Some((run, run.commit()?, then))
    });
    commits
        .take_while(|(run, _, then)| then.mode == member.mode && !run.has_abandoned(&then.name))
        .map(|(_, commit, then)| (commit, commit.rows.get(&then.name).copied().unwrap_or(0)))
}

/// As in "12 rows from output `lake`".
fn describe_loss(output: &str, rows: Option<u64>) -> String {
    match rows {
        Some(1) => format!("1 row from output `{output}`"),
        Some(rows) => format!("{rows} rows from output `{output}`"),
        None => format!("earlier rows from output `{output}`"),
    }
}
