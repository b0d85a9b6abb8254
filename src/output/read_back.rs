//! How an output gives its rows back, for `verify` and `replay`.

use arrow::array::RecordBatch;
use async_trait::async_trait;

use super::destination::Mode;
use super::payload::Plan;
use crate::Result;

/// Reads what one destination holds. It changes nothing, and runs on a thread of its own, so it may compute and block.
#[async_trait]
pub trait ReadBack: Send {
    /// Is told of each commit to the destination, oldest first. Its plan is that of the commit group.
    fn expect(&mut self, _mode: Mode, _plan: &Plan) -> Result<()> {
        Ok(())
    }

    /// Is told that the commits so far no longer say what is there.
    fn forget(&mut self) {}

    /// Is told that the history does not account for what the job published before this run. The last call counts.
    fn excuse_before(&mut self, _sequence: u64) {}

    /// Compares what is there, such as files, with what those commits published. If it finds nothing to say, the rows are
    /// counted instead.
    async fn check(&mut self) -> Result<Vec<Finding>> {
        Ok(Vec::new())
    }

    /// How a column of the output's schema comes back.
    fn stored_as(&self, _column: &str) -> StoredAs {
        StoredAs::Itself
    }

    /// The columns by which an upsert finds a row, and whether it also deletes by them.
    fn key(&self) -> (Vec<String>, bool) {
        (Vec::new(), false)
    }

    /// Gives every row, in batches of bounded size, and may be called again. Columns are found by name, and one that a
    /// batch lacks is null. Each has its own type, or is text as in a [line of JSON](super::json_lines).
    async fn read(&mut self, each: &mut (dyn FnMut(RecordBatch) -> Result<()> + Send)) -> Result<()>;
}

/// What a destination makes of a column's values. Outputs that are compared with it are read in the same way.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum StoredAs {
    /// They stay the same values.
    Itself,
    /// Text is kept as JSON, which may change its spacing and the order of its keys.
    Json,
    /// Text is kept as a number.
    Number,
    /// Text is kept as a UUID.
    Uuid,
    /// Text may have got a `'` before it, for spreadsheets.
    Marked,
    /// They cannot be compared, for this reason.
    Unknown(String),
}

/// The result of one comparison, in words.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Finding {
    /// What is as it should be.
    Agrees(String),
    /// What is not. Later lines may show rows.
    Differs(String),
    /// What could not be compared, and why.
    Unchecked(String),
}

impl Finding {
    /// Its words.
    pub fn message(&self) -> &str {
        let (Self::Agrees(message) | Self::Differs(message) | Self::Unchecked(message)) = self;
        message
    }
}
