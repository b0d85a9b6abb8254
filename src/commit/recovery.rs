//! Finishes or undoes the runs that earlier processes left.

use std::collections::BTreeSet;

use super::Driver;
use super::run::OpenRun;
use crate::journal::{Decision, RunRecords, Verdict, overtaken};
use crate::names::known_names;
use crate::output::{GroupMember, MultipleOutputsCommitter};
use crate::{Error, ErrorKind, Event, Phase, Report, Result};

impl Driver<'_> {
    /// Rolls a run with a commit outcome forward, undoes any other, and sweeps up after late attempts. Gives the
    /// report of the interrupted run, if there was one, and an error if it is still unfinished.
    pub(crate) async fn recover(&mut self, abandon: &[String]) -> Result<Option<Report>> {
        let open: Vec<RunRecords> = self.history.runs.values().filter(|run| !run.done).cloned().collect();
        check_can_abandon(&open, abandon)?;
        let mut interrupted = None;
        for records in open {
            self.job.observer.notify(&Event::Phase(Phase::Recovering));
            let mut run = self.reopen(records);
            self.settle(&mut run).await?;
            let report = Report { recovered: true, ..self.finish(&mut run, abandon).await };
            // The earlier ones had ended, and only their cleanup had failed.
            if run.records.next() == self.history.next_sequence() {
                interrupted = Some(report);
            }
            self.history.runs.insert(run.records.sequence, run.records);
        }
        if let Some(report) = &interrupted {
            self.job.observer.notify(&Event::RunEnded(report));
            report.error.clone().map_or(Ok(()), Err)?;
        }
        self.sweep().await;
        self.prune().await;
        Ok(interrupted)
    }

    /// Does for a driver that lives long what the next one's recovery would: it repeats failed cleanups, and sweeps.
    pub(crate) async fn tidy(&mut self) {
        let ended = self.history.runs.values().filter(|run| !run.done && !run.is_unfinished());
        for records in Vec::from_iter(ended.cloned()) {
            let mut run = self.reopen(records);
            self.finish(&mut run, &[]).await;
            self.history.runs.insert(run.records.sequence, run.records);
        }
        self.sweep().await;
        self.prune().await;
    }

    /// Gives the run an outcome. The abort must win before anything is removed: the run's driver may be only paused.
    async fn settle(&self, run: &mut OpenRun) -> Result<()> {
        if run.records.outcome.is_some() {
            return Ok(());
        }
        without!(AbortBeforeUndo, self.undo_unrecorded(run).await);
        let abort = Verdict::Abort { reason: Some("the run was interrupted before its outcome".to_owned()) };
        let decision = self.journal.decide(run.records.sequence, abort).await.map_err(|error| {
            error.prefixed("an interrupted run's outcome is unknown").with_kind(ErrorKind::Unfinished)
        });
        match decision? {
            Decision::Stands(verdict) => run.records.outcome = Some(verdict),
            Decision::Forgotten => return Err(overtaken()),
        }
        Ok(())
    }

    /// Sweeps each destination once, as of the last run that used it.
    async fn sweep(&self) {
        let mut swept = BTreeSet::new();
        let mut errors = Vec::new();
        for records in self.history.runs.values().rev().filter(|run| run.done) {
            let mut is_first =
                |member: &&GroupMember| swept.insert(member.ledger_name()) && !records.has_abandoned(&member.name);
            let chosen: Vec<usize> =
                records.begin.outputs.iter().filter(&mut is_first).map(|member| member.number).collect();
            without!(SweepOfSinks, break);
            if !chosen.is_empty() {
                let mut run = self.reopen(records.clone());
                let result = run.committer.sweep_where(|member| chosen.contains(&member.number)).await;
                // A destination that only older runs used may be gone, or need other credentials.
                errors.extend(result.err().filter(|_| records.next() == self.history.next_sequence()));
            }
        }
        errors.extend(self.journal.sweep(&self.history).await.err());
        errors.iter().for_each(|error| self.warn_of_leftovers(error));
    }

    fn reopen(&self, records: RunRecords) -> OpenRun {
        let context = self.context_of(&records);
        let (members, host) = (&records.begin.outputs, self.job.host.clone());
        let committer = MultipleOutputsCommitter::for_recorded_run(&context, members, &self.job.outputs, host);
        OpenRun { records, context, committer }
    }
}

fn check_can_abandon(open: &[RunRecords], abandon: &[String]) -> Result<()> {
    let names: BTreeSet<&String> = open.iter().flat_map(|run| &run.begin.outputs).map(|member| &member.name).collect();
    match abandon.iter().find(|output| !names.is_empty() && !names.contains(output)) {
        Some(output) => Err(Error::invalid(format!("the unfinished run has no output `{output}` to abandon"))
            .with_help(known_names(output, "outputs", names))),
        None => Ok(()),
    }
}
