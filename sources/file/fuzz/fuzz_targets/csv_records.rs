//! A record that the tokenizer accepts gives the same values once they are quoted and read again, and never reaches
//! over a line at which the file might be cut.
#![no_main]
#![expect(dead_code, reason = "only a part of the included files is called")]

#[path = "../../src/csv/dialect.rs"]
mod dialect;
#[path = "../../src/csv/lines.rs"]
mod lines;
#[path = "../../src/csv/marks.rs"]
mod marks;
#[path = "../../src/csv/tokenizer.rs"]
mod tokenizer;

use dialect::Dialect;
use tokenizer::{Cells, Tokenizer};

const STANDARD: Dialect =
    Dialect { delimiter: b',', quote: Some(b'"'), escape: None, newline: b'\n', is_padded: false };

fn values_at(text: &str, dialect: Dialect, start: usize) -> Option<(Vec<String>, usize)> {
    let mut cells = Cells::default();
    let record = Tokenizer::new(text.as_bytes(), dialect, start).record(start, usize::MAX, &mut cells.list).ok()?;
    cells.resolve(text, &dialect, 0, &record);
    assert_eq!(record.fields, cells.list.len());
    assert_eq!(record.inner_lines + 1, text[start..record.end].matches(char::from(dialect.newline)).count() as u64);
    Some((cells.list.iter().map(|&cell| cells.value(text, cell).to_owned()).collect(), record.end))
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Some((&choice, bytes)) = data.split_first() else { return };
    let dialect = Dialect {
        delimiter: b",;\t "[usize::from(choice & 3)],
        quote: (choice & 4 == 0).then_some(b'"'),
        escape: (choice & 8 != 0).then_some(b'\\'),
        newline: if choice & 16 == 0 { b'\n' } else { b'\r' },
        is_padded: choice & 32 != 0 && choice & 3 != 3,
    };
    let mut bytes = bytes.to_vec();
    lines::end_last_line(&mut bytes, dialect.newline);
    let text = lines::decode_lossy(&bytes);
    let mut start = 0;
    while start < text.len() {
        let Some((values, end)) = values_at(&text, dialect, start) else {
            start += lines::first_line(&bytes[start..], dialect.newline).len();
            continue;
        };
        let quoted: Vec<_> = values.iter().map(|value| format!("\"{}\"", value.replace('"', "\"\""))).collect();
        assert_eq!(values_at(&(quoted.join(",") + "\n"), STANDARD, 0).unwrap().0, values);
        for line_end in memchr::memchr_iter(dialect.newline, &bytes[start..end - 1]) {
            assert!(Tokenizer::end_of_open_field(text.as_bytes(), dialect, start + line_end + 1).is_ok());
        }
        start = end;
    }
});
