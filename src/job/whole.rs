//! Plans a run that reads all its input. `incremental` plans the others.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::rerun::{Judge, PlainRecord, PlainRun, Quarantines, Rerun};
use super::{Agreement, Job, RunOptions};
use crate::commit::{Driver, ReadyRun};
use crate::dag::{Dag, Reach};
use crate::incremental::{Planned, narrow, plain_definitions, plan_plain_records};
use crate::output::Replaced;
use crate::runtime::{Briefing, Gate, Pass, Reading};
use crate::state::{Ledger, LedgerEntries, Part, StateChanges, merge_changes, remember_sources};
use crate::{Result, keyed};

impl Job {
    /// The part that needs no journal, so that a job which fails here makes none.
    pub(super) async fn get_ready(&self) -> Result<ReadyRun> {
        let dag = self.resolve(Reach::Online).await?;
        Ok(ReadyRun {
            outputs: self.outputs_with_schemas(&dag),
            members: self.find_members(&dag).await?,
            dag: Arc::new(dag),
            briefing: Briefing::new(Reading::Whole, self.host.now()),
            changes: StateChanges::new(),
            entries: LedgerEntries::default(),
            agreement: Agreement::default(),
            replaced: Replaced::new(),
            plain: PlainRecord::default(),
            increment: None,
            backlog: BTreeMap::new(),
        })
    }

    /// Compares the run with what is committed, and may skip or refuse it.
    pub(super) async fn plan_whole(
        &self,
        driver: &mut Driver<'_>,
        options: &RunOptions,
        mut ready: ReadyRun,
    ) -> Result<Planned> {
        self.warnings(&ready.dag, options.key.is_none()).iter().for_each(|warning| self.observer.warn(warning));
        let former = driver.start_over(options.reset_state).await?;
        let tables = driver.tables().await?;
        let (dag, members) = (ready.dag.clone(), &ready.members.clone());
        let mut ledger = Ledger::new(&tables, &driver.journal, &driver.history)?;
        let committed = driver.committed(&tables);
        let agreement = self.compare_with_outputs((&dag, members), committed, &mut ledger, (options, false)).await?;
        if !options.force && (options.reset_state || driver.history.latest_commit().is_none()) {
            self.check_no_earlier_rows(&dag, members, (options, false)).await?;
        }

        let definitions = &plain_definitions(&dag, &tables).await?;
        let (dag, tables, ledger) = (&*dag, &tables, &ledger);
        let judge = Judge { job: self, dag, members, definitions, tables, ledger, agreement: &agreement, options };
        let run = match judge.judge().await? {
            Rerun::Run(run) => run,
            Rerun::Skip(reason) => return Ok(Planned::NothingNew(reason)),
        };
        if let Some(compilation) = &self.compilation
            && let Rerun::Skip(reason) =
                compilation.plan(self, driver, &mut ready, options.force, former.as_ref()).await?
        {
            return Ok(Planned::NothingNew(reason));
        }
        run.warnings.iter().chain(&agreement.warnings(dag, members)).for_each(|warning| self.observer.warn(warning));
        merge_changes(&mut ready.changes, remember_sources(&ready.dag, members, Reading::Whole)?);
        let traced = plan_plain_records(tables, definitions, &mut ready)?;
        keyed::start_afresh(&mut ready, tables, options.force, &self.observer)?;

        let quarantines = Quarantines::plan(dag, members, &run, tables);
        ready.briefing.pass = pass_of(&ready.dag, &run, &quarantines, &traced);
        if run.parts.values().any(|parts| !parts.is_empty()) {
            ready.dag = Arc::new(with_parts(dag, &run.parts).await?);
        }
        ready.entries = LedgerEntries {
            files: run.files,
            definitions: definitions.clone(),
            is_plain: true,
            noted: quarantines.outputs(),
            restores: agreement.restores(),
        };
        (ready.plain, ready.agreement) = (PlainRecord { parts: run.parts, quarantines }, agreement);
        Ok(Planned::Ready(Box::new(ready)))
    }
}

/// `None` if every output simply gets all its rows. `traced` are those whose partitions are noted.
fn pass_of(dag: &Dag, run: &PlainRun, quarantines: &Quarantines, traced: &BTreeSet<usize>) -> Option<Pass> {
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
