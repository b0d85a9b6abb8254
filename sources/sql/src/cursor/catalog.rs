//! What a cursor needs to know of a database besides its columns.

use fanfold::{Error, ErrorKind, Result};
use fanfold_database::Dialect;

use super::statements::text_literal;
use crate::session::Session;

/// Empty for a view or a query.
pub(super) async fn primary_key(session: &mut Session<'_>) -> Result<Vec<String>> {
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
