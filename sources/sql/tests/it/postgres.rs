use crate::support::Database;

#[tokio::test]
#[ignore = "needs PostgreSQL; run scripts/test"]
async fn every_usual_type_keeps_its_value_whatever_the_database_has_set() {
    let database = Database::postgres("").await;
    let name = database.url.rsplit('/').next().unwrap();
    let settings = ["bytea_output = escape", "intervalstyle = sql_standard", "extra_float_digits = -3"];
    database.execute(&settings.map(|setting| format!("ALTER DATABASE {name} SET {setting};")).concat()).await;
    database
        .execute(
            "CREATE TYPE mood AS ENUM ('sad', 'so so'); CREATE TYPE pair AS (a int, b text);
             CREATE DOMAIN price AS numeric(8,2) CHECK (VALUE > 0); CREATE DOMAIN fee AS price;
             CREATE DOMAIN tags AS text[]",
        )
        .await;
    let id = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11";
    let long = "123456789012345678901234567890123456789012.000000000000000000001";
    database
        .assert_types(&[
            ("boolean", "true", "Boolean", "true"),
            ("smallint", "-32768", "Int16", "-32768"),
            ("int", "2147483647", "Int32", "2147483647"),
            ("bigint", "-9223372036854775808", "Int64", "-9223372036854775808"),
            ("oid", "4294967295", "Int64", "4294967295"),
            ("real", "1.2345678", "Float32", "1.2345678"),
            ("float8", "0.1::float8 + 0.2", "Float64", "0.30000000000000004"),
            ("float8", "'-Infinity'", "Float64", "-inf"),
            ("real", "'NaN'", "Float32", "NaN"),
            ("numeric(12,2)", "-0.5", "Decimal128(12, 2)", "-0.50"),
            ("numeric(38,0)", &"9".repeat(38), "Decimal128(38, 0)", &"9".repeat(38)),
            ("numeric(2,-3)", "12000", "Decimal128(5, 0)", "12000"),
            ("numeric(2,5)", "0.00012", "Decimal128(5, 5)", "0.00012"),
            ("numeric(63,21)", long, "Utf8", long),
            ("numeric", long, "Utf8", long),
            ("text", "E'né\\t\\\\N\\n'", "Utf8", "né\t\\N\n"),
            ("text", "''", "Utf8", ""),
            ("char(3)", "'a'", "Utf8", "a  "),
            ("bytea", "'\\x00ff5c'", "Binary", "00ff5c"),
            ("date", "'2024-02-29'", "Date32", "2024-02-29"),
            ("date", "'0044-03-15 BC'", "Date32", "-0043-03-15"),
            ("time", "'23:59:59.000001'", "Time", "23:59:59.000001"),
            ("timestamp", "'1969-12-31 23:59:59.5'", "Timestamp", "1969-12-31T23:59:59.500"),
            ("timestamptz", "'2024-01-01 00:30:00+05:45'", "TimestampUTC", "2023-12-31T18:45:00Z"),
            ("timetz", "'10:00+02'", "Utf8", "10:00:00+02"),
            ("interval", "'1 year 2 days -00:00:01.5'", "Utf8", "P1Y2DT-1.5S"),
            ("uuid", &format!("'{id}'"), "Utf8", id),
            ("json", r#"'{"b": 1.10,  "a": 2}'"#, "Utf8", r#"{"b": 1.10,  "a": 2}"#),
            ("jsonb", "'[12345678901234567890]'", "Utf8", "[12345678901234567890]"),
            ("mood", "'so so'", "Utf8", "so so"),
            ("fee", "1.5", "Decimal128(8, 2)", "1.50"),
            ("bit(4)", "B'0101'", "Utf8", "0101"),
            ("inet", "'192.0.2.0/24'", "Utf8", "192.0.2.0/24"),
            ("pair", "ROW(1, NULL)", "Utf8", "(1,)"),
            ("int4multirange", "'{[1,3)}'", "Utf8", "{[1,3)}"),
            ("box[]", "'{(1,1),(0,0);(2,2),(0,0)}'", "Utf8", "{(1,1),(0,0);(2,2),(0,0)}"),
            ("int[]", "'{1,NULL,3}'", "Int32[]", "[1, ∅, 3]"),
            ("int[]", "'{}'", "Int32[]", "[]"),
            ("int[][]", "'{{1,2},{3,4}}'", "Int32[][]", "[[1, 2], [3, 4]]"),
            ("tags", r#"ARRAY['NULL', NULL, '', 'a,"{\}']"#, "Utf8[]", r#"[NULL, ∅, , a,"{\}]"#),
            ("mood[]", "'{sad,so so}'", "Utf8[]", "[sad, so so]"),
            ("price[]", "'{1.5}'", "Decimal128(8, 2)[]", "[1.50]"),
            ("numeric(4,1)[]", "'{1.5}'", "Decimal128(4, 1)[]", "[1.5]"),
            ("bytea[]", "ARRAY['\\x01'::bytea]", "Binary[]", "[01]"),
            ("timestamptz[]", "'{2024-01-01 01:00+01}'", "TimestampUTC[]", "[2024-01-01T00:00:00Z]"),
        ])
        .await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL; run scripts/test"]
async fn value_that_arrow_cannot_hold_rejects_its_row() {
    let database = Database::postgres("ENCODING SQL_ASCII LOCALE 'C' TEMPLATE template0").await;
    let cases = [
        ("numeric(5,2)", "'NaN'", "invalid_value"),
        ("date", "'infinity'", "out_of_range"),
        ("timestamptz", "'-infinity'", "out_of_range"),
        ("timestamp", "'294276-01-01'", "out_of_range"),
        ("time", "'24:00'", "out_of_range"),
        ("int[]", "'{{1},{2}}'", "invalid_value"),
        ("text[][]", "'{a}'", "invalid_value"),
        ("int[]", "'[0:1]={1,2}'", "invalid_value"),
        ("text", "E'caf\\xe9'", "invalid_encoding"),
    ];
    database.assert_rejected("", &cases).await;
    assert_eq!(database.table("bad8").await.rejected[0][5], r#"{"id":"2","v":"caf\\xe9"}"#);
}

#[tokio::test]
#[ignore = "needs PostgreSQL; run scripts/test"]
async fn query_takes_types_from_columns_and_casts_and_may_be_null_anywhere() {
    let database = Database::postgres("").await;
    database
        .execute(
            r#"CREATE SCHEMA "Sales"; CREATE DOMAIN price AS numeric(8,2) CHECK (VALUE > 0);
               CREATE TABLE "Sales"."a ""b" (id int NOT NULL, amount numeric(6,2));
               INSERT INTO "Sales"."a ""b" VALUES (1, 2.5), (2, 10)"#,
        )
        .await;
    let table = database.table(r#"Sales.a "b"#).await;
    assert!(!table.schema.field(0).is_nullable() && table.schema.field(1).is_nullable());
    let query = database
        .query(
            r#"WITH t AS (SELECT * FROM "Sales"."a ""b")
               SELECT id, amount, (amount / 3)::numeric(9,3) AS "a third", amount * 2 AS twice,
                      (amount + 1)::price AS price, 'a' AS letter, NULL AS nothing, ARRAY[id] AS ids
               FROM t ORDER BY id DESC -- largest first
               ;"#,
        )
        .await;
    let types = ["Int32", "Decimal128(6, 2)", "Decimal128(38, 3)", "Utf8", "Utf8", "Utf8", "Utf8", "Int32[]"];
    assert_eq!(query.types(), types);
    assert_eq!(query.rows[0], ["2", "10.00", "3.333", "20.00", "11.00", "a", "∅", "[2]"]);
    assert!(query.schema.field(0).is_nullable());
}
