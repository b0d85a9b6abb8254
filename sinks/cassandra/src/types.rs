//! Cassandra's column types, and which of Arrow's belong in them.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use fanfold::arrow::datatypes::{DataType, Field, IntervalUnit, TimeUnit};
use fanfold::schema::{TextForm, text_form};
use serde::{Deserialize, Serialize};

/// A column's type, frozen or not. The journal stores it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum CqlType {
    Ascii,
    Bigint,
    Blob,
    Boolean,
    Counter,
    Date,
    Decimal,
    Double,
    Duration,
    Float,
    Inet,
    Int,
    Smallint,
    Text,
    Time,
    Timestamp,
    Timeuuid,
    Tinyint,
    Uuid,
    Varint,
    List(Box<Self>),
    Set(Box<Self>),
    Map(Box<Self>, Box<Self>),
    /// A user-defined type's name and fields.
    Record(String, Vec<(String, Self)>),
    /// One that no rows are written to, as declared.
    Other(String),
}

/// By name, the names and the declared types of a keyspace's user-defined types.
pub(crate) type Records = HashMap<String, (Vec<String>, Vec<String>)>;

impl CqlType {
    /// Reads a type as the catalog spells it.
    pub(crate) fn parse(text: &str, records: &Records) -> Self {
        let (text, inner) = (text.trim(), |text| Box::new(Self::parse(text, records)));
        let other = || Self::Other(text.to_owned());
        match text.strip_suffix('>').and_then(|text| text.split_once('<')) {
            Some(("frozen", item)) => Self::parse(item, records),
            Some(("list", item)) => Self::List(inner(item)),
            Some(("set", item)) => Self::Set(inner(item)),
            Some(("map", pair)) => {
                split_pair(pair).map_or_else(other, |(key, value)| Self::Map(inner(key), inner(value)))
            }
            Some(_) => other(),
            None => match records.get(text.trim_matches('"')) {
                Some((names, types)) => {
                    let types = types.iter().map(|declared| Self::parse(declared, records));
                    Self::Record(text.to_owned(), names.iter().cloned().zip(types).collect())
                }
                None => serde_json::from_value(text.into()).unwrap_or_else(|_| other()),
            },
        }
    }

    /// The type of a new table's column. What Cassandra could only hold in a type of the user's own is kept as JSON.
    pub(crate) fn for_field(field: &Field) -> Option<Self> {
        use DataType as T;
        let of = |data_type: &DataType| Self::for_field(&Field::new("", data_type.clone(), true));
        Some(match field.data_type() {
            _ if text_form(field) == Some(TextForm::Uuid) => Self::Uuid,
            T::Dictionary(_, values) => return of(values),
            T::Int8 => Self::Tinyint,
            T::Int16 | T::UInt8 => Self::Smallint,
            T::Int32 | T::UInt16 => Self::Int,
            T::UInt64 => Self::Varint,
            T::Float16 | T::Float32 => Self::Float,
            other => match normal(other) {
                T::Boolean => Self::Boolean,
                T::Int64 => Self::Bigint,
                T::Float64 => Self::Double,
                T::Decimal128(..) | T::Decimal256(..) => Self::Decimal,
                T::Null | T::Utf8 | T::Struct(_) => Self::Text,
                T::Binary => Self::Blob,
                T::Date32 => Self::Date,
                T::Time64(_) => Self::Time,
                T::Timestamp(..) => Self::Timestamp,
                T::Duration(_) | T::Interval(_) => Self::Duration,
                T::List(_) | T::Map(..) if !holds_records(other) => match other {
                    T::List(item) | T::LargeList(item) | T::FixedSizeList(item, _) => {
                        Self::List(Self::for_field(item)?.into())
                    }
                    map => {
                        entry_types(map).and_then(|(key, value)| Some(Self::Map(of(key)?.into(), of(value)?.into())))?
                    }
                },
                T::List(_) | T::Map(..) => Self::Text,
                _ => return None,
            },
        })
    }

    /// Whether values of this [`normal`] type belong in such a column. Each value is still checked.
    pub(crate) fn accepts(&self, given: &DataType) -> bool {
        use DataType as T;
        match (self, given) {
            (Self::Counter | Self::Other(_), _) => false,
            (Self::List(own) | Self::Set(own), T::List(item)) => own.accepts(item.data_type()),
            (Self::Map(own_key, own_value), T::Map(..)) => {
                entry_types(given).is_some_and(|(key, value)| own_key.accepts(key) && own_value.accepts(value))
            }
            (Self::Record(_, own), T::Struct(fields)) => fields
                .iter()
                .all(|field| own.iter().any(|(name, own)| name == field.name() && own.accepts(field.data_type()))),
            (_, T::Null)
            | (
                Self::Tinyint | Self::Smallint | Self::Int | Self::Bigint | Self::Varint | Self::Decimal,
                T::Int64 | T::Decimal128(..) | T::Decimal256(..),
            )
            | (
                Self::Tinyint | Self::Smallint | Self::Int | Self::Bigint | Self::Float | Self::Double,
                T::Int64 | T::Float64,
            )
            | (Self::Ascii | Self::Text | Self::Inet | Self::Uuid | Self::Timeuuid, T::Utf8)
            | (Self::Blob | Self::Uuid | Self::Timeuuid, T::Binary)
            | (Self::Boolean, T::Boolean)
            | (Self::Date | Self::Timestamp, T::Date32 | T::Timestamp(..))
            | (Self::Time, T::Time64(_))
            | (Self::Duration, T::Duration(_) | T::Interval(_)) => true,
            _ => false,
        }
    }
}

/// As a new table declares it. A frozen collection is written whole, and leaves no tombstone when it is replaced.
impl fmt::Display for CqlType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::List(item) => write!(f, "frozen<list<{item}>>"),
            Self::Set(item) => write!(f, "frozen<set<{item}>>"),
            Self::Map(key, value) => write!(f, "frozen<map<{key}, {value}>>"),
            Self::Record(name, _) | Self::Other(name) => f.write_str(name),
            simple => f.write_str(&format!("{simple:?}").to_lowercase()),
        }
    }
}

/// The one type, of those with the same values, that is encoded.
pub(crate) fn normal(data_type: &DataType) -> DataType {
    use DataType as T;
    let field = |field: &Field| Arc::new(Field::new(field.name(), normal(field.data_type()), field.is_nullable()));
    match data_type {
        T::Dictionary(_, values) => normal(values),
        T::UInt64 => T::Decimal128(20, 0),
        integer if integer.is_integer() => T::Int64,
        float if float.is_floating() => T::Float64,
        T::Decimal32(precision, scale) | T::Decimal64(precision, scale) => T::Decimal128(*precision, *scale),
        T::LargeUtf8 | T::Utf8View => T::Utf8,
        T::LargeBinary | T::BinaryView | T::FixedSizeBinary(_) => T::Binary,
        T::Date64 => T::Date32,
        T::Time32(_) | T::Time64(_) => T::Time64(TimeUnit::Nanosecond),
        T::Interval(_) => T::Interval(IntervalUnit::MonthDayNano),
        T::List(item) | T::LargeList(item) | T::FixedSizeList(item, _) => T::List(field(item)),
        T::Struct(fields) => T::Struct(fields.iter().map(|own| field(own)).collect()),
        T::Map(entries, is_sorted) => T::Map(field(entries), *is_sorted),
        other => other.clone(),
    }
}

fn entry_types(map: &DataType) -> Option<(&DataType, &DataType)> {
    let DataType::Map(entries, _) = map else { return None };
    let DataType::Struct(pair) = entries.data_type() else { return None };
    Some((pair.first()?.data_type(), pair.last()?.data_type()))
}

fn holds_records(data_type: &DataType) -> bool {
    match normal(data_type) {
        DataType::List(item) => holds_records(item.data_type()),
        DataType::Struct(_) => true,
        other => entry_types(&other).is_some_and(|(key, value)| holds_records(key) || holds_records(value)),
    }
}

/// Splits at the comma that is inside no brackets.
fn split_pair(text: &str) -> Option<(&str, &str)> {
    let mut depth = 0;
    text.split_once(|character| {
        depth += i32::from(character == '<') - i32::from(character == '>');
        character == ',' && depth == 0
    })
}
