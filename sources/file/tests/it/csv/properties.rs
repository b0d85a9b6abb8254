//! Seeded properties. Each case is a folder of many files, which keeps the number of jobs small.

use fanfold::source::Source;
use fanfold_source_file::FileSource;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

use crate::harness::{Folder, block_on, declared, gzip, try_read, zstd};

const SCHEMA: &str = "id int not null, before text, amount decimal(8,2), after text";
const HEADER: &str = "id,before,amount,after\n";

#[derive(Debug, Clone)]
struct Record {
    before: Option<String>,
    cents: u16,
    after: Option<String>,
}

impl Record {
    fn written(&self, id: usize) -> String {
        let field = |text: &Option<String>| match text {
            Some(text) if text.is_empty() || text.contains([',', '"', '\n', '\r', ' ']) => {
                format!("\"{}\"", text.replace('"', "\"\""))
            }
            text => text.clone().unwrap_or_default(),
        };
        format!("{id},{},{},{}\n", field(&self.before), self.amount(), field(&self.after))
    }

    fn expected(&self, id: usize) -> String {
        let value = |text: &Option<String>| text.clone().unwrap_or("∅".to_owned());
        format!("{id}|{}|{}|{}", value(&self.before), self.amount(), value(&self.after))
    }

    fn amount(&self) -> String {
        format!("{}.{:02}", self.cents / 100, self.cents % 100)
    }
}

fn record() -> impl Strategy<Value = Record> {
    let text = || proptest::option::of(prop_oneof!["[a-c]{1,3}", "[aé東,;\"\n\r ]{0,5}"]);
    (text(), any::<u16>(), text()).prop_map(|(before, cents, after)| Record { before, cents, after })
}

fn config(cases: u32) -> ProptestConfig {
    ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        max_shrink_iters: 200,
        ..ProptestConfig::default()
    }
}

/// Leaves nothing to detection, which may rightly refuse a file of noise.
fn exact(source: FileSource) -> FileSource {
    declared(source, SCHEMA).delimiter(",").quote("\"").escape("").encoding("utf-8").skip_rows(0).decimal_separator(".")
}

/// A plain reading of RFC 4180: the length of the record at the start, if it is well formed and fits the schema.
fn good_record(text: &[u8]) -> Option<usize> {
    let (mut fields, mut at) = (vec![], 0);
    loop {
        let start = at;
        if text.get(at) == Some(&b'"') {
            at += 1;
            while *text.get(at)? != b'"' || text.get(at + 1) == Some(&b'"') {
                at += if text[at] == b'"' { 2 } else { 1 };
            }
            at += 1 + text[at + 1..].iter().take_while(|byte| matches!(byte, b' ' | b'\r')).count();
        } else {
            at += text[at..].iter().position(|byte| matches!(byte, b',' | b'\n'))?;
        }
        fields.push(str::from_utf8(&text[start..at]).ok()?.trim().trim_matches('"').trim());
        at += 1;
        match text.get(at - 1)? {
            b',' => {}
            b'\n' => break,
            _ => return None,
        }
    }
    let [id, _, amount, _] = fields[..] else { return None };
    (id.parse::<i32>().is_ok() && (amount.is_empty() || amount.parse::<f64>().is_ok())).then_some(at)
}

proptest! {
    #![proptest_config(config(4))]

    #[test]
    fn any_rows_come_back_as_they_were_written(files in vec(vec(record(), 1..20), 20)) {
        let (folder, mut expected) = (Folder::new(), vec![]);
        for (number, records) in files.iter().enumerate() {
            let rows: String = records.iter().enumerate().map(|(id, record)| record.written(id)).collect();
            folder.add(&format!("{number:02}.csv"), format!("{HEADER}{rows}"));
            expected.extend(records.iter().enumerate().map(|(id, record)| record.expected(id)));
        }
        let read = try_read(declared(folder.source(""), SCHEMA).min_split_size(1), 30).unwrap();
        prop_assert_eq!(read.clean(), expected);
    }

    #[test]
    fn rows_rejections_and_lines_do_not_depend_on_the_split(
        pieces in vec(prop_oneof![
            3 => record().prop_map(|record| record.written(1).into_bytes()),
            2 => select(vec![&b"\""[..], b"\"\"", b",", b"\n", b"\r\n", b"\",", b",\"", b"\"\n", b"\\", b"\xff", b"1", HEADER.as_bytes()])
                .prop_map(<[u8]>::to_vec),
        ], 300),
        escape in select(vec!["", "\\"]),
    ) {
        let folder = Folder::new();
        let source = exact(folder.write("a.csv", [HEADER.as_bytes(), &pieces.concat()].concat())).escape(escape).min_split_size(1);
        let splits = block_on(async { source.splits(&source.discover().await?, 60).await }).unwrap();
        prop_assert!(splits.len() > 30);
        let whole = try_read(source.clone(), 1).unwrap();
        for parallelism in [7, 60] {
            prop_assert_eq!(&try_read(source.clone(), parallelism).unwrap(), &whole);
        }
    }

    #[test]
    fn damage_to_one_record_loses_no_other_unless_it_makes_a_good_record(
        files in vec((
            vec(record(), 6),
            any::<[Index; 2]>(),
            0..3_usize,
            select(vec![&b""[..], b"\"", b",\"", b"\",", b",", b"\n", b"\xff", b"\0", b"x"]),
        ), 100),
    ) {
        let (folder, mut expected) = (Folder::new(), vec![]);
        for (number, (records, [victim, place], removed, inserted)) in files.iter().enumerate() {
            let id = |index: usize| number * 100 + index + 1;
            let mut written: Vec<_> = records.iter().enumerate().map(|(index, record)| record.written(id(index)).into_bytes()).collect();
            // The line end is spared: without it two records are damaged.
            let (victim, start) = (victim.index(records.len()), written[..victim.index(records.len())].concat().len());
            let length = written[victim].len() - 1;
            let place = place.index(length + 1);
            written[victim].splice(place..length.min(place + removed), inserted.iter().copied());
            let (end, body) = (start + written[victim].len(), written.concat());
            folder.add(&format!("{number:03}.csv"), [HEADER.as_bytes(), &body].concat());

            let mut line_starts = (start..end).filter(|&at| at == start || body[at - 1] == b'\n');
            if !line_starts.any(|at| good_record(&body[at..]).is_some_and(|length| at + length > end)) {
                let others = records.iter().enumerate().filter(|(index, _)| *index != victim);
                expected.extend(others.map(|(index, record)| (record.expected(id(index)), String::from_utf8_lossy(&body).into_owned())));
            }
        }
        prop_assert!(expected.len() > 400);
        let read = try_read(exact(folder.source("")), 2).unwrap();
        for (row, file) in expected {
            prop_assert!(read.rows.contains(&row), "{row:?} was lost from {file:?}");
        }
    }
}

#[test]
fn a_file_of_many_blocks_reads_the_same_split_or_compressed() {
    let (mut content, mut rows, mut reasons, mut line) = (HEADER.to_owned(), vec![], vec![], 2);
    for id in 0..8000 {
        let noise =
            (0..12).map(|n| format!("{:x}", (id as u64 * 12 + n).wrapping_mul(0x9e37_79b9_7f4a_7c15))).collect();
        let record = Record { before: Some(noise), cents: id as u16, after: Some("é\n".repeat(id % 40)) };
        let written = if id % 97 == 0 { format!("{id},\"stray,1,\n") } else { record.written(id) };
        if id % 97 == 0 {
            reasons.push((line, "unclosed_quote"))
        } else {
            rows.push(record.expected(id))
        }
        line += written.matches('\n').count() as u64;
        content += &written;
    }
    let (folder, bytes) = (Folder::new(), content.as_bytes());
    let members: Vec<u8> = bytes.chunks(500_000).flat_map(gzip).collect();
    assert!(members.len() > 1 << 20, "the compressed file must take several fetches");
    for (name, stored) in [("a.csv", bytes), ("a.csv.gz", &members), ("a.csv.zst", &zstd(bytes))] {
        let read = try_read(declared(folder.write(name, stored), SCHEMA).min_split_size(1), 3).unwrap();
        assert!(read.rows == rows, "{name}");
        assert_eq!(read.reasons(), reasons, "{name}");
    }
}
