//! Asks each source what is new, and resolves the job from the answers.

use std::collections::{BTreeMap, BTreeSet};

use super::rules::check_rules;
use crate::dag::Work;
use crate::dag::{Dag, Role, resolve_found, split_input};
use crate::error::catch_panic;
use crate::options::RunKind;
use crate::source::{Discovery, Purpose, Reader, Since};
use crate::spec::JobSpec;
use crate::state::{check_keyed_state, since_of};
use crate::table::Tables;
use crate::{Event, Result, RunOptions};

/// What the sources are asked with, beside their state.
#[derive(Clone, Default)]
pub(crate) struct Inquiry {
    pub(crate) purpose: Purpose,
    pub(crate) journal_id: Option<String>,
    pub(crate) limit: Option<u64>,
    pub(crate) options: RunOptions,
    /// The tables, as `source.table`, of which a mirror needs every row.
    pub(crate) reloads: BTreeSet<String>,
    /// Whether the tables that have nothing new may be left out of the job.
    pub(crate) skips_idle_tables: bool,
}

impl Inquiry {
    pub(crate) fn since(&self, job: &JobSpec, tables: &Tables, source: &str) -> Result<Since> {
        let own = |names: &BTreeSet<String>| {
            names
                .iter()
                .map(|name| split_input(name))
                .filter(|(of, _)| *of == source)
                .map(|(_, table)| table.to_owned())
                .collect()
        };
        let reader = Reader {
            job: job.name.clone(),
            source: source.to_owned(),
            journal_id: self.journal_id.clone(),
            purpose: self.purpose,
            memory: job.limits.memory / 8,
            spill_folder: job.journal_store()?.local_path(),
        };
        let (resets, reloads) = (own(&self.options.reset_tables), own(&self.reloads));
        Ok(Since { limit: self.limit, reader, resets, reloads, ..since_of(tables, source)? })
    }

    /// Resolves the job from where its sources stand, or says what it has to wait for.
    pub(super) async fn resolve(&self, job: &JobSpec, tables: &Tables) -> Result<Result<Dag, String>> {
        let mut found = BTreeMap::new();
        for vertex in job.vertices.iter().filter(|vertex| !vertex.lookup) {
            let Role::Source(source) = &vertex.role else { continue };
            let since = self.since(job, tables, &vertex.name)?;
            let mut discovery = catch_panic(source.discover_since(&since)).await;
            if let Ok(discovery) = &mut discovery {
                if let Some(awaited) = discovery.awaited.as_ref().filter(|_| discovery.schema().fields().is_empty()) {
                    return Ok(Err(awaited.clone()));
                }
                discovery.lag.inspect(|&bytes| job.observer.notify(&Event::Lag { source: &vertex.name, bytes }));
                if self.skips_idle_tables {
                    drop_idle_tables(job, &since, discovery);
                }
            }
            found.insert(vertex.name.clone(), discovery);
        }
        self.resolve_checked(job, found, tables).await.map(Ok)
    }

    /// The job with the further columns that some files bring, if any does. `files_of` picks them from a node's listing.
    pub(super) async fn widen(
        &self,
        job: &JobSpec,
        dag: &Dag,
        tables: &Tables,
        files_of: impl Fn(usize) -> BTreeSet<usize>,
    ) -> Result<Option<Dag>> {
        let (mut found, mut is_wider) = (BTreeMap::new(), false);
        for (index, node) in dag.nodes.iter().enumerate().filter(|(_, node)| !node.is_table) {
            let Work::Read { source, discovery, lookup } = &node.work else { continue };
            let mut wider = None;
            if discovery.lists_inputs() && !lookup {
                let inputs = files_of(index).into_iter().map(|file| node.listing()[file].clone()).collect();
                wider = catch_panic(source.widen(discovery, inputs)).await.map_err(|error| error.at(node.place()))?;
            }
            is_wider |= wider.is_some();
            found.insert(node.name.clone(), Ok(wider.unwrap_or_else(|| discovery.clone())));
        }
        if is_wider { self.resolve_checked(job, found, tables).await.map(Some) } else { Ok(None) }
    }

    async fn resolve_checked(
        &self,
        job: &JobSpec,
        found: BTreeMap<String, Result<Discovery>>,
        tables: &Tables,
    ) -> Result<Dag> {
        let mut dag = job.with_settings_checked(resolve_found(&job.vertices, &job.outputs, found).await)?;
        dag.reset(&self.options)?;
        check_rules(&dag, if self.limit.is_some() { RunKind::Epoch } else { RunKind::Incremental }, true)?;
        check_keyed_state(&dag, tables)?;
        dag.with_program_digests(tables).await
    }
}

/// So that an epoch costs what its changes do. One table stays, since a run needs an output. All stay beside a new one,
/// whose outputs may clash with theirs.
fn drop_idle_tables(job: &JobSpec, since: &Since, discovery: &mut Discovery) {
    let (source, all) = (&since.reader.source, discovery.tables());
    if all.is_empty() || all.iter().any(|(table, _)| !since.tables.contains_key(table)) {
        return;
    }
    let of_transforms = job.vertices.iter().flat_map(|vertex| &vertex.inputs).map(|(input, _)| input);
    let inputs =
        of_transforms.chain(job.outputs.iter().flat_map(|output| &output.inputs)).map(|input| split_input(input));
    let named = BTreeSet::from_iter(
        inputs.filter(|(vertex, _)| vertex == source).flat_map(|(_, port)| [port, port.trim_end_matches(".rejected")]),
    );
    let is_needed =
        |(table, found): &&(String, Discovery)| found.has_new_rows != Some(false) || named.contains(table.as_str());
    let needed = Vec::from_iter(all.iter().filter(is_needed).cloned());
    discovery.tables = Some(if needed.is_empty() { all[..1].into() } else { needed.into() });
}
