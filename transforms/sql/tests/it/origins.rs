//! Rows keep their file and line through a join with lookups, and the query's result does not notice.

use fanfold::{Job, Vertex};
use fanfold_transform_sql::{Query, RowId, Validate};

use crate::support::{Table, failure, rows, run, sorted};

/// `place` spells each row's own file and line. `a` and `b` change; `small` and `large` are lookups.
fn job(sql: &str) -> Job {
    let table = |name, rows: usize, keys: usize| {
        let key = |line: usize| if line.is_multiple_of(11) { String::new() } else { (line % keys).to_string() };
        let text: String = (1..=rows).map(|line| format!("{name}|{line},{}\n", key(line))).collect();
        Table::csv(name, "place text, k int", &text)
    };
    let tables =
        [table("a", 2500, 50).large(), table("b", 30, 50), table("small", 40, 30), table("large", 90, 70).large()];
    let (mut job, mut query) = (Job::new("test"), Vertex::transform("it", Query::new(sql)));
    for table in tables.into_iter().filter(|table| sql.split([' ', ')', ',']).any(|word| word == table.name)) {
        let (name, source) = (table.name, Vertex::source(table.name, table));
        job = job.vertex(if name.len() > 1 { source.lookup() } else { source });
        query = query.input(name);
    }
    job.vertex(query)
}

/// Each row's first column, and the `source|line` under which it is rejected.
async fn places(sql: &str, tasks: usize, memory: usize) -> (Vec<String>, Vec<String>) {
    let job = || job(sql).parallelism(tasks).memory(memory);
    let alone = run(job(), &["it"]).await.unwrap_or_else(|error| panic!("{sql}: {error}"));
    let rejecting = job().vertex(Vertex::transform("none", Validate::new().rule("never", "false")).input("it"));
    let ran = run(rejecting, &["it", "none.rejected"]).await.unwrap_or_else(|error| panic!("{sql}: {error}"));
    assert_eq!((ran.columns(), sorted(ran.rows(0))), (alone.columns(), sorted(alone.rows(0))), "{sql}");
    let columns = |port: usize, columns: &[usize]| {
        rows(&Vec::from_iter(ran.ports[port].iter().map(|batch| batch.project(columns).unwrap())))
    };
    let first_value =
        |record: String| record.split(['"', ':', ',', '}']).filter(|word| !word.is_empty()).nth(2).map(str::to_owned);
    (columns(1, &[7]).into_iter().filter_map(first_value).collect(), columns(1, &[2, 3]))
}

#[tokio::test]
async fn a_rejected_row_names_the_file_and_line_of_the_input_that_changes() {
    for sql in [
        "select a.place, small.place as other from a join small using (k)",
        "select a.place, small.place as other from small join a using (k)",
        "select b.place, large.place as other from b join large using (k)",
        "select a.place, large.place as other from a left join large using (k)",
        "select a.place, small.place as other from small right join a on a.k = small.k and a.k > 3",
        "select place, n from a join (select k, count(*) as n from small group by k) using (k)",
        "select * from a where k in (select k from small)",
        "select * from a where k not in (select k from small where k > 5)",
        "select * from a where not exists (select 1 from large where large.k = a.k + 30)",
        "select * from a where k = 40 or exists (select 1 from small where small.k = a.k)",
        "select place, (select max(k) from small) as top from a where k < (select avg(k) from large)",
        "select b.place, small.k from b, small where b.k < small.k",
        "select b.place, 1 as one from b cross join small",
        "select a.place, s.k, l.place as other from a join small s using (k) left join large l on l.k = s.k + 1",
        "with j as (select a.place, k from a join small using (k)) select * from j where k > 9 union all select * from j",
        "select b.place, k from b join small using (k) union all select * from a",
        "select a.place, row_number() over (order by a.place, small.place) as n from a join small using (k)",
        "select a.place, k from a join small using (k) order by 1, 2 limit 50",
        "select place, unnest(ks) as k from b cross join (select array_agg(k) as ks from small)",
        "select * from a order by k",
    ] {
        // With no memory to spare, joins sort and merge, and a table that is scanned twice is read from disk.
        for (tasks, memory) in [(1, 1 << 30), (3, 1 << 10)] {
            let (own, rejected_as) = places(sql, tasks, memory).await;
            assert!(!own.is_empty(), "{sql}");
            assert_eq!(rejected_as, own, "{sql}, in {tasks} tasks");
        }
    }
}

#[tokio::test]
async fn a_row_that_is_made_from_lookups_alone_has_no_file() {
    for sql in [
        "select b.place, large.k from large left join b using (k)",
        "select b.place, large.k from b full join large using (k)",
        "select place from b union all select null from small",
    ] {
        let (own, rejected_as) = places(sql, 2, 1 << 30).await;
        assert!(own.iter().any(|place| place == "null") && own.iter().any(|place| place != "null"), "{sql}");
        assert_eq!(rejected_as, Vec::from_iter(own.iter().map(|place| place.replace("null", "null|null"))), "{sql}");
    }
}

#[tokio::test]
async fn a_row_that_is_made_from_several_changing_rows_has_no_file() {
    for sql in [
        "select a.place from a join b using (k)",
        "select min(b.place) as place from b join small using (k) group by k",
        "select distinct b.place from b join small using (k)",
    ] {
        let (_, rejected_as) = places(sql, 2, 1 << 30).await;
        assert!(!rejected_as.is_empty() && rejected_as.iter().all(|place| place == "null|null"), "{sql}");
    }
}

#[tokio::test]
async fn a_joined_row_has_no_position_for_an_id_even_where_it_has_a_line() {
    let job = job("select a.place from a join small using (k)")
        .vertex(Vertex::transform("keyed", RowId::new("id")).input("it"))
        .vertex(Vertex::transform("clean", Validate::new().rule("always", "true")).input("keyed"));
    assert!(failure(job, &["clean"]).await.message().contains("no position"));
}
