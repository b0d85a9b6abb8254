//! Plans a run that reads all its input. `incremental` plans the others.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::quarantines::Quarantines;
use super::record::FullRunRecord;
use super::{FullRun, FullRunPlanner, RunOptions};
use crate::Result;
use crate::commit::{Driver, Planned, ReadyRun};
use crate::compiler::Compilation;
use crate::dag::{CheckDepth, Dag};
use crate::incremental::{full_run_definitions, narrow, plan_full_run_records};
use crate::options::RunKind;
use crate::output::Replaced;
use crate::reconcile::{Reconciliation, RunOrSkip, check_no_earlier_rows, compare_with_outputs};
use crate::runtime::{Gate, Pass, TaskConfig};
use crate::spec::JobSpec;
use crate::state::{Ledger, LedgerEntries, Part, clear_keyed_state, remember_sources};
use crate::table::{StateChanges, merge_changes};

/// The part that needs no journal, so that a job which fails here makes none.
pub(crate) async fn get_ready(job: &JobSpec, options: &RunOptions) -> Result<ReadyRun> {
    let mut dag = job.resolve(CheckDepth::Online).await?;
    dag.reset(options)?;
    Ok(ReadyRun {
        outputs: dag.outputs(),
        members: job.find_members(&dag).await?,
        dag: Arc::new(dag),
        task_config: TaskConfig::new(RunKind::Full, job.host.now()),
        changes: StateChanges::new(),
        entries: LedgerEntries::default(),
        reconciliation: Reconciliation::default(),
        replaced: Replaced::new(),
        strategy: Box::new(FullRunRecord::default()),
        backlog: BTreeMap::new(),
    })
}

/// Compares the run with what is committed, and may skip or refuse it.
pub(crate) async fn plan_whole(
    job: &JobSpec,
    driver: &mut Driver<'_>,
    options: &RunOptions,
    compilation: Option<&Arc<Compilation>>,
    mut ready: ReadyRun,
) -> Result<Planned> {
    job.warnings(&ready.dag, options.key.is_none()).iter().for_each(|warning| job.observer.warn(warning));
    let former = driver.start_over(options.reset_state).await?;
    let tables = driver.tables().await?;
    let (dag, members) = (ready.dag.clone(), &ready.members.clone());
    let mut ledger = Ledger::new(&tables, &driver.journal, &driver.history)?;
    let committed = driver.committed(&tables);
    let reconciliation = compare_with_outputs(job, (&dag, members), committed, &mut ledger, (options, false)).await?;
    if !options.force && (options.reset_state || driver.history.latest_commit().is_none()) {
        check_no_earlier_rows(job, &dag, members, (options, false)).await?;
    }

    let definitions = &full_run_definitions(&dag, &tables).await?;
    let (dag, tables, ledger) = (&*dag, &tables, &ledger);
    let judge =
        FullRunPlanner { job, dag, members, definitions, tables, ledger, reconciliation: &reconciliation, options };
    let run = match judge.judge().await? {
        RunOrSkip::Run(run) => run,
        RunOrSkip::Skip(reason) => return Ok(Planned::NothingNew(reason)),
    };
    if let Some(compilation) = compilation
        && let RunOrSkip::Skip(reason) =
            compilation.plan(job, driver, &mut ready, options.force, former.as_ref()).await?
    {
        return Ok(Planned::NothingNew(reason));
    }
    run.warnings.iter().chain(&reconciliation.warnings(dag, members)).for_each(|warning| job.observer.warn(warning));
    merge_changes(&mut ready.changes, remember_sources(&ready.dag, members, RunKind::Full)?);
    let traced = plan_full_run_records(tables, definitions, &mut ready)?;
    clear_keyed_state((&ready.dag, members), tables, options.force, &job.observer, &mut ready.changes)?;

    let quarantines = Quarantines::plan(dag, members, &run, tables);
    ready.task_config.pass = pass_of(&ready.dag, &run, &quarantines, &traced);
    if run.parts.values().any(|parts| !parts.is_empty()) {
        ready.dag = Arc::new(with_parts(dag, &run.parts).await?);
    }
    ready.entries = LedgerEntries {
        files: run.files,
        definitions: definitions.clone(),
        is_full_run: true,
        noted: quarantines.outputs(),
        restores: reconciliation.restores(),
    };
    (ready.strategy, ready.reconciliation) =
        (Box::new(FullRunRecord { parts: run.parts, quarantines }), reconciliation);
    Ok(Planned::Ready(Box::new(ready)))
}

/// `None` if every output simply gets all its rows. `traced` are those whose partitions are noted.
fn pass_of(dag: &Dag, run: &FullRun, quarantines: &Quarantines, traced: &BTreeSet<usize>) -> Option<Pass> {
    let lookups = (0..dag.nodes.len()).filter(|&node| run.reads_no_rows && dag.nodes[node].is_lookup);
    let open = Gate::Open { withheld: lookups.collect() };
    let gate = |output| match quarantines.gate(output) {
        _ if run.shut.contains(&output) => Gate::Shut,
        Some(gate) => gate,
        None if traced.contains(&output) => Gate::Noted,
        None => open.clone(),
    };
    let gates: Vec<Gate> = (0..dag.feeds.len()).map(gate).collect();
    (run.reads_no_rows || gates.iter().any(|gate| *gate != open)).then(|| Pass::of_everything(dag, gates))
}

/// The DAG whose sources read only these parts of some files, and the other files whole.
async fn with_parts(dag: &Dag, parts: &BTreeMap<usize, BTreeMap<usize, Part>>) -> Result<Dag> {
    let mut nodes = dag.nodes.clone();
    for (&index, parts) in parts.iter().filter(|(_, parts)| !parts.is_empty()) {
        let node = &dag.nodes[index];
        let all = (0..node.listing().len()).map(|file| (file, parts.get(&file).cloned().unwrap_or_default()));
        let read: BTreeMap<_, _> = all.filter(|(file, part)| !part.is_nothing_of(&node.listing()[*file])).collect();
        let read = Some(&read).filter(|read| !read.is_empty());
        nodes[index] = narrow(node, true, read).await.map_err(|error| error.at(node.place()))?;
    }
    Ok(dag.with_nodes(nodes))
}
