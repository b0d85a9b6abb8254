//! Turns one partition's messages into rows, with the metadata that the job asks for.

use std::borrow::Cow;
use std::fmt::Write;
use std::sync::Arc;

use fanfold::Result;
use fanfold::arrow::array::{
    ArrayRef, BooleanArray, Int32Array, Int64Array, RecordBatch, StringArray, TimestampMicrosecondArray,
};
use fanfold::arrow::datatypes::{Field, Schema};
use fanfold::runtime::{Collector, Rejection, Rows};
use fanfold::source::Metadata;
use fanfold_formats::json::{JsonMessages, MessageBatch};
use fanfold_kafka::{MAGIC, SchemaRegistry};

use crate::{KafkaSource, Tombstones};

/// After these, a rejected row's record is not the message as it was.
pub(crate) const LOSSY_REASONS: [&str; 4] = ["invalid_avro", "invalid_encoding", "tombstone", "unknown_schema"];

const HELD_MESSAGES: usize = 4096;
const HELD_BYTES: usize = 2 << 20;

#[derive(Default)]
pub(crate) struct Message<'a> {
    pub(crate) offset: i64,
    pub(crate) key: Option<&'a [u8]>,
    pub(crate) value: Option<&'a [u8]>,
    /// In milliseconds.
    pub(crate) timestamp: Option<i64>,
    /// Whether the value is JSON, whatever the topic's format.
    pub(crate) is_json: bool,
}

impl<'a> Message<'a> {
    pub(crate) fn of(message: &'a impl rdkafka::Message) -> Self {
        let timestamp = message.timestamp().to_millis();
        Self { offset: message.offset(), key: message.key(), value: message.payload(), timestamp, is_json: false }
    }

    pub(crate) fn with_json(self, value: &'a [u8]) -> Self {
        Self { value: Some(value), is_json: true, ..self }
    }
}

/// What is known of a message beside its value.
struct Envelope {
    offset: i64,
    key: Option<String>,
    timestamp: Option<i64>,
    is_tombstone: bool,
}

/// A value that waits for the Avro ones around it to be decoded.
enum Held {
    Avro,
    Json,
    Rejected(Rejection),
}

pub(crate) struct RowBuilder<'a> {
    source: &'a KafkaSource,
    out: &'a Collector,
    partition: i32,
    registry: Option<SchemaRegistry>,
    wanted: Vec<Metadata>,
    batch: MessageBatch<'a>,
    envelopes: Vec<Envelope>,
    held: Vec<(i64, Vec<u8>, Held)>,
    held_bytes: usize,
    has_rejected: bool,
}

impl<'a> RowBuilder<'a> {
    pub(crate) fn new(
        source: &'a KafkaSource,
        decoder: &'a JsonMessages,
        location: &'a str,
        partition: i32,
        out: &'a Collector,
    ) -> Result<Self> {
        let (registry, wanted) = (source.format.registry(source.registry.as_deref())?, out.message_metadata());
        let (batch, (envelopes, held, held_bytes, has_rejected)) = (decoder.batch(location), Default::default());
        Ok(Self { source, out, partition, registry, wanted, batch, envelopes, held, held_bytes, has_rejected })
    }

    pub(crate) fn push(&mut self, message: &Message<'_>) {
        let (value, held) = match message.value {
            Some(value) if self.registry.is_some() && !message.is_json => (value, Held::Avro),
            Some(value @ [MAGIC, ..]) => {
                let why = "it starts as a message for a schema registry does; for Avro, set `format` and `registry`";
                (value, Held::Rejected(Rejection::new("invalid_encoding", why)))
            }
            Some(value) => (value, Held::Json),
            None if self.wanted.contains(&Metadata::Tombstone) => {
                (message.key.filter(|key| key.starts_with(b"{")).unwrap_or(b"{}"), Held::Json)
            }
            None if self.source.tombstones == Tombstones::Skip => return self.out.count("tombstones", 1),
            None => {
                let why = "it has no value, which deletes its key; set `tombstones = \"skip\"`, or make it a row with \
                           `metadata = { deleted = \"tombstone\" }`";
                (message.key.unwrap_or_default(), Held::Rejected(Rejection::new("tombstone", why)))
            }
        };
        if !self.wanted.is_empty() {
            let key =
                message.key.filter(|_| self.wanted.contains(&Metadata::Key)).map(|key| key_text(key).into_owned());
            self.held_bytes += key.as_ref().map_or(0, String::len);
            let (offset, timestamp, is_tombstone) = (message.offset, message.timestamp, message.value.is_none());
            self.envelopes.push(Envelope { offset, key, timestamp, is_tombstone });
        }
        match held {
            _ if self.registry.is_some() => {
                self.held_bytes += value.len();
                self.held.push((message.offset, value.to_vec(), held));
            }
            Held::Rejected(why) => self.batch.push_rejected(message.offset, value, why),
            Held::Json | Held::Avro => self.batch.push(message.offset, value),
        }
    }

    pub(crate) fn is_full(&self) -> bool {
        self.batch.is_full() || self.held.len() >= HELD_MESSAGES || self.held_bytes >= HELD_BYTES
    }

    pub(crate) fn has_rejected(&self) -> bool {
        self.has_rejected
    }

    pub(crate) async fn send(&mut self) -> Result<()> {
        self.decode_held().await?;
        let (rows, rejections) = self.batch.finish()?;
        let rows = self.with_metadata(rows)?;
        self.has_rejected |= !rejections.is_empty();
        self.held_bytes = 0;
        self.out.reject(rejections).await?;
        self.out.emit(rows).await
    }

    async fn decode_held(&mut self) -> Result<()> {
        let Some(registry) = &self.registry else { return Ok(()) };
        let held = std::mem::take(&mut self.held);
        let avro =
            Vec::from_iter(held.iter().filter(|(.., held)| matches!(held, Held::Avro)).map(|(_, value, _)| &value[..]));
        let mut decoded = self.source.shared.schemas.to_json(registry, &self.source.schema, &avro).await?.into_iter();
        for (offset, value, held) in held {
            let json = match held {
                Held::Avro => decoded.next().transpose(),
                Held::Json => Ok(None),
                Held::Rejected(why) => Err(why),
            };
            match json {
                Ok(json) => self.batch.push(offset, json.as_ref().unwrap_or(&value)),
                Err(why) => self.batch.push_rejected(offset, &value, why),
            }
        }
        Ok(())
    }

    fn with_metadata(&mut self, rows: Rows) -> Result<Rows> {
        if self.wanted.is_empty() {
            return Ok(rows);
        }
        let mut all = self.envelopes.drain(..);
        let offsets = (0..rows.len()).filter_map(|row| Some(rows.origin(row)?.line));
        let kept = Vec::from_iter(offsets.filter_map(|offset| all.find(|envelope| envelope.offset == offset)));
        let column = |kind: &Metadata| -> ArrayRef {
            let each = kept.iter();
            match kind {
                Metadata::Key => Arc::new(StringArray::from_iter(each.map(|message| message.key.as_deref()))),
                Metadata::Partition => Arc::new(Int32Array::from_value(self.partition, kept.len())),
                Metadata::Timestamp => {
                    let micros = each.map(|message| message.timestamp?.checked_mul(1000));
                    Arc::new(TimestampMicrosecondArray::from_iter(micros).with_timezone("UTC"))
                }
                Metadata::Tombstone => {
                    Arc::new(BooleanArray::from_iter(each.map(|message| Some(message.is_tombstone))))
                }
                _ => Arc::new(Int64Array::from_iter_values(each.map(|message| message.offset))),
            }
        };
        let (mut fields, mut columns) = (self.source.schema.fields().to_vec(), rows.batch().columns().to_vec());
        fields.extend(self.wanted.iter().map(|kind| Arc::new(Field::new("", kind.data_type(), true))));
        columns.extend(self.wanted.iter().map(column));
        rows.with_batch(RecordBatch::try_new(Arc::new(Schema::new(fields)), columns)?)
    }
}

/// Bytes that are not text are written as `\x00ff`. No database takes a NUL in text.
fn key_text(key: &[u8]) -> Cow<'_, str> {
    match str::from_utf8(key) {
        Ok(text) if !text.contains('\0') => text.into(),
        _ => key
            .iter()
            .fold(String::from("\\x"), |mut text, byte| {
                let _ = write!(text, "{byte:02x}");
                text
            })
            .into(),
    }
}
