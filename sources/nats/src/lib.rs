//! A [fanfold] source that reads JSON messages from a NATS JetStream stream.
//!
//! The position is kept in the job's state and committed with the rows. The server keeps nothing for the job.
//!
//! ```
//! use fanfold::Vertex;
//! use fanfold_source_nats::NatsSource;
//!
//! let schema = fanfold::schema::parse("id bigint not null, amount decimal(12,2)")?;
//! let orders = NatsSource::new("nats://127.0.0.1:4222", "SHOP", schema).subject("shop.orders.>");
//! let vertex = Vertex::source("orders", orders);
//! # Ok::<(), fanfold::Error>(())
//! ```

mod address;
mod broker;
mod delivery;
mod kinds;
mod position;
mod read;
mod source;
mod subject;

pub use kinds::kinds;
pub use source::{NatsSource, Start};
