//! Values in existing columns of many types: stored as they are, or refused.

use fanfold::ErrorKind;

use crate::support::*;

on_every_database!(values_are_stored_exactly_or_refused, random_decimals_read_back_digit_for_digit);

/// The column's type, the rows' type, a value, and what is read back or else the words of the refusal.
type Case = (&'static str, &'static str, &'static str, Result<&'static str, &'static str>);

const EVERYWHERE: &[Case] = &[
    ("int", "double", "3", Ok("3")),
    ("int", "double", "2.7", Err("would round")),
    ("bigint", "decimal(5,2)", "2.50", Err("would round")),
    ("bigint", "decimal(20,0)", "9223372036854775808", Err("out of its range")),
    ("double precision", "bigint", "9007199254740993", Err("would round")),
    ("double precision", "decimal(5,2)", "19.99", Ok("19.99")),
    ("double precision", "decimal(30,20)", "0.12345678901234567891", Err("would round")),
    ("text", "decimal(5,3)", "-0.050", Ok("-0.050")),
    ("text", "timestamptz", "2024-03-01T01:00:00.5+02:00", Ok("2024-02-29 23:00:00.500000+00:00")),
];

const SERVERS: &[Case] = &[
    ("smallint", "bigint", "-32768", Ok("-32768")),
    ("smallint", "bigint", "32768", Err("out of its range")),
    ("numeric(5,2)", "decimal(9,4)", "999.9900", Ok("999.99")),
    ("numeric(5,2)", "decimal(9,4)", "1.0050", Err("would round")),
    ("numeric(5,2)", "int", "1000", Err("out of its range")),
    ("numeric(2,2)", "int", "0", Ok("0.00")),
    ("numeric(5,2)", "double", "0.1", Ok("0.10")),
    ("numeric(5,2)", "double", "0.30000000000000004", Err("would round")),
    (
        "numeric(50,5)",
        "text",
        "123456789012345678901234567890123456789012345.5",
        Ok("123456789012345678901234567890123456789012345.50000"),
    ),
    ("float4", "double", "0.1", Ok("0.1")),
    ("float4", "double", "0.123456789", Err("would round")),
    ("varchar(3)", "text", "äöü", Ok("äöü")),
    ("varchar(3)", "text", "abc ", Err("would cut")),
    ("time(0)", "time", "10:00:00.500000", Err("would round")),
    ("timestamp(0)", "timestamp", "2024-01-01 10:00:00", Ok("2024-01-01 10:00:00")),
    ("timestamp(3)", "timestamp", "2024-01-01 10:00:00.000500", Err("would round")),
    ("date", "timestamp", "1969-12-31 00:00:00", Ok("1969-12-31")),
    ("date", "timestamp", "2024-01-01 10:00:00", Err("would cut")),
];

const UUIDS: &[Case] = &[
    ("uuid", "text", "123E4567-e89b-12d3-a456-426614174000", Ok("123e4567-e89b-12d3-a456-426614174000")),
    ("uuid", "text", "123e4567", Err("cannot hold")),
];

const POSTGRES: &[Case] = &[
    ("numeric", "text", "-0.000012300", Ok("-0.000012300")),
    ("numeric", "text", "NaN", Ok("NaN")),
    ("numeric", "double", "-inf", Ok("-Infinity")),
    ("numeric", "double", "1e20", Ok("100000000000000000000")),
    ("numeric(3,-2)", "int", "12300", Ok("12300")),
    ("numeric(3,-2)", "int", "12340", Err("would round")),
    ("float8", "double", "NaN", Ok("NaN")),
    ("jsonb", "text", r#"{"a":1.10}"#, Ok(r#"{"a": 1.10}"#)),
    ("json", "text", "{oops", Err("cannot hold")),
    ("mood", "text", "it's ok", Ok("it's ok")),
    ("mood", "text", "Sad", Err("cannot hold")),
    ("price", "decimal(6,3)", "1.250", Ok("1.25")),
    ("price", "decimal(6,3)", "1.255", Err("would round")),
    ("inet", "text", "192.0.2.0/24", Ok("192.0.2.0/24")),
    ("interval", "text", "1 day 02:00:00", Ok("1 day 02:00:00")),
    ("timestamptz", "timestamptz", "2024-01-01T10:00:00+05:30", Ok("2024-01-01 04:30:00+00")),
];

const MYSQL: &[Case] = &[
    ("bigint unsigned", "decimal(20,0)", "18446744073709551615", Ok("18446744073709551615")),
    ("int unsigned", "int", "-1", Err("out of its range")),
    ("year", "int", "24", Err("out of its range")),
    ("float(5,2)", "double", "1.125", Err("would round")),
    ("double", "double", "inf", Err("cannot hold")),
    ("char(5)", "text", "a ", Err("would cut")),
    (r"enum('it''s', 'a\\b', 'x,y')", "text", r"a\b", Ok(r"a\b")),
    ("enum('it''s', 'sad')", "text", "1", Err("cannot hold")),
    ("json", "text", r#"{"a": 1.5}"#, Ok(r#"{"a": 1.5}"#)),
    ("timestamp null", "timestamptz", "2024-01-01T10:00:00+05:30", Ok("2024-01-01 04:30:00")),
];

/// MariaDB keeps JSON as text, and has a type for UUIDs.
const NOT_MARIADB: &[Case] = &[("json", "text", "[0.12345678901234567891]", Err("would round"))];

const SQLITE: &[Case] = &[
    ("decimal(12,2)", "decimal(12,2)", "1234567890.12", Ok("1234567890.12")),
    ("decimal(20,2)", "decimal(20,2)", "123456789012345678.91", Err("would round")),
    ("string", "text", "007", Err("would change")),
    ("string", "text", "007a", Ok("007a")),
    ("real", "double", "NaN", Err("cannot hold")),
    ("", "decimal(20,2)", "123456789012345678.90", Ok("123456789012345678.90")),
];

async fn values_are_stored_exactly_or_refused(db: Db) {
    if db.dialect == Postgres {
        db.sql("create type mood as enum ('sad', 'it''s ok'); create domain price as numeric(5,2) check (value > 0)")
            .await;
    }
    let is_mariadb = db.dialect == MySql && db.sql("select version()").await[0].contains("MariaDB");
    let mysql = [EVERYWHERE, SERVERS, MYSQL, if is_mariadb { UUIDS } else { NOT_MARIADB }].concat();
    let cases = db.pick([EVERYWHERE, SQLITE].concat(), [EVERYWHERE, SERVERS, POSTGRES, UUIDS].concat(), mysql);
    let columns: Vec<String> = cases.iter().enumerate().map(|(at, case)| format!("c{at} {}", case.0)).collect();
    db.sql(&format!("create table t ({})", columns.join(", "))).await;
    for (at, (column, given, value, expected)) in cases.into_iter().enumerate() {
        let result = db.write(db.table("t"), rows(&format!("c{at} {given}"), &[value])).await;
        let stored = db.sql(&format!("select c{at} from t where c{at} is not null")).await;
        match expected {
            Ok(text) => assert_eq!(stored, [text], "{value} in {column}: {result:?}"),
            Err(why) => {
                assert!(stored.is_empty(), "{value} in {column} became {stored:?}");
                assert_eq!(assert_refused(result, &[&format!("`c{at}`"), why, value]).kind(), ErrorKind::Data);
            }
        }
    }
}

async fn random_decimals_read_back_digit_for_digit(db: Db) {
    let mut random = fastrand::Rng::with_seed(7);
    let scales = [0, 1, 2, 3, 4, 5, 17, 30];
    let mut decimal = |scale: usize| {
        let digits: String =
            (0..random.usize(1..=38)).map(|_| if random.bool() { '0' } else { random.digit(10) }).collect();
        let digits = format!("{:0>width$}", digits.trim_start_matches('0'), width = scale + 1);
        let sign = if digits.contains(|c| c != '0') && random.bool() { "-" } else { "" };
        let (whole, fraction) = digits.split_at(digits.len() - scale);
        format!("{sign}{whole}{}{fraction}", if scale > 0 { "." } else { "" })
    };
    let mut lines: Vec<String> = (0..500).map(|_| scales.map(&mut decimal).join("|")).collect();
    let schema = scales.map(|scale| format!("s{scale} decimal(38,{scale})")).join(", ");
    if db.pick(true, false, false) {
        db.sql(&format!("create table t ({})", scales.map(|scale| format!("s{scale} text")).join(", "))).await;
    }
    db.write(db.table("t"), rows(&schema, &lines)).await.unwrap();
    lines.sort();
    assert_eq!(db.sql("select * from t").await, lines);
}

#[tokio::test]
#[ignore = "needs PostgreSQL; run scripts/test"]
async fn postgres_refuses_to_drop_or_guess_a_time_zone_and_to_store_nul() {
    let db = Db::new(Postgres).await;
    db.sql("create table t (a timestamp, b timestamptz, c text)").await;
    let swapped = db.job("job", &[(db.table("t"), rows("a timestamptz, b timestamp", &[] as &[&str]))]);
    assert_refused(swapped.check().await, &["`a`", "drop the time zone", "`b`", "guess the time zone"]);
    assert_refused(db.write(db.table("t"), rows("c text", &["a\0b"])).await, &["`c`", "NUL", r"a\0b"]);
}
