//! Typed values, and how they are stored.

use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::layout::{from_sortable, malformed, micros, sortable};
use crate::json::to_exact_json;
use crate::{Error, Result};

const NEVER: i64 = i64::MAX;

/// Names a value that each key may have. It is stored as JSON, with its version.
///
/// ```
/// use std::time::Duration;
/// use fanfold::keyed::Value;
///
/// const VISITS: Value<u64> = Value::new("visits").time_to_live(Duration::from_secs(3600));
/// ```
#[derive(Debug)]
#[must_use]
pub struct Value<T> {
    pub(super) name: &'static str,
    version: u32,
    time_to_live: Option<Duration>,
    upgrade: Option<fn(&OldValue<'_>) -> Result<T>>,
}

/// A value that was stored under an earlier version.
#[derive(Debug)]
pub struct OldValue<'a> {
    name: &'a str,
    stored: &'a Stored<'a>,
}

/// The version in four bytes, the expiry in eight, then the JSON.
#[derive(Debug)]
pub(super) struct Stored<'a> {
    version: u32,
    pub(super) expiry: Option<i64>,
    json: &'a [u8],
}

impl<T> Value<T> {
    /// Version 1 of a value that lives until it is removed.
    pub const fn new(name: &'static str) -> Self {
        Self { name, version: 1, time_to_live: None, upgrade: None }
    }

    /// Sets the version. Reading another fails the run, unless it is an earlier one and there is an
    /// [upgrade](Self::upgrade).
    pub const fn version(self, version: u32) -> Self {
        Self { version, ..self }
    }

    /// Converts values of earlier versions as they are read.
    pub const fn upgrade(self, upgrade: fn(&OldValue<'_>) -> Result<T>) -> Self {
        Self { upgrade: Some(upgrade), ..self }
    }

    /// Removes the value once this much processing time has passed since it was last set.
    pub const fn time_to_live(self, time: Duration) -> Self {
        Self { time_to_live: Some(time), ..self }
    }

    pub(super) fn expiry(&self, now: i64) -> Option<i64> {
        self.time_to_live.map(|time| now.saturating_add(micros(time))).filter(|expiry| *expiry != NEVER)
    }
}

impl<T: DeserializeOwned> Value<T> {
    pub(super) fn decode(&self, stored: &Stored<'_>) -> Result<T> {
        let old = OldValue { name: self.name, stored };
        let (name, found, wanted) = (self.name, stored.version, self.version);
        match self.upgrade {
            _ if found == wanted => old.read(),
            Some(upgrade) if found < wanted => upgrade(&old),
            _ => Err(Error::refused(format!("the value `{name}` is stored in version {found}, not {wanted}"))
                .with_help(if found < wanted {
                    "convert it with `Value::upgrade`, or reset the state"
                } else {
                    "run the program that wrote it, or reset the state"
                })),
        }
    }

    pub(super) fn encode(&self, value: &T, expiry: Option<i64>) -> Result<Box<[u8]>>
    where
        T: Serialize,
    {
        let unfit = |cause| {
            Error::data(format!("the value `{}` cannot be stored as JSON", self.name))
                .because(cause)
                .with_help("keep floats finite, and key maps by text or numbers")
        };
        let json = to_exact_json(value).map_err(unfit)?;
        Ok([&self.version.to_be_bytes()[..], &sortable(expiry.unwrap_or(NEVER)), json.as_bytes()].concat().into())
    }
}

impl OldValue<'_> {
    /// The version under which it was stored.
    pub fn version(&self) -> u32 {
        self.stored.version
    }

    /// Reads it as the type that it had then.
    pub fn read<T: DeserializeOwned>(&self) -> Result<T> {
        serde_json::from_slice(self.stored.json).map_err(|cause| {
            let (name, version, type_name) = (self.name, self.version(), std::any::type_name::<T>());
            Error::refused(format!("version {version} of the value `{name}` is not a `{type_name}`"))
                .because(cause)
                .with_help("give a value whose type has changed a new `version` and an `upgrade`")
        })
    }
}

impl<'a> Stored<'a> {
    pub(super) fn parse(bytes: &'a [u8]) -> Result<Self> {
        let (version, rest) = bytes.split_first_chunk().ok_or_else(malformed)?;
        let (expiry, json) = rest.split_first_chunk().ok_or_else(malformed)?;
        let expiry = Some(from_sortable(*expiry)).filter(|expiry| *expiry != NEVER);
        Ok(Self { version: u32::from_be_bytes(*version), expiry, json })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::keyed::layout::{EXPIRY, PROCESSING_TIMER, VALUE, timed};

    #[test]
    fn values_and_their_names_keep_the_bytes_of_version_1() {
        let (value, stored) = (Value::<Vec<u8>>::new("v").version(3), b"\0\0\0\x03\x80\0\0\0\0\0\x01\x02[7]");
        assert_eq!(&*value.encode(&vec![7], Some(258)).unwrap(), stored);
        let parsed = Stored::parse(stored).unwrap();
        assert_eq!((value.decode(&parsed).unwrap(), parsed.expiry), (vec![7], Some(258)));
        assert_eq!(Stored::parse(b"\0\0\0\x01\xff\xff\xff\xff\xff\xff\xff\xff0").unwrap().expiry, None);
        assert_eq!(timed(EXPIRY, -1, b"key"), b"x\x7f\xff\xff\xff\xff\xff\xff\xffkey");
        assert_eq!([VALUE, PROCESSING_TIMER], *b"vp");
    }
}
