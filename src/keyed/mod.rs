//! State and timers for each key, committed with the rows.
//!
//! A [`KeyedRowFunction`](crate::function::KeyedRowFunction) or a
//! [`KeyedBatchFunction`](crate::function::KeyedBatchFunction) is handed one key's [`KeyState`] at a time.
//!
//! Times are microseconds since 1970 began in UTC.

mod codec;
mod committed;
mod key;
mod key_state;
mod keying;
mod layout;
mod overlay;
mod task_state;
mod timers;
mod value;

#[doc(hidden)]
pub use codec::{Codec, EncodedRows};
pub(crate) use committed::{check_fit, check_nothing_discarded, has_due_timers, start_afresh};
pub use key::Key;
#[doc(hidden)]
pub use key::Keys;
pub use key_state::KeyState;
pub(crate) use keying::Keyed;
pub use keying::Keying;
pub use task_state::TaskState;
pub use timers::{Clock, Timer};
pub use value::{OldValue, Value};
