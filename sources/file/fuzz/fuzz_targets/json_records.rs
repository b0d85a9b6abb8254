//! The JSON parser accepts what serde_json does, with the same strings, and the records that are found in a file do
//! not depend on the pieces that it arrives in.
#![no_main]
#![expect(dead_code, reason = "only a part of the included files is called")]

#[path = "../../../../support/formats/src/json/records.rs"]
mod records;
#[path = "../../../../support/formats/src/json/tape.rs"]
mod tape;

use records::{Break, Framing, Records};
use serde_json::Value as Expected;
use tape::{Kind, Tape, Value};

const NESTING: usize = 256;

mod limits {
    pub(crate) const RECORD_BYTES: usize = 16 << 20;
}

type Found = (Vec<(Vec<u8>, i64)>, u64);

fn find_records(framing: Framing, file: &[u8], piece_length: usize) -> Result<Found, (Break, i64)> {
    let (mut records, mut found) = (Records::new(framing, 1), Vec::new());
    for piece in file.chunks(piece_length).chain([&[][..]]) {
        records.buffer().extend_from_slice(piece);
        if piece.is_empty() {
            records.complete();
        }
        while let Some(record) = records.next_record()? {
            found.push((record.bytes.to_vec(), record.line));
        }
    }
    Ok((found, records.blank_lines()))
}

/// The value as serde_json would hold it.
fn rebuild(value: Value<'_>) -> Expected {
    match value.kind() {
        Kind::String => value.text().into(),
        Kind::Array => value.items().map(rebuild).collect(),
        Kind::Object => value.members().map(|(key, value)| (key, rebuild(value))).collect(),
        _ => value.text().parse().unwrap_or_default(),
    }
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Some((&choice, file)) = data.split_first() else { return };
    let framing = Framing::detect(file, choice & 1 == 0);
    assert_eq!(find_records(framing, file, usize::from(choice >> 1) + 1), find_records(framing, file, usize::MAX));

    let Ok(text) = str::from_utf8(file) else { return };
    let ours = Tape::default().parse(text).map(rebuild);
    match text.parse::<Expected>() {
        Ok(expected) => assert_eq!(ours, Ok(expected)),
        Err(error) => {
            let is_beyond_serde = ["out of range", "recursion limit"].iter().any(|why| error.to_string().contains(why));
            assert!(ours.is_err() || is_beyond_serde || text.contains("NaN") || text.contains("Infinity"));
        }
    }
});
