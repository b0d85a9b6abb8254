//! What a plan says that it deletes.

use fanfold::output::{Deleted, Mode};
use fanfold_sink_file::{Compression, FileOutput, Format};

use crate::support::{Place, batch, batch_of};

in_both_places![
    replace_counts_the_rows_of_every_format,
    partition_replace_counts_only_what_goes,
    schema_file_is_no_deletion,
    rows_of_foreign_or_damaged_files_are_unknown,
];

const ROWS: [(i64, &str); 3] = [(1, "two\nlines"), (2, "a \" and\n\"more\""), (3, "two\nlines")];

async fn planned(place: &Place, output: FileOutput, rows: &[(i64, &str)]) -> Deleted {
    let mut run = place.begin("job", 9, output).await;
    run.accept("0", rows).await;
    let deleted = run.prepare().await.unwrap()[0].deleted("out");
    run.committer.abort_job().await.unwrap();
    deleted
}

async fn replace_counts_the_rows_of_every_format(place: Place) {
    for format in [Format::Parquet, Format::Csv, Format::Jsonl] {
        for compression in [Compression::None, Compression::Gzip, Compression::Zstd] {
            let output = place.output_at(&format!("{format}-{compression}"), format).compression(compression);
            place.run(output.clone(), batch(&ROWS)).await.unwrap();
            assert_eq!(planned(&place, output.clone(), &ROWS).await, Deleted::new());
            let deleted = planned(&place, output.mode(Mode::Replace), &[]).await;
            assert_eq!(deleted, Deleted::new().rows(3).files(1), "{format} {compression}");
        }
    }
}

async fn partition_replace_counts_only_what_goes(place: Place) {
    let output = place.output().partition_by(["label"]);
    place.run(output.clone(), batch(&[(1, "a"), (2, "a"), (3, "b")])).await.unwrap();
    place.run(output.clone(), batch(&[(4, "a")])).await.unwrap();
    let some = output.clone().mode(Mode::ReplacePartitions);
    assert_eq!(
        planned(&place, some.clone(), &[(5, "a"), (6, "c")]).await,
        Deleted::new().rows(3).files(2).partitions(1)
    );
    assert!(planned(&place, some, &[(6, "c")]).await.is_nothing());
    assert_eq!(planned(&place, output.mode(Mode::Replace), &[]).await, Deleted::new().rows(4).files(3).partitions(2));
}

async fn schema_file_is_no_deletion(place: Place) {
    let output = place.output().mode(Mode::Replace);
    place.run(output.clone(), batch(&[])).await.unwrap();
    assert_eq!(planned(&place, output, &ROWS).await, Deleted::new().rows(0).files(0));
}

async fn rows_of_foreign_or_damaged_files_are_unknown(place: Place) {
    let output = place.output().mode(Mode::Replace).replace_foreign(true);
    for (key, content) in [("events/headless.csv", "1,a\n"), ("events/cut.parquet", "PAR1")] {
        place.base.put(key, content).await.unwrap();
        assert_eq!(planned(&place, output.clone(), &[]).await, Deleted::new().files(1));
        place.base.delete(key).await.unwrap();
    }
}

#[tokio::test]
async fn rows_of_large_text_are_not_counted() {
    let place = Place::folder();
    let output = place.output_at("events", Format::Csv).mode(Mode::Replace);
    let rows: Vec<_> = (0..9).map(|id| (id, "x".repeat(1 << 20))).collect();
    place.job("job", output.clone(), &[batch_of(&rows)]).parallelism(1).run().await.unwrap();
    assert_eq!(planned(&place, output, &[]).await, Deleted::new().files(1));
}
