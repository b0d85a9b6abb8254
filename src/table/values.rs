//! How the driver's own values are spelled in the state's tables.

use serde::Serialize;
use serde::de::DeserializeOwned;
use twox_hash::XxHash3_128;

use crate::error::damaged;
use crate::{Error, Result};

pub(crate) fn encode(value: &impl Serialize) -> Result<Vec<u8>> {
    serde_json::to_vec(value).map_err(|cause| Error::invalid("cannot serialize a value of the state").because(cause))
}

pub(crate) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    serde_json::from_slice(bytes)
        .map_err(|cause| damaged("a value of the state is malformed".to_owned()).because(cause))
}

/// A short name for these bytes: the low 64 bits of their XXH3-128.
pub(crate) fn digest(bytes: &[u8]) -> String {
    format!("{:016x}", XxHash3_128::oneshot(bytes) as u64)
}
