//! What a column can hold, in terms that all three databases share.

use fanfold::arrow::datatypes::DataType;
use serde::{Deserialize, Serialize};

/// A column's type, with every limit at which the database would change a value. The journal stores it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub(crate) enum ColumnType {
    Boolean,
    Integer {
        min: i64,
        max: u64,
    },
    /// Of 4 or 8 bytes. MySQL's may have a `scale`, to which it rounds.
    Float {
        bytes: u8,
        scale: Option<i32>,
        finite: bool,
    },
    /// With a precision and a scale, or any number at all.
    Decimal {
        limits: Option<(i32, i32)>,
    },
    Text {
        max_chars: Option<u64>,
        max_bytes: Option<u64>,
        trims_spaces: bool,
    },
    Enum {
        labels: Vec<String>,
    },
    Json {
        storage: JsonStorage,
    },
    Uuid,
    Binary {
        min_bytes: u64,
        max_bytes: Option<u64>,
    },
    Date,
    /// `digits` counts those after the seconds.
    Time {
        digits: u32,
    },
    Timestamp {
        digits: u32,
        zone: Zone,
    },
    Interval,
    Array {
        element_oid: u32,
        element: Box<ColumnType>,
    },
    /// A type such as `inet`, which the server reads from text.
    Parsed,
    /// SQLite's numeric affinity, which turns whatever looks like a number into an integer or a double.
    Numeric,
    /// SQLite's lack of an affinity.
    Any,
    Unsupported,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum JsonStorage {
    Text,
    Jsonb,
    /// MySQL's, whose numbers are 64-bit integers or doubles.
    Doubles,
}

/// Which timestamps a column takes.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Zone {
    With,
    Without,
    /// MySQL has no type that holds all instants, so they are stored as UTC.
    Either,
}

/// The family of an Arrow type.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    Null,
    Boolean,
    Integer,
    Decimal,
    Float,
    Text,
    Binary,
    Date,
    Time,
    Timestamp,
    Instant,
    Interval,
    /// Lists, structs and maps.
    Nested,
}

impl Kind {
    pub(crate) fn of(data_type: &DataType) -> Option<Self> {
        use DataType as T;
        Some(match plain(data_type) {
            T::Null => Self::Null,
            T::Boolean => Self::Boolean,
            other if other.is_integer() => Self::Integer,
            other if other.is_floating() => Self::Float,
            T::Decimal32(..) | T::Decimal64(..) | T::Decimal128(..) | T::Decimal256(..) => Self::Decimal,
            T::Utf8 | T::LargeUtf8 | T::Utf8View => Self::Text,
            T::Binary | T::LargeBinary | T::BinaryView | T::FixedSizeBinary(_) => Self::Binary,
            T::Date32 | T::Date64 => Self::Date,
            T::Time32(_) | T::Time64(_) => Self::Time,
            T::Timestamp(_, None) => Self::Timestamp,
            T::Timestamp(_, Some(_)) => Self::Instant,
            T::Duration(_) | T::Interval(_) => Self::Interval,
            T::Struct(fields) => {
                return fields.iter().all(|field| Self::of(field.data_type()).is_some()).then_some(Self::Nested);
            }
            T::Map(entries, _) => Self::of(entries.data_type())?,
            other => Self::of(list_element(other)?).map(|_| Self::Nested)?,
        })
    }
}

/// The type of the values, however they are packed.
pub(crate) fn plain(data_type: &DataType) -> &DataType {
    match data_type {
        DataType::Dictionary(_, values) => plain(values),
        DataType::RunEndEncoded(_, values) => plain(values.data_type()),
        other => other,
    }
}

pub(crate) fn list_element(data_type: &DataType) -> Option<&DataType> {
    use DataType as T;
    match plain(data_type) {
        T::List(item) | T::LargeList(item) | T::FixedSizeList(item, _) | T::ListView(item) | T::LargeListView(item) => {
            Some(item.data_type())
        }
        _ => None,
    }
}

/// A decimal type's precision and scale, widened so that the scale is from zero to the precision.
pub(crate) fn decimal_limits(data_type: &DataType) -> Option<(i32, i32)> {
    use DataType as T;
    let (precision, scale) = match plain(data_type) {
        T::Decimal32(p, s) | T::Decimal64(p, s) | T::Decimal128(p, s) | T::Decimal256(p, s) => (*p, *s),
        _ => return None,
    };
    let (precision, scale) = (i32::from(precision), i32::from(scale));
    Some((precision.max(scale) - scale.min(0), scale.max(0)))
}

impl ColumnType {
    pub(crate) const TEXT: Self = Self::Text { max_chars: None, max_bytes: None, trims_spaces: false };
    pub(crate) const BINARY: Self = Self::Binary { min_bytes: 0, max_bytes: None };

    pub(crate) fn signed(bits: u32) -> Self {
        Self::Integer { min: i64::MIN >> (64 - bits), max: u64::MAX >> (65 - bits) }
    }

    pub(crate) fn unsigned(bits: u32) -> Self {
        Self::Integer { min: 0, max: u64::MAX >> (64 - bits.clamp(1, 64)) }
    }

    /// Whether values of this Arrow type belong in such a column. Each value is still checked against its limits.
    pub(crate) fn accepts(&self, data_type: &DataType) -> bool {
        let Some(kind) = Kind::of(data_type) else { return false };
        let is_number = matches!(kind, Kind::Integer | Kind::Decimal | Kind::Float);
        match self {
            _ if kind == Kind::Null => true,
            Self::Boolean => matches!(kind, Kind::Boolean | Kind::Integer),
            Self::Integer { .. } => is_number || kind == Kind::Boolean,
            Self::Float { .. } => is_number,
            // Numbers too wide for any Arrow decimal travel as text.
            Self::Decimal { limits } => {
                is_number || (kind == Kind::Text && limits.is_none_or(|(digits, _)| digits > 38))
            }
            Self::Text { .. } => !matches!(kind, Kind::Binary | Kind::Interval),
            Self::Enum { .. } | Self::Parsed => kind == Kind::Text,
            Self::Json { .. } => matches!(kind, Kind::Text | Kind::Nested),
            Self::Uuid => kind == Kind::Text || plain(data_type) == &DataType::FixedSizeBinary(16),
            Self::Binary { .. } => kind == Kind::Binary,
            Self::Date => matches!(kind, Kind::Date | Kind::Timestamp),
            Self::Time { .. } => kind == Kind::Time,
            Self::Timestamp { zone, .. } => match kind {
                Kind::Date | Kind::Timestamp => *zone != Zone::With,
                Kind::Instant => *zone != Zone::Without,
                _ => false,
            },
            Self::Interval => kind == Kind::Interval,
            Self::Array { element, .. } => list_element(data_type).is_some_and(|item| element.accepts(item)),
            Self::Numeric | Self::Any => kind != Kind::Interval,
            Self::Unsupported => false,
        }
    }
}
