//! The job as its last commit saw it, for commands that read no input. The input may be gone by now.

use std::collections::BTreeMap;

use crate::Result;
use crate::dag::{Dag, Role, resolve_found};
use crate::error::catch_panic;
use crate::source::{Discovery, Since};
use crate::spec::JobSpec;
use crate::state::memory_of;
use crate::table::Tables;

/// Its sources have nothing to read, and neither have its lookups unless it `needs_lookups`.
pub(crate) async fn resolve_as_committed(job: &JobSpec, tables: &Tables, needs_lookups: bool) -> Result<Dag> {
    let mut found = BTreeMap::new();
    for vertex in job.vertices.iter().filter(|vertex| !(vertex.lookup && needs_lookups)) {
        let Role::Source(source) = &vertex.role else { continue };
        // With a limit, a source that has no input still gives the schema that it remembers.
        let since = Since { memory: memory_of(tables, &vertex.name)?, limit: Some(1) };
        let remembered = catch_panic(source.discover_since(&since)).await.map(|found| found.schema().clone());
        let schema = match remembered.ok().filter(|schema| !schema.fields().is_empty()).or(source.declared_schema()) {
            Some(schema) => Ok(schema),
            None => catch_panic(source.discover()).await.map(|found| found.schema().clone()),
        };
        found.insert(vertex.name.clone(), schema.map(|schema| Discovery::new(schema).resuming(false)));
    }
    job.with_settings_checked(resolve_found(&job.vertices, &job.outputs, found).await)
}
