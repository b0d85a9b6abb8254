//! `fanfold task`: one attempt at one task of a run that another process drives.

use std::io::{self, BufRead, Read};
use std::time::Duration;

use fanfold::cluster::{TaskEnd, failure_reply, run_task};
use fanfold::{Error, Result, StopHandle};
use fanfold_jobfile::{Loader, PortableJob};
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::console::Console;
use crate::failure::Failure;

/// Descriptions and replies have no stable form, so both ends must be the same release.
pub(crate) const VERSION: &str = env!("CARGO_PKG_VERSION");

/// `EX_TEMPFAIL`.
const TRY_AGAIN: i32 = 75;
/// How long an attempt that nobody waits for may take to remove what it staged.
const WIND_DOWN: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
pub(crate) struct TaskArgs {
    /// Read the description as one line, and give up the attempt when stdin closes
    #[arg(long)]
    attached: bool,
}

#[derive(Deserialize)]
struct Versioned {
    version: serde_json::Value,
}

#[derive(Deserialize)]
struct Description {
    job: PortableJob,
    stage: Box<RawValue>,
    task: Box<RawValue>,
    attempt: u32,
}

pub(super) async fn execute(args: TaskArgs, loader: &Loader, console: &Console) -> Result<(), Failure> {
    match attempt(&args, loader).await.unwrap_or_else(TaskEnd::Failed) {
        TaskEnd::Done(reply) => Ok(console.print(&reply)?),
        TaskEnd::Retry(error) => {
            console.print(&console.scrub(&error.to_string()))?;
            std::process::exit(TRY_AGAIN)
        }
        TaskEnd::Failed(error) => {
            console.print(&failure_reply(&error, |text| console.scrub(text)))?;
            Err(error.into())
        }
    }
}

async fn attempt(args: &TaskArgs, loader: &Loader) -> Result<TaskEnd> {
    let mut text = String::new();
    let read =
        if args.attached { io::stdin().lock().read_line(&mut text) } else { io::stdin().read_to_string(&mut text) };
    read.map_err(|cause| Error::io("cannot read the task's description", cause))?;
    let Description { job, stage, task, attempt } = parse(&text)?;
    let job = job.load(loader)?;
    if args.attached {
        stop_when_stdin_closes(job.stop_handle());
    }
    Ok(run_task(&job, &stage, &task, attempt).await)
}

fn parse(text: &str) -> Result<Description> {
    let unreadable = |cause| {
        Error::invalid("stdin holds no task's description")
            .because(cause)
            .with_help("`fanfold run --engine spark` starts this command, and describes each task")
    };
    let Versioned { version } = serde_json::from_str(text).map_err(unreadable)?;
    if version != VERSION {
        return Err(Error::invalid(format!(
            "the task is described by fanfold version {version}, and this is {VERSION}"
        ))
        .with_help("install the driver's version on the executors, or give `--executor-binary ship`"));
    }
    serde_json::from_str(text).map_err(unreadable)
}

fn stop_when_stdin_closes(job: StopHandle) {
    std::thread::spawn(move || {
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        job.stop();
        std::thread::sleep(WIND_DOWN);
        std::process::exit(TRY_AGAIN);
    });
}
