//! Delta Lake tables, for fanfold's own source and sink. It is not a stable API.
//!
//! delta_kernel replays the log, reads data files and writes checkpoints. Every call here may block.
#![allow(missing_docs)]

mod actions;
mod objects;
mod read;
mod storage;
mod table;

pub use actions::{Action, Add, Metadata, Protocol, Remove, Transaction};
pub use delta_kernel::schema::{DataType as ColumnType, StructField as Column, StructType as Columns};
pub use read::{FileReader, arrow_field, arrow_schema, column_of, partition_value};
pub use storage::{Storage, blocking};
pub use table::{LOG, Table};
