//! The cases for [`OutputFormat::published`](crate::output::OutputFormat::published). A sink that does not answer
//! passes them.

use super::trial::{JOB, Run, Trial};
use crate::output::{CommitMark, Mode};
use crate::{Error, Result};

pub(super) async fn only_publishing_leaves_a_mark(trial: &mut Trial<'_>) -> Result<()> {
    let mut aborted = trial.staged_run().await?;
    check_unmarked(trial, &aborted, "after commit_task").await?;
    aborted.prepare().await?;
    // No run asks while another holds its locks.
    if !aborted.holds_locks() {
        check_unmarked(trial, &aborted, "after prepare_job").await?;
    }
    trial.abort(&mut aborted).await?;
    check_unmarked(trial, &aborted, "after abort_job").await?;

    let committed = committed_run(trial).await?;
    check_latest(trial, &committed, "after a commit").await?;
    let mut aborted = trial.prepared_run().await?;
    trial.abort(&mut aborted).await?;
    check_latest(trial, &committed, "after a later abort_job").await?;

    let mut recovered = trial.prepared_run().await?;
    trial.crash(&mut recovered);
    trial.publish(&mut recovered).await?;
    check_latest(trial, &recovered, "after a fresh process published").await?;
    trial.clean_up(&mut recovered).await
}

pub(super) async fn a_replace_without_rows_leaves_a_mark(trial: &mut Trial<'_>) -> Result<()> {
    let earlier = committed_run(trial).await?;
    let mut rowless = trial.begin().await?;
    trial.complete(&mut rowless).await?;
    check(trial, &rowless, JOB, "after a run without rows", |mode, marks| {
        let may_be_unmarked = matches!(mode, Mode::Append | Mode::Upsert);
        is_latest(marks, &rowless) || (may_be_unmarked && is_latest(marks, &earlier))
    })
    .await
}

pub(super) async fn a_stale_driver_never_takes_a_mark_back(trial: &mut Trial<'_>) -> Result<()> {
    let mut first = trial.prepared_run().await?;
    trial.publish(&mut first).await?;
    let mut second = trial.prepared_run().await?;
    trial.publish(&mut second).await?;
    let _ = first.committer.commit_job(&first.plans).await;
    let _ = trial.fresh_committer(&first).commit_job(&first.plans).await;
    first.committer.cleanup_job().await?;
    first.remove_scratch().await?;
    trial.clean_up(&mut second).await?;
    check_latest(trial, &second, "after a stale commit_job").await
}

pub(super) async fn each_job_and_journal_has_its_own_mark(trial: &mut Trial<'_>) -> Result<()> {
    let first = committed_run(trial).await?;
    check(trial, &first, "stranger", "for a job that never ran", |_, marks| marks.is_empty()).await?;
    if first.members().iter().all(|member| member.mode == Mode::Append) {
        let mut other = trial.begin_other_job().await?;
        other.accept(0).await?;
        trial.complete(&mut other).await?;
        check_unmarked(trial, &other, "after another job's commit").await?;
        check_latest(trial, &first, "after another job's commit").await?;
    }
    trial.lose_journal();
    let second = committed_run(trial).await?;
    // A replace may forget the journals whose rows it has deleted.
    check(trial, &second, JOB, "after a new journal's commit", |mode, marks| {
        is_latest(marks, &second) && (is_latest(marks, &first) || !matches!(mode, Mode::Append | Mode::Upsert))
    })
    .await
}

async fn committed_run(trial: &mut Trial<'_>) -> Result<Run> {
    let mut run = trial.staged_run().await?;
    trial.complete(&mut run).await?;
    Ok(run)
}

/// Whether the run's mark is the only one of its journal.
fn is_latest(marks: &[CommitMark], run: &Run) -> bool {
    let own = run.mark();
    marks.iter().filter(|mark| mark.journal_id() == own.journal_id()).eq([&own])
}

async fn check_latest(trial: &Trial<'_>, run: &Run, when: &str) -> Result<()> {
    let when = format!("{when}, where the latest is {:?}", run.mark());
    check(trial, run, JOB, &when, |_, marks| is_latest(marks, run)).await
}

async fn check_unmarked(trial: &Trial<'_>, run: &Run, when: &str) -> Result<()> {
    let own = run.mark();
    check(trial, run, JOB, when, |_, marks| marks.iter().all(|mark| mark.run_id() != own.run_id())).await
}

/// Asks a fresh format what each of the run's destinations shows of a job.
async fn check(
    trial: &Trial<'_>,
    run: &Run,
    job: &str,
    when: &str,
    is_right: impl Fn(Mode, &[CommitMark]) -> bool,
) -> Result<()> {
    for (output, member) in trial.outputs().iter().zip(run.members()) {
        let Some(published) = output.format.published(job, &member.destination).await? else { continue };
        let fault = if !is_right(member.mode, published.marks()) {
            format!("the wrong marks: {:?}", published.marks())
        } else if !published.exists() && trial.expects_rows_in(member) {
            "a destination with rows as missing".to_owned()
        } else {
            continue;
        };
        return Err(Error::refused(format!("{when}: `published` shows {fault}")).at(output.place()));
    }
    Ok(())
}
