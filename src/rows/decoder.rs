//! From batches to serde structs.

use std::any::type_name;
use std::marker::PhantomData;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, Schema};
use serde::de::DeserializeOwned;
use serde_arrow::Deserializer;

use super::schema_of;
use crate::names::known_names;
use crate::rows::Rejection;
use crate::{Error, Result};

/// A batch's rows as structs, whose fields name the columns to read.
pub fn from_batch<T: DeserializeOwned>(batch: &RecordBatch) -> Result<Vec<T>> {
    Decoder::new(batch.schema_ref())?.decode_all(batch)
}

pub(crate) struct Decoder<T> {
    columns: Vec<usize>,
    row: PhantomData<fn() -> T>,
}

impl<T: DeserializeOwned> Decoder<T> {
    /// Refuses a struct that no row of this schema could fill. One that does not tell its columns is given all.
    pub(crate) fn new(schema: &Schema) -> Result<Self> {
        let Ok(wanted) = schema_of::<T>() else {
            return Ok(Self { columns: (0..schema.fields().len()).collect(), row: PhantomData });
        };
        Error::all(wanted.fields().iter().filter_map(|field| check_field::<T>(field, schema).err()))?;
        let columns = wanted.fields().iter().filter_map(|field| schema.index_of(field.name()).ok()).collect();
        Ok(Self { columns, row: PhantomData })
    }

    /// Each row as a struct, or the reason that it does not fit one.
    pub(crate) fn decode(&self, batch: &RecordBatch) -> Result<Vec<Result<T, Rejection>>> {
        let batch = batch.project(&self.columns)?;
        let rows = Deserializer::from_record_batch(&batch)
            .map_err(|cause| Error::invalid(format!("cannot read rows as `{}`", type_name::<T>())).because(cause))?;
        if rows.len() != batch.num_rows() {
            return Err(Error::invalid(format!("`{}` reads no column", type_name::<T>())).with_help("give it a field"));
        }
        Ok(rows.iter().map(|row| T::deserialize(row).map_err(|cause| misfit::<T>(&cause))).collect())
    }

    pub(crate) fn decode_all(&self, batch: &RecordBatch) -> Result<Vec<T>> {
        let rows = self.decode(batch)?.into_iter();
        rows.map(|row| row.map_err(|misfit| Error::data(misfit.to_string().trim_end()))).collect()
    }
}

fn misfit<T>(cause: &serde_arrow::Error) -> Rejection {
    Rejection::new("type_mismatch", format!("the row does not fit `{}`: {cause}", type_name::<T>()))
}

fn check_field<T>(field: &Field, schema: &Schema) -> Result<()> {
    let (name, reader) = (field.name(), type_name::<T>());
    let Ok(column) = schema.field_with_name(name) else {
        let help = known_names(name, "columns", schema.fields().iter().map(|column| column.name()));
        return Err(
            Error::invalid(format!("`{reader}` reads the column `{name}`, which its input lacks")).with_help(help)
        );
    };
    let (wanted, given) = (field.data_type(), column.data_type());
    let never_fits = match wanted {
        DataType::Utf8 => given.is_integer() || given == &DataType::Boolean,
        DataType::Boolean => given.is_string() || given.is_floating() || given.is_decimal(),
        _ if wanted.is_integer() => given.is_string() || given.is_floating() || given.is_decimal(),
        _ if wanted.is_floating() => !given.is_floating() && !given.is_null(),
        _ => false,
    };
    if never_fits {
        let message = format!("`{reader}` reads the column `{name}` as {wanted}, but it is {given}");
        return Err(
            Error::invalid(message).with_help("change the field's type; decimals, dates and times read as `String`")
        );
    }
    Ok(())
}
