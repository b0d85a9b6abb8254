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
                assert_eq!(&seen[reader], expected, "{reader} read {place}");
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
