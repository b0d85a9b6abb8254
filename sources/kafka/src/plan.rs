//! Which offsets a run reads, given those that are committed.

use std::ops::Range;
use std::sync::atomic::Ordering;

use fanfold::source::{Discovery, Since};
use fanfold::{Error, Result};
use fanfold_kafka::{Reader, Topic};
use serde::{Deserialize, Serialize};

use crate::{KafkaSource, Start};

const START_OVER: &str = "to read it from its start, run once with `--reset-state`; add `--force` to keep the rows \
                          that appending outputs already hold";

/// Until some have been read. The brokers do not tell.
const GUESSED_MESSAGE_BYTES: u64 = 1024;

/// Below this, fetching a part of a partition by itself costs more than a task gains.
const FEWEST_IN_SPLIT: i64 = 50_000;

/// Stored in the job's state, so later versions must read it.
#[derive(Debug, Serialize, Deserialize)]
struct Position {
    topic: String,
    topic_id: Option<String>,
    /// By partition, the first offset that has not been read.
    next: Vec<i64>,
}

/// What a run reads of one partition, or one split of that.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Span {
    pub(crate) topic_id: Option<String>,
    pub(crate) partition: i32,
    pub(crate) offsets: Range<i64>,
    pub(crate) message_bytes: u64,
    /// Nothing has been read yet, so the oldest messages may expire until reading begins.
    pub(crate) is_opening: bool,
}

impl Span {
    pub(crate) fn bytes(&self) -> u64 {
        self.offsets.end.abs_diff(self.offsets.start).saturating_mul(self.message_bytes)
    }

    /// Cuts the partitions that have more than one task's share.
    pub(crate) fn cut(spans: Vec<Self>, parallelism: usize) -> Vec<Self> {
        let total: i64 = spans.iter().map(|span| span.offsets.end - span.offsets.start).sum();
        let share = (total / parallelism.max(1) as i64 + 1).max(FEWEST_IN_SPLIT);
        let mut splits = Vec::new();
        for span in spans {
            splits.extend(span.offsets.clone().step_by(share as usize).map(|start| Self {
                offsets: start..span.offsets.end.min(start + share),
                is_opening: span.is_opening && start == span.offsets.start,
                ..span.clone()
            }));
        }
        splits
    }
}

impl KafkaSource {
    pub(crate) fn plan(&self, reader: &Reader, since: &Since) -> Result<Discovery> {
        let committed: Option<Position> = since.memory()?;
        let Some(topic) = self.find_topic(reader, committed.as_ref(), since)? else {
            // All that it will hold comes after the job began.
            self.shared.latest.get_or_init(|| {
                tracing::warn!("there is no topic {} yet, so the job waits for it", self.topic);
                Vec::new()
            });
            return Discovery::new(self.schema.clone()).resuming(false).with_details(&[(); 0]);
        };
        let (starts, ends) =
            (reader.starts(&self.topic, 0..topic.partitions)?, reader.ends(&self.topic, 0..topic.partitions)?);
        let from = match (&committed, self.start) {
            (Some(committed), _) => self.resume(&committed.next, &starts, &ends)?,
            (None, Start::Earliest) => starts,
            (None, Start::Latest) => self.resume(self.shared.latest.get_or_init(|| ends.clone()), &starts, &ends)?,
        };

        let message_bytes = Some(self.shared.message_bytes.load(Ordering::Relaxed)).filter(|bytes| *bytes > 0);
        let message_bytes = message_bytes.unwrap_or(GUESSED_MESSAGE_BYTES);
        let unread = Vec::from_iter(from.iter().zip(&ends).map(|(from, end)| (end - from).max(0) as u64));
        let taken = shares(&unread, since.limit().map_or(u64::MAX, |bytes| (bytes / message_bytes).max(1)));
        let is_opening = committed.is_none() && self.start == Start::Earliest;
        let spans = Vec::from_iter((0..).zip(from).zip(&taken).map(|((partition, from), taken)| Span {
            topic_id: topic.id.clone(),
            partition,
            offsets: from..from + *taken as i64,
            message_bytes,
            is_opening,
        }));
        let next = Vec::from_iter(spans.iter().map(|span| span.offsets.end));
        let has_new_rows = match &committed {
            Some(committed) => (0..).zip(&next).any(|(at, next)| *next > committed.next.get(at).copied().unwrap_or(0)),
            // Starting at the latest reads nothing at first, but its place has to be committed.
            None => taken.iter().any(|taken| *taken > 0) || self.start == Start::Latest,
        };
        Discovery::new(self.schema.clone())
            .resuming(has_new_rows)
            .with_backlog(unread.iter().sum::<u64>() - taken.iter().sum::<u64>())
            .with_memory(&Position { topic: self.topic.clone(), topic_id: topic.id, next })?
            .with_details(&spans)
    }

    /// `None` while a following job waits for it to be created.
    fn find_topic(&self, reader: &Reader, committed: Option<&Position>, since: &Since) -> Result<Option<Topic>> {
        if let Some(committed) = committed.filter(|committed| committed.topic != self.topic) {
            return Err(Error::refused(format!(
                "`topic` has changed since the last commit, when it was {}",
                committed.topic
            ))
            .with_help(format!("change it back or, {START_OVER}"))
            .with_setting("topic"));
        }
        let topic = match (reader.topic(&self.topic)?, committed) {
            (None, None) if since.is_following() => return Ok(None),
            (None, None) => reader.existing_topic(&self.topic)?,
            (None, Some(_)) => return Err(self.broken("was deleted")),
            (Some(topic), Some(committed)) if committed.topic_id.is_some() && committed.topic_id != topic.id => {
                return Err(self.broken("was deleted and created again, or is that of another cluster,"));
            }
            (Some(topic), _) => topic,
        };
        if !topic.may_read {
            return Err(Error::refused(format!("the user may not read topic {}", self.topic))
                .with_help("grant it Read on the topic")
                .with_setting("topic"));
        }
        Ok(Some(topic))
    }

    /// Where each partition goes on. One that was added is read from its first message.
    fn resume(&self, next: &[i64], starts: &[i64], ends: &[i64]) -> Result<Vec<i64>> {
        if next.len() > ends.len() {
            return Err(self.broken("has lost partitions"));
        }
        if let Some(partition) = next.iter().zip(ends).position(|(next, end)| next > end) {
            // A new leader may not yet know how far the transactions have ended.
            return Err(Error::transient(format!(
                "{} ends at offset {}, though it was read up to {}",
                self.location(partition as i32),
                ends[partition],
                next[partition]
            ))
            .with_help(format!("if that lasts, the cluster has lost messages or was restored; {START_OVER}")));
        }
        let unread = starts.iter().enumerate().map(|(at, start)| next.get(at).copied().unwrap_or(0)..*start);
        self.check_losses((0..).zip(unread.clone()))?;
        Ok(unread.map(|gone| gone.start.max(gone.end)).collect())
    }

    /// Refuses these offsets' absence, unless the user has accepted it.
    pub(crate) fn check_losses(&self, gone: impl Iterator<Item = (i32, Range<i64>)>) -> Result<()> {
        let is_lost = |(partition, gone): &(i32, Range<i64>)| {
            !gone.is_empty() && self.excused.get(partition).is_none_or(|excused| gone.end > *excused)
        };
        let (places, settings): (Vec<_>, Vec<_>) = gone
            .filter(is_lost)
            .map(|(partition, Range { start, end })| {
                (format!("{start} to {} of partition {partition}", end - 1), format!("{partition}:{}", end - 1))
            })
            .unzip();
        if places.is_empty() {
            return Ok(());
        }
        let message = format!(
            "messages of topic {} expired or were deleted before being read: offsets {}",
            self.topic,
            places.join(", ")
        );
        let help = format!(
            "to go on without them, set `accept_loss_to = {settings:?}`; to lose no more, raise the topic's retention"
        );
        Err(Error::refused(message).with_help(help).with_setting("topic"))
    }

    fn broken(&self, what: &str) -> Error {
        Error::refused(format!("topic {} {what} since the last commit", self.topic))
            .with_help(START_OVER)
            .with_setting("topic")
    }
}

/// About `most` in all, in proportion, so that the partitions stay abreast in time.
fn shares(unread: &[u64], most: u64) -> Vec<u64> {
    let total = u128::from(unread.iter().sum::<u64>().max(most));
    unread.iter().map(|unread| (u128::from(*unread) * u128::from(most)).div_ceil(total) as u64).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_limit_is_shared_in_proportion_and_starves_no_partition() {
        assert_eq!(shares(&[9000, 999, 1, 0], 100), [90, 10, 1, 0]);
        assert_eq!(shares(&[9, 0], u64::MAX), [9, 0]);
    }

    #[test]
    fn a_stored_position_is_read_whole() {
        let stored = serde_json::json!({ "topic": "orders", "topic_id": "00ff", "next": [8, 0, 3] });
        let position: Position = serde_json::from_value(stored.clone()).unwrap();
        assert_eq!(serde_json::to_value(position).unwrap(), stored);
    }
}
