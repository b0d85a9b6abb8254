//! The output's keys in a job file.

use fanfold::config::{JobFolder, Key, Kind, Registry};

use crate::{CassandraOutput, Consistency as Level};

/// Lets a job file have outputs of the type `cassandra`.
pub fn kinds() -> Registry {
    let description = "A node and a keyspace, such as \"cassandra://localhost:9042/shop\".";
    // Tasks only stage the rows.
    let url = Key::url_or_file("url", description, "cassandra", |_| None).driver_only();
    let table = Key::text("table", "The table; created if missing. For `source.*`, with {table} in it.").shown();
    let key = Key::texts("key", "The primary key. Of a new table, the first column is the partition key.").or_one();
    let deleted_if = Key::text("deleted_if", "A boolean column, which is not stored, that deletes the row's key.");
    let consistency = Key::word(
        "consistency",
        &["one", "two", "three", "quorum", "all", "local_one", "local_quorum", "each_quorum"],
        [
            Level::One,
            Level::Two,
            Level::Three,
            Level::Quorum,
            Level::All,
            Level::LocalOne,
            Level::LocalQuorum,
            Level::EachQuorum,
        ],
        "How many replicas must have each row. Default: \"quorum\".",
    );
    let cassandra = Kind::new("cassandra", (url, table, JobFolder), |(url, table, folder)| {
        CassandraOutput::new(url, table).relative_to(folder)
    })
    .key(key, CassandraOutput::key)
    .key(deleted_if, CassandraOutput::deleted_if)
    .key(consistency, CassandraOutput::consistency)
    .key(Key::word("mode", &["upsert"], [()], "Cassandra only upserts."), |output, ()| output);
    Registry::new().output(cassandra)
}
