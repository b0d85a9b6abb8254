//! What each destination should show of the job, in the table `outputs`.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::Result;
use crate::table::{StateChanges, Tables, decode, encode};

const OUTPUTS: &str = "outputs";

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct OutputState {
    /// The output's name and its location, by which it is known if a restore changes its identity.
    pub(crate) name: String,
    pub(crate) location: String,
    /// The first run of this state that it took part in. The ledger cannot say what earlier ones gave it.
    pub(crate) since: u64,
    /// The latest run that changed its rows.
    pub(crate) changed_by: Option<u64>,
    /// The runs of other journals that it showed, and that a commit has accepted.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub(crate) foreign: BTreeSet<String>,
    /// If a full run replaced its rows, a digest of the files that they were made from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) inputs: Option<String>,
}

impl OutputState {
    /// By the destination's ledger name. State of format version 1 has none.
    pub(crate) fn all(tables: &Tables) -> Result<Vec<(String, Self)>> {
        let table = tables.get(OUTPUTS);
        let entries = table.with_prefix(b"");
        entries.map(|(name, state)| Ok((String::from_utf8_lossy(name).into_owned(), decode(state)?))).collect()
    }

    pub(crate) fn store(&self, destination: String, changes: &mut StateChanges) -> Result<()> {
        changes.entry(OUTPUTS.to_owned()).or_default().put(destination, encode(self)?);
        Ok(())
    }

    pub(crate) fn forget(destination: String, changes: &mut StateChanges) {
        changes.entry(OUTPUTS.to_owned()).or_default().delete(destination);
    }
}
