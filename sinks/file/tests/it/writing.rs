//! The bytes and the names of the files.

use std::sync::Arc;

use bytes::Bytes;
use fanfold::ErrorKind::Data;
use fanfold::arrow::array::{
    ArrayRef, AsArray, BinaryArray, Float64Array, Int64Array, StringArray, TimestampMicrosecondArray,
};
use fanfold_sink_file::{Compression, FileOutput, Format};
use parquet::arrow::arrow_reader::{ArrowReaderOptions, ParquetRecordBatchReaderBuilder, RowSelection};
use parquet::basic::Encoding;
use parquet::file::metadata::{PageIndexPolicy, ParquetMetaDataReader};

use crate::support::{Place, Row, assert_fails, batch, batch_of, columns};

in_both_places![file_size_cuts_files_and_keeps_the_rows_in_order, file_of_several_parts_comes_out_whole];

async fn text_of(output: impl FnOnce(&Place) -> FileOutput, rows: fanfold::arrow::array::RecordBatch) -> String {
    let place = Place::folder();
    place.run(output(&place), rows).await.unwrap();
    let file = place.base.get(&place.parts().await[0]).await.unwrap().unwrap();
    String::from_utf8(file.to_vec()).unwrap()
}

fn random_rows(count: i64, width: usize) -> Vec<Row> {
    let mut random = fastrand::Rng::with_seed(7);
    (0..count).map(|id| (id, (0..width).map(|_| random.alphanumeric()).collect())).collect()
}

async fn file_size_cuts_files_and_keeps_the_rows_in_order(place: Place) {
    let rows = random_rows(10_000, 20);
    for format in [Format::Parquet, Format::Csv, Format::Jsonl] {
        let name = format.to_string();
        place.run(place.output_at(&name, format).file_size(50_000), batch_of(&rows)).await.unwrap();
        let sizes: Vec<_> = place.base.child(&name).list().await.unwrap().iter().map(|file| file.size).collect();
        let [0, 0, full @ .., last] = &sizes[..] else { panic!("{sizes:?}") };
        assert!(
            full.len() >= 3 && full.iter().all(|size| (40_000..62_500).contains(size)) && *last < 62_500,
            "{sizes:?}"
        );
    }
    assert!(place.rows_as_stored("parquet").await == rows);
}

async fn file_of_several_parts_comes_out_whole(place: Place) {
    let filler = "x".repeat(100_000);
    let rows: Vec<_> = (0..120).map(|id| (id, format!("{id}{filler}"))).collect();
    place.run(place.output().compression(Compression::None), batch_of(&rows)).await.unwrap();
    assert!(place.base.list().await.unwrap()[2].size > 10 << 20);
    assert!(place.rows().await == rows);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn many_partitions_beyond_the_memory_get_one_file_each_in_order() {
    let place = Place::folder();
    let rows: Vec<Row> = (0..120_000).map(|id| (id, format!("{:03}", id * 7 % 300))).collect();
    let batches: Vec<_> = rows.chunks(8000).map(batch_of).collect();
    let job = place.job("job", place.output().partition_by(["label"]), &batches);
    job.parallelism(1).memory(1 << 20).run().await.unwrap();
    assert_eq!(place.parts().await.len(), 300);
    let mut expected = rows;
    expected.sort_by(|a, b| a.1.cmp(&b.1));
    assert!(place.rows_as_stored("events").await == expected);
}

#[tokio::test]
async fn too_many_partitions_name_the_limit_and_write_nothing() {
    let place = Place::folder();
    let rows: Vec<Row> = (0..20_001).map(|id| (id, String::new())).collect();
    let result = place.run(place.output().partition_by(["id"]), batch_of(&rows)).await;
    assert_fails(result, Data, "by `id` passes the limit of 20000 open partitions");
    assert_eq!([place.keys().await, place.leftovers().await].concat(), [""; 0]);
}

#[tokio::test]
async fn value_that_spells_the_null_partition_is_refused() {
    let place = Place::folder();
    let result = place.run(place.output().partition_by(["label"]), batch(&[(1, "__HIVE_DEFAULT_PARTITION__")])).await;
    assert_fails(result, Data, "would take for null");
}

#[tokio::test]
async fn dictionary_is_kept_for_few_values_and_dropped_for_many() {
    let place = Place::folder();
    let rows = batch_of(&random_rows(5000, 12));
    let few: ArrayRef = Arc::new(Int64Array::from_iter_values((0..5000).map(|row| row % 500)));
    let all = columns([("id", rows["id"].clone()), ("label", rows["label"].clone()), ("few", few)]);
    let small_batches: Vec<_> = (0..50).map(|at| all.slice(at * 100, 100)).collect();
    place.job("job", place.output(), &small_batches).parallelism(1).run().await.unwrap();
    let file = place.base.get(&place.parts().await[0]).await.unwrap().unwrap();
    let footer = ParquetMetaDataReader::new().parse_and_finish(&file).unwrap();
    let chunks = footer.row_group(0).columns();
    assert_eq!(
        chunks.iter().map(|chunk| chunk.dictionary_page_offset().is_some()).collect::<Vec<_>>(),
        [false, false, true]
    );
    assert!(chunks[0].encodings().any(|encoding| encoding == Encoding::DELTA_BINARY_PACKED));
    assert!(chunks.iter().all(|chunk| chunk.statistics().is_some()));
}

async fn parquet_of(text: Vec<Option<String>>) -> Bytes {
    let place = Place::folder();
    let rows = columns([("text", Arc::new(StringArray::from(text)) as ArrayRef)]);
    place.job("job", place.output(), &[rows]).parallelism(1).run().await.unwrap();
    place.base.get(&place.parts().await[0]).await.unwrap().unwrap()
}

#[tokio::test]
async fn bounds_of_text_hold_every_value() {
    let mut random = fastrand::Rng::with_seed(9);
    let letters = ['\0', 'a', 'é', '\u{d7ff}', char::MAX];
    for case in 0..60 {
        let start = random.choice(letters).unwrap().to_string().repeat(random.usize(..40));
        let mut text = || (0..random.usize(..6)).map(|_| random.choice(letters).unwrap()).collect::<String>();
        // Every tenth case has enough distinct values for plain pages.
        let (rows, end) = if case % 10 == 0 { (2000, usize::MAX) } else { (40, 1) };
        let values: Vec<_> =
            (0..rows).map(|row| (row % 4 > 0).then(|| format!("{start}{}{}", text(), row % end))).collect();
        let footer = ParquetMetaDataReader::new().parse_and_finish(&parquet_of(values.clone()).await).unwrap();
        let Some(bounds) = footer.row_group(0).column(0).statistics() else {
            assert!(case % 10 == 0 && start.len() > 40, "only prose has no bounds");
            continue;
        };
        let [least, greatest] =
            [bounds.min_bytes_opt(), bounds.max_bytes_opt()].map(|bytes| str::from_utf8(bytes.unwrap()).unwrap());
        let present = || values.iter().flatten().map(String::as_str);
        assert!(present().all(|value| least <= value && value <= greatest), "{case}");
        assert_eq!(bounds.min_is_exact(), present().min() == Some(least));
        assert_eq!(bounds.max_is_exact(), present().max() == Some(greatest));
        assert_eq!((bounds.null_count_opt(), least.len() <= 64), (Some(rows as u64 / 4), true));
    }
}

#[tokio::test]
async fn index_of_text_pages_leads_to_the_rows_asked_for() {
    // A dictionary that overflows, and plain pages after it.
    let text = |row: usize| (!row.is_multiple_of(7)).then(|| format!("{:0>20}", row.max(5000)));
    let file = parquet_of((0..90_000).map(text).collect()).await;
    let options = ArrowReaderOptions::new().with_offset_index_policy(PageIndexPolicy::Required);
    let wanted = [19_998..20_002, 44_000..44_003, 89_990..90_000];
    let reader = ParquetRecordBatchReaderBuilder::try_new_with_options(file, options).unwrap();
    let selection = RowSelection::from_consecutive_ranges(wanted.clone().into_iter(), 90_000);
    let read = reader.with_row_selection(selection).build().unwrap().next().unwrap().unwrap();
    assert_eq!(read["text"].as_string::<i32>(), &wanted.into_iter().flatten().map(text).collect::<StringArray>());
}

#[tokio::test]
async fn csv_keeps_null_apart_from_the_empty_string() {
    let text = StringArray::from(vec![None, Some(""), Some("a,\"b\"\n"), Some(" x"), Some("=1")]);
    let bytes = BinaryArray::from(vec![None, Some(&b""[..]), Some(b"\x00\xff"), None, None]);
    let rows = columns([("a b", Arc::new(text) as ArrayRef), ("c,d", Arc::new(bytes))]);
    let expected = "a b,\"c,d\"\n,\n\"\",\\x\n\"a,\"\"b\"\"\n\",\\x00ff\n\" x\",\n=1,\n";
    assert_eq!(text_of(|place| place.output_at("events", Format::Csv), rows).await, expected);
}

#[tokio::test]
async fn spreadsheet_safe_defuses_formulas_in_text_and_header_but_not_numbers() {
    let rows = batch(&[(-1, "=1+1"), (2, "+x"), (3, "-x"), (4, "@x"), (5, "\tx"), (6, " =\"x\""), (7, "a=b")]);
    let rows = columns([("id", rows["id"].clone()), ("=label", rows["label"].clone())]);
    let expected =
        "id,\"'=label\"\n-1,\"'=1+1\"\n2,\"'+x\"\n3,\"'-x\"\n4,\"'@x\"\n5,\"'\tx\"\n6,\"' =\"\"x\"\"\"\n7,a=b\n";
    assert_eq!(text_of(|place| place.output_at("events", Format::Csv).spreadsheet_safe(true), rows).await, expected);
}

#[tokio::test]
async fn jsonl_keeps_nan_and_infinity_apart_from_null() {
    let numbers = Float64Array::from(vec![Some(f64::NAN), Some(f64::NEG_INFINITY), None, Some(1e300), Some(0.1)]);
    let expected = "{\"x\":\"NaN\"}\n{\"x\":\"-Infinity\"}\n{\"x\":null}\n{\"x\":1e300}\n{\"x\":0.1}\n";
    let rows = columns([("x", Arc::new(numbers) as ArrayRef)]);
    assert_eq!(text_of(|place| place.output_at("events", Format::Jsonl), rows).await, expected);
}

#[tokio::test]
async fn time_that_text_cannot_show_is_an_error_naming_the_column() {
    let place = Place::folder();
    let rows = columns([("at", Arc::new(TimestampMicrosecondArray::from(vec![i64::MAX])) as ArrayRef)]);
    for format in [Format::Csv, Format::Jsonl] {
        assert_fails(place.run(place.output_at("events", format), rows.clone()).await, Data, "column `at`");
    }
    assert_eq!([place.keys().await, place.leftovers().await].concat(), [""; 0]);
}
