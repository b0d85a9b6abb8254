//! What a task reads: its inputs, which may be sorted, grouped and spilled to disk.

mod firsts;
mod groups;
mod hashes;
mod inputs;
mod keys;
mod sort;
mod spill;
mod spool;
mod typed;

pub(crate) use firsts::Firsts;
pub(crate) use hashes::HashGroups;
pub(crate) use inputs::unknown_input;
pub(crate) use keys::{KeyEncoder, hash_keys};
pub(crate) use sort::{BlockStart, Blocks, RunSorter, SortSpace, SortedRun, merged_range};
pub(crate) use spill::{SpillFile, SpillFolder, Spilled, decode_rows, encode_rows};
pub(crate) use spool::Spool;

pub use self::groups::Group;
pub use self::inputs::{Input, Inputs, Interleaved};
pub use self::typed::TypedInput;
