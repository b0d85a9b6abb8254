//! Plans a run that reads all its input. `incremental` plans the others.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Job, RunOptions};
use crate::commit::{Driver, ReadyRun};
use crate::dag::Reach;
use crate::incremental::{Planned, plan_plain_records};
use crate::output::Replaced;
use crate::runtime::{Briefing, Reading};
use crate::state::{Ledger, Rerun, StateChanges, check_no_position, merge_changes, remember_sources};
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
            replaced: Replaced::new(),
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
        if !options.force {
            let ledger = Ledger::new(&tables, &driver.journal, &driver.history)?;
            if let Rerun::Skip(reason) = ledger.judge(options.key.as_deref(), &ready.dag, &ready.members).await? {
                return Ok(Planned::NothingNew(reason));
            }
            check_no_position(&tables, &ready.dag, &ready.members)?;
            if options.reset_state {
                self.check_no_earlier_rows(&ready.members, options).await?;
            }
        }
        if let Some(compilation) = &self.compilation
            && let Rerun::Skip(reason) =
                compilation.plan(self, driver, &mut ready, options.force, former.as_ref()).await?
        {
            return Ok(Planned::NothingNew(reason));
        }
        merge_changes(&mut ready.changes, remember_sources(&ready.dag, &ready.members, Reading::Whole)?);
        plan_plain_records(&tables, &mut ready).await?;
        keyed::start_afresh(&mut ready, &tables, options.force, &self.observer)?;
        Ok(Planned::Ready(Box::new(ready)))
    }
}
