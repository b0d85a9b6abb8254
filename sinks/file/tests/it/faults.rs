//! Crashes, lost replies, lost data and rival jobs.

use std::fs::{self, File};
use std::time::{Duration, SystemTime};

use fanfold::ErrorKind::{Data, Refused};
use fanfold::output::{Mode, Plan};
use fanfold::{Job, Output, Vertex};
use fanfold_sink_file::Format;

use crate::support::{Place, assert_fails, batch, batch_of, owned, paths_under, s3_at, variable};

in_both_places![
    death_after_file_one_of_three_is_finished_by_recovery,
    task_that_commits_twice_is_published_once,
    attempt_that_commits_after_the_job_is_swept,
    attempt_that_dies_mid_file_and_is_retried_in_other_splits_gives_the_input,
    staged_file_that_vanishes_before_the_outcome_publishes_nothing,
    staged_file_that_vanishes_after_the_outcome_is_no_success_and_keeps_old_files,
    two_jobs_in_one_destination_give_the_union_and_clean_up_only_their_own,
    replace_of_event_leaves_events_untouched,
    replace_that_fails_on_its_last_row_leaves_the_old_data_whole,
    writer_that_is_dropped_or_has_failed_leaves_no_object_and_no_upload,
    aborts_that_are_repeated_idle_or_from_a_fresh_process_are_harmless,
    publishing_again_after_a_later_replace_changes_nothing,
];

const THREE: [(i64, &str); 3] = [(1, "a"), (2, "b"), (3, "c")];

/// Text that does not compress, enough for a few parts of an upload.
fn bulk() -> Vec<(i64, String)> {
    let mut random = fastrand::Rng::with_seed(1);
    let text: String = (0..64 << 10).map(|_| random.alphanumeric()).collect();
    (0..100).map(|id| (id, text.clone())).collect()
}

async fn death_after_file_one_of_three_is_finished_by_recovery(place: Place) {
    let output = place.output().partition_by(["label"]).mode(Mode::Replace);
    place.run(output.clone(), batch(&[(9, "old")])).await.unwrap();
    let mut run = place.begin("job", 2, output).await;
    run.accept("0", &THREE).await;
    let plans = run.prepare().await.unwrap();

    let mut first_step = serde_json::to_value(&plans[0]).unwrap();
    first_step["value"]["publish"].as_array_mut().unwrap().truncate(1);
    first_step["value"]["delete"] = serde_json::json!([]);
    run.committer.commit_job(&[serde_json::from_value::<Plan>(first_step).unwrap()]).await.unwrap();
    assert_eq!(place.rows().await, owned(&[(1, "a"), (9, "old")]));

    let (mut one, mut other) = (run.committer.restarted(), run.committer.restarted());
    let (first, second) = tokio::join!(one.commit_job(&plans), other.commit_job(&plans));
    first.and(second).unwrap();
    one.cleanup_job().await.unwrap();
    place.assert_holds_only(&THREE).await;
}

async fn task_that_commits_twice_is_published_once(place: Place) {
    let mut run = place.begin("job", 1, place.output()).await;
    run.stage("0", "lost", &THREE).await;
    run.accept("0", &THREE).await;
    run.complete().await;
    place.assert_holds_only(&THREE).await;
    assert_eq!(place.notes().await, [""; 0]);
}

async fn attempt_that_commits_after_the_job_is_swept(place: Place) {
    let mut first = place.begin("job", 1, place.output_at("new/parents/events", Format::Parquet)).await;
    first.accept("0", &THREE).await;
    first.complete().await;
    let mut second = place.begin("job", 2, place.output_at("new/parents/events", Format::Parquet)).await;
    second.complete().await;

    first.stage("0", "late", &THREE).await;
    assert_eq!(place.leftovers().await.len(), 1);
    second.committer.restarted().sweep().await.unwrap();
    assert_eq!(place.rows_at("new/parents/events").await, owned(&THREE));
    assert_eq!([place.leftovers().await, place.notes().await].concat(), [""; 0]);
}

async fn attempt_that_dies_mid_file_and_is_retried_in_other_splits_gives_the_input(place: Place) {
    let mut run = place.begin("job", 1, place.output().file_size(1)).await;
    let dying = run.committer.setup_task("0", "dying");
    dying.write("out", batch(&THREE[..2])).await.unwrap();
    run.accept("0", &THREE[..1]).await;
    run.accept("1", &THREE[1..]).await;
    run.prepare().await.unwrap();
    drop(dying);
    run.complete().await;
    place.assert_holds_only(&THREE).await;
}

async fn staged_file_that_vanishes_before_the_outcome_publishes_nothing(place: Place) {
    let mut run = place.begin("job", 1, place.output().partition_by(["label"])).await;
    run.accept("0", &THREE).await;
    place.lose_a_staged_file().await;
    assert_fails(run.prepare().await, Refused, "is gone");
    run.committer.abort_job().await.unwrap();
    assert_eq!([place.keys().await, place.leftovers().await].concat(), [""; 0]);
}

async fn staged_file_that_vanishes_after_the_outcome_is_no_success_and_keeps_old_files(place: Place) {
    let output = place.output().mode(Mode::Replace);
    // The old file's number is the higher, as after the loss of a journal.
    let mut old = place.begin("job", 7, output.clone()).await;
    old.accept("0", &[(9, "old")]).await;
    old.complete().await;
    let mut run = place.begin("job", 1, output).await;
    run.accept("0", &THREE).await;
    let plans = run.prepare().await.unwrap();
    place.lose_a_staged_file().await;
    assert_fails(run.committer.restarted().commit_job(&plans).await, Refused, "1 of 1 files are neither staged nor in");
    assert_eq!(place.rows().await, owned(&[(9, "old")]));
}

async fn two_jobs_in_one_destination_give_the_union_and_clean_up_only_their_own(place: Place) {
    let output = place.output().partition_by(["label"]);
    let mut waiting = place.begin("waiting", 1, output.clone()).await;
    waiting.accept("0", &THREE[..1]).await;
    let mut aborted = place.begin("aborted", 1, output.clone()).await;
    aborted.accept("0", &[(9, "a")]).await;
    aborted.committer.sweep().await.unwrap();

    let left = place.job("left", output.clone(), &[batch(&THREE[1..2])]);
    let right = place.job("right", output, &[batch(&THREE[2..])]);
    let (left, right) = tokio::join!(left.run(), right.run());
    left.and(right).unwrap();
    waiting.complete().await;
    place.assert_holds_only(&THREE).await;
}

async fn replace_of_event_leaves_events_untouched(place: Place) {
    place.run(place.output(), batch(&THREE)).await.unwrap();
    let beside = place.output_at("event", Format::Parquet).mode(Mode::Replace).replace_foreign(true);
    place.run(beside, batch(&[(9, "new")])).await.unwrap();
    place.assert_holds_only(&THREE).await;
    assert_eq!(place.rows_at("event").await, owned(&[(9, "new")]));
}

async fn replace_that_fails_on_its_last_row_leaves_the_old_data_whole(place: Place) {
    let output = place.output().partition_by(["label"]).mode(Mode::Replace);
    place.run(output.clone(), batch(&THREE)).await.unwrap();
    let before = place.keys().await;
    let batches = [batch(&[(4, "a")]), batch(&[(5, "b"), (6, &"x".repeat(300))])];
    assert_fails(place.job("job", output, &batches).run().await, Data, "limit of 255 bytes");
    assert_eq!(place.keys().await, before);
    place.assert_holds_only(&THREE).await;
}

async fn writer_that_is_dropped_or_has_failed_leaves_no_object_and_no_upload(place: Place) {
    let mut run = place.begin("job", 1, place.output_at("new/parents/events", Format::Csv)).await;
    let (dropped, failed) = (run.committer.setup_task("0", "dropped"), run.committer.setup_task("1", "failed"));
    for attempt in [&dropped, &failed] {
        attempt.write("out", batch_of(&bulk()[..])).await.unwrap();
    }
    assert_eq!(place.leftovers().await.len(), 2);
    drop(dropped);
    failed.write("out", batch(&THREE).project(&[0]).unwrap()).await.unwrap_err();
    run.committer.commit_task(&failed).await.unwrap_err();
    assert_eq!(place.leftovers().await.len(), 1);

    run.committer.abort_job().await.unwrap();
    assert_eq!([place.keys().await, place.leftovers().await].concat(), [""; 0]);
}

async fn aborts_that_are_repeated_idle_or_from_a_fresh_process_are_harmless(place: Place) {
    let mut kept = place.begin("job", 1, place.output()).await;
    kept.accept("0", &THREE).await;
    kept.stage("1", "unreported", &[(9, "x")]).await;
    kept.complete().await;
    kept.committer.abort_job().await.unwrap();

    place.begin("job", 2, place.output()).await.committer.abort_job().await.unwrap();
    let mut run = place.begin("job", 3, place.output()).await;
    run.accept("0", &[(9, "x")]).await;
    run.committer.restarted().abort_job().await.unwrap();
    place.assert_holds_only(&THREE).await;
    run.committer.abort_job().await.unwrap();
    assert_eq!(place.notes().await, [""; 0]);
}

async fn publishing_again_after_a_later_replace_changes_nothing(place: Place) {
    let output = place.output().partition_by(["label"]).mode(Mode::Replace).replace_foreign(true);
    place.base.put("events/notes.txt", "old").await.unwrap();
    let mut stale = place.begin("job", 1, output.clone()).await;
    stale.accept("0", &[(9, "old")]).await;
    let plans = stale.complete().await;
    assert_eq!(place.base.get("events/notes.txt").await.unwrap(), None);

    place.base.put("events/notes.txt", "written since").await.unwrap();
    stale.committer.commit_job(&plans).await.unwrap();
    assert_eq!(place.base.get("events/notes.txt").await.unwrap().unwrap(), "written since");

    let mut later = place.begin("job", 2, output).await;
    later.accept("0", &THREE).await;
    later.complete().await;
    let before = place.base.list().await.unwrap();
    stale.committer.commit_job(&plans).await.unwrap();
    assert_eq!(place.base.list().await.unwrap(), before);
    place.assert_holds_only(&THREE).await;
}

#[tokio::test]
async fn staged_file_that_is_cut_short_is_never_published() {
    let place = Place::folder();
    let mut run = place.begin("job", 1, place.output()).await;
    run.accept("0", &THREE).await;
    let plans = run.prepare().await.unwrap();
    let staged = format!("{}/0", place.leftovers().await[0]);
    File::options().write(true).open(staged).unwrap().set_len(10).unwrap();
    assert_fails(run.prepare().await, Refused, "has 10 bytes");
    assert_fails(run.committer.commit_job(&plans).await, Refused, "has 10 bytes");
    assert!(!place.base.local_path().unwrap().join("events").exists());
}

#[tokio::test]
async fn parent_that_is_removed_before_publishing_is_no_success() {
    let place = Place::folder();
    let mut run = place.begin("job", 1, place.output()).await;
    run.accept("0", &THREE).await;
    let plans = run.prepare().await.unwrap();
    fs::remove_dir_all(place.base.local_path().unwrap()).unwrap();
    assert_fails(run.committer.commit_job(&plans).await, Refused, "neither staged nor in");
    run.committer.abort_job().await.unwrap();
    assert!(!place.base.local_path().unwrap().exists());
}

#[tokio::test]
async fn output_at_the_path_of_an_input_file_is_refused_and_keeps_it() {
    let place = Place::folder();
    place.base.put("events", "id\n1\n").await.unwrap();
    let output = place.output().mode(Mode::Replace).replace_foreign(true);
    assert_fails(place.run(output, batch(&THREE)).await, Refused, "events is not a folder");
    assert_eq!(place.base.get("events").await.unwrap().unwrap(), "id\n1\n");
}

#[tokio::test]
async fn nothing_but_a_hidden_folder_without_data_extensions_precedes_publishing() {
    let place = Place::folder();
    let mut run = place.begin("job", 1, place.output_at("a/b/events", Format::Parquet).partition_by(["label"])).await;
    run.accept("0", &THREE).await;
    run.prepare().await.unwrap();
    let base = place.base.local_path().unwrap();
    let paths = paths_under(&base);
    assert_eq!(paths.len(), 4);
    for path in paths {
        assert!(path.strip_prefix(&base).unwrap().to_str().unwrap().starts_with(".fanfold-"));
        assert_eq!(path.extension(), None);
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs MinIO; run scripts/test"]
async fn notes_of_an_attempt_that_never_reported_stay_for_the_grace_period() {
    let place = Place::s3().await;
    let mut run = place.begin("job", 1, place.output()).await;
    let paused = run.committer.setup_task("0", "paused");
    paused.write("out", batch(&THREE)).await.unwrap();
    run.committer.abort_job().await.unwrap();
    run.committer.sweep().await.unwrap();
    let [note] = &place.notes().await[..] else { panic!("there should be one note") };

    let note = File::open(place.journal().local_path().unwrap().join(note)).unwrap();
    note.set_modified(SystemTime::now() - Duration::from_secs(2 * 60 * 60)).unwrap();
    run.committer.sweep().await.unwrap();
    assert_eq!(place.notes().await, [""; 0]);

    run.committer.commit_task(&paused).await.unwrap();
    assert_eq!(place.leftovers().await.len(), 1);
    run.committer.sweep().await.unwrap();
    assert_eq!([place.leftovers().await, place.notes().await].concat(), [""; 0]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs MinIO; run scripts/test"]
async fn recovery_refuses_another_server_and_publishes_to_the_recorded_place() {
    let (place, local) = (Place::s3().await, Place::folder());
    // A file where the second output's folder is due leaves the run unfinished.
    let in_the_way = local.base.local_path().unwrap().join("events");
    let blocker = in_the_way.clone();
    let job =
        place.job("job", place.output(), &[batch(&THREE)]).output(Output::new("copy", local.output()).input("rows"));
    let job = job.on_event(move |event| {
        if let fanfold::Event::Phase(fanfold::Phase::Publishing) = event {
            fs::write(&blocker, "").unwrap();
        }
    });
    assert_eq!(job.run().await.unwrap_err().kind(), fanfold::ErrorKind::Unfinished);
    fs::remove_file(in_the_way).unwrap();

    let moved = |endpoint: &str| {
        let out = place.output_at("moved", Format::Csv).s3(s3_at(endpoint));
        let job = Job::new("job").journal(place.journal()).output(Output::new("out", out));
        let rows = Vertex::source("rows", fanfold::source::MemorySource::from(batch(&[])));
        job.vertex(rows).output(Output::new("copy", local.output_at("moved", Format::Csv)))
    };
    let refusal = moved(&variable("FANFOLD_TEST_S3")).recover().await;
    assert_fails(refusal, fanfold::ErrorKind::Unfinished, "set AWS_ENDPOINT_URL, or");
    moved(&place.relay.as_ref().unwrap().endpoint).recover().await.unwrap();
    place.assert_holds_only(&THREE).await;
    local.assert_holds_only(&THREE).await;
}
