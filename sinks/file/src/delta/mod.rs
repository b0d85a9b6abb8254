//! The `delta` output.
//!
//! Tasks stage data files as the file output does, or for an upsert their rows. Preparing works out a
//! [change](change::Change) against the table's latest version. Publishing makes its files visible and writes one entry of
//! the log, with the run's sequence number as a transaction. If another writer got there first, the change is worked out
//! again.

mod change;
mod columns;
mod committer;
mod compaction;
mod features;
mod merge;
mod mirror;
mod output;
mod publish;
mod read_back;
mod rewrite;
mod staged_rows;
mod tombstones;
mod writer;

use fanfold::config::{Key, Kind, Registry};

pub use self::output::DeltaOutput;

pub(crate) fn kinds() -> Registry {
    let path = Key::path("path", "The table's folder; local, s3:// or az://. It is created if missing.");
    let compression = Key::choice("compression", &["none", "snappy", "gzip", "zstd"], "Default: \"snappy\".");
    let delta = Kind::new("delta", path, DeltaOutput::new)
        .key(Key::mode(&["append", "replace", "replace_partitions", "upsert", "mirror"]), DeltaOutput::mode)
        .key(Key::texts("key", "The columns by which `upsert` and `mirror` find a row."), DeltaOutput::key)
        .key(
            Key::texts("partition_by", "The partition columns. Default: those of an existing table."),
            DeltaOutput::partition_by,
        )
        .key(
            Key::texts("latest_by", "For `upsert`: the columns that order a key's versions. An older row never wins."),
            DeltaOutput::latest_by,
        )
        .key(
            Key::text("deleted_if", "For `upsert`: a boolean column, which is not stored, that deletes the row's key."),
            DeltaOutput::deleted_if,
        )
        .key(Key::new_columns(), DeltaOutput::new_columns)
        .key(
            Key::duration("retain", "How long replaced files stay, for readers of earlier versions. Default: \"7d\"."),
            DeltaOutput::retain,
        )
        .key(
            Key::size("file_size", "A new file starts at about this size. Default: \"128MiB\"."),
            DeltaOutput::file_size,
        )
        .key(compression.parse(str::parse), DeltaOutput::compression);
    Registry::new().output(delta)
}
