//! What a source reads, as SQL.

use fanfold::{Error, Result};
use fanfold_database::{Dialect, TableName, database_error};

/// The `table` or the `query` setting.
#[derive(Debug, Clone)]
pub(crate) enum Subject {
    Table(String),
    Query(String),
}

/// A [`Subject`] in one database's dialect.
pub(crate) struct Selection {
    pub(crate) sql: String,
    pub(crate) table: Option<TableName>,
}

impl Selection {
    pub(crate) fn new(subject: &Subject, dialect: Dialect) -> Result<Self> {
        match subject {
            Subject::Table(name) => {
                let table = TableName::parse(name, dialect)?;
                Ok(Self { sql: format!("SELECT * FROM {}", table.quoted(dialect)), table: Some(table) })
            }
            Subject::Query(sql) => match sql.trim_end_matches(|last: char| last == ';' || last.is_whitespace()) {
                "" => Err(Error::invalid("the query is empty").with_help("write one SELECT").with_setting("query")),
                sql => Ok(Self { sql: sql.to_owned(), table: None }),
            },
        }
    }

    /// The query as a table in another's FROM. Only a single statement that reads can stand there.
    pub(crate) fn subquery(&self) -> String {
        // The line break ends a comment on the query's last line.
        format!("({}\n) AS fanfold_rows", self.sql)
    }

    /// The `source` of rejected rows.
    pub(crate) fn label(&self) -> String {
        self.table.as_ref().map_or_else(|| "query".to_owned(), TableName::to_string)
    }

    pub(crate) fn failed(&self, cause: sqlx::Error) -> Error {
        match &self.table {
            Some(table) => database_error(format!("cannot read table {table}"), cause).with_setting("table"),
            None => database_error("cannot run the query", cause).with_setting("query"),
        }
    }
}
