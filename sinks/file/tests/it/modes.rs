//! What each mode does to the files that are already there.

use std::sync::Arc;

use fanfold::ErrorKind::Refused;
use fanfold::arrow::array::{ArrayRef, Int64Array, StringArray, StringViewArray};
use fanfold::output::Mode;
use fanfold_sink_file::{Compression, Format};

use crate::support::{Place, assert_fails, batch, columns, owned};

in_both_places![
    committed_folder_holds_only_parts_and_empty_markers,
    replace_partitions_keeps_the_others_and_replace_removes_them,
    replace_refuses_the_files_of_others_unless_told,
    replace_partitions_minds_only_foreign_files_in_its_partitions,
    append_that_does_not_fit_is_refused_before_reading,
    replace_partitions_with_another_schema_is_refused_unless_all_are_replaced,
    zero_rows_leave_one_schema_file_which_later_rows_remove,
];

async fn committed_folder_holds_only_parts_and_empty_markers(place: Place) {
    place.base.put("events/_SUCCESS", "{}").await.unwrap();
    let batches = [batch(&[(1, "a")]), batch(&[]), batch(&[(2, "b")])];
    let report = place.job("job", place.output(), &batches).run().await.unwrap();
    let keys = place.keys().await;
    assert!(keys[0].starts_with("events/_COMMIT-a8cb4167536acdd9-"), "{keys:?}");
    assert!(keys[0].ends_with(&format!("-000001_{}", report.run)), "{keys:?}");
    assert_eq!(keys[1], "events/_SUCCESS");
    for key in &keys[..2] {
        assert_eq!(place.base.get(key).await.unwrap().unwrap(), "");
    }
    for key in &keys[2..] {
        // Ownership rests on this hash, so it may never change.
        assert!(key.starts_with(&format!("events/part-a8cb4167536acdd9-000001_{}-", report.run)), "{key}");
        assert!(key.ends_with("-00000.parquet"), "{key}");
    }
    place.assert_holds_only(&[(1, "a"), (2, "b")]).await;
    assert_eq!(place.notes().await, [""; 0]);
}

async fn replace_partitions_keeps_the_others_and_replace_removes_them(place: Place) {
    let output = place.output().partition_by(["label"]).mode(Mode::ReplacePartitions);
    place.run(output.clone(), batch(&[(1, "a"), (2, "ab"), (3, "b")])).await.unwrap();
    place.run(output.clone(), batch(&[(4, "a"), (5, "c")])).await.unwrap();
    place.run(output.clone(), batch(&[])).await.unwrap();
    place.assert_holds_only(&[(2, "ab"), (3, "b"), (4, "a"), (5, "c")]).await;

    place.journal().delete_all().await.unwrap();
    place.run(output.mode(Mode::Replace), batch(&[(6, "b")])).await.unwrap();
    place.assert_holds_only(&[(6, "b")]).await;
}

async fn replace_refuses_the_files_of_others_unless_told(place: Place) {
    place.job("other", place.output(), &[batch(&[(1, "a")])]).run().await.unwrap();
    place.base.put("events/input/orders.csv", "id\n").await.unwrap();
    place.base.put("events/.keep", "").await.unwrap();
    let (output, before) = (place.output().mode(Mode::Replace), place.keys().await);
    let job = place.job("job", output.clone(), &[batch(&[(2, "b")])]);
    assert_fails(job.check().await, Refused, "2 files that this job did not write, such as input/orders.csv");
    assert_fails(job.run().await, Refused, "replace_foreign");
    assert_eq!(place.keys().await, before);

    place.run(output.replace_foreign(true), batch(&[(2, "b")])).await.unwrap();
    assert_eq!(place.rows().await, owned(&[(2, "b")]));
    let keys = place.keys().await;
    assert!(keys.len() == 5 && place.parts().await.len() == 1 && keys[0] == "events/.keep", "{keys:?}");
}

async fn replace_partitions_minds_only_foreign_files_in_its_partitions(place: Place) {
    let output = place.output().partition_by(["label"]).mode(Mode::ReplacePartitions);
    place.job("other", output.clone(), &[batch(&[(1, "a")])]).run().await.unwrap();
    place.run(output.clone(), batch(&[(2, "b")])).await.unwrap();
    assert_fails(place.run(output.clone(), batch(&[(3, "a")])).await, Refused, "did not write, label=a/part-");
    place.assert_holds_only(&[(1, "a"), (2, "b")]).await;
    place.run(output.replace_foreign(true), batch(&[(3, "a")])).await.unwrap();
    place.assert_holds_only(&[(2, "b"), (3, "a")]).await;
}

async fn append_that_does_not_fit_is_refused_before_reading(place: Place) {
    let number: ArrayRef = Arc::new(Int64Array::from(vec![2]));
    let text: ArrayRef = Arc::new(StringArray::from(vec!["b"]));
    let renamed = columns([("id", number.clone()), ("name", text.clone())]);
    let narrower = columns([("id", number.clone())]);
    let retyped = columns([("id", text.clone()), ("label", text.clone())]);
    let reordered = columns([("label", text), ("id", number.clone())]);
    let as_view = columns([("id", number), ("label", Arc::new(StringViewArray::from(vec!["b"])) as ArrayRef)]);
    for (format, compression, (misfit, words)) in [
        (Format::Parquet, Compression::Zstd, (&retyped, "has the column `id` as Int64, not Utf8")),
        (Format::Csv, Compression::Gzip, (&reordered, "has its columns in another order")),
        (Format::Jsonl, Compression::Zstd, (&retyped, "has the column `id` as a number, not text")),
    ] {
        let output = place.output_at(&format.to_string(), format).compression(compression);
        place.run(output.clone(), batch(&[(1, "a")])).await.unwrap();
        for (rows, words) in
            [(&renamed, "has no column `name`"), (&narrower, "`label`, which the rows lack"), (misfit, words)]
        {
            assert_fails(place.job("job", output.clone(), std::slice::from_ref(rows)).check().await, Refused, words);
        }
        let partitioned = output.clone().partition_by(["label"]);
        assert_fails(place.run(partitioned, batch(&[(2, "b")])).await, Refused, "they are not partitioned");
        place.run(output, as_view.clone()).await.unwrap();
    }
    let other_format = place.output_at("parquet", Format::Csv);
    assert_fails(place.run(other_format, batch(&[(3, "c")])).await, Refused, "is parquet, not csv");
    assert_eq!(place.rows_at("parquet").await, owned(&[(1, "a"), (2, "b")]));
}

async fn replace_partitions_with_another_schema_is_refused_unless_all_are_replaced(place: Place) {
    let output = place.output().partition_by(["label"]).mode(Mode::ReplacePartitions);
    place.run(output.clone(), batch(&[(1, "a"), (2, "b")])).await.unwrap();
    let rows = batch(&[(3, "a"), (4, "b")]);
    let wider = columns([("id", rows["id"].clone()), ("label", rows["label"].clone()), ("more", rows["id"].clone())]);
    assert_fails(place.run(output.clone(), wider.slice(0, 1)).await, Refused, "has no column `more`");
    place.assert_holds_only(&[(1, "a"), (2, "b")]).await;
    place.run(output, wider).await.unwrap();
    place.assert_holds_only(&[(3, "a"), (4, "b")]).await;
}

async fn zero_rows_leave_one_schema_file_which_later_rows_remove(place: Place) {
    let output = place.output().partition_by(["label"]);
    let schema_files = async || place.keys().await.iter().filter(|key| key.starts_with("events/part-")).count();
    for _ in 0..2 {
        place.run(output.clone(), batch(&[])).await.unwrap();
        // Beside `_SUCCESS` and the commit's marker.
        assert_eq!((schema_files().await, place.keys().await.len()), (1, 3));
    }
    place.run(output.clone(), batch(&[(1, "a")])).await.unwrap();
    place.run(output.clone(), batch(&[])).await.unwrap();
    assert_eq!(schema_files().await, 0);
    place.assert_holds_only(&[(1, "a")]).await;

    for _ in 0..2 {
        place.run(output.clone().mode(Mode::Replace), batch(&[])).await.unwrap();
        assert_eq!((schema_files().await, place.keys().await.len()), (1, 3));
    }
    place.job("other", output, &[batch(&[(2, "b")])]).run().await.unwrap();
    assert_eq!(schema_files().await, 0);
    place.assert_holds_only(&[(2, "b")]).await;
}

#[cfg(unix)]
#[tokio::test]
async fn replace_removes_a_link_and_not_what_it_points_to() {
    let place = Place::folder();
    let base = place.base.local_path().unwrap();
    place.base.put("elsewhere/precious.txt", "kept").await.unwrap();
    std::fs::create_dir(base.join("events")).unwrap();
    std::os::unix::fs::symlink(base.join("elsewhere"), base.join("events/link")).unwrap();
    place.run(place.output().mode(Mode::Replace).replace_foreign(true), batch(&[(1, "a")])).await.unwrap();
    assert_eq!(place.base.get("elsewhere/precious.txt").await.unwrap().unwrap(), "kept");
    assert!(!base.join("events/link").exists());
}

#[cfg(unix)]
#[tokio::test]
async fn a_partition_folder_that_is_a_link_is_refused() {
    let place = Place::folder();
    let base = place.base.local_path().unwrap();
    std::fs::create_dir(base.join("elsewhere")).unwrap();
    std::fs::create_dir(base.join("events")).unwrap();
    std::os::unix::fs::symlink(base.join("elsewhere"), base.join("events/label=a")).unwrap();
    let output = place.output().partition_by(["label"]).mode(Mode::ReplacePartitions);
    assert_fails(place.run(output, batch(&[(1, "a")])).await, Refused, "is a link");
    assert_eq!(std::fs::read_dir(base.join("elsewhere")).unwrap().count(), 0);
}
