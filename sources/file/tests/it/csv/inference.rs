//! An inferred schema loses nothing, and gives the same rows when it is declared.

use super::{infer, read_as};
use crate::harness::{Folder, read, refusal, zstd};

#[test]
fn each_column_gets_the_narrowest_type_that_keeps_its_values() {
    let columns = [
        (["1", "-20"], "bigint", ["1", "-20"]),
        (["007", "12"], "text", ["007", "12"]),
        (["12345678901234567890", "1"], "text", ["12345678901234567890", "1"]),
        (["1E5", "2E3"], "text", ["1E5", "2E3"]),
        (["+4412345", "+331234"], "text", ["+4412345", "+331234"]),
        (["192.168.100.200", "172.116.100.100"], "text", ["192.168.100.200", "172.116.100.100"]),
        (["1.5", "2.25"], "decimal(18,2)", ["1.50", "2.25"]),
        (["1.5e-7", "NaN"], "double", ["1.5e-7", "NaN"]),
        (["0.30000000000000004", "12.5"], "double", ["0.30000000000000004", "12.5"]),
        (["12345678901234567890.5", "1"], "decimal(38,1)", ["12345678901234567890.5", "1.0"]),
        (["9007199254740993", "1e-3"], "text", ["9007199254740993", "1e-3"]),
        (["Nan", "Inf"], "text", ["Nan", "Inf"]),
        (["True", "FALSE"], "boolean", ["true", "false"]),
        (["NO", "y"], "text", ["NO", "y"]),
        (["2024-01-31", ""], "date", ["2024-01-31", "∅"]),
        (["2024-01-31", "2024-02-30"], "text", ["2024-01-31", "2024-02-30"]),
        (["2024-01-31", "2024-01-31 10:00"], "timestamp", ["2024-01-31T00:00:00", "2024-01-31T10:00:00"]),
        (["2024-01-31T10:00:00+01:00", ""], "timestamptz", ["2024-01-31T09:00:00Z", "∅"]),
        (["2024-01-31T10:00Z", "2024-01-31T10:00"], "text", ["2024-01-31T10:00Z", "2024-01-31T10:00"]),
        (["10:30:00", "11:45"], "time", ["10:30:00", "11:45:00"]),
        (["", ""], "text", ["∅", "∅"]),
    ];
    let join = |separator: &str, cell: &dyn Fn(usize) -> String| {
        (0..columns.len()).map(cell).collect::<Vec<_>>().join(separator)
    };
    let line = |row: usize| join(",", &|column| columns[column].0[row].to_owned());
    let content = format!("{}\n{}\n{}\n", join(",", &|column| format!("c{column}")), line(0), line(1));
    let read = infer(&content);
    assert_eq!(read.schema, join(", ", &|column| format!("c{column} {}", columns[column].1)));
    assert_eq!(read.rows, [0, 1].map(|row| join("|", &|column| columns[column].2[row].to_owned())));
    assert_eq!(read_as(&read.schema, &content).clean(), read.rows);
}

#[test]
fn odd_and_missing_names_survive_being_declared() {
    let cases = [
        (",a,a,Unit Price (€),\"x\"\"y\"\n0,1,2,3,4\n", "column_1|a|a_2|\"Unit Price (€)\"|\"x\"\"y\""),
        ("ann@example.com,Ann\nbo@example.com,Bo\n", "column_1|column_2"),
    ];
    for (content, names) in cases {
        let read = infer(content);
        assert_eq!(read.schema.replace(" bigint", "").replace(" text", "").replace(", ", "|"), names);
        assert_eq!(read_as(&read.schema, content).clean(), read.rows);
    }
}

#[test]
fn a_row_of_totals_is_rejected_rather_than_turning_a_column_into_text() {
    let read = infer("id,amount\n1,2\n2,3\nTotal:,9\n");
    assert_eq!(read.rows, ["1|2", "2|3"]);
    assert_eq!(read.reasons(), [(4, "invalid_value")]);
}

#[test]
fn a_last_row_that_is_labelled_as_the_total_and_adds_up_is_rejected() {
    let content = "city;amount\nOslo;1,1\nRome;2,2\nGrand total;3,3\n\n";
    let german = content.replace("Grand total", "Summe");
    for read in [infer(content), infer(german), read_as("city text, amount decimal(4,1)", content)] {
        assert_eq!(read.rows, ["Oslo|1.1", "Rome|2.2"]);
        assert_eq!(read.reasons(), [(4, "totals_row")]);
    }
    for data in ["firm,sales\nShell,1\nBP,2\nTotal,4\n", "firm,sales\nShell,1\nBP,2\nTotal,3\nEni,6\n"] {
        assert_eq!(infer(data).clean().len(), data.lines().count() - 1);
    }
}

#[test]
fn a_late_value_widens_its_column() {
    let early = format!("1,2,{}\n", "x".repeat(1000)).repeat(1200);
    let read = infer(format!("a,b,c\n{early}007,2.5,\n"));
    assert_eq!(read.schema, "a text, b decimal(18,1), c text");
    assert_eq!(read.clean()[1200], "007|2.5|∅");
}

#[test]
fn a_value_beyond_what_was_sampled_is_rejected_rather_than_altered() {
    // A large neighbour leaves the compressed file a small share of the text that inference reads.
    let (folder, padding) = (Folder::new(), "x".repeat(1000));
    folder.add("a.csv", format!("n,note\n{}", format!("1,{padding}\n").repeat(1000)));
    let late = format!("n,note\n{}007,\n1E5,\n2.5,\n", format!("1,{padding}\n").repeat(1200));
    folder.add("b.csv.zst", zstd(late.as_bytes()));
    let read = read(folder.source(""));
    assert_eq!(read.reasons(), [(1202, "invalid_value"), (1203, "invalid_value"), (1204, "too_precise")]);
    assert!(read.rejected[0].message.ends_with("the type was inferred, so set `schema`"));
}

#[test]
fn files_in_different_forms_share_one_schema_unless_their_columns_differ() {
    let folder = Folder::new();
    folder.add("a.csv", "id,amount\n1,2\n");
    folder.add("b.csv", "Amount;ID\n2,5;2\n");
    folder.add("c.csv", "");
    assert_eq!(read(folder.source("")).clean(), ["1|2.0", "2|2.5"]);
    folder.add("d.csv", "id,price\n1,2\n");
    assert!(refusal(folder.source("")).message().contains("d.csv has the columns `id`, `price`"));
}

#[test]
fn lists_and_versions_that_look_like_fractions_stay_text() {
    let sizes = infer("id,price,sizes\n1,9.99,\"38,40\"\n2,5.50,\"40,42\"\n3,1.25,42\n");
    assert_eq!(sizes.schema, "id bigint, price decimal(18,2), sizes text");
    assert_eq!(sizes.clean(), ["1|9.99|38,40", "2|5.50|40,42", "3|1.25|42"]);
    assert_eq!(infer("id,codes\n1,\"1,2\"\n2,\"3,4\"\n3,\"10,20\"\n").clean(), ["1|1,2", "2|3,4", "3|10,20"]);
    assert_eq!(infer("id,ver\n1,1.1\n2,1.10\n3,1.2\n").clean(), ["1|1.1", "2|1.10", "3|1.2"]);
    assert_eq!(infer("id;amt\n1;1,5\n2;2,25\n3;1,5\n").clean(), ["1|1.50", "2|2.25", "3|1.50"]);
}
