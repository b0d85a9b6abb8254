//! Records that a source rejected, on their way through it again.

use arrow::datatypes::SchemaRef;
use serde::de::DeserializeOwned;

use crate::Result;
use crate::collector::Collector;
use crate::output::Payload;
use crate::rows::{Origin, Rejection, Rows, from_records};

/// Some records of one input, as a quarantine has them or as they were edited.
#[derive(Debug, Clone)]
pub struct Replayed {
    pub(crate) schema: SchemaRef,
    pub(crate) layout: Option<Payload>,
    pub(crate) records: Vec<ReplayedRecord>,
}

/// One record, with its place.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct ReplayedRecord {
    /// Why it was rejected, with its [text](Rejection::text) as it is now. Rejecting it so leaves it in the quarantine.
    pub rejection: Rejection,
    /// Its line, or 0.
    pub line: i64,
    /// The position to give its row.
    pub position: i64,
    /// Whether its text is no longer the one that was rejected.
    pub is_edited: bool,
}

impl Replayed {
    /// The source's schema today.
    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    /// The input, or an empty text if the rows did not show one.
    pub fn location(&self) -> &str {
        self.records.first().and_then(|record| record.rejection.source()).unwrap_or_default()
    }

    /// What the source [noted](Collector::note_layout) of the input when it rejected them.
    pub fn layout<T: DeserializeOwned>(&self) -> Result<Option<T>> {
        self.layout.as_ref().map(|layout| layout.decode("an input's layout")).transpose()
    }

    /// The records, of which there is at least one.
    pub fn records(&self) -> &[ReplayedRecord] {
        &self.records
    }

    /// Rejects the records that `stays` picks again, as they were, and gives the others if there are any.
    pub async fn without(mut self, stays: impl Fn(&ReplayedRecord) -> bool, out: &Collector) -> Result<Option<Self>> {
        let staying =
            Vec::from_iter(self.records.extract_if(.., |record| stays(record)).map(|record| record.rejection));
        out.reject(staying).await.map(|()| (!self.records.is_empty()).then_some(self))
    }

    /// Reads each record as a JSON object with the schema's columns, and emits it or rejects it.
    pub async fn send_as_json(&self, out: &Collector) -> Result<()> {
        let (batch, faults) =
            from_records(&self.schema, &Vec::from_iter(self.records.iter().map(|record| record.rejection.text())))?;
        let good = self.records.iter().zip(&faults).filter(|(_, fault)| fault.is_none());
        let origins = good.map(|(record, _)| {
            Some(Origin { source: record.rejection.source()?, line: record.line, position: record.position })
        });
        let rows = Rows::from_origins(batch, origins)?;
        let rejections = faults
            .into_iter()
            .zip(&self.records)
            .filter_map(|(fault, record)| Some(fault?.in_place_of(&record.rejection)));
        out.reject(rejections.collect()).await?;
        out.emit(rows).await
    }
}
