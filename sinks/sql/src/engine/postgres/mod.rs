//! PostgreSQL.

mod catalog;
mod load;
mod privileges;
mod replicas;
mod rules;
mod sequences;
mod types;

pub(super) struct Postgres;
