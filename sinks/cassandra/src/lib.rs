//! A [fanfold] output that upserts rows into a Cassandra table.
//!
//! Cassandra has no transactions. So rows are checked and staged in the journal's store, and written only after the run's
//! outcome, each with a write timestamp that the plan fixes. Writing them again changes nothing, and a later run's win.
//!
//! ```
//! use fanfold::Output;
//! use fanfold_sink_cassandra::CassandraOutput;
//!
//! let table = CassandraOutput::new("cassandra://127.0.0.1:9042/shop", "orders").key(["order_id"]);
//! let output = Output::new("serving", table).input("clean");
//! ```

mod address;
mod catalog;
mod committer;
mod connection;
mod encode;
mod keys;
mod kinds;
mod marks;
mod output;
mod read_back;
mod target;
mod types;
mod values;
mod writer;

pub use kinds::kinds;
pub use output::{CassandraOutput, Consistency};
