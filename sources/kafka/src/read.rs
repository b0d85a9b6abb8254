//! Reads a split, or the messages of a replay.

use std::sync::atomic::Ordering;

use fanfold::runtime::Collector;
use fanfold::source::{Metadata, Replayed, ReplayedRecord};
use fanfold::{Error, Result};
use fanfold_formats::json::JsonMessages;
use fanfold_kafka::{Next, Reader, Scan};
use rdkafka::Message as _;
use rdkafka::message::OwnedMessage;

use crate::KafkaSource;
use crate::plan::Span;
use crate::rows::{LOSSY_REASONS, Message, RowBuilder};

impl KafkaSource {
    pub(crate) async fn read_span(&self, span: &Span, out: &Collector) -> Result<()> {
        let (reader, location) = (self.shared.readers.take(&self.cluster)?, self.location(span.partition));
        let decoder = JsonMessages::new(self.schema.clone());
        let mut rows = RowBuilder::new(self, &decoder, &location, span.partition, out)?;
        let mut scan = Scan::start(&reader, &self.topic, span.partition, span.offsets.clone())?;
        let (mut messages, mut bytes, mut reported) = (0, 0, span.offsets.start);
        loop {
            let reached = match scan.poll()? {
                Next::Message(message) => {
                    (messages, bytes) = (messages + 1, bytes + message.payload_len() + message.key_len());
                    rows.push(&Message::of(&message));
                    Some(message.offset() + 1).filter(|_| rows.is_full())
                }
                Next::Waiting => {
                    tokio::task::yield_now().await;
                    None
                }
                Next::Lost(_) if span.is_opening && messages == 0 => None,
                Next::Lost(gone) => self.check_losses([(span.partition, gone)].into_iter()).map(|()| None)?,
                Next::End => break,
            };
            if let Some(reached) = reached {
                rows.send().await?;
                out.advance(reached.abs_diff(reported) * span.message_bytes);
                reported = reached;
            }
        }
        drop(scan);
        rows.send().await?;
        out.advance(span.offsets.end.abs_diff(reported) * span.message_bytes);
        if rows.has_rejected() {
            out.note_layout(&location, &span.topic_id)?;
        }
        if reader.topic(&self.topic)?.is_none_or(|topic| topic.id != span.topic_id) {
            return Err(Error::transient(format!("topic {} was replaced while it was read", self.topic)));
        }
        if let Some(mean) = bytes.checked_div(messages) {
            self.shared.message_bytes.store(mean as u64, Ordering::Relaxed);
        }
        self.shared.readers.give_back(reader);
        Ok(())
    }

    /// A quarantine has neither a message's key nor its bytes, so where those are needed it is fetched again. One that has
    /// left the topic then stays rejected.
    pub(crate) async fn read_again(&self, records: Replayed, out: &Collector) -> Result<()> {
        let partition = records.location().rsplit_once('-').and_then(|(_, partition)| partition.parse().ok());
        let Some(partition) = partition else { return records.without(|_| true, out).await.map(drop) };
        let wants_more = out.message_metadata().iter().any(|kind| matches!(kind, Metadata::Key | Metadata::Timestamp));
        let is_lossy =
            |record: &ReplayedRecord| !record.is_edited && LOSSY_REASONS.contains(&record.rejection.reason());
        let reader = self.shared.readers.take(&self.cluster)?;
        let is_same_topic = records.records().iter().any(|record| wants_more || is_lossy(record))
            && reader.topic(&self.topic)?.map(|topic| topic.id) == Some(records.layout::<Option<String>>()?.flatten());

        let decoder = JsonMessages::new(self.schema.clone());
        let mut rows = RowBuilder::new(self, &decoder, records.location(), partition, out)?;
        for record in records.records() {
            let text = record.rejection.text().as_bytes();
            if !wants_more && !is_lossy(record) {
                rows.push(&Message { offset: record.line, ..Message::default() }.with_json(text));
                continue;
            }
            match is_same_topic.then(|| self.fetch(&reader, partition, record.line)).transpose()?.flatten() {
                Some(message) if record.is_edited => rows.push(&Message::of(&message).with_json(text)),
                Some(message) => rows.push(&Message::of(&message)),
                None => out.reject(vec![record.rejection.clone()]).await?,
            }
        }
        rows.send().await
    }

    fn fetch(&self, reader: &Reader, partition: i32, offset: i64) -> Result<Option<OwnedMessage>> {
        let mut scan = Scan::start(reader, &self.topic, partition, offset..offset + 1)?;
        loop {
            match scan.poll()? {
                Next::Message(message) => return Ok(Some(message.detach())),
                Next::Waiting => {}
                Next::Lost(_) | Next::End => return Ok(None),
            }
        }
    }
}
