//! The keys that several connectors have, with one meaning.

use arrow::datatypes::SchemaRef;

use super::Key;
use super::suggest::suggest;
use crate::output::{Mode, NewColumns};
use crate::{Error, Result, schema};

const MODES: [(&str, Mode); 5] = [
    ("append", Mode::Append),
    ("replace", Mode::Replace),
    ("replace_partitions", Mode::ReplacePartitions),
    ("upsert", Mode::Upsert),
    ("mirror", Mode::Mirror),
];

impl Key<SchemaRef> {
    /// `schema`. An offline check uses a source's even when the source itself cannot be made.
    pub fn schema() -> Self {
        Key::text("schema", "SQL columns, such as \"id bigint not null, amount decimal(12,2)\".").parse(schema::parse)
    }
}

impl Key<Mode> {
    /// An output's `mode`, for which editors offer these. It is for the output to refuse a mode that it lacks.
    pub fn mode(offered: &'static [&'static str]) -> Self {
        Key::choice("mode", offered, "What becomes of the rows that are there. Default: \"append\".").parse(mode)
    }
}

impl Key<NewColumns> {
    /// An output's `new_columns`.
    pub fn new_columns() -> Self {
        let description = "`add` adds a column that the rows have gained, or widens its type. Default: \"fail\".";
        Key::word("new_columns", &["fail", "add"], [NewColumns::Fail, NewColumns::Add], description)
    }
}

impl Key<bool> {
    /// `allow_empty`, which every source has. A source declares it only if it needs the value itself.
    pub fn allow_empty() -> Self {
        Key::flag("allow_empty", "Having no rows, or no files, may empty the outputs that it feeds.")
    }
}

fn mode(text: &str) -> Result<Mode> {
    MODES.iter().find(|(name, _)| *name == text).map(|(_, mode)| *mode).ok_or_else(|| {
        Error::invalid(format!("unknown mode `{text}`")).with_help(suggest(text, "modes", &MODES.map(|(name, _)| name)))
    })
}
