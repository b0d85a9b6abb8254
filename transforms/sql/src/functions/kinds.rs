//! The types in a function's declaration.

use std::collections::HashMap;

use fanfold::arrow::datatypes::{DataType, Field, IntervalUnit, TimeUnit};

/// JSON is text. This key in a column's metadata tells that it goes into other JSON as it is, and not as a string.
const JSON_KEY: &str = "fanfold.json";

pub(crate) fn is_json(field: &Field) -> bool {
    field.metadata().contains_key(JSON_KEY)
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Text,
    Json,
    Bytes,
    Bool,
    Int,
    Bigint,
    Double,
    Date,
    Time,
    /// A timestamp with no time zone.
    Local,
    Instant,
    Interval,
    List(&'static Kind),
    /// As a result, the type of the last argument.
    Any,
    /// The arguments after this may be left out.
    Optional,
    /// The argument before this may repeat.
    More,
}

impl Kind {
    /// The kind of each argument, if they all fit.
    pub(super) fn matching(declared: &[Self], types: &[&DataType]) -> Option<Vec<Self>> {
        let is_argument = |kind: &Self| !matches!(kind, Self::Optional | Self::More);
        let mut kinds = Vec::from_iter(declared.iter().copied().filter(is_argument));
        let required = declared.iter().copied().take_while(is_argument).count();
        if types.len() < required || (types.len() > kinds.len() && !declared.contains(&Self::More)) {
            return None;
        }
        kinds.resize(types.len(), *kinds.last()?);
        kinds.iter().zip(types).all(|(kind, data_type)| kind.accepts(data_type)).then_some(kinds)
    }

    fn accepts(self, data_type: &DataType) -> bool {
        use DataType as T;
        match (self, data_type) {
            (Self::Any, _) | (_, T::Null) => true,
            (_, T::Dictionary(_, values)) => self.accepts(values),
            (Self::Int | Self::Bigint, _) => data_type.is_integer(),
            (Self::Double, _) => data_type.is_numeric(),
            (Self::Time, _) => matches!(data_type, T::Time32(_) | T::Time64(_)),
            // A quoted literal may be a time, an interval or an array.
            (_, T::Utf8 | T::LargeUtf8 | T::Utf8View) => true,
            (Self::List(item), T::List(field) | T::LargeList(field)) => item.accepts(field.data_type()),
            (Self::Bytes, T::Binary | T::LargeBinary | T::BinaryView | T::FixedSizeBinary(_))
            | (Self::Date | Self::Local | Self::Instant, T::Date32 | T::Date64)
            | (Self::Local, T::Timestamp(_, None))
            | (Self::Instant, T::Timestamp(..))
            | (Self::Interval, T::Interval(_) | T::Duration(_)) => true,
            _ => false,
        }
    }

    pub(super) fn data_type(self, any: Option<&DataType>) -> DataType {
        match self {
            Self::Text | Self::Json => DataType::Utf8,
            Self::Bytes => DataType::Binary,
            Self::Bool => DataType::Boolean,
            Self::Int => DataType::Int32,
            Self::Bigint => DataType::Int64,
            Self::Double => DataType::Float64,
            Self::Date => DataType::Date32,
            Self::Time => DataType::Time64(TimeUnit::Microsecond),
            Self::Local => DataType::Timestamp(TimeUnit::Microsecond, None),
            Self::Instant => DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
            Self::Interval => DataType::Interval(IntervalUnit::MonthDayNano),
            Self::List(item) => DataType::new_list(item.data_type(any), true),
            Self::Any | Self::Optional | Self::More => any.cloned().unwrap_or(DataType::Null),
        }
    }

    pub(super) fn metadata(self) -> HashMap<String, String> {
        HashMap::from_iter((self == Self::Json).then(|| (JSON_KEY.to_owned(), String::new())))
    }
}
