//! Throw-away databases, rows from text, and runs driven whole or step by step.

use std::sync::Arc;
use std::time::Duration;

use fanfold::arrow::array::{ArrayRef, RecordBatch, StringArray};
use fanfold::arrow::compute::{CastOptions, cast_with_options};
use fanfold::output::{MultipleOutputsCommitter, Plan, Receipt, RunContext};
use fanfold::source::MemorySource;
use fanfold::store::Store;
use fanfold::{Error, Job, Output, Report, Result, Vertex};
pub(crate) use fanfold_database::Dialect::{self, MySql, Postgres, Sqlite};
use fanfold_database::{Connection, DatabaseUrl, SqliteAccess};
use fanfold_sink_sql::SqlOutput;
use sqlx::{AssertSqlSafe, Connection as _, Row};
use tempfile::TempDir;
use tokio::sync::Mutex;

pub(crate) const PEOPLE: &str = "id bigint, name text";

pub(crate) fn variable(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| panic!("{name} is not set; run scripts/test"))
}

/// A new database, and a folder for journals. Both go when it is dropped.
pub(crate) struct Db {
    pub(crate) dialect: Dialect,
    pub(crate) name: String,
    pub(crate) url: String,
    pub(crate) folder: TempDir,
    /// A server's connection is kept, since connecting is most of a test's time.
    kept: Mutex<Option<Client>>,
}

fn server(dialect: Dialect) -> String {
    variable(if dialect == Postgres { "FANFOLD_TEST_POSTGRES" } else { "FANFOLD_TEST_MYSQL" })
}

impl Db {
    pub(crate) async fn new(dialect: Dialect) -> Self {
        let (name, folder) = (format!("sink_{:016x}", fastrand::u64(..)), TempDir::new().unwrap());
        let kept = Mutex::default();
        if dialect == Sqlite {
            return Self {
                dialect,
                name,
                url: format!("sqlite://{}/out/test.db", folder.path().display()),
                folder,
                kept,
            };
        }
        Client::open(&server(dialect)).await.rows(&format!("create database {name}")).await;
        let mut url = url::Url::parse(&server(dialect)).unwrap();
        url.set_path(&name);
        Self { dialect, name, url: url.into(), folder, kept }
    }

    pub(crate) async fn client(&self) -> Client {
        std::fs::create_dir_all(self.folder.path().join("out")).unwrap();
        Client::open(&self.url).await
    }

    /// Runs statements, and gives the rows as `1|ann`, sorted.
    pub(crate) async fn sql(&self, sql: &str) -> Vec<String> {
        let mut kept = self.kept.lock().await;
        let mut client = match kept.take() {
            Some(client) => client,
            None => self.client().await,
        };
        let rows = client.rows(sql).await;
        match self.dialect {
            Sqlite => client.close().await,
            _ => *kept = Some(client),
        }
        rows
    }

    pub(crate) async fn tables(&self) -> Vec<String> {
        self.sql(self.pick(
            "select name from sqlite_schema where type = 'table'",
            "select tablename from pg_tables where schemaname not in ('pg_catalog', 'information_schema')",
            "select table_name from information_schema.tables where table_schema = database()",
        ))
        .await
    }

    pub(crate) fn pick<T>(&self, sqlite: T, postgres: T, mysql: T) -> T {
        match self.dialect {
            Sqlite => sqlite,
            Postgres => postgres,
            MySql => mysql,
        }
    }

    pub(crate) fn table(&self, name: &str) -> SqlOutput {
        SqlOutput::new(&self.url, name)
    }

    /// Creates a user with a password and no privileges, and gives their URL. Their name is the database's.
    pub(crate) async fn add_user(&self, password: &str) -> String {
        let name = &self.name;
        let postgres = format!("create role {name} login password '{password}'");
        self.sql(&self.pick(String::new(), postgres, format!("create user {name} identified by '{password}'"))).await;
        let mut url = url::Url::parse(&self.url).unwrap();
        url.set_username(name).unwrap();
        url.set_password(Some(password)).unwrap();
        url.into()
    }

    /// A job that writes each batch to its table, in two tasks. The outputs are named `out0`, `out1` and so on.
    pub(crate) fn job(&self, name: &str, outputs: &[(SqlOutput, RecordBatch)]) -> Job {
        let journal = Store::local(self.folder.path().join("journals").join(name)).unwrap();
        let mut job = Job::new(name).journal(journal).parallelism(2).retry_for(Duration::from_secs(20));
        for (index, (table, batch)) in outputs.iter().enumerate() {
            let half = batch.num_rows() / 2;
            let halves = [batch.slice(0, half), batch.slice(half, batch.num_rows() - half)];
            job = job
                .vertex(
                    Vertex::source(format!("in{index}"), MemorySource::new(batch.schema(), halves)).allow_empty(true),
                )
                .output(Output::new(format!("out{index}"), table.clone()).input(format!("in{index}")));
        }
        job
    }

    pub(crate) async fn write(&self, table: SqlOutput, batch: RecordBatch) -> Result<Report> {
        self.write_all(&[(table, batch)]).await
    }

    pub(crate) async fn write_all(&self, outputs: &[(SqlOutput, RecordBatch)]) -> Result<Report> {
        self.job("job", outputs).run().await
    }

    pub(crate) fn store(&self, journal: &str) -> Store {
        Store::local(self.folder.path().join(journal)).unwrap()
    }

    /// Takes a run as far as its receipts.
    pub(crate) async fn stage(
        &self,
        journal: &str,
        sequence: u64,
        outputs: &[(&str, SqlOutput, RecordBatch)],
    ) -> Steps {
        let run = RunContext::new("job", journal, sequence, &format!("run{sequence}"), self.store(journal));
        let named = outputs.iter().map(|(name, table, batch)| (Output::new(*name, table.clone()), batch.schema()));
        let mut committer = MultipleOutputsCommitter::new(run, &named.collect::<Vec<_>>()).await.unwrap();
        committer.setup_job().await.unwrap();
        let attempt = committer.setup_task("task", "first");
        for (name, _, batch) in outputs {
            attempt.write(name, batch.clone()).await.unwrap();
        }
        Steps { receipts: committer.commit_task(&attempt).await.unwrap(), committer, plans: Vec::new() }
    }

    pub(crate) async fn prepare(
        &self,
        journal: &str,
        sequence: u64,
        outputs: &[(&str, SqlOutput, RecordBatch)],
    ) -> Steps {
        let mut steps = self.stage(journal, sequence, outputs).await;
        steps.prepare().await.unwrap();
        steps
    }
}

impl Drop for Db {
    fn drop(&mut self) {
        let (name, dialect) = (&self.name, self.dialect);
        let statements = match dialect {
            Sqlite => return,
            Postgres => [format!("drop database {name} with (force)"), format!("drop role if exists {name}")],
            MySql => {
                [format!("set lock_wait_timeout = 5; drop database {name}"), format!("drop user if exists {name}")]
            }
        };
        let dropping = std::thread::spawn(move || {
            tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
                let mut client = Client::open(&server(dialect)).await;
                for statement in statements {
                    client.rows(&statement).await;
                }
            });
        });
        let _ = dropping.join();
    }
}

pub(crate) struct Steps {
    pub(crate) committer: MultipleOutputsCommitter,
    pub(crate) receipts: Vec<Receipt>,
    pub(crate) plans: Vec<Plan>,
}

impl Steps {
    pub(crate) async fn prepare(&mut self) -> Result<()> {
        self.plans = self.committer.prepare_job(&self.receipts).await?;
        Ok(())
    }

    /// Loses the open transaction and all that is in memory.
    pub(crate) fn crash(&mut self) {
        self.committer = self.committer.restarted();
    }

    pub(crate) async fn publish(&mut self) -> Result<()> {
        self.committer.commit_job(&self.plans).await?;
        self.committer.cleanup_job().await
    }
}

pub(crate) struct Client(Connection);

impl Client {
    pub(crate) async fn open(url: &str) -> Self {
        Self(DatabaseUrl::parse(url, None).unwrap().connect(SqliteAccess::Create).await.unwrap())
    }

    pub(crate) async fn rows(&mut self, sql: &str) -> Vec<String> {
        macro_rules! fetch {
            ($driver:expr) => {{
                let rows = sqlx::raw_sql(AssertSqlSafe(sql)).fetch_all($driver).await;
                let text = |cell: Option<String>| cell.unwrap_or("NULL".into());
                let rows = rows.unwrap_or_else(|error| panic!("{sql}: {error}")).into_iter();
                rows.map(|row| (0..row.len()).map(|at| text(row.get_unchecked(at))).collect::<Vec<_>>().join("|"))
                    .collect()
            }};
        }
        let mut rows: Vec<String> = match &mut self.0 {
            Connection::Sqlite(driver) => fetch!(driver),
            Connection::Postgres(driver) => fetch!(driver),
            Connection::MySql(driver) => fetch!(driver),
        };
        rows.sort();
        rows
    }

    pub(crate) async fn close(self) {
        match self.0 {
            Connection::Sqlite(driver) => driver.close().await.unwrap(),
            Connection::Postgres(driver) => driver.close().await.unwrap(),
            Connection::MySql(driver) => driver.close().await.unwrap(),
        }
    }
}

/// Rows written as `1|ann`, with `NULL` for a null.
pub(crate) fn rows(schema: &str, lines: &[impl AsRef<str>]) -> RecordBatch {
    let schema = fanfold::schema::parse(schema).unwrap();
    let columns = schema.fields().iter().enumerate().map(|(index, field)| {
        let cells = lines.iter().map(|line| line.as_ref().split('|').nth(index).filter(|cell| *cell != "NULL"));
        let text: ArrayRef = Arc::new(cells.collect::<StringArray>());
        cast_with_options(&text, field.data_type(), &CastOptions { safe: false, ..Default::default() }).unwrap()
    });
    RecordBatch::try_new(schema.clone(), columns.collect()).unwrap()
}

pub(crate) fn people(lines: &[&str]) -> RecordBatch {
    rows(PEOPLE, lines)
}

#[track_caller]
pub(crate) fn assert_refused<T>(result: Result<T>, words: &[&str]) -> Error {
    let Err(error) = result else { panic!("it succeeded, where an error with {words:?} was due") };
    let shown = format!("{error:?}");
    assert!(words.iter().all(|word| shown.contains(word)), "{words:?} are not all in: {shown}");
    error
}
