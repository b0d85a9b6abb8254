//! Compares an earlier file's columns with those about to be written, reading only its start or its footer.

use std::io::Read;

use fanfold::Result;
use fanfold::arrow::datatypes::{DataType, TimeUnit};
use fanfold::output::NewColumns;
use fanfold::schema::wider_type;
use fanfold::store::{ObjectInfo, Store};
use fanfold_formats::encode::csv;
use parquet::arrow::{ArrowSchemaConverter, parquet_to_arrow_schema};
use parquet::file::metadata::ParquetMetaDataReader;
use parquet::schema::types::SchemaDescriptor;
use serde_json::Value;

use super::footer::read_footer;
use crate::layout::Layout;
use crate::{Compression, FileOutput, Format};

/// A first line that is longer than this is not compared.
const START_BYTES: u64 = 1 << 20;

/// A column's name, and its type if that is known.
type Column = (String, Option<ColumnType>);

#[derive(PartialEq)]
struct ColumnType {
    name: String,
    /// Only Parquet has types of number.
    number: Option<DataType>,
}

impl ColumnType {
    fn named(name: impl Into<String>) -> Self {
        Self { name: name.into(), number: None }
    }

    fn is_within(&self, other: &Self) -> bool {
        let pair = self.number.as_ref().zip(other.number.as_ref());
        pair.is_some_and(|(own, other)| wider_type(own, other).as_ref() == Some(other))
    }
}

/// Says what is wrong, as the rest of a sentence about the file.
pub(super) async fn mismatch(store: &Store, key: &str, output: &FileOutput, layout: &Layout) -> Result<Option<String>> {
    let (schema, evolves) = (&layout.stored, output.new_columns == Some(NewColumns::Add));
    let difference = |theirs: &[Column], ours: &[Column]| difference(theirs, ours, evolves);
    let (Some((format, compression)), Some(file)) = (Format::of_file(key), store.head(key).await?) else {
        return Ok(None);
    };
    if format != output.format {
        return Ok(Some(format!("is {format}, not {}", output.format)));
    }
    Ok(match format {
        Format::Parquet => {
            let footer = read_footer(store, key, &file.stamp, file.size).await?;
            let theirs = footer.and_then(|footer| ParquetMetaDataReader::decode_schema(&footer).ok());
            let ours = ArrowSchemaConverter::new().convert(schema).ok();
            match theirs.and_then(|theirs| parquet_columns(&theirs).zip(parquet_columns(&ours?))) {
                Some((theirs, ours)) => difference(&theirs, &ours),
                None => Some("cannot be read as Parquet".to_owned()),
            }
        }
        Format::Csv => {
            let theirs = csv_columns(&start(store, &file, compression).await?);
            let ours = csv_columns(&csv::header(schema, layout.marking));
            theirs.zip(ours).filter(|(theirs, ours)| theirs != ours && !evolves).map(|(theirs, ours)| {
                difference(&theirs, &ours).unwrap_or_else(|| "has its columns in another order".to_owned())
            })
        }
        Format::Jsonl => {
            let ours = schema.fields().iter().map(|field| (field.name().clone(), json_kind_of_type(field.data_type())));
            let theirs = json_columns(&start(store, &file, compression).await?);
            theirs.and_then(|theirs| difference(&theirs, &ours.collect::<Vec<_>>()))
        }
        _ => Some(format!("is {format}, whose columns cannot be compared")),
    })
}

/// The columns of a Parquet file that are timestamps in nanoseconds.
pub(super) async fn nanosecond_columns(store: &Store, key: &str) -> Result<Vec<String>> {
    let Some(file) = store.head(key).await? else { return Ok(Vec::new()) };
    let footer = read_footer(store, key, &file.stamp, file.size).await?;
    let schema = footer
        .and_then(|footer| parquet_to_arrow_schema(&*ParquetMetaDataReader::decode_schema(&footer).ok()?, None).ok());
    let fields = schema.iter().flat_map(|schema| schema.fields());
    let fine = fields.filter(|field| matches!(field.data_type(), DataType::Timestamp(TimeUnit::Nanosecond, _)));
    Ok(fine.map(|field| field.name().clone()).collect())
}

/// Where the folder `evolves`, only a column whose values readers could not put together counts.
fn difference(theirs: &[Column], ours: &[Column], evolves: bool) -> Option<String> {
    for (name, our_type) in ours {
        match (theirs.iter().find(|(other, _)| other == name), our_type) {
            (None, _) if !evolves => return Some(format!("has no column `{name}`")),
            (Some((_, Some(theirs))), Some(ours))
                if theirs != ours && !(evolves && (theirs.is_within(ours) || ours.is_within(theirs))) =>
            {
                return Some(format!("has the column `{name}` as {}, not {}", theirs.name, ours.name));
            }
            _ => {}
        }
    }
    let (extra, _) = theirs.iter().find(|(name, _)| !evolves && ours.iter().all(|(other, _)| other != name))?;
    Some(format!("has a column `{extra}`, which the rows lack"))
}

/// Goes by Parquet's own types, so that another writer's way of holding them in memory makes no difference.
fn parquet_columns(schema: &SchemaDescriptor) -> Option<Vec<Column>> {
    let schema = parquet_to_arrow_schema(schema, None).ok()?;
    let type_of = |data_type: &DataType| ColumnType {
        name: type_name(data_type),
        number: data_type.is_numeric().then(|| data_type.clone()),
    };
    Some(schema.fields().iter().map(|field| (field.name().clone(), Some(type_of(field.data_type())))).collect())
}

/// Leaves out what readers do not mind: whether values may be null, and the names of a list's or a map's parts.
fn type_name(data_type: &DataType) -> String {
    match data_type {
        DataType::List(item) => format!("List({})", type_name(item.data_type())),
        DataType::Map(entries, _) if let DataType::Struct(parts) = entries.data_type() => {
            let parts: Vec<_> = parts.iter().map(|part| type_name(part.data_type())).collect();
            format!("Map({})", parts.join(", "))
        }
        DataType::Struct(fields) => {
            let fields: Vec<_> =
                fields.iter().map(|field| format!("{}: {}", field.name(), type_name(field.data_type()))).collect();
            format!("Struct({})", fields.join(", "))
        }
        other => other.to_string(),
    }
}

async fn start(store: &Store, file: &ObjectInfo, compression: Compression) -> Result<Vec<u8>> {
    let stored = store.get_range(&file.key, &file.stamp, 0..file.size.min(START_BYTES)).await?;
    let mut text = Vec::new();
    // The stream is cut off, so it may end in an error, after giving what it has.
    let _ = match compression {
        Compression::Gzip => flate2::read::GzDecoder::new(&*stored).take(START_BYTES).read_to_end(&mut text),
        Compression::Zstd => zstd::Decoder::new(&*stored).and_then(|all| all.take(START_BYTES).read_to_end(&mut text)),
        _ => (&*stored).read_to_end(&mut text),
    };
    Ok(text)
}

fn csv_columns(start: &[u8]) -> Option<Vec<Column>> {
    let mut is_quoted = false;
    let end = start.iter().position(|&byte| {
        is_quoted ^= byte == b'"';
        byte == b'\n' && !is_quoted
    })?;
    let header = String::from_utf8_lossy(&start[..end]);
    let cells = header.trim_start_matches('\u{feff}').trim_end_matches('\r').split(|character| {
        is_quoted ^= character == '"';
        character == ',' && !is_quoted
    });
    let unquote = |cell: &str| match cell.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
        Some(inner) => inner.replace("\"\"", "\""),
        None => cell.to_owned(),
    };
    Some(cells.map(|cell| (unquote(cell), None)).collect())
}

fn json_columns(start: &[u8]) -> Option<Vec<Column>> {
    let line = start.split(|&byte| byte == b'\n').next()?;
    let row: serde_json::Map<String, Value> = serde_json::from_slice(line).ok()?;
    Some(row.into_iter().map(|(name, value)| (name, json_kind(&value).map(ColumnType::named))).collect())
}

fn json_kind(value: &Value) -> Option<&'static str> {
    Some(match value {
        Value::Null => return None,
        Value::String(text) if ["NaN", "Infinity", "-Infinity"].contains(&text.as_str()) => return None,
        Value::String(_) => "text",
        Value::Bool(_) => "a boolean",
        Value::Number(_) => "a number",
        Value::Array(_) => "an array",
        Value::Object(_) => "an object",
    })
}

fn json_kind_of_type(data_type: &DataType) -> Option<ColumnType> {
    let example = match data_type {
        DataType::Null => Value::Null,
        DataType::Boolean => true.into(),
        DataType::List(_) | DataType::FixedSizeList(..) => Value::Array(Vec::new()),
        DataType::Struct(_) | DataType::Map(..) => Value::Object(serde_json::Map::new()),
        number if number.is_numeric() => 0.into(),
        _ => "".into(),
    };
    json_kind(&example).map(ColumnType::named)
}
