//! Whether a file's first bytes are whole records.

use fanfold::Result;
use fanfold::source::Prefix;
use fanfold_formats::json::Framing;

use super::{detect_framing, sample};
use crate::input::{Head, InputFile, PrefixEnd};
use crate::settings::Settings;

pub(super) async fn prefix(settings: &Settings, file: &InputFile, length: u64) -> Result<Prefix> {
    let head = Head::read(file, settings.encoding()?).await?;
    let framing = detect_framing(settings, file, &head);
    let has_rows = if length < file.size() {
        let Framing::Lines(terminator) = framing else { return Ok(Prefix::Partial) };
        let PrefixEnd::BeforeLine(end) = PrefixEnd::find(file, &head.form, terminator, length).await? else {
            return Ok(Prefix::Partial);
        };
        let text = head.text.get(..end as usize);
        text.is_none_or(|text| !text.trim_ascii().is_empty())
    } else {
        let mut has_rows = false;
        sample(file, head, framing, 0, |_| {
            has_rows = true;
            Ok(false)
        })
        .await?;
        has_rows
    };
    Ok(if has_rows { Prefix::WholeRows } else { Prefix::NoRows })
}
