//! Telling a file's encoding from its first bytes, and turning it into UTF-8.

use std::fmt::Write;

use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};
use encoding_rs::{Decoder, DecoderResult, Encoding, UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1251, WINDOWS_1252};
use fanfold::{Error, Result};

use super::InputFile;

/// Stands for a sequence that the file's encoding does not allow. UTF-8 never has it, so its row is rejected.
pub(super) const BROKEN: u8 = 0xff;

/// How many lines that are not UTF-8 are weighed.
const WEIGHED_LINES: usize = 500;

pub(crate) fn encoding_named(name: &str) -> Result<&'static Encoding> {
    let lowered = name.trim().to_ascii_lowercase().replace('_', "-");
    let label = match lowered.as_str() {
        "utf-8-sig" | "utf-8-bom" => "utf-8",
        "utf16" | "utf-16-le" => "utf-16le",
        "utf-16-be" => "utf-16be",
        "latin-1" => "latin1",
        "cp932" => "shift_jis",
        "cp936" => "gbk",
        "cp949" => "euc-kr",
        "cp950" => "big5",
        other => other,
    };
    [label, name].into_iter().find_map(|label| Encoding::for_label_no_replacement(label.as_bytes())).ok_or_else(|| {
        Error::invalid(format!("`{name}` is not a known encoding"))
            .with_help("name one such as utf-8, utf-16le, windows-1252, shift_jis, gbk, big5 or euc-kr")
            .with_setting("encoding")
    })
}

/// The encoding, and the length of the byte order mark.
pub(super) fn detect(
    file: &InputFile,
    start: &[u8],
    given: Option<&'static Encoding>,
) -> Result<(&'static Encoding, usize)> {
    if let Some(kind) = other_kind(start) {
        return Err(Error::refused(format!("{file} is {kind}, which cannot be read as text"))
            .with_help("save it as UTF-8 text, plain or compressed with gzip or zstd, or set `format`"));
    }
    if let Some(marked) = Encoding::for_bom(start) {
        return Ok(marked);
    }
    match given.or_else(|| unmarked_utf16(start)) {
        Some(encoding) => Ok((encoding, 0)),
        None if simdutf8::basic::from_utf8(start).is_ok() => Ok((UTF_8, 0)),
        None => Ok((utf8_or_legacy(file, start)?, 0)),
    }
}

fn other_kind(start: &[u8]) -> Option<&'static str> {
    const SIGNATURES: [(&[u8], &str); 7] = [
        (b"PK\x03\x04", "a zip archive or a spreadsheet"),
        (b"\xd0\xcf\x11\xe0", "a spreadsheet"),
        (b"\xfd7zXZ\0", "compressed with xz"),
        (b"BZh91AY&SY", "compressed with bzip2"),
        (b"PAR1\x15", "Parquet"),
        (b"\xff\xfe\0\0", "in UTF-32"),
        (b"\0\0\xfe\xff", "in UTF-32"),
    ];
    SIGNATURES.iter().find(|(signature, _)| start.starts_with(signature)).map(|(_, kind)| *kind)
}

/// Separators, digits and line ends all have a zero byte in UTF-16, always on the same side.
fn unmarked_utf16(start: &[u8]) -> Option<&'static Encoding> {
    let (units, _) = start[..start.len().min(4096)].as_chunks::<2>();
    let zeros = |side: usize| units.iter().filter(|unit| unit[side] == 0 && unit[1 - side] != 0).count();
    let is_clear = |side| zeros(side) * 4 > units.len() && zeros(side) > zeros(1 - side) * 8;
    [(1, UTF_16LE), (0, UTF_16BE)].into_iter().find(|(side, _)| is_clear(*side)).map(|(_, encoding)| encoding)
}

/// Decides between UTF-8 with a few broken bytes and an older encoding.
fn utf8_or_legacy(file: &InputFile, start: &[u8]) -> Result<&'static Encoding> {
    // The last line may end within a character.
    let is_utf8 = |line: &&[u8]| str::from_utf8(line).err().is_none_or(|error| error.error_len().is_none());
    if is_utf8(&start) {
        return Ok(UTF_8);
    }
    let lines = start.split_inclusive(|byte| matches!(byte, b'\n' | b'\r')).filter(|line| !line.is_ascii());
    let (whole, broken): (Vec<&[u8]>, Vec<&[u8]>) = lines.partition(is_utf8);
    // Older encodings almost never spell a whole line of valid UTF-8 by chance.
    if whole.len() * 8 > broken.len() {
        return Ok(UTF_8);
    }
    let sample = broken[..broken.len().min(WEIGHED_LINES)].concat();
    let (characters, faults) = sample.utf8_chunks().fold((0, 0), |(characters, faults), chunk| {
        (characters + chunk.valid().chars().filter(|c| !c.is_ascii()).count(), faults + chunk.invalid().len())
    });
    if characters >= faults {
        return Ok(UTF_8);
    }

    let mut detector = EncodingDetector::new(Iso2022JpDetection::Deny);
    detector.feed(&sample, false);
    let guess = detector.guess(None, Utf8Detection::Deny);
    let guessed = guess.decode_without_bom_handling(&sample).0;
    let western = WINDOWS_1252.decode_without_bom_handling(&sample).0;
    if (!guess.is_single_byte() || guess == WINDOWS_1251) && has_foreign_word(&guessed) {
        return Ok(guess);
    }
    if looks_like_debris(&western) {
        return Ok(UTF_8);
    }
    let is_misread = has_foreign_word(&western) || (guess.is_single_byte() && has_sign_for_letter(&western, &guessed));
    if guessed == western || (characters + faults < 8 && !is_misread) {
        return Ok(WINDOWS_1252);
    }
    Err(Error::refused(format!("{file} is not UTF-8, and could be {} or windows-1252", guess.name()))
        .with_help(format!("set `encoding`, such as encoding = \"{}\"", guess.name()))
        .with_setting("encoding"))
}

/// Whether two letters beyond ASCII stand together, as they do in a word of another script.
fn has_foreign_word(text: &str) -> bool {
    // Windows-1251 reads the bytes FF FE FD, the commonest debris, as these three.
    let is_foreign = |character: char| !character.is_ascii() && character.is_alphabetic();
    let mut words = text.split(|character| !is_foreign(character));
    words.any(|word| word.chars().count() >= 2 && word.chars().any(|letter| !"яюэ".contains(letter)))
}

/// Whether Windows-1252 has a sign within a word where the other reading has a letter, as `Wroc³aw` does.
fn has_sign_for_letter(western: &str, other: &str) -> bool {
    let letters: Vec<_> =
        western.chars().zip(other.chars()).map(|(a, b)| (a.is_alphabetic(), b.is_alphabetic())).collect();
    letters.windows(3).any(|three| matches!(three, [(true, _), (false, true), (true, _)]))
}

/// Whether most of what is beyond ASCII is what stray bytes and cut UTF-8 look like in Windows-1252.
fn looks_like_debris(western: &str) -> bool {
    let (mut odd, mut all) = (0, 0);
    let mut characters = western.chars().peekable();
    while let Some(character) = characters.next() {
        let is_cut_lead = matches!(character, 'Ã' | 'Â') && !characters.peek().is_some_and(char::is_ascii_uppercase);
        all += usize::from(!character.is_ascii());
        odd += usize::from(is_cut_lead || matches!(character, 'ÿ' | 'þ' | 'ý' | '\u{80}'..='\u{9f}'));
    }
    odd * 2 >= all
}

/// Appends `input` as UTF-8.
pub(super) fn transcode(decoder: &mut Decoder, mut input: &[u8], is_last: bool, text: &mut Vec<u8>) {
    let mut output = [0; 16 << 10];
    loop {
        let (result, read, written) = decoder.decode_to_utf8_without_replacement(input, &mut output, is_last);
        text.extend_from_slice(&output[..written]);
        input = &input[read..];
        match result {
            DecoderResult::InputEmpty => return,
            DecoderResult::OutputFull => {}
            DecoderResult::Malformed(..) => text.push(BROKEN),
        }
    }
}

/// A record as text, with any byte that is not UTF-8 written as `\xNN`.
pub(crate) fn show_bytes(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        text.push_str(chunk.valid());
        for byte in chunk.invalid() {
            let _ = write!(text, "\\x{byte:02X}");
        }
    }
    text
}
