//! The files that a run found, and how they differ from the last commit's.

use std::fmt;
use std::sync::{Arc, OnceLock};

use twox_hash::XxHash3_128;

use super::Key;
use crate::store::{ObjectInfo, Store};
use crate::{Error, Result};

/// One file of an input layer, as the run found it. Cloning is cheap.
#[derive(Clone)]
pub struct Input(Arc<Found>);

struct Found {
    key: Key,
    store: Store,
    size: u64,
    stamp: String,
    digest: OnceLock<u128>,
}

impl Input {
    pub(super) fn new(layer: &str, store: &Store, ObjectInfo { key, size, stamp, .. }: ObjectInfo) -> Self {
        Self(Arc::new(Found { key: Key::new(layer, key), store: store.clone(), size, stamp, digest: OnceLock::new() }))
    }

    /// Its layer, and its path within that.
    pub fn key(&self) -> &Key {
        &self.0.key
    }

    /// Its size in bytes.
    pub fn size(&self) -> u64 {
        self.0.size
    }

    /// Reads it whole. It is an error if the file has changed since the run found it.
    pub async fn read(&self) -> Result<Vec<u8>> {
        let Found { key, store, size, stamp, digest } = &*self.0;
        let content = store.get_range(key.name(), stamp, 0..*size).await?;
        digest.get_or_init(|| XxHash3_128::oneshot(&content));
        Ok(content.into())
    }

    /// As [`Input::read`], for UTF-8 text.
    pub async fn read_to_string(&self) -> Result<String> {
        let text = String::from_utf8(self.read().await?);
        text.map_err(|cause| Error::data(format!("the input {} is not UTF-8", self.key())).because(cause))
    }

    pub(super) fn stamp(&self) -> &str {
        &self.0.stamp
    }

    /// Known once it has been read.
    pub(super) fn digest(&self) -> Option<u128> {
        self.0.digest.get().copied()
    }
}

impl fmt::Debug for Input {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Input").field("key", self.key()).field("size", &self.size()).finish()
    }
}

/// Inputs, in the order of their keys.
#[derive(Debug, Clone, Default)]
pub struct Inputs(Vec<Input>);

impl Inputs {
    pub(super) fn new(mut inputs: Vec<Input>) -> Self {
        inputs.sort_by(|a, b| a.key().cmp(b.key()));
        Self(inputs)
    }

    /// The input with this key, if it is one of these.
    pub fn get(&self, key: &Key) -> Option<&Input> {
        self.0.binary_search_by(|input| input.key().cmp(key)).ok().map(|index| &self.0[index])
    }

    /// Each input.
    pub fn iter(&self) -> std::slice::Iter<'_, Input> {
        self.0.iter()
    }
}

impl<'a> IntoIterator for &'a Inputs {
    type Item = &'a Input;
    type IntoIter = std::slice::Iter<'a, Input>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}

/// How one input differs from the last commit. A file that was only touched does not.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Change {
    /// It is new.
    Added(Key),
    /// Its content is another.
    Changed(Key),
    /// It is gone.
    Removed(Key),
}

impl Change {
    /// The input's key.
    pub fn key(&self) -> &Key {
        let (Self::Added(key) | Self::Changed(key) | Self::Removed(key)) = self;
        key
    }
}
