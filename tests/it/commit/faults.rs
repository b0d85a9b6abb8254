//! Failures of sinks and crashes of the driver.

use fanfold::output::{MultipleOutputsCommitter, RunContext};
use fanfold::store::Store;
use fanfold::{ErrorKind, Outcome, Output, Place};

use super::faulty::{Call, Fault};
use super::{Site, batch, drop_at, key};

const REFUSES: Fault = Fault::Fails(ErrorKind::Refused);
const TIMES_OUT: Fault = Fault::Fails(ErrorKind::Transient);

impl Site {
    async fn committer(&self) -> MultipleOutputsCommitter {
        let run = RunContext::new("load", "journal", 1, "run", Store::local(self.folder.path()).unwrap());
        let outputs = [Output::new("lake", self.lake.clone()), Output::new("table", self.table.clone())];
        MultipleOutputsCommitter::new(run, &outputs.map(|output| (output, batch(&[]).schema()))).await.unwrap()
    }
}

#[tokio::test]
async fn the_last_output_failing_in_prepare_changes_no_output() {
    for fault in [REFUSES, Fault::Panics] {
        let site = Site::new();
        site.job(&[1]).run().await.unwrap();
        site.table.once(Call::PrepareJob, fault);
        let error = site.job(&[2, 3]).run().await.unwrap_err();
        assert_eq!(error.place(), Some(&Place::Output("table".to_owned())));
        assert_eq!(site.lake.calls().iter().filter(|&&call| call == Call::PrepareJob).count(), 2);
        assert_eq!(site.outcomes().await, [Outcome::Committed, Outcome::Aborted]);
        site.assert_settled(&[1]).await;
    }
}

#[tokio::test]
async fn an_output_that_holds_locks_is_not_prepared_when_another_refuses() {
    let site = Site::new();
    site.lake.once(Call::PrepareJob, REFUSES);
    site.job(&[1]).run().await.unwrap_err();
    assert!(!site.table.calls().contains(&Call::PrepareJob));
}

#[tokio::test]
async fn a_crash_between_two_outputs_commits_is_finished_by_recovery() {
    let site = Site::new();
    site.crash_in(Call::CommitJob, &[1, 2]).await;
    assert_eq!((site.lake.ids(), site.table.ids()), (vec![1, 2], vec![]));
    let report = site.job(&[]).recover().await.unwrap().unwrap();
    assert_eq!((report.outcome, report.recovered, report.output("table").unwrap().rows), (Outcome::Committed, true, 2));
    site.assert_settled(&[1, 2]).await;
}

#[tokio::test]
async fn a_recovery_that_is_killed_is_ended_the_same_way_by_the_next() {
    let committed = [Call::CommitJob, Call::CommitJob, Call::CleanupJob, Call::Sweep];
    let aborted = [Call::PrepareJob, Call::AbortJob, Call::Sweep];
    for (calls, ids) in [(&committed[..], &[1, 2][..]), (&aborted, &[])] {
        let site = Site::new();
        site.crash_in(calls[0], &[1, 2]).await;
        for &call in &calls[1..] {
            drop_at(&site.table.hold(call), site.job(&[]).recover()).await;
        }
        site.job(&[]).recover().await.unwrap();
        site.assert_settled(ids).await;
    }
}

#[tokio::test]
async fn a_task_whose_commit_reply_is_lost_runs_again_and_leaves_one_copy() {
    let site = Site::new();
    site.table.once(Call::CommitTask, Fault::LosesReply);
    // The first attempt's rows stay staged beside the second's.
    site.table.always(Call::AbortTask, Fault::DoesNothing);
    let report = site.job(&[1, 2]).run().await.unwrap();
    assert_eq!(site.table.calls().iter().filter(|&&call| call == Call::CommitTask).count(), 3);
    assert_eq!(report.output("table").unwrap().rows, 2);
    site.assert_settled(&[1, 2]).await;
}

#[tokio::test]
async fn calls_after_a_failed_write_give_its_error() {
    for (fault, kind) in [(TIMES_OUT, ErrorKind::Transient), (Fault::Panics, ErrorKind::Panic)] {
        let site = Site::new();
        site.lake.once(Call::Write, fault);
        let committer = site.committer().await;
        let attempt = committer.setup_task("0", "a");
        let first = attempt.write("lake", batch(&[1])).await.unwrap_err();
        let second = attempt.write("lake", batch(&[2])).await.unwrap_err();
        for later in [second, committer.commit_task(&attempt).await.unwrap_err()] {
            assert_eq!((later.kind(), later.message()), (kind, first.message()));
        }
        assert!(!site.lake.has_leftovers());
    }
}

#[tokio::test]
async fn receipts_from_two_attempts_at_one_task_are_refused() {
    let committer = &mut Site::new().committer().await;
    let mut receipts = Vec::new();
    for (attempt, output) in [("a", "lake"), ("b", "table")] {
        let attempt = committer.setup_task("0", attempt);
        attempt.write(output, batch(&[1])).await.unwrap();
        receipts.extend(committer.commit_task(&attempt).await.unwrap());
    }
    for receipts in [receipts.clone(), vec![receipts[0].clone(); 2]] {
        assert!(committer.prepare_job(&receipts).await.unwrap_err().message().contains("more than one receipt"));
    }
}

#[tokio::test]
async fn an_attempt_that_commits_after_the_job_did_is_never_published_and_is_swept() {
    let site = Site::new();
    let mut committer = site.committer().await;
    let plans = committer.prepare_job(&[]).await.unwrap();
    committer.commit_job(&plans).await.unwrap();
    committer.cleanup_job().await.unwrap();

    let late = committer.setup_task("0", "late");
    late.write("lake", batch(&[1])).await.unwrap();
    committer.commit_task(&late).await.unwrap();
    assert!(site.lake.has_leftovers());
    committer.restarted().sweep().await.unwrap();
    site.assert_settled(&[]).await;
}

#[tokio::test]
async fn an_attempt_that_was_aborted_can_neither_write_nor_commit() {
    let site = Site::new();
    let committer = site.committer().await;
    let attempt = committer.setup_task("0", "a");
    attempt.write("lake", batch(&[1])).await.unwrap();
    committer.abort_task(&attempt).await;
    attempt.write("table", batch(&[1])).await.unwrap_err();
    committer.commit_task(&attempt).await.unwrap_err();
    site.assert_settled(&[]).await;
}

#[tokio::test]
async fn a_writer_that_failed_panicked_or_was_dropped_midway_is_never_closed() {
    for fault in [Some(Fault::LosesReply), Some(Fault::Panics), None] {
        let site = Site::new();
        let committer = site.committer().await;
        let attempt = committer.setup_task("0", "a");
        attempt.write("lake", batch(&[1])).await.unwrap();
        attempt.write("table", batch(&[1])).await.unwrap();
        if let Some(fault) = fault {
            site.table.once(Call::Write, fault);
            attempt.write("table", batch(&[2])).await.unwrap_err();
        } else {
            let gate = site.table.hold(Call::Write);
            drop_at(&gate, attempt.write("table", batch(&[2]))).await;
            gate.open();
        }
        committer.commit_task(&attempt).await.unwrap_err();
        assert!(!site.table.calls().contains(&Call::Close));
        site.assert_settled(&[]).await;
    }
}

#[tokio::test]
async fn a_writer_that_keeps_panicking_aborts_the_run() {
    for call in [Call::Write, Call::Close] {
        let site = Site::new();
        site.table.always(call, Fault::Panics);
        assert_eq!(site.job(&[1, 2]).max_attempts(2).run().await.unwrap_err().kind(), ErrorKind::Panic);
        site.assert_settled(&[]).await;
    }
}

#[tokio::test]
async fn aborting_twice_without_work_or_from_a_fresh_process_is_harmless() {
    let site = Site::new();
    let mut committer = site.committer().await;
    committer.abort_job().await.unwrap();
    committer.abort_task(&committer.setup_task("0", "idle")).await;
    let attempt = committer.setup_task("0", "a");
    attempt.write("lake", batch(&[1])).await.unwrap();
    committer.commit_task(&attempt).await.unwrap();
    for _ in 0..2 {
        committer.restarted().abort_job().await.unwrap();
        site.assert_settled(&[]).await;
    }
}

#[tokio::test]
async fn committing_the_job_without_a_tasks_receipt_removes_that_tasks_data() {
    let site = Site::new();
    let mut committer = site.committer().await;
    let mut receipts = Vec::new();
    for id in [1, 2] {
        let attempt = committer.setup_task(&id.to_string(), &format!("attempt{id}"));
        attempt.write("lake", batch(&[id])).await.unwrap();
        attempt.write("table", batch(&[id])).await.unwrap();
        receipts = committer.commit_task(&attempt).await.unwrap();
    }
    let plans = committer.prepare_job(&receipts).await.unwrap();
    committer.commit_job(&plans).await.unwrap();
    committer.cleanup_job().await.unwrap();
    site.assert_settled(&[2]).await;
}

#[tokio::test]
async fn a_cleanup_that_fails_or_panics_is_reported_blocks_nothing_and_is_finished_later() {
    for fault in [REFUSES, Fault::Panics] {
        let site = Site::new();
        site.lake.always(Call::CleanupJob, fault);
        for id in [1, 2] {
            assert_eq!(site.job(&[id]).run().await.unwrap().outcome, Outcome::Committed);
        }
        assert!(site.was_warned("cleanup failed") && site.lake.has_leftovers());
        site.lake.fix();
        site.job(&[]).recover().await.unwrap();
        site.assert_settled(&[1, 2]).await;
    }
}

#[tokio::test]
async fn publishing_that_fails_for_good_keeps_its_data_blocks_later_runs_and_can_be_recovered() {
    for fault in [REFUSES, TIMES_OUT, Fault::Panics] {
        let site = Site::new();
        site.lake.always(Call::CommitJob, fault);
        for ids in [[1], [2]] {
            let error = site.job(&ids).run().await.unwrap_err();
            assert_eq!((error.kind(), error.place()), (ErrorKind::Unfinished, Some(&Place::Output("lake".to_owned()))));
            assert!(error.help().unwrap().contains("--abandon lake"));
        }
        assert_eq!((site.lake.ids(), site.table.ids()), (vec![], vec![1]));
        assert_eq!(site.outcomes().await, [Outcome::Unfinished]);
        site.lake.fix();
        site.job(&[]).recover().await.unwrap();
        site.assert_settled(&[1]).await;
    }
}

#[tokio::test]
async fn a_timeout_in_any_call_is_retried() {
    let site = Site::new();
    for call in [Call::SetupJob, Call::Write, Call::PrepareJob, Call::CommitJob, Call::CleanupJob] {
        site.lake.once(call, TIMES_OUT);
        site.table.once(call, Fault::LosesReply);
    }
    site.job(&[1]).retry_for(std::time::Duration::from_secs(60)).run_with(key("a")).await.unwrap();
    assert!(!site.was_warned(""));
    site.assert_settled(&[1]).await;
}

#[tokio::test]
async fn a_full_disk_or_a_server_that_stays_down_aborts_cleanly() {
    let early = [Call::SetupJob, Call::Write, Call::Close, Call::CommitTask, Call::PrepareJob];
    for (call, fault) in early.into_iter().flat_map(|call| [(call, REFUSES), (call, TIMES_OUT)]) {
        let site = Site::new();
        site.table.always(call, fault);
        let error = site.job(&[1, 2]).max_attempts(1).run().await.unwrap_err();
        assert!(error.message().contains(&format!("{call:?} failed on purpose")), "{error}");
        site.assert_settled(&[]).await;
    }
}

#[tokio::test]
async fn a_crash_right_after_the_last_commit_and_a_rerun_double_nothing() {
    let site = Site::new();
    site.crash_in(Call::CleanupJob, &[1, 2]).await;
    let report = site.job(&[1, 2]).run_with(key("crashed")).await.unwrap();
    assert_eq!((report.outcome, report.recovered), (Outcome::Skipped, false));
    site.assert_settled(&[1, 2]).await;
}
