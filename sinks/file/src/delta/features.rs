//! Refuses a table that demands of its writers what we do not do.

use fanfold::output::Mode;
use fanfold::{Error, Result};
use fanfold_delta::Table;

/// We honour these, or look below at whether the table uses them.
const KNOWN: [&str; 15] = [
    "allowColumnDefaults",
    "appendOnly",
    "changeDataFeed",
    "checkConstraints",
    "columnMapping",
    "deletionVectors",
    "domainMetadata",
    "generatedColumns",
    "identityColumns",
    "invariants",
    "timestampNtz",
    "typeWidening",
    "v2Checkpoint",
    "vacuumProtocolCheck",
    "variantType",
];
const OF_COLUMNS: [(&str, &str); 4] = [
    ("delta.invariants", "an invariant"),
    ("delta.generationExpression", "a generated column"),
    ("delta.identity.start", "an identity column"),
    ("CURRENT_DEFAULT", "a column default"),
];
const LATEST_WRITER: i32 = 7;

pub(super) fn check_writable(table: &Table, mode: Mode) -> Result<()> {
    let Table { protocol, metadata, .. } = table;
    let is_on = |property| metadata.property(property).is_some_and(|value| value.eq_ignore_ascii_case("true"));
    let constraint = metadata.configuration.keys().find_map(|name| name.strip_prefix("delta.constraints."));
    let unknown = protocol.writer_features.iter().flatten().find(|feature| !KNOWN.contains(&feature.as_str()));
    let of_column = OF_COLUMNS.iter().find(|(key, _)| metadata.schema_string.contains(&format!("\"{key}\"")));
    let (what, help) = if let Some(name) = constraint {
        (
            format!("has the CHECK constraint `{name}`, which fanfold cannot enforce"),
            "drop it, and make it a `validate` rule",
        )
    } else if let Some(feature) = unknown {
        (
            format!("has the feature `{feature}`, which fanfold cannot write"),
            "drop the feature, or write to another table",
        )
    } else if let Some((_, what)) = of_column {
        (format!("has {what}, which fanfold cannot honour"), "write to a table without it")
    } else if protocol.min_writer_version > LATEST_WRITER {
        (format!("needs a writer of version {}", protocol.min_writer_version), "write to another table")
    } else if metadata.property("delta.columnMapping.mode").is_some_and(|mode| mode != "none") {
        ("has column mapping, which fanfold reads and cannot write".to_owned(), "write to a table without it")
    } else if is_on("delta.appendOnly") && mode != Mode::Append {
        ("is append-only (`delta.appendOnly`)".to_owned(), "use the mode `append`, or turn that property off")
    } else if is_on("delta.enableChangeDataFeed") && mode == Mode::Upsert {
        (
            "has a change data feed, which fanfold cannot write for an upsert".to_owned(),
            "turn `delta.enableChangeDataFeed` off, or use another mode",
        )
    } else {
        return Ok(());
    };
    Err(Error::refused(format!("the Delta table {} {what}", table.storage.location())).with_help(help))
}
