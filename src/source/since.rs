//! Where the last commit left a source.

use serde::de::DeserializeOwned;

use crate::Result;
use crate::output::Payload;

/// What a source is told when a run reads only what is new.
#[derive(Debug, Clone, Default)]
pub struct Since {
    pub(crate) memory: Option<Payload>,
    pub(crate) limit: Option<u64>,
}

impl Since {
    /// The start, where nothing is committed yet.
    pub fn start() -> Self {
        Self::default()
    }

    /// The value that the last commit's discovery gave to [`with_memory`](super::Discovery::with_memory).
    pub fn memory<T: DeserializeOwned>(&self) -> Result<Option<T>> {
        self.memory.as_ref().map(|memory| memory.decode("the source's committed state")).transpose()
    }

    /// About how many bytes the run should read at most. A source that has new rows offers some, however large.
    pub fn limit(&self) -> Option<u64> {
        self.limit
    }

    /// Whether the run is an epoch, so that input that does not exist yet is waited for.
    pub fn is_following(&self) -> bool {
        self.limit.is_some()
    }
}
