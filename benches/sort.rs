//! Sorts ten times the memory budget, and checks the rows, their order, the peak memory and that no spill is left.
//!
//! `cargo bench -p fanfold --bench sort -- [BUDGET_MIB] [TASKS]`. It reads the peak from `/proc`, so it needs Linux.

use std::path::Path;
use std::process::ExitCode;
use std::time::Instant;

use fanfold::arrow::array::{AsArray, RecordBatch};
use fanfold::arrow::datatypes::UInt64Type;
use fanfold::dag::{Blueprint, Edge, InputSchemas};
use fanfold::function::{self, BatchFunction};
use fanfold::runtime::{Collector, Rows};
use fanfold::source::IterSource;
use fanfold::store::Store;
use fanfold::testing::MemoryOutput;
use fanfold::{Job, Output, Vertex};
use serde::{Deserialize, Serialize};

type Failure = Box<dyn std::error::Error>;

const MIB: u64 = 1 << 20;
const TEXT_BYTES: usize = 80;
/// Two numbers, the text and its offset.
const ROW_BYTES: u64 = 8 + 8 + TEXT_BYTES as u64 + 4;
/// What may be needed beyond the tiny run's peak, whatever the budget: the batches in flight, and threads.
const FIXED_ALLOWANCE: u64 = 16 * MIB;

#[derive(Serialize, Deserialize)]
struct Row {
    key: u64,
    id: u64,
    text: String,
}

/// What one task saw.
#[derive(Default, Serialize, Deserialize)]
struct Seen {
    rows: u64,
    checksum: u64,
    out_of_order: u64,
}

/// About four rows share each key, so the order of their ids shows whether the sort is stable.
fn row(id: u64, rows: u64) -> Row {
    let random = fastrand::Rng::with_seed(id).u64(..);
    Row { key: random % rows.div_ceil(4), id, text: format!("{random:016x}").repeat(TEXT_BYTES / 16) }
}

fn checksum(key: u64, id: u64, text: &str) -> u64 {
    twox_hash::XxHash3_64::oneshot(text.as_bytes()).wrapping_mul(2 * id + 1) ^ key
}

#[derive(Default)]
struct Check {
    seen: Seen,
    last: Option<(u64, u64)>,
}

impl BatchFunction for Check {
    fn declare(&self, _: &InputSchemas, vertex: Blueprint) -> fanfold::Result<Blueprint> {
        Ok(vertex.emits(function::schema_of::<Seen>()?))
    }

    async fn call(&mut self, rows: Rows, _: &Collector) -> fanfold::Result<()> {
        let numbers = |name| rows.batch()[name].as_primitive::<UInt64Type>().values();
        let texts = rows.batch()["text"].as_string::<i32>();
        for (index, (&key, &id)) in numbers("key").iter().zip(numbers("id")).enumerate() {
            self.seen.rows += 1;
            self.seen.checksum = self.seen.checksum.wrapping_add(checksum(key, id, texts.value(index)));
            self.seen.out_of_order += u64::from(self.last.replace((key, id)) >= Some((key, id)));
        }
        Ok(())
    }

    async fn finish(&mut self, out: &Collector) -> fanfold::Result<()> {
        out.emit(function::to_batch(std::slice::from_ref(&self.seen))?).await
    }
}

/// Gives the seconds that the job took.
async fn sort(rows: u64, budget: u64, tasks: u64) -> Result<f64, Failure> {
    // The temporary folder may be held in memory.
    let journal = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?;
    let source = IterSource::in_parts(tasks as usize, move |part| {
        (rows * part as u64 / tasks..rows * (part as u64 + 1) / tasks).map(move |id| Ok(row(id, rows)))
    });
    let (seen, edge) = (MemoryOutput::new(), Edge::scatter_gather(["key"]).sorted_by("key"));
    let job = Job::new("sort")
        .journal(Store::local(journal.path())?)
        .memory(budget as usize)
        .parallelism(tasks as usize)
        .vertex(Vertex::source("rows", source))
        .vertex(Vertex::transform("check", function::batches(Check::default)).input_via("rows", edge))
        .output(Output::new("seen", seen.clone()).input("check"));
    let started = Instant::now();
    job.run().await?;
    let seconds = started.elapsed().as_secs_f64();

    check_rows(&seen.batches(), rows)?;
    let mut open_files = std::fs::read_dir("/proc/self/fd")?.flatten().filter_map(|fd| fd.path().read_link().ok());
    if has_spill(journal.path())? || open_files.any(|file| file.starts_with(journal.path())) {
        return Err("a spill file was left".into());
    }
    Ok(seconds)
}

fn check_rows(batches: &[RecordBatch], rows: u64) -> Result<(), Failure> {
    let seen = batches.iter().map(function::from_batch::<Seen>).collect::<Result<Vec<_>, _>>()?;
    let total = |field: fn(&Seen) -> u64| seen.iter().flatten().map(field).fold(0, u64::wrapping_add);
    let expected = (0..rows).map(|id| row(id, rows)).map(|row| checksum(row.key, row.id, &row.text));
    if (total(|seen| seen.rows), total(|seen| seen.checksum)) != (rows, expected.fold(0, u64::wrapping_add)) {
        return Err("the sorted rows are not the input's".into());
    }
    if total(|seen| seen.out_of_order) > 0 { Err("rows are out of order".into()) } else { Ok(()) }
}

fn has_spill(folder: &Path) -> std::io::Result<bool> {
    for entry in std::fs::read_dir(folder)? {
        let path = entry?.path();
        if path.ends_with("spill") || (path.is_dir() && has_spill(&path)?) {
            return Ok(true);
        }
    }
    Ok(false)
}

fn peak_bytes() -> Result<u64, Failure> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).ok_or("the kernel reports no peak")?;
    Ok(peak.trim_end_matches("kB").trim().parse::<u64>()? * 1024)
}

#[tokio::main]
async fn main() -> Result<ExitCode, Failure> {
    let numbers = std::env::args().skip(1).filter(|argument| argument != "--bench").map(|argument| argument.parse());
    let numbers: Vec<std::num::NonZero<u64>> = numbers.collect::<Result<_, _>>()?;
    let argument = |index: usize, default| numbers.get(index).map_or(default, |number| number.get());
    let (budget, tasks) = (argument(0, 128) * MIB, argument(1, 2));
    let rows = 10 * budget / ROW_BYTES;

    sort(1000, budget, tasks).await?;
    let base = peak_bytes()?;
    let seconds = sort(rows, budget, tasks).await?;
    let (peak, limit) = (peak_bytes()?, base + FIXED_ALLOWANCE + budget * 3 / 2);

    let mib = |bytes: u64| bytes as f64 / MIB as f64;
    println!("sorted {rows} rows ({:.0} MiB) in {tasks} tasks and {seconds:.2} s", mib(rows * ROW_BYTES));
    println!("the rows and their order are right, and no spill file is left");
    println!("budget {:.0} MiB, peak RSS {:.1} MiB, tiny run's peak RSS {:.1} MiB", mib(budget), mib(peak), mib(base));
    println!("peak above the tiny run's: {:.2} times the budget", mib(peak - base) / mib(budget));
    println!("limit {:.1} MiB: {}", mib(limit), if peak <= limit { "PASS" } else { "FAIL" });
    Ok(if peak <= limit { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
