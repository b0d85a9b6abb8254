//! What pyarrow, DuckDB and Polars make of the files.

use std::sync::Arc;

use fanfold::arrow::array::{
    ArrayRef, BinaryArray, Decimal128Array, DictionaryArray, Int64Array, ListArray, RecordBatch, StringArray,
    TimestampMicrosecondArray, UInt64Array,
};
use fanfold::arrow::compute::cast;
use fanfold::arrow::datatypes::{DataType, Int8Type, Int32Type, TimeUnit};
use fanfold::output::Mode;
use fanfold_sink_file::{Compression, FileOutput, Format};
use serde_json::{Value, json};

use crate::support::{Place, batch, columns, variable};

/// Outputs to read back in one Python process, each with its columns and rows.
struct Expectations<'a> {
    place: &'a Place,
    outputs: Vec<(String, Format, Value)>,
}

impl<'a> Expectations<'a> {
    fn new(place: &'a Place) -> Self {
        Self { place, outputs: Vec::new() }
    }

    async fn write(
        &mut self,
        (name, format): (&str, Format),
        settings: impl FnOnce(FileOutput) -> FileOutput,
        rows: &RecordBatch,
        expected: Value,
    ) {
        self.place.run(settings(self.place.output_at(name, format)), rows.clone()).await.unwrap();
        let names: Vec<_> = rows.schema().fields().iter().map(|field| field.name().clone()).collect();
        self.outputs.push((
            self.place.base.child(name).location(),
            format,
            json!({"columns": names, "rows": expected}),
        ));
    }

    async fn check(self) {
        let outputs: Vec<_> =
            self.outputs.iter().map(|(place, format, _)| json!([place, format.to_string()])).collect();
        let mut python = tokio::process::Command::new(variable("FANFOLD_TEST_PYTHON"));
        let read =
            python.args(["-c", include_str!("read_back.py"), &json!(outputs).to_string()]).output().await.unwrap();
        assert!(read.status.success(), "{}", String::from_utf8_lossy(&read.stderr));
        let lines: Vec<_> = str::from_utf8(&read.stdout).unwrap().lines().collect();
        assert_eq!(lines.len(), self.outputs.len());
        for (line, (place, _, expected)) in lines.into_iter().zip(&self.outputs) {
            let seen: Value = serde_json::from_str(line).unwrap();
            for reader in ["pyarrow", "duckdb", "polars"] {
                assert!(&seen[reader] == expected, "{reader} read {place} as {:.2000}", seen[reader].to_string());
            }
        }
    }
}

fn numbered(name: &str, values: &[Option<&str>]) -> (RecordBatch, Value) {
    let ids: ArrayRef = Arc::new(Int64Array::from_iter_values(0..values.len() as i64));
    let rows = columns([("id", ids), (name, Arc::new(StringArray::from(values.to_vec())) as ArrayRef)]);
    (rows, values.iter().enumerate().map(|row| json!(row)).collect())
}

fn parsed(text: &str, data_type: DataType) -> ArrayRef {
    cast(&StringArray::from(vec![Some(text), None]), &data_type).unwrap()
}

async fn odd_partitions_and_empty_outputs_are_read_by_all(place: Place) {
    let mut expect = Expectations::new(&place);
    let odd =
        ["a/b", "..", ".", "", "a=b", "100%", "%2F", "a b+c", " é 日本 ", "\\x\n\t", "*?[#", "_hidden", "NULL", "null"];
    let (rows, expected) = numbered("label", &odd.map(Some).into_iter().chain([None]).collect::<Vec<_>>());
    expect.write(("odd", Format::Parquet), |output| output.partition_by(["label"]), &rows, expected).await;
    for (index, name) in ["my label", "größe: '#1'"].into_iter().enumerate() {
        let (rows, expected) = numbered(name, &[Some("x")]);
        expect
            .write((&format!("name{index}"), Format::Parquet), |output| output.partition_by([name]), &rows, expected)
            .await;
    }

    let by_label = |output: FileOutput| output.partition_by(["label"]);
    for format in [Format::Parquet, Format::Csv] {
        expect.write((&format!("first-{format}"), format), by_label, &batch(&[]), json!([])).await;
    }
    place.run(by_label(place.output_at("emptied", Format::Parquet)), batch(&[(1, "a")])).await.unwrap();
    expect
        .write(("emptied", Format::Parquet), |output| by_label(output).mode(Mode::Replace), &batch(&[]), json!([]))
        .await;
    place.run(by_label(place.output_at("filled", Format::Parquet)), batch(&[])).await.unwrap();
    expect.write(("filled", Format::Parquet), by_label, &batch(&[(1, "a")]), json!([[1, "a"]])).await;
    expect.check().await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs Python; run scripts/test"]
async fn odd_partitions_and_empty_outputs_in_a_folder_are_read_by_all() {
    odd_partitions_and_empty_outputs_are_read_by_all(Place::folder()).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs MinIO and Python; run scripts/test"]
async fn odd_partitions_and_empty_outputs_on_s3_are_read_by_all() {
    odd_partitions_and_empty_outputs_are_read_by_all(Place::s3().await).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs Python; run scripts/test"]
async fn every_format_type_and_encoding_is_read_by_all() {
    let place = Place::folder();
    let mut expect = Expectations::new(&place);
    let text = [Some("plain"), Some(""), None, Some("a,\"b\"\nc"), Some(" é;日本 "), Some("\\")];
    let (rows, expected) = numbered("odd \"name\", really", &text);
    for (format, compressions) in [
        (Format::Parquet, &["none", "snappy", "gzip", "zstd", "lz4", "brotli"][..]),
        (Format::Csv, &["none", "gzip"]),
        (Format::Jsonl, &["none", "gzip"]),
    ] {
        for name in compressions {
            let (rows, expected) =
                if format == Format::Csv { numbered("a, b", &text) } else { (rows.clone(), expected.clone()) };
            let compressed = |output: FileOutput| output.compression(name.parse::<Compression>().unwrap());
            expect.write((&format!("{format}-{name}"), format), compressed, &rows, expected).await;
        }
    }

    let (types, values): (Vec<_>, Vec<_>) = typed_values().into_iter().unzip();
    let names: Vec<_> = (0..types.len()).map(|index| format!("c{index}")).collect();
    let ids: ArrayRef = Arc::new(Int64Array::from(vec![0, 1]));
    let rows = columns([("id", ids)].into_iter().chain(names.iter().map(String::as_str).zip(types)));
    let nulls = vec![Value::Null; values.len()];
    let expected = Value::from(vec![[vec![json!(0)], values].concat(), [vec![json!(1)], nulls].concat()]);
    expect.write(("types", Format::Parquet), |output| output, &rows, expected).await;

    let (rows, expected) = distinct_values();
    expect.write(("delta", Format::Parquet), |output| output, &rows, expected).await;
    expect.check().await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs Python; run scripts/test"]
async fn text_in_every_kind_of_page_is_read_by_all() {
    let place = Place::folder();
    let mut expect = Expectations::new(&place);
    for (name, values) in text_cases() {
        let (rows, expected) = numbered("text", &values.iter().map(Option::as_deref).collect::<Vec<_>>());
        let rows = RecordBatch::try_from_iter(["id", "text"].map(|name| (name, rows[name].clone()))).unwrap();
        expect.write((&name, Format::Parquet), |output| output, &rows, expected).await;
    }
    expect.check().await;
}

/// A case without nulls makes a column that allows none.
fn text_cases() -> Vec<(String, Vec<Option<String>>)> {
    let mut random = fastrand::Rng::with_seed(5);
    // Values that repeat at the start make the writer choose a dictionary.
    let after_repeats = |rest: Vec<String>| vec!["same".to_owned(); 5000].into_iter().chain(rest).map(Some).collect();
    let around_a_word = |row: usize| format!("{}{}", "\0".repeat(row % 3), "x".repeat(row / 3 % 70));
    let runs = (0..3000).flat_map(|run| vec![(run % 5 > 0).then(|| (run % 11).to_string()); random.usize(1..40)]);
    let mut cases: Vec<(String, Vec<_>)> = [
        ("runs", runs.collect()),
        ("only-nulls", vec![None; 25_000]),
        ("one-value", vec![Some(String::new()); 25_000]),
        ("null-page-first", (0..21_000).map(|row| (row > 20_500).then(|| "late".to_owned())).collect()),
        ("plain", (0..45_000).map(|row| (row % 9 > 0).then(|| format!("{row}{}", around_a_word(row)))).collect()),
        ("same-starts", (0..3000).map(|row| Some(around_a_word(row))).collect()),
        ("same-ends", (0..3000).map(|row| Some(around_a_word(row).chars().rev().collect())).collect()),
        ("long-alike", (0..3000).map(|row| Some(format!("{:é>40}", row % 50))).collect()),
        ("too-many-values", after_repeats((0..70_000).map(|row| row.to_string()).collect())),
        ("too-many-bytes", after_repeats((0..3000).map(|row| format!("{row:0>500}")).collect())),
        ("huge-first", vec![Some("h".repeat(1_100_000)), None, Some("small".to_owned())]),
        ("huge-after-nulls", vec![None, None, Some("h".repeat(1_100_000)), Some("small".to_owned())]),
    ]
    .map(|(name, values)| (name.to_owned(), values))
    .into();
    for bits in 1..=15 {
        let values = (0..(1 << (bits - 1)) + 13).map(|row| (row % (1 << bits)).to_string());
        cases.push((format!("bits-{bits}"), after_repeats(values.collect())));
    }
    cases
}

/// A column of a value and a null, and the value as Python shows it.
fn typed_values() -> Vec<(ArrayRef, Value)> {
    let micros = |zone: Option<&str>| DataType::Timestamp(TimeUnit::Microsecond, zone.map(Into::into));
    vec![
        (parsed("true", DataType::Boolean), json!(true)),
        (parsed("-32768", DataType::Int16), json!(-32768)),
        (parsed("0.5", DataType::Float32), json!(0.5)),
        (parsed("0.1", DataType::Float64), json!(0.1)),
        (parsed("-12.30", DataType::Decimal128(12, 2)), json!("-12.30")),
        (parsed("1234567890123456789012345.5", DataType::Decimal128(38, 1)), json!("1234567890123456789012345.5")),
        (parsed("1.5", DataType::Decimal64(9, 1)), json!("1.5")),
        (parsed("2024-02-29", DataType::Date32), json!("2024-02-29")),
        (parsed("2024-02-29", DataType::Date64), json!("2024-02-29")),
        (parsed("23:59:59.000001", DataType::Time64(TimeUnit::Microsecond)), json!("23:59:59.000001")),
        (parsed("2024-02-29 01:02:03.000004", micros(None)), json!("2024-02-29 01:02:03.000004")),
        (parsed("2024-02-29T01:02:03+01:00", micros(Some("UTC"))), json!("2024-02-29 00:02:03+00:00")),
        (parsed("2024-02-29 01:02:03", DataType::Timestamp(TimeUnit::Second, None)), json!("2024-02-29 01:02:03")),
        (parsed("a view that is not inline", DataType::Utf8View), json!("a view that is not inline")),
        (Arc::new(BinaryArray::from(vec![Some(&b"\x00\xff"[..]), None])), json!("00ff")),
        (Arc::new(UInt64Array::from(vec![Some(u64::MAX), None])), json!(u64::MAX)),
        (Arc::new(DictionaryArray::<Int8Type>::from_iter([Some("word"), None])), json!("word")),
        (Arc::new(ListArray::from_iter_primitive::<Int32Type, _, _>([Some([Some(1), None]), None])), json!([1, null])),
    ]
}

/// Columns that get the delta encoding, with deltas that overflow.
fn distinct_values() -> (RecordBatch, Value) {
    let mut random = fastrand::Rng::with_seed(3);
    let wide: Vec<_> = [i64::MIN, i64::MAX].into_iter().chain((2..2000).map(|_| random.i64(..))).collect();
    let narrow = Int64Array::from_iter_values(wide.iter().map(|value| value >> 32));
    let cents = Decimal128Array::from_iter_values((0..2000).map(|row| row * 100)).with_precision_and_scale(12, 2);
    let rows = columns([
        ("id", Arc::new(Int64Array::from_iter_values(0..2000)) as ArrayRef),
        ("wide", Arc::new(Int64Array::from(wide.clone()))),
        ("narrow", cast(&narrow, &DataType::Int32).unwrap()),
        ("amount", Arc::new(cents.unwrap())),
        ("at", Arc::new(TimestampMicrosecondArray::from_iter((0..2000).map(|row| (row % 3 != 0).then_some(row))))),
    ]);
    let at = |row: usize| (!row.is_multiple_of(3)).then(|| format!("1970-01-01 00:00:00.{row:06}"));
    (
        rows,
        wide.iter()
            .enumerate()
            .map(|(row, wide)| json!([row, wide, wide >> 32, format!("{row}.00"), at(row)]))
            .collect(),
    )
}
