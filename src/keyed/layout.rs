//! How a keyed vertex's state lies in its table. The first byte of an entry's name says what it is.

use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use crate::state::Table;
use crate::{Error, Result};

pub(super) const TABLE_PREFIX: &str = "keyed/";

/// The [`Header`].
pub(super) const HEADER: u8 = b'a';
/// Then a task's index. The value is the time through which that task of a plain run fired its timers. With no
/// index, it is that of the runs before.
pub(super) const FIRED_THROUGH: u8 = b'b';
/// Then the time and the key. All that belongs to keys comes from here on.
pub(super) const EVENT_TIMER: u8 = b'e';
/// Then the time and the key.
pub(super) const PROCESSING_TIMER: u8 = b'p';
/// Then the key and the entry's name.
pub(super) const ENTRY: u8 = b'r';
/// Then the key and the value's name.
pub(super) const VALUE: u8 = b'v';
/// Then the time, the key and the value's name.
pub(super) const EXPIRY: u8 = b'x';

/// Where the key starts in the name of a timer or an expiry.
pub(super) const AFTER_TIME: usize = 9;

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Header {
    pub(super) key: String,
    pub(super) time: Option<String>,
    pub(super) definition: String,
    pub(super) watermark: Option<i64>,
    /// Whether a plain run left the state, and so nothing in it waits for more input.
    pub(super) plain: bool,
}

impl Header {
    pub(super) fn of(table: &Table) -> Result<Option<Self>> {
        table.get(&[HEADER]).map(|json| serde_json::from_slice(json).map_err(|_| malformed())).transpose()
    }
}

pub(super) fn table_name(vertex: &str) -> String {
    format!("{TABLE_PREFIX}{vertex}")
}

pub(super) fn committed_watermark(table: &Table) -> Result<Option<i64>> {
    let mut watermark = Header::of(table)?.and_then(|header| header.watermark);
    for (_, time) in table.with_prefix(&[FIRED_THROUGH]) {
        watermark = watermark.max(Some(read_time(time)?.saturating_add(1)));
    }
    Ok(watermark)
}

pub(super) fn timed(kind: u8, time: i64, rest: &[u8]) -> Vec<u8> {
    [&[kind][..], &sortable(time), rest].concat()
}

/// The time at the start of some bytes.
pub(super) fn read_time(bytes: &[u8]) -> Result<i64> {
    bytes.first_chunk().copied().map(from_sortable).ok_or_else(malformed)
}

/// Bytes that sort as the number does.
pub(super) fn sortable(number: i64) -> [u8; 8] {
    (number ^ i64::MIN).to_be_bytes()
}

pub(super) fn from_sortable(bytes: [u8; 8]) -> i64 {
    i64::from_be_bytes(bytes) ^ i64::MIN
}

pub(super) fn micros(duration: Duration) -> i64 {
    duration.as_micros().try_into().unwrap_or(i64::MAX)
}

pub(super) fn since_1970(time: SystemTime) -> i64 {
    time.duration_since(SystemTime::UNIX_EPOCH).map_or_else(|before| -micros(before.duration()), micros)
}

pub(super) fn malformed() -> Error {
    Error::refused("an entry of its keyed state is malformed")
        .with_help("use the version of fanfold that wrote it, or start over with `--reset-state`")
}
