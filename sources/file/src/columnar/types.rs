//! Column types: one layout for each kind of value, and a common type for files that differ.

use std::sync::Arc;

use fanfold::arrow::array::{Array, ArrayRef, AsArray, ListArray, MapArray, StructArray, new_null_array};
use fanfold::arrow::compute::{CastOptions, cast_with_options};
use fanfold::arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType, Field, FieldRef, Fields};
use fanfold::arrow::error::ArrowError;

/// The type without the layout that the writer happened to hold it in, such as a dictionary, and without its field ids.
pub(crate) fn plain(data_type: &DataType) -> DataType {
    use DataType as T;
    match data_type {
        T::Dictionary(_, values) => plain(values),
        T::RunEndEncoded(_, values) => plain(values.data_type()),
        T::LargeUtf8 | T::Utf8View => T::Utf8,
        T::LargeBinary | T::BinaryView | T::FixedSizeBinary(_) => T::Binary,
        T::Float16 => T::Float32,
        T::Decimal32(digits, places) | T::Decimal64(digits, places) => T::Decimal128(*digits, *places),
        T::Decimal256(digits @ ..=DECIMAL128_MAX_PRECISION, places) => T::Decimal128(*digits, *places),
        T::Timestamp(unit, Some(_)) => T::Timestamp(*unit, Some("UTC".into())),
        T::List(item) | T::LargeList(item) | T::FixedSizeList(item, _) | T::ListView(item) | T::LargeListView(item) => {
            T::new_list(plain(item.data_type()), true)
        }
        T::Struct(fields) => T::Struct(plain_fields(fields)),
        T::Map(entries, _) => match entry_types(entries) {
            Some((key, value)) => map_of(plain(key), plain(value)),
            None => data_type.clone(),
        },
        other => other.clone(),
    }
}

pub(crate) fn plain_fields(fields: &Fields) -> Fields {
    fields.iter().map(|field| Field::new(field.name(), plain(field.data_type()), field.is_nullable())).collect()
}

/// The union of two lists of plain fields by name, or the pair that has no common type.
pub(crate) fn merge_fields<'a>(ours: &'a Fields, theirs: &'a Fields) -> Result<Fields, (&'a Field, &'a Field)> {
    if ours == theirs {
        return Ok(ours.clone());
    }
    let optional = |field: &FieldRef| field.as_ref().clone().with_nullable(true);
    let mut merged = Vec::new();
    for field in ours {
        merged.push(match theirs.find(field.name()) {
            None => optional(field),
            Some((_, other)) => {
                let data_type = common(field.data_type(), other.data_type()).ok_or((&**field, &**other))?;
                Field::new(field.name(), data_type, field.is_nullable() || other.is_nullable())
            }
        });
    }
    merged.extend(theirs.iter().filter(|field| ours.find(field.name()).is_none()).map(optional));
    Ok(merged.into())
}

/// A type that holds the values of both plain types.
pub(crate) fn common(ours: &DataType, theirs: &DataType) -> Option<DataType> {
    use DataType as T;
    Some(match (ours, theirs) {
        _ if ours == theirs => ours.clone(),
        (T::Null, other) | (other, T::Null) => other.clone(),
        (T::Utf8, T::Binary) | (T::Binary, T::Utf8) => T::Binary,
        (T::Timestamp(a, zone), T::Timestamp(b, same)) if zone == same => T::Timestamp(*a.max(b), zone.clone()),
        (T::Time32(a), T::Time32(b)) => T::Time32(*a.max(b)),
        (T::Time64(a) | T::Time32(a), T::Time64(b) | T::Time32(b)) => T::Time64(*a.max(b)),
        (T::Duration(a), T::Duration(b)) => T::Duration(*a.max(b)),
        (T::List(a), T::List(b)) => T::new_list(common(a.data_type(), b.data_type())?, true),
        (T::Struct(a), T::Struct(b)) => T::Struct(merge_fields(a, b).ok()?),
        (T::Map(a, _), T::Map(b, _)) => {
            let (a, b) = (entry_types(a)?, entry_types(b)?);
            map_of(common(a.0, b.0)?, common(a.1, b.1)?)
        }
        // pandas saves an integer column as doubles in the files where it has a null.
        (float, other) | (other, float) if float.is_floating() && (other.is_floating() || other.is_integer()) => {
            T::Float64
        }
        _ => common_exact_number(ours, theirs)?,
    })
}

fn common_exact_number(ours: &DataType, theirs: &DataType) -> Option<DataType> {
    let (a, b) = (digits_and_places(ours)?, digits_and_places(theirs)?);
    let (digits, places) = (a.0.max(b.0), a.1.max(b.1));
    if ours.is_integer() && theirs.is_integer() {
        let mut integers = [(3, DataType::Int16), (5, DataType::Int32), (19, DataType::Int64)].into_iter();
        if let Some((_, integer)) = integers.find(|(most, _)| digits <= *most) {
            return Some(integer);
        }
    }
    let precision = u8::try_from(digits + places).ok().filter(|precision| *precision <= DECIMAL128_MAX_PRECISION)?;
    Some(DataType::Decimal128(precision, i8::try_from(places).ok()?))
}

/// The most digits before and after the point.
fn digits_and_places(data_type: &DataType) -> Option<(i16, i16)> {
    use DataType as T;
    Some(match data_type {
        T::Int8 | T::UInt8 => (3, 0),
        T::Int16 | T::UInt16 => (5, 0),
        T::Int32 | T::UInt32 => (10, 0),
        T::Int64 => (19, 0),
        T::UInt64 => (20, 0),
        T::Decimal128(precision, scale) => (i16::from(*precision) - i16::from(*scale), i16::from(*scale)),
        _ => return None,
    })
}

/// Converts to a type that [`plain`] or [`common`] gave. A value that it cannot hold after all is an error.
pub(crate) fn widen(array: &ArrayRef, target: &DataType) -> Result<ArrayRef, ArrowError> {
    use DataType as T;
    let strictly =
        |array: &ArrayRef, to: &T| cast_with_options(array, to, &CastOptions { safe: false, ..Default::default() });
    Ok(match (array.data_type(), target) {
        (own, _) if own == target => array.clone(),
        (T::Null, _) => new_null_array(target, array.len()),
        (T::Struct(_), T::Struct(fields)) => {
            let array = array.as_struct();
            let child = |field: &FieldRef| match array.column_by_name(field.name()) {
                Some(child) => widen(child, field.data_type()),
                None => Ok(new_null_array(field.data_type(), array.len())),
            };
            let children = fields.iter().map(child).collect::<Result<_, _>>()?;
            Arc::new(StructArray::try_new_with_length(fields.clone(), children, array.nulls().cloned(), array.len())?)
        }
        (T::List(_), T::List(item)) => {
            let array = array.as_list::<i32>();
            let values = widen(array.values(), item.data_type())?;
            Arc::new(ListArray::try_new(item.clone(), array.offsets().clone(), values, array.nulls().cloned())?)
        }
        (T::LargeList(item) | T::FixedSizeList(item, _) | T::ListView(item) | T::LargeListView(item), T::List(_)) => {
            widen(&strictly(array, &T::List(item.clone()))?, target)?
        }
        (T::Map(..), T::Map(entries, _)) => {
            let (array, T::Struct(fields)) = (array.as_map(), entries.data_type()) else {
                return strictly(array, target);
            };
            let halves = [array.keys(), array.values()].into_iter().zip(fields);
            let halves = halves.map(|(half, field)| widen(half, field.data_type())).collect::<Result<_, _>>()?;
            let pairs = StructArray::try_new(fields.clone(), halves, None)?;
            Arc::new(MapArray::try_new(entries.clone(), array.offsets().clone(), pairs, array.nulls().cloned(), false)?)
        }
        (own, T::Float64) if own.is_integer() => {
            let doubles = strictly(array, target)?;
            if &strictly(&doubles, own)? != array {
                return Err(ArrowError::CastError("an integer would have to be rounded to fit a double".to_owned()));
            }
            doubles
        }
        _ => strictly(array, target)?,
    })
}

fn entry_types(entries: &Field) -> Option<(&DataType, &DataType)> {
    let DataType::Struct(fields) = entries.data_type() else { return None };
    Some((fields.first()?.data_type(), fields.get(1)?.data_type()))
}

fn map_of(key: DataType, value: DataType) -> DataType {
    let halves = vec![Field::new("key", key, false), Field::new("value", value, true)];
    DataType::Map(Arc::new(Field::new_struct("key_value", halves, false)), false)
}
