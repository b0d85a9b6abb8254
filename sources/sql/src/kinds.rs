//! The source's keys in a job file.

use fanfold::Result;
use fanfold::config::{JobFolder, Key, Kind, Registry, parse_duration};
use fanfold_database::url_key;

use crate::selection::Subject;
use crate::source::Changes;
use crate::{Lookback, SqlSource};

/// Lets a job file have sources of the type `sql`.
pub fn kinds() -> Registry {
    let table = Key::text("table", "`name` or `schema.name`.").shown().map(Subject::Table);
    let query = Key::text("query", "One SELECT, in the database's own dialect.").code().map(Subject::Query);
    let tables = Key::texts("tables", "Patterns such as \"public.*\". Each table is the port of its name.")
        .shown()
        .map(Subject::Tables);
    let changes = Key::word(
        "changes",
        &["snapshot", "log"],
        [Changes::Snapshot, Changes::Log],
        "For `tables`. `log` reads PostgreSQL's logical log after a first snapshot. Default: \"snapshot\".",
    );
    let sql = Kind::new("sql", (url_key(), table.or(query).or(tables), JobFolder), |(url, subject, folder)| {
        SqlSource::new(url, subject).relative_to(folder)
    })
    .key(Key::texts("exclude", "Patterns of the `tables` to leave out.").shown(), SqlSource::exclude)
    .key(changes, SqlSource::changes)
    .key(
        Key::text("publication", "For the log: the publication's name. Default: \"fanfold_JOB_SOURCE\".").shown(),
        SqlSource::publication,
    )
    .key(Key::text("cursor", "A growing column, by which an incremental run finds the new rows."), SqlSource::cursor)
    .key(Key::amount("lookback", "How far behind the cursor to read again.").parse(lookback), SqlSource::lookback)
    .key(Key::texts("key", "The columns that, with the cursor, identify a row."), SqlSource::key);
    Registry::new().source(sql)
}

fn lookback(text: &str) -> Result<Lookback> {
    text.trim().parse().map(Lookback::Number).or_else(|_| parse_duration(text).map(Lookback::Time)).map_err(|error| {
        error.with_help("write a duration such as \"5m\" for a cursor of times, or a number such as 1000 for ids")
    })
}
