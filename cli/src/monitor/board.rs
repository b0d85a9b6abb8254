//! What is known of the job, kept up to date from its events. Its size does not grow with the number of runs.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::{Duration, Instant, SystemTime};

use fanfold::runtime::Counters;
use fanfold::{Event, Outcome, OutputReport, Phase, Report};
use fanfold_jobfile::{Outline, Part};
use serde::Serialize;

use super::health::{Fault, Health, seconds};
use super::totals::{REJECTED, Rates, Totals};
use crate::failure::Failure;
use crate::report::words;

const RUNS_KEPT: usize = 20;

pub(super) struct Board {
    pub(super) job: String,
    pub(super) is_following: bool,
    pub(super) outline: Outline,
    pub(super) lookups: BTreeSet<String>,
    pub(super) exit_status: Option<u8>,
    pub(super) started: Instant,
    pub(super) phase: &'static str,
    pub(super) health: Health,
    pub(super) current: Option<Progress>,
    /// What this process has committed.
    pub(super) committed: Totals,
    /// That, and what the current run has counted.
    pub(super) live: Totals,
    pub(super) rates: Rates,
    /// The rows that this process has committed, by output.
    pub(super) written: BTreeMap<String, u64>,
    /// The rows that it has deleted, as far as the sinks count them.
    pub(super) deleted: BTreeMap<String, u64>,
    pub(super) outcomes: BTreeMap<String, u64>,
    pub(super) retries: u64,
    pub(super) last_commit: Option<SystemTime>,
    /// Newest first.
    pub(super) runs: VecDeque<Run>,
    pub(super) unfinished: Option<Run>,
    pub(super) backlog: BTreeMap<String, u64>,
    /// By source, the bytes of its log after the committed position.
    pub(super) log_lag: BTreeMap<String, u64>,
    /// All the input that there was at this time is committed.
    pub(super) caught_up: Instant,
    next_backlog: BTreeMap<String, u64>,
    looked_for_input: Option<Instant>,
    /// The latest run that this process planned, and when it looked for input, until its rows are counted.
    own_run: Option<(String, Instant)>,
}

#[derive(Clone, Serialize)]
pub(super) struct Progress {
    run: String,
    pub(super) tasks: usize,
    pub(super) tasks_done: usize,
    size: u64,
    read: u64,
}

/// A run that has ended. It leaves out the report's note and error, which may quote rows.
#[derive(Clone, Serialize)]
pub(super) struct Run {
    run: String,
    sequence: Option<u64>,
    outcome: String,
    started: String,
    pub(super) seconds: Option<f64>,
    recovered: bool,
    outputs: BTreeMap<String, RunOutput>,
    rejected: u64,
    error: Option<Fault>,
}

#[derive(Clone, Serialize)]
struct RunOutput {
    rows: u64,
    deleted: Option<u64>,
    abandoned: bool,
}

impl Board {
    pub(super) fn new(job: &str, is_following: bool, stuck_after: Option<Duration>, now: Instant) -> Self {
        Self {
            job: job.to_owned(),
            is_following,
            outline: Outline::default(),
            lookups: BTreeSet::new(),
            exit_status: None,
            started: now,
            phase: "starting",
            health: Health::new(is_following, stuck_after, now),
            current: None,
            committed: Totals::default(),
            live: Totals::default(),
            rates: Rates::default(),
            written: BTreeMap::new(),
            deleted: BTreeMap::new(),
            outcomes: [Outcome::Committed, Outcome::Aborted].iter().map(|outcome| (outcome.to_string(), 0)).collect(),
            retries: 0,
            last_commit: None,
            runs: VecDeque::new(),
            unfinished: None,
            backlog: BTreeMap::new(),
            log_lag: BTreeMap::new(),
            caught_up: now,
            next_backlog: BTreeMap::new(),
            looked_for_input: None,
            own_run: None,
        }
    }

    pub(super) fn apply(&mut self, event: &Event<'_>, now: Instant) {
        let has_got_further = self.health.waits.apply(event);
        match event {
            Event::Phase(phase) => self.enter(*phase, now),
            Event::Planned { run, tasks, size, .. } => self.plan(run, *tasks, *size, now),
            Event::Read { done, .. } => self.current.iter_mut().for_each(|current| current.read = *done),
            Event::TaskDone { done, .. } => self.current.iter_mut().for_each(|current| current.tasks_done = *done),
            Event::Counted { counters, .. } => self.count(counters, now),
            Event::Backlog { source, left, .. } => drop(self.next_backlog.insert((*source).to_owned(), *left)),
            Event::Lag { source, bytes, .. } => drop(self.log_lag.insert((*source).to_owned(), *bytes)),
            Event::Retrying { .. } => return self.retries += 1,
            Event::RunEnded(report) => return self.end_run(report, now),
            Event::Idle { waiting_for, .. } => return self.rest(waiting_for.is_some(), now),
            Event::Outage { error, lasted, .. } => {
                self.phase = "retrying";
                return self.health.outage = Some((now.checked_sub(*lasted).unwrap_or(now), Fault::of(error)));
            }
            Event::Resumed { .. } => return self.health.outage = None,
            _ if has_got_further => {}
            _ => return,
        }
        self.health.working = Some(now);
    }

    /// Lists a run that the journal held when this process started.
    pub(super) fn remember(&mut self, report: &Report) {
        if report.outcome == Outcome::Committed {
            self.last_commit = Some(report.started);
        }
        if report.outcome == Outcome::Unfinished {
            self.health.unfinished = Some((self.started, None));
        }
        self.list(report, None);
    }

    pub(super) fn end(&mut self, failure: Option<&Failure>, now: Instant) {
        self.exit_status = Some(failure.map_or(0, |failure| failure.exit as u8));
        self.health.failure = failure.and_then(Failure::first_error).map(|error| (now, Fault::of(error)));
        self.rates = Rates::default();
        (self.phase, self.current, self.health.working) = ("ended", None, None);
    }

    fn enter(&mut self, phase: Phase, now: Instant) {
        self.phase = words::phase(phase);
        if phase == Phase::Checking {
            self.looked_for_input = Some(now);
        }
    }

    fn plan(&mut self, run: &str, tasks: usize, size: u64, now: Instant) {
        self.current = Some(Progress { run: run.to_owned(), tasks, tasks_done: 0, size, read: 0 });
        // An incremental run is planned again for each pass through the DAG.
        if self.own_run.as_ref().is_some_and(|(own, _)| own == run) {
            return;
        }
        self.own_run = Some((run.to_owned(), self.looked_for_input.take().unwrap_or(now)));
        self.backlog = std::mem::take(&mut self.next_backlog);
    }

    fn count(&mut self, uncommitted: &Counters, now: Instant) {
        self.rates.before_change(&self.live, now);
        self.live = self.committed.clone();
        self.live.add(uncommitted);
    }

    fn rest(&mut self, is_waiting: bool, now: Instant) {
        self.phase = if is_waiting { "waiting" } else { "idle" };
        (self.health.working, self.health.outage, self.caught_up) = (None, None, now);
        (self.unfinished, self.health.unfinished) = (None, None);
        self.backlog.clear();
        self.next_backlog.clear();
    }

    fn end_run(&mut self, report: &Report, now: Instant) {
        let planned = self.own_run.as_ref().filter(|(run, _)| *run == report.run).map(|(_, planned)| *planned);
        // A run ends again at each try to recover it, and when its cleanup had failed.
        let outcome = report.outcome.to_string();
        if !self.runs.iter().any(|run| run.run == report.run && run.outcome == outcome) {
            *self.outcomes.entry(outcome).or_default() += 1;
        } else if report.outcome != Outcome::Unfinished {
            return;
        }
        if report.outcome == Outcome::Unfinished {
            let since = self.health.unfinished.as_ref().map_or(now, |(since, _)| *since);
            self.health.unfinished = Some((since, report.error.as_ref().map(Fault::of)));
        }
        if report.outcome == Outcome::Committed {
            self.last_commit = Some(SystemTime::now());
            self.commit(report, planned);
        }
        self.count(&Counters::default(), now);
        self.list(report, planned.map(|planned| now.duration_since(planned)));
        self.current = None;
        // A recovery is followed at once by the job's own run.
        (self.phase, self.health.working) = if report.recovered { ("checking", Some(now)) } else { ("idle", None) };
    }

    /// `planned` is `None` for the run of an earlier process, which this one has recovered.
    fn commit(&mut self, report: &Report, planned: Option<Instant>) {
        self.own_run = None;
        self.health.outage = None;
        self.committed.add(&report.counters);
        for output in &report.outputs {
            // One that stands for several tables has their sum.
            let is_own = |part: &&Part| {
                output.name.strip_prefix(&part.name).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
            };
            let name = self.outline.outputs.iter().filter(is_own).map(|part| &part.name).max().unwrap_or(&output.name);
            *self.written.entry(name.clone()).or_default() += output.rows;
            *self.deleted.entry(name.clone()).or_default() += output.deleted.unwrap_or(0);
        }
        if let Some(planned) = planned.filter(|_| self.backlog.values().all(|left| *left == 0)) {
            self.caught_up = planned;
        }
    }

    fn list(&mut self, report: &Report, took: Option<Duration>) {
        let output = |output: &OutputReport| {
            let OutputReport { rows, deleted, abandoned, .. } = *output;
            (output.name.clone(), RunOutput { rows, deleted, abandoned })
        };
        let run = Run {
            run: report.run.clone(),
            sequence: report.sequence,
            outcome: report.outcome.to_string(),
            started: humantime::format_rfc3339_millis(report.started).to_string(),
            seconds: took.map(seconds),
            recovered: report.recovered,
            outputs: report.outputs.iter().map(output).collect(),
            rejected: report.counters.iter().map(|(_, counters)| counters.get(REJECTED)).sum(),
            error: report.error.as_ref().map(Fault::of),
        };
        if report.outcome == Outcome::Unfinished {
            self.unfinished = Some(run.clone());
        } else if self.unfinished.as_ref().is_some_and(|unfinished| report.sequence >= unfinished.sequence) {
            (self.unfinished, self.health.unfinished) = (None, None);
        }
        self.runs.retain(|listed| listed.run != run.run);
        self.runs.push_front(run);
        self.runs.truncate(RUNS_KEPT);
    }
}
