//! State and timers for each key, committed with the rows.
//!
//! A [`KeyedRowFunction`](crate::function::KeyedRowFunction) or a
//! [`KeyedBatchFunction`](crate::function::KeyedBatchFunction) is handed one key's [`KeyState`] at a time.
//!
//! Times are microseconds since 1970 began in UTC.

mod codec;

mod key;
mod key_state;
mod keying;
pub(crate) mod layout;
mod overlay;
mod packed_map;
mod task_state;
mod timers;
mod value;

#[cfg(feature = "internal-api")]
pub use codec::Codec;
#[cfg(feature = "internal-api")]
pub use codec::EncodedRows;
pub use key::{Key, Keys};
pub use key_state::KeyState;
pub(crate) use keying::Keyed;
pub use keying::Keying;
pub(crate) use task_state::KeyedTask;
pub use task_state::TaskState;
pub use timers::{Clock, Timer};
pub use value::{OldValue, Value};
