//! Reads a range of one partition, and makes sure that it has seen all of it.
//!
//! Offsets have gaps where messages were compacted away or aborted, and where a transaction ended. So a range is read
//! once a later message has come, or the partition has ended at or after the range's end.

use std::ops::Range;
use std::time::{Duration, Instant};

use fanfold::Result;
use rdkafka::consumer::Consumer;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::message::BorrowedMessage;
use rdkafka::{Message, Offset, TopicPartitionList};

use crate::{ANSWER_LIMIT, Reader};

const POLL: Duration = Duration::from_millis(50);
const SILENCE_LIMIT: Duration = Duration::from_secs(30);

pub enum Next<'a> {
    Message(BorrowedMessage<'a>),
    /// Nothing came for a moment.
    Waiting,
    /// These offsets have left the partition. The scan goes on after them.
    Lost(Range<i64>),
    End,
}

pub struct Scan<'a> {
    reader: &'a Reader,
    topic: &'a str,
    partition: i32,
    left: Range<i64>,
    /// Whether the leader has said that it has the whole range, which a new one may not yet know.
    is_end_confirmed: bool,
    silent_since: Option<Instant>,
}

impl<'a> Scan<'a> {
    pub fn start(reader: &'a Reader, topic: &'a str, partition: i32, offsets: Range<i64>) -> Result<Self> {
        let scan = Self { reader, topic, partition, left: offsets, is_end_confirmed: false, silent_since: None };
        // A reader that was kept may not know of a new partition.
        reader.consumer.fetch_metadata(Some(topic), ANSWER_LIMIT).map_err(|cause| scan.failed(&cause))?;
        scan.seek().map(|()| scan)
    }

    pub fn poll(&mut self) -> Result<Next<'a>> {
        if self.left.is_empty() {
            return Ok(Next::End);
        }
        match self.reader.consumer.poll(POLL) {
            Some(Ok(message)) if message.offset() >= self.left.end => self.left.start = self.left.end,
            Some(Ok(message)) if message.offset() < self.left.start => {
                return Err(self.failed(&KafkaError::MessageConsumption(Code::OutOfOrderSequenceNumber)));
            }
            Some(Ok(message)) => {
                (self.left.start, self.silent_since) = (message.offset() + 1, None);
                return Ok(Next::Message(message));
            }
            Some(Err(KafkaError::PartitionEOF(_))) => self.reach_end()?,
            Some(Err(KafkaError::MessageConsumption(Code::AutoOffsetReset))) => {
                return self.find_loss().map(Next::Lost);
            }
            // The client connects again by itself. After other errors it may pass over messages.
            None
            | Some(Err(KafkaError::MessageConsumption(
                Code::AllBrokersDown
                | Code::BrokerTransportFailure
                | Code::GroupAuthorizationFailed
                | Code::OperationTimedOut
                | Code::Resolve,
            ))) => self.wait()?,
            Some(Err(cause)) => return Err(self.failed(&cause)),
        }
        Ok(if self.left.is_empty() { Next::End } else { Next::Waiting })
    }

    fn wait(&mut self) -> Result<()> {
        if self.catch_up() {
            self.silent_since = None;
        }
        match self.silent_since.get_or_insert_with(Instant::now).elapsed() > SILENCE_LIMIT {
            true => Err(self.failed(&KafkaError::MessageConsumption(Code::OperationTimedOut))),
            false => Ok(()),
        }
    }

    /// Moves past the transaction markers that the client has passed over, and says whether there were any.
    fn catch_up(&mut self) -> bool {
        let positions = self.reader.consumer.position().unwrap_or_default();
        match positions.find_partition(self.topic, self.partition).map(|position| position.offset()) {
            Some(Offset::Offset(position)) if position > self.left.start => self.left.start = position,
            _ => return false,
        }
        true
    }

    fn reach_end(&mut self) -> Result<()> {
        self.catch_up();
        if self.is_end_confirmed || self.left.is_empty() {
            self.left.start = self.left.end;
            return Ok(());
        }
        if self.reader.ends(self.topic, self.partition..self.partition + 1)?.iter().any(|end| *end < self.left.end) {
            return Err(self.failed(&KafkaError::MessageConsumption(Code::OffsetNotAvailable)));
        }
        self.is_end_confirmed = true;
        self.seek()
    }

    fn find_loss(&mut self) -> Result<Range<i64>> {
        let oldest = self.reader.starts(self.topic, self.partition..self.partition + 1)?.pop().unwrap_or(0);
        let lost = self.left.start..oldest.min(self.left.end);
        if lost.is_empty() {
            return Err(self.failed(&KafkaError::MessageConsumption(Code::OffsetOutOfRange)));
        }
        self.left.start = lost.end;
        self.seek().map(|()| lost)
    }

    fn seek(&self) -> Result<()> {
        let mut wanted = TopicPartitionList::new();
        let added = wanted.add_partition_offset(self.topic, self.partition, Offset::Offset(self.left.start));
        added.and_then(|()| self.reader.consumer.assign(&wanted)).map_err(|cause| self.failed(&cause))
    }

    fn failed(&self, cause: &KafkaError) -> fanfold::Error {
        self.reader.failed(self.topic, cause)
    }
}

impl Drop for Scan<'_> {
    fn drop(&mut self) {
        let _ = self.reader.consumer.unassign();
    }
}
