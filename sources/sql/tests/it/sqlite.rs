use fanfold::ErrorKind;
use fanfold_source_sql::SqlSource;

use crate::support::{Database, execute, read};

#[tokio::test]
async fn declared_types_keep_their_values() {
    Database::sqlite()
        .assert_types(&[
            ("boolean", "1", "Boolean", "true"),
            ("smallint", "-9223372036854775808", "Int64", "-9223372036854775808"),
            ("real", "0.1 + 0.2", "Float64", "0.30000000000000004"),
            ("decimal(12, 2)", "19.99", "Decimal128(12, 2)", "19.99"),
            ("numeric(12,2)", "20", "Decimal128(12, 2)", "20.00"),
            ("varchar(3)", "'007 né'", "Utf8", "007 né"),
            ("text", "''", "Utf8", ""),
            ("json", "'{}'", "Utf8", "{}"),
            ("blob", "x'00ff'", "Binary", "00ff"),
            ("date", "'2024-02-29'", "Date32", "2024-02-29"),
            ("time", "'13:45'", "Time", "13:45:00"),
            ("datetime", "'2024-01-02T03:04:05.250000000Z'", "Timestamp", "2024-01-02T03:04:05.250"),
            ("timestamptz", "'2024-01-01 00:30:00+05:45'", "TimestampUTC", "2023-12-31T18:45:00Z"),
        ])
        .await;
}

#[tokio::test]
async fn value_of_another_type_rejects_its_row_and_is_never_rounded() {
    let database = Database::sqlite();
    let cases = [
        ("integer", "'many'", "invalid_value"),
        ("integer", "2.7", "invalid_value"),
        ("real", "'nan'", "invalid_value"),
        ("boolean", "2", "out_of_range"),
        ("decimal(4,2)", "1.005", "too_precise"),
        ("decimal(4,2)", "100", "out_of_range"),
        ("text", "cast(x'636166e9' AS text)", "invalid_encoding"),
        ("date", "'2023-02-29'", "impossible_date"),
        ("date", "'2024-01-01 10:00'", "too_precise"),
        ("datetime", "'2024-01-01 10:00+02:00'", "unexpected_offset"),
        ("datetime", "'2024-01-01 10:00:00.0000001'", "too_precise"),
    ];
    database.assert_rejected("", &cases).await;
    assert_eq!(
        database.table("bad0").await.rejected[0][4..],
        [r#""many" is not a valid bigint"#, r#"{"id":2,"v":"many"}"#]
    );
}

#[tokio::test]
async fn columns_without_a_type_take_it_from_all_their_values() {
    let database = Database::sqlite();
    database
        .execute(
            "PRAGMA encoding = 'UTF-16'; CREATE TABLE t (id integer NOT NULL, a, b numeric, price decimal(5,2));
             INSERT INTO t VALUES (1, 1, 1, 0.5), (2, 'zwölf', 2.5, 1), (3, 0.5, 9007199254740993, 2)",
        )
        .await;
    let table = database.table("t").await;
    assert_eq!(table.rows, [["1", "1", "1.0", "0.50"], ["2", "zwölf", "2.5", "1.00"]]);
    assert_eq!(table.rejected[0][1..4], ["3", "b", "too_precise"]);
    assert!(!table.schema.field(0).is_nullable());
    let query = database.query("SELECT count(*), price, avg(id) FROM t WHERE id = 1; ").await;
    assert_eq!(query.types(), ["Int64", "Decimal128(5, 2)", "Float64"]);
    assert_eq!(
        (query.schema.field(0).name().as_str(), &query.rows[0][..]),
        ("count(*)", &["1", "0.50", "1.0"].map(String::from)[..])
    );
}

#[tokio::test]
async fn relative_path_starts_at_the_folder_and_a_missing_file_is_not_created() {
    let folder = tempfile::tempdir().unwrap();
    let source = SqlSource::table("sqlite://shop.db", "t").relative_to(folder.path());
    let error = read(source.clone()).await.unwrap_err();
    assert_eq!((error.kind(), error.setting()), (ErrorKind::Refused, Some("url")));
    assert!(error.message().contains("shop.db"));
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);

    execute(&format!("sqlite://{}/shop.db", folder.path().display()), "CREATE TABLE t AS SELECT 7 AS id").await;
    assert_eq!(read(source).await.unwrap().rows, [["7"]]);
}

#[tokio::test]
async fn wide_rows_make_short_batches_and_row_numbers_run_across_them() {
    let database = Database::sqlite();
    database
        .execute(
            "CREATE TABLE t (id integer, body text);
             WITH n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 20)
             INSERT INTO t SELECT iif(i = 19, 'x', i), hex(zeroblob(500000)) FROM n",
        )
        .await;
    let outcome = database.table("t").await;
    let ids: Vec<u32> = outcome.rows.iter().map(|row| row[0].parse().unwrap()).collect();
    assert_eq!(ids, (1..=18).chain([20]).collect::<Vec<_>>());
    assert_eq!((outcome.batches, outcome.rejected[0][1].as_str()), (3, "19"));
}
