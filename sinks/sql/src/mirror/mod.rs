//! The mode `mirror`.

mod columns;
mod fitness;
pub(crate) mod like;
mod load;

pub(crate) use self::columns::MirrorColumns;
pub(crate) use self::fitness::{REMAKE, check_can_mirror, find_harm};
pub(crate) use self::load::Mirrors;
