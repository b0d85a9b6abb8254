//! What each key of a job file holds, and what an editor says of it.

use Shape::{Amount, Choice, Count, CountOr, Flag, NamedTexts, Parts, Routes, Text, Texts, TextsOr};

#[derive(Clone, Copy)]
pub(super) enum Shape {
    Text,
    Choice(&'static [&'static str]),
    Flag,
    Count,
    CountOr(&'static str),
    /// A number, or a string with a unit.
    Amount,
    Texts,
    TextsOr(&'static [&'static str]),
    NamedTexts,
    Routes,
    Parts,
}

type Described = (Shape, &'static str);

/// `table` is empty for the top level.
pub(super) fn describe(table: &str, kind: &str, key: &str) -> Option<Described> {
    Some(match (table, key) {
        ("", _) => return top_level(key),
        (_, "inputs") => (Texts, "What it reads: each is `vertex` or `vertex.port`."),
        (_, "parallelism") => (CountOr("auto"), "Its number of tasks; for a source, the most."),
        (_, "max_rejected") => {
            (Amount, "A count, or a share such as \"5%\". Default: 50% before an output that replaces rows.")
        }
        (_, "schema") => (Text, "SQL columns, such as \"id bigint not null, amount decimal(12,2)\"."),
        ("sources", _) => return source(kind, key),
        ("transforms" | "routes", _) => return transform(kind, key),
        _ => return output(kind, key),
    })
}

/// The two keys of which a part takes exactly one.
pub(super) fn either(table: &str, kind: &str) -> Option<[&'static str; 2]> {
    match (table, kind) {
        ("sources", "sql") => Some(["table", "query"]),
        ("transforms", "javascript") => Some(["script", "file"]),
        _ => None,
    }
}

fn top_level(key: &str) -> Option<Described> {
    Some(match key {
        "name" => (Text, "Names the job's folder in the journal, and marks the files that it owns."),
        "journal" => (Text, "A folder or s3:// prefix that outlives the machine. Default: \".fanfold\"."),
        "parallelism" => (CountOr("auto"), "How many tasks run at once. Default: the cores."),
        "memory" => (Amount, "The budget beyond which rows spill to disk. Default: \"1GiB\"."),
        "max_attempts" => (Count, "Tries per task. Default: 3."),
        "lease" => (Text, "How long a silent process keeps the lock of a journal on S3. Default: \"15s\"."),
        "retry_for" => (Text, "How long each step of the commit is retried. Default: \"30s\"."),
        "repeat" => (Flag, "Let every run append the whole of a table or a stream again, as a daily snapshot does."),
        "incremental" => (Flag, "Read only what has changed since the last commit."),
        "epoch" => (Text, "How often `run --follow` commits. Default: \"1s\"."),
        "sources" => (Parts, "Where rows come from, by name."),
        "transforms" => (Parts, "What is done to rows, by name."),
        "outputs" => (Parts, "Where rows go, by name. A run commits all of them or none."),
        _ => return None,
    })
}

fn source(kind: &str, key: &str) -> Option<Described> {
    Some(match (kind, key) {
        (_, "lookup") => (Flag, "Reference data, which every run reads whole."),
        (_, "path") => (Text, "A file, a folder or a glob; local or s3://."),
        (_, "format") => (Choice(&["csv", "jsonl", "json", "parquet"]), "Default: by the extension."),
        (_, "null_values") => (Texts, "Texts that mean null, besides the empty unquoted cell."),
        (_, "allow_empty") => (Flag, "Having no rows, or no files, may empty the outputs that it feeds."),
        (_, "delimiter") => (Text, "One ASCII character. Default: detected."),
        (_, "duplicate_files") => (
            Choice(&["reject", "skip", "load"]),
            "For a new file whose content is already appended. Default: \"reject\".",
        ),
        (_, "quote" | "escape") => (Text, "One ASCII character, or \"\" for none. Default: detected."),
        (_, "header") => (Flag, "Whether a line names the columns. Default: detected."),
        (_, "skip_rows") => (Count, "The lines above the table. Default: detected."),
        (_, "encoding") => {
            (Text, "Such as \"utf-8\" or \"windows-1250\". Default: UTF-8, or as a byte order mark says.")
        }
        (_, "decimal_separator") => (Choice(&[".", ","]), "Default: detected."),
        (_, "date_format") => (Text, "In strftime's notation, such as \"%d/%m/%Y\". Default: detected."),
        (_, "timestamp_format") => (Text, "In strftime's notation, such as \"%d.%m.%y %H:%M\". Default: detected."),
        ("nats", "url") => (Text, "The server, such as \"nats://localhost:4222\"."),
        (_, "url") => (Text, "A sqlite:, postgres: or mysql: URL."),
        (_, "table") => (Text, "`name` or `schema.name`."),
        (_, "query") => (Text, "One SELECT, in the database's own dialect."),
        (_, "cursor") => (Text, "A growing column, by which an incremental run finds the new rows."),
        (_, "lookback") => (Amount, "How far behind the cursor to read again."),
        (_, "key") => (Texts, "The columns that, with the cursor, identify a row."),
        (_, "accept_loss_to") => (Count, "Go on although messages up to this sequence number are lost."),
        (_, "stream") => (Text, "The JetStream stream, whose messages are JSON."),
        (_, "subject") => (Text, "Read only the messages with this subject."),
        (_, "start") => (Choice(&["earliest", "latest"]), "Where the first run starts. Default: \"earliest\"."),
        _ => return None,
    })
}

fn transform(kind: &str, key: &str) -> Option<Described> {
    Some(match (kind, key) {
        (_, "rules") => (NamedTexts, "SQL conditions by name. A row for which one is false is rejected."),
        ("filter", "where") => (Text, "A SQL condition. Rows that do not match are dropped."),
        (_, "routes") => (Routes, "A row takes the first that it matches, or else the port `unmatched`."),
        (_, "port") => (Text, "The port for the rows that match."),
        (_, "where") => (Text, "A SQL condition."),
        (_, "query") => (Text, "One SELECT, in which each input is a table."),
        (_, "script") => (Text, "JavaScript that defines `transform(row, emit)`."),
        (_, "file") => (Text, "A file of JavaScript that defines `transform(row, emit)`."),
        (_, "ports") => (Texts, "The ports for `emit(row, port)`."),
        (_, "time_limit") => (Text, "How long the script may take over one row."),
        (_, "memory_limit") => (Amount, "How much memory the script may use."),
        (_, "argv") => (Texts, "A program that reads and writes Arrow IPC streams, and its arguments."),
        (_, "column") => (Text, "The name of the id's column."),
        (_, "from") => (TextsOr(&["position", "content"]), "What the id is made of. Default: \"position\"."),
        (_, "time") => (Text, "The column with each row's event time."),
        (_, "size") => (Text, "A window's length, such as \"10m\"."),
        (_, "slide") => (Text, "The time between windows' starts. Default: the size."),
        (_, "lateness") => (Text, "How far the watermark stays behind the highest event time."),
        (_, "key") => (Texts, "The columns to group by."),
        (_, "aggregates") => (NamedTexts, "SQL aggregates by the name of their column."),
        _ => return None,
    })
}

fn output(kind: &str, key: &str) -> Option<Described> {
    const COMPRESSIONS: &[&str] = &["none", "snappy", "gzip", "zstd", "lz4", "brotli"];
    const MODE: &str = "What becomes of the rows that are there. Default: \"append\".";
    Some(match (kind, key) {
        ("file", "mode") => (Choice(&["append", "replace", "replace_partitions"]), MODE),
        (_, "mode") => (Choice(&["append", "replace", "replace_partitions", "upsert"]), MODE),
        ("file", "partition_by") => (Texts, "The columns that name `column=value` folders."),
        (_, "partition_by") => (Texts, "The columns that make a partition, for `replace_partitions`."),
        (_, "path") => (Text, "A folder or an s3:// prefix."),
        (_, "format") => (Choice(&["parquet", "csv", "jsonl"]), "The kind of file to write."),
        (_, "compression") => (Choice(COMPRESSIONS), "Default: \"snappy\" for Parquet, and otherwise \"none\"."),
        (_, "file_size") => (Amount, "A new file starts at about this size. Default: \"512MiB\"."),
        (_, "spreadsheet_safe") => (
            Flag,
            "Mark all formulas in a CSV file as text, or none. Unset, those that call a function, and all in rejected rows.",
        ),
        (_, "replace_foreign") => (Flag, "Let a replace delete files that this job did not write."),
        (_, "url") => (Text, "A sqlite:, postgres: or mysql: URL."),
        (_, "table") => (Text, "`name` or `schema.name`; created if missing."),
        (_, "key") => (Texts, "The columns by which `upsert` finds a row, and a new table's primary key."),
        _ => return None,
    })
}
