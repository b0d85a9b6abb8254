//! Follows a job's events: the progress bar, warnings, and each run's end.

use std::sync::{Arc, Mutex};
use std::time::Instant;

use fanfold::{Event, Job, Phase, Place, Report};
use indicatif::ProgressStyle;

use super::epochs::EpochLog;
use super::waits::Waits;
use super::{json, summary, words};
use crate::console::{Console, Tone, lock};
use crate::monitor::Monitor;

const SPINNER: &str = "{spinner} {msg} {elapsed}";
const BAR: &str = "{spinner} {msg} [{bar:30}] {percent:>3}% {binary_bytes_per_sec}, {elapsed}";

pub(crate) struct Watcher {
    console: Console,
    as_json: bool,
    vertices: Vec<Place>,
    started: Instant,
    ended: Mutex<Vec<Report>>,
    /// For a following job, which has neither a bar nor a summary of each run.
    epochs: Mutex<Option<EpochLog>>,
    waits: Mutex<Waits>,
    doing: Mutex<&'static str>,
}

impl Watcher {
    pub(crate) fn watch(
        job: Job,
        vertices: &[Place],
        as_json: bool,
        monitor: Option<Monitor>,
        console: &Console,
    ) -> (Job, Arc<Self>) {
        let (console, vertices) = (console.clone(), vertices.to_vec());
        let (ended, epochs, waits, doing) = Default::default();
        let watcher =
            Arc::new(Self { console, as_json, vertices, started: Instant::now(), ended, epochs, waits, doing });
        let observer = watcher.clone();
        let job = job.on_event(move |event| {
            monitor.iter().for_each(|monitor| monitor.observe(event));
            observer.on_event(event);
        });
        (job, watcher)
    }

    pub(crate) fn follow_epochs(&self) {
        *lock(&self.epochs) = Some(EpochLog::new(&self.console));
    }

    /// Tells of the epochs that no summary has yet.
    pub(crate) fn sum_up(&self) {
        lock(&self.epochs).iter_mut().for_each(EpochLog::summarize);
    }

    /// The runs that have ended, a recovered one first; of epochs, only the last.
    pub(crate) fn ended(&self) -> Vec<Report> {
        lock(&self.ended).clone()
    }

    fn on_event(&self, event: &Event<'_>) {
        let due = {
            let mut waits = lock(&self.waits);
            waits.apply(event);
            waits.due()
        };
        due.iter().for_each(|line| self.console.say(Tone::Note, line));
        if let Some(epochs) = lock(&self.epochs).as_mut() {
            if let Event::RunEnded(report) = event {
                *lock(&self.ended) = vec![Report::clone(report)];
                self.print_json(report);
            }
            return epochs.on_event(event);
        }
        match event {
            Event::Phase(phase) => self.enter(*phase),
            Event::Planned { tasks, size, .. } => {
                tracing::info!("planned {tasks} tasks over {size} bytes");
                self.console.progress().inspect(|bar| bar.set_length(*size));
            }
            Event::Read { done, .. } => drop(self.console.progress().inspect(|bar| bar.set_position(*done))),
            Event::Awaiting { .. } | Event::Answered { .. } => self.show_doing(),
            Event::TaskDone { done, .. } => tracing::debug!("{done} tasks are done"),
            Event::Retrying { error, .. } => self.console.say(Tone::Warning, &format!("trying a task again: {error}")),
            Event::Warning(warning) => self.console.say(Tone::Warning, warning),
            Event::RunEnded(report) => self.end(report),
            _ => {}
        }
    }

    fn enter(&self, phase: Phase) {
        let doing = words::phase(phase);
        tracing::info!("{doing}");
        let Some(bar) = self.console.progress() else { return };
        let has_size = phase == Phase::Running && bar.length().is_some_and(|size| size > 0);
        if let Ok(style) = ProgressStyle::with_template(if has_size { BAR } else { SPINNER }) {
            bar.set_style(style.progress_chars("=> "));
        }
        *lock(&self.doing) = doing;
        self.show_doing();
    }

    fn show_doing(&self) {
        let waits = lock(&self.waits).in_words().map(|outputs| format!(", waiting for {outputs}")).unwrap_or_default();
        self.console
            .progress()
            .inspect(|bar| bar.set_message(self.console.scrub(&format!("{}{waits}", lock(&self.doing)))));
    }

    fn end(&self, report: &Report) {
        lock(&self.ended).push(report.clone());
        self.console.hide_progress();
        // A failure is told once, when the command ends.
        if report.error.is_none() {
            let took = Some(self.started.elapsed()).filter(|_| !report.recovered);
            self.console.log(&summary::of_run(report, &self.vertices, took, &self.console));
        }
        self.print_json(report);
    }

    fn print_json(&self, report: &Report) {
        // What happened stands, whether or not it can be told.
        if self.as_json
            && let Err(error) = self.console.print(&json::line(report, false, &self.console))
        {
            self.console.say(Tone::Warning, error.message());
        }
    }
}
