use std::collections::BTreeSet;

use fanfold::Vertex;
use fanfold::arrow::datatypes::{DataType, TimeUnit};
use fanfold_transform_sql::{Query, Validate};

use crate::support::{Table, job, mistakes, run, sorted, sources};

fn tables() -> [Table; 2] {
    [
        Table::csv(
            "Orders",
            "ID int not null, \"Unit Price\" int, \"a.b\" text, Code text",
            "1,10,x,n\n2,20,y,s\n3,30,z,n\n",
        ),
        Table::csv("regions", "code text, Name text", "n,North\ns,South\n"),
    ]
}

#[tokio::test]
async fn names_match_regardless_of_case_and_keep_their_spelling() {
    let cases = [
        (
            "select * from ORDERS where id = 1",
            r#"ID int not null, "Unit Price" int, "a.b" text, Code text"#,
            "1|10|x|n",
        ),
        (
            r#"select o.id, "a.b", NAME from orders O join Regions using (CODE) where "Unit Price" = 20"#,
            r#"ID int not null, "a.b" text, Name text"#,
            "2|y|South",
        ),
        (
            r#"select code as CODE, SUM("Unit Price") as Total from orders group by Code having total > 20 order by TOTAL"#,
            "CODE text, Total bigint",
            "n|40",
        ),
        ("with Few as (select Id as Key from orders) select key from FEW where KEY = 3", "Key int not null", "3"),
        ("select r.code from regions r where name = 'South'", "code text", "s"),
    ];
    for (sql, columns, row) in cases {
        let ran = run(job(&tables(), Query::new(sql)), &["it"]).await.unwrap();
        assert_eq!((ran.columns().as_str(), ran.rows(0)), (columns, vec![row.to_owned()]), "{sql}");
    }
}

#[tokio::test]
async fn columns_that_differ_only_in_case_must_be_spelt_exactly() {
    let mut table = Table::csv("t", "id int, other int", "1,2\n");
    let columns = ["id", "ID"].into_iter().zip(table.batch.columns().to_vec());
    table.batch = fanfold::arrow::array::RecordBatch::try_from_iter(columns).unwrap();
    let table = [table];
    assert_eq!(run(job(&table, Query::new("select ID, \"id\" from t")), &["it"]).await.unwrap().rows(0), ["2|1"]);
    assert_eq!(mistakes(job(&table, Query::new("select Id from t"))).await, ["query: there is no column `Id`"]);
}

#[tokio::test]
async fn a_port_is_a_table_beside_its_vertex() {
    for table in ["clean.rejected", "\"clean.rejected\""] {
        let sql = format!("select reason, id from {table} join clean on {table}.line = clean.id + 1");
        let job = sources(&tables()[..1])
            .vertex(Vertex::transform("clean", Validate::new().rule("small", "id < 3")).input("Orders"))
            .vertex(Vertex::transform("it", Query::new(sql)).input("clean").input("clean.rejected"));
        assert_eq!(run(job, &["it"]).await.unwrap().rows(0), ["small|2"]);
    }
}

#[tokio::test]
async fn only_a_query_on_the_inputs_is_accepted() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("rows.csv");
    std::fs::write(&file, "a\n1\n").unwrap();
    let file = file.display();
    for sql in [
        String::new(),
        "drop table orders".to_owned(),
        "delete from orders".to_owned(),
        "insert into regions values ('e', 'East')".to_owned(),
        "select * into copy from orders".to_owned(),
        "select 1; select 2".to_owned(),
        "explain select 1".to_owned(),
        "set datafusion.execution.batch_size = 1".to_owned(),
        format!("copy orders to '{file}'"),
        format!("create external table x stored as csv location '{file}'"),
        format!("select * from '{file}'"),
        format!("select * from read_csv('{file}')"),
    ] {
        let found = mistakes(job(&tables(), Query::new(&sql))).await;
        assert!(found[0].starts_with("query: "), "{sql}: {found:?}");
    }
    assert_eq!(std::fs::read_to_string(file.to_string()).unwrap(), "a\n1\n");
}

#[tokio::test]
async fn mistakes_in_a_query_are_found_together_in_plain_words() {
    let cases: [(&str, &[&str]); 6] = [
        (
            "select Prise, id as n from orders o where o.colour = 1 order by n, size",
            &["there is no column `colour`", "there is no column `Prise`", "there is no column `size`"],
        ),
        ("select * from order_lines, Places", &["there is no table `order_lines`", "there is no table `Places`"]),
        ("select code from orders, regions", &["more than one table has a column `Code`"]),
        ("select o.name from orders o, regions r", &["there is no column `o.Name`"]),
        ("select id from orders where", &["bad SQL: expected: an expression, found: EOF"]),
        ("select * from orders, regions where id > $1", &["$1"]),
    ];
    for (sql, expected) in cases {
        let found = mistakes(job(&tables(), Query::new(sql))).await;
        assert_eq!(found.len(), expected.len(), "{found:?}");
        assert!(found.iter().zip(expected).all(|(found, words)| found.contains(words)), "{found:?}");
    }
}

#[tokio::test]
async fn results_have_the_plain_types() {
    let sql = "select cast(id as varchar) as a, substr(code, 1) as b, null as c, row_number() over (order by id) as d, \
        cast('9999-12-31 23:59:59' as timestamp) as e, now() as f, cast('12:00:00' as time) as g from orders";
    let ran = run(job(&tables(), Query::new(sql)), &["it"]).await.unwrap();
    let types = Vec::from_iter(ran.ports[0][0].columns().iter().map(|column| column.data_type().clone()));
    let micros = TimeUnit::Microsecond;
    let times =
        [DataType::Timestamp(micros, None), DataType::Timestamp(micros, Some("UTC".into())), DataType::Time64(micros)];
    assert_eq!(types[..4], [DataType::Utf8, DataType::Utf8, DataType::Utf8, DataType::Int64]);
    assert_eq!(types[4..], times);
}

#[tokio::test]
async fn timestamps_past_2262_can_be_compared() {
    let table = [Table::csv(
        "t",
        "until timestamp, day date",
        "9999-12-31T00:00:00,9999-12-31\n2001-01-01T00:00:00,2001-01-01\n",
    )];
    for condition in [
        "until > '2020-01-01'",
        "until > now()",
        "until > date '2020-01-01'",
        "day > now()",
        "until >= '9999-12-31'",
        "until > '2020-01-01' and until = day",
        "until between '2020-01-01' and '9999-12-31'",
    ] {
        let ran = run(job(&table, Query::new(format!("select day from t where {condition}"))), &["it"]).await;
        assert_eq!(ran.unwrap_or_else(|error| panic!("{condition}: {error}")).rows(0), ["9999-12-31"], "{condition}");
    }
}

#[tokio::test]
async fn now_is_one_moment_in_all_tasks() {
    for sql in ["select now() as t from orders", "select current_timestamp as t from orders group by id"] {
        let ran = run(job(&tables()[..1], Query::new(sql)).parallelism(3), &["it"]).await.unwrap();
        assert_eq!((ran.rows(0).len(), BTreeSet::from_iter(ran.rows(0)).len()), (3, 1));
    }
}

#[tokio::test]
async fn empty_input_gives_one_total_and_no_groups() {
    let table = [Table::csv("t", "k int, n int", "")];
    let query = async |sql| run(job(&table, Query::new(sql)).parallelism(3), &["it"]).await.unwrap().rows(0);
    assert_eq!(query("select count(*) as c, sum(n) as s, avg(n) as a from t").await, ["0|null|null"]);
    assert_eq!(query("select k, count(*) as c from t group by k").await, [""; 0]);
}

#[tokio::test]
async fn a_group_by_a_sort_and_joins_that_exceed_memory_spill_and_finish() {
    const ROWS: usize = 50_000;
    let key = |row: usize| row * 7919 % ROWS;
    let text = |key: usize| format!("{key:0>100}");
    let rows: String = (0..ROWS).map(|row| format!("{},{}\n", key(row), text(key(row)))).collect();
    let a = Table::csv("a", "k int, s text", &rows).large();
    let tables = [a.clone(), Table { name: "b", ..a }];
    let cases = [
        "select max(k) as k from (select k, s from a union all select k, s from b) group by s, concat(s, 'x')",
        "select k from (select k, row_number() over (order by s, concat(s, 'x'), concat(s, 'y')) as n from a) where n = k + 1",
        "select a.k from a join b on a.s = b.s where a.k >= b.k",
        "select x.k from a x left join a y on x.s = y.s where x.k = coalesce(y.k, -1)",
    ];
    let expected = sorted((0..ROWS).map(|key| key.to_string()).collect());
    for sql in cases {
        let ran = run(job(&tables, Query::new(sql)).memory(1 << 20), &["it"]).await;
        let ran = ran.unwrap_or_else(|error| panic!("{sql}: {error}"));
        assert!(sorted(ran.rows(0)) == expected, "{sql}");
        assert!(ran.report.counters.vertex("it").get("spilled_bytes") > 0, "{sql}");
    }
}

#[tokio::test]
async fn long_chains_of_operators_work_up_to_the_limit() {
    let table = [Table::csv("t", "n int, s text", "3,a\n")];
    let terms = |term: &str, count, operator| vec![term; count].join(operator);
    let (sum, text) = (terms("n * 2 - 1", 1000, " + "), terms("s", 200, " || "));
    let any = Vec::from_iter((0..300).map(|n| format!("n + 1 = {n}"))).join(" or ");
    let sql = format!("select {sum} as sum, length({text}) as length from t where {any}");
    assert_eq!(run(job(&table, Query::new(sql)), &["it"]).await.unwrap().rows(0), ["5000|200"]);

    for (expression, limit) in
        [(terms("n", 20_000, " + "), "the limit is 10000"), (terms("n", 5000, " = "), "200 deep")]
    {
        let found = mistakes(job(&table, Query::new(format!("select {expression} from t")))).await;
        assert!(found[0].contains(limit), "{found:?}");
    }
}

#[tokio::test]
async fn a_rule_sees_the_hours_added_to_a_date_and_is_guarded_by_its_other_terms() {
    let table = [Table::csv("t", "day date, qty int", "2024-03-01,0\n2024-02-29,5\n2024-03-01,20\n")];
    let rules = Validate::new()
        .rule("late", "day + interval '18 hours' > '2024-03-01 12:00:00'")
        .rule("small", "qty = 0 or 10 / qty > 1");
    let ran = run(job(&table, rules), &["it", "it.rejected"]).await.unwrap();
    assert_eq!(ran.rows(0), ["2024-03-01|0"]);
    let reasons = Vec::from_iter(ran.rejected(1).iter().map(|row| row.split('|').nth(2).unwrap().to_owned()));
    assert_eq!(reasons, ["late", "small"]);
}
