//! The conformance kit: puts any sink through the commit contract.

mod cases;
mod marks;
mod rows;
mod trial;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

use self::cases::{CASES, Case};
use self::trial::Trial;
use crate::error::catch_panic;
use crate::output::OutputFormat;
use crate::{Error, Result};

/// After this long, a case counts as hung.
const PATIENCE: Duration = Duration::from_secs(120);

/// One destination of the sink under test, and a view of it from outside the sink.
///
/// The kit writes two columns without nulls: `id` (Int64) and `label` (Utf8). It takes the mode from the format. A
/// format that upserts must have the key `id`, and one that replaces partitions must partition by `label`.
#[async_trait]
pub trait SinkFixture: Send + Sync {
    /// A format for this destination. Each call stands for a new process, so formats should share no memory.
    fn format(&self) -> Arc<dyn OutputFormat>;

    /// The `id` and `label` of each row that a reader sees now, in any order; none if the destination does not exist.
    /// It is also called while a prepared run holds its locks.
    async fn rows(&self) -> Result<Vec<(i64, String)>>;

    /// Names all that is staged at or beside the destination: files, pending uploads, tables. Leave out the journal.
    async fn leftovers(&self) -> Result<Vec<String>>;
}

/// Puts a sink through every case of the commit contract, crashes included, and lists the cases that it fails.
///
/// `fresh` makes a new destination that is empty or missing. Each case gets its own, and runs twice: before the
/// destination has rows, and after. Call it once for each mode that the sink has.
pub async fn check_sink<F: SinkFixture>(fresh: impl AsyncFn() -> F) -> Result<()> {
    let mut failures = Vec::new();
    for case in CASES {
        failures.extend(run_case(case, &[&fresh().await]).await.err());
    }
    Error::all(failures)
}

/// As [`check_sink`], for two destinations that form a commit group, such as two tables of one database.
pub async fn check_commit_group<F: SinkFixture>(fresh: impl AsyncFn() -> (F, F)) -> Result<()> {
    let mut failures = Vec::new();
    for case in CASES {
        let (first, second) = fresh().await;
        failures.extend(run_case(case, &[&first, &second]).await.err());
    }
    Error::all(failures)
}

/// Asserts that nothing is left staged at a destination.
///
/// # Panics
///
/// If something is, or the fixture cannot tell.
pub async fn assert_no_leftovers(fixture: &dyn SinkFixture) {
    let leftovers = fixture.leftovers().await;
    assert!(leftovers.as_ref().is_ok_and(Vec::is_empty), "staged data is left: {leftovers:?}");
}

async fn run_case((name, case): &Case, fixtures: &[&dyn SinkFixture]) -> Result<()> {
    let twice = async {
        let mut trial = Trial::new(fixtures)?;
        case(&mut trial).await?;
        if trial.expects_no_rows() {
            trial.plain_run().await?;
        }
        case(&mut trial).await.map_err(|error| error.prefixed("with earlier rows in place"))
    };
    let result = tokio::time::timeout(PATIENCE, catch_panic(twice)).await;
    let result = result.unwrap_or_else(|_| Err(Error::refused(format!("a call hung for {} s", PATIENCE.as_secs()))));
    result.map_err(|error| error.prefixed(name))
}
