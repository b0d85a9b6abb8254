use fanfold::{Error, ErrorKind};
use fanfold_source_sql::SqlSource;
use tokio::io::{AsyncReadExt, copy};
use tokio::net::{TcpListener, TcpStream};
use url::Url;

use crate::support::{Database, execute, read, read_with};

const ROWS: usize = 20_000;

async fn fill(database: &Database) {
    let values: Vec<_> = (0..ROWS).map(|id| format!("({id}, 'the row numbered {id}')")).collect();
    database.execute(&format!("CREATE TABLE t (id int, note text); INSERT INTO t VALUES {}", values.join(","))).await;
}

/// Gives a URL that leads to the same database through a proxy. The first `cuts` connections that carry more than
/// 300 kB from the server are closed there, once `meanwhile` has run on the database.
async fn cutting_proxy(database: &Database, cuts: usize, meanwhile: &'static str) -> String {
    let (direct, mut url) = (database.url.clone(), Url::parse(&database.url).unwrap());
    let server = format!("{}:{}", url.host_str().unwrap(), url.port().unwrap());
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    url.set_port(Some(listener.local_addr().unwrap().port())).unwrap();
    tokio::spawn(async move {
        let mut cuts = cuts;
        while let Ok((mut client, _)) = listener.accept().await {
            let mut server = TcpStream::connect(&server).await.unwrap();
            let ((mut from_client, mut to_client), (from_server, mut to_server)) = (client.split(), server.split());
            let mut from_server = from_server.take(if cuts > 0 { 300_000 } else { u64::MAX });
            tokio::select! {
                _ = copy(&mut from_client, &mut to_server) => {}
                _ = copy(&mut from_server, &mut to_client) => {}
            }
            if from_server.limit() == 0 {
                cuts -= 1;
                execute(&direct, meanwhile).await;
            }
        }
    });
    url.into()
}

async fn assert_lost_connection_is_retried_whole(database: Database) {
    fill(&database).await;
    let error = read(SqlSource::table(cutting_proxy(&database, 1, "SELECT 1").await, "t")).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Transient, "{error}");

    let url = cutting_proxy(&database, 1, "UPDATE t SET note = 'changed'").await;
    let outcome = read_with(SqlSource::query(url, "SELECT * FROM t ORDER BY id"), |job| job).await.unwrap();
    assert!(outcome.rows.into_iter().eq((0..ROWS).map(|id| [id.to_string(), "changed".to_owned()])));
}

#[tokio::test]
#[ignore = "needs PostgreSQL; run scripts/test"]
async fn postgres_connection_lost_midway_is_transient_and_a_retry_reads_one_whole_snapshot() {
    assert_lost_connection_is_retried_whole(Database::postgres("").await).await;
}

#[tokio::test]
#[ignore = "needs MariaDB; run scripts/test"]
async fn mysql_connection_lost_midway_is_transient_and_a_retry_reads_one_whole_snapshot() {
    assert_lost_connection_is_retried_whole(Database::mysql().await).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL; run scripts/test"]
async fn backend_that_ends_midway_is_transient() {
    let database = Database::postgres("").await;
    let query = "SELECT n, CASE WHEN n = 9000 THEN pg_terminate_backend(pg_backend_pid()) END
                 FROM generate_series(1, 20000) AS n";
    assert_eq!(read(SqlSource::query(&database.url, query)).await.unwrap_err().kind(), ErrorKind::Transient);
}

#[tokio::test]
#[ignore = "needs PostgreSQL; run scripts/test"]
async fn column_changed_before_a_retry_is_an_error() {
    let database = Database::postgres("").await;
    fill(&database).await;
    let url = cutting_proxy(&database, 1, "CREATE SCHEMA postgres; CREATE TABLE postgres.t (id text, note text)").await;
    let error = read_with(SqlSource::table(url, "t"), |job| job).await.unwrap_err();
    assert!(error.message().contains("columns changed"), "{error}");
}

#[tokio::test]
async fn query_that_fails_on_a_late_row_is_an_error_and_never_a_short_input() {
    let database = Database::sqlite();
    fill(&database).await;
    let query = "SELECT id FROM t WHERE json_valid(json(iif(id = 15000, 'broken', '1')))";
    assert!(read(SqlSource::query(&database.url, query)).await.unwrap_err().message().contains("malformed JSON"));
}

async fn assert_mistakes_are_named_and_nothing_is_written(database: Database) {
    database.execute("CREATE TABLE t (id int); INSERT INTO t VALUES (1)").await;
    let error = read(SqlSource::table(&database.url, "missing")).await.unwrap_err();
    assert_eq!((error.kind(), error.setting()), (ErrorKind::Refused, Some("table")), "{error}");
    let error = read(SqlSource::query(&database.url, "SELECT id, id FROM t")).await.unwrap_err();
    assert_eq!(error.message(), "the query has two columns named `id`");
    for query in ["", "DROP TABLE t", "DELETE FROM t RETURNING id", "SELECT id FROM t; DELETE FROM t"] {
        assert!(read(SqlSource::query(&database.url, query)).await.is_err(), "{query}");
    }
    assert_eq!(database.table("t").await.rows, [["1"]]);
}

#[tokio::test]
async fn sqlite_mistakes_are_named_and_nothing_is_written() {
    assert_mistakes_are_named_and_nothing_is_written(Database::sqlite()).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL; run scripts/test"]
async fn postgres_mistakes_are_named_and_nothing_is_written() {
    assert_mistakes_are_named_and_nothing_is_written(Database::postgres("").await).await;
}

#[tokio::test]
#[ignore = "needs MariaDB; run scripts/test"]
async fn mysql_mistakes_are_named_and_nothing_is_written() {
    assert_mistakes_are_named_and_nothing_is_written(Database::mysql().await).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL; run scripts/test"]
async fn wrong_password_is_refused_and_never_shown() {
    let database = Database::postgres("").await;
    let mut url = Url::parse(&database.url).unwrap();
    url.set_username("nobody").unwrap();
    url.set_password(Some("hunter2")).unwrap();
    let source = SqlSource::table(url.as_str(), "t");
    let error = read(source.clone()).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Refused);
    assert!(!format!("{error:?} {source:?}").contains("hunter2"));
}

#[tokio::test]
async fn every_bad_setting_is_reported_at_once() {
    let error = read(SqlSource::query("oracle://me:hunter2@db/shop", " ; ")).await.unwrap_err();
    assert_eq!(error.iter().map(Error::setting).collect::<Vec<_>>(), [Some("url"), Some("query")]);
}
