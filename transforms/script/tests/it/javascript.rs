use std::sync::Arc;
use std::time::Duration;

use fanfold::arrow::array::{ArrayRef, BinaryArray, RecordBatch, TimestampNanosecondArray, UInt64Array};
use fanfold::{ErrorKind, schema};
use fanfold_transform_script::JavaScript;

use crate::support::{csv, job, rejected, rows, run};

const BOTH: &[&str] = &["it", "it.rejected"];

fn script(body: &str) -> JavaScript {
    JavaScript::new(format!("function transform(row, emit) {{ {body} }}"))
}

fn numbers(count: usize) -> RecordBatch {
    csv("n int", &(1..=count).map(|n| format!("{n}\n")).collect::<String>())
}

#[tokio::test]
async fn every_type_passes_through_unchanged() {
    let columns = "b boolean, s smallint, n bigint, r real, x double, d decimal(38,10), t text, day date, at time, \
        ts timestamp, tz timestamptz";
    let text = "true,-32768,9223372036854775807,0.1,-0.0,-9999999999999999999999999999.9999999999,é😀,0001-01-01,\
        23:59:59.999999,9999-12-31T23:59:59.999999,1969-12-31T23:59:59.000001Z\n\
        false,1,-9007199254740993,inf,NaN,-0.0000000001,a,2024-02-29,00:00:00,1970-01-01T00:00:00,2024-03-01T00:00:00Z\n\
        ,,,,,,,,,,\n";
    let others: [(&str, ArrayRef); 3] = [
        ("bytes", Arc::new(BinaryArray::from(vec![Some(&[0, 255][..]), Some(&[]), None]))),
        ("constructor", Arc::new(UInt64Array::from(vec![Some(u64::MAX), Some(0), None]))),
        ("nanos", Arc::new(TimestampNanosecondArray::from(vec![i64::MAX, -1, 0]).with_timezone("+02:00"))),
    ];
    for batch in [csv(columns, text), RecordBatch::try_from_iter(others).unwrap()] {
        let (ports, _) = run(job(&batch, script("emit({ ...row })")), &["it"]).await.unwrap();
        assert_eq!(ports[0], [batch]);
    }
}

#[tokio::test]
async fn integers_are_numbers_only_while_that_is_exact() {
    let batch = csv("n bigint, d decimal(5,2)", "9007199254740991,1.5\n9007199254740992,-0.05\n");
    let types = script("emit({ t: `${typeof row.n} ${row.n} ${typeof row.d} ${row.d}` })");
    let (ports, _) = run(job(&batch, types.schema(schema::parse("t text").unwrap())), &["it"]).await.unwrap();
    assert_eq!(rows(&ports[0]), ["number 9007199254740991 string 1.50", "bigint 9007199254740992 string -0.05"]);
}

#[tokio::test]
async fn a_value_is_stored_exactly_or_its_row_is_rejected() {
    type Case<'a> = (&'a str, &'a [(&'a str, &'a str)], &'a [&'a str]);
    let cases: [Case<'_>; 9] = [
        (
            "bigint",
            &[("2n ** 62n", "4611686018427387904"), ("'12'", "12"), ("4 / 2", "2")],
            &["2.7", "2 ** 53", "2n ** 63n", "2n ** 64n + 1n", "NaN", "true", "''", "{}"],
        ),
        ("smallint not null", &[("32767", "32767")], &["32768", "null", "undefined"]),
        (
            "decimal(20,2)",
            &[("0.1", "0.10"), ("'-.500'", "-0.50"), ("7n", "7.00")],
            &["0.1 + 0.2", "'1.005'", "'1e2'", "10n ** 18n", "123456789012345.67", "'-'"],
        ),
        ("double", &[("'1.50'", "1.5"), ("3n", "3.0")], &["2n ** 53n + 1n", "'x'"]),
        ("real", &[("0.5", "0.5")], &["1e300"]),
        ("text", &[("5", "5")], &["[1]", "'\\ud800'"]),
        (
            "date",
            &[("new Date('2024-03-01')", "2024-03-01")],
            &["'2024-02-30'", "'24-03-01'", "'2024-03-01T10:00:00'", "5", "new Date(NaN)"],
        ),
        (
            "timestamp",
            &[("new Date(1)", "1970-01-01T00:00:00.001")],
            &["'2024-03-01T10:00:00+02:00'", "'2024-03-01T10:00:00.0000001'", "'2024-03-01T23:59:60'"],
        ),
        (
            "timestamptz",
            &[("'2024-03-01 10:00:00+02:00'", "2024-03-01T08:00:00Z")],
            &["'2024-03-01T10:00:00.0000000001Z'"],
        ),
    ];
    for (column, good, bad) in cases {
        let values = Vec::from_iter(good.iter().map(|(value, _)| *value).chain(bad.iter().copied()));
        let emits = script(&format!("emit({{ v: [{}][row.n - 1] }})", values.join(", ")));
        let emits = emits.schema(schema::parse(&format!("v {column}")).unwrap());
        let (ports, _) = run(job(&numbers(values.len()), emits), BOTH).await.unwrap();
        assert_eq!(rows(&ports[0]), Vec::from_iter(good.iter().map(|(_, stored)| *stored)), "{column}");
        assert_eq!(rejected(&ports[1]).len(), bad.len(), "{column}");
    }
}

#[tokio::test]
async fn an_exception_rejects_its_row_with_the_line_and_discards_what_it_emitted() {
    let text = "const transform = (row, emit) => {
        emit(row);
        if (row.n === 2) throw new RangeError('two');
        if (row.n === 3) emit({ m: 1 });
        if (row.n === 4) emit(row, 'nowhere');
        if (row.n === 5) throw 'five';
        if (row.n === 6) Promise.resolve().then(() => { throw new Error('six'); });
        row.n *= 10;
        emit(row);
    };";
    let (ports, _) = run(job(&numbers(7), JavaScript::new(text)), BOTH).await.unwrap();
    assert_eq!(rows(&ports[0]), ["1", "10", "7", "70"]);
    let expected = [
        "|script_error|RangeError: two (script line 3)",
        "m|script_error|Error: there is no column `m`; add it to `schema` (script line 4)",
        "|script_error|Error: there is no port `nowhere`; `ports` is [] (script line 5)",
        "|script_error|five",
        "|script_error|Error: a promise failed: Error: six",
    ];
    assert_eq!(rejected(&ports[1]), expected);
}

#[tokio::test]
async fn rows_go_to_named_ports_and_those_that_emit_nothing_are_counted() {
    let split =
        script("globalThis.kept = emit; if (row.n > 2) emit(row, 'big'); else if (row.n > 1) [row].forEach(emit)");
    let (ports, report) = run(job(&numbers(4), split.ports(["big"])), &["it", "it.big"]).await.unwrap();
    assert_eq!((rows(&ports[0]), rows(&ports[1])), (vec!["2".to_owned()], vec!["3".to_owned(), "4".to_owned()]));
    assert_eq!(report.counters.vertex("it").get("dropped"), 1);
}

#[tokio::test]
async fn a_row_that_never_ends_is_rejected_and_the_next_ones_load() {
    let hangs = script(
        "if (row.n === 1) for (;;) try { for (;;); } catch {}
        if (row.n === 2) /^(a+)+$/.test('a'.repeat(60) + '!');
        if (row.n === 3) (function again() { Promise.resolve().then(again); })();
        emit(row)",
    );
    let (ports, _) = run(job(&numbers(4), hangs.time_limit(Duration::from_millis(200))), BOTH).await.unwrap();
    assert_eq!(rows(&ports[0]), ["4"]);
    let rejected = rejected(&ports[1]);
    assert!(
        rejected.iter().all(|row| row.contains("script_timeout|the script ran for more than 200ms")),
        "{rejected:?}"
    );

    let always = script("for (;;);").time_limit(Duration::from_millis(20));
    let error = run(job(&numbers(1000), always), BOTH).await.unwrap_err();
    assert!(error.message().starts_with("for 5 rows in a row"), "{error}");
}

#[tokio::test]
async fn a_row_that_takes_too_much_memory_is_rejected_and_the_next_ones_load() {
    let greedy = script(
        "if (row.n === 1) for (const all = []; ; ) all.push(new Uint8Array(1 << 18));
        if (row.n === 2) for (;;) emit(row);
        if (row.n === 3) (function deeper() { deeper(); deeper(); })();
        emit(row)",
    );
    let greedy = greedy.memory_limit(2 << 20).time_limit(Duration::from_secs(60));
    let (ports, _) = run(job(&numbers(4), greedy), BOTH).await.unwrap();
    assert_eq!(rows(&ports[0]), ["4"]);
    let rejected = rejected(&ports[1]);
    assert!(
        rejected[..2].iter().all(|row| row.contains("script_memory|the script needed more than 2 MiB")),
        "{rejected:?}"
    );
    assert!(rejected[2].contains("stack"), "{rejected:?}");
}

#[tokio::test]
async fn a_script_has_no_way_to_files_or_the_network() {
    let probe = script(
        "if (row.n === 2) import('os');
        emit({ t: ['require', 'fetch', 'std', 'os', 'process', 'XMLHttpRequest'].filter(name => name in globalThis).length })",
    );
    let (ports, _) = run(job(&numbers(2), probe.schema(schema::parse("t int").unwrap())), BOTH).await.unwrap();
    assert_eq!(rows(&ports[0]), ["0"]);
    assert!(rejected(&ports[1])[0].contains("could not load module"));
}

#[tokio::test]
async fn a_wrong_script_is_refused_before_reading() {
    let cases = [
        ("function transform(row, emit) {\n  emit(row;\n}", "(script line 2)"),
        ("function convert() {}", "no plain function `transform`"),
        ("async function transform(row, emit) {}", "no plain function `transform`"),
        ("missing();", "missing is not defined (script line 1)"),
    ];
    for (text, words) in cases {
        let error = run(job(&numbers(1), JavaScript::new(text)), &["it"]).await.unwrap_err();
        assert_eq!((error.kind(), error.setting()), (ErrorKind::Invalid, Some("script")));
        assert!(error.message().contains(words), "{error}");
    }
}

#[tokio::test]
async fn a_script_can_be_a_file_which_must_exist() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("double.js");
    let error = run(job(&numbers(2), JavaScript::file(&path)), &["it"]).await.unwrap_err();
    assert_eq!((error.kind(), error.setting()), (ErrorKind::Refused, Some("file")));

    std::fs::write(&path, "function transform({ n }, emit) { console.log(n); emit({ n: n * 2 }); }").unwrap();
    let (ports, _) = run(job(&numbers(2), JavaScript::file(&path)), &["it"]).await.unwrap();
    assert_eq!(rows(&ports[0]), ["2", "4"]);
}
