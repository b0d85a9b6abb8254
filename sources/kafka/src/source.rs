//! The source itself, and its settings.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use fanfold::arrow::datatypes::SchemaRef;
use fanfold::runtime::Collector;
use fanfold::source::{Discovery, Replayed, Since, Source, Split};
use fanfold::{Error, Result};
use fanfold_formats::json::JsonMessages;
use fanfold_kafka::{Cluster, Format, Readers, Schemas, blocking, check_topic_name};

use crate::plan::Span;

/// Where a job with no committed offsets begins.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Start {
    /// At the oldest message of each partition.
    #[default]
    Earliest,
    /// After the newest, so that only later messages are read.
    Latest,
}

/// What becomes of a message with no value. With a [`Tombstone`](fanfold::source::Metadata::Tombstone) column it is a row.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Tombstones {
    /// It goes to the port `rejected`.
    #[default]
    Reject,
    /// It is only counted.
    Skip,
}

/// Reads the committed messages of every partition of a topic.
///
/// A message that does not fit the schema goes to the port `rejected`, with `topic-partition` as its source and its
/// offset as its line. Messages that left the topic unread are an error.
#[derive(Clone)]
#[must_use]
pub struct KafkaSource {
    pub(crate) cluster: Cluster,
    pub(crate) topic: String,
    pub(crate) schema: SchemaRef,
    pub(crate) format: Format,
    pub(crate) registry: Option<String>,
    pub(crate) start: Start,
    pub(crate) tombstones: Tombstones,
    /// By partition, the offset before which messages may be missing.
    pub(crate) excused: BTreeMap<i32, i64>,
    pub(crate) shared: Arc<Shared>,
}

/// What outlasts an epoch.
#[derive(Default)]
pub(crate) struct Shared {
    pub(crate) readers: Readers,
    pub(crate) schemas: Schemas,
    /// Where `Start::Latest` first pointed, so that a first epoch that fails does not move it.
    pub(crate) latest: OnceLock<Vec<i64>>,
    /// The mean size of the messages that were last read, or 0.
    pub(crate) message_bytes: AtomicU64,
}

impl KafkaSource {
    /// Reads a topic of the cluster that has these brokers, given as `host:9092,other:9092`.
    pub fn new(brokers: &str, topic: impl Into<String>, schema: SchemaRef) -> Self {
        let (format, registry, start, tombstones, excused, shared) = Default::default();
        Self {
            cluster: Cluster::new(brokers),
            topic: topic.into(),
            schema,
            format,
            registry,
            start,
            tombstones,
            excused,
            shared,
        }
    }

    /// Sets how values are encoded. Avro needs a [registry](Self::registry).
    pub fn format(self, format: Format) -> Self {
        Self { format, ..self }
    }

    /// Sets the schema registry's URL, which may hold `user:password@`.
    pub fn registry(self, url: impl Into<String>) -> Self {
        Self { registry: Some(url.into()), ..self }
    }

    /// Sets where to begin. It has no effect once offsets are committed.
    pub fn start(self, start: Start) -> Self {
        Self { start, ..self }
    }

    /// Sets what becomes of a message with no value.
    pub fn tombstones(self, tombstones: Tombstones) -> Self {
        Self { tombstones, ..self }
    }

    /// Goes on although a partition's messages up to this offset left it unread. Those still there are read.
    pub fn accept_loss_to(mut self, partition: i32, offset: i64) -> Self {
        self.excused.insert(partition, offset.saturating_add(1));
        self
    }

    /// Sets one of librdkafka's properties, as for TLS and SASL.
    pub fn option(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.cluster.set(name.into(), value.into());
        self
    }

    pub(crate) fn location(&self, partition: i32) -> String {
        format!("{}-{partition}", self.topic)
    }

    /// With the cluster's id.
    async fn plan_since(&self, since: &Since) -> Result<(Discovery, String)> {
        self.check_settings()?;
        let (source, since) = (self.clone(), since.clone());
        blocking(move || {
            let reader = source.shared.readers.take(&source.cluster)?;
            let planned = (source.plan(&reader, &since)?, reader.cluster_id()?);
            source.shared.readers.give_back(reader);
            Ok(planned)
        })
        .await
    }
}

#[async_trait]
impl Source for KafkaSource {
    fn declared_schema(&self) -> Option<SchemaRef> {
        Some(self.schema.clone())
    }

    fn is_remote(&self) -> bool {
        true
    }

    fn has_messages(&self) -> bool {
        true
    }

    fn check_settings(&self) -> Result<()> {
        let mistakes = [
            self.cluster.check().err(),
            check_topic_name(&self.topic).err(),
            self.format.registry(self.registry.as_deref()).err(),
            JsonMessages::new(self.schema.clone()).check().err(),
        ];
        Error::all(mistakes.into_iter().flatten())
    }

    async fn discover(&self) -> Result<Discovery> {
        let (discovery, cluster) = self.plan_since(&Since::start()).await?;
        Ok(discovery.identified_by(&format!("{cluster}\n{}", self.topic)))
    }

    async fn discover_since(&self, since: &Since) -> Result<Discovery> {
        Ok(self.plan_since(since).await?.0)
    }

    async fn splits(&self, discovery: &Discovery, parallelism: usize) -> Result<Vec<Split>> {
        Span::cut(discovery.details()?, parallelism).iter().map(|span| Split::new(span, span.bytes())).collect()
    }

    async fn read(&self, split: &Split, out: &Collector) -> Result<()> {
        self.read_span(&split.decode()?, out).await
    }

    async fn replay(&self, records: Replayed, out: &Collector) -> Result<()> {
        self.read_again(records, out).await
    }
}

impl fmt::Debug for KafkaSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KafkaSource")
            .field("cluster", &self.cluster)
            .field("topic", &self.topic)
            .finish_non_exhaustive()
    }
}
