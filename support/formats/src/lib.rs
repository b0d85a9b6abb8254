//! The formats that fanfold's connectors share. It has no stable API.
#![expect(missing_docs, reason = "only fanfold's own crates use it, so comments are for what names cannot say")]

#[cfg(feature = "encode")]
pub mod encode;
pub mod exact;
pub mod json;
pub mod limits;
pub mod names;
pub mod values;
