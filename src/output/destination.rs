//! Where an output's rows go, as the journal records it.

use std::path::Path;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::Payload;
use crate::Result;

/// A sink's name, and the version of what it stores.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SinkId {
    name: String,
    version: u32,
}

impl SinkId {
    /// The name never changes. The version goes up when older code could not read the new receipts or plans.
    pub fn new(name: impl Into<String>, version: u32) -> Self {
        Self { name: name.into(), version }
    }

    /// The sink's name, such as `file`.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The version of its receipts, plans and details.
    pub fn version(&self) -> u32 {
        self.version
    }
}

/// How a run's rows combine with those already at the destination.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Mode {
    /// They are added.
    #[default]
    Append,
    /// They take the place of all others.
    Replace,
    /// They take the place of the partitions in which they fall.
    ReplacePartitions,
    /// They take the place of the rows with the same key, and the rest are added.
    Upsert,
    /// The destination is made equal to the rows, by writing those that differ and deleting the keys that they lack. From
    /// a log of changes, a run may be [partial](super::SourceTable::is_partial).
    Mirror,
}

impl Mode {
    /// Whether a run deletes rows that it brings no new version of.
    pub(crate) fn deletes(self) -> bool {
        matches!(self, Self::Replace | Self::ReplacePartitions | Self::Mirror)
    }

    /// Whether all the input gives the right rows, whatever the destination held.
    pub(crate) fn rebuilds(self) -> bool {
        matches!(self, Self::Replace | Self::Mirror)
    }
}

/// Where an output's rows go. The journal stores it, so it holds no secrets.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Destination {
    location: String,
    identity: String,
    group: Option<String>,
    holds_locks: bool,
    #[serde(skip)]
    preloads: bool,
    #[serde(skip)]
    file: Option<String>,
    #[serde(skip)]
    pub(crate) typical_file: Option<String>,
    #[serde(skip)]
    pub(crate) parents: Vec<String>,
    #[serde(skip)]
    pub(crate) is_empty: bool,
    #[serde(skip)]
    pub(crate) is_altered: bool,
    details: Payload,
}

impl Destination {
    /// A destination at a place that a user would recognize, such as an absolute path.
    pub fn new(location: impl Into<String>) -> Self {
        let location = location.into();
        Self {
            identity: location.clone(),
            location,
            group: None,
            holds_locks: false,
            preloads: false,
            file: None,
            typical_file: None,
            parents: Vec::new(),
            is_empty: false,
            is_altered: false,
            details: Payload::default(),
        }
    }

    /// Sets what tells this destination from every other, where one place can have several locations, as a server
    /// with two host names does. An output whose identity changes counts as moved.
    #[must_use]
    pub fn identified_by(mut self, identity: impl Into<String>) -> Self {
        self.identity = identity.into();
        self
    }

    /// Commits this output together with the same sink's other outputs that name this group.
    #[must_use]
    pub fn in_group(mut self, group: impl Into<String>) -> Self {
        self.group = Some(group.into());
        self
    }

    /// Says that preparing takes locks and keeps them until publishing. Such groups are prepared last, one at a time
    /// and in the same order in every job, so that jobs cannot deadlock.
    #[must_use]
    pub fn holding_locks(mut self) -> Self {
        self.holds_locks = true;
        self
    }

    /// Asks for [`preload`](super::OutputCommitter::preload), because preparing takes longer than the tasks do. It is
    /// granted to one output of a job: the one that would take its locks first, if it is alone in its group.
    #[must_use]
    pub fn preloading(mut self) -> Self {
        self.preloads = true;
        self
    }

    /// Names the file that holds the destination, such as a SQLite database, so that no other output replaces it.
    #[must_use]
    pub fn stored_in(mut self, file: &Path) -> Self {
        self.file = Some(file.display().to_string());
        self
    }

    /// Gives the absolute path or URL of a file like those that it will publish, or of its table, so that a job whose source would
    /// read them is refused before there are any.
    #[must_use]
    pub fn publishing_files_like(mut self, file: impl Into<String>) -> Self {
        self.typical_file = Some(file.into());
        self
    }

    /// Gives the identities of the destinations that its rows point at, as by foreign keys. Where the job writes to one, the
    /// [judge](super::OutputFormat::judge) waits for those rows.
    #[must_use]
    pub fn pointing_at(mut self, parents: Vec<String>) -> Self {
        self.parents = parents;
        self
    }

    /// For a mirror: says whether it has no rows, as after a TRUNCATE. Its table's next change then brings all of them.
    #[must_use]
    pub fn found_empty(self, is_empty: bool) -> Self {
        Self { is_empty, ..self }
    }

    /// For a mirror: says whether others have changed it, so that it needs all its table's rows.
    #[must_use]
    pub fn found_altered(self, is_altered: bool) -> Self {
        Self { is_altered, ..self }
    }

    /// Attaches what the sink's writers and committers need to know, in any process.
    pub fn with_details(mut self, details: &impl Serialize) -> Result<Self> {
        self.details = Payload::new(details)?;
        Ok(self)
    }

    /// The place, as shown to users.
    pub fn location(&self) -> &str {
        &self.location
    }

    /// What tells this destination from every other; by default its location.
    pub fn identity(&self) -> &str {
        &self.identity
    }

    /// The value given to [`Destination::with_details`].
    pub fn details<T: DeserializeOwned>(&self) -> Result<T> {
        self.details.decode("the recorded destination")
    }

    pub(crate) fn file(&self) -> Option<&str> {
        self.file.as_deref()
    }

    pub(crate) fn group(&self) -> Option<&str> {
        self.group.as_deref()
    }

    pub(crate) fn holds_locks(&self) -> bool {
        self.holds_locks
    }
}

/// One output of a run, as the journal records it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct GroupMember {
    pub(crate) name: String,
    pub(crate) sink: SinkId,
    pub(crate) mode: Mode,
    pub(crate) destination: Destination,
    /// Its place among the run's outputs, which names its staging: an output's own name is any text.
    pub(crate) number: usize,
}

impl GroupMember {
    /// The output's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Where its rows go.
    pub fn destination(&self) -> &Destination {
        &self.destination
    }

    /// How its rows combine with those already there.
    pub fn mode(&self) -> Mode {
        self.mode
    }

    /// What the record of committed keys and files calls this destination.
    pub(crate) fn ledger_name(&self) -> String {
        format!("{}:{}", self.sink.name(), self.destination.identity())
    }

    /// Groups are prepared in this order: those that hold no locks, then the others by name.
    pub(crate) fn lock_order(&self) -> Option<(&str, &str)> {
        let Destination { group, identity, holds_locks, .. } = &self.destination;
        holds_locks.then(|| (self.sink.name(), group.as_deref().unwrap_or(identity)))
    }

    /// The output that may preload without taking its locks out of order.
    pub(crate) fn preloading<'a>(members: impl Iterator<Item = &'a Self> + Clone) -> Option<&'a Self> {
        let first =
            members.clone().filter(|member| member.destination.holds_locks).min_by_key(|member| member.lock_order())?;
        let is_alone = members.filter(|other| first.shares_group_with(other)).count() == 1;
        (first.destination.preloads && is_alone).then_some(first)
    }

    pub(crate) fn shares_group_with(&self, other: &Self) -> bool {
        let group = self.destination.group();
        self.name == other.name
            || (group.is_some() && group == other.destination.group() && self.sink.name() == other.sink.name())
    }
}

/// What an output does with a column that its destination lacks, or that has outgrown its type there.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum NewColumns {
    /// The run is refused.
    #[default]
    Fail,
    /// The column is added, or its type widened without loss, in the run's commit.
    Add,
}
