//! How far a stream has been read, and whether it is still the same stream.

use std::ops::Range;

use fanfold::{Error, Result};
use serde::{Deserialize, Serialize};

use crate::broker::{Broker, StreamInfo};

const START_OVER: &str = "to read it from its start, run once with `--reset-state`; add `--force` to keep the rows \
                          that appending outputs already hold";

/// Stored in the job's state, so later versions must read it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Position {
    pub(crate) stream: String,
    pub(crate) subject: Option<String>,
    pub(crate) created: String,
    /// The first sequence number that has not been read.
    pub(crate) next: u64,
    /// When the message before `next` was stored, unless it was gone already.
    pub(crate) last_time: Option<String>,
    /// The stream had holes before this sequence number when the job first saw it.
    pub(crate) holes_before: u64,
}

impl Position {
    pub(crate) fn check_settings(&self, stream: &str, subject: Option<&str>) -> Result<()> {
        let (key, was) = if self.stream != stream {
            ("stream", self.stream.as_str())
        } else if self.subject.as_deref() != subject {
            ("subject", self.subject.as_deref().unwrap_or("not set"))
        } else {
            return Ok(());
        };
        Err(Error::refused(format!("`{key}` has changed since the last commit, when it was {was}"))
            .with_help(format!("change it back or, {START_OVER}"))
            .with_setting(key))
    }

    /// Refuses a stream whose sequence numbers no longer mean what they did.
    pub(crate) async fn check_history(&self, broker: &Broker<'_>, info: &StreamInfo) -> Result<()> {
        let (last_read, is_same_age) = (self.next - 1, info.created == self.created);
        if is_same_age && info.state.last == last_read {
            return Ok(());
        }
        // The message is the better witness: a restore keeps `created`, and some servers change it on a restart.
        let is_same = match &self.last_time {
            _ if info.state.last < last_read => false,
            Some(then) => broker.time_of(last_read).await?.map_or(is_same_age, |now| now == *then),
            None => is_same_age,
        };
        if is_same {
            return Ok(());
        }
        let what = if is_same_age { "has lost or replaced messages" } else { "was deleted and created again" };
        Err(self.broken(what))
    }

    pub(crate) fn broken(&self, what: &str) -> Error {
        Error::refused(format!("stream {} {what} since it was read up to message {}", self.stream, self.next - 1))
            .with_help(START_OVER)
            .with_setting("stream")
    }
}

pub(crate) fn lost(stream: &str, sequences: &Range<u64>) -> Error {
    let (first, last) = (sequences.start, sequences.end - 1);
    let which = if first == last { format!("message {first}") } else { format!("messages {first} to {last}") };
    Error::refused(format!("{which} of stream {stream} expired or were deleted before being read"))
        .with_help(format!(
            "to go on without them, set `accept_loss_to = {last}`; to lose no more, raise the stream's limits"
        ))
        .with_setting("stream")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_position_of_version_1_is_read_whole() {
        let stored = serde_json::json!({
            "stream": "orders", "subject": "orders.eu", "created": "2026-01-05T09:00:00.123456789Z",
            "next": 8, "last_time": "2026-01-05T09:30:00.5Z", "holes_before": 3,
        });
        let position: Position = serde_json::from_value(stored.clone()).unwrap();
        position.check_settings("orders", Some("orders.eu")).unwrap();
        assert_eq!(serde_json::to_value(position).unwrap(), stored);
    }
}
