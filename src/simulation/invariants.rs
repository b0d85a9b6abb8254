//! What really happened, as seen from outside every process, and the promises that it is held to.

use std::collections::{BTreeMap, BTreeSet};

use super::staging::FOLDER;
use super::store::{JOB, keys_in};
use super::story::{Batch, Launch, Setup};
use super::world::{Row, World};
use crate::output::Mode;
use crate::{Error, ErrorKind, Outcome, Report, Result};

#[derive(Default)]
pub(super) struct Truth {
    /// The first broken promise.
    pub(super) violation: Option<String>,
    /// By process.
    pub(super) launches: Vec<Launch>,
    pub(super) outputs: Vec<(&'static str, Mode)>,
    /// The processes that read a committed file again, for the outputs that other runs had replaced since.
    rebuilders: BTreeSet<usize>,
    /// The process that set up each sequence number.
    owners: BTreeMap<u64, usize>,
    /// The first outcome ever stored for each sequence number: the process that it commits, if any.
    outcomes: BTreeMap<u64, Option<usize>>,
    /// Every row that an output has ever shown.
    shown: BTreeSet<(String, Row)>,
    /// The processes that said that they had published nothing.
    denials: BTreeSet<usize>,
}

impl Truth {
    pub(super) fn require(&mut self, holds: bool, broken: impl FnOnce() -> String) {
        if !holds {
            self.violation.get_or_insert_with(broken);
        }
    }

    /// Sinks name what they stage, and fence what they load, by the sequence number.
    pub(super) fn run_set_up(&mut self, sequence: u64, process: usize) {
        let owner = *self.owners.entry(sequence).or_insert(process);
        self.require(owner == process, || format!("processes {owner} and {process} both ran as run {sequence}"));
    }

    pub(super) fn outcome_written(&mut self, sequence: u64, commits: Option<usize>) {
        if self.outcomes.contains_key(&sequence) {
            return;
        }
        if let Some(process) = commits {
            let Launch { batch, is_forced, is_dry, .. } = self.launches[process];
            self.require(!is_dry, || format!("process {process} committed a dry run"));
            let is_repeat = !is_forced && self.has_committed(batch);
            let replaces = self.outputs.iter().any(|(_, mode)| *mode == Mode::Replace);
            let is_latest = self.commits().last().is_some_and(|latest| self.launches[latest].batch == batch);
            let may_rebuild = replaces && matches!(batch, Batch::File(_)) && !is_latest;
            self.require(!is_repeat || may_rebuild, || format!("process {process} committed {batch:?} again"));
            self.rebuilders.extend(is_repeat.then_some(process));
        }
        self.outcomes.insert(sequence, commits);
    }

    pub(super) fn row_shown(&mut self, output: &str, row: Row) {
        let is_committed = self.commits().any(|process| process == row.0);
        self.require(is_committed, || format!("`{output}` shows row {row:?}, whose run has not committed"));
        let is_new = self.shown.insert((output.to_owned(), row));
        self.require(is_new, || format!("`{output}` got row {row:?} twice"));
    }

    /// Checks the report of any run, whether by its own process or by a recovery.
    pub(super) fn run_reported(&mut self, reporter: usize, report: &Report) {
        let Some(sequence) = report.sequence else { return };
        let committed = self.outcomes.get(&sequence).copied().flatten();
        let is_true = match report.outcome {
            Outcome::Committed => committed.is_some_and(|process| {
                let rows = |mode| self.rows_of(process, mode).count() as u64;
                self.is_published(process) && report.outputs.iter().all(|output| output.rows == rows(output.mode))
            }),
            Outcome::Aborted | Outcome::DryRun => committed.is_none(),
            Outcome::Skipped | Outcome::Unfinished => true,
        };
        self.require(is_true, || format!("process {reporter} wrongly reported run {sequence} as {}", report.outcome));
    }

    /// Checks what a call to run the job returned.
    pub(super) fn run_returned(&mut self, process: usize, result: &Result<Report>) {
        let batch = self.launches[process].batch;
        match result.as_ref().map(|report| report.outcome) {
            Ok(Outcome::Committed) => {
                self.require(self.is_published(process), || format!("process {process} wrongly claimed a commit"));
            }
            Ok(Outcome::Skipped) => {
                let is_loaded = |other: usize| self.launches[other].batch == batch && self.is_published(other);
                let is_true = batch != Batch::Unnamed && self.commits().any(is_loaded);
                self.require(is_true, || format!("process {process} skipped {batch:?}, which is not published"));
                self.denials.insert(process);
            }
            Err(error) if error.kind() == ErrorKind::Unfinished => {}
            Ok(Outcome::DryRun) | Err(_) => drop(self.denials.insert(process)),
            Ok(other) => self.require(false, || format!("process {process} succeeded as {other}")),
        }
    }

    /// Crashes and failed calls never damage the journal, and nothing panics.
    pub(super) fn failed(&mut self, process: usize, error: &Error) {
        let is_sound = error.iter().all(|error| !matches!(error.kind(), ErrorKind::Damaged | ErrorKind::Panic));
        self.require(is_sound, || format!("process {process} failed with: {error}"));
    }

    /// The committed processes, in the order of their runs.
    fn commits(&self) -> impl Iterator<Item = usize> {
        self.outcomes.values().flatten().copied()
    }

    fn has_committed(&self, batch: Batch) -> bool {
        batch != Batch::Unnamed && self.commits().any(|process| self.launches[process].batch == batch)
    }

    /// What a commit gives an output of this mode.
    fn rows_of(&self, process: usize, mode: Mode) -> impl Iterator<Item = Row> {
        let is_left_out = mode == Mode::Append && self.rebuilders.contains(&process);
        (0..if is_left_out { 0 } else { self.launches[process].tasks }).map(move |task| (process, task))
    }

    fn is_published(&self, process: usize) -> bool {
        let has_all = |&(output, mode): &(&str, Mode)| {
            self.rows_of(process, mode).all(|row| self.shown.contains(&(output.to_owned(), row)))
        };
        self.commits().any(|committed| committed == process) && self.outputs.iter().all(has_all)
    }
}

/// What must hold once every process has ended, and one more has recovered the job in peace.
pub(super) fn check_the_end(world: &mut World, setup: &Setup) {
    let commits: Vec<usize> = world.truth.commits().collect();
    for &(output, mode) in &setup.outputs {
        let kept = if mode == Mode::Replace { &commits[commits.len().saturating_sub(1)..] } else { &commits };
        let mut expected: Vec<Row> = kept.iter().flat_map(|&process| world.truth.rows_of(process, mode)).collect();
        let mut seen = match output {
            FOLDER => world.folder.visible.values().copied().collect(),
            table => world.database.tables.get(table).cloned().unwrap_or_default(),
        };
        expected.sort();
        seen.sort();
        world.truth.require(seen == expected, || format!("`{output}` ends with {seen:?}, not {expected:?}"));
    }
    for process in commits {
        let truth = &mut world.truth;
        truth.require(truth.is_published(process), || format!("process {process}'s commit was never fully published"));
        truth.require(!truth.denials.contains(&process), || format!("process {process} denied its commit"));
    }
    let leftovers = leftovers(world, setup);
    world.truth.require(leftovers.is_empty(), || format!("recovery left {leftovers:?}"));
}

fn leftovers(world: &World, setup: &Setup) -> Vec<String> {
    let keys = |folder: &str| Vec::from_iter(keys_in(world, &format!("{JOB}/{folder}/")).cloned());
    let mut leftovers = Vec::from_iter(world.folder.staged.keys().map(|name| format!("the staged file {name:?}")));
    leftovers.extend(keys("staging"));

    let records = keys("records");
    let is_named = |file: &String| {
        let name = file.rsplit('/').next().unwrap();
        records.iter().any(|record| str::from_utf8(&world.objects[record]).unwrap().contains(name))
    };
    leftovers.extend(keys("state").into_iter().filter(|file| !is_named(file)));
    // Recovery does not touch a job that has no journal yet.
    if !records.is_empty() {
        leftovers.extend(keys("lease"));
    }
    // Four records for each run above the floor and for the latest commit, then the floor and the journal's id.
    if records.len() as u64 > 4 * 2 * setup.kept_runs + 2 {
        leftovers.extend(records);
    }
    leftovers
}
