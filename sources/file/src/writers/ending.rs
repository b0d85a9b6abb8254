//! Whether a file ends as a finished one usually does. A wrong "no" costs only a short wait.

use fanfold::Result;
use memchr::memchr_iter;
use serde::de::IgnoredAny;

use crate::input::{Head, InputFile};
use crate::settings::Settings;

const TAIL_BYTES: u64 = 64 << 10;
const PARQUET_MARK: &[u8] = b"PAR1";

pub(super) async fn looks_whole(settings: &Settings, file: &InputFile) -> bool {
    file.size() > 0 && examine(settings, file).await.unwrap_or(false)
}

async fn examine(settings: &Settings, file: &InputFile) -> Result<bool> {
    let tail = file.get_range(file.size().saturating_sub(TAIL_BYTES)..file.size()).await?;
    if tail.len() > PARQUET_MARK.len() && tail.ends_with(PARQUET_MARK) {
        return Ok(true);
    }
    // The record that ends a zip archive, and so most workbooks, where there is no comment.
    if tail.len().checked_sub(22).is_some_and(|start| tail[start..].starts_with(b"PK\x05\x06")) {
        return Ok(true);
    }
    let head = Head::read(file, settings.encoding()?).await?;
    let tail = match head.form.plain_start() {
        _ if head.rest.is_done() => &head.text[..],
        Some(_) => &tail[..],
        // Only decoding all of it would show its end.
        None => return Ok(false),
    };
    let has_line_end = matches!(tail.last(), Some(b'\n' | b'\r'));
    Ok(match head.text.trim_ascii_start().first() {
        Some(b'<') if file.extension() == "xml" => tail.trim_ascii_end().ends_with(b">"),
        Some(b'[') => tail.trim_ascii_end().ends_with(b"]"),
        Some(b'{') => {
            let last_line = tail.trim_ascii_end().rsplit(|&byte| byte == b'\n').next().unwrap_or_default();
            last_line == b"}" || serde_json::from_slice::<IgnoredAny>(last_line).is_ok()
        }
        _ => has_line_end && (!head.rest.is_done() || memchr_iter(b'"', tail).count().is_multiple_of(2)),
    })
}
