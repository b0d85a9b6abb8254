//! A run in words. Its counts account for every row.

use std::time::Duration;

use fanfold::output::Mode;
use fanfold::runtime::VertexCounters;
use fanfold::{Outcome, OutputReport, Place, Report};
use fanfold_jobfile::printable;

use super::words::{self, aligned, counted, number};
use crate::console::Console;

/// The counters that have their own place in a vertex's line.
const ACCOUNTED: [&str; 6] = ["rows", "read", "rejected", "blank", "dropped", "files"];

/// Beyond so many, the tables in which nothing happened get no line.
const ALL_SHOWN: usize = 20;

pub(crate) fn of_run(report: &Report, vertices: &[Place], took: Option<Duration>, console: &Console) -> String {
    let note = report.note.as_deref().map(|note| console.scrub(note)).unwrap_or_default();
    let took = took.map(|took| format!(" in {:.2} s", took.as_secs_f64())).unwrap_or_default();
    let run = format!("run {} of job `{}`", report.run, report.job);
    let headline = match report.outcome {
        Outcome::Skipped if note.starts_with("waiting for") || note.starts_with("nothing to ") => {
            return format!("skipped: {note}");
        }
        Outcome::Skipped => return format!("skipped: {note}; `--force` runs the job anyway"),
        Outcome::Committed if report.recovered => {
            format!("recovered: {run} had committed, and is now finished; no row was written twice")
        }
        Outcome::Committed => format!("committed: {run}{took}"),
        _ if report.recovered => return format!("recovered: {run} was undone; nothing of it was published"),
        Outcome::DryRun => format!("dry run: {run}{took}; every output was prepared, and nothing was published"),
        outcome => return format!("{outcome}: {run}: {note}"),
    };

    let mut rows = Vec::new();
    let mut unplaced: Vec<_> = report.counters.iter().collect();
    for place in vertices {
        let (Place::Source(name) | Place::Transform(name)) = place else { continue };
        let own = Vec::from_iter(unplaced.extract_if(.., |(counted, _)| counted.split('.').next() == Some(name)));
        // A source that stands for tables has no rows of its own.
        let is_idle =
            |counters: &VertexCounters| own.len() > ALL_SHOWN && counters.get("rows") + counters.get("rejected") == 0;
        for (counted, counters) in
            own.iter().filter(|(counted, counters)| own.len() == 1 || (counted != name && !is_idle(counters)))
        {
            rows.push((
                if counted == name { place.to_string() } else { Place::Source((*counted).to_owned()).to_string() },
                of_vertex(counters),
            ));
        }
    }
    // A recovery does not read the job file's vertices.
    rows.extend(unplaced.into_iter().map(|(name, counters)| (format!("vertex `{name}`"), of_vertex(counters))));
    rows.extend(of_outputs(report));
    format!("{headline}\n{}", aligned(&rows))
}

/// A label and lines for each output of a run that has rows.
pub(crate) fn of_outputs(report: &Report) -> impl Iterator<Item = (String, Vec<String>)> {
    let is_idle = |output: &&OutputReport| {
        report.outputs.len() > ALL_SHOWN
            && output.name.contains('.')
            && (output.rows, output.deleted, output.merged_files, output.deleted_files) == (0, Some(0), 0, 0)
            && !output.abandoned
    };
    let idle = Some(report.outputs.iter().filter(is_idle).count() as u64).filter(|idle| *idle > 0);
    let shown = report.outputs.iter().filter(move |output| !is_idle(output)).map(|output| {
        let (verb, deleted) = match report.outcome {
            Outcome::Committed => ("written to", "deleted"),
            Outcome::DryRun => ("would be written to", "would be deleted"),
            _ => ("for", "to be deleted"),
        };
        let line = if output.abandoned {
            abandoned(output)
        } else {
            format!("{} {verb} {} ({})", counted(output.rows, "row"), output.location, words::mode(output.mode))
        };
        let marked = (output.marked_cells > 0)
            .then(|| format!("  {} marked as text, for spreadsheets", counted(output.marked_cells, "cell")));
        let merged =
            (output.merged_files > 0).then(|| format!("  {} merged", counted(output.merged_files, "small file")));
        let details = deletion(output, deleted).into_iter().chain(merged).chain(marked).filter(|_| !output.abandoned);
        let lines = [line].into_iter().chain(details);
        (Place::Output(output.name.clone()).to_string(), lines.collect())
    });
    shown.chain(idle.map(|idle| (counted(idle, "output"), vec!["no rows written or deleted".to_owned()])))
}

fn deletion(output: &OutputReport, verb: &str) -> Option<String> {
    let units = [(output.deleted_files, "file"), (output.deleted_partitions, "partition")];
    let units = Vec::from_iter(units.iter().filter(|(count, _)| *count > 0).map(|(count, unit)| counted(*count, unit)));
    let rows = match output.deleted {
        Some(0) if units.is_empty() => return None,
        Some(0) if output.mode == Mode::Append => {
            return Some(format!("  {} {verb}", counted(output.deleted_files, "old file")));
        }
        Some(rows) => counted(rows, "row"),
        None => "an unknown number of rows".to_owned(),
    };
    let units = if units.is_empty() { String::new() } else { format!(", in {}", units.join(" of ")) };
    Some(format!("  {rows} {verb}{units}"))
}

fn abandoned(output: &OutputReport) -> String {
    let stale = match output.mode {
        Mode::Append => "",
        _ => ",\nand may still hold rows that they were to replace",
    };
    format!("abandoned: {} will lack some or all of the run's {}{stale}", output.location, counted(output.rows, "row"))
}

fn of_vertex(counters: &VertexCounters) -> Vec<String> {
    let has = |wanted: &str| counters.iter().any(|(name, _)| name == wanted);
    let fates = [("rows", "passed on"), ("rejected", "rejected"), ("blank", "blank"), ("dropped", "dropped")];
    let fates: Vec<(u64, &str)> = fates.iter().map(|(name, fate)| (counters.get(name), *fate)).collect();
    // Only a transform counts what it reads. For a source it is all that became of its rows.
    let read = if has("read") { counters.get("read") } else { fates.iter().map(|(count, _)| count).sum() };
    let files = if has("files") { format!(" from {}", counted(counters.get("files"), "file")) } else { String::new() };
    let shown = fates.iter().enumerate().filter(|(index, (count, _))| *index == 0 || *count > 0);
    let mut lines = vec![format!("{} read{files}: {}", counted(read, "row"), list(shown.map(|(_, fate)| *fate)))];

    for group in counters.groups() {
        if group == "ignored_columns" {
            let names = Vec::from_iter(counters.group(group).map(|(name, _)| format!("`{}`", printable(name))));
            lines.push(format!("  columns not read: {}", names.join(", ")));
            continue;
        }
        let mut counts: Vec<(u64, &str)> = counters.group(group).map(|(name, count)| (count, name)).collect();
        counts.sort_by_key(|(count, _)| std::cmp::Reverse(*count));
        let heading = match group {
            "reasons" => "rejected for",
            "ports" => "by port",
            other => other,
        };
        lines.push(format!("  {heading}: {}", list(counts)));
    }
    let others = counters.iter().filter(|(name, count)| !ACCOUNTED.contains(name) && *count > 0);
    let others = list(others.map(|(name, count)| (count, name)));
    lines.extend((!others.is_empty()).then(|| format!("  also counted: {others}")));
    lines
}

fn list<'a>(counts: impl IntoIterator<Item = (u64, &'a str)>) -> String {
    counts.into_iter().map(|(count, what)| format!("{} {what}", number(count))).collect::<Vec<_>>().join(", ")
}
