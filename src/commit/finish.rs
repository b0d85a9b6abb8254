//! A run from its outcome to its end. Its own driver and every recovery take these same steps.

use super::Driver;
use super::run::OpenRun;
use crate::fail_point::fail_point;
use crate::journal::{Abandoned, Kind};
use crate::output::GroupMember;
use crate::{Error, ErrorKind, Event, Phase, Report, Result};

impl Driver<'_> {
    /// Publishes or undoes a run whose outcome stands. Outputs named in `abandon` are given up if they fail.
    pub(super) async fn finish(&self, run: &mut OpenRun, abandon: &[String]) -> Report {
        if run.records.is_unfinished()
            && let Err(error) = self.publish(run, abandon).await
        {
            without!(PublishedBeforeCleanup, drop(run.committer.cleanup_job().await));
            return Report { error: Some(error), note: None, ..Report::of(&self.job.name, &run.records) };
        }
        if let Err(error) = self.clean_up(run, abandon).await {
            self.warn_of_leftovers(&error);
        }
        Report::of(&self.job.name, &run.records)
    }

    async fn publish(&self, run: &mut OpenRun, abandon: &[String]) -> Result<()> {
        self.job.observer.notify(&Event::Phase(Phase::Publishing));
        let mut plans = run.records.commit().map(|commit| commit.plans.clone()).unwrap_or_default();
        plans.retain(|plan| !run.records.has_abandoned(&plan.output));
        let failures = run.committer.publish(&plans).await;
        if !failures.is_empty() && self.was_published_by_another(run).await {
            return Ok(());
        }
        let mut errors = Vec::new();
        for (output, error) in failures {
            let group = group_of(&run.records.begin.outputs, &output);
            if group.iter().any(|member| abandon.contains(&member.name)) {
                self.abandon(run, &group, &error).await.map_err(unfinished)?;
            } else {
                let hint = error.help().map(|help| format!("{help}; ")).unwrap_or_default();
                let help = format!(
                    "{hint}recover the job once the cause is fixed, or give up on the output with `recover --abandon {output}`"
                );
                errors.push(unfinished(error.prefixed("cannot publish")).with_help(help));
            }
        }
        Error::all(errors)?;
        self.journal.mark(Kind::Published, run.records.sequence).await.map_err(|error| {
            unfinished(error.prefixed("every output is published, but that cannot be recorded"))
                .with_help("recover the job when the journal can be written")
        })?;
        (run.records.published, run.records.published_at) = (true, Some(self.job.host.now()));
        Ok(())
    }

    /// A driver that was paused finds its staged data gone, because another finished its run.
    async fn was_published_by_another(&self, run: &mut OpenRun) -> bool {
        let Ok(history) = self.journal.history().await else { return false };
        match history.runs.get(&run.records.sequence) {
            Some(records) => run.records = records.clone(),
            // Only runs that are done get pruned. Any other is missing because the journal is.
            None => run.records.published = history.is_below_floor(run.records.sequence),
        }
        run.records.published
    }

    async fn abandon(&self, run: &mut OpenRun, group: &[GroupMember], cause: &Error) -> Result<()> {
        let outputs = group.iter().map(|member| member.name.clone()).collect();
        let record = Abandoned { time: self.job.host.now().into(), outputs, reason: cause.headline() };
        let key = Kind::Abandoned(group[0].number).at(run.records.sequence);
        run.records.abandoned.push(self.journal.write_once(key, record).await?);
        Ok(())
    }

    async fn clean_up(&self, run: &mut OpenRun, abandon: &[String]) -> Result<()> {
        self.job.observer.notify(&Event::Phase(Phase::CleaningUp));
        let OpenRun { records, committer, context } = run;
        let is_published = |member: &GroupMember| records.published && !records.has_abandoned(&member.name);
        // An output that was given up may be out of reach for good, and must not keep the run from ending.
        let is_given_up = |member: &GroupMember| records.has_abandoned(&member.name) || abandon.contains(&member.name);
        let cleaned = committer.cleanup_where(|member| is_published(member) && !is_given_up(member)).await;
        let aborted = committer.abort_where(|member| !is_published(member) && !is_given_up(member)).await;
        if let Err(error) = committer.abort_where(is_given_up).await {
            error.iter().for_each(|error| self.job.observer.warn(format!("staged data may be left for good: {error}")));
        }
        Error::all(cleaned.err().into_iter().chain(aborted.err()))?;
        context.staging().delete_all().await?;
        // Spills lie outside a journal that is not on this machine.
        let _ = std::fs::remove_dir_all(context.spill_folder());
        fail_point("run.cleaned");
        self.journal.mark(Kind::Done, records.sequence).await?;
        records.done = true;
        Ok(())
    }

    /// Removes what a run staged that can never be published, although the journal does not say so.
    pub(super) async fn undo_unrecorded(&self, run: &mut OpenRun) {
        let undone = async {
            run.committer.abort_job().await?;
            run.context.staging().delete_all().await
        };
        if let Err(error) = undone.await {
            self.warn_of_leftovers(&error);
        }
    }

    pub(super) async fn prune(&mut self) {
        if self.history.has_unfinished_run() {
            without!(NoPruningWhileUnfinished, drop(self.journal.collect_state(&self.history).await));
            return;
        }
        let pruned = self.journal.prune(&mut self.history, self.job.kept_runs).await;
        if let Err(error) = pruned.and(self.journal.collect_state(&self.history).await) {
            self.warn_of_leftovers(&error);
        }
    }

    pub(super) fn warn_of_leftovers(&self, error: &Error) {
        for error in error.iter() {
            self.job.observer.warn(format!("cleanup failed, and the next run or recovery will try again: {error}"));
        }
    }
}

fn unfinished(error: Error) -> Error {
    error.with_kind(ErrorKind::Unfinished)
}

fn group_of(members: &[GroupMember], output: &str) -> Vec<GroupMember> {
    let named = members.iter().find(|member| member.name == output);
    members.iter().filter(|member| named.is_some_and(|named| named.shares_group_with(member))).cloned().collect()
}
