//! SQLite.

mod catalog;
mod file;
mod load;

pub(crate) use self::file::{FileId, check_writable, clear_stale_journal, identify, open};

pub(super) struct Sqlite;
