//! MySQL and MariaDB.

mod catalog;
mod constraints;
mod load;
mod sequences;
mod types;
pub(crate) mod unpublished;

pub(super) struct MySql;
