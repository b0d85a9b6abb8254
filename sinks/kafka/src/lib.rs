//! A [fanfold] output that sends each row to a Kafka topic exactly once.
//!
//! Rows are staged in the journal's store, and produced only after the run's outcome. Each transaction also writes a mark
//! of how far the run has got to the topic `_fanfold_commits`, from which any process can go on.
//!
//! ```
//! use fanfold::Output;
//! use fanfold_sink_kafka::KafkaOutput;
//!
//! let topic = KafkaOutput::new("127.0.0.1:9092", "orders").key(["order_id"]);
//! let output = Output::new("events", topic).input("clean");
//! ```

mod clients;
mod committer;
mod encode;
mod kinds;
mod marks;
mod output;
mod read_back;
mod transactions;
mod writer;

pub use fanfold_kafka::Format;
pub use kinds::kinds;
pub use output::KafkaOutput;
