//! A fanfold source that reads a table, a query or many tables from SQLite, PostgreSQL, MySQL or MariaDB.
//!
//! ```
//! use fanfold::{Job, Vertex};
//! use fanfold_source_sql::SqlSource;
//!
//! let orders = SqlSource::query("sqlite://shop.db", "select id, amount from orders").relative_to("/srv/jobs");
//! let job = Job::new("copy").vertex(Vertex::source("orders", orders));
//! ```

mod batch;
mod binary_copy;
mod calendar;
mod cell;
mod column;
mod cursor;
mod kinds;
mod literal;
mod log;
mod mysql;
mod origin;
mod postgres;
mod scan;
mod selection;
mod session;
mod snapshot;
mod source;
mod sqlite;
mod tables;

pub use cursor::Lookback;
pub use kinds::kinds;
pub use source::{Changes, SqlSource};
