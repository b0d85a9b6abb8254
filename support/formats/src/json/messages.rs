//! The JSON Lines rules, for sources whose records arrive one by one.

use fanfold::Result;
use fanfold::arrow::datatypes::SchemaRef;
use fanfold::runtime::{Collector, Rejection, Rows};

use super::Rules;
use super::batch::Batch;
use super::records::Record;

/// Decodes messages that each hold one JSON object.
pub struct JsonMessages {
    schema: SchemaRef,
}

impl JsonMessages {
    /// A decoder for a declared schema.
    pub fn new(schema: SchemaRef) -> Self {
        Self { schema }
    }

    /// Fails if the schema has a type that JSON is not read as.
    pub fn check(&self) -> Result<()> {
        self.batch("").0.finish().map(drop)
    }

    /// An empty batch, whose rows name `source` as their origin.
    pub fn batch<'a>(&'a self, source: &'a str) -> MessageBatch<'a> {
        MessageBatch(Batch::new(Rules::default(), &self.schema, source))
    }
}

/// Messages that have not been sent on yet.
pub struct MessageBatch<'a>(Batch<'a>);

impl MessageBatch<'_> {
    /// Adds a message, whose number becomes its line. Whatever is wrong with it, only that message is rejected.
    pub fn push(&mut self, number: i64, message: &[u8]) {
        let bytes = message.strip_prefix("\u{feff}".as_bytes()).unwrap_or(message);
        self.0.push_or_reject(&Record { bytes, line: number, position: number });
    }

    /// Adds a message that is known to be bad.
    pub fn push_rejected(&mut self, number: i64, message: &[u8], why: Rejection) {
        self.0.push_rejected(&Record { bytes: message, line: number, position: number }, why);
    }

    /// Gives the good rows and the rejected ones, and leaves the batch empty.
    pub fn finish(&mut self) -> Result<(Rows, Vec<Rejection>)> {
        self.0.finish()
    }

    /// Whether it is time to send.
    pub fn is_full(&self) -> bool {
        self.0.is_full()
    }

    /// Emits the good rows, rejects the others, and leaves the batch empty.
    pub async fn send(&mut self, out: &Collector) -> Result<()> {
        let (rows, rejections) = self.0.finish()?;
        out.reject(rejections).await?;
        out.emit(rows).await
    }
}
