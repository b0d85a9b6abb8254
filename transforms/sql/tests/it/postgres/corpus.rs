//! The files in corpus/, in sqllogictest's form. Their results are PostgreSQL's, and both engines must give them.
//!
//! `query error` must fail in both. After `skipif postgres`, a `query` shows a difference that the manual lists, and
//! `statement error` a refusal by `check`.

use sqllogictest::{DefaultColumnType, QueryExpect, Record, SortMode, StatementExpect};

use super::engines::{Answer, Engines, Layout};
use super::values::{self, Cells};

fn records(file: &str) -> Vec<Record<DefaultColumnType>> {
    sqllogictest::parse_file(format!("{}/tests/it/postgres/corpus/{file}.slt", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

async fn check(file: &str) {
    let mut engines = Engines::connect().await;
    let statements = records("tables").into_iter().filter_map(|record| match record {
        Record::Statement { sql, .. } => Some(sql + ";"),
        _ => None,
    });
    engines.define(&statements.collect::<String>()).await;
    let (mut checked, mut wrong) = (0, Vec::new());
    for record in records(file) {
        let layout = Layout::ALL[checked % Layout::ALL.len()];
        let (place, sql, difference) = match &record {
            Record::Query { loc, conditions, sql, expected, .. } => {
                (loc, sql, query(&mut engines, sql, expected, conditions.is_empty(), layout).await)
            }
            Record::Statement { loc, sql, expected: StatementExpect::Error(expected), .. } => {
                let difference = match engines.fanfold(sql, layout).await {
                    Answer::Refused(message) if expected.is_match(&message, None) => None,
                    other => Some(other.difference(&[], false).unwrap_or("it is not refused".to_owned())),
                };
                (loc, sql, difference)
            }
            _ => continue,
        };
        checked += 1;
        wrong.extend(difference.map(|difference| format!("{file}.slt:{}: {sql}\n    {difference}", place.line())));
    }
    assert!(checked > 0 && wrong.is_empty(), "{} of {checked}:\n{}", wrong.len(), wrong.join("\n"));
}

async fn query(
    engines: &mut Engines,
    sql: &str,
    expected: &QueryExpect<DefaultColumnType>,
    in_both: bool,
    layout: Layout,
) -> Option<String> {
    let answer = engines.fanfold(sql, layout).await;
    let (results, is_ordered) = match (expected, &answer) {
        (QueryExpect::Results { results, sort_mode, .. }, _) => (results, *sort_mode != Some(SortMode::RowSort)),
        (QueryExpect::Error(expected), Answer::Failed(message) | Answer::Refused(message))
            if expected.is_match(message, None) =>
        {
            return engines.postgres(sql).await.ok().map(|_| "PostgreSQL does not fail".to_owned());
        }
        (QueryExpect::Error(_), _) => return answer.difference(&[], false).or(Some("it does not fail".to_owned())),
    };
    let rows = match &answer {
        _ if in_both => engines.postgres(sql).await.unwrap(),
        Answer::Rows(batches) => values::rows(batches),
        _ => Vec::new(),
    };
    let lines = lines(&rows, is_ordered);
    answer.difference(&rows, is_ordered).or((lines != *results).then(|| format!("the file should say {lines:?}")))
}

fn lines(rows: &[Cells], is_ordered: bool) -> Vec<String> {
    let cell = |cell: &Option<String>| match cell.as_deref() {
        None => "NULL".to_owned(),
        Some(text) if text.trim() != text || text.is_empty() => format!("'{text}'"),
        Some(text) => text.to_owned(),
    };
    let mut lines = Vec::from_iter(rows.iter().map(|row| Vec::from_iter(row.iter().map(cell)).join(" ")));
    if !is_ordered {
        lines.sort();
    }
    lines
}

macro_rules! files {
    ($($file:ident),*) => {$(
        #[tokio::test]
        #[ignore = "needs PostgreSQL; run scripts/test"]
        async fn $file() {
            check(stringify!($file)).await;
        }
    )*};
}

files!(aggregates, arrays, casts, clauses, joins, json, numbers, sets, subqueries, text, times, windows);
