//! Reads one range of sequence numbers, and accounts for each of them.

use std::ops::Range;

use fanfold::Result;
use fanfold::runtime::Collector;
use fanfold_formats::json::JsonMessages;
use serde::{Deserialize, Serialize};

use crate::broker::Broker;
use crate::delivery::Delivery;
use crate::position::lost;
use crate::subject::overlap;

/// Below this, a consumer of its own costs more than a task gains.
const FEWEST_IN_SPLIT: u64 = 10_000;

/// What a run reads, or one split of that.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Span {
    pub(crate) sequences: Range<u64>,
    pub(crate) message_bytes: u64,
    pub(crate) created: String,
    /// Messages before this may be missing, since the user said so.
    pub(crate) excused_before: u64,
    /// Messages before this may be missing between others, as some were before the job began.
    pub(crate) holes_before: u64,
    /// Nothing has been read yet, so the oldest messages of a full stream may expire until reading begins.
    pub(crate) is_opening: bool,
}

impl Span {
    pub(crate) fn bytes(&self) -> u64 {
        (self.sequences.end - self.sequences.start).saturating_mul(self.message_bytes)
    }

    pub(crate) fn cut(&self, parallelism: usize) -> impl Iterator<Item = Self> {
        let Range { start, end } = self.sequences;
        let length = (end - start).div_ceil(parallelism.max(1) as u64).max(FEWEST_IN_SPLIT);
        (0..(end - start).div_ceil(length)).map(move |index| Self {
            sequences: start + index * length..end.min(start + (index + 1) * length),
            is_opening: self.is_opening && index == 0,
            ..self.clone()
        })
    }

    pub(crate) async fn read(
        &self,
        broker: &Broker<'_>,
        subject: Option<&str>,
        decoder: &JsonMessages,
        out: &Collector,
    ) -> Result<()> {
        let mut delivery = Delivery::start(broker, self.sequences.start).await?;
        let Range { start: mut next, end } = self.sequences;
        let mut batch = decoder.batch(broker.stream);
        let (mut first_hole, mut reported, mut passed_over) = (None, next, 0);
        while next < end {
            let found = delivery.next(end - next).await?.filter(|(sequence, _)| *sequence < end);
            let reached = found.as_ref().map_or(end, |(sequence, _)| *sequence);
            if reached < next {
                return Err(broker.outage("the server sent a message twice"));
            }
            let gap = next.max(self.excused_before)..reached;
            let is_before_start = self.is_opening && next == self.sequences.start && found.is_some();
            if !gap.is_empty() && !is_before_start {
                if gap.end > self.holes_before {
                    return confirm_loss(broker, &gap).await;
                }
                first_hole.get_or_insert(gap);
            }
            match found {
                Some((sequence, message)) if subject.is_none_or(|pattern| overlap(pattern, &message.subject)) => {
                    batch.push(sequence.cast_signed(), &message.payload);
                }
                Some(_) => passed_over += 1,
                // An end that comes too soon must not pass for a hole.
                None if broker.time_of(next).await?.is_some() => return Err(broker.outage("the messages ended early")),
                None => {}
            }
            next = end.min(reached + 1);
            if batch.is_full() || next == end {
                batch.send(out).await?;
                out.advance((next - reported) * self.message_bytes);
                reported = next;
            }
        }
        delivery.close().await;
        if subject.is_some() {
            out.count("other_subjects", passed_over);
        }

        let info = broker.info().await?.filter(|info| info.created == self.created);
        let state = info.ok_or_else(|| broker.outage("the stream was replaced while it was read"))?.state;
        match first_hole {
            Some(hole) if state.first() > hole.start => confirm_loss(broker, &hole).await,
            _ => Ok(()),
        }
    }
}

/// Always fails: for good if the messages are gone, and otherwise so as to be tried again.
async fn confirm_loss(broker: &Broker<'_>, gap: &Range<u64>) -> Result<()> {
    let broker = broker.reopen().await?;
    Err(match broker.time_of(gap.start).await? {
        None => lost(broker.stream, gap),
        Some(_) => broker.outage("the server passed over a message"),
    })
}
