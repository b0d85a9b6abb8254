//! What fanfold's Kafka source and output share, on librdkafka. It has no stable API.

#![expect(missing_docs, reason = "only fanfold's own crates use it, so comments are for what names cannot say")]

mod avro;
mod client;
mod cluster;
mod describe;
mod format;
mod reader;
mod registry;
mod scan;

pub use avro::Schemas;
pub use client::{ANSWER_LIMIT, Background, Context, blocking};
pub use cluster::{Cluster, brokers_key, check_topic_name, options_key};
pub use describe::Topic;
pub use format::{Format, MAGIC, format_key, registry_key};
pub use reader::{Isolation, Reader, Readers};
pub use registry::SchemaRegistry;
pub use scan::{Next, Scan};
