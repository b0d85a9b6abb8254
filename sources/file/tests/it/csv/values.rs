//! Each type's spellings, and what it refuses.

use fanfold_source_file::FileSource;

use super::{read_as, setting_asked_for, try_with};
use crate::harness::declared;

/// Reads a column of texts, each of which must give its value or its reason.
#[track_caller]
fn check_with(kind: &str, settings: impl FnOnce(FileSource) -> FileSource, cases: &[(&str, &str)]) {
    let rows: String = cases.iter().enumerate().map(|(id, (text, _))| format!("{id},\"{text}\"\n")).collect();
    let schema = format!("id int, value {kind}");
    let read = try_with(format!("id,value\n{rows}"), |source| settings(declared(source, &schema))).unwrap();
    let result = |(id, (text, _)): (usize, &(&'_ str, &str))| {
        let value = read.rows.iter().find_map(|row| row.strip_prefix(&format!("{id}|")));
        let reason = read.rejected.iter().find(|row| row.line == id as u64 + 2).map(|row| row.reason.as_str());
        format!("{text} -> {}", value.or(reason).unwrap())
    };
    let expected: Vec<_> = cases.iter().map(|(text, result)| format!("{text} -> {result}")).collect();
    assert_eq!(cases.iter().enumerate().map(result).collect::<Vec<_>>(), expected);
}

#[track_caller]
fn check(kind: &str, cases: &[(&str, &str)]) {
    check_with(kind, |source| source, cases);
}

#[test]
fn integers_are_exact_or_rejected() {
    let cases = [
        ("-32768", "-32768"),
        ("32768", "out_of_range"),
        (" +007 ", "7"),
        ("12.0", "12"),
        ("1e+03", "1000"),
        ("\u{2212}5", "-5"),
        ("1,234", "1234"),
        ("2.7", "too_precise"),
        ("1.000", "ambiguous_number"),
        ("2,7", "invalid_value"),
        ("12a", "invalid_value"),
        ("-", "invalid_value"),
        ("1e999999999", "out_of_range"),
        ("", "∅"),
        (" ", "∅"),
    ];
    check("smallint", &cases);
    let edges = [("-9223372036854775808", "-9223372036854775808"), ("9223372036854775808", "out_of_range")];
    check("bigint not null", &[edges[0], edges[1], ("", "missing_value")]);
}

#[test]
fn decimals_are_never_rounded() {
    let cases = [
        ("1.5", "1.50"),
        ("-.05", "-0.05"),
        ("9999.99", "9999.99"),
        ("10000", "out_of_range"),
        ("1.2300", "1.23"),
        ("1.2355", "too_precise"),
        ("1.235", "ambiguous_number"),
        ("1.2345E+02", "123.45"),
        ("1,234.5", "1234.50"),
        ("12,34", "invalid_value"),
        ("1.2.3", "invalid_value"),
        ("$5", "invalid_value"),
        ("NaN", "invalid_value"),
        (".", "invalid_value"),
    ];
    check("decimal(6,2)", &cases);
    let nines = "9".repeat(38);
    check("decimal(38,0)", &[(&nines, &nines), (&format!("1{nines}"), "out_of_range")]);
}

#[test]
fn floats_refuse_what_would_become_infinite_or_zero() {
    check("double", &[("0.1", "0.1"), ("-0.0", "-0.0"), ("nan", "NaN"), ("-Inf", "-inf"), ("1e400", "out_of_range")]);
    check("real", &[("1.5", "1.5"), ("1e39", "out_of_range"), ("1e-60", "out_of_range"), ("1.5x", "invalid_value")]);
}

#[test]
fn booleans_and_bytes_have_their_usual_spellings() {
    check("boolean", &[("TRUE", "true"), ("f", "false"), ("Yes", "true"), ("0", "false"), ("2", "invalid_value")]);
    check("bytea", &[("\\x00ff", "00ff"), ("0A", "0a"), ("abc", "invalid_value")]);
}

#[test]
fn dates_must_exist() {
    let same =
        ["2024-02-29", "2024/2/29", "20240229", "29-Feb-2024", "Feb 29, 2024", "2024年2月29日", "2024-02-29 00:00:00"];
    let mut cases: Vec<_> = same.iter().map(|text| (*text, "2024-02-29")).collect();
    cases.extend([
        ("2023-02-29", "impossible_date"),
        ("0000-00-00", "impossible_date"),
        ("2024-02-29 10:00", "invalid_value"),
        ("01/02/2024", "ambiguous_date"),
        ("1/2/24", "invalid_value"),
        ("45351", "invalid_value"),
    ]);
    check("date", &cases);
}

#[test]
fn times_and_offsets_are_kept_or_rejected() {
    let cases = [
        ("2024-01-31T13:05:09", "2024-01-31T13:05:09"),
        ("2024-01-31 1:05 PM", "2024-01-31T13:05:00"),
        ("2024-01-31 12:05:09.25 am", "2024-01-31T00:05:09.250"),
        ("2024-01-31", "2024-01-31T00:00:00"),
        ("2024-01-31 13:05:09.1234567", "too_precise"),
        ("2024-01-31 24:00:00", "impossible_date"),
        ("2024-01-31 13:05:09+02:00", "unexpected_offset"),
    ];
    check("timestamp", &cases);
    let same = ["2024-01-31T11:05:09Z", "2024-01-31 13:05:09+02", "2024-01-31 05:35:09 -0530", "2024-01-31 11:05:09"];
    check("timestamptz", &same.map(|text| (text, "2024-01-31T11:05:09Z")));
    check("time", &[("9:05", "09:05:00"), ("23:59:59.999999", "23:59:59.999999"), ("25:00", "impossible_date")]);
}

#[test]
fn day_and_month_are_never_guessed() {
    let content = "id,day\n1,01/02/2024\n2,03/04/2024\n";
    assert_eq!(setting_asked_for("id int, day date", content), "date_format");
    assert_eq!(setting_asked_for("", content), "date_format");
    assert_eq!(setting_asked_for("", "id,day\n1,13/02/2024\n2,02/13/2024\n"), "date_format");
    let read = try_with(content, |source| source.date_format("%m/%d/%Y")).unwrap();
    assert_eq!(read.clean(), ["1|2024-01-02", "2|2024-03-04"]);
}

#[test]
fn a_date_far_down_the_file_settles_the_order() {
    let padding = "x".repeat(1000);
    let early = format!("01/01/2024,{padding}\n").repeat(1200);
    let read = read_as("day date", format!("day,note\n{early}02/01/2024,\n13/01/2024,\n"));
    assert_eq!(read.clean()[1200..], ["2024-01-02", "2024-01-13"]);
}

#[test]
fn given_formats_apply_beside_iso_dates() {
    let cases = [
        ("01.02.24 10:30", "2024-02-01T10:30:00"),
        ("2024-01-02 10:30:00", "2024-01-02T10:30:00"),
        ("30.02.24", "impossible_date"),
        ("02/01/2024", "invalid_value"),
    ];
    check_with("timestamp", |source| source.date_format("%d.%m.%y"), &cases);
    let epoch = [("1706699109", "2024-01-31T11:05:09Z")];
    check_with("timestamptz", |source| source.timestamp_format("%s"), &epoch);
    check_with("date", |source| source.date_format("%d/%m/%Y"), &[("01/02/24", "invalid_value")]);
}

#[test]
fn a_separator_that_could_be_either_is_asked_for() {
    assert_eq!(setting_asked_for("", "id;amount\n1;1.234\n2;5\n"), "decimal_separator");
    assert_eq!(setting_asked_for("id int, amount double", "id,amount\n1,\"1,234\"\n"), "decimal_separator");
    let read = try_with("id;amount\n1;1.234\n2;5\n", |source| source.decimal_separator(",")).unwrap();
    assert_eq!(read.clean(), ["1|1234", "2|5"]);
    assert_eq!(read_as("a double, b int", "a;b\n0,5;1.234\n").clean(), ["0.5|1234"]);
}

#[test]
fn quotes_keep_a_null_value_as_text() {
    let settings = |source| declared(source, "n int, code text").null_values(["NA"]);
    assert_eq!(try_with("n,code\nNA,NA\n\"NA\",\"NA\"\n", settings).unwrap().clean(), ["∅|∅", "∅|NA"]);
}

#[test]
fn a_column_that_shows_both_separators_rejects_what_either_could_read() {
    for kind in ["decimal(12,3)", "double"] {
        for values in [["1,5", "2,5", "3,5", "1.234", "2.5"], ["1.5", "2.5", "3.5", "1.234", "2,5"]] {
            let rows: String = values.iter().map(|value| format!("1;{value}\n")).collect();
            let read = read_as(&format!("id int, amt {kind}"), format!("id;amt\n{rows}"));
            assert_eq!(read.reasons(), [(5, "ambiguous_number"), (6, "invalid_value")]);
            assert!(read.rows[0].starts_with("1|1.5"));
        }
    }
}

#[test]
fn another_column_does_not_multiply_fractions_by_a_thousand() {
    let content = "id;amt;lat\n1;1,50;52.520\n2;2,50;48.137\n";
    assert_eq!(setting_asked_for("id int, amt decimal(6,2), lat double", content), "decimal_separator");
    assert_eq!(setting_asked_for("", content), "decimal_separator");
    assert_eq!(read_as("a double, b double", "a;b\n0,5;1,234\n").clean(), ["0.5|1.234"]);
}
