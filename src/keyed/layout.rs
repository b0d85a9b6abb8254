//! How a keyed vertex's state lies in its table. The first byte of an entry's name says what it is.

use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use crate::table::Table;
use crate::{Error, Result};

pub(crate) const TABLE_PREFIX: &str = "keyed/";

/// The [`Header`].
pub(crate) const HEADER: u8 = b'a';
/// Then a task's index. The value is the time through which that task of a full run fired its timers. With no
/// index, it is that of the runs before.
pub(crate) const FIRED_THROUGH: u8 = b'b';
/// Then the time and the key. All that belongs to keys comes from here on.
pub(crate) const EVENT_TIMER: u8 = b'e';
/// Then the time and the key.
pub(crate) const PROCESSING_TIMER: u8 = b'p';
/// Then the key and the entry's name.
pub(crate) const ENTRY: u8 = b'r';
/// Then the key and the value's name.
pub(crate) const VALUE: u8 = b'v';
/// Then the time, the key and the value's name.
pub(crate) const EXPIRY: u8 = b'x';

/// Where the key starts in the name of a timer or an expiry.
pub(crate) const AFTER_TIME: usize = 9;

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Header {
    pub(crate) key: String,
    pub(crate) time: Option<String>,
    pub(crate) definition: String,
    pub(crate) watermark: Option<i64>,
    /// Whether a full run left the state, and so nothing in it waits for more input.
    pub(crate) plain: bool,
}

impl Header {
    pub(crate) fn of(table: &Table) -> Result<Option<Self>> {
        table.get(&[HEADER]).map(|json| serde_json::from_slice(json).map_err(|_| malformed())).transpose()
    }
}

pub(crate) fn table_name(vertex: &str) -> String {
    format!("{TABLE_PREFIX}{vertex}")
}

pub(crate) fn committed_watermark(table: &Table) -> Result<Option<i64>> {
    let mut watermark = Header::of(table)?.and_then(|header| header.watermark);
    for (_, time) in table.with_prefix(&[FIRED_THROUGH]) {
        watermark = watermark.max(Some(read_time(time)?.saturating_add(1)));
    }
    Ok(watermark)
}

pub(crate) fn timed(kind: u8, time: i64, rest: &[u8]) -> Vec<u8> {
    [&[kind][..], &sortable(time), rest].concat()
}

/// The time at the start of some bytes.
pub(crate) fn read_time(bytes: &[u8]) -> Result<i64> {
    bytes.first_chunk().copied().map(from_sortable).ok_or_else(malformed)
}

/// Bytes that sort as the number does.
pub(crate) fn sortable(number: i64) -> [u8; 8] {
    (number ^ i64::MIN).to_be_bytes()
}

pub(crate) fn from_sortable(bytes: [u8; 8]) -> i64 {
    i64::from_be_bytes(bytes) ^ i64::MIN
}

pub(crate) fn micros(duration: Duration) -> i64 {
    duration.as_micros().try_into().unwrap_or(i64::MAX)
}

pub(crate) fn since_1970(time: SystemTime) -> i64 {
    time.duration_since(SystemTime::UNIX_EPOCH).map_or_else(|before| -micros(before.duration()), micros)
}

pub(crate) fn malformed() -> Error {
    Error::refused("an entry of its keyed state is malformed")
        .with_help("use the version of fanfold that wrote it, or start over with `--reset-state`")
}
