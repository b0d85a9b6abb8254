//! The library's conformance kit against Apache Kafka, read back with a plain consumer.

#![cfg(test)]

use std::sync::Arc;
use std::time::Duration;

use fanfold::output::OutputFormat;
use fanfold::testing::{SinkFixture, check_sink};
use fanfold::{Result, async_trait};
use fanfold_sink_kafka::KafkaOutput;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};

const PARTITIONS: i32 = 2;
const PATIENCE: Duration = Duration::from_secs(30);

/// Connecting to this address starts the server, and is answered with its own.
fn server() -> String {
    let starter = std::env::var("FANFOLD_TEST_KAFKA").expect("run this through scripts/test");
    let answer = std::io::read_to_string(std::net::TcpStream::connect(starter).unwrap()).unwrap();
    assert!(!answer.starts_with("error"), "{answer}");
    answer.lines().next().unwrap().to_owned()
}

fn new_name() -> String {
    format!("kit_{}", std::time::UNIX_EPOCH.elapsed().unwrap().as_nanos())
}

struct Fixture<'a> {
    brokers: &'a str,
    consumer: &'a BaseConsumer,
    topic: String,
}

#[async_trait]
impl SinkFixture for Fixture<'_> {
    fn format(&self) -> Arc<dyn OutputFormat> {
        Arc::new(KafkaOutput::new(self.brokers, &self.topic).key(["id"]))
    }

    async fn rows(&self) -> Result<Vec<(i64, String)>> {
        let (mut wanted, mut rows, mut ended) = (TopicPartitionList::new(), Vec::new(), 0);
        (0..PARTITIONS)
            .for_each(|partition| wanted.add_partition_offset(&self.topic, partition, Offset::Offset(0)).unwrap());
        self.consumer.assign(&wanted).unwrap();
        while ended < PARTITIONS {
            match self.consumer.poll(PATIENCE).unwrap() {
                Err(KafkaError::PartitionEOF(_)) => ended += 1,
                message => {
                    let row: serde_json::Value = serde_json::from_slice(message.unwrap().payload().unwrap()).unwrap();
                    rows.push((row["id"].as_i64().unwrap(), row["label"].as_str().unwrap().to_owned()));
                }
            }
        }
        self.consumer.unassign().unwrap();
        Ok(rows)
    }

    /// All that it stages is in the journal's store.
    async fn leftovers(&self) -> Result<Vec<String>> {
        Ok(Vec::new())
    }
}

#[tokio::test]
#[ignore = "needs Kafka; run scripts/test"]
async fn append_conforms() {
    let (brokers, mut config) = (&server(), ClientConfig::new());
    let admin: AdminClient<DefaultClientContext> = config.set("bootstrap.servers", brokers).create().unwrap();
    config.set("group.id", "kit").set("enable.auto.commit", "false").set("enable.partition.eof", "true");
    let consumer: &BaseConsumer =
        &config.set("isolation.level", "read_committed").set("fetch.wait.max.ms", "2").create().unwrap();
    let fresh = async || {
        let topic = new_name();
        let new = NewTopic::new(&topic, PARTITIONS, TopicReplication::Fixed(1));
        admin.create_topics([&new], &AdminOptions::new()).await.unwrap().pop().unwrap().unwrap();
        while (0..PARTITIONS).any(|partition| consumer.fetch_watermarks(&topic, partition, PATIENCE).is_err()) {
            tokio::time::sleep(Duration::from_millis(50)).await;
            // The client would remember for five minutes that the topic was not there yet.
            consumer.fetch_metadata(Some(&topic), PATIENCE).unwrap();
        }
        Fixture { brokers, consumer, topic }
    };
    check_sink(fresh).await.unwrap();
}
