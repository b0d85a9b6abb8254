//! A full run of sources that list no files, such as tables, which give the same rows every time.

use super::{FullRun, FullRunPlanner};
use crate::output::{GroupMember, Mode};
use crate::state::{OutputState, position_of};
use crate::{Error, Result};

impl FullRunPlanner<'_> {
    /// Refuses to append such a source's rows a second time. In a repair, the outputs that have them get none.
    pub(super) async fn judge_tables(&self, run: &mut FullRun, is_repair: bool) -> Result<()> {
        let appending = || self.members.iter().filter(|member| member.mode == Mode::Append);
        if let Some(key) = &self.options.key {
            let commits = self.ledger.commits_of(key)?;
            let has =
                |member: &GroupMember| commits.iter().any(|key| self.ledger.reached(&key.by, &member.ledger_name()));
            if is_repair || !self.members.iter().all(has) {
                run.shut.extend(appending().filter(|member| has(member)).map(|member| member.number));
            }
        }
        for member in appending() {
            for (index, discovery) in self.dag.sources_of(&self.dag.feeds[member.number]) {
                let node = &self.dag.nodes[index];
                if !self.options.force
                    && discovery.has_new_rows.is_some()
                    && position_of(self.tables, &node.name)?.is_some_and(|position| position.is_incremental)
                {
                    return Err(would_double("some of its rows are already committed").at(node.place()));
                }
                let Some(origin) = discovery.origin.as_ref() else { continue };
                if self.job.repeats || self.options.key.is_some() || !self.has_had(member, origin).await? {
                    continue;
                }
                let deliveries = self.ledger.deliveries_of(origin)?;
                if self.is_quarantine(member)
                    && deliveries.iter().any(|by| self.ledger.has_noted(by, &member.ledger_name()))
                {
                    run.topped_up.insert(member.number);
                } else if !self.options.force && !self.is_quarantine(member) {
                    let fact = format!("output `{}` already has its rows", member.name);
                    return Err(would_double(&fact).at(node.place()));
                } else if is_repair {
                    run.shut.insert(member.number);
                }
            }
        }
        Ok(())
    }

    async fn has_had(&self, member: &GroupMember, origin: &str) -> Result<bool> {
        let name = member.ledger_name();
        let is_recorded = self.ledger.deliveries_of(origin)?.iter().any(|by| self.ledger.reached(by, &name));
        let output = &self.reconciliation.outputs[member.number];
        // Format version 1 did not record which table a run had read, so it may have been this one.
        let may_have = output.state.changed_by.is_some() && OutputState::all(self.tables)?.is_empty();
        // One that the user has emptied is ready for the rows again.
        Ok((is_recorded || may_have) && (!output.is_checked || self.job.holds_earlier_rows(member).await?))
    }
}

fn would_double(fact: &str) -> Error {
    Error::refused(format!("{fact}, so appending them all would double rows")).with_help(
        "set `incremental = true`, with a `cursor` for a table, to read only what is new; or replace or upsert; or \
         mark reference data with `lookup = true`; or, to append them all each time, set `repeat = true` or give each \
         batch a `--key`; `--force` appends them all once",
    )
}
