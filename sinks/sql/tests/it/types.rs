//! Every type of rows, in tables that the sink creates.

use std::process::Command;
use std::sync::Arc;

use fanfold::arrow::array::*;
use fanfold::arrow::compute::cast;
use fanfold::arrow::datatypes::*;

use crate::support::*;

on_every_database!(other_arrow_types_arrive_without_loss);
on!(python_sqlite, Sqlite, [ignore = "needs Python; run scripts/test"], every_schema_type_reads_back);
on!(
    python_postgres,
    Postgres,
    [ignore = "needs PostgreSQL and Python; run scripts/test"],
    every_schema_type_reads_back
);
on!(python_mysql, MySql, [ignore = "needs MariaDB and Python; run scripts/test"], every_schema_type_reads_back);

async fn every_schema_type_reads_back(db: Db) {
    let schema = "id int not null, a boolean, b smallint, c bigint, d real, e double, f decimal(38,10), g text, h bytea, \
                  i date, j time, k timestamp, l timestamptz";
    let lines = [
        "1|true|-32768|-9223372036854775808|16777215|5e-324|-9999999999999999999999999999.9999999999|\\'\"\t\n😀|\0é\\|\
         0001-01-01|00:00:00|0001-01-01 00:00:00|1969-12-31T23:59:59.999999Z",
        "2|false|32767|9223372036854775807|0.5|1.7976931348623157e308|0.0000000001|||\
         9999-12-31|23:59:59.999999|9999-12-31 23:59:59.999999|2100-06-01T12:00:00+05:30",
        "3",
    ];
    // SQLite's numbers have 15 digits.
    let lines = lines.map(|line| line.replace(&"9".repeat(28), &"9".repeat(db.pick(5, 28, 28))));
    // The second run finds the table that the first created.
    db.write(db.table("t"), rows(schema, &lines[..1])).await.unwrap();
    db.write(db.table("t"), rows(schema, &lines[1..])).await.unwrap();
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/it/read_back.py");
    let python = Command::new(variable("FANFOLD_TEST_PYTHON")).args([script, &db.url]).output().unwrap();
    assert!(python.status.success(), "{}", String::from_utf8_lossy(&python.stderr));
}

fn typed(array: impl Array + 'static, data_type: DataType) -> ArrayRef {
    cast(&array, &data_type).unwrap()
}

async fn other_arrow_types_arrive_without_loss(db: Db) {
    let text = || StringArray::from(vec!["skipped", "é"]);
    let list = ListArray::from_iter_primitive::<Int32Type, _, _>([Some(vec![Some(9)]), Some(vec![Some(1), None])]);
    let empty = ListArray::from_iter_primitive::<Int32Type, _, _>([Some(vec![Some(9)]), Some(vec![])]);
    let floats: ArrayRef = Arc::new(Float64Array::from(vec![0.0, f64::NAN]));
    let record =
        StructArray::try_from(vec![("x", floats), ("y", Arc::new(StringArray::from(vec![Some("a"), None])) as _)]);
    let mut map = MapBuilder::new(None, Int32Builder::new(), BooleanBuilder::new());
    for key in [9, 1] {
        map.keys().append_value(key);
        map.values().append_value(true);
        map.append(true).unwrap();
    }
    let in_new_york = TimestampSecondArray::from(vec![0, 86_400]).with_timezone("America/New_York");
    let columns: Vec<(ArrayRef, &str)> = vec![
        (typed(text(), DataType::Utf8View), "é"),
        (typed(text(), DataType::LargeUtf8), "é"),
        (typed(text(), DataType::Dictionary(DataType::Int8.into(), DataType::Utf8.into())), "é"),
        (Arc::new(UInt8Array::from(vec![0, 255])), "255"),
        (Arc::new(UInt32Array::from(vec![0, u32::MAX])), "4294967295"),
        (
            Arc::new(UInt64Array::from(vec![0, u64::MAX >> db.pick(1, 0, 0)])),
            db.pick("9223372036854775807", "18446744073709551615", "18446744073709551615"),
        ),
        (typed(Int32Array::from(vec![0, -12]), DataType::Decimal256(50, 2)), db.pick("-12", "-12.00", "-12.00")),
        (Arc::new(Decimal128Array::from(vec![0, 12]).with_precision_and_scale(5, -2).unwrap()), "1200"),
        (Arc::new(Date64Array::from(vec![0, -86_400_000])), "1969-12-31"),
        (Arc::new(Time32SecondArray::from(vec![0, 61])), db.pick("00:01:01", "00:01:01", "00:01:01.000000")),
        (Arc::new(TimestampNanosecondArray::from(vec![0, -1000])), "1969-12-31 23:59:59.999999"),
        (
            Arc::new(in_new_york),
            db.pick("1970-01-02 00:00:00+00:00", "1970-01-02 00:00:00+00", "1970-01-02 00:00:00.000000"),
        ),
        (Arc::new(NullArray::new(2)), "NULL"),
        (Arc::new(list), db.pick("[1,null]", "{1,NULL}", "[1,null]")),
        (Arc::new(empty), db.pick("[]", "{}", "[]")),
        (
            Arc::new(record.unwrap()),
            if db.dialect == Postgres { r#"{"x": "NaN", "y": null}"# } else { r#"{"x":"NaN","y":null}"# },
        ),
        (
            Arc::new(map.finish()),
            if db.dialect == Postgres { r#"[{"key": 1, "value": true}]"# } else { r#"[{"key":1,"value":true}]"# },
        ),
    ];
    let named = columns.iter().enumerate().map(|(at, (array, _))| (format!("c{at}"), array.slice(1, 1), true));
    let batch = RecordBatch::try_from_iter_with_nullable(named).unwrap();
    for _ in 0..2 {
        db.write(db.table("t"), batch.clone()).await.unwrap();
    }
    let expected = columns.iter().map(|(_, text)| *text).collect::<Vec<_>>().join("|");
    assert_eq!(db.sql("select * from t").await, [expected.as_str(); 2]);

    let one = |array: ArrayRef| RecordBatch::try_from_iter([("c", array)]).unwrap();
    let nanosecond = db.write(db.table("u"), one(Arc::new(TimestampNanosecondArray::from(vec![1])))).await;
    let duration = db.write(db.table("v"), one(Arc::new(DurationMillisecondArray::from(vec![-1500])))).await;
    match db.dialect {
        Sqlite => assert_eq!(db.sql("select c from u").await, ["1970-01-01 00:00:00.000000001"]),
        _ => drop(assert_refused(nanosecond, &["`c`", "would round", "00.000000001"])),
    }
    match db.dialect {
        Postgres => assert_eq!(db.sql("select c from v").await, ["-00:00:01.5"]),
        _ => drop(assert_refused(duration, &["no type for column `c`"])),
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL; run scripts/test"]
async fn elements_of_a_list_are_checked_against_their_array_column() {
    let db = Db::new(Postgres).await;
    db.sql("create type mood as enum ('ok', 'sad'); create table t (moods mood[], codes varchar(2)[])").await;
    let list = |column: &str, items: [&str; 2]| {
        let mut lists = ListBuilder::new(StringBuilder::new());
        lists.append_value(items.map(Some));
        RecordBatch::try_from_iter([(column, Arc::new(lists.finish()) as ArrayRef)]).unwrap()
    };
    db.write(db.table("t"), list("moods", ["sad", "ok"])).await.unwrap();
    assert_refused(db.write(db.table("t"), list("codes", ["ab", "abc"])).await, &["`codes`", "would cut", "abc"]);
    assert_eq!(db.sql("select * from t").await, ["{sad,ok}|NULL"]);
}

#[tokio::test]
#[ignore = "needs MariaDB; run scripts/test"]
async fn new_mysql_table_has_the_databases_collation_unless_that_lacks_characters() {
    let db = Db::new(MySql).await;
    for (table, collation) in [("narrow", "latin1_swedish_ci"), ("wide", "utf8mb4_unicode_ci")] {
        db.sql(&format!("alter database {} collate {collation}", db.name)).await;
        db.write(db.table(table), people(&["1|😀"])).await.unwrap();
        assert_eq!(db.sql(&format!("select name from {table}")).await, ["😀"]);
    }
    assert_eq!(db.sql("select collation(name) from wide").await, ["utf8mb4_unicode_ci"]);
}
