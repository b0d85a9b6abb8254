//! Rows as keys and values.

use std::sync::Arc;

use arrow_avro::schema::{AvroSchema, SCHEMA_METADATA_KEY};
use arrow_avro::writer::WriterBuilder;
use arrow_avro::writer::format::AvroBinaryFormat;
use fanfold::arrow::array::{AsArray, BinaryArray, RecordBatch, new_null_array};
use fanfold::arrow::compute::{CastOptions, cast, cast_with_options};
use fanfold::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use fanfold::output::{json_lines, json_texts};
use fanfold::{Error, Result};
use fanfold_kafka::Format;
use serde_json::Value;

use crate::KafkaOutput;

pub(crate) struct Encoder {
    schema: SchemaRef,
    key: Vec<usize>,
    /// The columns as Avro takes them, with their Avro schema as metadata.
    avro: Option<Schema>,
}

pub(crate) struct Messages {
    keys: Option<BinaryArray>,
    values: BinaryArray,
}

impl Messages {
    pub(crate) fn iter(&self) -> impl Iterator<Item = (Option<&[u8]>, &[u8])> {
        let keys = self.keys.iter().flatten().chain(std::iter::repeat(None));
        keys.zip(self.values.iter().flatten())
    }
}

impl Encoder {
    pub(crate) fn new(output: &KafkaOutput, schema: &SchemaRef) -> Result<Self> {
        let place = |name: &String| {
            schema.index_of(name).map_err(|_| {
                let known = Vec::from_iter(schema.fields().iter().map(|field| format!("`{}`", field.name())));
                Error::invalid(format!("`key` names column `{name}`, which the rows lack"))
                    .with_help(format!("their columns are {}", known.join(", ")))
                    .with_setting("key")
            })
        };
        let avro = (output.format == Format::Avro).then(|| for_avro(schema)).transpose()?;
        Ok(Self { schema: schema.clone(), key: output.key.iter().map(place).collect::<Result<_>>()?, avro })
    }

    /// Refuses columns that the format cannot hold.
    pub(crate) fn check(&self) -> Result<()> {
        match &self.avro {
            Some(_) => self.encode(&RecordBatch::new_empty(self.schema.clone())).map(drop),
            None => {
                let nulls =
                    self.schema.fields().iter().map(|field| (field.name(), new_null_array(field.data_type(), 1)));
                json_lines(&RecordBatch::try_from_iter(nulls)?).map(drop)
            }
        }
    }

    pub(crate) fn avro_schema(&self) -> Option<String> {
        self.avro.as_ref()?.metadata().get(SCHEMA_METADATA_KEY).cloned()
    }

    pub(crate) fn encode(&self, batch: &RecordBatch) -> Result<Messages> {
        let values = match &self.avro {
            Some(schema) => avro_records(schema, batch)?,
            None => BinaryArray::from_iter_values(lines(&json_lines(batch)?)),
        };
        let keys = match self.key[..] {
            [] => None,
            [only] if batch.column(only).data_type().is_binary() || batch.column(only).data_type().is_string() => {
                Some(cast(batch.column(only), &DataType::Binary)?.as_binary().clone())
            }
            [only] => {
                let objects = json_lines(&batch.project(&[only])?)?;
                let texts = json_texts(&[self.schema.field(only).name()], String::from_utf8_lossy(&objects).lines())?;
                Some(texts.column(0).as_string::<i32>().clone().into())
            }
            _ => Some(BinaryArray::from_iter_values(lines(&json_lines(&batch.project(&self.key)?)?))),
        };
        Ok(Messages { keys, values })
    }
}

fn lines(text: &[u8]) -> Vec<&[u8]> {
    text.split(|byte| *byte == b'\n').filter(|line| !line.is_empty()).collect()
}

fn avro_records(schema: &Schema, batch: &RecordBatch) -> Result<BinaryArray> {
    let mut encoder = WriterBuilder::new(schema.clone()).build_encoder::<AvroBinaryFormat>().map_err(not_avro)?;
    let exactly = CastOptions { safe: false, ..CastOptions::default() };
    let columns = batch.columns().iter().zip(schema.fields());
    let columns = columns.map(|(column, field)| cast_with_options(column, field.data_type(), &exactly));
    encoder.encode(&RecordBatch::try_new(encoder.schema(), columns.collect::<Result<_, _>>()?)?).map_err(not_avro)?;
    Ok(BinaryArray::from_iter_values(encoder.flush().iter()))
}

fn for_avro(schema: &Schema) -> Result<Schema> {
    let fields =
        schema.fields().iter().map(|field| Field::new(field.name(), plain(field.data_type()), field.is_nullable()));
    let schema = Schema::new(Vec::from_iter(fields));
    let mut record: Value =
        serde_json::from_str(&AvroSchema::try_from(&schema).map_err(not_avro)?.json_string).map_err(not_avro)?;
    for (avro, field) in record["fields"].as_array_mut().into_iter().flatten().zip(schema.fields()) {
        if avro["name"] != **field.name() {
            return Err(Error::invalid(format!("`{}` is no name for an Avro field", field.name()))
                .with_help("rename it in a `sql` transform, with letters, digits and underscores")
                .with_setting("format"));
        }
        // Without one, a registry refuses a later version that adds the column.
        if avro["type"][0] == "null" {
            avro["default"] = Value::Null;
        }
    }
    Ok(schema.with_metadata([(SCHEMA_METADATA_KEY.to_owned(), record.to_string())]))
}

/// The type with the same values that Avro has a standard form for.
fn plain(data_type: &DataType) -> DataType {
    match data_type {
        DataType::Dictionary(_, values) => plain(values),
        DataType::Int8 | DataType::Int16 | DataType::UInt8 | DataType::UInt16 => DataType::Int32,
        DataType::UInt32 => DataType::Int64,
        DataType::UInt64 => DataType::Decimal128(20, 0),
        DataType::Utf8View => DataType::Utf8,
        DataType::BinaryView => DataType::Binary,
        DataType::List(item) => {
            DataType::List(Arc::new(Field::new(item.name(), plain(item.data_type()), item.is_nullable())))
        }
        other => other.clone(),
    }
}

fn not_avro(cause: impl std::fmt::Display) -> Error {
    Error::invalid(format!("the rows cannot be written as Avro: {cause}"))
        .with_help("cast the column in a `sql` transform, or use JSON")
        .with_setting("format")
}
