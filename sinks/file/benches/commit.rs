//! How a commit grows with its tasks and files: `commit [TASKS...]`, by default 1,000, 3,000 and 10,000.
//!
//! Each simulated task writes one row to each of ten partitions, through the real scheduler, journal and file sink.
//! A second run then replaces every file. Each size runs in a process of its own, for its peak memory.

use std::error::Error;
use std::path::Path;
use std::process::Command;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use fanfold::output::Mode;
use fanfold::source::IterSource;
use fanfold::store::Store;
use fanfold::{Event, Job, Output, Phase, Vertex};
use fanfold_sink_file::{FileOutput, Format};
use serde::{Deserialize, Serialize};

const FILES_PER_TASK: u64 = 10;
const TASKS_AT_ONCE: usize = 8;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

#[derive(Serialize, Deserialize)]
struct Row {
    id: u64,
    part: u64,
}

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).filter(|argument| argument != "--bench").collect();
    if let [flag, tasks] = &arguments[..]
        && flag == "--alone"
    {
        return tokio::runtime::Runtime::new()?.block_on(measure(tasks.parse()?));
    }
    println!("  tasks    files  run      tasks s  commit s  commit µs/file  peak MiB");
    for tasks in if arguments.is_empty() { ["1000", "3000", "10000"].map(String::from).to_vec() } else { arguments } {
        if !Command::new(std::env::current_exe()?).args(["--alone", &tasks]).status()?.success() {
            return Err(format!("the run of {tasks} tasks failed").into());
        }
    }
    Ok(())
}

async fn measure(tasks: usize) -> Result<()> {
    let (folder, files) = (tempfile::tempdir()?, tasks as u64 * FILES_PER_TASK);
    for (run, first_id) in [("first", 0), ("replace", files)] {
        let rows = IterSource::in_parts(tasks, move |task| {
            let start = first_id + task as u64 * FILES_PER_TASK;
            (start..start + FILES_PER_TASK).map(|id| Ok(Row { id, part: id % 1000 }))
        });
        let output = FileOutput::new(folder.path().join("out"), Format::Csv).partition_by(["part"]);
        let tasks_ended = Arc::new(OnceLock::new());
        let noted = tasks_ended.clone();
        let job = Job::new("commit")
            .journal(Store::local(folder.path().join("journal"))?)
            .parallelism(TASKS_AT_ONCE)
            .vertex(Vertex::source("rows", rows).parallelism(tasks))
            .output(Output::new("out", output.mode(Mode::ReplacePartitions)).input("rows"))
            .on_event(move |event| {
                if matches!(event, Event::Phase(Phase::Preparing)) {
                    noted.get_or_init(Instant::now);
                }
            });
        let started = Instant::now();
        job.run().await?;
        let tasks_ended = tasks_ended.get().ok_or("the run was never prepared")?;
        let (running, commit) = ((*tasks_ended - started).as_secs_f64(), tasks_ended.elapsed().as_secs_f64());
        let (per_file, peak) = (commit * 1e6 / files as f64, peak_mib()?);
        println!("{tasks:7} {files:8}  {run:8} {running:7.2} {commit:9.2} {per_file:15.0} {peak:9}");
        if read_ids(&folder.path().join("out"))? != (first_id..first_id + files).collect::<Vec<_>>() {
            return Err("the output does not hold each of the run's rows once".into());
        }
    }
    Ok(())
}

/// The one row of each file, in order.
fn read_ids(output: &Path) -> Result<Vec<u64>> {
    let mut ids = Vec::new();
    for partition in output.read_dir()?.flatten().filter(|entry| entry.path().is_dir()) {
        for file in partition.path().read_dir()? {
            ids.push(std::fs::read_to_string(file?.path())?.trim_start_matches("id").trim().parse()?);
        }
    }
    ids.sort_unstable();
    Ok(ids)
}

/// As Linux reports it.
fn peak_mib() -> Result<u64> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).ok_or("the peak memory is unknown")?;
    Ok(peak.trim_end_matches("kB").trim().parse::<u64>()? / 1024)
}
