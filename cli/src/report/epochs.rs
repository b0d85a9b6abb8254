//! What a following job says on stderr: little enough to run for months.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use fanfold::{Event, Outcome, Report};

use super::summary;
use super::words::{counted, number};
use crate::console::{Console, Tone};

/// The least time between two summaries, and between two warnings of one kind.
const QUIET_FOR: Duration = Duration::from_secs(60);
/// Warnings that differ in a run's name are not told apart from new ones, so their number is limited too.
const MOST_WARNINGS: usize = 20;

pub(super) struct EpochLog {
    console: Console,
    untold: Totals,
    last_summary: Option<Instant>,
    /// When each recent remark was made.
    remarks: HashMap<String, Instant>,
    last_outage_line: Option<Instant>,
    waiting_for: Option<String>,
}

#[derive(Default)]
struct Totals {
    epochs: u64,
    rejected: u64,
    /// By output.
    outputs: BTreeMap<String, OutputTotals>,
}

#[derive(Default)]
struct OutputTotals {
    rows: u64,
    deleted: u64,
    /// Whether some epoch deleted rows that its sink did not count.
    has_uncounted: bool,
}

impl OutputTotals {
    fn describe(&self, output: &str) -> String {
        let deleted = match (self.deleted, self.has_uncounted) {
            (0, false) => String::new(),
            (0, true) => " (an unknown number deleted)".to_owned(),
            (rows, false) => format!(" ({} deleted)", number(rows)),
            (rows, true) => format!(" (at least {} deleted)", number(rows)),
        };
        format!("{} to `{output}`{deleted}", counted(self.rows, "row"))
    }
}

impl EpochLog {
    pub(super) fn new(console: &Console) -> Self {
        let (untold, last_summary, remarks, last_outage_line, waiting_for) = Default::default();
        Self { console: console.clone(), untold, last_summary, remarks, last_outage_line, waiting_for }
    }

    pub(super) fn on_event(&mut self, event: &Event<'_>) {
        match event {
            Event::Planned { tasks, size, .. } => tracing::info!("planned {tasks} tasks over {size} bytes"),
            Event::Backlog { source, left, .. } => tracing::info!("source `{source}` has a backlog of {left}"),
            Event::Retrying { error, .. } => tracing::info!("trying a task again: {error}"),
            Event::Warning(warning) => self.warn(warning),
            Event::RunEnded(report) => self.count(report),
            Event::Idle { waiting_for, .. } => self.idle(*waiting_for),
            Event::Outage { error, lasted, .. } if is_due(self.last_outage_line) => {
                self.last_outage_line = Some(Instant::now());
                let so_far = if *lasted < QUIET_FOR { String::new() } else { format!(", after {}", spell(*lasted)) };
                self.console.say(Tone::Warning, &format!("trying again for as long as it takes{so_far}: {error}"));
            }
            Event::Outage { error, .. } => tracing::info!("trying again: {error}"),
            Event::Resumed { lasted, .. } => {
                self.last_outage_line = None;
                self.console.say(Tone::Note, &format!("the outage is over, after {}", spell(*lasted)));
            }
            _ => {}
        }
        if is_due(self.last_summary) {
            self.summarize();
        }
    }

    /// Tells of the epochs since the last summary.
    pub(super) fn summarize(&mut self) {
        let Totals { epochs: epochs @ 1.., rejected, outputs } = std::mem::take(&mut self.untold) else { return };
        let written = outputs.iter().map(|(output, totals)| totals.describe(output));
        let rejected = if rejected == 0 { String::new() } else { format!("; {} rejected", number(rejected)) };
        let now = humantime::format_rfc3339_seconds(std::time::SystemTime::now());
        let line =
            format!("{now} committed {}: {}{rejected}", counted(epochs, "epoch"), Vec::from_iter(written).join(", "));
        self.console.log(&fanfold_jobfile::printable(&line));
        self.last_summary = Some(Instant::now());
    }

    fn count(&mut self, report: &Report) {
        self.waiting_for = None;
        tracing::info!("run {} is {}", report.run, report.outcome);
        if report.recovered && report.error.is_none() {
            self.console.log(&summary::of_run(report, &[], None, &self.console));
        } else if report.outcome == Outcome::Committed {
            self.untold.epochs += 1;
            self.untold.rejected += report.counters.iter().map(|(_, counters)| counters.get("rejected")).sum::<u64>();
            for output in &report.outputs {
                let totals = self.untold.outputs.entry(output.name.clone()).or_default();
                totals.rows += output.rows;
                totals.deleted += output.deleted.unwrap_or(0);
                totals.has_uncounted |= output.deleted.is_none();
            }
        }
    }

    fn idle(&mut self, waiting_for: Option<&str>) {
        if waiting_for != self.waiting_for.as_deref() {
            self.waiting_for = waiting_for.map(str::to_owned);
            waiting_for.inspect(|what| self.console.say(Tone::Note, &format!("waiting for {what}")));
        }
    }

    fn warn(&mut self, warning: &str) {
        self.remarks.retain(|_, made| made.elapsed() < QUIET_FOR);
        if self.remarks.contains_key(warning) || self.remarks.len() >= MOST_WARNINGS {
            return tracing::info!("{warning}");
        }
        self.remarks.insert(warning.to_owned(), Instant::now());
        self.console.say(Tone::Warning, warning);
    }
}

fn is_due(last: Option<Instant>) -> bool {
    last.is_none_or(|last| last.elapsed() >= QUIET_FOR)
}

fn spell(duration: Duration) -> String {
    humantime::format_duration(Duration::from_secs(duration.as_secs().max(1))).to_string()
}
