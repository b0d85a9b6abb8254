//! A [fanfold] source that reads the committed messages of a Kafka topic, as JSON or Avro.
//!
//! The offsets are kept in the job's state and committed with the rows. The cluster keeps nothing for the job.
//!
//! ```
//! use fanfold::Vertex;
//! use fanfold::source::Metadata;
//! use fanfold_source_kafka::KafkaSource;
//!
//! let schema = fanfold::schema::parse("id bigint not null, amount decimal(12,2)")?;
//! let orders = KafkaSource::new("127.0.0.1:9092", "orders", schema).option("security.protocol", "ssl");
//! let vertex = Vertex::source("orders", orders).metadata("sent_at", Metadata::Timestamp);
//! # Ok::<(), fanfold::Error>(())
//! ```

mod kinds;
mod plan;
mod read;
mod rows;
mod source;

pub use fanfold_kafka::Format;
pub use kinds::kinds;
pub use source::{KafkaSource, Start, Tombstones};
