//! A bad row costs that row only.

use super::{infer, read_as, try_with};
use crate::harness::{Folder, declared, gzip, refusal, zstd};

#[test]
fn a_quote_that_never_closes_costs_only_its_row() {
    for last in ["d", "\"d\"", "\"d,\ne\""] {
        let read = read_as("id int, name text", format!("id,name\n1,a\n2,\"b\n3,c\n4,{last}\n"));
        assert_eq!(read.rows, ["1|a", "3|c", &format!("4|{}", last.trim_matches('"'))]);
        assert_eq!(read.reasons(), [(3, "unclosed_quote")]);
        assert_eq!(read.rejected[0].record, "2,\"b");
    }
}

#[test]
fn a_stray_quote_that_closes_in_a_column_of_numbers_swallows_nothing() {
    let read = read_as("id int, size int", "id,size\n1,\"2\n2,3\n3,4\"\n4,5\n");
    assert_eq!(read.rows, ["2|3", "4|5"]);
    assert_eq!(read.reasons(), [(2, "unclosed_quote"), (4, "invalid_value")]);
}

#[test]
fn a_fraction_an_extra_field_and_broken_bytes_are_rejected_at_their_lines() {
    let content = b"id,name\n1,\"two\nlines\"\n2.7,b\n3,c,extra\n4,\xff\xfe\n\n5\n6,\"x\"y\n7,g\n";
    let read = read_as("id int, name text", content);
    assert_eq!(read.rows, ["1|two\nlines", "7|g"]);
    let reasons = [
        (4, "too_precise"),
        (5, "too_many_fields"),
        (6, "invalid_encoding"),
        (8, "too_few_fields"),
        (9, "stray_quote"),
    ];
    assert_eq!(read.reasons(), reasons);
    assert_eq!(read.blank, 1);
    assert_eq!((read.rejected[0].column.as_str(), read.rejected[0].record.as_str()), ("id", "2.7,b"));
    assert_eq!(read.rejected[2].record, "4,\\xFF\\xFE");
    assert!(read.rejected[0].source.ends_with("data.csv"));
}

#[test]
fn utf8_with_a_few_broken_bytes_stays_utf8() {
    for broken in [&b"caf\xe9"[..], b"caf\xc3", b"\x80\x81"] {
        let read = infer([b"id,name\n1,Zo\xc3\xab\n2,", broken, b"\n3,c\n"].concat());
        assert_eq!(read.rows, ["1|Zoë", "3|c"]);
        assert_eq!(read.reasons(), [(3, "invalid_encoding")]);
    }
}

#[test]
fn a_record_of_several_lines_with_bad_values_is_one_rejection() {
    let read = read_as("id int, n int, note text", "id,n,note\nx,y,\"call first\nring twice\"\n2,2,b\n");
    assert_eq!(read.reasons(), [(2, "invalid_value")]);
    assert_eq!(read.rejected[0].column, "id");
    assert_eq!(read.rejected[0].record, "x,y,\"call first\nring twice\"");
    assert_eq!(read.rows, ["2|2|b"]);
}

#[test]
fn a_record_of_several_lines_with_the_wrong_fields_is_one_rejection() {
    for (record, reason) in [
        ("2;b;\"call first\n\nring twice\";x", "too_many_fields"),
        ("2;b;\"colours:\nred; green; blue\nor none\";x", "too_many_fields"),
        ("2;\"colours:\nred; green; blue\nor none\"", "too_few_fields"),
    ] {
        let read = infer(format!("id;name;note\n1;a;ok\n{record}\n3;c;ok\n"));
        assert_eq!(read.rows, ["1|a|ok", "3|c|ok"]);
        assert_eq!((read.reasons(), read.blank), (vec![(3, reason)], 0));
        assert_eq!(read.rejected[0].record, record);
    }
}

#[test]
fn two_stray_quotes_in_different_columns_swallow_nothing() {
    let schema = "id int, name text, note text";
    let read = read_as(schema, "id,name,note\n1,a,\"x\n2,5\",y\n3,c,z\n");
    assert_eq!(read.rows, ["2|5\"|y", "3|c|z"]);
    let read = read_as(schema, "id,name,note\n1,a,\"x\n2,b,y\n3,c,z\n4,5\",y,extra\n");
    assert_eq!(read.rows, ["2|b|y", "3|c|z"]);
    assert_eq!(read.reasons(), [(2, "unclosed_quote"), (5, "too_many_fields")]);
}

#[test]
fn one_empty_field_too_many_is_not_taken_for_a_trailing_separator() {
    let read = infer("id,name,note\n1,ann,x\n2,Lee, Al,\n3,cy,\n");
    assert_eq!(read.reasons(), [(3, "too_many_fields")]);
    let trailing = infer("id,name,\n1,ann,\n2,bo,\n3,Lee,Al\n4,cy,\n");
    assert_eq!(trailing.reasons(), [(4, "too_many_fields")]);
}

#[test]
fn a_header_stays_the_header_when_most_rows_are_bad() {
    let read = infer("id,name\n1,a,x\n2,b,y\n3,c\n");
    assert_eq!(read.rows, ["3|c"]);
    assert_eq!(read.reasons(), [(2, "too_many_fields"), (3, "too_many_fields")]);
}

#[test]
fn empty_quoted_fields_are_a_blank_row_only_where_every_field_is_quoted() {
    let read = infer("\"a\",\"b\"\n\"\",\"\"\r\n\"\",\"y\"\n");
    assert_eq!((read.blank, read.clean()), (1, vec!["∅|y".to_owned()]));
    assert_eq!(infer("a,b\n\"\",\"\"\nx,y\n").clean(), ["|", "x|y"]);
}

#[test]
fn lines_count_titles_blanks_and_repeated_headers() {
    let read = read_as("id int not null, name text", "sep=,\rTitle\r\rid,name\r1,a\r,\rid,name\r,b\r");
    assert_eq!((read.reasons(), read.blank), (vec![(8, "missing_value")], 2));
}

#[test]
fn a_record_past_the_size_limit_ends_the_run_even_when_it_expands_to_gigabytes() {
    let folder = Folder::new();
    let endless = zstd(&vec![b'x'; 4 << 20]).repeat(1000);
    let cases = [("1.csv.zst", endless.clone(), 1), ("2.csv.zst", [zstd(b"a,b\n1,2\n3,\""), endless].concat(), 3)];
    for (name, content, line) in cases {
        let error = refusal(folder.write(name, content));
        assert!(
            error.message().ends_with(&format!("line {line}: the record passes the size limit of 16 MiB")),
            "{error}"
        );
    }
}

#[test]
fn a_field_of_several_megabytes_is_read() {
    let (folder, long) = (Folder::new(), "word\n".repeat(300_000));
    let source = folder.write("a.csv.gz", gzip(format!("id,text\n1,\"{long}\"\nx,b\n").as_bytes()));
    let read = crate::harness::read(declared(source, "id int, text text"));
    assert!(read.rows == [format!("1|{long}")]);
    assert_eq!(read.reasons(), [(300_003, "invalid_value")]);
}

#[test]
fn too_many_columns_name_the_limit() {
    let error = try_with("a,".repeat(10_001) + "\n", |source| source).unwrap_err();
    assert!(error.message().ends_with("passes the limit of 10000 columns"), "{error}");
}
