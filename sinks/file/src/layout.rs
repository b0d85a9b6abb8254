//! Which columns go into files and which into folders' names, and as what types.

use std::collections::HashSet;
use std::sync::Arc;

use fanfold::arrow::array::{ArrayRef, AsArray, RecordBatch};
use fanfold::arrow::compute::{CastOptions, cast_with_options};
use fanfold::arrow::datatypes::{DataType, Date64Type, Field, FieldRef, Schema, SchemaRef, TimeUnit};
use fanfold::output::Destination;
use fanfold::{Error, Result};
use fanfold_formats::encode::{self, Marking, bytes_in};

use crate::{FileOutput, target};

const MILLISECONDS_PER_DAY: i64 = 86_400_000;

#[derive(Clone)]
pub(crate) struct Layout {
    /// Every column, with its plain type.
    pub(crate) all: SchemaRef,
    /// The columns that files hold.
    pub(crate) stored: SchemaRef,
    pub(crate) stored_columns: Vec<usize>,
    pub(crate) partition_columns: Vec<usize>,
    pub(crate) marking: Marking,
}

impl Layout {
    pub(crate) fn new(output: &FileOutput, schema: &Schema) -> Result<Self> {
        let all = Arc::new(Schema::new(schema.fields().iter().map(plain_field).collect::<Vec<_>>()));
        let mut mistakes = Vec::new();
        let mut partition_columns = Vec::new();
        for name in &output.partition_by {
            match partition_column(&all, name, &partition_columns) {
                Ok(column) => partition_columns.push(column),
                Err(mistake) => mistakes.push(mistake.with_setting("partition_by")),
            }
        }
        let stored_columns: Vec<_> = (0..all.fields().len()).filter(|at| !partition_columns.contains(at)).collect();
        if stored_columns.is_empty() {
            let mistake = Error::invalid("no column is left to store in the files");
            mistakes.push(mistake.with_help("leave a column out of `partition_by`").with_setting("partition_by"));
        }
        let mut names = HashSet::new();
        for field in all.fields() {
            let (name, data_type) = (field.name(), field.data_type());
            if !names.insert(name) {
                mistakes.push(Error::invalid(format!("two columns are named `{name}`")).with_help("rename one"));
            }
            if !encode::can_store(output.format, field) {
                let message = format!("a {} file cannot hold the column `{name}`, of type {data_type}", output.format);
                let help = "choose another format, or cast the column in a `sql` transform";
                mistakes.push(Error::invalid(message).with_help(help).with_setting("format"));
            }
        }
        Error::all(mistakes)?;
        let marking = Marking::new(output.spreadsheet_safe, &all);
        Ok(Self { stored: Arc::new(all.project(&stored_columns)?), all, stored_columns, partition_columns, marking })
    }

    /// The layout of a run. Its timestamps keep the unit of the job's earlier files, since readers need all alike.
    pub(crate) fn at(output: &FileOutput, schema: &Schema, destination: &Destination) -> Result<Self> {
        let in_nanoseconds = target::nanosecond_columns(destination)?;
        let fields = schema.fields().iter().map(|field| match field.data_type() {
            DataType::Timestamp(_, zone) if in_nanoseconds.contains(field.name()) => {
                Field::clone(field).with_data_type(DataType::Timestamp(TimeUnit::Nanosecond, zone.clone()))
            }
            _ => Field::clone(field),
        });
        Self::new(output, &Schema::new(fields.collect::<Vec<_>>()))
    }

    /// Casts a batch to the plain types.
    pub(crate) fn conform(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        let columns = batch.columns().iter().zip(self.all.fields()).map(|(column, field)| cast(column, field));
        Ok(RecordBatch::try_new(self.all.clone(), columns.collect::<Result<_>>()?)?)
    }
}

fn partition_column(schema: &Schema, name: &str, earlier: &[usize]) -> Result<usize> {
    let Some((column, field)) = schema.column_with_name(name) else {
        let names: Vec<_> = schema.fields().iter().map(|field| format!("`{}`", field.name())).collect();
        return Err(Error::invalid(format!("there is no column `{name}` to partition by"))
            .with_help(format!("the columns are {}", names.join(", "))));
    };
    let data_type = field.data_type();
    if earlier.contains(&column) {
        return Err(Error::invalid(format!("`partition_by` names `{name}` twice")));
    }
    if data_type.is_nested() || data_type.is_binary() {
        return Err(Error::invalid(format!("the column `{name}`, of type {data_type}, cannot name a folder"))
            .with_help("partition by text, numbers, dates or booleans"));
    }
    Ok(column)
}

pub(crate) fn cast(column: &ArrayRef, field: &Field) -> Result<ArrayRef> {
    if column.data_type() == field.data_type() {
        return Ok(column.clone());
    }
    let failed = || Error::data(format!("cannot store the column `{}` as {}", field.name(), field.data_type()));
    let dates = column.as_primitive_opt::<Date64Type>();
    if dates.is_some_and(|dates| dates.iter().flatten().any(|date| date % MILLISECONDS_PER_DAY != 0)) {
        return Err(failed().with_help("one of its dates has a time of day; cast it to a timestamp"));
    }
    let strictly = CastOptions { safe: false, ..CastOptions::default() };
    cast_with_options(column, field.data_type(), &strictly).map_err(|cause| failed().because(cause))
}

fn plain_field(field: &FieldRef) -> FieldRef {
    Arc::new(Field::clone(field).with_data_type(plain(field.data_type())))
}

/// The usual type for the same values, so that files agree however their rows were held in memory.
pub(crate) fn plain(data_type: &DataType) -> DataType {
    use DataType::*;
    match data_type {
        LargeUtf8 | Utf8View => Utf8,
        LargeBinary | BinaryView => Binary,
        Dictionary(_, values) => plain(values),
        RunEndEncoded(_, values) => plain(values.data_type()),
        Decimal32(precision, scale) | Decimal64(precision, scale) => Decimal128(*precision, *scale),
        Date64 => Date32,
        // Parquet has no unit of seconds.
        Timestamp(TimeUnit::Second, zone) => Timestamp(TimeUnit::Millisecond, zone.clone()),
        Time32(TimeUnit::Second) => Time32(TimeUnit::Millisecond),
        List(item) | LargeList(item) | ListView(item) | LargeListView(item) => List(plain_field(item)),
        FixedSizeList(item, length) => FixedSizeList(plain_field(item), *length),
        Struct(fields) => Struct(fields.iter().map(plain_field).collect()),
        Map(entries, is_sorted) => Map(plain_field(entries), *is_sorted),
        other => other.clone(),
    }
}

/// Cuts a batch into slices of about this many bytes, and of one row at least.
pub(crate) fn slices(batch: &RecordBatch, bytes: usize) -> impl Iterator<Item = RecordBatch> + Send {
    let rows = batch.num_rows();
    let step = rows.div_ceil(bytes_in(batch).div_ceil(bytes.max(1)).max(1)).max(1);
    (0..rows).step_by(step).map(move |start| batch.slice(start, step.min(rows - start)))
}
