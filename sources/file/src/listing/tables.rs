//! Table formats whose folders also hold the Parquet files of deleted rows.

use fanfold::Error;

/// Each with the folder that holds its log.
const LOGS: [(&str, &str); 2] = [("_delta_log", "Delta Lake"), (".hoodie", "Hudi")];

pub(super) fn log_folders() -> impl Iterator<Item = &'static str> {
    LOGS.into_iter().map(|(log, _)| log)
}

/// The error for a folder that has this entry, if that makes it a table and the source would read its rows.
pub(super) fn refusal<'a>(folder: &str, entry: &str, mut files: impl Iterator<Item = &'a str>) -> Option<Error> {
    let (_, format) = LOGS.into_iter().find(|(log, _)| *log == entry)?;
    files.any(|name| name.ends_with(".parquet")).then(|| {
        Error::refused(format!("{folder} is a {format} table, whose files also hold deleted and replaced rows")).with_help(match entry {
"_delta_log" => "read it with a `delta` source: `type = \"delta\"`",
_ => "a `file` source does not read a table's log; export the table's current rows to a folder of their own",
})
})
}

/// The table's own folder, if this one is a partition of it.
pub(super) fn above_partitions(mut folder: &str) -> Option<&str> {
    let mut table = None;
    while let Some((parent, name)) = folder.trim_end_matches('/').rsplit_once('/')
        && name.contains('=')
    {
        (folder, table) = (parent, Some(parent));
    }
    table
}
