//! What keeps a table that the user made, or changed, from being a true copy.

use std::collections::BTreeSet;

use fanfold::output::SourceTable;
use fanfold::{Error, Result};

use crate::constraints::ForeignKey;
use crate::engine;
use crate::engine::Table;
use crate::session::Session;
use crate::settings::listed;
use crate::target::Target;

pub(crate) const REMAKE: &str = "drop the copy's table, and the next run makes it anew";

/// Refuses a table whose rows the mirror could not delete without others.
pub(crate) async fn check_can_mirror(session: &mut Session, target: &Target, table: &Table) -> Result<()> {
    let (name, catalog) = (&target.table, engine::catalog(target.dialect));
    if table.is_inherited {
        return Err(Error::refused(format!(
            "other tables inherit from table `{name}`, whose mirror would delete their rows"
        ))
        .with_help("run `ALTER TABLE child NO INHERIT parent` in the copy"));
    }
    // A foreign key to the mirror's own key reaches only the children of a row that the source has deleted too.
    if table.unique_keys.len() <= usize::from(!target.key.is_empty()) {
        return Ok(());
    }
    let key = BTreeSet::from_iter(target.key_columns().into_iter().map(|column| column.name));
    for child in catalog.cascades_into(session, name).await? {
        let Some(described) = catalog.describe(session, &child).await? else { continue };
        let foreign_keys = catalog.constraints(session, &child, &described).await?.foreign_keys;
        let is_on_other = |foreign: &&ForeignKey| {
            foreign.parent == *name && BTreeSet::from_iter(foreign.parent_columns.iter().cloned()) != key
        };
        if let Some(foreign) = foreign_keys.iter().find(is_on_other) {
            return Err(Error::refused(format!(
                "table `{child}` points at {} of table `{name}` with an action on delete, which a change of that table's key would set off",
                listed(&foreign.parent_columns)
            ))
            .with_help("drop that foreign key from the copy"));
        }
    }
    Ok(())
}

/// For a mirror that is to get only changes: whether it is empty, and whether it has lost a column.
pub(crate) async fn find_harm(session: &mut Session, target: &Target, source: &SourceTable) -> Result<(bool, bool)> {
    if !source.is_partial() {
        return Ok((false, false));
    }
    let is_altered = !target.existed || target.pick(&target.added).iter().any(|column| !source.is_new(&column.name));
    let is_empty = target.existed
        && session.query(format!("SELECT '' FROM {} LIMIT 1", target.quoted_table()), &[]).await?.is_empty();
    Ok((is_empty, is_altered))
}
