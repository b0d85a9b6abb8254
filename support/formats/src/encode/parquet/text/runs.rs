//! Parquet's hybrid of run lengths and bit packing, in which nulls and dictionary numbers are stored.

use fanfold::arrow::buffer::BooleanBuffer;

/// Numbers are packed this many at a time, so that they fill whole bytes.
const GROUP: usize = 8;

/// One bit for each row.
pub(super) fn of_bits(bits: &BooleanBuffer) -> Vec<u8> {
    let mut out = Vec::new();
    let set = bits.count_set_bits();
    if set == 0 || set == bits.len() {
        append_repeats(u16::from(set > 0), bits.len(), 1, &mut out);
    } else {
        let groups = bits.len().div_ceil(GROUP);
        append_header(groups << 1 | 1, &mut out);
        out.extend_from_slice(&bits.sliced()[..groups]);
    }
    out
}

/// Each number fits in `bits`, which is 1 to 16.
pub(super) fn append_numbers(mut numbers: &[u16], bits: usize, out: &mut Vec<u8>) {
    // A shorter run would save less than the two headers that it costs.
    let least_run = GROUP.max(32 / bits);
    while !numbers.is_empty() {
        let starts_run = |&at: &usize| {
            let run = numbers.get(at..at + least_run);
            run.is_some_and(|run| run.iter().fold(0, |others, number| others | (number ^ run[0])) == 0)
        };
        let mixed = (0..numbers.len()).step_by(GROUP).find(starts_run).unwrap_or(numbers.len());
        append_packed(&numbers[..mixed], bits, out);
        numbers = &numbers[mixed..];
        if let Some(&repeated) = numbers.first() {
            let count = numbers.iter().take_while(|&&number| number == repeated).count();
            append_repeats(repeated, count, bits, out);
            numbers = &numbers[count..];
        }
    }
}

fn append_repeats(number: u16, count: usize, bits: usize, out: &mut Vec<u8>) {
    append_header(count << 1, out);
    out.extend_from_slice(&number.to_le_bytes()[..bits.div_ceil(8)]);
}

/// Pads the last group, which is right only at the end of a page.
fn append_packed(numbers: &[u16], bits: usize, out: &mut Vec<u8>) {
    if numbers.is_empty() {
        return;
    }
    append_header(numbers.len().div_ceil(GROUP) << 1 | 1, out);
    let (groups, rest) = numbers.as_chunks::<GROUP>();
    let padded = (!rest.is_empty()).then(|| std::array::from_fn(|index| rest.get(index).copied().unwrap_or(0)));
    for group in groups.iter().chain(&padded) {
        let pack = |four: &[u16]| four.iter().rev().fold(0, |word: u64, &number| word << bits | u64::from(number));
        let packed = u128::from(pack(&group[..4])) | u128::from(pack(&group[4..])) << (4 * bits);
        let end = out.len() + bits;
        out.extend_from_slice(&packed.to_le_bytes());
        out.truncate(end);
    }
}

/// Seven bits to a byte, lowest first.
fn append_header(mut header: usize, out: &mut Vec<u8>) {
    while header >= 0x80 {
        out.push(header as u8 | 0x80);
        header >>= 7;
    }
    out.push(header as u8);
}
