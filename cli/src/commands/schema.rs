//! `fanfold schema`.

use crate::console::Console;
use crate::failure::Failure;
use crate::job_file::json_schema;

pub(super) fn execute(console: &Console) -> Result<(), Failure> {
    Ok(console.print(&format!("{:#}", json_schema()))?)
}
