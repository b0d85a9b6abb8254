//! SQLite.

mod catalog;
mod constraints;
mod definition;
mod file;
mod load;
mod space;

pub(crate) use self::catalog::like_type;

pub(crate) use self::file::{FileId, check_writable, clear_stale_journal, identify, open};
pub(crate) use self::space::{Reservation, reserve};

pub(super) struct Sqlite;
