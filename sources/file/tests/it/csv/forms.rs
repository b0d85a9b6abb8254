//! One table, saved in many ways.

use encoding_rs::{BIG5, EUC_JP, EUC_KR, GBK, MACINTOSH, SHIFT_JIS, WINDOWS_1250, WINDOWS_1251, WINDOWS_1252};

use super::{infer, read_as, setting_asked_for, try_with};
use crate::harness::declared;

const SCHEMA: &str = "id bigint, full_name text, amount decimal(18,2), day date";
const HEADER: &str = "id,full_name,amount,day\n";
const BODY: &str = "1,Zoë,1200.50,2024-01-31\n2,\"Lee, \"\"Al\"\"\",-3.25,2024-02-03\n3,,7.00,2024-03-04\n";
const ROWS: [&str; 3] = ["1|Zoë|1200.50|2024-01-31", "2|Lee, \"Al\"|-3.25|2024-02-03", "3|∅|7.00|2024-03-04"];

fn plain() -> String {
    format!("{HEADER}{BODY}")
}

fn separated_by(separator: &str) -> String {
    plain().replace(',', separator).replace(&format!("Lee{separator}"), "Lee,")
}

fn utf16(text: &str, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(bytes).collect()
}

/// Makes a test of each form, which must give the table's rows with its schema declared and with it inferred.
macro_rules! same_rows {
    ($($name:ident: $content:expr,)*) => {$(
        #[test]
        fn $name() {
            assert_eq!(read_as(SCHEMA, $content).clean(), ROWS, "declared");
            assert_eq!(infer($content).clean(), ROWS, "inferred");
        }
    )*};
}

mod same_rows_from {
    use super::*;

    same_rows! {
        commas: plain(),
        semicolons: separated_by(";"),
        tabs: separated_by("\t"),
        pipes: separated_by("|"),
        a_space_after_each_separator: separated_by(", "),
        a_sep_line: format!("sep=:\r\n{}", separated_by(":")),
        a_separator_trailing_every_line: plain().replace('\n', ",\n"),
        a_separator_trailing_only_the_rows: format!("{HEADER}{}", BODY.replace('\n', ",\n")),
        a_separator_trailing_only_the_header: plain().replacen('\n', ",\n", 1),
        crlf: plain().replace('\n', "\r\n"),
        cr: plain().replace('\n', "\r"),
        cr_cr_lf: plain().replace('\n', "\r\r\n"),
        mixed_lf_and_crlf: plain().replacen('\n', "\r\n", 2),
        no_last_line_end: plain().trim_end(),
        backslash_escapes: plain().replace("\"\"Al\"\"", "\\\"Al\\\""),
        single_quotes: plain().replace("\"Lee, \"\"Al\"\"\"", "'Lee, \"Al\"'"),
        every_field_quoted: "\"id\",\"full_name\",\"amount\",\"day\"\n\"1\",\"Zoë\",\"1200.50\",\"2024-01-31\"\n\
            \"2\",\"Lee, \"\"Al\"\"\",\"-3.25\",\"2024-02-03\"\n\"3\",\"\",\"7.00\",\"2024-03-04\"\n",
        a_byte_order_mark: format!("\u{feff}{}", plain()),
        utf16_little_endian: utf16(&format!("\u{feff}{}", separated_by("\t")), u16::to_le_bytes),
        utf16_big_endian: utf16(&format!("\u{feff}{}", plain()), u16::to_be_bytes),
        a_title: format!("Sales report\n\n{}", plain()),
        a_title_padded_with_separators: format!("Sales,,,\n,,,\n{}", plain()),
        comments: format!("# Exported: 2024-05-12\n# By: me, myself\n{}", plain()),
        export_details: format!("Exported,2024-05-12\nUser,ann\n{}", plain()),
        group_names_above_the_header: format!("Who,,What,\n{}", plain()),
        no_header: BODY,
        a_repeated_header: plain().replace("3,,", &format!("\u{feff}{HEADER}3,,")),
        blank_rows: plain().replace("3,,", "\n,,,\n  \n3,,") + "\n,\n",
        header_names_as_words: plain().replace(HEADER, "ID, Full Name ,AMOUNT,Day\n"),
        decimal_commas: separated_by(";").replace('.', ","),
        quoted_decimal_commas: plain().replace("1200.50", "\"1200,50\"").replace("-3.25", "\"-3,25\"").replace("7.00", "7"),
        thousands_commas: plain().replace("1200.50", "\"1,200.50\""),
        thousands_points: separated_by(";").replace('.', ",").replace("1200", "1.200"),
        thousands_spaces: separated_by(";").replace('.', ",").replace("1200", "1\u{a0}200"),
        days_first: plain().replace("2024-01-31", "31/01/2024").replace("2024-02-03", "03/02/2024"),
        months_first: plain().replace("2024-01-31", "1/31/2024").replace("2024-02-03", "2/3/2024"),
        month_names: plain().replace("2024-01-31", "31 Jan 2024").replace("2024-02-03", "\"February 3, 2024\""),
    }
}

#[test]
fn an_older_encoding_is_read_if_named_and_never_guessed() {
    let cases = [
        (SHIFT_JIS, "東京都の山田さん"),
        (EUC_JP, "東京都の山田さん"),
        (GBK, "北京市朝阳区的商店"),
        (BIG5, "臺北市信義區的商店"),
        (EUC_KR, "서울특별시 강남구"),
        (WINDOWS_1251, "Москва, Тверская улица"),
        (WINDOWS_1252, "Crème brûlée à 5 €"),
        (WINDOWS_1250, "Gdańsk"),
        (MACINTOSH, "Chloë"),
    ];
    for (encoding, text) in cases {
        let content = encoding.encode(&format!("id,name\n1,\"{text}\"\n2,plain\n")).0.into_owned();
        let unnamed = infer(&content);
        assert_eq!(unnamed.rows, ["2|plain"], "{}", encoding.name());
        assert!(unnamed.rejected[0].message.contains("`encoding`"), "{unnamed:?}");
        let read = try_with(&content, |source| source.encoding(encoding.name())).unwrap();
        assert_eq!(read.clean(), [format!("1|{text}"), "2|plain".to_owned()], "{}", encoding.name());
    }
}

#[test]
fn utf16_without_a_mark_needs_its_encoding() {
    let content = utf16(&plain(), u16::to_le_bytes);
    assert_eq!(setting_asked_for("", &content), "encoding");
    assert_eq!(try_with(&content, |source| source.encoding("utf-16le")).unwrap().clean(), ROWS);
}

#[test]
fn columns_are_matched_by_name_and_others_are_noted() {
    let read = read_as("id int, name text", "Name,extra,ID\nann,x,1\n");
    assert!(read.notes[0].ends_with("UTF-8, delimiter `,`, quote `\"`, header, columns not read: `extra`"), "{read:?}");
    assert_eq!(read.clean(), ["1|ann"]);
}

#[test]
fn a_missing_column_is_refused_by_name() {
    let error = try_with("id,nmae\n1,ann\n", |source| declared(source, "id int, name text")).unwrap_err();
    assert!(error.message().ends_with("lacks the column `name`: its header has `id`, `nmae`"), "{error}");
    assert!(error.help().unwrap().starts_with("did you mean `nmae` for `name`?"));
    assert_eq!(setting_asked_for("id int, name text", "key,label\n1,ann\n"), "schema");
    assert_eq!(setting_asked_for("a int", "a,a\n1,2\n"), "schema");
}

#[test]
fn an_unclear_start_names_the_setting_that_decides() {
    assert_eq!(setting_asked_for("", "a;b|c\nd;e|f\n"), "delimiter");
    assert_eq!(setting_asked_for("", "1,ann,pending\n2,bob,3.5\n3,cy,4.5\n"), "header");
    assert_eq!(setting_asked_for("", "amount\n12,5\n13,25\n"), "skip_rows");
    assert_eq!(setting_asked_for("id int, name text", "1,ann\nid,name\n2,bob\n"), "skip_rows");
}

#[test]
fn settings_override_what_would_be_detected() {
    let content = "junk;junk\nmore,junk\n~a:b~:1\n~c^~~:2\n";
    let read = try_with(content, |source| source.delimiter(":").quote("~").escape("^").header(false).skip_rows(2));
    assert_eq!(read.unwrap().clean(), ["a:b|1", "c~|2"]);
    let unquoted = try_with("a\tb\n\"Big\" Joe\t1\n", |source| source.quote(""));
    assert_eq!(unquoted.unwrap().clean(), ["\"Big\" Joe|1"]);
}

#[test]
fn wrong_settings_are_all_reported() {
    let error = try_with("a\n1\n", |source| {
        source
            .delimiter("ab")
            .quote("é")
            .encoding("klingon")
            .decimal_separator(";")
            .date_format("%d/%m")
            .timestamp_format("%Q")
    });
    let error = error.unwrap_err();
    let keys: Vec<_> = error.iter().map(|error| error.setting().unwrap()).collect();
    assert_eq!(keys, ["delimiter", "quote", "encoding", "decimal_separator", "date_format", "timestamp_format"]);
}

#[test]
fn text_keeps_its_spaces_quotes_and_backslashes() {
    let read = infer("id,text\n1, a \n2,5\" disk\n3,\"C:\\dir\\\"\n4,'tis\n5,\"two\r\nlines\"\n6,\"\"\n7,\n");
    assert_eq!(read.clean(), ["1| a ", "2|5\" disk", "3|C:\\dir\\", "4|'tis", "5|two\r\nlines", "6|", "7|∅"]);
    assert_eq!(infer("id\tjson\n1\t{\"a\":\"x\\\"y\"}\n").clean(), ["1|{\"a\":\"x\\\"y\"}"]);
}

#[test]
fn a_single_column_keeps_a_value_that_equals_its_name() {
    assert_eq!(infer("name\nann\nname\n\"Lee, Al\"\na;b\nbo\n").clean(), ["ann", "name", "Lee, Al", "a;b", "bo"]);
}

#[test]
fn years_can_be_column_names() {
    let read = infer("country,2023,2024\nFR,10,12\nDE,11,13\n");
    assert_eq!(read.schema, "country text, \"2023\" bigint, \"2024\" bigint");
}

#[test]
fn a_header_alone_gives_no_rows_and_an_empty_file_needs_a_schema() {
    assert_eq!(infer("a,b\n").schema, "a text, b text");
    assert!(read_as("a int", "a\n").clean().is_empty());
    assert_eq!(setting_asked_for("", ""), "path");
}

#[test]
fn a_title_of_several_cells_is_skipped_or_asked_about() {
    let table = "id;name;amt\n1;a;1,5\n2;b;2,5\n";
    for title in ["Umsatzbericht;;Stand: 05.04.2024\n;;\n", "Konto:;DE123;\nZeitraum:;2024;\n;;\n"] {
        let read = infer(format!("{title}{table}"));
        assert_eq!(read.schema, "id bigint, name text, amt decimal(18,1)");
        assert_eq!(read.clean(), ["1|a|1.5", "2|b|2.5"]);
    }
    for title in ["Umsatz;;April\n", "Umsatz;Nord;April\n;;\n"] {
        assert_eq!(setting_asked_for("", format!("{title}{table}")), "skip_rows");
    }
    assert_eq!(setting_asked_for("", "Liste;;Stand: April\n;;\nname;ort;land\na;b;c\n"), "skip_rows");
    assert_eq!(infer("id;;amt\n;;\n1;a;1,5\n2;b;2,5\n").clean(), ["1|a|1.5", "2|b|2.5"]);
}
