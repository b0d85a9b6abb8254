//! What one run does to the state's tables.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use serde::{Deserialize, Serialize};

/// By the name of the table.
pub(crate) type StateChanges = BTreeMap<String, Changes>;

/// Edits to one table. They take effect with the run's commit, or never.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(into = "Spelled", try_from = "Spelled")]
pub(crate) struct Changes {
    /// Whether the committed entries go first.
    pub(super) clears: bool,
    /// `None` deletes.
    pub(super) edits: BTreeMap<Bytes, Option<Bytes>>,
}

impl Changes {
    pub(crate) fn put(&mut self, key: impl Into<Bytes>, value: impl Into<Bytes>) {
        self.edits.insert(key.into(), Some(value.into()));
    }

    pub(crate) fn delete(&mut self, key: impl Into<Bytes>) {
        self.edits.insert(key.into(), None);
    }

    /// Drops every committed entry. The edits of this run stay, whenever they were made.
    pub(crate) fn clear(&mut self) {
        self.clears = true;
    }

    pub(crate) fn is_empty(&self) -> bool {
        !self.clears && self.edits.is_empty()
    }

    /// Where both edit one key, `later` wins.
    pub(crate) fn merge(&mut self, later: Self) {
        self.clears |= later.clears;
        if self.edits.is_empty() {
            self.edits = later.edits;
        } else {
            self.edits.extend(later.edits);
        }
    }
}

impl FromIterator<(Bytes, Option<Bytes>)> for Changes {
    fn from_iter<I: IntoIterator<Item = (Bytes, Option<Bytes>)>>(edits: I) -> Self {
        Self { clears: false, edits: edits.into_iter().collect() }
    }
}

pub(crate) fn merge_changes(changes: &mut StateChanges, later: StateChanges) {
    for (table, edits) in later {
        changes.entry(table).or_default().merge(edits);
    }
}

/// The form in which changes cross between processes.
#[derive(Serialize, Deserialize)]
struct Spelled {
    clears: bool,
    edits: Vec<(String, Option<String>)>,
}

impl From<Changes> for Spelled {
    fn from(changes: Changes) -> Self {
        let spell = |bytes: Bytes| BASE64_STANDARD.encode(bytes);
        let edits = changes.edits.into_iter().map(|(key, value)| (spell(key), value.map(spell))).collect();
        Self { clears: changes.clears, edits }
    }
}

impl TryFrom<Spelled> for Changes {
    type Error = base64::DecodeError;

    fn try_from(spelled: Spelled) -> Result<Self, Self::Error> {
        let read = |text: String| BASE64_STANDARD.decode(text).map(Bytes::from);
        let edits = spelled.edits.into_iter().map(|(key, value)| Ok((read(key)?, value.map(read).transpose()?)));
        Ok(Self { clears: spelled.clears, edits: edits.collect::<Result<_, Self::Error>>()? })
    }
}
