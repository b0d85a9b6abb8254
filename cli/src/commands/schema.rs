//! `fanfold schema`.

use fanfold_jobfile::{Loader, json_schema};

use crate::console::Console;
use crate::failure::Failure;

pub(super) fn execute(loader: &Loader, console: &Console) -> Result<(), Failure> {
    Ok(console.print(&format!("{:#}", json_schema(loader.registry())))?)
}
