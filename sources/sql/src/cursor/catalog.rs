//! What a cursor needs to know of a database besides its columns.

use fanfold::{Error, ErrorKind, Result};
use fanfold_database::Dialect;

use super::position::Position;
use crate::selection::text_literal;
use crate::session::Session;

/// Empty for a view or a query.
pub(crate) async fn primary_key(session: &mut Session<'_>) -> Result<Vec<String>> {
    let (dialect, Some(table)) = (session.dialect(), &session.selection.table) else { return Ok(Vec::new()) };
    let (sql, column) = match dialect {
        Dialect::Postgres => {
            let sql = format!(
                "SELECT attname FROM pg_catalog.pg_constraint
                 JOIN pg_catalog.pg_attribute ON attrelid = conrelid AND attnum = ANY (conkey)
                 WHERE conrelid = {}::regclass AND contype = 'p' ORDER BY array_position(conkey, attnum)",
                text_literal(&table.quoted(dialect), dialect)
            );
            (sql, 0)
        }
        Dialect::MySql => (format!("SHOW KEYS FROM {} WHERE Key_name = 'PRIMARY'", table.quoted(dialect)), 4),
        Dialect::Sqlite => (
            format!("SELECT name FROM pragma_table_info({}) WHERE pk ORDER BY pk", text_literal(&table.name, dialect)),
            0,
        ),
    };
    session.texts(&sql, column).await
}

/// Refuses a type that is only read as text, such as a `numeric` with no scale, where `10` would come before `9`.
pub(super) async fn check_is_text(session: &mut Session<'_>, name: &str) -> Result<()> {
    let (column, rows) = (session.dialect().quote(name), session.selection.subquery());
    let is_text = match session.dialect() {
        Dialect::Sqlite => true,
        Dialect::Postgres => {
            match session.texts(&format!(r#"SELECT {column} COLLATE "C" FROM {rows} LIMIT 0"#), 0).await {
                Err(error) if error.kind() == ErrorKind::Refused && error.message().contains("collation") => false,
                other => other.map(|_| true)?,
            }
        }
        Dialect::MySql => {
            session.texts(&format!("SELECT COLLATION(MAX({column})) FROM {rows} WHERE FALSE"), 0).await? != ["binary"]
        }
    };
    if is_text {
        return Ok(());
    }
    Err(Error::invalid(format!("the type of `{name}` has no order that a cursor can follow"))
        .with_help("cast it in a `query`: to bigint or decimal(p,s) for a number, or to text")
        .with_setting("cursor"))
}

/// The server's time, in microseconds since 1970.
pub(super) async fn clock(session: &mut Session<'_>) -> Result<i64> {
    let sql = match session.dialect() {
        Dialect::Postgres => "SELECT (extract(epoch FROM clock_timestamp()) * 1e6)::int8",
        Dialect::MySql => "SELECT CAST(UNIX_TIMESTAMP(NOW(6)) * 1000000 AS SIGNED)",
        Dialect::Sqlite => "SELECT CAST(unixepoch('subsec') * 1000000 AS INTEGER)",
    };
    session.texts(sql, 0).await?.concat().parse().map_err(|_| Error::data("the server did not give its time"))
}

/// The PostgreSQL sequence that fills the cursor.
pub(super) struct Sequence {
    pub(super) oid: u32,
    pub(super) file: u32,
    pub(super) is_cached: bool,
    /// `None` if this role may not see it.
    pub(super) last_value: Option<i64>,
}

/// The oids of the PostgreSQL tables and views that the snapshot has read so far, and the cursor's sequence if just one
/// of them has a column of its name with one.
pub(super) async fn relations(session: &mut Session<'_>, position: &Position) -> Result<(Vec<u32>, Option<Sequence>)> {
    if session.dialect() != Dialect::Postgres {
        return Ok((Vec::new(), None));
    }
    // Lower oids are the catalog's own.
    let locked = "SELECT DISTINCT relation FROM pg_catalog.pg_locks WHERE pid = pg_backend_pid() AND relation >= 16384";
    let relations = session.texts(locked, 0).await?;
    let sql = format!(
        "WITH filled AS (
             SELECT attrelid, attnum FROM pg_catalog.pg_attribute WHERE attrelid = ANY ('{{{}}}'::oid[]) AND attname = {}
         )
         SELECT seqrelid, pg_relation_filenode(seqrelid), seqcache > 1, CASE
             WHEN has_sequence_privilege(seqrelid, 'SELECT, USAGE') AND (NOT pg_is_in_recovery() OR relpersistence = 'p')
             THEN coalesce(pg_sequence_last_value(seqrelid), seqmin - 1::numeric) END
         FROM pg_catalog.pg_sequence JOIN pg_catalog.pg_class ON oid = seqrelid WHERE seqrelid IN (
             SELECT objid FROM filled JOIN pg_catalog.pg_depend ON refobjid = attrelid AND refobjsubid = attnum
             WHERE classid = 'pg_catalog.pg_class'::regclass AND refclassid = classid AND deptype = 'i'
             UNION ALL
             SELECT refobjid FROM filled JOIN pg_catalog.pg_attrdef ON adrelid = attrelid AND adnum = attnum
             JOIN pg_catalog.pg_depend ON classid = 'pg_catalog.pg_attrdef'::regclass AND objid = pg_attrdef.oid
         )",
        relations.join(","),
        text_literal(&position.identity.cursor, Dialect::Postgres)
    );
    let sequences = if position.identity.scale.is_number() { session.rows::<4>(&sql).await? } else { Vec::new() };
    let sequence = match sequences.as_slice() {
        [[oid, file, is_cached, last]] => oid.parse().ok().zip(file.parse().ok()).map(|(oid, file)| Sequence {
            oid,
            file,
            is_cached: is_cached == "t",
            last_value: last.parse().ok(),
        }),
        _ => None,
    };
    Ok((relations.iter().filter_map(|oid| oid.parse().ok()).collect(), sequence))
}

/// The last value that a MySQL or SQLite table gave its cursor, if it counts them and never gives one twice.
pub(super) async fn last_auto_increment(session: &mut Session<'_>, position: &Position) -> Result<Option<i64>> {
    let (dialect, Some(table)) = (session.dialect(), &session.selection.table) else { return Ok(None) };
    if dialect == Dialect::Sqlite {
        let counters = "SELECT name FROM sqlite_master WHERE name = 'sqlite_sequence'";
        if position.primary_key != [position.identity.cursor.as_str()] || session.texts(counters, 0).await?.is_empty() {
            return Ok(None);
        }
        let name = text_literal(&table.name, dialect);
        let last = format!("SELECT seq FROM sqlite_sequence WHERE name = {name} COLLATE NOCASE");
        return Ok(session.texts(&last, 0).await?.concat().parse().ok());
    }
    let table = table.quoted(dialect);
    let counted = session.texts(&format!("SHOW COLUMNS FROM {table} WHERE Extra LIKE '%auto_increment%'"), 0).await?;
    if counted != [position.identity.cursor.as_str()] {
        return Ok(None);
    }
    // MySQL's information_schema may be a day old. The definition leaves out a counter that stands at 1.
    let definition = session.texts(&format!("SHOW CREATE TABLE {table}"), 1).await?.concat();
    let Some((_, options)) = definition.split_once("\n) ENGINE=") else { return Ok(None) };
    let next = options.split_whitespace().find_map(|option| option.strip_prefix("AUTO_INCREMENT="));
    Ok(next.unwrap_or("1").parse::<i64>().ok().map(|next| next - 1))
}
