//! What a vertex's state is keyed by, and where its rows' times are.

use std::time::Duration;

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Int64Type, Schema, SchemaRef, TimeUnit};

use super::codec::{Codec, EncodedRows};
use super::key::{group_of, task_of};
use super::layout::micros;
use crate::edge::{Edge, Routing};
use crate::names::known_names;
use crate::rows::union_schema;
use crate::schema::type_name;
use crate::{Error, Result};

/// The years 1 to 9999.
const EVENT_TIMES: std::ops::Range<i64> = -62_135_596_800_000_000..253_402_300_800_000_000;

/// What a vertex's state is keyed by, and where its rows' times are.
#[derive(Debug, Clone)]
#[must_use]
pub struct Keying {
    key: Vec<String>,
    pub(crate) time: Option<String>,
    lateness: Duration,
    definition: String,
}

/// A [`Keying`] that was checked against the vertex's inputs.
#[derive(Debug)]
pub(crate) struct Keyed {
    pub(super) key: SchemaRef,
    pub(super) codec: Codec,
    pub(crate) time: Option<String>,
    pub(super) lateness: i64,
    /// A digest.
    pub(crate) definition: String,
}

impl Keying {
    /// Rows with equal values in these columns share their state. With no columns, all rows do.
    pub fn by<S: Into<String>>(key: impl IntoIterator<Item = S>) -> Self {
        let key = key.into_iter().map(Into::into).collect();
        Self { key, time: None, lateness: Duration::ZERO, definition: String::new() }
    }

    /// Takes each row's event time from a column of timestamps, of dates, or of microseconds as a `bigint`. The
    /// watermark is the highest event time so far, less `lateness`.
    pub fn event_time(self, column: impl Into<String>, lateness: Duration) -> Self {
        Self { time: Some(column.into()), lateness, ..self }
    }

    /// Describes the settings that give the state its meaning. A run that would continue from state with another
    /// description is refused. Only a digest of it is stored, so it may hold secrets.
    pub fn definition(self, description: impl Into<String>) -> Self {
        Self { definition: description.into(), ..self }
    }

    pub(crate) fn has_one_key(&self) -> bool {
        self.key.is_empty()
    }

    pub(crate) fn edge(&self) -> Edge {
        Edge::scatter_gather(&self.key)
    }

    /// Inputs that are broadcast stay out of the state.
    pub(crate) fn bind<'a>(&self, inputs: impl Iterator<Item = (&'a str, &'a Edge, &'a SchemaRef)>) -> Result<Keyed> {
        let mut keys = Vec::new();
        for (name, edge, schema) in inputs.filter(|(_, edge, _)| edge.routing != Routing::Broadcast) {
            if edge.routing != self.edge().routing {
                return Err(Error::invalid(format!("its state is keyed, so the edge from `{name}` cannot be {edge}"))
                    .with_help(format!("give that input no edge, or one that is {}", self.edge())));
            }
            self.time.iter().try_for_each(|time| check_time(find(schema, time, name)?))?;
            let fields = self.key.iter().map(|column| find(schema, column, name).cloned());
            keys.push((name, SchemaRef::new(Schema::new(fields.collect::<Result<Vec<_>>>()?))));
        }
        let key = union_schema(keys.iter().map(|(name, schema)| (*name, schema)))?;
        let codec = Codec::new(key.fields().iter().map(|field| field.data_type()))
            .map_err(|error| error.with_help("make the key of columns with single values").with_setting("key"))?;
        let (time, definition) = (self.time.clone(), crate::table::digest(self.definition.as_bytes()));
        Ok(Keyed { key, codec, time, lateness: micros(self.lateness), definition })
    }
}

fn find<'a>(schema: &'a Schema, column: &str, input: &str) -> Result<&'a Field> {
    schema.field_with_name(column).map_err(|_| {
        let help = known_names(column, "columns", schema.fields().iter().map(|field| field.name()));
        Error::invalid(format!("its state needs the column `{column}`, which `{input}` lacks")).with_help(help)
    })
}

fn check_time(field: &Field) -> Result<()> {
    if micros_per_unit(field.data_type()).is_some() {
        return Ok(());
    }
    Err(Error::invalid(format!("the event time `{}` is {}", field.name(), type_name(field.data_type())))
        .with_help("use a timestamp, a date, or a bigint of microseconds"))
}

/// As a fraction.
fn micros_per_unit(data_type: &DataType) -> Option<(i64, i64)> {
    Some(match data_type {
        DataType::Date32 => (86_400_000_000, 1),
        DataType::Timestamp(TimeUnit::Second, _) => (1_000_000, 1),
        DataType::Timestamp(TimeUnit::Millisecond, _) | DataType::Date64 => (1000, 1),
        DataType::Timestamp(TimeUnit::Microsecond, _) | DataType::Int64 => (1, 1),
        DataType::Timestamp(TimeUnit::Nanosecond, _) => (1, 1000),
        _ => return None,
    })
}

impl Keyed {
    /// The task that has each row's key group.
    pub(crate) fn tasks(&self, batch: &RecordBatch, tasks: usize) -> Result<Vec<usize>> {
        Ok(self.encode_keys(batch)?.iter().map(|key| task_of(group_of(key), tasks)).collect())
    }

    pub(crate) fn latest_event(&self, batch: &RecordBatch) -> Result<Option<i64>> {
        if self.time.is_none() {
            return Ok(None);
        }
        Ok(arrow::compute::max(&self.event_times(batch)?))
    }

    pub(super) fn encode_keys(&self, batch: &RecordBatch) -> Result<EncodedRows> {
        let columns = self.key.fields().iter().map(|field| column(batch, field.name()).cloned());
        self.codec.encode(&columns.collect::<Result<Vec<_>>>()?, batch.num_rows())
    }

    pub(super) fn event_times(&self, batch: &RecordBatch) -> Result<Int64Array> {
        let times = column(batch, self.time_column()?)?;
        let (multiplier, divisor) =
            micros_per_unit(times.data_type()).ok_or_else(|| Error::invalid("the event time has another type"))?;
        let in_micros = |time: i64| {
            let time = if divisor == 1 { time.checked_mul(multiplier)? } else { time.div_euclid(divisor) };
            EVENT_TIMES.contains(&time).then_some(time)
        };
        Ok(cast(times, &DataType::Int64)?.as_primitive::<Int64Type>().unary_opt(in_micros))
    }

    pub(super) fn time_column(&self) -> Result<&str> {
        let missing = || Error::invalid("its rows have no event time").with_help("name one with `Keying::event_time`");
        self.time.as_deref().ok_or_else(missing)
    }

    /// For the state's header, so its form may never change.
    pub(crate) fn describe_key(&self) -> String {
        let names: Vec<_> = self.key.fields().iter().map(|field| field.name().as_str()).collect();
        format!("({}) as ({})", names.join(", "), self.codec.describe())
    }
}

fn column<'a>(batch: &'a RecordBatch, name: &str) -> Result<&'a ArrayRef> {
    batch.column_by_name(name).ok_or_else(|| Error::invalid(format!("the rows lack the column `{name}`")))
}
