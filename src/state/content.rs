//! What a file holds, as the state knows it.

use std::collections::{BTreeMap, HashMap};
use std::fmt;

use futures::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_128;

use crate::Result;
use crate::error::catch_panic;
use crate::source::{Source, SourceInput};

/// How many files are opened at a time to identify them.
pub(super) const FILES_AT_ONCE: usize = 8;

/// By the source's node and the input's location.
pub(crate) type Fingerprints = BTreeMap<(usize, String), u128>;

/// What a file held when it was listed.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Content {
    pub(crate) size: u64,
    pub(super) stamp: String,
    #[serde(with = "hexadecimal")]
    pub(crate) fingerprint: u128,
    /// How many leading bytes were not read, because they repeat another file.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub(crate) repeated: u64,
    /// If it could not be read, and so gave no row: a digest of the source's settings at that time.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) unreadable: Option<String>,
}

fn is_zero(number: &u64) -> bool {
    *number == 0
}

impl Content {
    pub(crate) fn of(input: &SourceInput, fingerprint: u128) -> Self {
        Self { size: input.size(), stamp: input.stamp().to_owned(), fingerprint, repeated: 0, unreadable: None }
    }

    pub(crate) fn repeating(self, repeated: u64) -> Self {
        Self { repeated, ..self }
    }

    /// A content that no listing shows.
    pub(super) fn unplaced(ContentId { size, fingerprint }: ContentId) -> Self {
        Self { size, stamp: String::new(), fingerprint, repeated: 0, unreadable: None }
    }

    /// Whether the listing alone shows that the file still holds this.
    pub(crate) fn is_untouched(&self, input: &SourceInput) -> bool {
        self.size == input.size() && self.stamp == input.stamp()
    }

    pub(crate) fn id(&self) -> ContentId {
        ContentId { size: self.size, fingerprint: self.fingerprint }
    }
}

/// Some stored bytes, wherever they are.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct ContentId {
    pub(crate) size: u64,
    #[serde(with = "hexadecimal")]
    pub(crate) fingerprint: u128,
}

impl fmt::Display for ContentId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{:032x}", self.size, self.fingerprint)
    }
}

/// Folders such as `tier=gold` give a file's rows a column. The rest of its location may change without changing them.
pub(crate) fn hash_of_folder_values(location: &str) -> u128 {
    let folders: Vec<&str> = location.rsplit('/').skip(1).filter(|folder| folder.contains('=')).collect();
    XxHash3_128::oneshot(folders.join("/").as_bytes())
}

/// Identifies a set of files by their fingerprints, in any order.
#[derive(Default)]
pub(crate) struct InputSet(u128);

impl InputSet {
    pub(crate) fn add(&mut self, fingerprint: u128) {
        self.0 = self.0.wrapping_add(XxHash3_128::oneshot(&fingerprint.to_le_bytes()));
    }

    pub(crate) fn add_file(&mut self, location: &str, fingerprint: u128) {
        self.add(fingerprint ^ hash_of_folder_values(location));
    }

    pub(crate) fn spell(&self) -> String {
        format!("{:032x}", self.0)
    }
}

/// Fingerprints that no commit has recorded, so that a touched file is not read again at every look.
#[derive(Default)]
pub(crate) struct FingerprintCache(HashMap<String, Content>);

impl FingerprintCache {
    pub(crate) async fn of(&mut self, source: &dyn Source, inputs: &[&SourceInput]) -> Result<Vec<u128>> {
        let known = |input: &SourceInput| self.0.get(input.location()).filter(|content| content.is_untouched(input));
        let prints = stream::iter(0..inputs.len()).map(|index| {
            let (input, known) = (inputs[index], known(inputs[index]).map(|content| content.fingerprint));
            async move {
                match known {
                    Some(known) => Ok(known),
                    None => catch_panic(source.fingerprint(input, input.size())).await,
                }
            }
        });
        let prints: Vec<u128> = prints.buffered(FILES_AT_ONCE).try_collect().await?;
        let contents = inputs.iter().zip(&prints);
        self.0.extend(contents.map(|(input, print)| (input.location().to_owned(), Content::of(input, *print))));
        Ok(prints)
    }
}

/// Most readers of JSON cannot hold 128 bits in a number.
mod hexadecimal {
    use serde::{Deserialize, Deserializer, Serializer};

    pub(super) fn serialize<S: Serializer>(value: &u128, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&format_args!("{value:032x}"))
    }

    pub(super) fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u128, D::Error> {
        u128::from_str_radix(<&str>::deserialize(deserializer)?, 16).map_err(serde::de::Error::custom)
    }
}
