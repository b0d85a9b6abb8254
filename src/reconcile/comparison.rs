//! Compares one destination's marks with the journal.

use super::{Committed, ReconciledOutput};
use crate::Result;
use crate::journal::RunRecords;
use crate::output::{CommitMark, GroupMember, Published};
use crate::state::{Ledger, OutputState, Restore};

/// An output's state, with the name that its destination had.
pub(super) type RenamedOutput = (String, OutputState);

/// The state of the member's destination, or else of the one that an output of its name has left.
pub(super) fn take_state(
    states: &mut Vec<RenamedOutput>,
    member: &GroupMember,
    members: &[GroupMember],
) -> Option<RenamedOutput> {
    let is_left = |name: &str| members.iter().all(|member| member.ledger_name() != name);
    let own = states.iter().position(|(name, _)| *name == member.ledger_name());
    let at = own.or_else(|| states.iter().position(|(name, state)| state.name == member.name && is_left(name)))?;
    Some(states.swap_remove(at))
}

pub(super) struct Comparison<'a> {
    pub(super) committed: Committed<'a>,
    pub(super) ledger: &'a Ledger,
    pub(super) has_state: bool,
    /// Whether the state is of format version 1, and so says nothing of the outputs.
    pub(super) is_first_format: bool,
}

impl Comparison<'_> {
    pub(super) fn compare(
        &self,
        member: &GroupMember,
        published: &Published,
        former: Option<RenamedOutput>,
    ) -> Result<ReconciledOutput> {
        let former = former.filter(|(name, state)| self.is_same_place(member, published, name, state));
        let mut output =
            ReconciledOutput { is_checked: true, state: self.state_of(member, former.as_ref()), ..Default::default() };
        output.state.foreign = self.foreign_marks(published).map(|mark| mark.run_id().to_owned()).collect();
        if self.has_state {
            output.unknown = self.unknown_mark(member, published, former.as_ref()).cloned();
            output.restore = self.restore(member, published, former.as_ref());
            output.state.changed_by = self.changed_by(member, published, former.as_ref());
        }
        if let Some(restore) = &output.restore {
            output.state.changed_by = Some(restore.kept).filter(|&kept| kept > 0);
            output.lost_files = self.ledger.lost_files(restore)?;
        }
        Ok(output)
    }

    pub(super) fn state_of(&self, member: &GroupMember, former: Option<&RenamedOutput>) -> OutputState {
        let own = former.filter(|(name, _)| *name == member.ledger_name());
        let unseen = if self.is_first_format { 0 } else { u64::MAX };
        OutputState {
            name: member.name.clone(),
            location: member.destination.location().to_owned(),
            since: former.map_or(unseen, |(_, state)| state.since),
            inputs: own.and_then(|(_, state)| state.inputs.clone()),
            ..OutputState::default()
        }
    }

    fn latest_commit(&self) -> u64 {
        self.committed.history.latest_commit().map_or(0, |run| run.sequence)
    }

    pub(super) fn own_mark<'p>(&self, published: &'p Published) -> Option<&'p CommitMark> {
        published.marks().iter().find(|mark| mark.journal_id() == Some(self.committed.journal.id()))
    }

    fn foreign_marks<'p>(&self, published: &'p Published) -> impl Iterator<Item = &'p CommitMark> {
        published.marks().iter().filter(|mark| mark.journal_id().is_some_and(|id| id != self.committed.journal.id()))
    }

    /// A database that is restored may get a new identity, and a folder that is restored a new path.
    fn is_same_place(&self, member: &GroupMember, published: &Published, name: &str, state: &OutputState) -> bool {
        name == member.ledger_name()
            || state.location == member.destination.location()
            || (published.exists() && self.own_mark(published).is_some())
    }

    /// A run that the destination shows, and that the journal does not know.
    fn unknown_mark<'p>(
        &self,
        member: &GroupMember,
        published: &'p Published,
        former: Option<&RenamedOutput>,
    ) -> Option<&'p CommitMark> {
        let is_unknown = |mark: &&CommitMark| match mark.journal_id() {
            Some(id) if id != self.committed.journal.id() => match former {
                Some((_, state)) => !state.foreign.contains(mark.run_id()),
                None => published.exists() && !self.ledger.names(&member.ledger_name()),
            },
            Some(_) => {
                let is_other = |run: &RunRecords| run.begin.run != mark.run_id() || run.commit().is_none();
                mark.sequence() > self.latest_commit()
                    || self.committed.history.runs.get(&mark.sequence()).is_some_and(is_other)
            }
            // Once a commit has accepted them, rows with no mark need no second warning.
            None => former.is_none() && mark.sequence() > self.latest_commit(),
        };
        published.marks().iter().find(is_unknown)
    }

    /// The latest run whose mark the destination must show.
    fn changed_by(&self, member: &GroupMember, published: &Published, former: Option<&RenamedOutput>) -> Option<u64> {
        let name = member.ledger_name();
        let sequence = match former {
            Some((_, state)) => state.changed_by,
            None if self.is_first_format => {
                let gave_rows = |run: &&RunRecords| {
                    let output = run.begin.outputs.iter().find(|output| output.ledger_name() == name);
                    output.and_then(|output| run.commit()?.rows.get(&output.name)).is_some_and(|&rows| rows > 0)
                };
                let latest = self.committed.history.runs.values().rev().find(gave_rows).map(|run| run.sequence);
                latest.or((!published.exists() && self.ledger.names(&name)).then(|| self.latest_commit()))
            }
            None => self.own_mark(published).filter(|_| published.exists()).map(CommitMark::sequence),
        };
        sequence.filter(|&sequence| !self.ledger.was_abandoned(sequence, former.map_or(&name, |(name, _)| name)))
    }

    /// What the destination has lost.
    fn restore(&self, member: &GroupMember, published: &Published, former: Option<&RenamedOutput>) -> Option<Restore> {
        let expected = self.changed_by(member, published, former)?;
        let published_at = self.committed.history.latest_commit().and_then(|run| run.published_at);
        let is_made_again = published.created().zip(published_at).is_some_and(|(created, then)| created > then);
        let kept = match self.own_mark(published) {
            _ if !published.exists() || is_made_again => 0,
            Some(mark) => mark.sequence(),
            None if published.has_removable_marks() && self.foreign_marks(published).next().is_none() => return None,
            None => 0,
        };
        let destination = member.ledger_name();
        let former = former.map_or_else(|| destination.clone(), |(name, _)| name.clone());
        (kept < expected).then(|| Restore { destination, former, kept, latest: self.latest_commit() })
    }
}
