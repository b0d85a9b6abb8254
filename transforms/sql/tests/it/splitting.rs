//! However a query is split, it gives what DataFusion gives on whole tables.

use std::slice::from_ref;

use datafusion::prelude::{SessionConfig, SessionContext};
use fanfold::testing::MemoryOutput;
use fanfold::{Output, Vertex};
use fanfold_transform_sql::{Filter, Query};

use crate::support::{Table, job, rows, run, sorted, sources};

/// `a` and `b` are large and `d` is small. Keys repeat, and every column but `id` has nulls.
fn tables(seed: u64) -> [Table; 3] {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut table = |name, rows: usize, keys: u32| {
        let mut text = String::new();
        for id in 0..rows {
            let (k, s, n) = (random.u32(..keys), random.char('a'..='e'), random.i32(-50..50));
            let cells = [k.to_string(), s.to_string(), n.to_string(), format!("{}.25", random.u8(..))];
            let cells = cells.map(|cell| if random.u8(..10) == 0 { String::new() } else { cell });
            text += &format!("{id},{}\n", cells.join(","));
        }
        Table::csv(name, "id int not null, k int, s text, n bigint, m decimal(8,2)", &text)
    };
    [table("a", 200, 25).large(), table("b", 90, 30).large(), table("d", 12, 30)]
}

fn named_in(sql: &str, seed: u64) -> Vec<Table> {
    tables(seed).into_iter().filter(|table| sql.split([' ', ')', ',']).any(|word| word == table.name)).collect()
}

async fn check(queries: impl IntoIterator<Item = impl AsRef<str>>) {
    let reference = SessionContext::new_with_config(SessionConfig::new().with_target_partitions(1));
    for (seed, sql) in queries.into_iter().enumerate() {
        let sql = sql.as_ref();
        let tables = named_in(sql, seed as u64);
        for table in &tables {
            reference.deregister_table(table.name).unwrap();
            reference.register_batch(table.name, table.batch.clone()).unwrap();
        }
        let arrange = if sql.ends_with("order by 1, 2") { std::convert::identity } else { sorted };
        let expected = arrange(rows(&reference.sql(sql).await.unwrap().collect().await.unwrap()));
        // With no memory to spare, joins sort and merge, and a table that is scanned twice is read from disk.
        for (tasks, memory) in [(2, 1 << 30), (5, 1 << 10)] {
            let ran = run(job(&tables, Query::new(sql)).parallelism(tasks).memory(memory), &["it"]).await;
            let ran = ran.unwrap_or_else(|error| panic!("{sql}: {error}"));
            assert_eq!(arrange(ran.rows(0)), expected, "{sql}, in {tasks} tasks");
        }
    }
}

#[tokio::test]
async fn aggregates_give_the_same_rows_however_they_are_split() {
    check([
        "select count(*) as c from a",
        "select count(n) as c, sum(n) as t, min(s) as lo, max(m) as hi, avg(m) as mean from a where k > 3",
        "select k, count(*) as c, sum(m) as t, avg(n) as mean, bool_or(n > 0) as p, bit_xor(n) as x from a group by k",
        "select s, k % 3 as r, sum(n + 1) filter (where m > 100) as t from a group by s, k % 3 having count(*) > 2",
        "select k, sum(n) as t from a group by k order by 1, 2",
        "select k, sum(n) as t from a group by k order by t desc, k limit 3",
        "select distinct s, k from a",
        "select distinct m, s, cast(n as smallint) as small from a",
        "select distinct regexp_replace(s || n, '[0-4]*', '#', 'g') as t, regexp_replace(s || n, '.$', '') as u from a",
        "select s, count(distinct k) as c from a group by s",
        "select s, count(distinct k) as c, sum(distinct n) as t, median(n) as mid from a group by s",
        "select c, count(*) as groups from (select k, count(*) as c from a group by k) group by c",
        "select s, k + 1 as j, sum(n) as t from a group by rollup (s, k + 1)",
        "select k, string_agg(s, '' order by id) as letters, first_value(n order by id) as first from a group by k",
        "select cast(n as double) * 0 as zero, count(*) as c from a where n >= 0 group by 1",
        "select 'all' as label, count(*) as c from a group by 1",
        "select count(*) as c from a where false",
    ])
    .await;
}

#[tokio::test]
async fn joins_give_the_same_rows_however_they_are_split() {
    let mut queries = Vec::new();
    for (left, right) in [("a", "b"), ("a", "d"), ("d", "a"), ("a", "a")] {
        for kind in ["inner", "left", "right", "full"] {
            queries.push(format!(
                "select x.id, y.id as other from {left} x {kind} join {right} y on x.k = y.k and x.n <= y.n"
            ));
        }
        for test in ["k in", "k not in", "n > 30 or k in"] {
            queries.push(format!("select id from {left} where {test} (select k from {right} y where y.id < 5)"));
        }
        queries.push(format!(
            "select id from {left} x where not exists (select 1 from {right} y where x.k = y.k and x.s = y.s)"
        ));
        queries.push(format!("select x.k, count(*) as c from {left} x left join {right} y on x.k = y.k group by x.k"));
        queries.push(format!("select y.k, sum(x.n) as t from {left} x left join {right} y on x.k = y.k group by y.k"));
        let joined = format!("from {left} x left join {right} y on x.k = y.k");
        queries.extend([
            format!("select y.s, avg(x.m) as mean, min(y.n) as lo {joined} group by y.s having count(*) > 3"),
            format!("select y.n, sum(x.n) as t {joined} group by y.n order by t desc, y.n limit 4 offset 1"),
            format!("select count(distinct y.s) as c {joined}"),
            format!("select count(*) as c, max(y.s) as top {joined} where x.n > y.n + 200"),
            format!("select distinct x.s, y.n % 2 as odd {joined}"),
        ]);
    }
    check(queries).await;
}

#[tokio::test]
async fn sorts_windows_and_first_rows_give_the_same_rows_however_they_are_split() {
    let first = |over: &str, test: &str| {
        format!("select * from (select *, row_number() over ({over}) as r from a) where {test}")
    };
    check([
        first("partition by k order by n desc, id", "r = 1"),
        first("partition by k, s order by m nulls first, id desc", "r <= 1 and n > 0"),
        first("partition by k % 3 order by repeat(s, k) desc nulls last, -id", "2 > r"),
        first("partition by k order by n, id", "r = 2 or r = 1"),
        first("partition by k order by n, id", "r < 3"),
        format!("select s, count(*) as c from ({}) group by s", first("partition by k order by id", "r = 1")),
        format!("select x.id, d.id as other from ({}) x join d on x.k = d.k", first("partition by k order by id", "r = 1")),
        "select distinct on (k) k, s, n + 1 as m from a order by k, n desc, id".into(),
        "select id, rank() over (partition by k order by n desc) as r, sum(m) over (partition by k order by n desc) as t from a".into(),
        "select id, sum(n) over (partition by s) as t, count(*) over (partition by s) as c from a".into(),
        "select id, sum(n) filter (where m > 100) over (partition by s, k % 2) as t, cume_dist() over (partition by k order by n) as c from a".into(),
        "select id, max(n) over (partition by s) as t, lag(n) over (partition by k order by id) as l from a".into(),
        "select id, ntile(3) over (partition by k % 4 order by id) as t from a".into(),
        "select s || k as name, id from a where n > -40 order by 1, 2".into(),
        "select id from a order by n desc, id limit 200000 offset 150".into(),
    ])
    .await;
}

#[tokio::test]
async fn rows_that_tie_keep_their_sources_order_at_any_parallelism_and_memory() {
    let text = String::from_iter((0..30_000).map(|id| format!("{id},{}\n", id * 7 % 9001)));
    let tables = [Table::csv("a", "id int not null, k int", &text).large()];
    let mut by_key = Vec::from_iter(0..30_000);
    by_key.sort_by_key(|id| id * 7 % 9001);
    let ids = |ids: &[i32]| Vec::from_iter(ids.iter().map(i32::to_string));
    let earliest = sorted(ids(&Vec::from_iter(0..9001)));
    for (tasks, memory) in [(1, 1 << 30), (3, 1 << 18)] {
        let rows_of = async |sql| {
            run(job(&tables, Query::new(sql)).parallelism(tasks).memory(memory), &["it"]).await.unwrap().rows(0)
        };
        assert!(rows_of("select id from a order by k").await == ids(&by_key));
        assert!(sorted(rows_of("select id from a qualify row_number() over (partition by k) = 1").await) == earliest);
        assert!(sorted(rows_of("select id from a qualify lag(id) over (partition by k) is null").await) == earliest);
    }
}

#[tokio::test]
async fn other_queries_give_the_same_rows_however_they_are_split() {
    check([
        "select id, upper(s) as u, n * 2 + k as v, n * 2 as w from a where n > 0 or s like 'a%'",
        "select id, n from a order by 1, 2",
        "select id, n from a order by n desc, id limit 7 offset 2",
        "select id from a limit 10 offset 95",
        "select id, sum(n) over (partition by k order by id rows 1 preceding) as t, rank() over (order by n) as r from a",
        "select k, s from a union all select k, s from b",
        "select k from a union select n from a",
        "select s, sum(n) as t from (select s, n from a union all select s, n from b) group by s",
        "select k from a except select k from d",
        "select k, s from a intersect select k, s from b",
        "select id from a where n > (select avg(n) from a)",
        "select id, (select max(n) from b where b.k = a.k) as top from a",
        "select count(*) as c from a, d",
        "select a.id, d.id as other from a left join d on a.n > d.n + 60",
        "select a.id, b.id as other from a join b on a.k = b.n",
        "select a.id, b.id as other from a join b on a.k is not distinct from b.k where a.id < 30",
        "select d.s, count(*) as c from a join b using (k) join d on d.k = a.k group by d.s",
        "select x.k, x.t, b.id from (select k, sum(n) as t from a group by k) x join b on x.k = b.k",
        "select a.id, x.t from a join (select s, sum(n) as t from d group by s) x on x.s = a.s",
        "with t as (select k, count(*) as c from a group by k) select x.k from t x join t y on x.c = y.k",
        "with recursive r as (select id from d where id = 0 union all select d.id from d join r on d.id = r.id + 1) select * from r",
    ])
    .await;
}

#[tokio::test]
async fn an_aggregate_of_few_columns_gets_a_filters_rows_and_leaves_other_readers_theirs() {
    let [a, ..] = tables(1);
    let direct = async |sql: &str| sorted(run(job(from_ref(&a), Query::new(sql)), &["it"]).await.unwrap().rows(0));
    let kept = direct("select * from a where n > 0").await;
    for sql in ["select count(*) as c from @", "select s, sum(m) as t, max(k) as top from @ group by s"] {
        let expected = direct(&sql.replace('@', "(select * from a where n > 0)")).await;
        for ports in [&["it"][..], &["it", "kept"]] {
            let job = sources(from_ref(&a))
                .parallelism(2)
                .vertex(Vertex::transform("kept", Filter::new("n > 0")).input("a"))
                .vertex(Vertex::transform("it", Query::new(sql.replace('@', "kept"))).input("kept"));
            let ran = run(job, ports).await.unwrap();
            assert_eq!(sorted(ran.rows(0)), expected, "{sql}");
            assert_eq!(ran.report.counters.vertex("kept").get("rows"), kept.len() as u64);
            assert!(ports.len() == 1 || sorted(ran.rows(1)) == kept, "{sql}");
        }
    }
}

#[tokio::test]
async fn ties_and_unordered_limits_are_settled_alike_at_any_parallelism() {
    for sql in [
        "select id from a order by s limit 9",
        "select k, count(*) as c from a group by k limit 4",
        "select id, row_number() over (partition by s order by k) as r from a",
        "select s, string_agg(cast(id as text), ' ') as ids, stddev(n) as spread from a group by s",
        "select id from a union all select id from b limit 210",
        "select b.n, count(*) as c from a join b using (k) group by b.n limit 4",
        "select b.n, count(*) as c from a join b using (k) group by b.n order by c limit 4",
    ] {
        let at = async |tasks| {
            let rows = run(job(&named_in(sql, 1), Query::new(sql)).parallelism(tasks), &["it"]).await.unwrap().rows(0);
            if sql.contains(" over ") { sorted(rows) } else { rows }
        };
        assert_eq!(at(1).await, at(7).await, "{sql}");
    }
}

#[tokio::test]
async fn plans_that_can_split_do() {
    let cases = [
        ("select id + 1 as next from a where n > 0", ""),
        ("select k, sum(m) as t from a group by k", "scatter-gather"),
        ("select s, count(distinct k) as c from a group by s", "scatter-gather"),
        ("select count(distinct k) as c from a", "scatter-gather; one task"),
        ("select a.id from a join d using (k)", "broadcast"),
        ("select a.id from d right join a using (k)", "broadcast"),
        ("select a.id from a join b using (k)", "scatter-gather; scatter-gather"),
        ("select a.id from d left join a using (k)", "scatter-gather; scatter-gather"),
        ("select d.s, sum(a.m) as t from a join d using (k) group by d.s", "broadcast; scatter-gather"),
        ("select a.s, sum(d.m) as t from a join d using (k) group by a.s", "broadcast; scatter-gather"),
        ("select k, sum(b.m) as t from a join b using (k) group by k", "scatter-gather; scatter-gather"),
        ("select count(*) as c from a join b using (k)", "scatter-gather; scatter-gather; one task"),
        ("select d.s, count(*) as c from a join d using (k) group by d.s order by c limit 2", "broadcast; one task"),
        ("select d.s, count(*) as c from a join d using (k) group by d.s limit 2", "one task"),
        ("select k, sum(m) as t from a group by k order by t", "one task"),
        ("select id, sum(n) over (partition by k order by id) as t from a", "scatter-gather, grouped"),
        ("select distinct on (k) k, id from a order by k, id desc", "one task"),
        ("select distinct on (k) k, id from a", "scatter-gather, first of each group"),
        (
            "select * from a qualify row_number() over (partition by k order by id) = 1",
            "scatter-gather, first of each group",
        ),
        ("select * from a order by s", "ranges, sorted"),
    ];
    let mut found = Vec::new();
    for (sql, _) in cases {
        let output = Output::new("out", MemoryOutput::new()).input("it");
        let graph = job(&named_in(sql, 0), Query::new(sql)).output(output).graph().await.unwrap().to_string();
        let exchanges = graph.split("\nstage ").flat_map(|stage| {
            let edges = stage.lines().filter_map(|line| line.strip_prefix("    <- ")?.split_once(": "));
            let edges = edges.map(|(_, edge)| edge.split(" by ").next().unwrap()).filter(|edge| *edge != "one-to-one");
            if stage.contains("(parallelism 1)") { vec!["one task"] } else { edges.collect() }
        });
        found.push((sql, Vec::from_iter(exchanges).join("; ")));
    }
    assert_eq!(found, cases.map(|(sql, expected)| (sql, expected.to_owned())));
}

#[tokio::test]
async fn a_join_that_is_grouped_counts_each_row_once_and_is_drawn_as_one_vertex() {
    let sql = "select d.s, count(*) as c from a join d using (k) group by d.s";
    let job = || job(&named_in(sql, 0), Query::new(sql)).parallelism(3);
    let ran = run(job(), &["it"]).await.unwrap();
    let counters = ran.report.counters.vertex("it");
    assert_eq!((counters.get("read"), counters.get("rows")), (200 + 12, ran.rows(0).len() as u64));
    let graph = job().output(Output::new("out", MemoryOutput::new()).input("it")).graph().await.unwrap();
    assert!(graph.without_stages().to_string().contains("  it (transform)\n    <- a\n    <- d\noutputs"));
}

#[tokio::test]
async fn a_vertex_with_its_own_parallelism_gives_the_same_rows() {
    for sql in ["select a.id, d.s from a left join d using (k)", "select count(*) as c from a", "select id from a"] {
        let tables = named_in(sql, 3);
        let vertex =
            tables.iter().fold(Vertex::transform("it", Query::new(sql)), |vertex, table| vertex.input(table.name));
        let wide = run(sources(&tables).parallelism(2).vertex(vertex.parallelism(5)), &["it"]).await.unwrap();
        assert_eq!(sorted(wide.rows(0)), sorted(run(job(&tables, Query::new(sql)), &["it"]).await.unwrap().rows(0)));
    }
}
