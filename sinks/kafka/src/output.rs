//! The output's settings, and what it tells the commit of its topic.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use fanfold::arrow::datatypes::SchemaRef;
use fanfold::output::{
    CommitMark, Destination, Judge, JudgeContext, OutputCommitter, OutputFormat, Published, ReadBack, RecordWriter,
    SinkId, TaskContext,
};
use fanfold::{Error, Result};
use fanfold_kafka::{Cluster, Format, check_topic_name};
use serde::{Deserialize, Serialize};

use crate::clients::Warm;
use crate::committer::KafkaCommitter;
use crate::encode::Encoder;
use crate::marks::{MARKS, Wait};
use crate::read_back::TopicReadBack;
use crate::writer::{KafkaJudge, KafkaWriter};

const PLACEHOLDER: &str = "{table}";

/// Appends each row to a topic as one message.
#[derive(Clone)]
#[must_use]
pub struct KafkaOutput {
    pub(crate) cluster: Cluster,
    topic: String,
    pub(crate) key: Vec<String>,
    pub(crate) format: Format,
    pub(crate) registry: Option<String>,
    pub(crate) warm: Arc<Warm>,
}

/// The topic as a run found it. The journal stores this, so later versions must read it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Target {
    pub(crate) cluster_id: String,
    pub(crate) topic: String,
    pub(crate) limits: Limits,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct Limits {
    /// The topic's `max.message.bytes`.
    pub(crate) batch_bytes: usize,
    pub(crate) needs_keys: bool,
}

impl KafkaOutput {
    /// Writes to a topic of the cluster that has these brokers, given as `host:9092,other:9092`.
    pub fn new(brokers: &str, topic: impl Into<String>) -> Self {
        let (key, format, registry, warm) = Default::default();
        Self { cluster: Cluster::new(brokers), topic: topic.into(), key, format, registry, warm }
    }

    /// Sets the columns that make a message's key: the text of one, or a JSON object of several.
    pub fn key(self, columns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { key: columns.into_iter().map(Into::into).collect(), ..self }
    }

    /// Sets how values are encoded. Avro needs a [registry](Self::registry).
    pub fn format(self, format: Format) -> Self {
        Self { format, ..self }
    }

    /// Sets the schema registry's URL, which may hold `user:password@`.
    pub fn registry(self, url: impl Into<String>) -> Self {
        Self { registry: Some(url.into()), ..self }
    }

    /// Sets one of librdkafka's properties, as for TLS and SASL.
    pub fn option(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.cluster.set(name.into(), value.into());
        Self { warm: Arc::default(), ..self }
    }

    /// Refuses a topic that would not take the rows.
    pub(crate) async fn inspect(&self, topic: &str) -> Result<Target> {
        let name = topic.to_owned();
        let (found, cluster_id) =
            self.ask(move |clients| Ok((clients.reader.existing_topic(&name)?, clients.reader.cluster_id()?))).await?;
        if !found.may_write {
            return Err(Error::refused(format!("the user may not write to topic {topic}"))
                .with_help("grant it Write on the topic")
                .with_setting("topic"));
        }
        let limits = self.limits(topic).await?;
        if limits.needs_keys && self.key.is_empty() {
            return Err(Error::refused(format!("topic {topic} is compacted, so it takes no message without a key"))
                .with_help("set `key` to the columns that identify a row")
                .with_setting("topic"));
        }
        Ok(Target { cluster_id, topic: topic.to_owned(), limits })
    }
}

#[async_trait]
impl OutputFormat for KafkaOutput {
    fn sink(&self) -> SinkId {
        SinkId::new("kafka", 1)
    }

    fn is_remote(&self) -> bool {
        true
    }

    fn for_table(&self, name: &str) -> Result<Arc<dyn OutputFormat>> {
        if !self.topic.contains(PLACEHOLDER) {
            return Err(Error::invalid("it stands for one output for each table, so its `topic` needs `{table}`")
                .with_help("write a name such as \"shop.{table}\"")
                .with_setting("topic"));
        }
        Ok(Arc::new(Self { topic: self.topic.replace(PLACEHOLDER, name), ..self.clone() }))
    }

    fn check_settings(&self, schema: &SchemaRef) -> Result<()> {
        let reserved = Error::invalid(format!("the topic {MARKS} is reserved")).with_setting("topic");
        let mistakes = [
            self.cluster.check().err(),
            check_topic_name(&self.topic).err(),
            (self.topic == MARKS).then_some(reserved),
            self.format.registry(self.registry.as_deref()).err(),
            Encoder::new(self, schema).and_then(|encoder| encoder.check()).err(),
        ];
        Error::all(mistakes.into_iter().flatten())
    }

    async fn destination(&self, _job: &str, _schema: &SchemaRef) -> Result<Destination> {
        let target = self.inspect(&self.topic).await?;
        Destination::new(format!("kafka://{}/{}", self.cluster, self.topic))
            .identified_by(format!("{}/{}", target.cluster_id, self.topic))
            .with_details(&target)
    }

    async fn holds_rows_of(&self, job: &str, destination: &Destination) -> Result<bool> {
        Ok(self.published(job, destination).await?.is_some_and(|published| !published.marks().is_empty()))
    }

    async fn published(&self, job: &str, destination: &Destination) -> Result<Option<Published>> {
        let (job, Target { topic, .. }) = (job.to_owned(), destination.details()?);
        let (_, marks) = self.ask(move |clients| clients.marks_of(&topic, &job, Wait::ForTransactions)).await?;
        let marks = marks.into_iter().map(|(journal, mark)| CommitMark::new(journal, mark.sequence, mark.run));
        Ok(Some(Published::new(marks.collect())))
    }

    async fn judge(&self, context: &JudgeContext) -> Result<Option<Box<dyn Judge>>> {
        Ok(Some(Box::new(KafkaJudge::new(self, context.job())?)))
    }

    async fn read_back(
        &self,
        _job: &str,
        destination: &Destination,
        schema: &SchemaRef,
    ) -> Result<Option<Box<dyn ReadBack>>> {
        Ok(Some(Box::new(TopicReadBack::new(self, destination.details()?, schema))))
    }

    async fn record_writer(&self, task: &TaskContext) -> Result<Box<dyn RecordWriter>> {
        Ok(Box::new(KafkaWriter::start(self, task).await?))
    }

    fn committer(&self) -> Box<dyn OutputCommitter> {
        Box::new(KafkaCommitter(self.clone()))
    }
}

impl fmt::Debug for KafkaOutput {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KafkaOutput")
            .field("cluster", &self.cluster)
            .field("topic", &self.topic)
            .finish_non_exhaustive()
    }
}
