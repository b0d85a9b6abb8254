#[expect(dead_code, reason = "the example's main")]
#[path = "../../../examples/broadcast_join.rs"]
mod broadcast_join;
#[expect(dead_code, reason = "the example's main")]
#[path = "../../../examples/union_dag.rs"]
mod union_dag;
#[expect(dead_code, reason = "the example's main")]
#[path = "../../../examples/word_count.rs"]
mod word_count;

#[tokio::test]
async fn union_dag_gives_each_variants_sum() {
    for (variant, expected) in [
        (None, "TotalSum=4950 expected=4950 PASS"),
        (Some("duplicates"), "TotalSum=2500 expected=2500 PASS"),
        (Some("broadcast"), "TotalSum=7450 expected=7450 PASS"),
        (Some("filter"), "FilteredCount=50\nTotalSum=3725 expected=3725 PASS"),
    ] {
        assert_eq!(union_dag::run(variant).await.unwrap(), expected);
    }
    assert_eq!(union_dag::run(Some("other")).await.unwrap_err().to_string(), "unknown variant `other`");
}

#[tokio::test]
async fn broadcast_join_prices_known_products_and_rejects_the_other() {
    let expected = [
        "sale 1: tea for 500 cents",
        "sale 2: jam for 90 cents",
        "sale 3: scone for 1280 cents",
        "sale 4: scone for 320 cents",
        "sale 6: tea for 750 cents",
        r#"rejected {"id":5,"product":7,"quantity":1}: no product has this id"#,
    ];
    assert_eq!(broadcast_join::run().await.unwrap(), expected);
}

#[tokio::test]
async fn word_count_ranks_the_words() {
    let expected = "2 once,2 places,1 all,1 commit,1 many,1 none,1 or,1 read,1 to,1 write";
    assert_eq!(word_count::run().await.unwrap().join(","), expected);
}
