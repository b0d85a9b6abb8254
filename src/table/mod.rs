//! The key-value tables in which the state is kept, and their immutable files in the journal.
pub(crate) use self::changes::merge_changes;

mod changes;
mod segments;
mod tables;
mod values;

pub(crate) use tables::Tables;

pub(crate) use self::changes::{Changes, StateChanges};
pub(crate) use self::segments::Table;
pub(crate) use self::values::{decode, digest, encode};
