//! Differential tests: the same SQL on the same tables, here and in a real PostgreSQL.

mod corpus;
mod engines;
mod generator;
mod values;

use std::ops::Range;

use self::engines::{Answer, Engines, Layout};
use self::generator::Generator;

/// How many queries share one set of tables.
const QUERIES_PER_TABLES: u64 = 20;

/// `FANFOLD_SQL_SEEDS=0..20000` runs a long sweep, and `17..18` one query of it.
fn seeds() -> Range<u64> {
    let Ok(range) = std::env::var("FANFOLD_SQL_SEEDS") else { return 0..300 };
    let (first, end) = range.split_once("..").expect("FANFOLD_SQL_SEEDS is FIRST..END");
    first.parse().unwrap()..end.parse().unwrap()
}

#[tokio::test]
#[ignore = "needs PostgreSQL; run scripts/test"]
async fn generated_queries_give_the_rows_that_postgres_gives() {
    let mut engines = Engines::connect().await;
    let (mut same, mut with_rows, mut refused, mut invalid, mut wrong) = (0, 0, 0, 0, Vec::new());
    for seed in seeds() {
        if seed % QUERIES_PER_TABLES == 0 || seed == seeds().start {
            engines.define(&Generator::new(seed / QUERIES_PER_TABLES).tables()).await;
        }
        let query = Generator::new(seed).query();
        if seeds().count() == 1 {
            println!("{}\n{}", Generator::new(seed / QUERIES_PER_TABLES).tables(), query.sql);
        }
        let expected = match engines.postgres(&query.sql).await {
            Ok(expected) => expected,
            Err(error) => {
                println!("seed {seed}: PostgreSQL says {error}");
                invalid += 1;
                continue;
            }
        };
        let layout = Layout::ALL[(seed % Layout::ALL.len() as u64) as usize];
        match engines.fanfold(&query.sql, layout).await {
            Answer::Refused(error) => {
                println!("seed {seed}: refused: {error}");
                refused += 1;
            }
            answer => match answer.difference(&expected, query.is_ordered) {
                Some(difference) => wrong.push(format!("seed {seed}, {layout:?}: {difference}\n  {}", query.sql)),
                None => (same, with_rows) = (same + 1, with_rows + usize::from(!expected.is_empty())),
            },
        }
    }
    let total = seeds().count();
    println!(
        "{total} queries: {same} equal ({with_rows} with rows), {} different, {refused} refused, {invalid} fail in PostgreSQL",
        wrong.len()
    );
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
    assert!(refused * 20 < total, "{refused} of {total} were refused");
    assert!(invalid * 20 < total && with_rows * 2 > total, "the generator's queries test too little");
}
