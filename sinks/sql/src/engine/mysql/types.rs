//! MySQL's types.

use fanfold::arrow::datatypes::DataType;

use crate::engine::Server;
use crate::types::{ColumnType, JsonStorage, Kind, Zone, decimal_limits, plain};

/// An index holds 3,072 bytes, and a character may take 4. This leaves room for a few numbers.
const KEY_CHARS: usize = 750;

/// What a column holds, from its type as `information_schema.columns.column_type` gives it.
pub(super) fn parse(declared: &str) -> ColumnType {
    let name = declared.split(['(', ' ']).next().unwrap_or_default();
    let inside = declared.split_once('(').and_then(|(_, rest)| rest.rsplit_once(')')).map_or("", |(inside, _)| inside);
    let mut numbers = inside.split(',').map(|number| number.trim().parse::<u32>().ok());
    let (size, scale) = (numbers.next().flatten(), numbers.next().flatten().map(|scale| scale as i32));
    let integer = if declared.contains("unsigned") { ColumnType::unsigned } else { ColumnType::signed };
    let max_bytes = match name.trim_end_matches("text").trim_end_matches("blob") {
        "tiny" => Some(0xff),
        "" => Some(0xffff),
        "medium" => Some(0xff_ffff),
        _ => None,
    };
    let (digits, length) = (size.unwrap_or(0), size.map(u64::from));
    match name {
        "tinyint" => integer(8),
        "smallint" => integer(16),
        "mediumint" => integer(24),
        "int" => integer(32),
        "bigint" => integer(64),
        "bit" => ColumnType::unsigned(size.unwrap_or(1)),
        "year" => ColumnType::Integer { min: 1901, max: 2155 },
        "decimal" => ColumnType::Decimal { limits: Some((size.unwrap_or(10) as i32, scale.unwrap_or(0))) },
        "float" => ColumnType::Float { bytes: 4, scale, finite: true },
        "double" => ColumnType::Float { bytes: 8, scale, finite: true },
        "char" | "varchar" => ColumnType::Text { max_chars: length, max_bytes: None, trims_spaces: name == "char" },
        "tinytext" | "text" | "mediumtext" | "longtext" => {
            ColumnType::Text { max_chars: None, max_bytes, trims_spaces: false }
        }
        "binary" => ColumnType::Binary { min_bytes: digits.into(), max_bytes: length },
        "varbinary" => ColumnType::Binary { min_bytes: 0, max_bytes: length },
        "tinyblob" | "blob" | "mediumblob" | "longblob" => ColumnType::Binary { min_bytes: 0, max_bytes },
        "enum" => ColumnType::Enum { labels: labels(inside) },
        "json" => ColumnType::Json { storage: JsonStorage::Doubles },
        "uuid" => ColumnType::Uuid,
        "set" | "inet4" | "inet6" => ColumnType::Parsed,
        "date" => ColumnType::Date,
        "time" => ColumnType::Time { digits },
        "datetime" | "timestamp" => ColumnType::Timestamp { digits, zone: Zone::Either },
        _ => ColumnType::Unsupported,
    }
}

/// Reads `'a','it''s'`.
fn labels(list: &str) -> Vec<String> {
    let mut labels = Vec::new();
    let mut chars = list.chars().peekable();
    while chars.any(|c| c == '\'') {
        let mut label = String::new();
        while let Some(c) = chars.next() {
            label.push(match c {
                '\'' if chars.next_if_eq(&'\'').is_none() => break,
                '\\' => match chars.next().unwrap_or(c) {
                    'n' => '\n',
                    'r' => '\r',
                    '0' => '\0',
                    other => other,
                },
                other => other,
            });
        }
        labels.push(label);
    }
    labels
}

/// Nested values go in `longtext`: MariaDB's JSON is just that, and MySQL's would round long numbers.
pub(super) fn declare(data_type: &DataType, compared_among: Option<usize>, server: &Server) -> Option<String> {
    use DataType as T;
    let collation = &server.exact_collation;
    let length = compared_among.map(|columns| KEY_CHARS / columns);
    let declared = match (Kind::of(data_type)?, plain(data_type), length) {
        (Kind::Decimal, ..) => {
            // A value that uses the places beyond the server's limit is refused when it is loaded.
            let (precision, scale) = decimal_limits(data_type)?;
            let places = scale.min(server.decimal_places);
            return Some(format!("decimal({},{places})", (precision - scale + places).min(65)));
        }
        // The usual collations would make one key of `a`, `A` and `á`.
        (Kind::Text | Kind::Null, _, Some(length)) => return Some(format!("varchar({length}) COLLATE {collation}")),
        (Kind::Binary, _, Some(length)) => return Some(format!("varbinary({length})")),
        (Kind::Boolean, ..) => "tinyint(1)",
        (_, T::Int8 | T::UInt8 | T::Int16, _) => "smallint",
        (_, T::UInt16 | T::Int32, _) => "int",
        (_, T::UInt64, _) => "bigint unsigned",
        (Kind::Integer, ..) => "bigint",
        // A `float` holds a real exactly, but shows only six of its digits.
        (Kind::Float, ..) => "double",
        (Kind::Text | Kind::Null | Kind::Nested, ..) => "longtext",
        (Kind::Binary, ..) => "longblob",
        (Kind::Date, ..) => "date",
        (Kind::Time, ..) => "time(6)",
        (Kind::Timestamp | Kind::Instant, ..) => "datetime(6)",
        (Kind::Interval, ..) => return None,
    };
    Some(declared.to_owned())
}

/// A type as another server declared it, unless this one lacks it or cannot have it in a key.
pub(crate) fn like_type(declared: &str, is_key: bool, server: &Server) -> Option<(String, ColumnType)> {
    let (holds, is_mariadb) = (parse(declared), server.decimal_places > 30);
    let is_usable = match holds {
        // The server writes a backslash as an escape, and this connection reads it as a character.
        _ if declared.contains('\\') => false,
        ColumnType::Json { .. } => !is_mariadb,
        ColumnType::Uuid => is_mariadb,
        ColumnType::Parsed => is_mariadb || declared.starts_with("set"),
        ColumnType::Decimal { limits } => limits.is_some_and(|(_, scale)| scale <= server.decimal_places),
        ColumnType::Text { .. } | ColumnType::Binary { .. } => !is_key || declared.contains('('),
        _ => true,
    };
    let collation = if matches!(holds, ColumnType::Text { .. }) && is_key {
        format!(" COLLATE {}", server.exact_collation)
    } else {
        String::new()
    };
    is_usable.then(|| (format!("{declared}{collation}"), holds))
}
