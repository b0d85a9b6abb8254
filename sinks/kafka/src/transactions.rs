//! A transactional producer. Its calls block.
//!
//! Starting one ends the transaction that an earlier one with its id left open, and fences that one off. So after an error it
//! is dropped, and never aborts: that would take the id back from a successor.

use std::time::{Duration, Instant};

use fanfold::{Error, Result};
use fanfold_kafka::{ANSWER_LIMIT, Background, Cluster, Context};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};

use crate::output::Target;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);
/// For a call that needs the transaction coordinator, which may have to be elected first.
const COORDINATOR_LIMIT: Duration = Duration::from_secs(30);
const POLL: Duration = Duration::from_millis(1);
/// The range of librdkafka's `message.max.bytes`.
const BATCH_BYTES: std::ops::RangeInclusive<usize> = 1000..=1_000_000_000;

/// How long a fenced producer leaves the other to its work, so that the two do not fence each other for ever.
const GIVING_WAY: Duration = Duration::from_secs(1);

const DEFAULTS: [(&str, &str); 3] = [
    ("linger.ms", "2"),
    // As Java's producer does, so that a key goes to the same partition.
    ("partitioner", "murmur2_random"),
    ("retry.backoff.ms", "10"),
];

pub(crate) struct Transactions {
    producer: Background<BaseProducer<Context>>,
    topic: String,
    pub(crate) batch_bytes: usize,
    timeout: Duration,
    began: Option<Instant>,
}

impl Transactions {
    pub(crate) fn start(cluster: &Cluster, id: &str, target: &Target) -> Result<Self> {
        let batch_bytes = target.limits.batch_bytes;
        let largest = batch_bytes.clamp(*BATCH_BYTES.start(), *BATCH_BYTES.end());
        let (queue, largest) = ((32 * 1024 + largest / 1024).to_string(), largest.to_string());
        let defaults = [&DEFAULTS[..], &[("queue.buffering.max.kbytes", &queue)]].concat();
        let fixed = [("transactional.id", id), ("message.max.bytes", &largest), ("delivery.report.only.error", "true")];
        let timeout = cluster.option("transaction.timeout.ms").and_then(|millis| millis.parse().ok());
        let started = Self {
            producer: Context::create(cluster, &cluster.config(&defaults, &fixed))?,
            topic: target.topic.clone(),
            batch_bytes,
            timeout: timeout.map_or(DEFAULT_TIMEOUT, Duration::from_millis),
            began: None,
        };
        // With no connection, the client would pause for half a second before it looks for its coordinator. It closes the
        // first one as soon as that has named the brokers.
        let connect = || started.producer.client().fetch_metadata(Some(&target.topic), ANSWER_LIMIT);
        connect()
            .and_then(|_| connect())
            .and_then(|_| started.producer.init_transactions(COORDINATOR_LIMIT))
            .map_err(|cause| started.failed(&cause))?;
        Ok(started)
    }

    /// Sends a message in the open transaction, or in a new one.
    pub(crate) fn send(&mut self, mut record: BaseRecord<'_, [u8], [u8]>) -> Result<()> {
        if self.began.is_none() {
            self.producer.poll(Duration::ZERO);
            self.producer.context().forget();
            self.producer.begin_transaction().map_err(|cause| self.failed(&cause))?;
            self.began = Some(Instant::now());
        }
        loop {
            record = match self.producer.send(record) {
                Ok(()) => return Ok(()),
                Err((KafkaError::MessageProduction(Code::QueueFull), record)) => record,
                Err((cause, _)) => return Err(self.failed(&cause)),
            };
            self.wait()?;
        }
    }

    /// Whether to commit now, well before the broker would abort.
    pub(crate) fn is_due(&self) -> bool {
        self.began.is_some_and(|began| began.elapsed() > self.timeout / 8)
    }

    /// The crate's own flush sleeps for 100 ms at a time.
    pub(crate) fn flush(&self) -> Result<()> {
        while self.producer.in_flight_count() > 0 {
            self.wait()?;
        }
        Ok(())
    }

    pub(crate) fn commit(&mut self) -> Result<()> {
        self.flush()?;
        self.began = None;
        self.producer.commit_transaction(COORDINATOR_LIMIT).map_err(|cause| self.failed(&cause))
    }

    fn wait(&self) -> Result<()> {
        self.producer.poll(POLL);
        if self.producer.client().fatal_error().is_some() {
            return Err(self.failed(&KafkaError::Flush(Code::Fatal)));
        }
        match self.began.is_some_and(|began| began.elapsed() > self.timeout) {
            true => Err(self.failed(&KafkaError::Flush(Code::OperationTimedOut))),
            false => Ok(()),
        }
    }

    fn failed(&self, cause: &KafkaError) -> Error {
        self.producer.poll(POLL);
        let fatal = self.producer.client().fatal_error().map(|(code, _)| code);
        if let Some(Code::Fenced | Code::ProducerFenced | Code::InvalidProducerEpoch) =
            fatal.or(cause.rdkafka_error_code())
        {
            std::thread::sleep(GIVING_WAY);
            return Error::transient(format!(
                "the transaction on topic {} timed out, or another process took it over",
                self.topic
            ));
        }
        self.producer.context().failed(&format!("write to topic {}", self.topic), cause)
    }
}
