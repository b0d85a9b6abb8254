//! A consumer that joins no group and commits no offset. Its calls block.

use std::ffi::CString;
use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use fanfold::{Error, Result};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::{Offset, TopicPartitionList};

use crate::describe::describe;
use crate::{ANSWER_LIMIT, Background, Cluster, Context, Topic};

const DEFAULTS: [(&str, &str); 7] = [
    // librdkafka reads nothing without one.
    ("group.id", "fanfold"),
    ("check.crcs", "true"),
    ("fetch.error.backoff.ms", "100"),
    ("fetch.max.bytes", "8388608"),
    // By default a full queue pauses the fetching for a second.
    ("fetch.queue.backoff.ms", "2"),
    // Only messages that exist are asked for, and a fetch that waits holds up its connection.
    ("fetch.wait.max.ms", "5"),
    ("queued.max.messages.kbytes", "8192"),
];

#[derive(Clone, Copy, PartialEq)]
pub enum Isolation {
    Committed,
    /// Only to learn where a partition ends, open transactions included.
    Uncommitted,
}

pub struct Reader {
    pub(crate) consumer: Background<BaseConsumer<Context>>,
}

impl Reader {
    pub fn open(cluster: &Cluster, isolation: Isolation) -> Result<Self> {
        let fixed = [
            ("auto.offset.reset", "error"),
            ("enable.auto.commit", "false"),
            ("enable.auto.offset.store", "false"),
            ("enable.partition.eof", "true"),
            ("isolation.level", if isolation == Isolation::Committed { "read_committed" } else { "read_uncommitted" }),
        ];
        Ok(Self { consumer: Context::create(cluster, &cluster.config(&DEFAULTS, &fixed))? })
    }

    /// `None` if there is no such topic.
    pub fn topic(&self, name: &str) -> Result<Option<Topic>> {
        self.serve_events();
        self.consumer.context().forget();
        let terminated = CString::new(name).map_err(|_| Error::invalid("a topic's name holds a NUL character"))?;
        let started = Instant::now();
        let gives_up = || {
            self.serve_events();
            self.consumer.context().is_turned_away() || started.elapsed() > 2 * ANSWER_LIMIT
        };
        match describe(self.consumer.client().native_client(), &terminated, gives_up) {
            Ok(topic) => Ok(Some(topic)),
            Err(Code::UnknownTopicOrPartition) => Ok(None),
            Err(code) => Err(self.failed(name, &KafkaError::AdminOp(code))),
        }
    }

    /// As [`Reader::topic`], where its absence is a mistake.
    pub fn existing_topic(&self, name: &str) -> Result<Topic> {
        self.topic(name)?.ok_or_else(|| {
            Error::refused(format!("the cluster has no topic named {name}"))
                .with_help("check the name, case included, or create the topic")
                .with_setting("topic")
        })
    }

    pub fn cluster_id(&self) -> Result<String> {
        let id = self.consumer.client().fetch_cluster_id(ANSWER_LIMIT);
        id.ok_or_else(|| Error::transient("the brokers did not tell their cluster's id"))
    }

    /// The offset of the oldest message of each of these partitions.
    pub fn starts(&self, topic: &str, partitions: Range<i32>) -> Result<Vec<i64>> {
        self.offsets(topic, partitions, Offset::Beginning)
    }

    /// The offset after the last that can be read. For committed messages, the oldest open transaction begins there.
    pub fn ends(&self, topic: &str, partitions: Range<i32>) -> Result<Vec<i64>> {
        self.offsets(topic, partitions, Offset::End)
    }

    fn offsets(&self, topic: &str, partitions: Range<i32>, which: Offset) -> Result<Vec<i64>> {
        let ask = || {
            let mut asked = TopicPartitionList::new();
            partitions.clone().try_for_each(|partition| asked.add_partition_offset(topic, partition, which))?;
            let answers = self.consumer.offsets_for_times(asked, ANSWER_LIMIT)?;
            let offset = |partition| {
                let unanswered = || KafkaError::MetadataFetch(Code::LeaderNotAvailable);
                let answer = answers.find_partition(topic, partition).ok_or_else(unanswered)?;
                answer.error()?;
                if let Offset::Offset(offset) = answer.offset() { Ok(offset) } else { Err(unanswered()) }
            };
            partitions.clone().map(offset).collect::<Result<Vec<_>, _>>()
        };
        // The client remembers for a while that a topic or a partition did not exist.
        let again = |cause: KafkaError| match cause.rdkafka_error_code() {
            Some(Code::OperationTimedOut | Code::AllBrokersDown) => Err(cause),
            _ => self.consumer.fetch_metadata(Some(topic), ANSWER_LIMIT).and_then(|_| ask()),
        };
        ask().or_else(again).map_err(|cause| self.failed(topic, &cause))
    }

    pub(crate) fn failed(&self, topic: &str, cause: &KafkaError) -> Error {
        self.serve_events();
        self.consumer.context().failed(&format!("read topic {topic}"), cause)
    }

    /// Passes the connections' errors to the context. Any message that comes with them is not wanted.
    fn serve_events(&self) {
        while let Some(Err(_)) = self.consumer.poll(Duration::ZERO) {}
    }
}

/// The readers of committed messages that are idle, kept for the next split or epoch. Clones share them.
#[derive(Clone, Default)]
pub struct Readers(Arc<Mutex<Vec<Reader>>>);

impl Readers {
    pub fn take(&self, cluster: &Cluster) -> Result<Reader> {
        let idle = self.0.lock().unwrap_or_else(PoisonError::into_inner).pop();
        idle.map_or_else(|| Reader::open(cluster, Isolation::Committed), Ok)
    }

    /// Only for one that has had no error.
    pub fn give_back(&self, reader: Reader) {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).push(reader);
    }
}
