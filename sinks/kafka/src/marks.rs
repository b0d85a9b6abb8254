//! The topic that says how far each job has published to each topic.
//!
//! A mark is written in the transaction of the messages that it counts. The topic is compacted, since the offsets of a
//! consumer group, which could serve too, expire.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use fanfold::{Error, ErrorKind, Result};
use fanfold_kafka::{ANSWER_LIMIT, Next, Scan};
use rdkafka::Message;
use serde::{Deserialize, Serialize};

use crate::clients::Clients;

pub(crate) const MARKS: &str = "_fanfold_commits";

/// The transaction of a producer that has died ends after a minute by default, and brokers look every 10 seconds.
const TRANSACTION_WAIT: Duration = Duration::from_secs(80);
const LONGEST_PAUSE: Duration = Duration::from_millis(200);

/// A message's key, as JSON. Later versions must read it, and write the same bytes.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct MarkKey {
    pub(crate) topic: String,
    pub(crate) job: String,
    pub(crate) journal: String,
}

/// A message's value, as JSON. Later versions must read it.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Mark {
    pub(crate) topic_id: Option<String>,
    pub(crate) sequence: u64,
    pub(crate) run: String,
    /// How many of the run's messages are published.
    pub(crate) messages: u64,
}

/// What has been read of the topic.
#[derive(Default)]
pub(crate) struct Marks {
    own_id: Option<String>,
    next: i64,
    latest: BTreeMap<MarkKey, Mark>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Wait {
    /// Later marks may then be missed.
    No,
    /// An open transaction hides every mark after its own, committed or not.
    ForTransactions,
}

impl Clients {
    /// The id of the topic that has this name now, and by journal a job's latest marks for it.
    pub(crate) fn marks_of(
        &mut self,
        topic: &str,
        job: &str,
        wait: Wait,
    ) -> Result<(Option<String>, BTreeMap<String, Mark>)> {
        let id = self.reader.existing_topic(topic)?.id;
        self.read_marks(wait)?;
        let own =
            self.marks.latest.iter().filter(|(key, mark)| key.topic == topic && key.job == job && mark.topic_id == id);
        let own = own.map(|(key, mark)| (key.journal.clone(), mark.clone())).collect();
        Ok((id, own))
    }

    /// A new topic takes a moment to reach every broker.
    pub(crate) fn await_marks(&mut self) -> Result<()> {
        let started = Instant::now();
        while self.reader.topic(MARKS)?.is_none() || self.reader.ends(MARKS, 0..1).is_err() {
            if started.elapsed() > ANSWER_LIMIT {
                return Err(Error::transient(format!("topic {MARKS} was created, but has no leader yet")));
            }
            std::thread::sleep(LONGEST_PAUSE);
        }
        Ok(())
    }

    /// Where each partition's committed messages end, once every transaction that is open now has ended.
    pub(crate) fn settled_ends(&self, topic: &str, partitions: i32) -> Result<Vec<i64>> {
        let (written, started) = (self.uncommitted.ends(topic, 0..partitions)?, Instant::now());
        loop {
            let ends = self.reader.ends(topic, 0..partitions)?;
            if ends.iter().zip(&written).all(|(end, written)| end >= written) {
                return Ok(ends);
            }
            if started.elapsed() > TRANSACTION_WAIT {
                return Err(Error::transient(format!("a transaction stays open in topic {topic}")).with_help(
                    "recover the job that died while it published, or wait for its transaction.timeout.ms",
                ));
            }
            std::thread::sleep((started.elapsed() / 2).min(LONGEST_PAUSE));
        }
    }

    fn read_marks(&mut self, wait: Wait) -> Result<()> {
        let topic = self.reader.topic(MARKS)?;
        let own_id = topic.as_ref().and_then(|topic| topic.id.clone());
        if topic.is_none() || own_id != self.marks.own_id {
            self.marks = Marks { own_id, ..Marks::default() };
        }
        let mut ends = match (topic, wait) {
            (None, _) => return Ok(()),
            (Some(_), Wait::No) => self.reader.ends(MARKS, 0..1)?,
            (Some(_), Wait::ForTransactions) => self.settled_ends(MARKS, 1)?,
        };
        let Some(end) = ends.pop().filter(|end| *end > self.marks.next) else { return Ok(()) };
        let mut scan = Scan::start(&self.reader, MARKS, 0, self.marks.next..end)?;
        loop {
            match scan.poll()? {
                Next::Message(message) => self.marks.note(&message)?,
                Next::Waiting | Next::Lost(_) => {}
                Next::End => break,
            }
        }
        self.marks.next = end;
        Ok(())
    }
}

impl Marks {
    fn note(&mut self, message: &impl Message) -> Result<()> {
        // What others have written here is no mark.
        let Ok(key) = serde_json::from_slice(message.key().unwrap_or_default()) else { return Ok(()) };
        match message.payload().map(serde_json::from_slice).transpose() {
            Ok(Some(mark)) => self.latest.insert(key, mark),
            Ok(None) => self.latest.remove(&key),
            Err(cause) => {
                let message = format!("offset {} of topic {MARKS} holds no mark", message.offset());
                return Err(Error::new(ErrorKind::Damaged, message).because(cause));
            }
        };
        Ok(())
    }
}
