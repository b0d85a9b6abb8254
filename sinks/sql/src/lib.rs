//! SQLite, PostgreSQL and MySQL outputs for fanfold.
//!
//! Tasks encode their rows and stage them in the journal's store. Preparing loads them in one open transaction per
//! database, and publishing commits it. A row in `_fanfold_commits`, advanced by that same transaction, tells a
//! recovery whether to load them again.
//!
//! ```
//! use fanfold::Output;
//! use fanfold::output::Mode;
//! use fanfold_sink_sql::SqlOutput;
//!
//! let table = SqlOutput::new("sqlite://out/shop.db", "orders").mode(Mode::Upsert).key(["order_id"]);
//! let output = Output::new("warehouse", table).input("clean");
//! ```

mod alter;
mod columns;
mod committer;
mod constraints;
mod delete;
mod encode;
mod engine;
mod group;
mod insert;
mod inspect;
mod judge;
mod keep_alive;
mod kinds;
mod ledger;
mod load;
mod mirror;
mod output;
mod published;
mod read_back;
mod repeats;
mod sequences;
mod session;
mod settings;
mod staging;
mod target;
mod types;
mod versions;
mod waits;
mod warm;
mod writer;

pub use kinds::kinds;
pub use output::SqlOutput;
