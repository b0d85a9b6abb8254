use std::io::Write;

use fanfold::ErrorKind;
use flate2::Compression;
use flate2::write::GzEncoder;

use crate::structured::{Folder, count_splits, load, load_file};

const ROWS: [&str; 2] = [r#"{"id":1,"name":"Zoë \"Z\" }]"}"#, r#"{"id":2,"name":"😀"}"#];

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn every_way_of_saving_gives_the_same_rows() {
    let [a, b] = ROWS;
    let pretty = |row: &str| serde_json::to_string_pretty(&row.parse::<serde_json::Value>().unwrap()).unwrap();
    let texts = [
        format!("{a}\n{b}\n"),
        format!("\u{feff}{a}\r\n{b}"),
        format!("{a}\r{b}\r"),
        format!("\u{feff}{a}\n\u{feff}{b}\n"),
        format!("{a}\n{}", r#" { "name" : "\ud83d\ude00", "\u0069d" : 2 } "#),
        format!("[{a},{b}]"),
        format!("[\n{a},\n{b}\n]\n"),
        format!("[{a},\n{b}\n]\n"),
        format!("\n[\r\n{},\r\n{},\r\n]", pretty(a), pretty(b)),
        format!("{}\n{}\n", pretty(a), pretty(b)),
    ];
    let utf16 = format!("\u{feff}[{a},\r\n{b}]").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let others = [utf16, gzip(texts[0].as_bytes())];
    for content in texts.map(String::into_bytes).into_iter().chain(others) {
        for name in ["a.json", "a.JSONL"] {
            let loaded = load_file(name, &content, "").unwrap();
            assert_eq!(
                (loaded.rows, loaded.rejected),
                (ROWS.map(String::from).to_vec(), vec![]),
                "{}",
                content.escape_ascii()
            );
        }
    }
}

#[test]
fn bad_line_costs_that_line_only_and_keeps_its_number_and_text() {
    let bad: [(&[u8], &str, &str); 12] = [
        (br#"{"id": 1, "name": "never closed}"#, "", "invalid_json"),
        (br#"{"id": 1"#, "", "invalid_json"),
        (br#"{"id": 1} {"id": 2}"#, "", "invalid_json"),
        (br#"{"id": 01}"#, "", "invalid_json"),
        (br#"{"id": 1, "name": "\ud83d"}"#, "", "invalid_json"),
        (b"{\"id\": 1, \"name\": \"\xff\"}", "", "invalid_encoding"),
        (b"[1]", "", "not_an_object"),
        (br#"{"id": 1, "id": 2}"#, "id", "duplicate_key"),
        (br#"{"error": "timeout"}"#, "", "unknown_key"),
        (br#"{"id": 2.7}"#, "id", "too_precise"),
        (br#"{"id": 3000000000}"#, "id", "out_of_range"),
        (br#"{"id": null}"#, "id", "missing_value"),
    ];
    let content: Vec<u8> =
        bad.iter().flat_map(|(line, ..)| [line, &b"\r\n \r\n"[..], ROWS[1].as_bytes(), b"\r\n"].concat()).collect();
    let loaded = load_file("a.jsonl", content, "id int not null, name text").unwrap();
    assert_eq!(loaded.rows, [ROWS[1]; 12]);
    let expected = bad.iter().enumerate().map(|(index, (_, column, reason))| (index * 3 + 1, *column, *reason));
    assert_eq!(loaded.faults(), expected.collect::<Vec<_>>());
    assert_eq!(loaded.rejected[0].record.as_bytes(), bad[0].0);
    assert_eq!(loaded.counters.get("blank"), 12);
}

#[test]
fn bad_record_in_an_array_costs_that_record_only() {
    let content = "[\n {\"id\": 1},\n {\n  \"id\": \"open,\n  \"b\": 1\n },\n null, {\"id\": x}, {\"id\": 2}\n]";
    let loaded = load_file("a.json", content, "id int").unwrap();
    assert_eq!(loaded.rows, [r#"{"id":1}"#, r#"{"id":2}"#]);
    assert_eq!(loaded.faults(), [(3, "", "invalid_json"), (7, "", "not_an_object"), (7, "", "invalid_json")]);
    assert_eq!(loaded.rejected[0].record, "{\n  \"id\": \"open,\n  \"b\": 1\n }");
}

#[test]
fn array_that_is_truncated_anywhere_or_has_unpaired_brackets_is_an_error() {
    let whole = r#"[{"a":"\\"}, 7, {"a":[1]} ]"#;
    for length in 1..whole.len() {
        let error = load_file("a.json", &whole[..length], "a text").unwrap_err();
        assert!(error.message().contains("truncated"), "{length}: {error}");
    }
    for broken in [r#"[{"a":1, {"a":2}]"#, r#"[{"a":1}}, {"a":2}]"#, r#"[{"a":1}] oops"#] {
        assert_eq!(load_file("a.json", broken, "a text").unwrap_err().kind(), ErrorKind::Data, "{broken}");
    }
}

#[test]
fn empty_file_or_array_has_no_rows_and_needs_a_declared_schema() {
    for content in ["\n", "[]", " [\n]\n"] {
        assert!(load_file("a.json", content, "a int").unwrap().rows.is_empty());
        assert!(load_file("a.json", content, "").unwrap_err().help().unwrap().contains("`schema`"));
    }
}

#[test]
fn inference_loses_no_digit() {
    let content = r#"
        {"id":12345678901234567890,"n":9007199254740993,"price":0.10,"exact":0.12345678901234567890123,"e":1e5,"zip":"007"}
        {"id":1,"n":-1,"price":19,"exact":1,"e":2.5E-3,"zip":"12","on":"2024-02-29","at":"2024-01-01T01:00:00+01:00"}"#;
    let loaded = load_file("a.jsonl", content, "").unwrap();
    assert_eq!(
        loaded.schema,
        "id text, n bigint, price decimal(18,2), exact decimal(38,23), e double, zip text, on date, at timestamptz"
    );
    assert_eq!(
        loaded.rows[0],
        r#"{"id":"12345678901234567890","n":9007199254740993,"price":0.10,"exact":0.12345678901234567890123,"e":100000.0,"zip":"007"}"#
    );
    assert!(loaded.rows[1].ends_with(r#""e":0.0025,"zip":"12","on":"2024-02-29","at":"2024-01-01T00:00:00Z"}"#));
}

#[test]
fn nested_values_become_lists_and_structs_and_mixed_ones_stay_json() {
    let content = r#"
        {"items":[{"sku":"a","sizes":[[1,2],[]]},null],"mixed":{"a": 1},"empty":{}}
        {"items":[{"count":2}],"mixed":[1, "x"]}
        {"items":[{"count":1},{"count":2,"count":3}]}
        {"items":[],"mixed":1.50}"#;
    let loaded = load_file("a.jsonl", content, "").unwrap();
    assert_eq!(
        loaded.rows,
        [
            r#"{"items":[{"sku":"a","sizes":[[1,2],[]]},null],"mixed":"{\"a\": 1}","empty":"{}"}"#,
            r#"{"items":[{"count":2}],"mixed":"[1, \"x\"]"}"#,
            r#"{"items":[],"mixed":"1.50"}"#,
        ]
    );
    assert_eq!(loaded.faults(), [(4, "items.count", "duplicate_key")]);
}

#[test]
fn late_key_or_value_is_rejected_and_never_dropped() {
    let good = r#"{"n":1,"o":{"list":[1]}}"#;
    let late = [
        r#"{"n":1,"new":1}"#,
        r#"{"o":{"new":1}}"#,
        r#"{"n":1.5}"#,
        r#"{"n":"1"}"#,
        r#"{"o":{"list":[1,2.5]}}"#,
        r#"{"o":1}"#,
    ];
    let content = format!("{}{}\n{good}", format!("{good}\n").repeat(2000), late.join("\n"));
    // Inference is shared by stored size, so it reads little of a tiny file beside a large one.
    let tiny = zstd::encode_all(content.as_bytes(), 1).unwrap();
    let folder = Folder::new().with("a.jsonl.zst", tiny).with("z.jsonl", " ".repeat(2 << 20));
    let loaded = load(folder.source(""), |job| job).unwrap();
    assert_eq!(loaded.rows, [good; 2001]);
    assert_eq!(
        loaded.faults(),
        [
            (2001, "new", "unknown_key"),
            (2002, "o.new", "unknown_key"),
            (2003, "n", "too_precise"),
            (2004, "n", "invalid_value"),
            (2005, "o.list", "too_precise"),
            (2006, "o", "invalid_value"),
        ]
    );
}

#[test]
fn declared_schema_matches_like_names_converts_strings_and_leaves_other_keys_out() {
    let content = r#"
        {"Order ID":"12","amount":1.234,"details":{"a":[1,  2]},"other":1}
        {"ORDER_ID":1,"order_id":99999999999999999999,"amount":"1.234,5","details":"NA"}"#;
    let folder = Folder::new().with("a.jsonl", content);
    let source = folder.source("order_id decimal(20,0), amount decimal(9,3), details text");
    let loaded = load(source.decimal_separator(",").null_values(["NA"]), |job| job).unwrap();
    assert_eq!(
        loaded.rows,
        [
            r#"{"order_id":12,"amount":1.234,"details":"{\"a\":[1,  2]}"}"#,
            r#"{"order_id":99999999999999999999,"amount":1234.500}"#
        ]
    );
}

#[test]
fn splitting_changes_no_row_and_no_line_number() {
    let line = |number: usize| match number % 7 {
        0 => "\r\n".to_owned(),
        3 => format!("{{\"id\":{number},\n"),
        _ => format!("{{\"id\":{number},\"pad\":\"{}\"}}\n", "x".repeat(number * number % 900)),
    };
    let folder = Folder::new().with("a.jsonl", format!("\u{feff}{}", (1..=5000).map(line).collect::<String>()));
    let source = folder.source("id int").min_split_size(1);
    for tasks in [1, 2, 13] {
        assert_eq!(count_splits(&source, tasks), tasks);
        let loaded = load(source.clone(), |job| job.parallelism(tasks)).unwrap();
        let good = (1..=5000).filter(|number| ![0, 3].contains(&(number % 7)));
        assert_eq!(loaded.rows, good.map(|number| format!("{{\"id\":{number}}}")).collect::<Vec<_>>());
        assert!(loaded.rejected.iter().map(|row| row.line).eq((3..=5000).step_by(7)));
        assert_eq!(loaded.counters.get("blank"), 714);
    }
}

#[test]
fn passing_a_limit_names_it_even_in_a_file_that_expands_to_gigabytes() {
    let frame = |bytes: &[u8]| zstd::encode_all(bytes, 1).unwrap();
    let bomb = |start: &str| [frame(start.as_bytes()), frame(&vec![b'x'; 1 << 20]).repeat(8000)].concat();
    let keys = |count: usize| (0..count).map(|key| format!("\"k{key}\":1")).collect::<Vec<_>>().join(",");
    let cases = [
        ("a.jsonl.zst", bomb("{\"a\":\""), "size limit"),
        ("a.json.zst", bomb("[{\"a\":\""), "size limit"),
        ("a.jsonl", format!("{{\"a\":{}", "[".repeat(100_000)).into_bytes(), "nesting limit"),
        ("a.json", "[".repeat(100_000).into_bytes(), "nesting limit"),
        ("a.jsonl", format!("{{{}}}", keys(10_001)).into_bytes(), "limit of 10000 columns"),
        (
            "a.jsonl",
            format!("{{\"a\":[{{{}}}{}]}}", keys(250), ",{}".repeat(9000)).into_bytes(),
            "limit of 2000000 values",
        ),
    ];
    for (name, content, expected) in cases {
        let error = load_file(name, content, "").unwrap_err();
        assert!(error.message().contains(expected), "{error}");
    }
}
