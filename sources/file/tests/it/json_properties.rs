//! Seeded round trips, with serde_json as the writer and the judge.

use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value, json};

use crate::structured::load_file;

fn config() -> Config {
    Config { cases: 32, rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..Config::default() }
}

fn text() -> impl Strategy<Value = String> {
    vec(any::<char>(), 0..8).prop_map(String::from_iter)
}

fn any_json() -> impl Strategy<Value = Value> {
    let scalar = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        any::<u64>().prop_map(Value::from),
        text().prop_map(Value::from)
    ];
    scalar.prop_recursive(3, 12, 3, |inner| {
        prop_oneof![
            vec(inner.clone(), 0..3).prop_map(Value::from),
            btree_map(text(), inner, 0..3).prop_map(Value::from_iter)
        ]
    })
}

fn typed_record() -> impl Strategy<Value = Value> {
    let item =
        (text(), vec(any::<Option<i64>>(), 0..3)).prop_map(|(name, sizes)| json!({"name": name, "sizes": sizes}));
    (any::<i64>(), any::<bool>(), vec(item, 0..3))
        .prop_map(|(id, flag, items)| json!({"id": id, "flag": flag, "items": items}))
}

fn parsed(rows: &[String]) -> Vec<Value> {
    rows.iter().map(|row| row.parse().unwrap()).collect()
}

/// As JSON Lines, a compact array or a pretty-printed one.
fn save(records: &[Value], style: usize) -> String {
    match style {
        0 => records.iter().map(|record| format!("{record}\n")).collect(),
        1 => serde_json::to_string(records).unwrap(),
        _ => serde_json::to_string_pretty(records).unwrap(),
    }
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn inferred_records_come_back_unchanged(records in vec(typed_record(), 1..12), style in 0..3_usize) {
        prop_assert_eq!(parsed(&load_file("a.json", save(&records, style), "").unwrap().rows), records);
    }

    #[test]
    fn any_value_survives_as_text(values in vec(vec(any_json(), 0..3), 1..12), style in 0..3_usize) {
        let records: Vec<_> = values.iter().map(|value| json!({"v": value})).collect();
        let rows = parsed(&load_file("a.json", save(&records, style), "v text").unwrap().rows);
        let found: Vec<Vec<Value>> = rows.iter().map(|row| serde_json::from_str(row["v"].as_str().unwrap()).unwrap()).collect();
        prop_assert_eq!(found, values);
    }

    #[test]
    fn decimals_keep_every_digit(numbers in vec("-?[1-9][0-9]{0,19}\\.[0-9]{18}", 1..12)) {
        let lines: Vec<_> = numbers.iter().map(|number| format!("{{\"v\":{number}}}")).collect();
        prop_assert_eq!(load_file("a.jsonl", lines.join("\n"), "v decimal(38,18)").unwrap().rows, lines);
    }

    #[test]
    fn damage_to_one_line_loses_no_other(
        records in vec(typed_record(), 3..8),
        (line, at) in any::<(Index, Index)>(),
        byte in prop::sample::select(b"\"\\{}[],: x0\r".to_vec()),
    ) {
        let mut lines: Vec<_> = records.iter().map(|record| record.to_string().into_bytes()).collect();
        let damaged = line.index(lines.len());
        *at.get_mut(&mut lines[damaged]) = byte;
        let loaded = load_file("a.jsonl", lines.join(&b'\n'), "id bigint").unwrap();
        prop_assert_eq!(loaded.rows.len() + loaded.rejected.len(), records.len());
        let mut rows = parsed(&loaded.rows);
        match loaded.rejected.first() {
            Some(rejected) => prop_assert_eq!(rejected.line, damaged + 1),
            None => drop(rows.remove(damaged)),
        }
        let others = records.iter().enumerate().filter(|(index, _)| *index != damaged);
        prop_assert_eq!(rows, others.map(|(_, record)| json!({"id": record["id"]})).collect::<Vec<_>>());
    }
}
