//! How runs are shown: as they go, when they end, and as JSON.

mod epochs;
pub(crate) mod json;
pub(crate) mod progress;
pub(crate) mod summary;
pub(crate) mod waits;
pub(crate) mod words;
