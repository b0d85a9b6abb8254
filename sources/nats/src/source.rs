//! The source itself: its settings, and the plan of what a run reads.

use std::fmt;
use std::str::FromStr;
use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use fanfold::arrow::datatypes::SchemaRef;
use fanfold::runtime::Collector;
use fanfold::source::{Discovery, Since, Source, Split};
use fanfold::source::{Replayed, ReplayedRecord};
use fanfold::{Error, ErrorKind, Result};
use fanfold_formats::json::JsonMessages;

use crate::address::Address;
use crate::broker::{Broker, StreamConfig, StreamInfo, WarmClient};
use crate::position::{Position, lost};
use crate::read::Span;
use crate::subject;

/// Where a job with no committed position begins.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Start {
    /// At the oldest message that the stream holds.
    #[default]
    Earliest,
    /// After the newest, so that only later messages are read.
    Latest,
}

impl FromStr for Start {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text {
            "earliest" => Ok(Self::Earliest),
            "latest" => Ok(Self::Latest),
            _ => Err(Error::invalid(format!("unknown start `{text}`")).with_help("write \"earliest\" or \"latest\"")),
        }
    }
}

/// Reads a JetStream stream in which each message is a JSON object.
///
/// A message that does not fit the schema goes to the port `rejected`, with its sequence number as its line.
/// Messages that left the stream unread are an error.
#[derive(Clone)]
#[must_use]
pub struct NatsSource {
    url: String,
    stream: String,
    schema: SchemaRef,
    subject: Option<String>,
    start: Start,
    excused_before: u64,
    warm: WarmClient,
    /// Where `Start::Latest` first pointed, so that a first epoch that fails does not move it.
    latest: Arc<OnceLock<u64>>,
}

impl NatsSource {
    /// Reads a stream at a `nats:` or `tls:` URL, which may hold `user:password@` or `token@`.
    pub fn new(url: impl Into<String>, stream: impl Into<String>, schema: SchemaRef) -> Self {
        let (subject, start, excused_before, warm, latest) = Default::default();
        Self { url: url.into(), stream: stream.into(), schema, subject, start, excused_before, warm, latest }
    }

    /// Reads only the messages on this subject, which may have the wildcards `*` and `>`.
    pub fn subject(self, subject: impl Into<String>) -> Self {
        Self { subject: Some(subject.into()), ..self }
    }

    /// Sets where to begin. It has no effect once a position is committed.
    pub fn start(self, start: Start) -> Self {
        Self { start, ..self }
    }

    /// Goes on although messages up to this sequence number left the stream unread. Those still there are read.
    pub fn accept_loss_to(self, sequence: u64) -> Self {
        Self { excused_before: sequence.saturating_add(1), ..self }
    }

    async fn plan(&self, broker: &Broker<'_>, since: &Since) -> Result<Discovery> {
        let committed: Option<Position> = since.memory()?;
        if let Some(committed) = &committed {
            committed.check_settings(&self.stream, self.subject.as_deref())?;
        }
        let Some(info) = broker.info().await? else { return self.plan_missing(committed, since) };
        self.check_config(&info.config)?;
        let StreamInfo { created, state, .. } = &info;
        let (first, end) = (state.first(), state.last + 1);
        let (next, holes_before) = match (&committed, self.start) {
            (Some(committed), _) => {
                committed.check_history(broker, &info).await?;
                if first > committed.next.max(self.excused_before) {
                    return Err(lost(&self.stream, &(committed.next..first)));
                }
                (committed.next.max(first), committed.holes_before)
            }
            (None, Start::Earliest) => (first, if state.messages < end - first { end } else { 0 }),
            (None, Start::Latest) => (end.min(*self.latest.get_or_init(|| end)), 0),
        };

        let message_bytes = (state.bytes / state.messages.max(1)).max(1);
        let most = since.limit().map_or(u64::MAX, |bytes| (bytes / message_bytes).max(1));
        let stop = end.min(next.saturating_add(most));
        let span = Span {
            sequences: next..stop,
            message_bytes,
            created: created.clone(),
            excused_before: self.excused_before,
            holes_before,
            is_opening: committed.is_none() && self.start == Start::Earliest,
        };
        let has_new_rows = match &committed {
            // A changed `created` is noted while the message that vouches for it is still there.
            Some(committed) => committed.next < stop || committed.created != *created,
            // Starting at the latest reads nothing at first, but its place has to be committed.
            None => next < stop || self.start == Start::Latest,
        };
        let last_time = match committed {
            Some(committed) if !has_new_rows => committed.last_time,
            _ if stop > first => broker.time_of(stop - 1).await?,
            _ => None,
        };
        let (stream, subject) = (self.stream.clone(), self.subject.clone());
        let position = Position { stream, subject, created: created.clone(), next: stop, last_time, holes_before };
        let discovery = Discovery::new(self.schema.clone()).resuming(has_new_rows).with_backlog(end - stop);
        discovery.with_memory(&position)?.with_details(&Some(span))
    }

    fn plan_missing(&self, committed: Option<Position>, since: &Since) -> Result<Discovery> {
        match committed {
            Some(committed) => Err(committed.broken("was deleted")),
            None if since.is_following() => {
                // All that it will hold comes after the job began.
                self.latest.get_or_init(|| 1);
                Discovery::new(self.schema.clone()).resuming(false).with_details(&None::<Span>)
            }
            None => Err(Error::refused(format!("the server has no stream named {}", self.stream))
                .with_help("check the name, case included, or create the stream")
                .with_setting("stream")),
        }
    }

    fn check_config(&self, config: &StreamConfig) -> Result<()> {
        if config.retention != "limits" {
            return Err(Error::refused(format!("stream {} has {} retention", self.stream, config.retention))
                .with_help("use a stream with limits retention; this one would drop messages before they commit")
                .with_setting("stream"));
        }
        let lists_all = !config.subjects.is_empty() && config.sources.is_none() && config.subject_transform.is_none();
        match &self.subject {
            Some(wanted) if lists_all && !config.subjects.iter().any(|held| subject::overlap(held, wanted)) => {
                Err(Error::refused(format!("stream {} takes no subject that matches {wanted}", self.stream))
                    .with_help(format!("it takes {}", config.subjects.join(", ")))
                    .with_setting("subject"))
            }
            _ => Ok(()),
        }
    }

    fn check_stream_name(&self) -> Result<()> {
        let is_forbidden = |character: char| character.is_whitespace() || ".*>/\\".contains(character);
        if self.stream.is_empty() || self.stream.contains(is_forbidden) {
            return Err(Error::invalid(format!("{:?} is not a stream's name", self.stream))
                .with_help("a name has no dots, spaces, slashes or wildcards; a subject goes in `subject`")
                .with_setting("stream"));
        }
        Ok(())
    }
}

#[async_trait]
impl Source for NatsSource {
    fn declared_schema(&self) -> Option<SchemaRef> {
        Some(self.schema.clone())
    }

    fn is_remote(&self) -> bool {
        true
    }

    fn check_settings(&self) -> Result<()> {
        let mistakes = [
            Address::parse(&self.url).err(),
            self.check_stream_name().err(),
            self.subject.as_deref().and_then(|pattern| subject::check(pattern).err()),
            JsonMessages::new(self.schema.clone()).check().err(),
        ];
        Error::all(mistakes.into_iter().flatten())
    }

    async fn discover(&self) -> Result<Discovery> {
        let (discovery, address) = (self.discover_since(&Since::start()).await?, Address::parse(&self.url)?);
        Ok(discovery.identified_by(&format!("{address}\n{}\n{}", self.stream, self.subject.as_deref().unwrap_or(">"))))
    }

    async fn replay(&self, records: Replayed, out: &Collector) -> Result<()> {
        // Its record shows the broken bytes as escapes.
        let is_lossy = |record: &ReplayedRecord| !record.is_edited && record.rejection.reason() == "invalid_encoding";
        let Some(records) = records.without(is_lossy, out).await? else { return Ok(()) };
        let decoder = JsonMessages::new(self.schema.clone());
        let mut batch = decoder.batch(records.location());
        records.records().iter().for_each(|record| batch.push(record.line, record.rejection.text().as_bytes()));
        batch.send(out).await
    }

    async fn discover_since(&self, since: &Since) -> Result<Discovery> {
        self.check_settings()?;
        let address = Address::parse(&self.url)?;
        let broker = Broker::open(&address, &self.warm, &self.stream).await?;
        match self.plan(&broker, since).await {
            Err(error) if error.kind() == ErrorKind::Refused => self.plan(&broker.reopen().await?, since).await,
            planned => planned,
        }
    }

    async fn splits(&self, discovery: &Discovery, parallelism: usize) -> Result<Vec<Split>> {
        let span: Option<Span> = discovery.details()?;
        span.iter().flat_map(|span| span.cut(parallelism)).map(|part| Split::new(&part, part.bytes())).collect()
    }

    async fn read(&self, split: &Split, out: &Collector) -> Result<()> {
        let address = Address::parse(&self.url)?;
        let broker = Broker::open(&address, &self.warm, &self.stream).await?;
        let decoder = JsonMessages::new(self.schema.clone());
        split.decode::<Span>()?.read(&broker, self.subject.as_deref(), &decoder, out).await
    }
}

impl fmt::Debug for NatsSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("NatsSource")
            .field("url", &Address::parse(&self.url).ok().map(|address| address.to_string()))
            .field("stream", &self.stream)
            .field("subject", &self.subject)
            .finish_non_exhaustive()
    }
}
