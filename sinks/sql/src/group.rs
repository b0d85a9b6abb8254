//! The outputs to one database, which share a transaction.

use std::collections::BTreeMap;

use fanfold::output::{JobContext, Mode, Receipt};
use fanfold::store::Store;
use fanfold::{Error, Place, Result};
use fanfold_database::TableName;
use serde::{Deserialize, Serialize};

use crate::staging::{Frames, Staged, StagedFile, files_of};
use crate::target::Target;

/// What the accepted attempts staged, by output.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct LoadPlan {
    pub(crate) outputs: BTreeMap<String, Vec<Staged>>,
    /// The values of `partition_by` that are replaced even without rows, by output.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) replaced: BTreeMap<String, StagedFile>,
    /// Whether an upsert keeps the later of two rows with one key.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) later_wins: bool,
}

impl LoadPlan {
    pub(crate) fn of<'a>(receipts: impl IntoIterator<Item = &'a Receipt>) -> Result<Self> {
        let mut plan = Self::default();
        for receipt in receipts {
            plan.outputs.entry(receipt.output().to_owned()).or_default().push(receipt.decode()?);
        }
        Ok(plan)
    }
}

pub(crate) struct Member {
    pub(crate) name: String,
    pub(crate) mode: Mode,
    pub(crate) target: Target,
    pub(crate) scratch: Store,
    pub(crate) staged: Vec<Staged>,
    pub(crate) replaced: Option<StagedFile>,
    pub(crate) later_wins: bool,
}

impl Member {
    /// The members of the job's group, of which there is at least one.
    pub(crate) fn all(job: &JobContext, mut plan: LoadPlan) -> Result<Vec<Self>> {
        let mut members = Vec::new();
        for member in job.group() {
            members.push(Self {
                name: member.name().to_owned(),
                mode: member.mode(),
                target: member.destination().details()?,
                scratch: job.scratch_of(member),
                staged: plan.outputs.remove(member.name()).unwrap_or_default(),
                replaced: plan.replaced.remove(member.name()),
                later_wins: plan.later_wins,
            });
        }
        Ok(members)
    }

    pub(crate) fn place(&self) -> Place {
        Place::Output(self.name.clone())
    }

    /// Starts reading its staged rows.
    pub(crate) fn frames(&self) -> Frames {
        Frames::read(self.scratch.clone(), files_of(&self.staged))
    }

    pub(crate) fn deletes(&self) -> bool {
        matches!(self.mode, Mode::Replace | Mode::ReplacePartitions)
    }

    pub(crate) fn is_whole_mirror(&self) -> bool {
        self.mode == Mode::Mirror && self.target.deleted_if.is_none()
    }

    /// Whether it is a mirror to which the run brings no change.
    pub(crate) fn is_idle(&self) -> bool {
        self.mode == Mode::Mirror && !self.is_whole_mirror() && self.staged.is_empty() && !self.target.is_altered()
    }

    /// Refuses to delete rows if the database would then delete or change others that the run does not write again.
    pub(crate) fn check_cascades(&self, children: &[TableName], members: &[Member]) -> Result<()> {
        // A child that is replaced by partitions may point at these rows from a partition that stays.
        let is_rewritten =
            |child: &TableName| members.iter().any(|other| other.target.table == *child && other.mode == Mode::Replace);
        let Some(child) = children.iter().find(|child| !is_rewritten(child)) else { return Ok(()) };
        let table = &self.target.table;
        Err(Error::refused(format!(
            "replacing rows of table `{table}` would cascade into table `{child}`, which this job does not replace whole"
        ))
        .with_help("use mode `upsert`, or make that table an output that is replaced too")
        .with_setting("mode")
        .at(self.place()))
    }

    /// Refuses to delete, through a parent, the rows of a partition or child that another output means to keep.
    pub(crate) fn check_descendants(&self, descendants: &[TableName], members: &[Member]) -> Result<()> {
        let keeps_rows = |other: &&Member| other.mode != Mode::Replace && descendants.contains(&other.target.table);
        let Some(other) = members.iter().find(keeps_rows) else { return Ok(()) };
        Err(Error::refused(format!(
            "replacing rows of table `{}` would delete those that output `{}` keeps in its child `{}`",
            self.target.table, other.name, other.target.table
        ))
        .with_help("send both outputs' rows to one of the tables, or replace both whole")
        .with_setting("mode")
        .at(self.place()))
    }
}

/// Sorts tables so that each follows those that it points at. In a cycle, the job's own order decides.
pub(crate) fn parents_first<T>(mut waiting: Vec<T>, points_at: impl Fn(&T, &T) -> bool) -> Vec<T> {
    let mut sorted = Vec::new();
    while !waiting.is_empty() {
        let parent_of =
            |child: usize| (0..waiting.len()).find(|at| *at != child && points_at(&waiting[child], &waiting[*at]));
        let root = (0..waiting.len()).find(|at| parent_of(*at).is_none());
        // With no root, following parents for long enough ends inside a cycle.
        let next = root.unwrap_or_else(|| {
            let ancestors = std::iter::successors(Some(0), |at| parent_of(*at));
            ancestors.skip(waiting.len()).take(waiting.len()).min().unwrap_or_default()
        });
        sorted.push(waiting.remove(next));
    }
    sorted
}

/// The modes whose statements a mode uses, and so whose privileges it needs.
pub(crate) fn acts_as(mode: Mode, target: &Target) -> Vec<Mode> {
    match mode {
        Mode::Mirror if target.key.is_empty() => vec![Mode::Replace],
        Mode::Mirror => vec![Mode::Upsert, Mode::Replace],
        mode => vec![mode],
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn child_of_a_cycle_comes_after_it() {
        let keys = [('c', 'b'), ('a', 'b'), ('b', 'a'), ('a', 'r')];
        let sorted = super::parents_first(vec!['c', 'b', 'a', 'r'], |child, parent| keys.contains(&(*child, *parent)));
        assert_eq!(sorted, ['r', 'b', 'c', 'a']);
    }
}
