//! One query, asked of both engines.

use std::sync::Arc;

use fanfold::ErrorKind;
use fanfold::arrow::array::RecordBatch;
use fanfold::arrow::datatypes::{Field, Schema};
use fanfold_transform_sql::Query;
use sqlx::{AssertSqlSafe, Connection, PgConnection, Row};

use super::values::{self, Cells};
use crate::support::{Table, job, run};

pub(super) struct Engines {
    connection: PgConnection,
    tables: Vec<Table>,
}

/// What decides how a query is split into tasks.
#[derive(Debug, Clone, Copy)]
pub(super) struct Layout {
    parallelism: usize,
    large_tables: bool,
}

impl Layout {
    pub(super) const ALL: [Self; 3] = [
        Self { parallelism: 1, large_tables: false },
        Self { parallelism: 2, large_tables: false },
        Self { parallelism: 3, large_tables: true },
    ];
}

pub(super) enum Answer {
    Rows(Vec<RecordBatch>),
    /// Before any row was read, as by `check`.
    Refused(String),
    Failed(String),
}

impl Engines {
    pub(super) async fn connect() -> Self {
        let url = std::env::var("FANFOLD_TEST_POSTGRES").expect("FANFOLD_TEST_POSTGRES is not set");
        let mut engines = Self { connection: PgConnection::connect(&url).await.unwrap(), tables: Vec::new() };
        engines.postgres("set time zone 'UTC'; set jit = off").await.unwrap();
        engines
    }

    /// Runs statements that make temporary tables, and takes those as the inputs.
    pub(super) async fn define(&mut self, statements: &str) {
        self.postgres(&format!("discard temp; {statements}")).await.unwrap();
        let names = "select relname from pg_class where relnamespace = pg_my_temp_schema() and relkind = 'r'";
        self.tables.clear();
        for name in self.postgres(names).await.unwrap().into_iter().flatten().flatten() {
            let columns = format!(
                "select attname, format_type(atttypid, atttypmod) from pg_attribute \
                 where attrelid = '{name}'::regclass and attnum > 0 order by attnum"
            );
            let columns = self.postgres(&columns).await.unwrap();
            let rows =
                self.postgres(&format!("set local intervalstyle = postgres_verbose; table {name}")).await.unwrap();
            let (fields, arrays): (Vec<_>, _) = (columns.iter().enumerate())
                .map(|(index, column)| {
                    let array = values::column(column[1].as_deref().unwrap(), rows.iter().map(|row| &row[index]));
                    (Field::new(column[0].clone().unwrap(), array.data_type().clone(), true), array)
                })
                .unzip();
            let batch = RecordBatch::try_new(Arc::new(Schema::new(fields)), arrays).unwrap();
            self.tables.push(Table { name: name.leak(), bytes: 10 * rows.len() as u64, batch });
        }
    }

    /// Each value as the server prints it.
    pub(super) async fn postgres(&mut self, sql: &str) -> Result<Vec<Cells>, sqlx::Error> {
        let rows = sqlx::raw_sql(AssertSqlSafe(sql)).fetch_all(&mut self.connection).await?;
        Ok(rows.iter().map(|row| (0..row.len()).map(|index| row.get_unchecked(index)).collect()).collect())
    }

    pub(super) async fn fanfold(&self, sql: &str, layout: Layout) -> Answer {
        // An input that a query does not read keeps it in one task.
        let is_read = |table: &&Table| sql.split(|c: char| !c.is_alphanumeric()).any(|word| word == table.name);
        let mut tables: Vec<Table> = self.tables.iter().filter(is_read).cloned().collect();
        if tables.is_empty() {
            tables.push(self.tables[0].clone());
        }
        if layout.large_tables {
            tables = tables.into_iter().map(Table::large).collect();
        }
        let job = job(&tables, Query::new(sql)).parallelism(layout.parallelism);
        match tokio::spawn(async { run(job, &["it"]).await }).await {
            Ok(Ok(mut ran)) => Answer::Rows(ran.ports.remove(0)),
            Ok(Err(error)) if error.kind() == ErrorKind::Invalid => Answer::Refused(error.message().to_owned()),
            Ok(Err(error)) => Answer::Failed(error.message().to_owned()),
            Err(panic) => Answer::Failed(panic.to_string()),
        }
    }
}

impl Answer {
    pub(super) fn difference(&self, expected: &[Cells], is_ordered: bool) -> Option<String> {
        match self {
            Self::Rows(batches) => values::difference(batches, expected, is_ordered),
            Self::Refused(message) => Some(format!("refused: {message}")),
            Self::Failed(message) => Some(format!("failed: {message}")),
        }
    }
}
