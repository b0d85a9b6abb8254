use std::sync::Arc;

use fanfold::arrow::array::{
    ArrayRef, BinaryArray, DictionaryArray, Float64Array, Int32Array, Int64Array, LargeListArray, ListArray,
    RecordBatch, StringArray, StructArray, TimestampNanosecondArray,
};
use fanfold::arrow::datatypes::{Int8Type, Int32Type, Int64Type};
use fanfold::{ErrorKind, Event};
use parquet::arrow::ArrowWriter;
use parquet::file::properties::WriterProperties;

use crate::structured::{Folder, count_splits, load, load_file};

/// A file with a row group for each 100 rows.
pub(crate) fn file(columns: Vec<(&str, ArrayRef)>) -> Vec<u8> {
    let batch = RecordBatch::try_from_iter(columns).unwrap();
    let properties = WriterProperties::builder().set_max_row_group_row_count(Some(100)).build();
    let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), Some(properties)).unwrap();
    writer.write(&batch).unwrap();
    writer.into_inner().unwrap()
}

pub(crate) fn ids(range: std::ops::Range<i64>) -> (&'static str, ArrayRef) {
    ("id", Arc::new(Int64Array::from_iter_values(range)))
}

fn texts(values: &[&str]) -> ArrayRef {
    Arc::new(StringArray::from(values.to_vec()))
}

fn object(fields: Vec<(&str, ArrayRef)>) -> ArrayRef {
    Arc::new(StructArray::try_from(fields).unwrap())
}

#[test]
fn row_groups_are_shared_among_tasks_and_rows_keep_their_numbers() {
    let folder = Folder::new().with("a.parquet", file(vec![ids(31_800..32_800)]));
    let source = folder.source("id smallint").min_split_size(1);
    for tasks in [1, 3, 40] {
        assert!(count_splits(&source, tasks) >= tasks.min(10));
        let loaded = load(source.clone(), |job| job.parallelism(tasks)).unwrap();
        assert_eq!(loaded.rows, (31_800..32_768).map(|id| format!("{{\"id\":{id}}}")).collect::<Vec<_>>());
        assert_eq!(loaded.faults(), (969..=1000).map(|row| (row, "id", "out_of_range")).collect::<Vec<_>>());
    }
}

#[test]
fn files_that_differ_are_matched_by_name_and_widened() {
    let old = file(vec![
        ("id", Arc::new(Int32Array::from(vec![1]))),
        ("kind", Arc::new(DictionaryArray::<Int8Type>::from_iter(["a"]))),
        ("sizes", Arc::new(LargeListArray::from_iter_primitive::<Int32Type, _, _>([Some([Some(1)])]))),
        ("place", object(vec![("city", texts(&["Oslo"]))])),
    ]);
    let new = file(vec![
        ("place", object(vec![("zip", texts(&["007"])), ("city", texts(&["Rome"]))])),
        ("sizes", Arc::new(ListArray::from_iter_primitive::<Int64Type, _, _>([Some([Some(1 << 40)])]))),
        ("note", texts(&["new"])),
        ids(2..3),
    ]);
    let folder = Folder::new().with("1.parquet", old).with("2.parquet", new).with("_SUCCESS", "");
    assert_eq!(
        load(folder.source(""), |job| job).unwrap().rows,
        [
            r#"{"id":1,"kind":"a","sizes":[1],"place":{"city":"Oslo"}}"#,
            r#"{"id":2,"sizes":[1099511627776],"place":{"city":"Rome","zip":"007"},"note":"new"}"#
        ]
    );
}

#[test]
fn integer_that_a_shared_double_column_would_round_is_rejected() {
    let doubles = file(vec![("id", Arc::new(Float64Array::from(vec![0.5])))]);
    let folder = Folder::new().with("1.parquet", doubles).with("2.parquet", file(vec![ids(1 << 53..(1 << 53) + 2)]));
    let loaded = load(folder.source(""), |job| job).unwrap();
    assert_eq!((loaded.rows.len(), loaded.faults()), (2, vec![(2, "id", "too_precise")]));
}

#[test]
fn types_with_nothing_in_common_are_refused_until_a_schema_settles_them() {
    let folder =
        Folder::new().with("1.parquet", file(vec![ids(1..2)])).with("2.parquet", file(vec![("id", texts(&["2"]))]));
    let error = load(folder.source(""), |job| job).unwrap_err();
    assert!(error.message().contains("`id` is text in") && error.message().contains("2.parquet"), "{error}");
    assert_eq!(load(folder.source("id int"), |job| job).unwrap().rows, [r#"{"id":1}"#, r#"{"id":2}"#]);
}

#[test]
fn value_that_does_not_fit_its_declared_type_rejects_its_row() {
    let doubles = |values: [f64; 2]| Arc::new(Float64Array::from(values.to_vec())) as ArrayRef;
    let instants = |values: [i64; 2]| Arc::new(TimestampNanosecondArray::from(values.to_vec())) as ArrayRef;
    let cases = [
        (doubles([2.0, 2.7]), "int", "2", "too_precise"),
        (doubles([2.0, f64::NAN]), "int", "2", "out_of_range"),
        (doubles([0.5, 0.1]), "real", "0.5", "too_precise"),
        (doubles([19.99, 0.1 + 0.2]), "decimal(20,16)", "19.9900000000000000", "too_precise"),
        (ids(99..101).1, "decimal(4,2)", "99.00", "out_of_range"),
        (ids(1..3).1, "boolean", "true", "out_of_range"),
        (instants([1000, 1001]), "timestamp", "\"1970-01-01T00:00:00.000001\"", "too_precise"),
        (instants([0, 1000]), "date", "\"1970-01-01\"", "too_precise"),
        (texts(&["2024-02-29", "2023-02-29"]), "date", "\"2024-02-29\"", "impossible_date"),
        (Arc::new(BinaryArray::from_vec(vec![b"ok", b"\xff"])), "text", "\"ok\"", "invalid_value"),
        (Arc::new(Int64Array::from(vec![Some(1), None])), "bigint not null", "1", "missing_value"),
    ];
    for (values, declared, good, reason) in cases {
        let loaded = load_file("a.parquet", file(vec![ids(0..2), ("V", values)]), &format!("v {declared}")).unwrap();
        assert_eq!((&loaded.rows, loaded.faults()), (&vec![format!("{{\"v\":{good}}}")], vec![(2, "v", reason)]));
    }
}

#[test]
fn nested_column_declared_as_text_is_json() {
    let loaded = load_file("a.parquet", file(vec![("v", object(vec![ids(1..2)]))]), "v text").unwrap();
    assert_eq!(loaded.rows, [r#"{"v":"{\"id\":1}"}"#]);
}

#[test]
fn every_declared_column_that_cannot_be_read_is_refused_at_once() {
    let error = load_file("a.parquet", file(vec![ids(1..2)]), "id date, missing text").unwrap_err();
    let messages: Vec<_> = error.iter().map(|error| error.message()).collect();
    assert!(
        messages[0].ends_with("cannot be read as date") && messages[1].ends_with("no column `missing`"),
        "{error:?}"
    );
}

#[test]
fn hive_folders_are_columns_whose_values_lose_nothing() {
    let folder = Folder::new()
        .with("top=1/year=2024/zip=007/v=1.10/a%20b=x%2Fy z/1.parquet", file(vec![ids(1..2)]))
        .with("top=1/year=__HIVE_DEFAULT_PARTITION__/zip=12/v=1.1/id=9/2.parquet", file(vec![ids(2..3)]));
    let source = fanfold_source_file::FileSource::new(folder.path("top=1"));
    assert_eq!(
        load(source.clone(), |job| job).unwrap().rows,
        [r#"{"id":1,"year":2024,"zip":"007","v":"1.10","a b":"x/y z"}"#, r#"{"id":2,"zip":"12","v":"1.1"}"#]
    );
    let only_folders =
        load(source.schema(fanfold::schema::parse("top int, year int not null").unwrap()), |job| job).unwrap();
    assert_eq!(only_folders.rows, [r#"{"top":1,"year":2024}"#]);
    assert_eq!(only_folders.faults(), [(1, "year", "missing_value")]);
}

#[test]
fn file_without_rows_keeps_its_schema() {
    let loaded = load_file("a.parquet", file(vec![ids(0..0)]), "").unwrap();
    assert_eq!((loaded.schema.as_str(), loaded.rows.len()), ("id bigint not null", 0));
}

#[test]
fn passing_a_limit_names_it() {
    let nested = |depth| file(vec![("v", (1..depth).fold(ids(0..1).1, |inner, _| object(vec![("v", inner)])))]);
    assert_eq!(load_file("a.parquet", nested(48), "").unwrap().rows.len(), 1);
    assert!(load_file("a.parquet", nested(49), "").unwrap_err().message().contains("nesting limit"));
    let large = file(vec![("v", texts(&[&"x".repeat(17 << 20)]))]);
    assert!(load_file("a.parquet", large, "").unwrap_err().message().contains("size limit"));
}

#[test]
fn truncated_file_is_an_error() {
    let whole = file(vec![ids(0..300)]);
    let cut_at_the_end = [0, 3, 4, 11, whole.len() / 2, whole.len() - 1].map(|length| &whole[..length]);
    for content in cut_at_the_end.into_iter().chain([&whole[whole.len() / 2..]]) {
        let error = load_file("a.parquet", content, "").unwrap_err();
        assert!(error.message().contains("not a whole, valid Parquet file"), "{error}");
    }
}

#[test]
fn damaged_byte_gives_an_error_or_every_row_and_never_a_panic() {
    let lists = ListArray::from_iter_primitive::<Int32Type, _, _>([Some(vec![Some(1), None]), None, Some(vec![])]);
    let whole = file(vec![ids(0..3), ("name", texts(&["a", "b", "a"])), ("sizes", Arc::new(lists))]);
    for at in (0..whole.len()).step_by(7) {
        let mut content = whole.clone();
        content[at] ^= 1 << (at % 8);
        match load_file("a.parquet", content, "") {
            Ok(loaded) => assert_eq!(loaded.rows.len() + loaded.rejected.len(), 3, "byte {at}"),
            Err(error) => assert!(matches!(error.kind(), ErrorKind::Data | ErrorKind::Refused), "byte {at}: {error}"),
        }
    }
}

#[test]
fn file_that_is_replaced_between_row_groups_is_an_error() {
    let folder = Folder::new().with("a.parquet", file(vec![ids(0..300)]));
    let path = folder.path("a.parquet");
    let replace = move |event: &Event<'_>| {
        if matches!(event, Event::Read { .. }) {
            std::fs::write(&path, file(vec![ids(1000..1400)])).unwrap();
        }
    };
    let error = load(folder.source(""), |job| job.on_event(replace)).unwrap_err();
    assert!(error.message().contains("changed"), "{error}");
}
