use crate::support::Database;

#[tokio::test]
#[ignore = "needs MariaDB; run scripts/test"]
async fn every_usual_type_keeps_its_value() {
    let database = Database::mysql().await;
    let long = "12345678901234567890123456789012345.000000000000000000000000000001";
    database
        .assert_types(&[
            ("boolean", "true", "Boolean", "true"),
            ("tinyint", "-128", "Int16", "-128"),
            ("tinyint unsigned", "255", "Int16", "255"),
            ("smallint unsigned", "65535", "Int32", "65535"),
            ("mediumint", "-8388608", "Int32", "-8388608"),
            ("int unsigned", "4294967295", "Int64", "4294967295"),
            ("bigint", "-9223372036854775808", "Int64", "-9223372036854775808"),
            ("bigint unsigned", "18446744073709551615", "Decimal128(20, 0)", "18446744073709551615"),
            ("bit(1)", "b'1'", "Boolean", "true"),
            ("bit(12)", "b'100000000001'", "Int64", "2049"),
            ("bit(64)", "18446744073709551615", "Decimal128(20, 0)", "18446744073709551615"),
            ("year", "2024", "Int16", "2024"),
            ("float", "1.2345678", "Float32", "1.2345678"),
            ("double", "0.30000000000000004e0", "Float64", "0.30000000000000004"),
            ("decimal(12,2)", "-0.5", "Decimal128(12, 2)", "-0.50"),
            ("decimal(6,2) zerofill", "1.5", "Decimal128(6, 2)", "1.50"),
            ("decimal(65,30)", long, "Utf8", long),
            ("varchar(9)", "'né😀'", "Utf8", "né😀"),
            ("varchar(9) character set latin1", "'né'", "Utf8", "né"),
            ("text collate utf8mb4_bin", "''", "Utf8", ""),
            ("varbinary(4)", "x'00ff'", "Binary", "00ff"),
            ("blob", "x''", "Binary", ""),
            ("json", r#"'{"a": 1}'"#, "Utf8", r#"{"a": 1}"#),
            ("enum('a', 'b')", "'b'", "Utf8", "b"),
            ("set('a', 'b')", "'a,b'", "Utf8", "a,b"),
            ("date", "'2024-02-29'", "Date32", "2024-02-29"),
            ("time", "'00:00'", "Time", "00:00:00"),
            ("time(6)", "'23:59:59.000001'", "Time", "23:59:59.000001"),
            ("datetime", "'1000-01-01'", "Timestamp", "1000-01-01T00:00:00"),
            ("datetime(6)", "'2024-01-02 03:04:05.25'", "Timestamp", "2024-01-02T03:04:05.250"),
            ("timestamp null", "from_unixtime(86401)", "TimestampUTC", "1970-01-02T00:00:01Z"),
        ])
        .await;
}

#[tokio::test]
#[ignore = "needs MariaDB; run scripts/test"]
async fn value_that_arrow_cannot_hold_rejects_its_row() {
    let database = Database::mysql().await;
    let cases = [
        ("date", "'0000-00-00'", "impossible_date"),
        ("datetime", "'2024-00-10 01:02:03'", "impossible_date"),
        ("timestamp null", "0", "impossible_date"),
        ("time", "'25:00'", "out_of_range"),
        ("time", "'-00:00:01'", "out_of_range"),
        ("boolean", "2", "out_of_range"),
    ];
    database.assert_rejected("SET sql_mode = '';", &cases).await;
    assert_eq!(database.table("bad0").await.rejected[0][5], r#"{"id":2,"v":"0000-00-00"}"#);
}

#[tokio::test]
#[ignore = "needs MariaDB; run scripts/test"]
async fn query_keeps_the_scale_of_computed_decimals() {
    let database = Database::mysql().await;
    database
        .execute("CREATE TABLE `a``b` (id int NOT NULL, x decimal(6,2)); INSERT INTO `a``b` VALUES (1, 2.5), (2, 10)")
        .await;
    assert!(!database.table("a`b").await.schema.field(0).is_nullable());
    let query = database
        .query("WITH t AS (SELECT * FROM `a``b`) SELECT count(*), sum(x) AS `the sum`, avg(x), sum(id), NULL FROM t -- all")
        .await;
    assert_eq!(query.types(), ["Int64", "Decimal128(38, 2)", "Decimal128(38, 6)", "Decimal128(38, 0)", "Utf8"]);
    assert_eq!(query.rows, [["2", "12.50", "6.250000", "3", "∅"]]);
}
