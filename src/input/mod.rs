//! What a task reads: its inputs, which may be sorted, grouped and spilled to disk.

mod groups;
mod inputs;
mod keys;
mod sort;
mod spill;
mod typed;

pub(crate) use inputs::unknown_input;
pub(crate) use keys::KeyEncoder;
pub(crate) use sort::SortSpace;
pub(crate) use spill::{SpillFile, SpillFolder, Spilled, decode_rows, encode_rows};

pub use self::groups::Group;
pub use self::inputs::{Input, Inputs, Interleaved};
pub use self::typed::TypedInput;
