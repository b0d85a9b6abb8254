//! How the driver's own values are spelled in the state's tables.

use serde::Serialize;
use serde::de::DeserializeOwned;
use twox_hash::XxHash3_128;

use crate::commit::journal::damaged;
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

/// Most readers of JSON cannot hold 128 bits in a number.
pub(super) mod hexadecimal {
    use serde::{Deserialize, Deserializer, Serializer};

    pub(in crate::state) fn serialize<S: Serializer>(value: &u128, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&format_args!("{value:032x}"))
    }

    pub(in crate::state) fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u128, D::Error> {
        u128::from_str_radix(<&str>::deserialize(deserializer)?, 16).map_err(serde::de::Error::custom)
    }
}
