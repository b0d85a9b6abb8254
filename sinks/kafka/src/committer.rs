//! Checks in `prepare_job` all that could refuse the messages, and sends them in `commit_job`.

use async_trait::async_trait;
use fanfold::output::{JobContext, OutputCommitter, Plan, Receipt};
use fanfold::{Error, Result, fail_point};
use fanfold_kafka::{MAGIC, blocking};
use fanfold_staging::{Frames, StagedFile, check_present, take_cell};
use rdkafka::producer::BaseRecord;
use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_64;

use crate::KafkaOutput;
use crate::clients::lock;
use crate::encode::Encoder;
use crate::marks::{MARKS, Mark, MarkKey, Wait};
use crate::output::Target;
use crate::transactions::Transactions;
use crate::writer::Staged;

/// Consumers see nothing of a transaction until it ends, and a failure repeats it.
const TRANSACTION_BYTES: usize = 16 << 20;

pub(crate) struct KafkaCommitter(pub(crate) KafkaOutput);

/// The journal stores it, so later versions must read it.
#[derive(Serialize, Deserialize)]
struct Publication {
    files: Vec<StagedFile>,
    messages: u64,
    /// The registry's id for the schema of Avro values, which goes before each.
    schema_id: Option<u32>,
}

#[async_trait]
impl OutputCommitter for KafkaCommitter {
    async fn prepare_job(&mut self, job: &JobContext, receipts: &[Receipt]) -> Result<Plan> {
        let staged = receipts.iter().map(Receipt::decode).collect::<Result<Vec<Staged>>>()?;
        let files = Vec::from_iter(staged.iter().map(|staged| staged.file.clone()));
        let mut publication =
            Publication { files, messages: receipts.iter().map(Receipt::rows).sum(), schema_id: None };
        if publication.messages == 0 {
            return Plan::new(&publication);
        }
        check_present(&job.scratch(), &publication.files).await?;
        let target = self.target(job).await?;
        if let Some((_, why)) = staged.iter().find_map(|staged| target.refusal(staged.largest, staged.has_every_key)) {
            return Err(Error::data(format!("the topic's settings changed during the run: {why}"))
                .with_help("run the job again"));
        }
        if job.run().is_dry_run() {
            return Plan::new(&publication);
        }
        self.0.ensure_marks().await?;
        // Starting it shows that the user may have transactions, and that the cluster can.
        self.keep(job, &target, self.producer(job, &target).await?);
        let registry = self.0.format.registry(self.0.registry.as_deref())?;
        if let Some((registry, schema)) = registry.zip(Encoder::new(&self.0, job.schema())?.avro_schema()) {
            publication.schema_id = Some(registry.register(&format!("{}-value", target.topic), &schema).await?);
        }
        Plan::new(&publication)
    }

    async fn commit_job(&mut self, job: &JobContext, plan: &Plan) -> Result<()> {
        let publication: Publication = plan.decode()?;
        if publication.messages == 0 {
            return Ok(());
        }
        let target = self.target(job).await?;
        // Asking first spares a successor from being fenced by a driver that has nothing to do.
        if self.progress(job, &target, Wait::No).await?.messages >= publication.messages {
            return Ok(());
        }
        let producer = self.producer(job, &target).await?;
        fail_point("kafka.fenced");
        let mark = self.progress(job, &target, Wait::ForTransactions).await?;
        let producer = match mark.messages < publication.messages {
            true => publish(job, &publication, Sender::new(job, &target, &publication, producer, mark)).await?,
            false => producer,
        };
        self.keep(job, &target, producer);
        // A commit is answered before the partitions have been told.
        self.progress(job, &target, Wait::ForTransactions).await.map(drop)
    }

    async fn abort_job(&mut self, _job: &JobContext) -> Result<()> {
        Ok(())
    }
}

impl KafkaCommitter {
    /// The recorded topic as it is now.
    async fn target(&self, job: &JobContext) -> Result<Target> {
        let recorded: Target = job.destination().details()?;
        let target = self.0.inspect(&recorded.topic).await?;
        if target.cluster_id != recorded.cluster_id {
            return Err(Error::refused(format!("{} is not the cluster for which the run was staged", self.0.cluster))
                .with_help(format!("point `brokers` to that of {}", job.destination().location()))
                .with_setting("brokers"));
        }
        Ok(target)
    }

    /// This run's mark. After a later run, it counts every message.
    async fn progress(&self, job: &JobContext, target: &Target, wait: Wait) -> Result<Mark> {
        let (topic, name, run) = (target.topic.clone(), job.run().job().to_owned(), job.run());
        let (topic_id, mut marks) = self.0.ask(move |clients| clients.marks_of(&topic, &name, wait)).await?;
        let messages = match marks.remove(run.journal_id()) {
            Some(mark) if mark.sequence > run.sequence() => u64::MAX,
            Some(mark) if mark.run == run.run_id() => mark.messages,
            _ => 0,
        };
        Ok(Mark { topic_id, sequence: run.sequence(), run: run.run_id().to_owned(), messages })
    }

    /// One that was kept is as good as a new one: had another been started since, its transaction would fail.
    async fn producer(&self, job: &JobContext, target: &Target) -> Result<Transactions> {
        let (id, cluster, target) = (transactional_id(job, target), self.0.cluster.clone(), target.clone());
        let kept = lock(&self.0.warm.producers).remove(&id);
        match kept.filter(|kept| kept.batch_bytes == target.limits.batch_bytes) {
            Some(producer) => Ok(producer),
            None => blocking(move || Transactions::start(&cluster, &id, &target)).await,
        }
    }

    fn keep(&self, job: &JobContext, target: &Target, producer: Transactions) {
        lock(&self.0.warm.producers).insert(transactional_id(job, target), producer);
    }
}

/// Later versions must make the same, or they would not end the transactions of this one.
fn transactional_id(job: &JobContext, target: &Target) -> String {
    format!("fanfold-{}-{:016x}", job.run().journal_id(), XxHash3_64::oneshot(target.topic.as_bytes()))
}

async fn publish(job: &JobContext, publication: &Publication, mut sender: Sender) -> Result<Transactions> {
    let frames = Frames::read(job.scratch(), publication.files.clone());
    let mut frames = frames.reporting(job, job.output(), &publication.files);
    while let Some(frame) = frames.next().await? {
        sender = blocking(move || sender.send(&frame).map(|()| sender)).await?;
    }
    blocking(move || sender.commit().map(|()| sender.producer)).await
}

/// Sends the staged messages that the mark does not count yet.
struct Sender {
    producer: Transactions,
    key: MarkKey,
    /// As it was last committed.
    mark: Mark,
    prefix: Vec<u8>,
    passed: u64,
    open_bytes: usize,
}

impl Sender {
    fn new(job: &JobContext, target: &Target, publication: &Publication, producer: Transactions, mark: Mark) -> Self {
        let (topic, run) = (target.topic.clone(), job.run());
        let key = MarkKey { topic, job: run.job().to_owned(), journal: run.journal_id().to_owned() };
        let prefix = publication.schema_id.map(|id| [&[MAGIC][..], &id.to_be_bytes()].concat()).unwrap_or_default();
        Self { producer, key, mark, prefix, passed: 0, open_bytes: 0 }
    }

    fn send(&mut self, mut frame: &[u8]) -> Result<()> {
        let mut value = self.prefix.clone();
        while !frame.is_empty() {
            let (key, body) = (take_cell(&mut frame)?, take_cell(&mut frame)?.unwrap_or_default());
            self.passed += 1;
            if self.passed <= self.mark.messages {
                continue;
            }
            value.truncate(self.prefix.len());
            value.extend_from_slice(body);
            self.producer.send(BaseRecord { key, ..BaseRecord::to(&self.key.topic).payload(&value[..]) })?;
            self.open_bytes += value.len() + key.map_or(0, <[u8]>::len);
            if self.open_bytes >= TRANSACTION_BYTES || self.producer.is_due() {
                self.commit()?;
            }
        }
        Ok(())
    }

    fn commit(&mut self) -> Result<()> {
        if self.passed <= self.mark.messages {
            return Ok(());
        }
        // The mark goes last, since other jobs wait while it is not committed.
        self.producer.flush()?;
        fail_point("kafka.sent");
        (self.mark.messages, self.open_bytes) = (self.passed, 0);
        let (key, mark) = (to_json(&self.key)?, to_json(&self.mark)?);
        self.producer.send(BaseRecord::to(MARKS).partition(0).key(&key[..]).payload(&mark[..]))?;
        self.producer.flush()?;
        fail_point("kafka.marked");
        self.producer.commit()?;
        fail_point("kafka.committed");
        Ok(())
    }
}

fn to_json(value: &impl Serialize) -> Result<Vec<u8>> {
    serde_json::to_vec(value).map_err(|cause| Error::invalid("cannot serialize a mark").because(cause))
}
