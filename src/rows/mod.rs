//! Batches of rows with their origins, rejected rows, and rows as serde structs.

mod batch;
mod coalesce;
mod columns;
mod decoder;
mod encoder;
mod footprint;
mod gather;
mod json;
mod metadata;
mod origins;
mod records;
mod rejection;
mod text;

pub(crate) use coalesce::Coalescer;
pub(crate) use columns::{align_columns, check_distinct, common_type, union_schema};
pub(crate) use decoder::Decoder;
pub(crate) use encoder::Encoder;
pub(crate) use footprint::row_sizes;
pub(crate) use rejection::{
    BAD_FILE, Quarantined, WHOLE_FILE_REASONS, describe_rows, rejected_batch, rejected_schema, show_row,
};

pub use self::batch::Rows;
pub use self::decoder::from_batch;
pub use self::encoder::{schema_of, to_batch};
pub use self::gather::interleave_batches;
pub use self::json::json_lines;
pub use self::metadata::Metadata;
pub use self::origins::Origin;
pub(crate) use self::records::from_records;
pub use self::rejection::Rejection;
pub use self::text::json_texts;
pub(crate) use self::text::{texts, write_canonical, write_canonical_json, write_number};
