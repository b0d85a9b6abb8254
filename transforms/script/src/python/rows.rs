//! A function that takes one row at a time.

use fanfold::arrow::array::UInt32Array;
use fanfold::runtime::{Collector, Rejection, Rows};
use fanfold::{Error, Result};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::wire::Wire;
use super::{Mapper, REASON};

/// As Python's objects, rows take many times the memory.
const ROWS_AT_ONCE: usize = 2048;

#[derive(Deserialize)]
struct Reply<'a> {
    /// For each returned row, the index of the row that it came from.
    parents: Vec<u32>,
    /// An index, the column at fault and the message.
    rejected: Vec<(usize, Option<String>, String)>,
    dropped: u64,
    #[serde(borrow)]
    columns: &'a RawValue,
}

pub(super) async fn map(
    mapper: &mut dyn Mapper,
    rows: &Rows,
    (input, output): &(Wire, Wire),
    out: &Collector,
) -> Result<()> {
    for start in (0..rows.len()).step_by(ROWS_AT_ONCE) {
        let rows = rows.slice(start, rows.len().min(start + ROWS_AT_ONCE));
        let json = mapper.map_rows(input.encode(rows.batch())?).await?;
        let reply: Reply<'_> = serde_json::from_slice(&json)
            .map_err(|cause| Error::data("cannot read the function's rows").because(cause))?;
        let rejection = |(index, column, message): (usize, Option<String>, String)| {
            (index, column.into_iter().fold(Rejection::new(REASON, message), Rejection::column))
        };
        out.reject_rows(&rows, reply.rejected.into_iter().map(rejection).collect()).await?;
        if reply.dropped > 0 {
            out.count("dropped", reply.dropped);
        }
        if !reply.parents.is_empty() {
            let batch = output.decode(reply.columns.get())?;
            out.emit(rows.derive(batch, &UInt32Array::from(reply.parents))?).await?;
        }
    }
    Ok(())
}
