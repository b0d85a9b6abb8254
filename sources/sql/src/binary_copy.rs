//! Reads PostgreSQL's rows with a binary COPY, which spares the server spelling each value and us parsing it.

use fanfold::{Error, Result};
use fanfold_database::Watchdog;
use futures::TryStreamExt;
use sqlx::{Column as _, PgConnection, Row};

use crate::calendar::MICROS_PER_DAY;
use crate::cell::Cell;
use crate::column::{Column, Kind};
use crate::postgres::one_empty_row;
use crate::selection::Selection;
use crate::session::Receiver;

/// The signature, the flags and the length of an extension, which no version has.
const HEADER_BYTES: usize = 19;
/// From 1970 to 2000, where PostgreSQL counts from.
const EPOCH_DAYS: i32 = 10_957;

#[derive(Clone, Copy)]
enum Encoding {
    Boolean,
    Bytes,
    Integer,
    Text,
    Jsonb,
    Float,
    Date,
    Timestamp,
    Instant,
    /// With its column's scale.
    Numeric(u8),
}

/// Says whether it could. It reads nothing if some column has a type whose binary form is not known here.
pub(crate) async fn scan(
    connection: &mut PgConnection,
    watchdog: &Watchdog,
    (selection, columns): (&Selection, &[Column]),
    sql: &str,
    out: &mut impl Receiver,
) -> Result<bool> {
    let described = one_empty_row(connection, watchdog, selection).await?;
    let encoding =
        |(found, column): (&sqlx::postgres::PgColumn, &Column)| Encoding::of(found.type_info().oid()?.0, &column.kind);
    let encodings = described.columns().iter().zip(columns).map(encoding).collect::<Option<Vec<_>>>();
    let Some(encodings) = encodings.filter(|_| described.len() == columns.len()) else { return Ok(false) };

    let (failed, copy) = (|cause| selection.failed(cause), format!("COPY ({sql}) TO STDOUT (FORMAT binary)"));
    let mut messages = watchdog.watch(connection.copy_out_raw(&copy)).await?.map_err(failed)?;
    let mut skipped = HEADER_BYTES;
    // Each message is one row. The first starts with the header, and the last is only a mark.
    while let Some(message) = watchdog.watch(messages.try_next()).await?.map_err(failed)? {
        let malformed = || Error::data("cannot take a row apart");
        match message.get(std::mem::take(&mut skipped)..).and_then(<[u8]>::split_first_chunk).ok_or_else(malformed)? {
            ([0xff, 0xff], _) => {}
            (_, values) => out.receive(&cells(values, &encodings).ok_or_else(malformed)?).await?,
        }
    }
    Ok(true)
}

fn cells<'a>(mut values: &'a [u8], encodings: &[Encoding]) -> Option<Vec<Cell<'a>>> {
    let mut cells = Vec::with_capacity(encodings.len());
    for encoding in encodings {
        let (length, rest) = values.split_first_chunk()?;
        values = rest;
        cells.push(match usize::try_from(i32::from_be_bytes(*length)) {
            Ok(length) => encoding.cell(values.split_off(..length)?)?,
            Err(_) => Cell::Null,
        });
    }
    values.is_empty().then_some(cells)
}

impl Encoding {
    /// The numbers are fixed by PostgreSQL's pg_type.dat.
    fn of(oid: u32, kind: &Kind) -> Option<Self> {
        Some(match (oid, kind) {
            (16, _) => Self::Boolean,
            (17, _) => Self::Bytes,
            (20 | 21 | 23, _) => Self::Integer,
            (25 | 114 | 1042 | 1043, _) => Self::Text,
            (3802, _) => Self::Jsonb,
            (700 | 701, _) => Self::Float,
            (1082, _) => Self::Date,
            (1114, _) => Self::Timestamp,
            (1184, _) => Self::Instant,
            (1700, Kind::Decimal { scale, .. }) => Self::Numeric(*scale),
            _ => return None,
        })
    }

    #[inline]
    fn cell(self, bytes: &[u8]) -> Option<Cell<'_>> {
        let integer = || match bytes.len() {
            2 => bytes.try_into().ok().map(i16::from_be_bytes).map(i64::from),
            4 => bytes.try_into().ok().map(i32::from_be_bytes).map(i64::from),
            _ => bytes.try_into().ok().map(i64::from_be_bytes),
        };
        let endless = |value: i64| Cell::Literal(if value < 0 { b"-infinity" } else { b"infinity" });
        Some(match self {
            Self::Boolean => Cell::Literal(if bytes == [0] { b"f" } else { b"t" }),
            Self::Bytes => Cell::Bytes(bytes),
            Self::Integer => Cell::Integer(integer()?.into()),
            Self::Text => Cell::Literal(bytes),
            Self::Jsonb => Cell::Literal(bytes.strip_prefix(&[1])?),
            Self::Float if bytes.len() == 4 => Cell::Float(f32::from_be_bytes(bytes.try_into().ok()?).into()),
            Self::Float => Cell::Float(f64::from_be_bytes(bytes.try_into().ok()?)),
            Self::Date => match integer()? as i32 {
                days @ (i32::MIN | i32::MAX) => endless(days.into()),
                days => Cell::Date(days.saturating_add(EPOCH_DAYS)),
            },
            Self::Timestamp | Self::Instant => match integer()? {
                micros @ (i64::MIN | i64::MAX) => endless(micros),
                micros => {
                    let micros = micros.saturating_add(i64::from(EPOCH_DAYS) * MICROS_PER_DAY);
                    if matches!(self, Self::Instant) { Cell::Instant(micros) } else { Cell::Timestamp(micros) }
                }
            },
            Self::Numeric(scale) => numeric(bytes, scale)?,
        })
    }
}

/// Its count of digits, the weight of the first, its sign and its scale, and then the digits, in base 10,000.
fn numeric(bytes: &[u8], scale: u8) -> Option<Cell<'static>> {
    let ([_, weight, sign, _], digits) = bytes.as_chunks::<2>().0.split_first_chunk()?;
    let sign = match u16::from_be_bytes(*sign) {
        0 => 1,
        0x4000 => -1,
        _ => return Some(Cell::Literal(b"NaN")),
    };
    let (mut unscaled, mut power) = (0_i128, 4 * i32::from(i16::from_be_bytes(*weight)) + i32::from(scale));
    for digit in digits.iter().map(|digit| u16::from_be_bytes(*digit)) {
        // The last digit may reach below the column's scale, where it has only zeros.
        let part = match u32::try_from(power) {
            Ok(power) => i128::from(digit).checked_mul(10_i128.checked_pow(power)?)?,
            Err(_) => (digit / 10_u16.checked_pow(power.unsigned_abs())?).into(),
        };
        (unscaled, power) = (unscaled.checked_add(part)?, power - 4);
    }
    Some(Cell::Decimal(sign * unscaled, scale))
}
