use fanfold::{ErrorKind, Vertex};
use fanfold_transform_sql::{Filter, Query, Route, Validate};

use crate::support::{Table, failure, job, mistakes, run, sources};

fn orders() -> [Table; 1] {
    let rows = "1,a@x,5,10\n2,nobody,0,7\n3,c@x,,x\n4,d@x,-1,3\n5,,2,4\n";
    [Table::csv("raw", "id int, \"E Mail\" text, Quantity int, code text", rows)]
}

#[tokio::test]
async fn a_row_is_rejected_once_for_its_first_false_rule_and_null_passes() {
    let rules = Validate::new()
        .rule("positive", "QUANTITY > 0")
        .rule("email", "\"E Mail\" like '%@%'")
        .rule("pair", "id <> quantity + 3");
    let ran = run(job(&orders(), rules), &["it", "it.rejected"]).await.unwrap();
    assert_eq!(ran.rows(0), ["1|a@x|5|10", "3|c@x|null|x"]);
    let expected = [
        "2|Quantity|positive|`QUANTITY > 0` is false",
        "4|Quantity|positive|`QUANTITY > 0` is false",
        "5|null|pair|`id <> quantity + 3` is false",
    ];
    assert_eq!(ran.rejected(1), expected);
}

#[tokio::test]
async fn a_rule_that_raises_an_error_costs_only_that_row() {
    let rules = Validate::new().rule("code", "cast(code as int) > 3").rule("share", "100 / quantity <> 0");
    let ran = run(job(&orders(), rules), &["it", "it.rejected"]).await.unwrap();
    assert_eq!(ran.rows(0), ["1|a@x|5|10", "5|null|2|4"]);
    let rejected = ran.rejected(1);
    assert_eq!(rejected[0], "2|Quantity|share|`100 / quantity <> 0` failed: division by zero");
    assert!(
        rejected[1].starts_with("3|code|code|`cast(code as int) > 3` failed: cannot cast string 'x'"),
        "{rejected:?}"
    );
    assert_eq!(rejected[2..], ["4|code|code|`cast(code as int) > 3` is false"]);
}

#[tokio::test]
async fn every_mistake_in_the_rules_is_found_before_reading() {
    let rules = [
        ("a", "quantty > 0 and Colour = 'red'", "there is no column `quantty`"),
        ("a", "id > 0", "needs a name of its own"),
        ("b", "id >", "bad SQL: expected"),
        ("c", "id + 1", "it gives bigint, not true or false"),
        ("d", "sum(id) > 0", "cannot hold an aggregate"),
        ("e", "id in (select id from raw)", "cannot hold a subquery"),
        ("f", "id > 0; drop table raw", "bad SQL"),
        ("g", "lenght(code) > 0", "length"),
        ("h", "id > 1 / 0", "division by zero"),
        ("i", "code ~ '('", "unclosed group"),
        ("j", "id > date '2020-01-01' or code", ""),
    ];
    let validate = rules.iter().fold(Validate::new(), |all, (name, sql, _)| all.rule(*name, *sql));
    let mut found = mistakes(job(&orders(), validate)).await;
    assert_eq!(found.remove(1), "rules.a: there is no column `Colour`");
    assert_eq!(found.len(), rules.len(), "{found:#?}");
    for ((name, _, words), found) in rules.iter().zip(found) {
        assert!(found.starts_with(&format!("rules.{name}: ")) && found.contains(words), "{found}");
    }
}

#[tokio::test]
async fn an_unknown_column_is_answered_with_the_real_ones() {
    let error = failure(job(&orders(), Filter::new("quantty > 0")), &["it"]).await;
    assert_eq!(error.setting(), Some("where"));
    assert_eq!(error.help(), Some("did you mean `Quantity`? the columns are `id`, `E Mail`, `Quantity`, `code`"));
}

#[tokio::test]
async fn a_filter_drops_and_counts_false_and_null() {
    let ran = run(job(&orders(), Filter::new("quantity > 0")), &["it"]).await.unwrap();
    assert_eq!(ran.rows(0), ["1|a@x|5|10", "5|null|2|4"]);
    assert_eq!(ran.report.counters.vertex("it").get("dropped"), 3);
}

#[tokio::test]
async fn an_error_in_a_filter_or_a_query_shows_the_row_and_its_line() {
    let filter = job(&orders(), Filter::new("100 / quantity > 0"));
    for job in [filter, job(&orders(), Query::new("select 100 / quantity as share from raw"))] {
        let error = failure(job, &["it"]).await;
        assert_eq!(error.kind(), ErrorKind::Data);
        assert!(error.message().contains("division by zero\n  raw, line 2: {\"id\":2,"), "{error}");
    }
}

#[tokio::test]
async fn the_first_matching_route_wins_and_shields_later_ones() {
    let routes =
        Route::new().route("odd", "quantity = 0").route("big", "10 / quantity between 1 and 5").route("odd", "id >= 4");
    let ran = run(job(&orders(), routes.clone()), &["it.odd", "it.big", "it.unmatched"]).await.unwrap();
    assert_eq!(ran.rows(0), ["2|nobody|0|7", "4|d@x|-1|3"]);
    assert_eq!(ran.rows(1), ["1|a@x|5|10", "5|null|2|4"]);
    assert_eq!(ran.rows(2), ["3|c@x|null|x"]);

    let error = failure(job(&orders(), routes), &["it.odd", "it.big"]).await;
    assert!(error.message().contains("`it.unmatched`, which nothing reads") && error.message().contains("line 3"));
}

#[tokio::test]
async fn mistakes_in_routes_name_their_route() {
    let found = mistakes(job(&orders(), Route::new().route("unmatched", "true").route("b", "nope"))).await;
    assert_eq!(
        found,
        ["routes.0.port: a route's port cannot be named `unmatched`", "routes.1.where: there is no column `nope`"]
    );
}

#[tokio::test]
async fn lines_survive_a_filter_a_route_and_a_plain_query() {
    let job = sources(&orders())
        .vertex(Vertex::transform("a", Filter::new("id > 1")).input("raw"))
        .vertex(Vertex::transform("b", Route::new().route("all", "true")).input("a"))
        .vertex(Vertex::transform("c", Query::new("select id * 10 as n from b.all where id <> 3")).input("b.all"))
        .vertex(Vertex::transform("d", Validate::new().rule("small", "n < 50")).input("c"));
    let ran = run(job, &["d", "d.rejected"]).await.unwrap();
    assert_eq!(ran.rows(0), ["20", "40"]);
    assert_eq!(ran.rejected(1), ["5|n|small|`n < 50` is false"]);
}
