//! A mirror is written in one of the other modes wherever that leaves the same rows for less work.

use fanfold::Result;
use fanfold::output::{Mode, SourceTable};
use fanfold_delta::{Action, Storage, Table};
use serde::{Deserialize, Serialize};

use super::columns::Fit;
use super::output::Settings;
use super::publish::application;

/// What the journal has of a mirror.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct Mirror {
    /// [`Mode::Mirror`] stands for comparing every row.
    pub(super) acts_as: Mode,
    /// Whether the table loses the columns that no longer fit the rows.
    pub(super) is_reset: bool,
    pub(super) reset_option: String,
}

impl Mirror {
    /// Before the table is known.
    pub(super) fn new(source: &SourceTable, has_key: bool) -> Self {
        let acts_as = match (source.is_partial(), has_key) {
            (true, true) => Mode::Upsert,
            (true, false) => Mode::Append,
            (false, true) if !source.is_reset() => Mode::Mirror,
            (false, _) => Mode::Replace,
        };
        Self { acts_as, is_reset: source.is_reset(), reset_option: source.reset_option() }
    }
}

/// Tasks write a new table's files themselves if its key is known to be unique, and new columns change every row.
pub(super) fn adapt(settings: &mut Settings, fit: &Fit, table: Option<&Table>, is_key_unique: bool) {
    let is_replaced = table.map_or(is_key_unique, |table| table.metadata.schema_string != fit.metadata.schema_string);
    if let Some(mirror) = settings.mirror.as_mut().filter(|mirror| mirror.acts_as == Mode::Mirror && is_replaced) {
        mirror.acts_as = Mode::Replace;
    }
}

/// Whether another program has changed the table's rows or columns since one of our runs last did.
pub(super) fn is_altered(storage: &Storage, table: &Table) -> Result<bool> {
    for version in (0..=table.version).rev() {
        let Some(actions) = storage.entry(version)? else { break };
        if actions.iter().filter_map(|action| action.txn.as_ref()).any(|own| own.app_id.starts_with(&application(""))) {
            return Ok(false);
        }
        let changes_rows = |action: &Action| {
            action.add.iter().any(|add| add.data_change) || action.remove.iter().any(|remove| remove.data_change)
        };
        if actions.iter().any(|action| action.meta_data.is_some() || changes_rows(action)) {
            break;
        }
    }
    Ok(true)
}
