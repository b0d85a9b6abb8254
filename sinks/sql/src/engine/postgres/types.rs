//! PostgreSQL's types.

use fanfold::Result;
use fanfold::arrow::datatypes::{DataType, Schema};
use fanfold_database::DeclaredTypes;

use crate::mirror::like::LikeTypes;
use crate::session::Session;
use crate::types::{ColumnType, JsonStorage, Kind, Zone, decimal_limits, list_element, plain};

/// The modifier of a type that was declared without limits.
const NO_MODIFIER: i32 = -1;
/// Types below this are built in, and have the same numbers in every database.
const FIRST_USER_OID: u32 = 16_384;

/// What a column of this type holds, looking through domains and into arrays.
pub(super) async fn resolve(session: &mut Session, oid: u32, modifier: i32) -> Result<ColumnType> {
    if let Some(known) = built_in(oid, modifier) {
        return Ok(known);
    }
    let sql = format!(
        "SELECT typtype::text, typbasetype::text, typtypmod::text, typelem::text, (typcategory = 'A')::text, \
         typname::text FROM pg_type WHERE oid = {oid}"
    );
    let row = session.query_one(sql, &[]).await?;
    let (base, element_oid) = (row.number(1).unwrap_or_default(), row.number(3).unwrap_or_default());
    Ok(match (row.text(0), row.text(5)) {
        ("d", _) => Box::pin(resolve(session, base, row.number(2).unwrap_or(modifier))).await?,
        ("e", _) => {
            let sql = format!("SELECT enumlabel::text FROM pg_enum WHERE enumtypid = {oid} ORDER BY enumsortorder");
            let labels = session.query(sql, &[]).await?;
            ColumnType::Enum { labels: labels.iter().map(|label| label.text(0).to_owned()).collect() }
        }
        _ if row.is_true(4) => match Box::pin(resolve(session, element_oid, modifier)).await? {
            ColumnType::Parsed | ColumnType::Array { .. } => ColumnType::Unsupported,
            element => ColumnType::Array { element_oid, element: Box::new(element) },
        },
        ("b", "citext") => ColumnType::TEXT,
        // A cast to these could round or cut.
        ("c", _) | (_, "money" | "char" | "daterange" | "datemultirange") => ColumnType::Unsupported,
        _ if modifier != NO_MODIFIER && oid < FIRST_USER_OID => ColumnType::Unsupported,
        _ => ColumnType::Parsed,
    })
}

fn built_in(oid: u32, modifier: i32) -> Option<ColumnType> {
    let digits = u32::try_from(modifier).unwrap_or(6);
    // The modifiers of strings and numerics count a 4-byte header.
    let size = Some(modifier - 4).filter(|size| *size >= 0);
    Some(match oid {
        16 => ColumnType::Boolean,
        17 => ColumnType::BINARY,
        19 => ColumnType::Text { max_chars: None, max_bytes: Some(63), trims_spaces: false },
        20 => ColumnType::signed(64),
        21 => ColumnType::signed(16),
        23 => ColumnType::signed(32),
        25 => ColumnType::TEXT,
        26 => ColumnType::unsigned(32),
        114 => ColumnType::Json { storage: JsonStorage::Text },
        700 => ColumnType::Float { bytes: 4, scale: None, finite: false },
        701 => ColumnType::Float { bytes: 8, scale: None, finite: false },
        1042 | 1043 => {
            ColumnType::Text { max_chars: size.map(|size| size as u64), max_bytes: None, trims_spaces: false }
        }
        1082 => ColumnType::Date,
        1083 => ColumnType::Time { digits },
        1114 => ColumnType::Timestamp { digits, zone: Zone::Without },
        1184 => ColumnType::Timestamp { digits, zone: Zone::With },
        1186 if modifier == NO_MODIFIER => ColumnType::Interval,
        // The scale is the low 11 bits, with a sign.
        1700 => ColumnType::Decimal { limits: size.map(|size| (size >> 16, ((size & 0x7ff) ^ 1024) - 1024)) },
        2950 => ColumnType::Uuid,
        3802 => ColumnType::Json { storage: JsonStorage::Jsonb },
        _ => return None,
    })
}

pub(super) fn declare(data_type: &DataType) -> Option<(String, ColumnType)> {
    match list_element(data_type).filter(|item| Kind::of(item) != Some(Kind::Nested)) {
        Some(item) => {
            let (declared, element_oid, element) = declare_scalar(item)?;
            Some((format!("{declared}[]"), ColumnType::Array { element_oid, element: Box::new(element) }))
        }
        None => declare_scalar(data_type).map(|(declared, _, holds)| (declared, holds)),
    }
}

fn declare_scalar(data_type: &DataType) -> Option<(String, u32, ColumnType)> {
    use DataType as T;
    let numeric = |(precision, scale)| {
        (format!("numeric({precision},{scale})"), 1700, ColumnType::Decimal { limits: Some((precision, scale)) })
    };
    let (declared, oid) = match (Kind::of(data_type)?, plain(data_type)) {
        (Kind::Decimal, _) => return decimal_limits(data_type).map(numeric),
        (_, T::UInt64) => return Some(numeric((20, 0))),
        (_, T::Int8 | T::UInt8 | T::Int16) => ("smallint", 21),
        (_, T::UInt16 | T::Int32) => ("integer", 23),
        (Kind::Integer, _) => ("bigint", 20),
        (_, T::Float64) => ("double precision", 701),
        (Kind::Float, _) => ("real", 700),
        (Kind::Boolean, _) => ("boolean", 16),
        (Kind::Text | Kind::Null, _) => ("text", 25),
        (Kind::Binary, _) => ("bytea", 17),
        (Kind::Date, _) => ("date", 1082),
        (Kind::Time, _) => ("time", 1083),
        (Kind::Timestamp, _) => ("timestamp", 1114),
        (Kind::Instant, _) => ("timestamptz", 1184),
        (Kind::Interval, _) => ("interval", 1186),
        (Kind::Nested, _) => ("jsonb", 3802),
    };
    Some((declared.to_owned(), oid, built_in(oid, NO_MODIFIER)?))
}

/// The types of these names that this database has too.
pub(crate) async fn like_types(session: &mut Session, types: &DeclaredTypes, schema: &Schema) -> Result<LikeTypes> {
    let sql = "SELECT key, own::oid::text, format_type(own, (value ->> 'modifier')::int) \
               FROM json_each($1::json), to_regtype(value ->> 'name') own WHERE own IS NOT NULL";
    let mut like = LikeTypes::new();
    for row in session.query(sql, &[&serde_json::json!(types.columns).to_string()]).await? {
        let (Some(own), Ok(field)) = (types.columns.get(row.text(0)), schema.field_with_name(row.text(0))) else {
            continue;
        };
        let holds = match resolve(session, row.number(1).unwrap_or_default(), own.modifier).await? {
            holds @ (ColumnType::Text { .. } | ColumnType::Enum { .. } | ColumnType::Uuid) => holds,
            // The server wrote this text from the same type, so it reads it back exactly.
            _ if field.data_type().is_string() => ColumnType::Parsed,
            holds => holds,
        };
        like.insert(row.text(0).to_owned(), (row.text(2).to_owned(), holds));
    }
    Ok(like)
}
