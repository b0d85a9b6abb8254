//! The values that a sink hands to the commit and gets back, perhaps in another process.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};

use super::origin_log::OriginLog;
use super::{Deleted, SinkId};
use crate::{Error, ErrorKind, Result};

/// A value whose shape only its sink or source knows.
///
/// It is shared text, since a plan may list 100,000 files, and a tree of them takes several times the memory. Passing
/// through a tree gives equal values the same text.
#[derive(Debug, Clone, Serialize)]
#[serde(transparent)]
pub(crate) struct Payload(Arc<RawValue>);

impl Payload {
    pub(crate) fn new(value: &impl Serialize) -> Result<Self> {
        let payload = serde_json::to_value(value).and_then(|tree| Self::of_tree(&tree));
        payload.map_err(|cause| Error::invalid("cannot serialize a value").because(cause))
    }

    fn of_tree(tree: &Value) -> serde_json::Result<Self> {
        to_raw_value(tree).map(|text| Self(text.into()))
    }

    pub(crate) fn decode<T: DeserializeOwned>(&self, what: &str) -> Result<T> {
        serde_json::from_str(self.0.get())
            .map_err(|cause| Error::new(ErrorKind::Damaged, format!("cannot read {what}")).because(cause))
    }
}

impl Default for Payload {
    fn default() -> Self {
        Self(RawValue::NULL.to_owned().into())
    }
}

impl PartialEq for Payload {
    fn eq(&self, other: &Self) -> bool {
        self.0.get() == other.0.get()
    }
}

impl<'de> Deserialize<'de> for Payload {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::of_tree(&Value::deserialize(deserializer)?).map_err(serde::de::Error::custom)
    }
}

/// What one attempt staged for one output. It is small, and holds no rows and no secrets.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Receipt {
    pub(crate) sink: SinkId,
    pub(crate) output: String,
    pub(crate) task: String,
    pub(crate) attempt: String,
    pub(crate) rows: u64,
    #[serde(default)]
    pub(crate) marked_cells: u64,
    #[serde(skip)]
    pub(super) origins: Arc<OriginLog>,
    value: Payload,
}

impl Receipt {
    /// Wraps the sink's own value. The commit fills in the rest.
    pub fn new(value: &impl Serialize) -> Result<Self> {
        let (output, task, attempt) = Default::default();
        Ok(Self {
            sink: SinkId::default(),
            output,
            task,
            attempt,
            rows: 0,
            marked_cells: 0,
            origins: Arc::default(),
            value: Payload::new(value)?,
        })
    }

    /// Says how many cells the writer marked as text, so that a spreadsheet does not run them. The run's report adds
    /// up those of the accepted attempts.
    #[must_use]
    pub fn with_marked_cells(self, marked_cells: u64) -> Self {
        Self { marked_cells, ..self }
    }

    /// The sink's own value.
    pub fn decode<T: DeserializeOwned>(&self) -> Result<T> {
        self.value.decode("a receipt")
    }

    /// The name of the output, which tells the members of a commit group apart.
    pub fn output(&self) -> &str {
        &self.output
    }

    /// The id of the attempt that staged the rows.
    pub fn attempt_id(&self) -> &str {
        &self.attempt
    }

    /// How many rows the attempt wrote.
    pub fn rows(&self) -> u64 {
        self.rows
    }
}

/// All that a fresh process needs to publish one commit group. The journal stores it, so it holds no secrets.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Plan {
    pub(crate) sink: SinkId,
    /// The group's first member.
    pub(crate) output: String,
    value: Payload,
    /// By output. The commit records it beside the plans, which are not read again once they are published.
    #[serde(skip)]
    pub(crate) deleted: BTreeMap<String, Deleted>,
    #[serde(skip)]
    pub(crate) unchanged: BTreeMap<String, u64>,
}

impl Plan {
    /// Wraps the sink's own value. The commit fills in the rest.
    pub fn new(value: &impl Serialize) -> Result<Self> {
        Ok(Self {
            sink: SinkId::default(),
            output: String::new(),
            value: Payload::new(value)?,
            deleted: BTreeMap::new(),
            unchanged: BTreeMap::new(),
        })
    }

    /// Says what publishing deletes from the group's member of this name. A sink that deletes rows must say so: the
    /// run's report shows it, and the job refuses to empty an output for a source that has no rows.
    #[must_use]
    pub fn deleting(mut self, output: &str, deleted: Deleted) -> Self {
        self.deleted.insert(output.to_owned(), deleted);
        self
    }

    /// Says how many of a mirror's staged rows its destination has already. They do not count as written.
    #[must_use]
    pub fn leaving_unchanged(mut self, output: &str, rows: u64) -> Self {
        self.unchanged.insert(output.to_owned(), rows);
        self
    }

    /// What `prepare_job` said that publishing deletes from this output.
    pub fn deleted(&self, output: &str) -> Deleted {
        self.deleted.get(output).copied().unwrap_or_default()
    }

    /// The sink's own value.
    pub fn decode<T: DeserializeOwned>(&self) -> Result<T> {
        self.value.decode("the plan")
    }

    /// The sink that made the plan. Its version is never above that of the sink that is asked to publish it.
    pub fn sink(&self) -> &SinkId {
        &self.sink
    }
}
