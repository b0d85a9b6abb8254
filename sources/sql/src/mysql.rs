//! MySQL and MariaDB. Rows come in the binary protocol, since the text protocol cuts a FLOAT to six digits.

use std::collections::HashMap;

use fanfold::{Error, Result};
use fanfold_database::{Dialect, Watchdog};
use fanfold_formats::exact::DateTime;
use futures::TryStreamExt;
use sqlx::mysql::{MySqlColumn, MySqlRow};
use sqlx::{
    AssertSqlSafe, Column as _, Connection as _, Decode, Executor, MySql, MySqlConnection, Row, SqlSafeStr, Statement,
    Type, TypeInfo, raw_sql,
};

use crate::calendar::{MICROS_PER_DAY, clock_micros};
use crate::cell::Cell;
use crate::column::{Column, Kind, check_names, declared_size};
use crate::selection::Selection;
use crate::session::Receiver;

/// A server's own `sql_select_limit` would cut the result short without a word, and its `net_write_timeout` would
/// drop a reader that waits for a slow output. Its `lock_wait_timeout` is a day or a year.
pub(crate) const BEGIN: &str = "
    SET SESSION sql_select_limit = 18446744073709551615, net_write_timeout = 86400, time_zone = '+00:00';
    SET SESSION lock_wait_timeout = CAST(LEAST(@@lock_wait_timeout, 30) AS UNSIGNED);
    SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY;
    START TRANSACTION WITH CONSISTENT SNAPSHOT";

/// How a column's values are encoded.
#[derive(Clone, Copy)]
enum Wire {
    Signed,
    Unsigned,
    Bits,
    Float,
    Decimal,
    DateTime,
    Elapsed,
    Text,
    Bytes,
}

/// Finds the columns without running the query.
pub(crate) async fn describe(
    connection: &mut MySqlConnection,
    watchdog: &Watchdog,
    selection: &Selection,
) -> Result<Vec<Column>> {
    let failed = |cause| selection.failed(cause);
    // A kept statement would still have the columns that the table had when it was prepared.
    watchdog.watch(connection.clear_cached_statements()).await?.map_err(failed)?;
    let declarations = watchdog.watch(declarations(connection, selection)).await?.map_err(failed)?;
    let sql = AssertSqlSafe(selection.statement()).into_sql_str();
    let statement = watchdog.watch(connection.prepare(sql)).await?.map_err(failed)?;
    check_names(statement.columns().iter().map(MySqlColumn::name))?;
    let mut columns = Vec::new();
    for column in statement.columns() {
        let declared = declarations.get(column.name());
        let kind = match (classify(column), declared.and_then(|(declaration, _)| declared_size(declaration))) {
            ((Wire::Decimal, _), Some((precision, scale))) => Kind::decimal(precision, scale),
            ((Wire::Decimal, _), None) => {
                watchdog.watch(probe_decimal(connection, selection, column.name())).await?.map_err(failed)?
            }
            ((Wire::Bits, _), Some((1, _))) => Kind::Boolean,
            ((Wire::Bits, _), Some((..64, _))) => Kind::BigInt,
            ((_, kind), _) => kind,
        };
        let nullable = declared.is_none_or(|(_, nullable)| *nullable);
        columns.push(Column { name: column.name().to_owned(), kind, nullable });
    }
    Ok(columns)
}

pub(crate) async fn scan(
    connection: &mut MySqlConnection,
    watchdog: &Watchdog,
    selection: &Selection,
    sql: &str,
    out: &mut impl Receiver,
) -> Result<()> {
    let mut rows = sqlx::query(AssertSqlSafe(sql)).fetch(connection);
    let mut wires = Vec::new();
    while let Some(row) = watchdog.watch(rows.try_next()).await?.map_err(|cause| selection.failed(cause))? {
        // An expression's encoding may differ from the one that was announced when the statement was prepared.
        if wires.is_empty() {
            wires = row.columns().iter().map(|column| classify(column).0).collect();
        }
        let cells = wires.iter().enumerate().map(|(index, wire)| cell(&row, index, *wire)).collect::<Option<Vec<_>>>();
        out.receive(&cells.ok_or_else(|| Error::data("the server sent a value of an unknown layout"))?).await?;
    }
    Ok(())
}

/// A table's declared types, and whether each column takes nulls. It also has the selection name invisible columns.
async fn declarations(
    connection: &mut MySqlConnection,
    selection: &Selection,
) -> sqlx::Result<HashMap<String, (String, bool)>> {
    let Some(table) = &selection.table else { return Ok(HashMap::new()) };
    let show = format!("SHOW COLUMNS FROM {}", table.quoted(Dialect::MySql));
    let rows = raw_sql(AssertSqlSafe(show)).fetch_all(connection).await?;
    let text = |row, index| MySqlRow::try_get_unchecked::<&str, _>(row, index).unwrap_or_default();
    if rows.iter().any(|row| text(row, 5).contains("INVISIBLE")) {
        // The SQL output adds this key where the server demands one.
        let names = rows.iter().map(|row| text(row, 0)).filter(|name| *name != "_fanfold_row");
        let list = names.map(|name| Dialect::MySql.quote(name)).collect::<Vec<_>>().join(", ");
        selection.in_full.get_or_init(|| format!("SELECT {list} FROM {}", table.quoted(Dialect::MySql)));
    }
    let entry = |row: &MySqlRow| {
        let nullable = row.try_get_unchecked::<&str, _>(2)? != "NO";
        Ok((row.try_get_unchecked(0)?, (row.try_get_unchecked(1)?, nullable)))
    };
    rows.iter().map(entry).collect()
}

/// Finds a decimal's scale, which the driver does not pass on, by having the server write a zero of that type.
async fn probe_decimal(connection: &mut MySqlConnection, selection: &Selection, name: &str) -> sqlx::Result<Kind> {
    let (name, rows) = (Dialect::MySql.quote(name), selection.subquery());
    let probe = format!("SELECT IFNULL(MAX({name}), 0) FROM {rows} WHERE FALSE");
    Ok(Kind::decimal_like(raw_sql(AssertSqlSafe(probe)).fetch_one(connection).await?.try_get_unchecked(0)?))
}

fn classify(column: &MySqlColumn) -> (Wire, Kind) {
    // The driver's name for text with a binary collation, as MariaDB's JSON has, is that of bytes.
    if <str as Type<MySql>>::compatible(column.type_info()) {
        return (Wire::Text, Kind::Text);
    }
    match column.type_info().name() {
        "BOOLEAN" => (Wire::Signed, Kind::Boolean),
        "TINYINT" | "SMALLINT" => (Wire::Signed, Kind::SmallInt),
        "MEDIUMINT" | "INT" => (Wire::Signed, Kind::Int),
        "BIGINT" => (Wire::Signed, Kind::BigInt),
        "TINYINT UNSIGNED" | "YEAR" => (Wire::Unsigned, Kind::SmallInt),
        "SMALLINT UNSIGNED" | "MEDIUMINT UNSIGNED" => (Wire::Unsigned, Kind::Int),
        "INT UNSIGNED" => (Wire::Unsigned, Kind::BigInt),
        "BIGINT UNSIGNED" => (Wire::Unsigned, Kind::UNSIGNED_BIGINT),
        "BIT" => (Wire::Bits, Kind::UNSIGNED_BIGINT),
        "FLOAT" => (Wire::Float, Kind::Real),
        "DOUBLE" => (Wire::Float, Kind::Double),
        "DECIMAL" => (Wire::Decimal, Kind::Text),
        "DATE" => (Wire::DateTime, Kind::Date),
        "DATETIME" => (Wire::DateTime, Kind::Timestamp),
        "TIMESTAMP" => (Wire::DateTime, Kind::TimestampTz),
        "TIME" => (Wire::Elapsed, Kind::Time),
        "JSON" | "ENUM" | "SET" | "NULL" => (Wire::Text, Kind::Text),
        _ => (Wire::Bytes, Kind::Bytes),
    }
}

fn cell(row: &MySqlRow, index: usize, wire: Wire) -> Option<Cell<'_>> {
    // The driver's own test for null is also true of a zero date. Only a real null has no bytes.
    let Ok(bytes) = <&[u8] as Decode<MySql>>::decode(row.try_get_raw(index).ok()?) else { return Some(Cell::Null) };
    let append = |number: i128, byte: &u8| number << 8 | i128::from(*byte);
    Some(match wire {
        Wire::Signed => {
            let (high, low) = bytes.split_last()?;
            Cell::Integer(low.iter().rev().fold(high.cast_signed().into(), append))
        }
        Wire::Unsigned => Cell::Integer(bytes.iter().rev().fold(0, append)),
        Wire::Bits => Cell::Integer(bytes.iter().fold(0, append)),
        Wire::Float => Cell::Float(match bytes.try_into() {
            Ok(single) => f32::from_le_bytes(single).into(),
            Err(_) => f64::from_le_bytes(bytes.try_into().ok()?),
        }),
        Wire::Decimal => Cell::Literal(bytes),
        Wire::Text => Cell::Text(bytes),
        Wire::Bytes => Cell::Bytes(bytes),
        Wire::DateTime => {
            let [low, high, month, day, hours, minutes, seconds, fraction @ ..] = padded::<11>(bytes)?;
            Cell::DateTime(DateTime {
                year: u16::from_le_bytes([low, high]).into(),
                month: month.into(),
                day: day.into(),
                nanos: clock([hours, minutes, seconds], fraction) * 1000,
                offset: None,
            })
        }
        Wire::Elapsed => {
            let [is_negative, low, high, _, _, hours, minutes, seconds, fraction @ ..] = padded::<12>(bytes)?;
            let days = i64::from(u16::from_le_bytes([low, high]));
            let micros = days * MICROS_PER_DAY + clock([hours, minutes, seconds], fraction);
            Cell::Elapsed(if is_negative == 0 { micros } else { -micros })
        }
    })
}

/// A date or time starts with its length, and leaves out its last fields when they are zero.
fn padded<const LENGTH: usize>(bytes: &[u8]) -> Option<[u8; LENGTH]> {
    let (_, fields) = bytes.split_first()?;
    let mut whole = [0; LENGTH];
    whole.get_mut(..fields.len())?.copy_from_slice(fields);
    Some(whole)
}

fn clock([hours, minutes, seconds]: [u8; 3], fraction: [u8; 4]) -> i64 {
    clock_micros(hours.into(), minutes.into(), seconds.into()) + i64::from(u32::from_le_bytes(fraction))
}
