//! PostgreSQL.

mod catalog;
mod load;
mod types;

pub(super) struct Postgres;
