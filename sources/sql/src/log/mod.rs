//! Change data capture from PostgreSQL's logical log.
//!
//! Each run begins a snapshot, and takes from the log the transactions that the snapshot shows and the outputs lack. So
//! whatever the log cannot say, such as a new table's rows or a large value that an update left alone, is read from the
//! snapshot, and all of it is one state of the source. An epoch that needs none of that may stop at an earlier transaction.
//! The slot moves only to what is committed.

mod change;
mod decode;
mod lookup;
mod message;
mod plan;
mod position;
mod rows;
mod server;
mod spool;
mod table;

pub(crate) use self::plan::Log;
pub(crate) use self::rows::LoggedTable;
