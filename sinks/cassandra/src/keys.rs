//! What preparing must know of the staged rows' keys.

use std::collections::HashSet;

use fanfold::output::{JobContext, Receipt};
use fanfold::{Error, Result};
use fanfold_staging::{Frames, StagedFile};
use futures::{StreamExt, TryStreamExt, stream};
use twox_hash::XxHash3_128;

use crate::connection::{CONCURRENCY, Cells, Connection};
use crate::encode::staged_rows;
use crate::target::{Target, listed};

/// Of a hash in a set that has just grown.
const BYTES_PER_KEY: u64 = 40;
/// Beyond this many, a key that is deleted and later written again may be counted as deleted.
const HELD_DELETIONS: usize = 100_000;

pub(crate) struct Keys<'a> {
    pub(crate) job: &'a JobContext,
    pub(crate) target: &'a Target,
    pub(crate) receipts: &'a [Receipt],
    pub(crate) files: &'a [StagedFile],
}

impl Keys<'_> {
    /// The rows are read once for each share of their keys that fits in memory.
    pub(crate) async fn refuse_repeats(&self) -> Result<()> {
        let rows: u64 = self.receipts.iter().map(Receipt::rows).sum();
        let shares = u128::from((rows * BYTES_PER_KEY).div_ceil(self.job.run().memory().max(1 << 20) as u64));
        for share in 0..shares {
            let (mut frames, mut seen, mut number) = (self.frames(), HashSet::new(), 0);
            while let Some(frame) = frames.next().await? {
                for row in staged_rows(&frame)? {
                    let hash = XxHash3_128::oneshot(row.key);
                    if hash % shares == share && !seen.insert(hash) {
                        let (key, table) = (listed(&self.target.key()), &self.target.table);
                        let message = format!(
                            "two rows have the same key {key}, so the upsert into table `{table}` cannot tell which to keep"
                        );
                        let help =
                            "keep one row for each key in a `sql` transform; in an incremental job, the later row wins";
                        return Err(self.in_row(Error::data(message).with_help(help), number));
                    }
                    number += 1;
                }
            }
        }
        Ok(())
    }

    /// For rows that may be older than the table's.
    pub(crate) async fn refuse_known(&self, connection: &Connection) -> Result<()> {
        let (mut frames, mut passed) = (self.frames(), 0);
        while let Some(frame) = frames.next().await? {
            let keys = Vec::from_iter(staged_rows(&frame)?.iter().map(|row| row.key.to_vec()));
            let known = self.look_up(connection, keys).await?;
            if let Some(place) = known.iter().position(|is_known| *is_known) {
                let message = format!(
                    "table `{}` has a row's key already, perhaps from a later version of the row",
                    self.target.table
                );
                let help = "take the row out of the quarantine, or send its current version through the job";
                return Err(self.in_row(Error::data(message).with_help(help), passed + place as u64));
            }
            passed += known.len() as u64;
        }
        Ok(())
    }

    /// How many of the table's rows the run deletes.
    pub(crate) async fn count_deleted(&self, connection: &Connection) -> Result<u64> {
        let (mut frames, mut held, mut count) = (self.frames(), HashSet::new(), 0);
        loop {
            let frame = frames.next().await?;
            for row in staged_rows(frame.as_deref().unwrap_or_default())? {
                _ = if row.is_deletion { held.insert(row.key.to_vec()) } else { held.remove(row.key) };
            }
            if frame.is_none() || held.len() >= HELD_DELETIONS {
                count +=
                    self.look_up(connection, held.drain().collect()).await?.into_iter().map(u64::from).sum::<u64>();
            }
            if frame.is_none() {
                return Ok(count);
            }
        }
    }

    /// Whether the table has each key.
    async fn look_up(&self, connection: &Connection, keys: Vec<Vec<u8>>) -> Result<Vec<bool>> {
        let what = &format!("read table `{}`", self.target.table);
        let find = &connection.prepare(what, self.target.find(), connection.quorum()).await?;
        let has = |key: Vec<u8>| async move {
            let found = connection.execute(what, find, Cells(&[&key])).await?.into_rows_result();
            Ok(found.map_err(|cause| connection.odd(what, cause))?.rows_num() > 0)
        };
        stream::iter(keys).map(has).buffered(CONCURRENCY).try_collect().await
    }

    fn frames(&self) -> Frames {
        Frames::read(self.job.scratch(), self.files.to_vec())
    }

    fn in_row(&self, error: Error, mut number: u64) -> Error {
        for receipt in self.receipts {
            match number.checked_sub(receipt.rows()) {
                Some(later) => number = later,
                None => return error.in_staged_row(receipt.attempt_id(), number),
            }
        }
        error
    }
}
