//! The job as its last commit saw it, for commands that read no input. The input may be gone by now.

use std::collections::BTreeMap;

use super::discovery::Inquiry;
use crate::Result;
use crate::dag::{Dag, Role, resolve_found};
use crate::error::catch_panic;
use crate::source::Discovery;
use crate::spec::JobSpec;
use crate::table::Tables;

/// Its sources have nothing to read, and neither have its lookups unless it `needs_lookups`.
pub(crate) async fn resolve_as_committed(job: &JobSpec, tables: &Tables, needs_lookups: bool) -> Result<Dag> {
    let mut found = BTreeMap::new();
    for vertex in job.vertices.iter().filter(|vertex| !(vertex.lookup && needs_lookups)) {
        let Role::Source(source) = &vertex.role else { continue };
        // With a limit, a source that has no input still gives the schema that it remembers.
        let since = Inquiry { limit: Some(1), ..Inquiry::default() }.since(job, tables, &vertex.name)?;
        let has_columns = |found: &Discovery| !found.schema().fields().is_empty() || found.tables.is_some();
        let remembered = catch_panic(source.discover_since(&since)).await.ok().filter(has_columns);
        let discovery = match remembered.or(source.declared_schema().map(Discovery::new)) {
            Some(discovery) => Ok(discovery),
            None => catch_panic(source.discover()).await,
        };
        found.insert(vertex.name.clone(), discovery.map(|discovery| without_rows(&discovery)));
    }
    job.with_settings_checked(resolve_found(&job.vertices, &job.outputs, found).await)
}

fn without_rows(found: &Discovery) -> Discovery {
    let mut bare = Discovery::new(found.schema().clone()).resuming(false);
    (bare.table, bare.current) = (found.table.clone(), found.current.clone());
    bare.tables = found
        .tables
        .as_ref()
        .map(|tables| tables.iter().map(|(name, table)| (name.clone(), without_rows(table))).collect());
    bare
}
