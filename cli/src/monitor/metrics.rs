//! `/metrics`, in Prometheus's text format. Names and labels are only ever added.
//!
//! A counter must never fall, so those of rows leave out the run that is under way.

use std::fmt::Display;
use std::time::{Instant, UNIX_EPOCH};

use fanfold_jobfile::Part;

use super::board::Board;
use super::health::seconds;

pub(super) const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

pub(super) fn render(board: &Board, now: Instant) -> String {
    let mut text = Exposition { job: &board.job, name: "", lines: String::new() };
    of_job(&mut text, board, now);
    of_rows(&mut text, board);
    if !board.log_lag.is_empty() {
        text.gauge("slot_lag_bytes", "The log after a source's committed position, when it last looked.");
        board.log_lag.iter().for_each(|(source, bytes)| text.sample(&[("source", source)], bytes));
    }
    if board.is_following {
        text.gauge("lag_seconds", "All input older than this is committed.");
        text.sample(&[], seconds(now.duration_since(board.caught_up)));
        text.gauge("backlog", "Input left for later epochs: files for a file source, and otherwise rows.");
        for Part { name, .. } in &board.outline.sources {
            text.sample(&[("source", name)], board.backlog.get(name).unwrap_or(&0));
        }
    }
    text.lines
}

fn of_job(text: &mut Exposition<'_>, board: &Board, now: Instant) {
    text.gauge("info", "Always 1; the label has the version.").sample(&[("version", env!("CARGO_PKG_VERSION"))], 1);
    text.gauge("uptime_seconds", "How long this process has run.");
    text.sample(&[], seconds(now.duration_since(board.started)));
    text.gauge("healthy", "0 while commits are stuck, and otherwise 1.");
    text.sample(&[], u8::from(board.health.problem(now).is_none()));
    text.gauge("unfinished", "1 while a run is unfinished.").sample(&[], u8::from(board.unfinished.is_some()));
    text.counter("runs_total", "Runs that have ended, by outcome.");
    board.outcomes.iter().for_each(|(outcome, runs)| text.sample(&[("outcome", outcome)], runs));
    text.counter("task_retries_total", "Failed attempts whose task was tried again.").sample(&[], board.retries);
    let current = board.current.as_ref();
    text.gauge("run_tasks", "The tasks of the run that is under way.").sample(&[], current.map_or(0, |run| run.tasks));
    text.gauge("run_tasks_done", "Those of them that are done.").sample(&[], current.map_or(0, |run| run.tasks_done));
    if let Some(time) = board.last_commit.and_then(|time| time.duration_since(UNIX_EPOCH).ok()) {
        text.gauge("last_commit_timestamp_seconds", "When the job last committed.").sample(&[], seconds(time));
    }
    if let Some(took) = board.runs.iter().find_map(|run| run.seconds) {
        text.gauge("last_run_seconds", "How long the latest run took.").sample(&[], took);
    }
}

fn of_rows(text: &mut Exposition<'_>, board: &Board) {
    let vertices = || board.outline.sources.iter().chain(&board.outline.transforms).map(|part| part.name.as_str());
    let passed = |vertex| board.committed.of_vertex(vertex).0;
    text.counter("rows_total", "Rows that a vertex passed on, in committed runs.");
    vertices().for_each(|vertex| text.sample(&[("vertex", vertex)], passed(vertex)));
    text.gauge("run_rows", "Rows that a vertex has passed on in the run that is under way.");
    for vertex in vertices() {
        text.sample(&[("vertex", vertex)], board.live.of_vertex(vertex).0.saturating_sub(passed(vertex)));
    }
    text.counter("port_rows_total", "Rows that left by a named port, in committed runs.");
    for (outlet, rows) in &board.committed.outlets {
        outlet.port.iter().for_each(|port| text.sample(&[("vertex", &outlet.vertex), ("port", port)], rows));
    }
    text.counter("rejected_rows_total", "Rejected rows by reason, in committed runs.");
    for ((vertex, reason), rows) in &board.committed.reasons {
        text.sample(&[("vertex", vertex), ("reason", reason)], rows);
    }
    text.counter("output_rows_total", "Rows committed to an output.");
    for Part { name, .. } in &board.outline.outputs {
        text.sample(&[("output", name)], board.written.get(name).unwrap_or(&0));
    }
    text.counter("output_deleted_rows_total", "Rows that committed runs deleted from an output.");
    for Part { name, .. } in &board.outline.outputs {
        text.sample(&[("output", name)], board.deleted.get(name).unwrap_or(&0));
    }
}

struct Exposition<'a> {
    job: &'a str,
    /// The metric that samples now belong to.
    name: &'static str,
    lines: String,
}

impl Exposition<'_> {
    fn gauge(&mut self, name: &'static str, help: &str) -> &mut Self {
        self.begin(name, "gauge", help)
    }

    fn counter(&mut self, name: &'static str, help: &str) -> &mut Self {
        self.begin(name, "counter", help)
    }

    fn begin(&mut self, name: &'static str, kind: &str, help: &str) -> &mut Self {
        self.name = name;
        self.lines.push_str(&format!("# HELP fanfold_{name} {help}\n# TYPE fanfold_{name} {kind}\n"));
        self
    }

    /// Prometheus keeps the label `job` for itself.
    fn sample(&mut self, labels: &[(&str, &str)], value: impl Display) {
        let label = |(name, text): &(&str, &str)| {
            format!("{name}=\"{}\"", text.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n"))
        };
        let labels: Vec<String> = [("job_name", self.job)].iter().chain(labels).map(label).collect();
        self.lines.push_str(&format!("fanfold_{}{{{}}} {value}\n", self.name, labels.join(",")));
    }
}
