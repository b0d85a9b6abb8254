//! Reads one of a table's files as the table's rows.

use std::sync::Arc;

use delta_kernel::FileMeta;
use delta_kernel::actions::deletion_vector::DeletionVectorDescriptor;
use delta_kernel::engine::arrow_conversion::{TryIntoArrow, TryIntoKernel};
use delta_kernel::engine::arrow_data::EngineDataArrowExt;
use delta_kernel::table_features::ColumnMappingMode;
use fanfold::arrow::array::{
    ArrayData, ArrayRef, BooleanArray, RecordBatch, RecordBatchOptions, StringArray, UInt32Array, make_array,
};
use fanfold::arrow::compute::{CastOptions, cast_with_options, filter_record_batch, take};
use fanfold::arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};
use fanfold::{Error, Result};

use crate::objects::outside;
use crate::table::recast;
use crate::{Add, Column, Columns, Metadata, Storage};

const STRICTLY: CastOptions<'static> =
    CastOptions { safe: false, format_options: fanfold::arrow::util::display::FormatOptions::new() };

pub struct FileReader {
    storage: Storage,
    schema: SchemaRef,
    /// What is read of a file, which is at least one column.
    stored: Arc<Columns>,
    /// For each column of the schema, its name among the partition values, if it is one.
    partitions: Vec<Option<String>>,
}

impl FileReader {
    /// Reads these columns, or else all.
    pub fn new(storage: &Storage, metadata: &Metadata, names: Option<&[String]>) -> Result<Self> {
        let all = metadata.columns()?;
        let wanted = names
            .map_or_else(|| Ok(Arc::new(all.clone())), |names| all.project(names))
            .map_err(|cause| storage.failure(cause))?;
        let mode = metadata
            .property("delta.columnMapping.mode")
            .and_then(|mode| mode.parse().ok())
            .unwrap_or(ColumnMappingMode::None);
        let is_partition = |column: &Column| metadata.partition_columns.contains(column.name());
        let mut stored = Vec::from_iter(wanted.fields().filter(|column| !is_partition(column)));
        if stored.is_empty() {
            stored.extend(all.fields().find(|column| !is_partition(column)));
        }
        let stored = Columns::new_unchecked(stored.into_iter().cloned())
            .make_physical(mode)
            .map_err(|cause| storage.failure(cause))?;
        let partitions =
            wanted.fields().map(|column| is_partition(column).then(|| column.physical_name(mode).to_owned())).collect();
        Ok(Self { storage: storage.clone(), schema: arrow_schema(&wanted)?, stored: Arc::new(stored), partitions })
    }

    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    /// The file's rows in their order, less those of its deletion vector.
    pub fn read(&self, file: &Add) -> Result<impl Iterator<Item = Result<RecordBatch>> + Send + use<'_>> {
        let (storage, failure) = (&self.storage, |cause| self.storage.failure(cause));
        let location = storage.root.join(&file.path).ok().filter(|url| url.as_str().starts_with(storage.root.as_str()));
        let meta = FileMeta::new(location.ok_or_else(|| outside(&file.path))?, file.modification_time, file.size);
        let vector = file.deletion_vector.as_ref().map(recast::<DeletionVectorDescriptor>).transpose()?;
        let deleted = vector
            .map(|vector| vector.read(storage.engine.storage_handler(), &storage.root))
            .transpose()
            .map_err(failure)?;
        let constant = |(field, name): (&FieldRef, &Option<String>)| {
            name.as_ref().map(|name| partition_value(file, name, field)).transpose()
        };
        let constants = self.schema.fields().iter().zip(&self.partitions).map(constant).collect::<Result<Vec<_>>>()?;
        let (batches, mut next) = (
            storage.engine.parquet_handler().read_parquet_files(&[meta], self.stored.clone(), None).map_err(failure)?,
            0,
        );
        Ok(batches.map(move |data| {
            let mut batch = data.try_into_record_batch().map_err(failure)?;
            let rows = next..next + batch.num_rows() as u64;
            next = rows.end;
            if let Some(deleted) = &deleted {
                batch = filter_record_batch(&batch, &BooleanArray::from_iter(rows.map(|row| !deleted.contains(row))))?;
            }
            let (rows, mut stored) = (batch.num_rows(), batch.columns().iter());
            let column = |(field, constant): (&FieldRef, &Option<ArrayRef>)| match constant {
                Some(value) => Some(take(value, &UInt32Array::from_value(0, rows), None).map_err(Error::from)),
                None => Some(renamed(stored.next()?, field.data_type())),
            };
            let columns = self.schema.fields().iter().zip(&constants).filter_map(column).collect::<Result<_>>()?;
            Ok(RecordBatch::try_new_with_options(
                self.schema.clone(),
                columns,
                &RecordBatchOptions::new().with_row_count(Some(rows)),
            )?)
        }))
    }
}

/// Gives nested fields their names in the table. A cast would match them by name, and column mapping may swap names.
fn renamed(array: &ArrayRef, data_type: &DataType) -> Result<ArrayRef> {
    let inner = match data_type {
        _ if array.data_type() == data_type => return Ok(array.clone()),
        DataType::Struct(fields) => fields.to_vec(),
        DataType::List(item) | DataType::Map(item, _) => vec![item.clone()],
        _ => return Ok(cast_with_options(array, data_type, &STRICTLY)?),
    };
    let data = array.to_data();
    let child =
        |(child, field): (&ArrayData, &FieldRef)| Ok(renamed(&make_array(child.clone()), field.data_type())?.to_data());
    let children = data.child_data().iter().zip(&inner).map(child).collect::<Result<_>>()?;
    Ok(make_array(data.into_builder().data_type(data_type.clone()).child_data(children).build()?))
}

/// A file's one value of a partition column. The empty text is null there.
pub fn partition_value(file: &Add, name: &str, field: &Field) -> Result<ArrayRef> {
    let text = file.partition_values.get(name).and_then(Option::as_deref).filter(|text| !text.is_empty());
    let value = cast_with_options(&StringArray::from(vec![text]), field.data_type(), &STRICTLY);
    value.map_err(|cause| {
        Error::refused(format!("cannot read the partition `{}` of {}", field.name(), file.key())).because(cause)
    })
}

pub fn arrow_schema(columns: &Columns) -> Result<SchemaRef> {
    Ok(Arc::new(Schema::new(columns.fields().map(arrow_field).collect::<Result<Vec<_>>>()?)))
}

pub fn arrow_field(column: &Column) -> Result<Field> {
    let unknown = || {
        Error::refused(format!(
            "the table's column `{}` has the type {}, which fanfold lacks",
            column.name(),
            column.data_type()
        ))
    };
    let field: Field = column.try_into_arrow().map_err(|_| unknown())?;
    if matches!(column.data_type(), crate::ColumnType::Variant(_)) { Err(unknown()) } else { Ok(bare(&field)) }
}

/// `None` if Delta has no such type.
pub fn column_of(field: &Field) -> Option<Column> {
    (&bare(field)).try_into_kernel().ok()
}

fn bare(field: &Field) -> Field {
    let data_type = match field.data_type() {
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(|field| bare(field)).collect()),
        DataType::List(item) => DataType::List(bare(item).into()),
        DataType::Map(entries, is_sorted) => DataType::Map(bare(entries).into(), *is_sorted),
        other => other.clone(),
    };
    Field::new(field.name(), data_type, field.is_nullable())
}
