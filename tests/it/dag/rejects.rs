use fanfold::function::{self, schema_of, to_batch};
use fanfold::runtime::Rejection;
use fanfold::{ErrorKind, Job, Vertex};

use super::support::*;

/// Rejects 10 of 200 rows, spread over three tasks.
fn one_in_twenty(limit: &str) -> Job {
    let check = function::try_map(|pair: Pair| match pair.value % 20 {
        19 => Err(Rejection::new("last", "it is the last of twenty").column("value")),
        _ => Ok(pair),
    });
    let check = Vertex::transform("check", check).input("raw").max_rejected(limit.parse().unwrap());
    job([sliced("raw", &to_batch(&numbered(200)).unwrap(), 10), check])
}

#[tokio::test]
async fn rejects_exactly_at_the_limit_commit() {
    for limit in ["10", "5%"] {
        let ([kept, rejected], report) = collect(one_in_twenty(limit), ["check", "check.rejected"]).await;
        assert_eq!((read::<Pair>(&kept).len(), read::<Rejected>(&rejected).len()), (190, 10));
        assert_eq!(report.counters.vertex("check").get_in("reasons", "last"), 10);
    }
}

#[tokio::test]
async fn rejects_over_the_limit_across_tasks_fail_with_samples() {
    for limit in ["9", "4.9%"] {
        let error = failure(one_in_twenty(limit), ["check", "check.rejected"]).await;
        let start = format!(
            "transform `check`: it rejected 10 of 200 rows, and max_rejected is {limit}; the first were:\n  \
             column `value`: it is the last of twenty (last)\n    {{\"key\":5,\"value\":19}}"
        );
        assert!(error.to_string().starts_with(&start), "{error}");
        assert_eq!(error.kind(), ErrorKind::Data);
    }
}

#[tokio::test]
async fn share_of_rejects_is_of_the_rows_read_not_of_those_emitted() {
    let drops_all = declared(
        "drops",
        |vertex| vertex.rejects(),
        |inputs, out| async move {
            let mut input = inputs.merged()?;
            while input.next_rows().await?.is_some() {}
            out.reject(vec![Rejection::new("bad", "one bad row")]).await
        },
    );
    let job = job([source("raw", numbered(100)), drops_all.input("raw").max_rejected("1%".parse().unwrap())]);
    assert_eq!(read::<Rejected>(&collect(job, ["drops.rejected"]).await.0[0]).len(), 1);
}

#[tokio::test]
async fn rejected_row_that_nothing_reads_fails_the_job_and_is_shown() {
    let check = function::try_map(
        |pair: Pair| if pair.value == 8 { Err(Rejection::new("eight", "no eights")) } else { Ok(pair) },
    );
    let error =
        failure(job([source("raw", numbered(9)), Vertex::transform("check", check).input("raw")]), ["check"]).await;
    let expected = "transform `check`: a row went to `check.rejected`, which nothing reads\n  \
                    raw, line 9: no eights (eight)\n    {\"key\":1,\"value\":8}";
    assert_eq!(error.to_string(), expected);
}

#[tokio::test]
async fn unread_guarded_port_fails_at_its_first_row_and_not_before() {
    let route = |rows| {
        let route = declared(
            "route",
            |vertex| vertex.guarded_port("unmatched", schema_of::<Pair>().unwrap()),
            move |_, out| async move { out.emit_to("unmatched", to_batch(&numbered(rows))?).await },
        );
        job([source("raw", vec![]), route.input("raw")])
    };
    collect(route(0), ["route"]).await;
    assert_eq!(read::<Pair>(&collect(route(2), ["route.unmatched"]).await.0[0]), numbered(2));
    let error = failure(route(2), ["route"]).await.to_string();
    assert!(
        error.contains("`route.unmatched`, which nothing reads") && error.ends_with(r#"{"key":0,"value":0}"#),
        "{error}"
    );
}

#[test]
fn control_characters_in_any_part_of_a_rejection_are_spelt_out() {
    let rejection = Rejection::new("bad", "no\u{1b}[2J").column("a\tb").at("x\n.csv", 2).record("1\r2");
    assert_eq!(rejection.to_string(), "x\\n.csv, line 2: column `a\\tb`: no\\u{1b}[2J (bad)\n    1\\r2");
}
