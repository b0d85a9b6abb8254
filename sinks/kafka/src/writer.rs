//! Stages one attempt's messages, or finds those that the topic would refuse.

use async_trait::async_trait;
use fanfold::arrow::array::RecordBatch;
use fanfold::output::{JobContext, Judge, Receipt, RecordWriter, TaskContext, Verdicts};
use fanfold::{Error, Result, fail_point};
use fanfold_staging::{FrameWriter, StagedFile, put_cell};
use serde::{Deserialize, Serialize};

use crate::KafkaOutput;
use crate::encode::Encoder;
use crate::output::Target;

const FRAME_BYTES: usize = 256 << 10;
/// More than the headers of a batch, of its one record and of an Avro value take.
const OVERHEAD_BYTES: usize = 128;

/// A file in which each message is two cells: its key and its value.
#[derive(Serialize, Deserialize)]
pub(crate) struct Staged {
    pub(crate) file: StagedFile,
    pub(crate) largest: usize,
    pub(crate) has_every_key: bool,
}

impl Target {
    /// The next step and the cause, if the topic would refuse a message of this size.
    pub(crate) fn refusal(&self, bytes: usize, has_key: bool) -> Option<(&'static str, String)> {
        let (topic, most) = (&self.topic, self.limits.batch_bytes.min(1_000_000_000).saturating_sub(OVERHEAD_BYTES));
        if bytes > most {
            let why = format!("a message's key and value pass the {most} bytes that topic {topic} takes");
            return Some(("raise the topic's max.message.bytes", why));
        }
        let is_refused = self.limits.needs_keys && !has_key;
        is_refused.then(|| ("give each row a key", format!("a message's key is null, and topic {topic} is compacted")))
    }
}

pub(crate) struct KafkaWriter {
    output: String,
    target: Target,
    encoder: Encoder,
    file: FrameWriter,
    largest: usize,
    has_every_key: bool,
}

impl KafkaWriter {
    pub(crate) async fn start(output: &KafkaOutput, task: &TaskContext) -> Result<Self> {
        let job = task.job();
        Ok(Self {
            output: job.output().to_owned(),
            target: job.destination().details()?,
            encoder: Encoder::new(output, job.schema())?,
            file: FrameWriter::create(&job.scratch(), format!("{}/messages", task.attempt_id()), FRAME_BYTES).await?,
            largest: 0,
            has_every_key: true,
        })
    }
}

#[async_trait]
impl RecordWriter for KafkaWriter {
    async fn write(&mut self, batch: RecordBatch) -> Result<()> {
        let messages = self.encoder.encode(&batch)?;
        for (row, (key, value)) in messages.iter().enumerate() {
            let bytes = key.map_or(0, <[u8]>::len) + value.len();
            if let Some((help, why)) = self.target.refusal(bytes, key.is_some()) {
                let help = format!(
                    "{help}; or add fits = [{:?}] to a `validate`, to send such rows to the quarantine",
                    self.output
                );
                return Err(Error::data(why).in_row(row).with_help(help));
            }
            (self.largest, self.has_every_key) = (self.largest.max(bytes), self.has_every_key && key.is_some());
            put_cell(self.file.buffer(), key);
            put_cell(self.file.buffer(), Some(value));
            if self.file.is_full() {
                self.file.flush().await?;
            }
        }
        Ok(())
    }

    async fn close(self: Box<Self>) -> Result<Receipt> {
        let file = self.file.finish().await?;
        fail_point("kafka.staged");
        Receipt::new(&Staged { file, largest: self.largest, has_every_key: self.has_every_key })
    }
}

pub(crate) struct KafkaJudge {
    target: Target,
    encoder: Encoder,
    rows: u64,
}

impl KafkaJudge {
    pub(crate) fn new(output: &KafkaOutput, job: &JobContext) -> Result<Self> {
        Ok(Self { target: job.destination().details()?, encoder: Encoder::new(output, job.schema())?, rows: 0 })
    }
}

#[async_trait]
impl Judge for KafkaJudge {
    async fn add(&mut self, batch: &RecordBatch, verdicts: &mut Verdicts) -> Result<()> {
        for (key, value) in self.encoder.encode(batch)?.iter() {
            if let Some((_, why)) = self.target.refusal(key.map_or(0, <[u8]>::len) + value.len(), key.is_some()) {
                let reason = verdicts.reason(&why, None);
                verdicts.refuse(self.rows, reason);
            }
            self.rows += 1;
        }
        Ok(())
    }

    async fn finish(self: Box<Self>, _verdicts: &mut Verdicts) -> Result<()> {
        Ok(())
    }
}
