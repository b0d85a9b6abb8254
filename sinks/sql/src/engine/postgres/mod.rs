//! PostgreSQL.

mod catalog;
mod constraints;
mod load;
mod privileges;
mod replicas;
mod rules;
mod sequences;
mod types;

pub(crate) use self::types::like_types;

pub(super) struct Postgres;
