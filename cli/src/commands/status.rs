//! `fanfold status`.

use std::collections::BTreeMap;

use fanfold::source::Lag;
use fanfold::{ErrorKind, Outcome, Report, StateSummary, Status};
use fanfold_jobfile::{Loader, Scope, printable};
use indicatif::HumanBytes;

use crate::args::StatusArgs;
use crate::console::Console;
use crate::failure::Failure;
use crate::report::words::{aligned, counted};
use crate::report::{json, summary};

pub(super) async fn execute(args: StatusArgs, loader: &Loader, console: &Console) -> Result<(), Failure> {
    let (file, job) = loader.load(&args.job.path, Scope::Journal).await?;
    let status = job.status().await.map_err(|error| file.explain(&error))?;
    if args.json {
        return Ok(status.runs.iter().try_for_each(|run| console.print(&json::line(run, status.running, console)))?);
    }
    let mut text = format!("job `{}`, with its journal in {}\n", job.name(), status.journal);
    text.extend(status.runs.iter().map(|run| describe(run, status.running, console)));
    text.extend(status.state.iter().filter(|state| !state.tables.is_empty()).map(describe_state));
    // The rest of the file may need variables that are not set, and the journal can be shown without it.
    let lags = match loader.load(&args.job.path, Scope::Vertices).await {
        Ok((_, job)) if job.reads_log() && status.state.is_ok() => job.lags().await,
        _ => Ok(BTreeMap::new()),
    };
    for (source, Lag { holder, behind, retained, .. }) in lags.iter().flatten() {
        let [behind, retained] = [behind, retained].map(|bytes| HumanBytes(*bytes));
        text.push_str(&format!(
            "source `{source}`: the lag of {holder} is {behind}, and the server keeps {retained} of log for it\n"
        ));
    }
    text.push_str(verdict(&status));
    console.print(&printable(&text))?;
    // A job that commits faster than its state can be read is not in trouble.
    let harm = status.state.err().or(lags.err()).filter(|error| error.kind() != ErrorKind::Busy);
    harm.map_or(Ok(()), |error| Err(file.explain(&error).into()))
}

pub(super) fn describe(run: &Report, is_locked: bool, console: &Console) -> String {
    let outcome =
        if is_locked && run.outcome == Outcome::Unfinished { "running".into() } else { run.outcome.to_string() };
    let sequence = run.sequence.map(|sequence| format!("#{sequence}")).unwrap_or_default();
    let key = run.key.as_ref().map(|key| format!("  key `{key}`")).unwrap_or_default();
    let started = humantime::format_rfc3339_seconds(run.started);
    let mut text = format!("{sequence}  {started}  {outcome:10}  run {}{key}\n", run.run);
    if let Some(note) = &run.note {
        text.push_str(&format!("  {}\n", console.scrub(note)));
    }
    // Only a run that has committed has counted anything.
    if run.counters.iter().next().is_some() {
        text.push_str(&aligned(&summary::of_outputs(run).collect::<Vec<_>>()));
    }
    text
}

fn describe_state(state: &StateSummary) -> String {
    let counts = [(state.files, "committed file"), (state.keys, "committed key"), (state.partitions, "partition")];
    let counts = counts.into_iter().filter(|(count, _)| *count > 0).map(|(count, noun)| counted(count, noun));
    let size = |bytes: u64| HumanBytes(bytes).to_string();
    let facts: Vec<String> = counts.chain([size(state.tables.values().sum())]).collect();
    let tables: Vec<_> =
        state.tables.iter().map(|(name, bytes)| (format!("table `{name}`"), vec![size(*bytes)])).collect();
    format!("state: {}\n{}", facts.join(", "), aligned(&tables))
}

fn verdict(status: &Status) -> &'static str {
    if status.running {
        "a process is running this job now"
    } else if status.runs.iter().any(|run| run.outcome == Outcome::Unfinished) {
        "a run is unfinished: `fanfold recover` finishes or undoes it, and so does the next `fanfold run`"
    } else if status.runs.is_empty() {
        "no runs yet"
    } else {
        "nothing is unfinished"
    }
}
