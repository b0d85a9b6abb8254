//! The output's keys in a job file.

use fanfold::config::{JobFolder, Key, Kind, Registry};
use fanfold_database::url_key;

use crate::SqlOutput;

/// Lets a job file have outputs of the type `sql`.
pub fn kinds() -> Registry {
    // Tasks only stage the rows, for which the kind of database is enough.
    let url = url_key().driver_only();
    let table =
        Key::text("table", "`name` or `schema.name`; created if missing. For `source.*`, with {table} in it.").shown();
    let sql = Kind::new("sql", (url, table, JobFolder), |(url, table, folder)| {
        SqlOutput::new(url, table).relative_to(folder)
    })
    .key(Key::mode(&["append", "replace", "replace_partitions", "upsert", "mirror"]), SqlOutput::mode)
    .key(
        Key::texts("key", "The columns by which `upsert` and `mirror` find a row, and a new table's primary key."),
        SqlOutput::key,
    )
    .key(
        Key::texts("partition_by", "The columns that make a partition, for `replace_partitions`."),
        SqlOutput::partition_by,
    )
    .key(
        Key::texts("latest_by", "For `upsert`: the columns that order a key's versions. An older row never wins."),
        SqlOutput::latest_by,
    )
    .key(
        Key::text("deleted_if", "For `upsert`: a boolean column, which is not stored, that deletes the row's key."),
        SqlOutput::deleted_if,
    )
    .key(Key::new_columns(), SqlOutput::new_columns);
    Registry::new().output(sql)
}
