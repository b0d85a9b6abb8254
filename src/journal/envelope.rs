//! The versioned, checksummed wrapping of every record and state file.

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use twox_hash::XxHash3_128;

use crate::error::damaged;
use crate::{Error, ErrorKind, Place, Result};

const VERSION: u64 = 2;
/// Version 2 only added fields and tables, whose absence has a meaning.
const FIRST_VERSION: u64 = 1;

/// The checksum also covers the journal's id and the file's name, so a record that was copied or renamed fails it.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Envelope<'a> {
    version: u64,
    checksum: String,
    #[serde(borrow)]
    record: &'a RawValue,
}

/// All that a later format is bound to keep.
#[derive(Deserialize)]
struct Versioned {
    version: u64,
}

pub(super) fn seal(journal_id: &str, name: &str, record: &impl Serialize) -> Result<Vec<u8>> {
    let failed = |cause| Error::invalid(format!("cannot serialize {name}")).because(cause);
    let record = serde_json::value::to_raw_value(record).map_err(failed)?;
    let envelope = Envelope { version: VERSION, checksum: checksum(journal_id, name, &record), record: &record };
    let mut bytes = serde_json::to_vec(&envelope).map_err(failed)?;
    bytes.push(b'\n');
    Ok(bytes)
}

/// `location` is for the error.
pub(super) fn unseal<T: DeserializeOwned>(journal_id: &str, name: &str, bytes: &[u8], location: &str) -> Result<T> {
    let damaged = |how: &str| damaged(format!("{location} {how}"));
    let unreadable =
        |cause: serde_json::Error| damaged(if cause.is_eof() { "is cut short" } else { "has been altered" });
    let envelope = serde_json::from_slice::<Envelope>(bytes);
    let version = match &envelope {
        Ok(envelope) => envelope.version,
        Err(_) => serde_json::from_slice::<Versioned>(bytes).map_err(unreadable)?.version,
    };
    if version > VERSION {
        return Err(too_new(format!(
            "{location} has format version {version}, and this fanfold reads up to {VERSION}"
        )));
    }
    let envelope = envelope.map_err(unreadable)?;
    if version < FIRST_VERSION || envelope.checksum != checksum(journal_id, name, envelope.record) {
        return Err(damaged("has been altered: its checksum does not match"));
    }
    serde_json::from_str(envelope.record.get())
        .map_err(|cause| too_new(format!("{location} cannot be read")).because(cause))
}

/// Puts a sealed line with the content's checksum before content that is not JSON.
pub(super) fn seal_bytes(journal_id: &str, name: &str, content: &[u8]) -> Result<Vec<u8>> {
    let mut bytes = seal(journal_id, name, &content_checksum(content))?;
    bytes.extend_from_slice(content);
    Ok(bytes)
}

pub(super) fn unseal_bytes(journal_id: &str, name: &str, mut bytes: Bytes, location: &str) -> Result<Bytes> {
    let line = bytes.split_to(bytes.iter().position(|&byte| byte == b'\n').map_or(bytes.len(), |end| end + 1));
    if unseal::<String>(journal_id, name, &line, location)? != content_checksum(&bytes) {
        return Err(damaged(format!("{location} has been altered or cut short: its checksum does not match")));
    }
    Ok(bytes)
}

fn content_checksum(content: &[u8]) -> String {
    format!("{:032x}", XxHash3_128::oneshot(content))
}

fn checksum(journal_id: &str, name: &str, record: &RawValue) -> String {
    format!("{:032x}", XxHash3_128::oneshot(format!("{journal_id}\n{name}\n{}", record.get()).as_bytes()))
}

pub(super) fn too_new(message: String) -> Error {
    Error::new(ErrorKind::Damaged, format!("written by a newer version of fanfold: {message}"))
        .with_help("no data was touched; upgrade fanfold")
        .at(Place::Journal)
}
