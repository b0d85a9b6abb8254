//! Turning a file's bytes into UTF-8.

use encoding_rs::{Decoder, DecoderResult, Encoding};
use fanfold::{Error, Result};

/// Stands for a sequence that the file's encoding does not allow. UTF-8 never has it, so its row is rejected.
pub(super) const BROKEN: u8 = 0xff;

pub(crate) fn encoding_named(name: &str) -> Result<&'static Encoding> {
    Encoding::for_label_no_replacement(name.as_bytes()).ok_or_else(|| {
        Error::invalid(format!("`{name}` is not a known encoding"))
            .with_help("name one such as utf-8, utf-16le, windows-1252, latin1, shift_jis, gbk, big5 or euc-kr")
            .with_setting("encoding")
    })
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
