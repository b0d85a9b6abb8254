//! Values for SQLite's bound parameters: a tag, then 8 bytes of number, or 4 of length and that many more.

use std::io::Write;

use bytes::Buf;
use sqlx::Arguments;
use sqlx::sqlite::SqliteArguments;

use super::fit::Mismatch;
use super::value::Value;

const NULL: u8 = 0;
const INTEGER: u8 = 1;
const REAL: u8 = 2;
const TEXT: u8 = 3;
const BLOB: u8 = 4;
const MAX_VALUE_BYTES: usize = 1_000_000_000;

/// Appends a fitted value.
#[inline]
pub(super) fn put(value: Value<'_>, out: &mut Vec<u8>) -> Result<(), Mismatch> {
    let (tag, bytes) = match value {
        _ if !value.has_usual_year() => return Err(Mismatch::OutOfRange),
        Value::Null => {
            out.push(NULL);
            return Ok(());
        }
        Value::Boolean(value) => (INTEGER, i64::from(value).to_le_bytes()),
        Value::Integer(value) => (INTEGER, value.to_le_bytes()),
        // SQLite would store NaN as null.
        Value::Real(value) if !value.is_nan() => (REAL, f64::from(value).to_le_bytes()),
        Value::Double(value) if !value.is_nan() => (REAL, value.to_le_bytes()),
        Value::Text(text) => return put_sized(TEXT, out, |out| out.extend_from_slice(text.as_bytes())),
        Value::Bytes(bytes) => return put_sized(BLOB, out, |out| out.extend_from_slice(bytes)),
        Value::Number(_) | Value::Date(_) | Value::Time(_) | Value::Timestamp { .. } => {
            return put_sized(TEXT, out, |out| drop(write!(out, "{value}")));
        }
        _ => return Err(Mismatch::Invalid),
    };
    out.push(tag);
    out.extend_from_slice(&bytes);
    Ok(())
}

fn put_sized(tag: u8, out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) -> Result<(), Mismatch> {
    out.extend_from_slice(&[tag, 0, 0, 0, 0]);
    let start = out.len();
    write(out);
    let length = out.len() - start;
    out[start - 4..start].copy_from_slice(&(length as u32).to_le_bytes());
    if length <= MAX_VALUE_BYTES { Ok(()) } else { Err(Mismatch::Cut) }
}

/// Moves the first value of `encoded` to the arguments. Gives `None` if it is malformed.
pub(crate) fn bind_next(encoded: &mut &[u8], arguments: &mut SqliteArguments) -> Option<()> {
    let added = match encoded.try_get_u8().ok()? {
        NULL => arguments.add(None::<i64>),
        INTEGER => arguments.add(encoded.try_get_i64_le().ok()?),
        REAL => arguments.add(encoded.try_get_f64_le().ok()?),
        tag => {
            let length = encoded.try_get_u32_le().ok()? as usize;
            let bytes = encoded.split_off(..length)?;
            match tag {
                TEXT => arguments.add(std::sync::Arc::<str>::from(str::from_utf8(bytes).ok()?)),
                BLOB => arguments.add(bytes),
                _ => return None,
            }
        }
    };
    added.ok()
}
