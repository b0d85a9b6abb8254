//! A run as one line of JSON. Keys are only ever added.

use fanfold::PastCommit;
use fanfold::runtime::VertexCounters;
use fanfold::{Outcome, OutputReport, Report};
use serde::{Serialize, Serializer};
use serde_json::{Map, Value, json};

use crate::console::Console;

#[derive(Serialize)]
struct Line<'a> {
    job: &'a str,
    run: &'a str,
    outcome: String,
    sequence: Option<u64>,
    key: Option<&'a str>,
    started: String,
    recovered: bool,
    running: bool,
    #[serde(serialize_with = "by_name")]
    outputs: &'a [OutputReport],
    counters: Map<String, Value>,
    note: Option<String>,
    error: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    files: Option<&'a [String]>,
    #[serde(skip_serializing_if = "Option::is_none")]
    replay: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    compaction: Option<bool>,
}

/// `is_locked` says that a process holds the job's lock, so that an unfinished run is still under way.
pub(crate) fn line(report: &Report, is_locked: bool, console: &Console) -> String {
    text(&line_of(report, is_locked, console))
}

/// With the keys of a run, and more.
pub(crate) fn past_commit(commit: &PastCommit, console: &Console) -> String {
    text(&Line {
        files: Some(&commit.files),
        replay: Some(commit.is_replay),
        compaction: Some(commit.is_compaction),
        ..line_of(&commit.report, false, console)
    })
}

fn line_of<'a>(report: &'a Report, is_locked: bool, console: &Console) -> Line<'a> {
    Line {
        job: &report.job,
        run: &report.run,
        outcome: report.outcome.to_string(),
        sequence: report.sequence,
        key: report.key.as_deref(),
        started: humantime::format_rfc3339_millis(report.started).to_string(),
        recovered: report.recovered,
        running: is_locked && report.outcome == Outcome::Unfinished,
        outputs: &report.outputs,
        counters: report.counters.iter().map(|(vertex, counters)| (vertex.to_owned(), flatten(counters))).collect(),
        note: report.note.as_deref().map(|note| console.scrub(note)),
        error: report.error.as_ref().map(|error| console.scrub(&error.to_string())),
        files: None,
        replay: None,
        compaction: None,
    }
}

fn text(line: &Line<'_>) -> String {
    // Only a map with keys that are not strings could fail.
    serde_json::to_string(line).unwrap_or_default()
}

fn by_name<S: Serializer>(outputs: &[OutputReport], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(outputs.iter().map(|output| {
        let keys = json!({
            "rows": output.rows,
            "deleted": output.deleted,
            "deleted_files": output.deleted_files,
            "deleted_partitions": output.deleted_partitions,
            "merged_files": output.merged_files,
            "marked_cells": output.marked_cells,
            "location": output.location,
            "mode": output.mode,
            "abandoned": output.abandoned,
        });
        (&output.name, keys)
    }))
}

fn flatten(counters: &VertexCounters) -> Value {
    let always = ["rows", "rejected"].map(|name| (name, 0));
    let plain = always.into_iter().chain(counters.iter()).map(|(name, count)| (name, Value::from(count)));
    let groups = counters.groups().map(|group| (group, counters.group(group).collect()));
    plain.chain(groups).collect()
}
