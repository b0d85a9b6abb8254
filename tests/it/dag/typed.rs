use std::collections::BTreeMap;

use chrono::NaiveDate;
use fanfold::arrow::util::display::array_value_to_string;
use fanfold::function::{self, from_batch, schema_of, to_batch};
use fanfold::source::IterSource;
use fanfold::{Vertex, schema};
use serde::{Deserialize, Serialize};

use super::support::*;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Payment {
    day: NaiveDate,
    amount: String,
}

fn payments(amount: &'static str) -> Vertex {
    let payment = move || [Payment { day: NaiveDate::from_ymd_opt(2024, 2, 29).unwrap(), amount: amount.into() }];
    Vertex::source("raw", IterSource::new(payment).emits(schema::parse("day date, amount decimal(5,2)").unwrap()))
}

#[test]
fn options_enums_lists_maps_and_nested_structs_round_trip() {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    enum Colour {
        Red,
        Green,
    }
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Row {
        note: Option<String>,
        colour: Colour,
        pairs: Vec<Pair>,
        sizes: BTreeMap<String, f64>,
    }
    let rows = [
        Row { note: None, colour: Colour::Green, pairs: numbered(2), sizes: [("a".into(), 0.5)].into() },
        Row { note: Some(String::new()), colour: Colour::Red, pairs: vec![], sizes: BTreeMap::new() },
    ];
    let batch = to_batch(&rows).unwrap();
    assert_eq!(schema::format(&batch.schema().project(&[0, 1]).unwrap()), "note text, colour text not null");
    assert_eq!(from_batch::<Row>(&batch).unwrap(), rows);
}

#[test]
fn type_that_implies_no_columns_is_refused_with_the_way_out() {
    for error in [schema_of::<i64>().unwrap_err(), schema_of::<Payment>().unwrap_err()] {
        assert!(error.message().starts_with("cannot tell the columns of"), "{error}");
        assert!(error.help().unwrap().contains("`emits`"));
    }
}

#[tokio::test]
async fn dates_and_decimals_pass_through_a_function_with_a_given_schema() {
    let next_day = function::map(|payment: Payment| Payment { day: payment.day.succ_opt().unwrap(), ..payment });
    let next_day = next_day.emits(schema::parse("day date, amount decimal(5,2)").unwrap());
    let ([next], _) =
        collect(job([payments("-12.500"), Vertex::transform("next", next_day).input("raw")]), ["next"]).await;
    let shown: Vec<_> =
        next.batches()[0].columns().iter().map(|column| array_value_to_string(column, 0).unwrap()).collect();
    assert_eq!(shown, ["2024-03-01", "-12.50"]);
}

#[tokio::test]
async fn decimal_that_does_not_fit_fails_and_is_never_rounded() {
    for (amount, expected) in [("1.239", "holds 2 decimal places"), ("1234.5", "does not fit column `amount`")] {
        let error = failure(job([payments(amount)]), ["raw"]).await;
        assert!(error.message().contains(expected), "{error}");
    }
}

#[tokio::test]
async fn field_without_a_column_fails_and_is_never_dropped() {
    let raw = IterSource::new(|| numbered(1)).emits(schema::parse("key bigint").unwrap());
    let error = failure(job([Vertex::source("raw", raw)]), ["raw"]).await;
    assert!(error.message().ends_with("there is no column for its field `value`"), "{error}");
}

#[tokio::test]
async fn null_or_overflow_for_a_field_rejects_that_row_only() {
    #[derive(Serialize, Deserialize)]
    struct Loose {
        value: Option<i64>,
    }
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Strict {
        value: u8,
    }
    for function in [function::map(|row: Strict| row), function::filter(|_: &Strict| true)] {
        let raw = IterSource::new(|| [Some(1), None, Some(256), Some(4)].map(|value| Loose { value }));
        let job = job([Vertex::source("raw", raw), Vertex::transform("strict", function).input("raw")]);
        let ([kept, rejected], _) = collect(job, ["strict", "strict.rejected"]).await;
        assert_eq!(read::<Strict>(&kept), [Strict { value: 1 }, Strict { value: 4 }]);
        let rejected: Vec<_> = read::<Rejected>(&rejected).into_iter().map(|row| (row.line, row.reason)).collect();
        assert_eq!(rejected, [(Some(2), "type_mismatch".into()), (Some(3), "type_mismatch".into())]);
    }
}
