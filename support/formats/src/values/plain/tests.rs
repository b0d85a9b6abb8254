use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::values::{Mark, Style, build_column};

const SCHEMA: &str = "a smallint, b int not null, c bigint, d double, e decimal(12,2), f decimal(38,9), g decimal(3,0), \
                      h decimal(18,18), i date, j timestamp, k timestamptz";

fn cell() -> impl Strategy<Value = String> {
    prop_oneof![
        3 => "-?[1-9][0-9]{0,19}",
        3 => "-?(0|[1-9][0-9]{0,12})[.,][0-9]{1,9}",
        2 => "[-+0-9.,/:e é]{0,9}",
        1 => "[0-2]0[0-9]{2}-[01][0-9]-[0-3][0-9]",
        3 => "(0000|1969|2024|9999)-[01][0-9]-[0-3][0-9][ T][0-2][0-9]:[0-6][0-9]:[0-6][0-9](\\.[0-9]{0,7})?Z?",
        1 => "202[4:][-/]0[2/][-,]2[89a][ _]1[1:][:;]1[1 ][:9]1[1;]z?",
    ]
}

/// Checks the column against the general reading, and gives how many cells were left to that.
fn compare(field: &Field, spelling: &Spelling<'_>, null_values: &[String], cells: &[String]) -> usize {
    let general = |rows: &[usize]| {
        let texts = rows.iter().map(|&row| Some(cells[row].as_str()).filter(|_| !null_values.contains(&cells[row])));
        let mut faults = Vec::new();
        let column = build_column(field, spelling, texts, &mut faults).unwrap();
        (column, Vec::from_iter(faults.into_iter().map(|(index, fault)| (rows[index], fault))))
    };
    // With nothing between the cells, a word that is masked wrongly takes in digits and points of the cell before.
    let (text, mut end) = (cells.concat(), 0);
    let tails = cells.iter().map(|cell| {
        end += cell.len();
        Tail { text: &text.as_bytes()[..end], length: cell.len() }
    });
    let (mut faults, mut left) = (Vec::new(), 0);
    let others = |rows: &[usize]| {
        let column;
        (left, (column, faults)) = (rows.len(), general(rows));
        Ok(column)
    };
    let column = PlainColumn { field, spelling, null_values, cells: tails, others }.build().unwrap();
    assert_eq!((column, faults), general(&Vec::from_iter(0..cells.len())), "{field} {spelling:?} {cells:?}");
    left
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 24, rng_seed: RngSeed::Fixed(7), failure_persistence: None, max_shrink_iters: 0, ..ProptestConfig::default() })]

    #[test]
    fn any_column_is_what_the_general_reading_gives(cells in vec(cell(), 100), is_inferred: bool, nulls in 0..2_usize) {
        for field in fanfold::schema::parse(SCHEMA).unwrap().fields() {
            for mark in [Mark::Point, Mark::Comma, Mark::MostlyPoint, Mark::MostlyComma, Mark::LikelyPoint, Mark::Unknown] {
                let spelling = Spelling { style: Style { mark, order: None }, is_inferred, ..Spelling::default() };
                compare(field, &spelling, &cells[50..50 + nulls], &cells);
            }
        }
    }
}

#[test]
fn plain_cells_never_reach_the_general_reading_and_their_neighbours_do() {
    let cases: [(&str, &[&str], &[&str]); 6] = [
        ("smallint", &["0", "-0", "32767", "-32768"], &["32768", "00", "-", "+1", ""]),
        ("bigint", &["99999999", "100000000", "-9999999999999999"], &["099999999", "10000000000000000"]),
        ("double", &["-0", "-0.0", "0.1", "99999999.9999999"], &["1.", ".5", "1e3", "9007199254740993", "0.12345678"]),
        ("decimal(4,2)", &["99.99", "-0.5", "7"], &["100", "1.234", "1.2.3", "01.5"]),
        ("date", &["0001-01-01", "2024-02-29"], &["0000-01-01", "2023-02-29", "2024-1-01"]),
        ("timestamp", &["1969-12-31 23:59:59.5", "2024-01-01T00:00:00Z"], &["2024-01-01 24:00:00"]),
    ];
    for (kind, plain, others) in cases {
        let schema = fanfold::schema::parse(&format!("a {kind}")).unwrap();
        let cells = Vec::from_iter([&["a first cell"], plain, others].concat().into_iter().map(String::from));
        let left = compare(schema.field(0), &Spelling::default(), &["NA".to_owned()], &cells);
        assert_eq!(left, others.len() + 1, "{kind}");
    }
}

#[test]
fn every_day_of_common_leap_and_century_years_is_the_calendars() {
    for year in [1, 4, 100, 400, 1900, 1969, 1970, 2000, 2023, 2024, 2100, 9999] {
        for (month, number) in (0..=13).flat_map(|month| (0..=32).map(move |number| (month, number))) {
            let text = format!("{year:04}-{month:02}-{number:02}");
            let expected = chrono::NaiveDate::from_ymd_opt(year, month, number).map(|date| date.to_epoch_days());
            assert_eq!(day(text.as_bytes().try_into().unwrap()), expected, "{text}");
        }
    }
}
