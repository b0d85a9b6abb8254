//! Decides what a run that reads all its input does about the input that is already committed.

mod files;
mod planner;
mod quarantines;
mod record;
mod refresh;
mod tables;

use std::collections::{BTreeMap, BTreeSet};

pub(crate) use planner::{get_ready, plan_whole};

use self::files::ListedFiles;
pub(crate) use self::quarantines::Quarantines;
use super::RunOptions;
use crate::dag::Dag;
use crate::names::quoted;
use crate::output::{GroupMember, Mode};
use crate::reconcile::{Reconciliation, RunOrSkip, judge_key};
use crate::spec::JobSpec;
use crate::state::{Definition, Ledger, Part, SourceFiles};
use crate::table::Tables;
use crate::{Error, Result};

/// What a full run reads, and who gets it.
#[derive(Default)]
pub(crate) struct FullRun {
    /// By source and by place in its listing, the files that are not read whole.
    pub(crate) parts: BTreeMap<usize, BTreeMap<usize, Part>>,
    /// The outputs, by number, that are current already.
    pub(crate) shut: BTreeSet<usize>,
    /// The quarantines that get only the rows that they lack.
    pub(crate) topped_up: BTreeSet<usize>,
    /// Whether it reads nothing but a rejected row for each duplicate file.
    pub(crate) reads_no_rows: bool,
    pub(crate) files: BTreeMap<usize, SourceFiles>,
    pub(crate) warnings: Vec<String>,
}

/// A full run, with all that it is compared with.
pub(crate) struct FullRunPlanner<'a> {
    pub(crate) job: &'a JobSpec,
    pub(crate) dag: &'a Dag,
    pub(crate) members: &'a [GroupMember],
    /// For each output.
    pub(crate) definitions: &'a [Definition],
    pub(crate) tables: &'a Tables,
    pub(crate) ledger: &'a Ledger,
    pub(crate) reconciliation: &'a Reconciliation,
    pub(crate) options: &'a RunOptions,
}

impl FullRunPlanner<'_> {
    /// Gives an error where no run would leave each row in each output once.
    pub(crate) async fn judge(&self) -> Result<RunOrSkip<FullRun>> {
        let key = self.options.key.as_deref();
        let is_replace_lost = self.lost().any(|member| member.mode.rebuilds());
        if let Some(key) = key.filter(|_| !self.options.force)
            && let RunOrSkip::Skip(reason) =
                judge_key(key, (self.dag, self.members), self.definitions, self.ledger).await?
        {
            return if is_replace_lost { Err(self.lost_since_key(key)) } else { Ok(RunOrSkip::Skip(reason)) };
        }

        let files = ListedFiles::examine(self.dag, self.ledger).await?;
        let mut run = FullRun::default();
        let verdict = if files.has_new_rows(self.dag) || !files.repeats_an_append(self.dag) {
            self.load_new_input(&files, &mut run).await?
        } else {
            self.refresh(&files, &mut run).await?
        };
        Ok(match verdict {
            RunOrSkip::Run(()) => RunOrSkip::Run(FullRun { files: files.into_entries(self.dag), ..run }),
            RunOrSkip::Skip(reason) => RunOrSkip::Skip(reason),
        })
    }

    async fn load_new_input(&self, files: &ListedFiles, run: &mut FullRun) -> Result<RunOrSkip> {
        // `--force` was given to make up for what an output has lost, and must not double rows in the others.
        let is_repair = self.lost().next().is_some();
        run.parts = if self.options.force && !is_repair {
            files.repeats(self.dag, self.ledger)?
        } else {
            files.new_parts(self.dag, self.ledger)?
        };
        self.judge_tables(run, is_repair).await?;
        Ok(RunOrSkip::Run(()))
    }

    /// The outputs that have just turned out to lack committed runs.
    fn lost(&self) -> impl Iterator<Item = &GroupMember> {
        let outputs = self.members.iter().zip(&self.reconciliation.outputs);
        outputs.filter(|(_, output)| output.restore.is_some()).map(|(member, _)| member)
    }

    fn lost_since_key(&self, key: &str) -> Error {
        let names = quoted(self.lost().map(GroupMember::name));
        Error::refused(format!("the key `{key}` is committed, but output {names} has lost its rows since"))
            .with_help("use `--force`, which builds it again and appends nothing twice")
    }

    /// Whether an appending output gets rejected rows alone, each of which can be told from the others.
    fn is_quarantine(&self, member: &GroupMember) -> bool {
        member.mode == Mode::Append && self.dag.takes_only_rejects(&self.dag.feeds[member.number])
    }
}
