//! The library's conformance kit against Apache Cassandra, read back with plain CQL.

#![cfg(test)]

use std::sync::Arc;

use fanfold::output::OutputFormat;
use fanfold::testing::{SinkFixture, check_sink};
use fanfold::{Result, async_trait};
use fanfold_sink_cassandra::CassandraOutput;
use scylla::client::session::Session;
use scylla::client::session_builder::SessionBuilder;

/// Connecting to this address starts the server, and is answered with its own.
fn server() -> String {
    let starter = std::env::var("FANFOLD_TEST_CASSANDRA").expect("run this through scripts/test");
    let answer = std::io::read_to_string(std::net::TcpStream::connect(starter).unwrap()).unwrap();
    assert!(!answer.starts_with("error"), "{answer}");
    answer.lines().next().unwrap().to_owned()
}

fn new_name() -> String {
    format!("kit_{}", std::time::UNIX_EPOCH.elapsed().unwrap().as_nanos())
}

struct Fixture<'a> {
    session: &'a Session,
    url: &'a str,
    keyspace: &'a str,
    table: String,
}

impl Fixture<'_> {
    async fn tables(&self) -> Vec<String> {
        let query = format!("SELECT table_name FROM system_schema.tables WHERE keyspace_name = '{}'", self.keyspace);
        let found = self.session.query_unpaged(query, ()).await.unwrap().into_rows_result().unwrap();
        found.rows::<(String,)>().unwrap().map(|row| row.unwrap().0).collect()
    }
}

#[async_trait]
impl SinkFixture for Fixture<'_> {
    fn format(&self) -> Arc<dyn OutputFormat> {
        Arc::new(CassandraOutput::new(self.url, &self.table).key(["id"]))
    }

    async fn rows(&self) -> Result<Vec<(i64, String)>> {
        if !self.tables().await.contains(&self.table) {
            return Ok(Vec::new());
        }
        let found =
            self.session.query_unpaged(format!("SELECT id, label FROM {}.{}", self.keyspace, self.table), ()).await;
        Ok(found.unwrap().into_rows_result().unwrap().rows().unwrap().map(Result::unwrap).collect())
    }

    async fn leftovers(&self) -> Result<Vec<String>> {
        Ok(self
            .tables()
            .await
            .into_iter()
            .filter(|name| !name.starts_with("kit_") && name != "_fanfold_commits")
            .collect())
    }
}

#[tokio::test]
#[ignore = "needs Cassandra; run scripts/test"]
async fn upsert_conforms() {
    let (server, keyspace) = (server(), &new_name());
    let node = server.rsplit('@').next().unwrap();
    let builder = SessionBuilder::new().known_node(node).user("cassandra", "cassandra").fetch_schema_metadata(false);
    let (session, url) = (&builder.build().await.unwrap(), &format!("{server}/{keyspace}"));
    let create =
        format!("CREATE KEYSPACE {keyspace} WITH replication = {{'class': 'SimpleStrategy', 'replication_factor': 1}}");
    session.query_unpaged(create, ()).await.unwrap();
    check_sink(async || Fixture { session, url, keyspace, table: new_name() }).await.unwrap();
}
