use fanfold::arrow::array::RecordBatch;
use fanfold::arrow::datatypes::{DataType, SchemaRef, TimeUnit};
use fanfold::arrow::util::display::{ArrayFormatter, FormatOptions};
use fanfold::source::Source;
use fanfold::store::Store;
use fanfold::testing::MemoryOutput;
use fanfold::{Job, Output, Result, Vertex};
use fanfold_database::{Connection, DatabaseUrl, SqliteAccess};
use fanfold_source_sql::SqlSource;
use sqlx::{AssertSqlSafe, raw_sql};
use tempfile::TempDir;
use url::Url;

/// A database of one test's own.
pub(crate) struct Database {
    pub(crate) url: String,
    /// The server's URL and the statement that drops the database.
    cleanup: Option<(String, String)>,
    _folder: Option<TempDir>,
}

impl Database {
    pub(crate) fn sqlite() -> Self {
        let folder = tempfile::tempdir().unwrap();
        Self { url: format!("sqlite://{}/test.db", folder.path().display()), cleanup: None, _folder: Some(folder) }
    }

    pub(crate) async fn postgres(options: &str) -> Self {
        Self::on_server("FANFOLD_TEST_POSTGRES", options, "WITH (FORCE)").await
    }

    pub(crate) async fn mysql() -> Self {
        Self::on_server("FANFOLD_TEST_MYSQL", "CHARACTER SET utf8mb4", "").await
    }

    async fn on_server(variable: &str, create_options: &str, drop_options: &str) -> Self {
        let server = std::env::var(variable).unwrap_or_else(|_| panic!("{variable} is not set; run scripts/test"));
        let name = format!("source_{:016x}", fastrand::u64(..));
        execute(&server, &format!("CREATE DATABASE {name} {create_options}")).await;
        let mut url = Url::parse(&server).unwrap();
        url.set_path(&name);
        Self { url: url.into(), cleanup: Some((server, format!("DROP DATABASE {name} {drop_options}"))), _folder: None }
    }

    pub(crate) async fn execute(&self, sql: &str) {
        execute(&self.url, sql).await;
    }

    pub(crate) async fn table(&self, name: &str) -> Outcome {
        read(SqlSource::table(&self.url, name)).await.unwrap()
    }

    pub(crate) async fn query(&self, sql: &str) -> Outcome {
        read(SqlSource::query(&self.url, sql)).await.unwrap()
    }

    /// Stores each value in a column of its declared type, beside a row of nulls, and checks the type and the value
    /// that come out.
    pub(crate) async fn assert_types(&self, cases: &[(&str, &str, &str, &str)]) {
        let columns: Vec<_> = cases.iter().enumerate().map(|(index, case)| format!("c{index} {}", case.0)).collect();
        self.execute(&format!("CREATE TABLE typed ({})", columns.join(", "))).await;
        let empty = self.table("typed").await;
        let values: Vec<_> = cases.iter().map(|case| case.1).collect();
        let nulls = vec!["NULL"; cases.len()];
        self.execute(&format!("INSERT INTO typed VALUES ({}), ({})", values.join(", "), nulls.join(", "))).await;
        let full = self.table("typed").await;
        assert_eq!(full.rejected, Vec::<Vec<String>>::new());
        for (index, (declared, _, kind, value)) in cases.iter().enumerate() {
            assert_eq!((declared, &*full.types()[index], &*full.rows[0][index]), (declared, *kind, *value));
        }
        assert_eq!(full.rows[1], vec!["∅"; cases.len()]);
        assert_eq!((empty.schema, empty.rows.len()), (full.schema, 0));
    }

    /// Stores each bad value between two nulls, and checks that its row alone is rejected, for this reason.
    pub(crate) async fn assert_rejected(&self, prelude: &str, cases: &[(&str, &str, &str)]) {
        for (index, (declared, value, reason)) in cases.iter().enumerate() {
            let table = format!("bad{index}");
            self.execute(&format!(
                "{prelude} CREATE TABLE {table} (id int, v {declared});
                 INSERT INTO {table} VALUES (1, NULL), (2, {value}), (3, NULL)"
            ))
            .await;
            let outcome = self.table(&table).await;
            assert_eq!(outcome.rows, [["1", "∅"], ["3", "∅"]], "{value} as {declared}");
            assert_eq!(outcome.rejected[0][..4], [&table, "2", "v", reason], "{value} as {declared}");
        }
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        let Some((server, sql)) = self.cleanup.take() else { return };
        let dropping = move || tokio::runtime::Runtime::new().unwrap().block_on(execute(&server, &sql));
        let _ = std::thread::spawn(dropping).join();
    }
}

pub(crate) async fn execute(url: &str, sql: &str) {
    let sql = raw_sql(AssertSqlSafe(sql));
    match DatabaseUrl::parse(url, None).unwrap().connect(SqliteAccess::Create).await.unwrap() {
        Connection::Sqlite(mut connection) => sql.execute(&mut connection).await.map(drop),
        Connection::Postgres(mut connection) => sql.execute(&mut connection).await.map(drop),
        Connection::MySql(mut connection) => sql.execute(&mut connection).await.map(drop),
    }
    .unwrap();
}

/// What a job that only copies a source committed, as text. Null is `∅`.
#[derive(Debug)]
pub(crate) struct Outcome {
    pub(crate) schema: SchemaRef,
    pub(crate) rows: Vec<Vec<String>>,
    /// The source, line, column, reason, message and record of each.
    pub(crate) rejected: Vec<Vec<String>>,
    pub(crate) batches: usize,
}

impl Outcome {
    pub(crate) fn types(&self) -> Vec<String> {
        self.schema.fields().iter().map(|field| type_name(field.data_type())).collect()
    }
}

fn type_name(data_type: &DataType) -> String {
    match data_type {
        DataType::List(item) => format!("{}[]", type_name(item.data_type())),
        DataType::Timestamp(TimeUnit::Microsecond, zone) => format!("Timestamp{}", zone.as_deref().unwrap_or("")),
        DataType::Time64(TimeUnit::Microsecond) => "Time".to_owned(),
        other => other.to_string(),
    }
}

pub(crate) async fn read(source: SqlSource) -> Result<Outcome> {
    read_with(source, |job| job.max_attempts(1)).await
}

pub(crate) async fn read_with(source: SqlSource, adjust: impl FnOnce(Job) -> Job) -> Result<Outcome> {
    let schema = source.discover().await?.schema().clone();
    let (journal, rows, rejected) = (tempfile::tempdir().unwrap(), MemoryOutput::new(), MemoryOutput::new());
    let job = Job::new("test")
        .journal(Store::local(journal.path())?)
        .vertex(Vertex::source("db", source))
        .output(Output::new("rows", rows.clone()).input("db"))
        .output(Output::new("rejected", rejected.clone()).input("db.rejected"));
    if let Some(error) = adjust(job).run().await?.error {
        assert!(rows.batches().is_empty());
        return Err(error);
    }
    let rejected = as_text(&rejected.batches()).into_iter().map(|row| row[2..].to_vec()).collect();
    Ok(Outcome { schema, rows: as_text(&rows.batches()), rejected, batches: rows.batches().len() })
}

fn as_text(batches: &[RecordBatch]) -> Vec<Vec<String>> {
    let options = FormatOptions::new().with_null("∅");
    let mut rows = Vec::new();
    for batch in batches {
        let columns: Vec<_> =
            batch.columns().iter().map(|array| ArrayFormatter::try_new(array, &options).unwrap()).collect();
        rows.extend(
            (0..batch.num_rows()).map(|row| columns.iter().map(|column| column.value(row).to_string()).collect()),
        );
    }
    rows
}
