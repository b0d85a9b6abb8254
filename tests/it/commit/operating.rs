//! What an operator does: stopping, dry runs, abandoning an output, and starting two processes.

use std::time::Duration;

use fanfold::{ErrorKind, Outcome, Output, Report, Result, RunOptions};

use super::faulty::{Call, Fault, Faulty};
use super::{Site, key};

fn dry() -> RunOptions {
    key("dry").dry_run(true)
}

/// Asks a run to stop while it is in this call to the table.
async fn stop_in(site: &Site, call: Call) -> Result<Report> {
    let (job, gate) = (site.job(&[1, 2]), site.table.hold(call));
    let stop = async {
        gate.reached().await;
        job.stop_handle().stop();
        // A wait for a lock is dropped, so it need never end.
        if call != Call::PrepareJob {
            gate.open();
        }
    };
    tokio::join!(job.run(), stop).0
}

#[tokio::test]
async fn a_stop_before_the_outcome_aborts_cleanly() {
    for call in [Call::SetupJob, Call::Write, Call::CommitTask, Call::PrepareJob] {
        let site = Site::new();
        assert_eq!(stop_in(&site, call).await.unwrap_err().kind(), ErrorKind::Stopped, "{call:?}");
        assert_eq!(site.outcomes().await, [Outcome::Aborted]);
        site.assert_settled(&[]).await;
    }
}

#[tokio::test]
async fn a_stop_after_the_outcome_finishes_publishing() {
    for call in [Call::CommitJob, Call::CleanupJob] {
        let site = Site::new();
        assert_eq!(stop_in(&site, call).await.unwrap().outcome, Outcome::Committed);
        site.assert_settled(&[1, 2]).await;
    }
}

#[tokio::test]
async fn a_stop_ends_the_retries_of_a_server_that_is_down() {
    for call in [Call::SetupJob, Call::PrepareJob] {
        let site = Site::new();
        let (job, gate) = (site.job(&[1]).retry_for(Duration::MAX), site.lake.hold(call));
        let stop = async {
            gate.reached().await;
            job.stop_handle().stop();
            gate.open();
        };
        site.lake.always(call, Fault::Fails(ErrorKind::Transient));
        assert_eq!(tokio::join!(job.run(), stop).0.unwrap_err().kind(), ErrorKind::Stopped);
        site.assert_settled(&[]).await;
    }
}

#[tokio::test]
async fn a_stopped_job_recovers_but_starts_no_run() {
    let site = Site::new();
    site.crash_in(Call::CommitJob, &[1]).await;
    let job = site.job(&[2]);
    job.stop_handle().stop();
    assert_eq!(job.run().await.unwrap_err().kind(), ErrorKind::Stopped);
    assert_eq!(site.outcomes().await, [Outcome::Committed]);
    site.assert_settled(&[1]).await;
}

#[tokio::test]
async fn a_dry_run_prepares_and_counts_but_publishes_and_remembers_nothing() {
    let site = Site::new();
    let report = site.job(&[1, 2]).run_with(dry()).await.unwrap();
    assert_eq!((report.outcome, report.output("table").unwrap().rows), (Outcome::DryRun, 2));
    assert!(site.table.calls().contains(&Call::PrepareJob));
    site.assert_settled(&[]).await;
    site.job(&[1, 2]).run_with(key("dry")).await.unwrap();
    site.assert_settled(&[1, 2]).await;
}

#[tokio::test]
async fn a_dry_run_reports_what_prepare_refuses() {
    let site = Site::new();
    site.table.once(Call::PrepareJob, Fault::Fails(ErrorKind::Data));
    assert_eq!(site.job(&[1]).run_with(dry()).await.unwrap_err().kind(), ErrorKind::Data);
    site.assert_settled(&[]).await;
}

#[tokio::test]
async fn a_dry_run_refuses_to_finish_an_earlier_run() {
    let site = Site::new();
    site.crash_in(Call::CommitJob, &[1]).await;
    assert_eq!(site.job(&[2]).run_with(dry()).await.unwrap_err().kind(), ErrorKind::Unfinished);
    assert_eq!((site.table.ids(), site.outcomes().await), (vec![], vec![Outcome::Unfinished]));
}

#[tokio::test]
async fn an_abandoned_output_is_recorded_unblocks_the_job_and_is_known_to_lack_the_key() {
    let site = Site::new();
    site.table.always(Call::CommitJob, Fault::Fails(ErrorKind::Refused));
    site.job(&[1]).run_with(key("a")).await.unwrap_err();
    let abandon = async |output: &str| site.job(&[]).recover_abandoning(&[output.to_owned()]).await;
    assert!(abandon("tabel").await.unwrap_err().help().unwrap().contains("did you mean `table`?"));
    assert_eq!(abandon("lake").await.unwrap_err().kind(), ErrorKind::Unfinished);
    assert_eq!(abandon("table").await.unwrap().unwrap().outcome, Outcome::Committed);

    let status = site.bare_job().status().await.unwrap();
    assert_eq!(Vec::from_iter(status.runs[0].outputs.iter().map(|output| output.abandoned)), [true, false]);
    assert!(!site.table.has_leftovers());
    site.table.fix();
    for later in [2, 3] {
        let error = site.job(&[1]).run_with(key("a")).await.unwrap_err();
        assert!(error.to_string().starts_with("output `table`: the key `a` is already committed, but not to"));
        site.job(&[later]).run_with(key(later)).await.unwrap();
    }
    assert_eq!((site.lake.ids(), site.table.ids()), (vec![1, 2, 3], vec![2, 3]));
}

#[tokio::test]
async fn an_output_that_can_publish_is_not_abandoned() {
    let site = Site::new();
    site.crash_in(Call::CommitJob, &[1]).await;
    let report = site.job(&[]).recover_abandoning(&["table".to_owned()]).await.unwrap().unwrap();
    assert!(!report.output("table").unwrap().abandoned);
    site.assert_settled(&[1]).await;
}

#[tokio::test]
async fn abandoning_one_output_abandons_its_commit_group() {
    let site = Site::new();
    let job = || site.job(&[1]).output(Output::new("child", Faulty::locking("database")).input("ids"));
    site.table.always(Call::CommitJob, Fault::Fails(ErrorKind::Refused));
    job().run().await.unwrap_err();
    let report = job().recover_abandoning(&["child".to_owned()]).await.unwrap().unwrap();
    let abandoned = report.outputs.iter().filter(|output| output.abandoned).map(|output| output.name.as_str());
    assert_eq!(Vec::from_iter(abandoned), ["table", "child"]);
}

#[tokio::test]
async fn recovery_publishes_to_the_recorded_destination_and_needs_its_sink() {
    let site = Site::new();
    site.crash_in(Call::CommitJob, &[1]).await;
    let error = site.bare_job().recover().await.unwrap_err();
    assert!(error.kind() == ErrorKind::Unfinished && error.message().contains("no longer has a `memory` output"));

    let moved = Faulty::default();
    site.bare_job().output(Output::new("table", moved.clone())).recover().await.unwrap();
    assert_eq!(moved.ids(), [0; 0]);
    site.assert_settled(&[1]).await;
}

#[tokio::test]
async fn a_second_process_is_turned_away_while_the_first_holds_the_lock() {
    let site = Site::new();
    let (first, gate) = (site.job(&[1]), site.table.hold(Call::PrepareJob));
    let second = async {
        gate.reached().await;
        assert_eq!(site.job(&[2]).run().await.unwrap_err().kind(), ErrorKind::Busy);
        assert_eq!(site.job(&[2]).recover().await.unwrap_err().kind(), ErrorKind::Busy);
        assert!(site.bare_job().status().await.unwrap().running);
        gate.open();
    };
    tokio::join!(first.run(), second).0.unwrap();
    assert!(!site.bare_job().status().await.unwrap().running);
    site.assert_settled(&[1]).await;
}

#[tokio::test]
async fn a_paused_driver_whose_lock_file_was_removed_changes_nothing_after_a_takeover() {
    for (call, is_committed, ids) in [(Call::PrepareJob, false, &[2][..]), (Call::CommitJob, true, &[1, 2])] {
        let site = Site::new();
        let (first, gate) = (site.job(&[1]), site.table.hold(call));
        let second = async {
            gate.reached().await;
            std::fs::remove_file(site.journal().join("lock")).unwrap();
            site.job(&[2]).run().await.unwrap();
            gate.open();
        };
        assert_eq!(tokio::join!(first.run(), second).0.is_ok(), is_committed);
        site.assert_settled(ids).await;
    }
}

#[tokio::test]
async fn recovery_and_status_make_no_journal() {
    let site = Site::new();
    assert!(site.job(&[]).recover().await.unwrap().is_none());
    assert_eq!(site.outcomes().await, []);
    assert!(!site.journal().exists());
}
