//! Plans a run that reads only what is new, or finds that there is nothing to do. It writes nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::destinations::DestinationCache;
use super::discovery::Inquiry;
use super::file_changes::{Committed, FileChanges, Parts};
use super::full_run_definitions;
use super::mirrors::tables_to_reload;
use super::outputs::OutputPlanner;
use super::passes::narrow;
use crate::commit::{Driver, Planned, ReadyRun};
use crate::dag::{Dag, Work};
use crate::options::RunKind;
use crate::output::{GroupMember, Replaced};
use crate::reconcile::{Reconciliation, RunOrSkip, check_no_earlier_rows, compare_with_outputs, judge_key};
use crate::runtime::{Pass, TaskConfig, TasksDone};
use crate::source::Purpose;
use crate::spec::JobSpec;
use crate::state::{
    FingerprintCache, Graph, InputSet, Ledger, LedgerEntries, OutputId, Part, has_due_timers, remember_sources,
};
use crate::table::Tables;
use crate::{Error, Place, Result, RunOptions};

/// Results of planning that later epochs reuse.
#[derive(Default)]
pub(crate) struct PlanCache {
    /// The job as it resolves while nothing is committed.
    first_look: Option<Dag>,
    /// The job as it resolves with the columns that its new files bring.
    widened: Option<Dag>,
    /// The tables that the next plan reads whole, for their mirrors.
    reloads: BTreeSet<String>,
    destinations: DestinationCache,
    prints: FingerprintCache,
    /// Whether the outputs have been compared with the journal.
    has_compared: bool,
    /// By node, for the lookups that list no files.
    digests: Option<BTreeMap<usize, u64>>,
}

impl PlanCache {
    pub(crate) fn members(&self) -> &[GroupMember] {
        &self.destinations.members
    }
}

/// A `limit` makes the run an epoch, which reads about so many new bytes of each source at most.
pub(crate) async fn plan_increment(
    job: &JobSpec,
    driver: &mut Driver<'_>,
    options: &RunOptions,
    limit: Option<u64>,
    plan_cache: &mut PlanCache,
) -> Result<Planned> {
    let run_kind = if limit.is_some() { RunKind::Epoch } else { RunKind::Incremental };
    let mut task_config = TaskConfig::new(run_kind, job.host.now());
    let former = driver.start_over(options.reset_state).await?;
    let tables = driver.tables().await?;
    let is_first = options.reset_state || driver.history.latest_commit().is_none();
    // A look that finds nothing new asks the outputs nothing, after the first.
    let is_look = run_kind == RunKind::Epoch && plan_cache.has_compared && !options.force;
    let inquiry = Inquiry {
        purpose: if options.dry_run { Purpose::DryRun } else { Purpose::Run },
        journal_id: Some(driver.journal.id().to_owned()),
        limit,
        options: options.clone(),
        reloads: std::mem::take(&mut plan_cache.reloads),
        skips_idle_tables: is_look,
    };
    let dag = match plan_cache.widened.take().or(plan_cache.first_look.take().filter(|_| is_first)) {
        Some(dag) => dag,
        None => match inquiry.resolve(job, &tables).await? {
            Ok(dag) => dag,
            Err(awaited) => return Ok(Planned::Waiting(awaited)),
        },
    };
    plan_cache.destinations.find(job, &dag).await?;
    let (dag, members) = (Arc::new(dag), plan_cache.members().to_vec());
    let mut ledger = Ledger::new(&tables, &driver.journal, &driver.history)?;
    let mut reconciliation = Reconciliation::default();
    if !is_look {
        reconciliation =
            compare_with_outputs(job, (&dag, &members), driver.committed(&tables), &mut ledger, (options, true))
                .await?;
        plan_cache.has_compared = true;
    }
    if options.force && reconciliation.is_for_starting_over(&dag, &members) {
        return Box::pin(plan_increment(job, driver, &options.clone().reset_state(true), limit, plan_cache)).await;
    }
    if !is_look && needs_reloads((&dag, &members), (driver, &tables), &reconciliation, &inquiry, plan_cache)? {
        drop(dag);
        return Box::pin(plan_increment(job, driver, options, limit, plan_cache)).await;
    }
    let definitions = if options.key.is_some() { full_run_definitions(&dag, &tables).await? } else { Vec::new() };
    let restores = reconciliation.restores();
    if let Some(key) = options.key.as_deref().filter(|_| !options.force && restores.is_empty())
        && let RunOrSkip::Skip(reason) = judge_key(key, (&dag, &members), &definitions, &ledger).await?
    {
        return Ok(Planned::NothingNew(reason));
    }

    let graph = former.map_or_else(|| Graph::new(&tables), |former| Graph::starting_over(&former));
    let committed = Committed { dag: &dag, members: &members, ledger: &ledger, graph: &graph };
    let (mut file_changes, mut backlog) = (BTreeMap::new(), BTreeMap::new());
    let mut has_new_rows = has_due_timers(&tables, task_config.now);
    for (index, node) in dag.nodes.iter().enumerate() {
        let Work::Read { discovery, lookup: false, .. } = &node.work else { continue };
        has_new_rows |= discovery.has_new_rows == Some(true);
        let mut left = discovery.backlog;
        if discovery.lists_inputs() {
            let own = committed.compare(index, limit, &mut plan_cache.prints).await?;
            // A folder that has lost all its files is more likely unmounted than emptied.
            if let Some(awaited) = discovery.awaited.as_ref().filter(|_| !own.removed.is_empty()) {
                return Ok(Planned::Waiting(awaited.clone()));
            }
            has_new_rows |= !(own.new.is_empty() && own.changed.is_empty() && own.removed.is_empty());
            has_new_rows |= run_kind == RunKind::Epoch && own.has_renames();
            left = own.backlog;
            file_changes.insert(index, own);
        }
        backlog.extend((left > 0).then(|| (node.name.clone(), left)));
    }
    let unfinished = unfinished_file(&dag, &file_changes).map(|file| format!("the writer of {file} to finish it"));
    if let Some(awaited) =
        unfinished.clone().filter(|_| file_changes.values().any(|file_changes| file_changes.is_blocked))
    {
        return Ok(Planned::Waiting(awaited));
    }

    let arrived = |source| file_changes.get(&source).map_or_else(BTreeSet::new, FileChanges::arrived);
    if let Some(widened) = inquiry.widen(job, &dag, &tables, arrived).await? {
        plan_cache.widened = Some(widened);
        return Box::pin(plan_increment(job, driver, options, limit, plan_cache)).await;
    }
    // An idle loop would otherwise read whole tables several times a second.
    let is_idle = run_kind == RunKind::Epoch && !has_new_rows;
    let digests = match plan_cache.digests.take().filter(|_| is_idle) {
        Some(digests) => digests,
        None => digest_lookups(&dag, driver, &task_config).await?,
    };
    let lookups = identify_lookups(&dag, plan_cache.digests.insert(digests), &mut plan_cache.prints).await?;
    let kept = |member: &GroupMember| Some(reconciliation.outputs.get(member.number)?.restore.as_ref()?.kept);
    let mut moved_with_rows = Vec::new();
    for member in &members {
        let is_unknown = options.force
            && !is_first
            && kept(member).is_none()
            && !ledger.names(&member.ledger_name())
            && graph.output(&OutputId::of(member))?.is_none();
        moved_with_rows.push(is_unknown && job.holds_earlier_rows(member).await?);
    }
    let latest = driver.history.latest_commit();
    let abandoned = members.iter().map(|member| latest.is_some_and(|run| run.has_abandoned(&member.name)));
    let assessment = OutputPlanner {
        dag: &dag,
        members: &members,
        tables: &tables,
        graph: &graph,
        file_changes: &file_changes,
        lookups: &lookups,
        options,
        abandoned: abandoned.collect(),
        moved_with_rows,
        kept: members.iter().map(kept).collect(),
    };
    let work = assessment.work()?;
    let is_forced = options.reset_state || (options.force && run_kind != RunKind::Epoch);
    if !(has_new_rows || is_forced || work.is_needed) {
        let nothing = || Planned::NothingNew("nothing is new since the last commit".to_owned());
        return Ok(unfinished.map_or_else(nothing, Planned::Waiting));
    }
    if is_look {
        reconciliation =
            compare_with_outputs(job, (&dag, &members), driver.committed(&tables), &mut ledger, (options, true))
                .await?;
        if needs_reloads((&dag, &members), (driver, &tables), &reconciliation, &inquiry, plan_cache)? {
            return Box::pin(plan_increment(job, driver, options, limit, plan_cache)).await;
        }
    }
    if is_first && !options.force {
        check_no_earlier_rows(job, &dag, &members, (options, true)).await?;
    }
    let unfinished = unfinished
        .filter(|_| run_kind != RunKind::Epoch)
        .map(|awaited| format!("not waiting for {awaited}; a later run reads it"));
    let warnings =
        reconciliation.warnings(&dag, &members).into_iter().chain(unfinished).chain(dag.warnings_of_sources());
    warnings.chain(work.warnings.iter().cloned()).for_each(|warning| job.observer.warn(warning));

    let changes = remember_sources(&dag, &members, run_kind)?;
    let outputs = dag.outputs();
    let mut increment = work.into_increment(dag, file_changes, graph)?;
    increment.digests = plan_cache.digests.clone().unwrap_or_default();
    let first = increment.next_pass(&mut TasksDone::default()).await?;
    let (dag, pass) = first.ok_or_else(|| Error::invalid("the job has no outputs"))?;
    task_config.pass = Some(pass);

    Ok(Planned::Ready(Box::new(ReadyRun {
        dag,
        outputs,
        members,
        task_config,
        changes,
        entries: LedgerEntries { definitions, restores: reconciliation.restores(), ..LedgerEntries::default() },
        reconciliation,
        replaced: Replaced::new(),
        strategy: Box::new(increment),
        backlog,
    })))
}

/// Whether the run must be planned again, with the tables that it then notes in the cache.
fn needs_reloads(
    planned: (&Dag, &[GroupMember]),
    (driver, tables): (&Driver<'_>, &Tables),
    reconciliation: &Reconciliation,
    inquiry: &Inquiry,
    plan_cache: &mut PlanCache,
) -> Result<bool> {
    let reloads = tables_to_reload(planned, driver.committed(tables), reconciliation, inquiry.options.force)?;
    if let Some(table) = reloads.intersection(&inquiry.reloads).next() {
        return Err(
            Error::refused("a mirror needs all its rows, and it gives only changes").at(Place::Source(table.clone()))
        );
    } else if reloads.is_empty() {
        return Ok(false);
    }
    (plan_cache.reloads, plan_cache.has_compared) = (&reloads | &inquiry.reloads, false);
    Ok(true)
}

/// Checks a job that has no journal yet, so that one with a mistake makes none.
pub(crate) async fn take_first_look(job: &JobSpec, options: &RunOptions, plan_cache: &mut PlanCache) -> Result<()> {
    let inquiry = Inquiry { purpose: Purpose::Check, options: options.clone(), ..Inquiry::default() };
    let Ok(dag) = inquiry.resolve(job, &Tables::default()).await? else { return Ok(()) };
    plan_cache.destinations.find(job, &dag).await?;
    // A source can take its place in a log only under a journal.
    plan_cache.first_look = Some(dag).filter(|_| !job.reads_log());
    Ok(())
}

/// Resolves the job as its next run would, and examines all its files as the check of a full run does.
pub(crate) async fn check_increments(job: &JobSpec) -> Result<Dag> {
    let (tables, journal_id) = job.latest_state().await?;
    let inquiry = Inquiry { purpose: Purpose::Check, journal_id, ..Inquiry::default() };
    let dag = inquiry.resolve(job, &tables).await?.map_err(Error::refused)?;
    let all = |source: usize| (0..dag.nodes[source].listing().len()).collect();
    let dag = inquiry.widen(job, &dag, &tables, all).await?.unwrap_or_else(|| dag.clone());
    let mut nodes = Vec::new();
    for node in &dag.nodes {
        let all = (0..node.listing().len()).map(|file| (file, Part::default()));
        let files = Some(all.collect()).filter(|all: &Parts| !all.is_empty() && !node.is_lookup);
        nodes.push(narrow(node, true, files.as_ref()).await.map_err(|error| error.at(node.place()))?);
    }
    Ok(dag.with_nodes(nodes))
}

/// Reads the lookups that list no files, since nothing else tells whether they have changed.
async fn digest_lookups(dag: &Dag, driver: &Driver<'_>, task_config: &TaskConfig) -> Result<BTreeMap<usize, u64>> {
    let is_unlisted = |&node: &usize| match &dag.nodes[node].work {
        Work::Read { discovery, lookup, .. } => *lookup && !discovery.lists_inputs(),
        Work::Process(_) => false,
    };
    let lookups: Vec<usize> = (0..dag.nodes.len()).filter(is_unlisted).collect();
    if lookups.is_empty() {
        return Ok(BTreeMap::new());
    }
    let (pass, mut nodes) = (Pass::of_sources(dag, &lookups), Vec::new());
    for (node, &is_active) in dag.nodes.iter().zip(&pass.active) {
        nodes.push(narrow(node, is_active, None).await?);
    }
    let task_config = TaskConfig { pass: Some(pass), ..task_config.clone() };
    let digests = driver.read_without_outputs(dag.with_nodes(nodes), task_config).await?.traces.digests;
    Ok(lookups.into_iter().map(|node| (node, digests.get(&node).copied().unwrap_or(0))).collect())
}

/// By node, a text that changes with each lookup's content.
pub(super) async fn identify_lookups(
    dag: &Dag,
    digests: &BTreeMap<usize, u64>,
    prints: &mut FingerprintCache,
) -> Result<BTreeMap<usize, String>> {
    let mut identities = BTreeMap::new();
    for (index, node) in dag.nodes.iter().enumerate() {
        let Work::Read { source, discovery, lookup: true } = &node.work else { continue };
        let (files, mut content) = (Vec::from_iter(discovery.inputs()), InputSet::default());
        let found = prints.of(source.as_ref(), &files).await.map_err(|error| error.at(node.place()))?;
        let digest = digests.get(&index).map(|&digest| u128::from(digest));
        files.iter().zip(found).for_each(|(file, fingerprint)| content.add_file(file.location(), fingerprint));
        digest.into_iter().for_each(|digest| content.add(digest));
        identities.insert(index, content.spell());
    }
    Ok(identities)
}

/// The first file that is still being written.
fn unfinished_file<'a>(dag: &'a Dag, file_changes: &BTreeMap<usize, FileChanges>) -> Option<&'a str> {
    file_changes.iter().find_map(|(&source, file_changes)| {
        Some(dag.nodes[source].listing()[*file_changes.unfinished.first()?].location())
    })
}
