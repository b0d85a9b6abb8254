//! Compares what the outputs show of a job with what its journal says, since either may have been lost or restored.

mod comparison;
mod keys;
mod refusals;

use std::collections::HashSet;

use self::comparison::{Comparison, take_state};
use self::refusals::{holds_unknown_rows, journal_is_behind, output_is_behind, some_files};
use super::RunOptions;
use crate::dag::{Dag, Node};
use crate::journal::{History, Journal, RunRecords, overtaken};
use crate::output::{CommitMark, GroupMember, Mode, some_at_a_time};
use crate::source::SourceInput;
use crate::spec::JobSpec;
use crate::state::{Ledger, OutputState, Restore};
use crate::table::{StateChanges, Tables};
use crate::{Error, Place, Result};

pub(crate) use keys::{RunOrSkip, judge_key, not_committed_to};

/// What the journal says.
#[derive(Clone, Copy)]
pub(crate) struct Committed<'a> {
    pub(crate) journal: &'a Journal,
    pub(crate) history: &'a History,
    pub(crate) tables: &'a Tables,
}

/// What a run that is not refused must make up for, and record.
#[derive(Default)]
pub(crate) struct Reconciliation {
    /// The run's number may not be lower, since an output has seen the ones before.
    pub(crate) least_sequence: u64,
    /// For each output.
    pub(crate) outputs: Vec<ReconciledOutput>,
    /// The destinations that outputs have left, whose marks may no longer be kept.
    left: Vec<String>,
}

#[derive(Default)]
pub(crate) struct ReconciledOutput {
    /// Set if it lacks runs that the journal has.
    pub(crate) restore: Option<Restore>,
    /// The files whose rows it has lost.
    lost_files: Vec<String>,
    /// A run that it shows, and that the journal lacks.
    pub(crate) unknown: Option<CommitMark>,
    /// Whether its sink can tell what it holds.
    pub(crate) is_checked: bool,
    pub(crate) state: OutputState,
}

impl Reconciliation {
    pub(crate) fn restores(&self) -> Vec<Restore> {
        self.outputs.iter().filter_map(|output| output.restore.clone()).collect()
    }

    /// For a run in which only some outputs take part. The others' state stays as it is.
    pub(crate) fn keep_only(&mut self, pick: impl FnOnce(Vec<ReconciledOutput>) -> Vec<ReconciledOutput>) {
        let all = self.outputs.len();
        self.outputs = pick(std::mem::take(&mut self.outputs));
        if self.outputs.len() < all {
            self.left.clear();
        }
    }

    /// What a forced run cannot give back to the outputs that have lost it.
    pub(crate) fn warnings(&self, dag: &Dag, members: &[GroupMember]) -> Vec<String> {
        let mut warnings = Vec::new();
        let outputs = members.iter().zip(&self.outputs).filter(|(member, _)| !member.mode.rebuilds());
        for (member, output) in outputs.filter(|(_, output)| output.restore.is_some()) {
            let listed: HashSet<&str> = dag.nodes.iter().flat_map(Node::listing).map(SourceInput::location).collect();
            let gone: Vec<&String> = output.lost_files.iter().filter(|file| !listed.contains(file.as_str())).collect();
            let name = &member.name;
            if !can_be_read_again(dag, member) {
                warnings
                    .push(format!("output `{name}` gets new rows only, since what it has lost cannot be read again"));
            } else if let Some(files) = some_files(&gone) {
                warnings.push(format!(
                    "output `{name}` has lost the rows of {files}, which the input no longer has by that name; put back \
                     what is missing, and run with `--force` again"
                ));
            }
        }
        warnings
    }

    /// Whether the outputs are best made up for by starting from no state: a lost one cannot catch up by itself, and
    /// no appending one has a row that would be doubled.
    pub(crate) fn is_for_starting_over(&self, dag: &Dag, members: &[GroupMember]) -> bool {
        let outputs = || members.iter().zip(&self.outputs);
        let resumes = |member: &GroupMember| {
            dag.sources_of(&dag.feeds[member.number]).any(|(_, source)| source.has_new_rows.is_some())
        };
        outputs().any(|(member, output)| output.restore.is_some() && member.mode != Mode::Mirror && resumes(member))
            && outputs().all(|(member, output)| {
                member.mode != Mode::Append || output.is_checked && output.state.changed_by.is_none()
            })
    }

    /// Records what each output shows once the run is published. `changes_rows` says whether it leaves a mark there.
    pub(crate) fn record(
        self,
        run: &RunRecords,
        changes_rows: impl Fn(&GroupMember) -> bool,
        changes: &mut StateChanges,
    ) -> Result<()> {
        self.left.into_iter().for_each(|destination| OutputState::forget(destination, changes));
        for (member, ReconciledOutput { mut state, .. }) in run.begin.outputs.iter().zip(self.outputs) {
            state.since = state.since.min(run.sequence);
            if changes_rows(member) {
                state.changed_by = Some(run.sequence);
            }
            state.store(member.ledger_name(), changes)?;
        }
        Ok(())
    }
}

/// Refuses a run that would leave the outputs and the journal at odds, unless its options say how to go on. What
/// an output has lost is taken out of the ledger.
pub(crate) async fn compare_with_outputs(
    job: &JobSpec,
    (dag, members): (&Dag, &[GroupMember]),
    committed: Committed<'_>,
    ledger: &mut Ledger,
    (options, is_incremental): (&RunOptions, bool),
) -> Result<Reconciliation> {
    let ask = |member| job.published(member);
    let published = some_at_a_time(members.iter().map(ask)).await.into_iter().collect::<Result<Vec<_>>>()?;
    let mut states = OutputState::all(committed.tables)?;
    let has_state = !options.reset_state && committed.history.latest_commit().is_some();
    let comparison = Comparison { committed, ledger, has_state, is_first_format: has_state && states.is_empty() };
    let builds_on_state = is_incremental || job.is_compiled;

    let (mut reconciliation, mut refusals) = (Reconciliation::default(), Vec::new());
    for (member, published) in members.iter().zip(&published) {
        let former = take_state(&mut states, member, members);
        let left = former.iter().map(|(name, _)| name.clone());
        reconciliation.left.extend(left.filter(|name| *name != member.ledger_name()));
        let Some(published) = published else {
            let state = comparison.state_of(member, former.as_ref());
            reconciliation.outputs.push(ReconciledOutput { state, ..ReconciledOutput::default() });
            continue;
        };
        let next = comparison.own_mark(published).map_or(0, |mark| mark.sequence().saturating_add(1));
        reconciliation.least_sequence = reconciliation.least_sequence.max(next);

        let mut output = comparison.compare(member, published, former)?;
        let matters = match member.mode {
            Mode::Append => would_double(job, dag, member, (options, is_incremental)),
            Mode::Replace => false,
            _ => builds_on_state,
        };
        let mut is_unaccounted = false;
        if let Some(restore) = &mut output.restore
            && (output.unknown.is_some() || restore.kept < output.state.since)
        {
            (restore.kept, output.state.changed_by) = (0, None);
            is_unaccounted = job.holds_earlier_rows(member).await?;
        }
        let refusal = match (output.unknown.as_ref().filter(|_| matters && !options.force), &output.restore) {
            (Some(mark), _) => Some(journal_is_behind(member, mark, committed.journal)),
            (_, Some(_)) if !options.reset_tables.is_empty() && dag.is_fed_anew(&dag.feeds[member.number]) => None,
            (_, Some(_)) if is_unaccounted => Some(holds_unknown_rows(member)),
            (_, Some(restore)) if !member.mode.rebuilds() && !options.force => {
                Some(output_is_behind(dag, member, published, restore.kept, &output.lost_files))
            }
            _ => None,
        };
        refusals.extend(refusal.map(|refusal| refusal.at(Place::Output(member.name.clone()))));
        reconciliation.outputs.push(output);
    }
    // A process that was paused may have read the journal before another's run, and the outputs after it.
    if !refusals.is_empty() && committed.journal.history().await?.next_sequence() != committed.history.next_sequence() {
        return Err(overtaken());
    }
    Error::all(refusals)?;
    ledger.take_back(&reconciliation.restores());
    Ok(reconciliation)
}

/// Refuses to start from no state where that would append rows a second time.
pub(crate) async fn check_no_earlier_rows(
    job: &JobSpec,
    dag: &Dag,
    members: &[GroupMember],
    (options, is_incremental): (&RunOptions, bool),
) -> Result<()> {
    let (why, first_way) = match options.reset_state {
        true => ("the state is to be reset", "leave out `--reset-state`"),
        false => ("the journal has no commit", "put back the journal that wrote them, or point `journal` to it"),
    };
    let mut refusals = Vec::new();
    for member in members.iter().filter(|member| would_double(job, dag, member, (options, is_incremental))) {
        if job.holds_earlier_rows(member).await? {
            let place = member.destination.location();
            let refusal = Error::refused(format!(
                "{place} holds earlier rows of this job, but {why}, so reading all the input could double them"
            ));
            let help = format!(
                "{first_way}; or, if all the input can still be read, empty the output; or take what it has \
                 loaded out of the input, and run once with `--force`"
            );
            refusals.push(refusal.with_help(help).at(Place::Output(member.name.clone())));
        }
    }
    for member in members.iter().filter(|member| member.mode == Mode::Upsert) {
        let mut sources = dag.sources_of(&dag.feeds[member.number]);
        if sources.any(|(_, source)| source.current.is_some()) && job.holds_rows(member).await? {
            let refusal = Error::refused(format!(
                "{why}, and a new snapshot would not delete the rows that have gone since the last one"
            ));
            refusals.push(
                refusal.with_help(format!("{first_way}; or empty the output")).at(Place::Output(member.name.clone())),
            );
        }
    }
    Error::all(refusals)
}

/// Whether only the journal keeps an appending output from getting the same rows again.
fn would_double(
    job: &JobSpec,
    dag: &Dag,
    member: &GroupMember,
    (options, is_incremental): (&RunOptions, bool),
) -> bool {
    let mut sources = dag.sources_of(&dag.feeds[member.number]).map(|(_, discovery)| discovery);
    options.key.is_some()
        || options.reset_state
        || is_incremental
        || sources.any(|source| {
            source.lists_inputs() || source.has_new_rows.is_some() || (source.origin.is_some() && !job.repeats)
        })
}

/// Whether an output can be given its earlier rows while the others get only new ones.
fn can_be_read_again(dag: &Dag, member: &GroupMember) -> bool {
    let feed = &dag.feeds[member.number];
    let is_stateful = dag.nodes.iter().zip(dag.upstream_of(feed)).any(|(node, feeds)| feeds && node.keyed.is_some());
    !is_stateful && dag.sources_of(feed).all(|(_, source)| source.has_new_rows.is_none())
}
