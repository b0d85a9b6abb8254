//! Mistakes in the settings, and servers that say no.

use std::sync::Arc;

use fanfold::ErrorKind::{Invalid, Refused, Transient};
use fanfold::arrow::datatypes::{DataType, Field, IntervalUnit, Schema};
use fanfold::output::{Mode, OutputFormat};
use fanfold_sink_file::{Compression, FileOutput, Format};

use crate::support::{assert_fails, batch, s3_at, variable};

#[test]
fn every_mistake_is_reported_at_once_with_its_setting() {
    let output = FileOutput::new("gs://lake/x", Format::Jsonl)
        .mode(Mode::Upsert)
        .compression(Compression::Snappy)
        .file_size(0)
        .spreadsheet_safe(true)
        .partition_by(["id", "id", "lable"]);
    let error = output.check_settings(&batch(&[]).schema()).unwrap_err();
    let settings: Vec<_> = error.iter().map(|error| error.setting().unwrap()).collect();
    assert_eq!(
        settings,
        ["mode", "compression", "file_size", "spreadsheet_safe", "path", "partition_by", "partition_by"]
    );
    assert!(error.iter().all(|error| error.kind() == Invalid));
}

#[test]
fn partitioning_that_cannot_work_is_refused() {
    let (output, schema) = (FileOutput::new("out", Format::Csv), batch(&[]).schema());
    assert_fails(output.clone().mode(Mode::ReplacePartitions).check_settings(&schema), Invalid, "needs `partition_by`");
    assert_fails(output.partition_by(["id", "label"]).check_settings(&schema), Invalid, "no column is left");
}

#[test]
fn column_that_a_format_cannot_hold_is_refused_by_name() {
    let by_number = Field::new_map(
        "odd",
        "entries",
        Field::new("key", DataType::Int32, false),
        Field::new("value", DataType::Utf8, true),
        false,
        true,
    );
    for (format, field) in [
        (Format::Csv, Field::new_list("odd", Field::new_list_field(DataType::Int32, true), true)),
        (Format::Jsonl, by_number),
        (Format::Parquet, Field::new("odd", DataType::Interval(IntervalUnit::MonthDayNano), true)),
    ] {
        let refusal = FileOutput::new("out", format).check_settings(&Arc::new(Schema::new(vec![field])));
        assert_fails(refusal, Invalid, "cannot hold the column `odd`");
    }
}

#[test]
fn names_of_formats_parse_in_any_case_and_unknown_ones_list_the_rest() {
    assert_eq!("JSONL".parse::<Format>().unwrap(), Format::Jsonl);
    assert_eq!("uncompressed".parse::<Compression>().unwrap(), Compression::None);
    assert_fails("orc".parse::<Format>(), Invalid, "parquet, csv, jsonl");
}

#[tokio::test]
async fn server_that_hangs_up_is_reported_before_reading() {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let endpoint = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(async move { while listener.accept().await.is_ok() {} });
    let output = FileOutput::new("s3://lake/events", Format::Csv).s3(s3_at(&endpoint));
    assert_fails(output.destination("job", &batch(&[]).schema()).await, Transient, &format!("cannot reach {endpoint}"));
}

#[tokio::test]
#[ignore = "needs MinIO; run scripts/test"]
async fn wrong_secret_and_missing_bucket_are_refused_before_reading() {
    let (s3, schema) = (s3_at(&variable("FANFOLD_TEST_S3")), batch(&[]).schema());
    let no_bucket = FileOutput::new("s3://no-such-bucket/events", Format::Csv).s3(s3.clone());
    assert_fails(no_bucket.destination("job", &schema).await, Refused, "create the bucket");
    let wrong = FileOutput::new("s3://lake/events", Format::Csv).s3(s3.credentials("testkey", "hunter2"));
    let error = wrong.destination("job", &schema).await.unwrap_err();
    assert!(!format!("{error:?} {wrong:?}").contains("hunter2"));
    assert_fails::<()>(Err(error), Refused, "check the AWS credentials");
}
