//! MySQL and MariaDB.

mod catalog;
mod constraints;
mod load;
mod sequences;
mod types;
pub(crate) mod unpublished;

pub(crate) use self::types::like_type;

pub(super) struct MySql;
