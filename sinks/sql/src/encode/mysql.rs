//! The literals of a MySQL INSERT, for a session with `NO_BACKSLASH_ESCAPES` whose time zone is UTC.

use std::io::Write;

use super::fit::Mismatch;
use super::value::Value;

/// Appends a fitted value and a comma.
#[inline]
pub(super) fn put(value: Value<'_>, out: &mut Vec<u8>) -> Result<(), Mismatch> {
    const HEX: &[u8; 16] = b"0123456789abcdef";
    // Writing to a vector cannot fail.
    let _ = match value {
        _ if !value.has_usual_year() => return Err(Mismatch::OutOfRange),
        Value::Null => out.write_all(b"NULL"),
        Value::Boolean(value) => out.write_all(if value { b"1" } else { b"0" }),
        Value::Integer(value) => out.write_all(itoa::Buffer::new().format(value).as_bytes()),
        Value::Decimal(..) | Value::Number(_) => write!(out, "{value}"),
        // With an exponent it is read as a double, which a real survives exactly.
        Value::Real(value) => write!(out, "{:e}", f64::from(value)),
        Value::Double(value) => write!(out, "{value:e}"),
        Value::Text(text) => {
            for piece in text.split('\'') {
                out.push(b'\'');
                out.extend_from_slice(piece.as_bytes());
                out.push(b'\'');
            }
            Ok(())
        }
        Value::Bytes(bytes) => {
            out.extend_from_slice(b"X'");
            out.extend(bytes.iter().flat_map(|byte| [HEX[usize::from(byte >> 4)], HEX[usize::from(byte & 15)]]));
            out.write_all(b"'")
        }
        Value::Timestamp { seconds, nanos, .. } => {
            write!(out, "'{}'", Value::Timestamp { seconds, nanos, is_instant: false })
        }
        Value::Date(_) | Value::Time(_) | Value::Uuid(_) => write!(out, "'{value}'"),
        Value::Digits(_) | Value::Interval { .. } | Value::List { .. } => return Err(Mismatch::Invalid),
    };
    out.push(b',');
    Ok(())
}
