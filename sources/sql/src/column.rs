//! The columns of a result, in terms that all three databases share.

use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;

use fanfold::arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType, Field, Schema, SchemaRef, TimeUnit};
use fanfold::{Error, Result};
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Column {
    pub(crate) name: String,
    pub(crate) kind: Kind,
    pub(crate) nullable: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Kind {
    Boolean,
    SmallInt,
    Int,
    BigInt,
    Real,
    Double,
    Decimal { precision: u8, scale: u8 },
    Text,
    Bytes,
    Date,
    Time,
    Timestamp,
    TimestampTz,
    List(Box<Kind>),
}

impl Kind {
    /// Holds every unsigned 64-bit number, and unlike `UInt64` has a type in every output.
    pub(crate) const UNSIGNED_BIGINT: Self = Self::Decimal { precision: 20, scale: 0 };

    /// The narrowest decimal that holds a database's, whose scale may be negative or above its precision; else text.
    pub(crate) fn decimal(precision: i32, scale: i32) -> Self {
        let places = scale.max(0);
        let digits = precision.saturating_sub(scale).max(0).saturating_add(places);
        match (u8::try_from(digits), u8::try_from(places)) {
            (Ok(precision @ 1..=DECIMAL128_MAX_PRECISION), Ok(scale)) => Self::Decimal { precision, scale },
            _ => Self::Text,
        }
    }

    /// The widest decimal with as many places as a sample such as `0.00`.
    pub(crate) fn decimal_like(sample: &str) -> Self {
        let places = sample.split_once('.').map_or(0, |(_, fraction)| fraction.len());
        Self::decimal(DECIMAL128_MAX_PRECISION.into(), i32::try_from(places).unwrap_or(i32::MAX))
    }

    pub(crate) fn data_type(&self) -> DataType {
        match self {
            Self::Boolean => DataType::Boolean,
            Self::SmallInt => DataType::Int16,
            Self::Int => DataType::Int32,
            Self::BigInt => DataType::Int64,
            Self::Real => DataType::Float32,
            Self::Double => DataType::Float64,
            Self::Decimal { precision, scale } => DataType::Decimal128(*precision, scale.cast_signed()),
            Self::Text => DataType::Utf8,
            Self::Bytes => DataType::Binary,
            Self::Date => DataType::Date32,
            Self::Time => DataType::Time64(TimeUnit::Microsecond),
            Self::Timestamp => DataType::Timestamp(TimeUnit::Microsecond, None),
            Self::TimestampTz => DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
            Self::List(item) => DataType::new_list(item.data_type(), true),
        }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Boolean => "boolean",
            Self::SmallInt => "smallint",
            Self::Int => "int",
            Self::BigInt => "bigint",
            Self::Real => "real",
            Self::Double => "double",
            Self::Decimal { precision, scale } => return write!(f, "decimal({precision},{scale})"),
            Self::Text => "text",
            Self::Bytes => "bytea",
            Self::Date => "date",
            Self::Time => "time",
            Self::Timestamp => "timestamp",
            Self::TimestampTz => "timestamptz",
            Self::List(item) => return write!(f, "{item}[]"),
        })
    }
}

/// The numbers in a declaration such as `decimal(12, 2)` or `bit(4)`; the second is 0 unless given.
pub(crate) fn declared_size(declaration: &str) -> Option<(i32, i32)> {
    let (inside, _) = declaration.split_once('(')?.1.split_once(')')?;
    let (first, second) = inside.split_once(',').unwrap_or((inside, "0"));
    Some((first.trim().parse().ok()?, second.trim().parse().ok()?))
}

/// Refuses a result whose columns cannot be told apart by name.
pub(crate) fn check_names<'a>(names: impl IntoIterator<Item = &'a str>) -> Result<()> {
    let mut seen = HashSet::new();
    if let Some(twice) = names.into_iter().find(|name| !seen.insert(*name)) {
        return Err(Error::invalid(format!("the query has two columns named `{twice}`"))
            .with_help("rename one with AS")
            .with_setting("query"));
    }
    if seen.is_empty() {
        return Err(Error::invalid("the source has no columns").with_help("read a table or a SELECT that has some"));
    }
    Ok(())
}

pub(crate) fn schema_of(columns: &[Column]) -> SchemaRef {
    let field = |column: &Column| Field::new(&column.name, column.kind.data_type(), column.nullable);
    Arc::new(Schema::new(columns.iter().map(field).collect::<Vec<_>>()))
}

pub(crate) fn columns_changed() -> Error {
    Error::refused("the columns changed between planning and reading").with_help("run the job again")
}
