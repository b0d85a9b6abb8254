//! What a file's first bytes hold, and reading only the rows after them.

use fanfold::runtime::Collector;
use fanfold::source::Prefix::{NoRows, Partial, WholeRows};
use fanfold::source::{Discovery, Prefix, Since, Source, SourceInput, Split};
use fanfold::{Outcome, Result, async_trait};
use fanfold_source_file::{DuplicateFiles, FileSource};

use crate::harness::{Folder, Read, Trial, block_on, declared, gzip, try_read, zstd};
use crate::parquet;

const SCHEMA: &str = "n int, note text";

/// Reads each file from a start, as a job has it do for one that has grown.
#[derive(Clone)]
struct Resumed {
    source: FileSource,
    start: u64,
    original: Option<&'static str>,
    is_incremental: bool,
}

fn resumed(source: &FileSource, start: usize) -> Resumed {
    Resumed { source: source.clone(), start: start as u64, original: None, is_incremental: true }
}

#[async_trait]
impl Source for Resumed {
    async fn discover(&self) -> Result<Discovery> {
        let listing = match self.is_incremental {
            true => self.source.discover_since(&Since::start()).await?,
            false => self.source.discover().await?,
        };
        let inputs = listing.inputs().iter().map(|input| {
            let input = input.clone().starting_at(self.start);
            self.original.into_iter().fold(input, SourceInput::duplicating)
        });
        self.source.select(&listing, inputs.collect()).await
    }

    async fn splits(&self, discovery: &Discovery, parallelism: usize) -> Result<Vec<Split>> {
        self.source.splits(discovery, parallelism).await
    }

    async fn read(&self, split: &Split, out: &Collector) -> Result<()> {
        self.source.read(split, out).await
    }

    async fn fingerprint(&self, input: &SourceInput, length: u64) -> Result<u128> {
        self.source.fingerprint(input, length).await
    }
}

/// What the first bytes of the source's only file hold, for each length.
fn prefixes(source: &FileSource, lengths: impl IntoIterator<Item = usize>) -> Vec<Prefix> {
    block_on(async {
        let (listing, mut found) = (source.discover_since(&Since::start()).await.unwrap(), Vec::new());
        for length in lengths {
            let files = source.input_files().unwrap();
            found.push(files.prefix(&listing, &listing.inputs()[0], length as u64).await.unwrap());
        }
        found
    })
}

/// The rows, the lines and reasons of the rejected ones, and the blank lines.
fn outcome(read: Read) -> (Vec<String>, Vec<(u64, String)>, u64) {
    (read.rows, read.rejected.into_iter().map(|row| (row.line, row.reason)).collect(), read.blank)
}

fn utf16(text: &str) -> Vec<u8> {
    text.encode_utf16().flat_map(u16::to_le_bytes).collect()
}

/// Checks every length of a file of these records, of which the first `above` are no rows. Where a prefix is whole,
/// it and the rest must together give what the file does.
fn check_every_length(name: &str, records: &[&str], above: usize, line_end: &str, encode: fn(&str) -> Vec<u8>) {
    let (mut content, mut whole, mut rows_start) = (Vec::new(), Vec::new(), 0);
    for (index, record) in records.iter().enumerate() {
        content.extend(encode(record));
        let mut ends = vec![content.len()];
        for character in line_end.split_inclusive(|_| true) {
            content.extend(encode(character));
            ends.push(content.len());
        }
        if index < above { rows_start = content.len() } else { whole.extend(ends) }
    }
    let (folder, width) = (Folder::new(), encode("x").len());
    let declared = |path, schema| declared(path, schema).encoding(if width == 2 { "utf-16le" } else { "utf-8" });
    let source = declared(folder.write(name, &content), SCHEMA).min_split_size(1);
    let lengths = (0..=content.len()).filter(|length| *length > rows_start || length % width == 0);
    for (length, found) in lengths.clone().zip(prefixes(&source, lengths)) {
        let expected = if whole.contains(&length) { WholeRows } else { Partial };
        assert_eq!(found, if length <= rows_start { NoRows } else { expected }, "{name}, {line_end:?}, {length}");
    }
    let all = outcome(try_read(source.clone(), 1).unwrap());
    assert_eq!(outcome(try_read(resumed(&source, rows_start), 3).unwrap()), all);
    for length in whole {
        let before = declared(folder.write(&format!("before-{name}"), &content[..length]), SCHEMA);
        let (before, after) = (try_read(before, 1).unwrap(), try_read(resumed(&source, length), 3).unwrap());
        let (before, after) = (outcome(before), outcome(after));
        assert_eq!(([before.0, after.0].concat(), [before.1, after.1].concat()), (all.0.clone(), all.1.clone()));
        // An empty line is not there until its line end is.
        assert!((before.2 + after.2).abs_diff(all.2) <= u64::from(!content[..length].ends_with(&encode(line_end))));
    }
}

#[test]
fn csv_is_whole_only_between_records_and_the_rest_keeps_its_lines_and_values() {
    let records = ["\u{feff}note,n", "a,12345", "\"b\n7,c\n\",2", "", "", "d,bad", "\",e\",3", "é,4"];
    check_every_length("a.csv", &records, 1, "\n", |text| text.into());
    check_every_length("a.csv", &records, 1, "\r\n", |text| text.into());
    check_every_length("a.csv", &["n;note", "1;a", "x;b", "23;c"], 1, "\r", |text| text.into());
    check_every_length("a.csv", &records, 1, "\r\n", utf16);
}

#[test]
fn json_lines_are_whole_only_between_lines_and_the_rest_keeps_its_lines() {
    let records = ["{\"n\":1,\"note\":\"a\"}", "{\"n\":\"x\"}", "", "{\"n\":23}", "{broken"];
    check_every_length("a.jsonl", &records, 0, "\n", |text| text.into());
    check_every_length("a.jsonl", &records, 0, "\r\n", utf16);
}

#[test]
fn a_compressed_file_is_whole_between_members_that_end_a_record() {
    for (name, compress) in [("a.csv.gz", gzip as fn(&[u8]) -> Vec<u8>), ("a.csv.zst", zstd)] {
        let members =
            ["n,note\n", "1,a\n", "2,\"b\n", "c\"\n3,d", "\nx,e\n4,f\n"].map(|text| compress(text.as_bytes()));
        let (folder, ends) = (Folder::new(), [1, 2, 3, 4, 5].map(|count| members[..count].concat().len()));
        let source = declared(folder.write(name, members.concat()), SCHEMA);
        assert_eq!(prefixes(&source, ends), [NoRows, WholeRows, Partial, WholeRows, WholeRows]);
        assert_eq!(prefixes(&source, [ends[1] - 1, ends[1] + 1, ends[1] + 12]), [Partial; 3]);
        let rest = try_read(resumed(&source, ends[3]), 2).unwrap();
        assert_eq!(outcome(rest), (vec!["4|f".to_owned()], vec![(6, "invalid_value".to_owned())], 0));
    }
}

#[test]
fn a_whole_file_has_rows_or_none_in_every_format_and_is_passed_over() {
    let cases = [
        ("a.csv", b"id\n\n\n".to_vec(), NoRows),
        ("a.csv", b"id\nbad".to_vec(), WholeRows),
        ("a.csv.gz", gzip(b"id\n1\n")[..15].to_vec(), WholeRows),
        ("a.jsonl", b"\n \n".to_vec(), NoRows),
        ("a.json", b"[ ]".to_vec(), NoRows),
        ("a.json", b"[\n{\"id\":1},\n{\"id\":2}\n]".to_vec(), WholeRows),
        ("a.parquet", parquet::file(vec![parquet::ids(0..0)]), NoRows),
        ("a.parquet", parquet::file(vec![parquet::ids(0..5)]), WholeRows),
    ];
    for (name, content, expected) in cases {
        let folder = Folder::new();
        let source = declared(folder.write(name, &content), "id bigint");
        assert_eq!(prefixes(&source, [content.len()]), [expected], "{name}");
        assert_eq!(outcome(try_read(resumed(&source, content.len()), 2).unwrap()), (vec![], vec![], 0));
        if expected == WholeRows && !name.contains("csv") {
            assert_eq!(prefixes(&source, [12]), [Partial]);
            assert!(try_read(resumed(&source, 12), 2).unwrap_err().message().contains("no row starts there"));
        }
    }
}

#[test]
fn the_rest_of_a_large_file_is_split_and_gives_the_whole_files_fingerprint() {
    let csv = |n: usize| format!("{n},{:60}x\n", "");
    let json = |n: usize| format!("{{\"n\":{n},\"note\":\"{:60}x\"}}\n", "");
    for (name, header, line) in [("a.csv", "n,note\n", &csv as &dyn Fn(usize) -> String), ("a.jsonl", "", &json)] {
        let old = header.to_owned() + &(0..20_000).map(line).collect::<String>();
        let content = old.clone() + &(20_000..23_000).map(line).collect::<String>() + "broken\n";
        let folder = Folder::new();
        let inferred = folder.write(name, &content).min_split_size(1);
        assert_eq!(prefixes(&inferred, [old.len(), old.len() + 1]), [WholeRows, Partial]);
        for (source, is_incremental) in
            [(inferred.clone(), false), (inferred.clone(), true), (declared(inferred, SCHEMA), true)]
        {
            let rest = Resumed { is_incremental, ..resumed(&source, old.len()) };
            assert_eq!(block_on(async { rest.splits(&rest.discover().await?, 4).await }).unwrap().len(), 4);
            let read = try_read(rest.clone(), 4).unwrap();
            assert_eq!(read.rows, Vec::from_iter((20_000..23_000).map(|n| format!("{n}|{:60}x", ""))));
            assert_eq!(Vec::from_iter(read.rejected.iter().map(|row| row.line)), [content.lines().count() as u64]);

            let trial = Trial::new();
            trial.run(rest, 4).unwrap();
            folder.add(name, &content);
            assert_eq!(trial.run(source, 4).unwrap().outcome, Outcome::Skipped);
        }
    }
}

#[test]
fn a_duplicate_gives_one_rejected_row_that_names_both_files_and_the_key() {
    let (folder, old) = (Folder::new(), "n,note\n1,a\n");
    folder.add("copy.csv", old);
    folder.add("longer.csv", format!("{old}2,b\n3,c\n4,d\n"));
    let source = declared(folder.source(""), SCHEMA).min_split_size(1);
    for is_incremental in [false, true] {
        let read = try_read(Resumed { original: Some("/in/a.csv"), is_incremental, ..resumed(&source, old.len()) }, 3);
        let Read { rows, rejected, .. } = read.unwrap();
        assert_eq!((rows, rejected.len()), (["2|b", "3|c", "4|d"].map(String::from).to_vec(), 2));
        for (row, (name, remark)) in rejected.iter().zip([("copy.csv", "not loaded"), ("longer.csv", "later rows")]) {
            assert_eq!((row.reason.as_str(), &row.source), ("duplicate_file", &folder.path(name)));
            assert!([name, remark, "/in/a.csv", "`duplicate_files`"].iter().all(|part| row.message.contains(part)));
        }
    }
    assert_eq!(source.clone().duplicate_files(DuplicateFiles::Load).definition(), source.definition());
}
