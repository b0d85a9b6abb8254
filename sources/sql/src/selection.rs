//! What a source reads, as SQL.

use std::sync::OnceLock;

use fanfold::{Error, Result};
use fanfold_database::{Dialect, TableName, database_error};
use sqlx::error::DatabaseError;
use sqlx::mysql::MySqlDatabaseError;
use sqlx::postgres::PgDatabaseError;

/// The `table`, the `query` or the `tables` setting.
#[derive(Debug, Clone)]
pub(crate) enum Subject {
    Table(String),
    Query(String),
    Tables(Vec<String>),
}

/// A [`Subject`] in one database's dialect.
pub(crate) struct Selection {
    /// What the source is known by.
    pub(crate) sql: String,
    /// The same with every column named, for a table in which `*` leaves some out.
    pub(crate) in_full: OnceLock<String>,
    pub(crate) table: Option<TableName>,
}

impl Selection {
    pub(crate) fn new(subject: &Subject, dialect: Dialect) -> Result<Self> {
        match subject {
            Subject::Table(name) => Ok(Self::of_table(TableName::parse(name, dialect)?, dialect)),
            Subject::Tables(_) => Ok(Self::of_catalog()),
            Subject::Query(sql) => match sql.trim_end_matches(|last: char| last == ';' || last.is_whitespace()) {
                "" => Err(Error::invalid("the query is empty").with_help("write one SELECT").with_setting("query")),
                sql => Ok(Self { sql: sql.to_owned(), in_full: OnceLock::new(), table: None }),
            },
        }
    }

    pub(crate) fn of_table(table: TableName, dialect: Dialect) -> Self {
        Self { sql: format!("SELECT * FROM {}", table.quoted(dialect)), in_full: OnceLock::new(), table: Some(table) }
    }

    /// For a session that asks about the database, and reads no rows.
    pub(crate) fn of_catalog() -> Self {
        Self { sql: String::new(), in_full: OnceLock::new(), table: None }
    }

    pub(crate) fn statement(&self) -> &str {
        self.in_full.get().unwrap_or(&self.sql)
    }

    /// The query as a table in another's FROM. Only a single statement that reads can stand there.
    pub(crate) fn subquery(&self) -> String {
        // The line break ends a comment on the query's last line.
        format!("({}\n) AS fanfold_rows", self.statement())
    }

    /// The `source` of rejected rows.
    pub(crate) fn label(&self) -> String {
        self.table.as_ref().map_or_else(|| "query".to_owned(), TableName::to_string)
    }

    pub(crate) fn failed(&self, cause: sqlx::Error) -> Error {
        let help = cause.as_database_error().and_then(help_for);
        let error = match &self.table {
            Some(table) => database_error(format!("cannot read table {table}"), cause).with_setting("table"),
            None if self.sql.is_empty() => return database_error("cannot read the database", cause),
            None => database_error("cannot run the query", cause).with_setting("query"),
        };
        help.into_iter().fold(error, Error::with_help)
    }
}

fn help_for(cause: &dyn DatabaseError) -> Option<&'static str> {
    const LOCKED: &str = "another session has locked the table, as ALTER TABLE does; run again when it has finished";
    if let Some(postgres) = cause.try_downcast_ref::<PgDatabaseError>() {
        return match (postgres.code(), postgres.routine()) {
            ("55P03", _) => Some(LOCKED),
            // It shares its code with a missing privilege, and its message may be translated.
            ("42501", Some("check_enable_rls")) => Some(
                "the policy could hide rows: read as a role with BYPASSRLS, or as the table's owner unless it has \
                 FORCE ROW LEVEL SECURITY. To read some rows only, select them in a view that such a role owns",
            ),
            _ => None,
        };
    }
    cause.try_downcast_ref::<MySqlDatabaseError>().filter(|mysql| mysql.number() == 1205).map(|_| LOCKED)
}

/// Means the same whatever the server's settings say of backslashes.
pub(crate) fn text_literal(text: &str, dialect: Dialect) -> String {
    match dialect {
        Dialect::Sqlite => format!("('{}')", text.replace('\'', "''").replace('\0', "' || char(0) || '")),
        Dialect::Postgres => format!("E'{}'", text.replace('\\', "\\\\").replace('\'', "''")),
        Dialect::MySql => format!("X'{}'", text.bytes().map(|byte| format!("{byte:02x}")).collect::<String>()),
    }
}
