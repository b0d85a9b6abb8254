//! What a folder shows of a job's commits.

use std::fs::{self, File};
use std::time::{Duration, SystemTime};

use fanfold::ErrorKind::Refused;
use fanfold::output::{CommitMark, Destination, Mode, OutputFormat, Published};
use fanfold_sink_file::FileOutput;

use crate::support::{Place, assert_fails, batch};

in_both_places![
    one_marker_shows_the_latest_run_with_rows_and_outlasts_the_files,
    folder_without_markers_shows_the_run_of_its_newest_file,
    replace_removes_the_markers_of_its_other_journals,
    partition_replace_that_changes_nothing_is_marked,
    folder_that_is_deleted_during_a_run_is_not_made_again,
];

async fn destination(output: &FileOutput) -> Destination {
    output.destination("job", &batch(&[]).schema()).await.unwrap()
}

async fn published(output: &FileOutput) -> Published {
    output.published("job", &destination(output).await).await.unwrap().unwrap()
}

fn marked(marks: Vec<CommitMark>) -> Published {
    Published::new(marks).with_removable_marks()
}

async fn markers(place: &Place) -> Vec<String> {
    place.keys().await.into_iter().filter(|key| key.contains("/_COMMIT-")).collect()
}

fn runs_of(published: &Published) -> Vec<(u64, &str)> {
    published.marks().iter().map(|mark| (mark.sequence(), mark.run_id())).collect()
}

async fn one_marker_shows_the_latest_run_with_rows_and_outlasts_the_files(place: Place) {
    let output = place.output();
    assert_eq!(published(&output).await, marked(Vec::new()).missing());
    // A backup from now must show its age when it is restored.
    let first = place.run(output.clone(), batch(&[])).await.unwrap();
    assert_eq!(runs_of(&published(&output).await), [(1, first.run.as_str())]);

    place.run(output.clone(), batch(&[(1, "a")])).await.unwrap();
    let last = place.run(output.clone(), batch(&[(2, "b")])).await.unwrap();
    place.run(output.clone(), batch(&[])).await.unwrap();
    assert_eq!(markers(&place).await.len(), 1);
    place.base.delete_many(&place.parts().await).await.unwrap();
    assert_eq!(runs_of(&published(&output).await), [(3, last.run.as_str())]);
}

async fn folder_without_markers_shows_the_run_of_its_newest_file(place: Place) {
    let output = place.output().partition_by(["label"]);
    let first = place.run(output.clone(), batch(&[(1, "z")])).await.unwrap();
    let second = place.run(output.clone(), batch(&[(2, "a")])).await.unwrap();
    place.job("other", output.clone(), &[batch(&[(3, "m")])]).run().await.unwrap();

    // One destination for every look, as the epochs of a following job have.
    let destination = destination(&output).await;
    let look = async || output.published("job", &destination).await.unwrap().unwrap();
    assert!(look().await.marks()[0].journal_id().is_some());
    place.base.delete_many(&markers(&place).await).await.unwrap();
    assert_eq!(look().await.marks(), [CommitMark::inferred(2, &second.run)]);
    place.base.child("events/label=a").delete_all().await.unwrap();
    assert_eq!(look().await.marks(), [CommitMark::inferred(1, &first.run)]);
    place.base.child("events/label=z").delete_all().await.unwrap();
    assert_eq!(look().await, marked(Vec::new()));
    place.base.child("events").delete_all().await.unwrap();
    assert!(!look().await.exists());
}

async fn replace_removes_the_markers_of_its_other_journals(place: Place) {
    let output = place.output().mode(Mode::Replace);
    for id in 0..3 {
        place.journal().delete_all().await.unwrap();
        let report = place.run(output.clone(), batch(&[(id, "a")])).await.unwrap();
        assert_eq!(runs_of(&published(&output).await), [(1, report.run.as_str())]);
    }
    assert_eq!(markers(&place).await.len(), 1);
}

async fn partition_replace_that_changes_nothing_is_marked(place: Place) {
    let output = place.output().partition_by(["label"]).mode(Mode::ReplacePartitions);
    place.run(output.clone(), batch(&[(1, "a")])).await.unwrap();
    let idle = place.run(output.clone(), batch(&[])).await.unwrap();
    assert_eq!(runs_of(&published(&output).await), [(2, idle.run.as_str())]);
}

async fn folder_that_is_deleted_during_a_run_is_not_made_again(place: Place) {
    let output = place.output();
    let mut first = place.begin("job", 1, output.clone()).await;
    first.accept("0", &[(1, "a")]).await;
    first.complete().await;

    let mut second = place.begin("job", 2, output.clone()).await;
    assert!(published(&output).await.exists());
    second.accept("0", &[(2, "b")]).await;
    place.base.child("events").delete_all().await.unwrap();
    assert_fails(second.prepare().await, Refused, "was deleted during the run");
    second.committer.abort_job().await.unwrap();
    assert!(!published(&output).await.exists());
}

#[tokio::test]
async fn newest_file_is_found_by_its_time_and_not_by_its_number() {
    let place = Place::folder();
    let first = place.run(place.output(), batch(&[(1, "a")])).await.unwrap();
    place.run(place.output(), batch(&[(2, "b")])).await.unwrap();
    place.base.delete_many(&markers(&place).await).await.unwrap();
    let second = File::open(place.base.local_path().unwrap().join(&place.parts().await[1])).unwrap();
    second.set_modified(SystemTime::now() - Duration::from_secs(60)).unwrap();
    assert_eq!(published(&place.output()).await.marks(), [CommitMark::inferred(1, first.run)]);
}

#[tokio::test]
async fn folder_with_no_entry_gives_its_birth_time_where_there_is_one() {
    let place = Place::folder();
    let (folder, bare) = (place.base.local_path().unwrap().join("events"), marked(Vec::new()));
    fs::create_dir(&folder).unwrap();
    let born = folder.metadata().unwrap().created().into_iter();
    assert_eq!(published(&place.output()).await, born.fold(bare.clone(), Published::empty_and_created_at));
    fs::write(folder.join(".keep"), "").unwrap();
    assert_eq!(published(&place.output()).await, bare);
}
