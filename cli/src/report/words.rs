//! Numbers, modes and tables for people.

use fanfold::Phase;
use fanfold::output::Mode;
use fanfold_jobfile::printable;

/// `1,234,567`.
pub(crate) fn number(count: u64) -> String {
    indicatif::HumanCount(count).to_string()
}

/// `1 row`, `2 rows`.
pub(crate) fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", number(count), if count == 1 { "" } else { "s" })
}

/// A mode as a job file spells it.
pub(crate) fn mode(mode: Mode) -> String {
    serde_json::to_value(mode).ok().and_then(|name| name.as_str().map(str::to_owned)).unwrap_or_default()
}

/// What a job is doing.
pub(crate) fn phase(phase: Phase) -> &'static str {
    match phase {
        Phase::Recovering => "recovering",
        Phase::Checking => "checking",
        Phase::Running => "running",
        Phase::Preparing => "preparing",
        Phase::Publishing => "publishing",
        Phase::CleaningUp => "cleaning up",
        _ => "working",
    }
}

/// Indented lines with their texts aligned after their labels. A label is shown once for all of its texts.
pub(crate) fn aligned(rows: &[(String, Vec<String>)]) -> String {
    let width = rows.iter().map(|(label, _)| label.chars().count()).max().unwrap_or(0);
    let mut lines = String::new();
    for (label, texts) in rows {
        let labels = std::iter::once(label.as_str()).chain(std::iter::repeat(""));
        for (label, text) in labels.zip(texts.iter().flat_map(|text| text.lines())) {
            let padding = " ".repeat(width - label.chars().count());
            lines.push_str(&format!("  {label}{padding}  {text}\n"));
        }
    }
    printable(&lines)
}
