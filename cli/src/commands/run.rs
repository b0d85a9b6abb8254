//! `fanfold run`.

use fanfold::{Error, ErrorKind, Outcome, Report, RunOptions};
use fanfold_jobfile::{Loader, Scope};

use super::follow::follow;
use crate::args::RunArgs;
use crate::console::{Console, Tone};
use crate::failure::Failure;
use crate::monitor::Monitor;
use crate::report::progress::Watcher;
use crate::report::words::counted;
use crate::signals::stop_on_signal;
use crate::spark::Spark;

pub(super) async fn execute(args: RunArgs, loader: &Loader, console: &Console) -> Result<(), Failure> {
    let spark = Spark::new(&args.spark)?;
    let load = async || {
        let (file, job) = loader.load(&args.job.path, Scope::Everything).await?;
        let job = spark.place(job, &file).map_err(|error| file.explain(&error))?;
        Ok::<_, Failure>((file, job))
    };
    let (file, job) = load().await.map_err(|failure| failure.with_state("nothing was run"))?;
    file.warnings.iter().for_each(|warning| console.say(Tone::Warning, warning));

    let monitor = Monitor::start(&args.monitor, args.follow, &job, &file, console).await?;
    let (job, watcher) = Watcher::watch(job, &file.vertices, args.json, monitor.clone(), console);
    let mut options = RunOptions::new().force(args.force).dry_run(args.dry_run);
    for table in &args.reset_state {
        options = if table.is_empty() { options.reset_state(true) } else { options.reset_table(table) };
    }
    if let Some(key) = &args.key {
        options = options.key(key);
    }
    let result = if args.follow {
        follow((file, job), load, options, &watcher, monitor.as_ref(), console).await
    } else {
        stop_on_signal(job.stop_handle(), console)?;
        let result = job.run_with(options).await.map(drop);
        result.map_err(|error| Failure::from(file.explain(&error)).with_state(state_after(&error, &watcher.ended())))
    };
    spark.stop().await;
    if let Some(monitor) = monitor {
        monitor.close(result.as_ref().err()).await;
    }
    result
}

/// What state the data is in.
pub(super) fn state_after(error: &Error, ended: &[Report]) -> String {
    let by_whom = if ended.iter().any(|run| run.outcome == Outcome::Committed) { " by the new run" } else { "" };
    match (error.kind(), ended.last()) {
        (ErrorKind::Unfinished, Some(run)) if run.outcome == Outcome::Unfinished => {
            format!("run {} is unfinished: its data is kept, and the outputs may differ until it is recovered", run.run)
        }
        (ErrorKind::Unfinished, _) => {
            "a run is unfinished, and the outputs may differ until it is recovered".to_owned()
        }
        (ErrorKind::Busy, _) => "this process changed nothing".to_owned(),
        (_, Some(run)) if run.sequence.is_some() && !run.recovered => {
            let verb = if run.outputs.len() == 1 { "was" } else { "were" };
            let outputs = counted(run.outputs.len() as u64, "output");
            format!("nothing was published{by_whom}; {outputs} {verb} rolled back")
        }
        _ => format!("nothing was published{by_whom}"),
    }
}
