//! How a run ended.

use std::fmt;
use std::time::SystemTime;

use crate::Error;
use crate::counters::Counters;
use crate::journal::{Commit, RunRecords, Verdict};
use crate::output::{GroupMember, Mode};

/// How a run ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Outcome {
    /// Every output has the run's rows, except any that was abandoned on purpose.
    Committed,
    /// An earlier run committed the same key or files, or nothing is new, so nothing was done.
    Skipped,
    /// Every output was prepared, and then undone.
    DryRun,
    /// No output has any of the run's rows.
    Aborted,
    /// The run is not fully published, or its outcome is not known. Recovery ends it.
    Unfinished,
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Committed => "committed",
            Self::Skipped => "skipped",
            Self::DryRun => "dry_run",
            Self::Aborted => "aborted",
            Self::Unfinished => "unfinished",
        })
    }
}

/// What became of one run.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Report {
    /// The job's name.
    pub job: String,
    /// The run's random id.
    pub run: String,
    /// Its number in the journal; none if it was skipped, or failed before it began.
    pub sequence: Option<u64>,
    /// When it began.
    pub started: SystemTime,
    /// The key that it was given.
    pub key: Option<String>,
    /// How it ended.
    pub outcome: Outcome,
    /// Whether an earlier process began it.
    pub recovered: bool,
    /// Its outputs, in the job's order.
    pub outputs: Vec<OutputReport>,
    /// What it counted; nothing, for a run that was aborted or skipped.
    pub counters: Counters,
    /// Why it was skipped, or what the journal says of why it was aborted or is unfinished.
    pub note: Option<String>,
    /// Why it failed, where this process saw that.
    pub error: Option<Error>,
}

/// What one run gave one output.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct OutputReport {
    /// The output's name.
    pub name: String,
    /// Its destination.
    pub location: String,
    /// Its mode.
    pub mode: Mode,
    /// The rows that the run committed for it, or in a dry run would have.
    pub rows: u64,
    /// The earlier rows that the run deleted from it, or in a dry run would have. `None` if there may have been some,
    /// and they were not counted. An upsert's updates are not deletions.
    pub deleted: Option<u64>,
    /// The files that held those rows, where the sink counts files.
    pub deleted_files: u64,
    /// The partitions that lost their earlier rows, where the sink counts partitions.
    pub deleted_partitions: u64,
    /// The small files that a compaction merged.
    pub merged_files: u64,
    /// The cells that were marked as text, so that a spreadsheet does not run them.
    pub marked_cells: u64,
    /// Whether it was given up on purpose, and so lacks some or all of those rows.
    pub abandoned: bool,
}

impl Report {
    /// One output's part, by name.
    pub fn output(&self, name: &str) -> Option<&OutputReport> {
        self.outputs.iter().find(|output| output.name == name)
    }

    /// What the journal says of a run.
    pub(crate) fn of(job: &str, run: &RunRecords) -> Self {
        let (outcome, note) = match &run.outcome {
            None => (Outcome::Unfinished, Some("it has no outcome yet, and nothing is published".to_owned())),
            Some(Verdict::Commit(_)) if run.published => (Outcome::Committed, None),
            Some(Verdict::Commit(_)) => {
                (Outcome::Unfinished, Some("it is committed, but not fully published".to_owned()))
            }
            Some(Verdict::Abort { reason: None }) => (Outcome::DryRun, None),
            Some(Verdict::Abort { reason }) => (Outcome::Aborted, reason.clone()),
        };
        let output = |member: &GroupMember| OutputReport {
            abandoned: run.has_abandoned(&member.name),
            ..OutputReport::empty(member)
        };
        let report = Self {
            sequence: Some(run.sequence),
            key: run.begin.key.clone(),
            outputs: run.begin.outputs.iter().map(output).collect(),
            note,
            ..Self::unbegun(job, &run.begin.run, run.begin.time.into(), outcome)
        };
        match run.commit() {
            Some(commit) => report.with_totals(commit),
            None => report,
        }
    }

    pub(super) fn unbegun(job: &str, run: &str, started: SystemTime, outcome: Outcome) -> Self {
        let (sequence, key, recovered, outputs, counters, note, error) = Default::default();
        Self {
            job: job.to_owned(),
            run: run.to_owned(),
            sequence,
            started,
            key,
            outcome,
            recovered,
            outputs,
            counters,
            note,
            error,
        }
    }

    pub(crate) fn with_totals(mut self, commit: &Commit) -> Self {
        for output in &mut self.outputs {
            output.rows = commit.rows.get(&output.name).copied().unwrap_or(0);
            let deleted = commit.deleted.get(&output.name);
            output.deleted = deleted.map_or((!output.mode.deletes()).then_some(0), |deleted| deleted.rows);
            output.deleted_files = deleted.and_then(|deleted| deleted.files).unwrap_or(0);
            output.deleted_partitions = deleted.and_then(|deleted| deleted.partitions).unwrap_or(0);
            output.merged_files = deleted.and_then(|deleted| deleted.merged_files).unwrap_or(0);
            output.marked_cells = commit.marked_cells.get(&output.name).copied().unwrap_or(0);
        }
        Self { counters: commit.counters.clone(), ..self }
    }

    /// Gives an aborted run its cause.
    pub(crate) fn or_failed_by(self, cause: Error) -> Self {
        if self.outcome == Outcome::Aborted { Self { error: Some(cause), ..self } } else { self }
    }
}

impl OutputReport {
    pub(super) fn empty(member: &GroupMember) -> Self {
        let (name, location) = (member.name.clone(), member.destination.location().to_owned());
        Self {
            name,
            location,
            mode: member.mode,
            rows: 0,
            deleted: Some(0),
            deleted_files: 0,
            deleted_partitions: 0,
            merged_files: 0,
            marked_cells: 0,
            abandoned: false,
        }
    }
}
