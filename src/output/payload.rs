//! The values that a sink hands to the commit and gets back, perhaps in another process.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::SinkId;
use crate::{Error, ErrorKind, Result};

/// A value whose shape only its sink or source knows.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct Payload(serde_json::Value);

impl Payload {
    pub(crate) fn new(value: &impl Serialize) -> Result<Self> {
        serde_json::to_value(value).map(Self).map_err(|cause| Error::invalid("cannot serialize a value").because(cause))
    }

    pub(crate) fn decode<T: DeserializeOwned>(&self, what: &str) -> Result<T> {
        T::deserialize(&self.0)
            .map_err(|cause| Error::new(ErrorKind::Damaged, format!("cannot read {what}")).because(cause))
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
    value: Payload,
}

impl Receipt {
    /// Wraps the sink's own value. The commit fills in the rest.
    pub fn new(value: &impl Serialize) -> Result<Self> {
        let (output, task, attempt) = Default::default();
        Ok(Self { sink: SinkId::default(), output, task, attempt, rows: 0, value: Payload::new(value)? })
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
}

impl Plan {
    /// Wraps the sink's own value. The commit fills in the rest.
    pub fn new(value: &impl Serialize) -> Result<Self> {
        Ok(Self { sink: SinkId::default(), output: String::new(), value: Payload::new(value)? })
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
