//! The cases of the contract. Each leaves every run ended, so that it can be run again on the same destination.

use std::pin::pin;
use std::task::Poll;

use futures::future::{LocalBoxFuture, join, poll_fn};

use super::marks::{
    a_replace_without_rows_leaves_a_mark, a_stale_driver_never_takes_a_mark_back,
    each_job_and_journal_has_its_own_mark, only_publishing_leaves_a_mark,
};
use super::trial::Trial;
use crate::output::Mode;
use crate::{Error, Result};

pub(super) type Case = (&'static str, for<'t> fn(&'t mut Trial<'_>) -> LocalBoxFuture<'t, Result<()>>);

macro_rules! named {
    ($($case:ident),* $(,)?) => { &[$((stringify!($case), |trial| Box::pin($case(trial)))),*] };
}

pub(super) const CASES: &[Case] = named![
    nothing_is_visible_before_commit_job,
    a_real_job_publishes_its_rows,
    the_published_rows_are_read_back,
    a_run_without_rows_commits,
    one_task_and_one_output_with_rows_commit,
    only_accepted_attempts_are_published,
    prepare_job_refuses_missing_staged_data,
    abort_job_leaves_nothing_at_any_step,
    a_fresh_process_aborts_without_receipts,
    a_fresh_process_publishes_from_the_plan,
    repeated_calls_publish_once,
    concurrent_calls_publish_once,
    calls_that_are_cut_short_are_recovered,
    late_attempts_are_swept,
    a_stale_driver_without_an_outcome_changes_nothing,
    a_stale_driver_with_a_plan_changes_nothing,
    another_job_is_left_alone,
    a_new_journal_starts_afresh,
    named_partitions_are_replaced_without_rows,
    only_publishing_leaves_a_mark,
    a_replace_without_rows_leaves_a_mark,
    a_stale_driver_never_takes_a_mark_back,
    each_job_and_journal_has_its_own_mark,
];

/// At which of its waits a call is dropped.
const CUTS: [u32; 4] = [1, 3, 8, 21];

async fn nothing_is_visible_before_commit_job(trial: &mut Trial<'_>) -> Result<()> {
    let mut run = trial.begin().await?;
    trial.check_rows("after setup_job").await?;
    let open = run.written(0).await?;
    trial.check_rows("after write").await?;
    open.abort().await;
    run.accept(0).await?;
    run.accept(1).await?;
    trial.check_rows("after commit_task").await?;
    trial.complete(&mut run).await
}

async fn a_real_job_publishes_its_rows(trial: &mut Trial<'_>) -> Result<()> {
    trial.run_job().await
}

async fn a_run_without_rows_commits(trial: &mut Trial<'_>) -> Result<()> {
    let mut run = trial.begin().await?;
    trial.complete(&mut run).await
}

async fn one_task_and_one_output_with_rows_commit(trial: &mut Trial<'_>) -> Result<()> {
    let mut run = trial.begin().await?;
    let last = Vec::from_iter(run.members().last().cloned());
    run.accept_for(0, &[]).await?;
    run.accept_for(1, &last).await?;
    trial.complete(&mut run).await
}

async fn only_accepted_attempts_are_published(trial: &mut Trial<'_>) -> Result<()> {
    let mut run = trial.begin().await?;
    run.lost(0).await?;
    let (open, committed) = (run.written(0).await?, run.written(1).await?);
    run.accept(0).await?;
    run.accept(1).await?;
    let refused = committed.commit().await?;
    run.lost(1).await?;
    run.lost(2).await?;
    open.abort().await;
    committed.abort().await;
    let is_refused = |leftover: &str| refused.iter().any(|receipt| leftover.contains(receipt.attempt_id()));
    trial.check_leftovers("after abort_task", is_refused).await?;
    trial.complete(&mut run).await
}

async fn prepare_job_refuses_missing_staged_data(trial: &mut Trial<'_>) -> Result<()> {
    let mut run = trial.begin().await?;
    run.accept(0).await?;
    run.accept(1).await?.abort().await;
    if run.prepare().await.is_ok() {
        return Err(Error::refused("prepare_job accepted a receipt whose data abort_task had removed"));
    }
    trial.abort(&mut run).await
}

async fn abort_job_leaves_nothing_at_any_step(trial: &mut Trial<'_>) -> Result<()> {
    let mut never_set_up = trial.begin_without_setup().await?;
    trial.abort(&mut never_set_up).await?;
    let mut idle = trial.begin().await?;
    trial.abort(&mut idle).await?;
    let mut staged = trial.staged_run().await?;
    trial.abort(&mut staged).await?;
    let mut prepared = trial.prepared_run().await?;
    trial.abort(&mut prepared).await?;
    trial.abort(&mut prepared).await?;
    // The aborted committer is still alive, so this hangs or fails if it kept its locks.
    trial.plain_run().await
}

async fn a_fresh_process_aborts_without_receipts(trial: &mut Trial<'_>) -> Result<()> {
    let mut prepared = trial.prepared_run().await?;
    trial.crash(&mut prepared);
    trial.abort(&mut prepared).await?;

    let mut writing = trial.staged_run().await?;
    drop(writing.written(2).await?);
    trial.crash(&mut writing);
    trial.check_rows("after a writer was dropped").await?;
    writing.committer.abort_job().await?;
    writing.remove_scratch().await?;
    trial.sweep(&writing).await
}

async fn a_fresh_process_publishes_from_the_plan(trial: &mut Trial<'_>) -> Result<()> {
    let mut run = trial.staged_run().await?;
    run.lost(1).await?;
    run.prepare().await?;
    trial.crash(&mut run);
    trial.check_rows("after the prepared committer was dropped").await?;
    trial.publish(&mut run).await?;
    trial.crash(&mut run);
    trial.clean_up(&mut run).await
}

async fn repeated_calls_publish_once(trial: &mut Trial<'_>) -> Result<()> {
    let mut run = trial.prepared_run().await?;
    run.prepare().await?;
    trial.publish(&mut run).await?;
    trial.publish(&mut run).await.map_err(|error| error.prefixed("called again"))?;
    trial.crash(&mut run);
    trial.publish(&mut run).await.map_err(|error| error.prefixed("called again by a fresh process"))?;
    trial.clean_up(&mut run).await?;
    trial.clean_up(&mut run).await?;
    // This is what follows when a published output is abandoned.
    trial.abort(&mut run).await
}

async fn concurrent_calls_publish_once(trial: &mut Trial<'_>) -> Result<()> {
    for crashed in [false, true] {
        let mut run = trial.prepared_run().await?;
        if crashed {
            trial.crash(&mut run);
        }
        let mut rival = trial.fresh_committer(&run);
        let (first, second) = join(rival.commit_job(&run.plans), run.committer.commit_job(&run.plans)).await;
        first.or(second)?;
        trial.publish(&mut run).await?;
        trial.clean_up(&mut run).await?;
    }
    Ok(())
}

async fn calls_that_are_cut_short_are_recovered(trial: &mut Trial<'_>) -> Result<()> {
    for waits in CUTS {
        let mut aborted = trial.staged_run().await?;
        let attempt = aborted.new_attempt(2);
        cut_short(waits, async { aborted.write(&attempt, 2).await.and(attempt.commit().await) }).await;
        drop(attempt);
        cut_short(waits, aborted.prepare()).await;
        trial.check_rows("after prepare_job was dropped").await?;
        // A request to stop drops the call, and keeps the committer.
        if !aborted.holds_locks() {
            trial.crash(&mut aborted);
        }
        aborted.committer.abort_job().await?;
        // The next run has a later sequence number, so its sweep covers this one.
        let mut committed = trial.prepared_run().await?;
        cut_short(waits, committed.committer.commit_job(&committed.plans)).await;
        trial.crash(&mut committed);
        trial.publish(&mut committed).await?;
        cut_short(waits, committed.committer.cleanup_job()).await;
        trial.crash(&mut committed);
        committed.committer.cleanup_job().await?;
        trial.sweep(&committed).await?;
    }
    Ok(())
}

async fn late_attempts_are_swept(trial: &mut Trial<'_>) -> Result<()> {
    let mut run = trial.staged_run().await?;
    let straggler = run.written(0).await?;
    run.prepare().await?;
    trial.publish(&mut run).await?;
    run.committer.cleanup_job().await?;
    run.remove_scratch().await?;
    // A sink may refuse these, or let them stage.
    let _ = (straggler.commit().await, run.lost(1).await);
    trial.check_rows("after a late commit_task").await?;

    let mut later = trial.begin().await?;
    later.committer.abort_job().await?;
    trial.sweep(&later).await
}

async fn a_stale_driver_without_an_outcome_changes_nothing(trial: &mut Trial<'_>) -> Result<()> {
    let mut stale = trial.staged_run().await?;
    trial.fresh_committer(&stale).abort_job().await?;
    stale.remove_scratch().await?;
    trial.plain_run().await?;

    let mut next = trial.staged_run().await?;
    // It loses the outcome, so it never publishes; any of its steps before that may be refused.
    stale.receipts.clear();
    let _ = (stale.accept(2).await, stale.prepare().await);
    trial.check_rows("after a stale prepare_job").await?;
    stale.committer.abort_job().await?;
    trial.check_rows("after a stale abort_job").await?;
    trial.complete(&mut next).await
}

async fn a_stale_driver_with_a_plan_changes_nothing(trial: &mut Trial<'_>) -> Result<()> {
    let mut run = trial.prepared_run().await?;
    let recovering = trial.fresh_committer(&run);
    let mut stale = std::mem::replace(&mut run.committer, recovering);
    if run.holds_locks() {
        // The server ends the session of a driver that is frozen. This one is not, and would keep its locks.
        stale = trial.fresh_committer(&run);
    }
    trial.publish(&mut run).await?;

    // A cleanup that failed does not hold up the next run, so the stale driver may find its staged data in place.
    let mut second = trial.prepared_run().await?;
    trial.publish(&mut second).await?;
    second.committer.cleanup_job().await?;
    let mut third = trial.staged_run().await?;
    for when in ["after a stale commit_job", "after a stale commit_job that followed cleanup_job"] {
        let _ = stale.commit_job(&run.plans).await;
        trial.check_rows(when).await?;
        stale.cleanup_job().await?;
        run.remove_scratch().await?;
    }
    stale.sweep().await?;
    trial.complete(&mut third).await
}

async fn another_job_is_left_alone(trial: &mut Trial<'_>) -> Result<()> {
    let mut ours = trial.staged_run().await?;
    let mut aborted = trial.begin_other_job().await?;
    aborted.accept(0).await?;
    aborted.committer.abort_job().await?;
    aborted.committer.sweep().await?;
    // Only appends have one right result when two jobs share a destination.
    if ours.members().iter().all(|member| member.mode == Mode::Append) {
        let mut committed = trial.begin_other_job().await?;
        committed.accept(0).await?;
        committed.prepare().await?;
        trial.publish(&mut committed).await?;
        committed.committer.cleanup_job().await?;
    }
    trial.complete(&mut ours).await
}

async fn a_new_journal_starts_afresh(trial: &mut Trial<'_>) -> Result<()> {
    trial.lose_journal();
    trial.plain_run().await
}

async fn named_partitions_are_replaced_without_rows(trial: &mut Trial<'_>) -> Result<()> {
    if !trial.rebuilds_partitions() {
        return Ok(());
    }
    trial.plain_run().await?;
    // One partition is emptied, one gets rows, and one never had any.
    let mut mixed = trial.staged_run().await?;
    mixed.replace([-1, 0, 9])?;
    mixed.prepare().await?;
    trial.complete(&mut mixed).await?;

    let mut aborted = trial.begin().await?;
    aborted.replace([0])?;
    aborted.prepare().await?;
    trial.abort(&mut aborted).await?;

    // The next run fills the second of these again.
    let mut rowless = trial.begin().await?;
    rowless.replace([-1, 1])?;
    rowless.prepare().await?;
    trial.crash(&mut rowless);
    trial.publish(&mut rowless).await?;
    trial.plain_run().await?;
    let _ = rowless.committer.commit_job(&rowless.plans).await;
    trial.clean_up(&mut rowless).await?;

    let mut emptying = trial.begin().await?;
    emptying.replace(-15..=0)?;
    trial.complete(&mut emptying).await
}

/// Drops a call at its nth wait, unless it ends before.
async fn cut_short(mut waits: u32, call: impl Future) {
    let mut call = pin!(call);
    poll_fn(|context| {
        waits -= 1;
        if call.as_mut().poll(context).is_ready() || waits == 0 { Poll::Ready(()) } else { Poll::Pending }
    })
    .await;
}

async fn the_published_rows_are_read_back(trial: &mut Trial<'_>) -> Result<()> {
    trial.plain_run().await?;
    let mut aborted = trial.staged_run().await?;
    trial.check_read_back().await?;
    trial.abort(&mut aborted).await
}
