//! Sizes and durations, as a job file writes them.

use std::time::Duration;

use fanfold::{Error, Result};

/// Parses a number of bytes, such as `512MiB` or `1.5 GB`.
pub(super) fn size(text: &str) -> Result<u64> {
    let text = text.trim();
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let unit = match unit.to_ascii_lowercase().as_str() {
        "" | "b" => Some(1_u64),
        "kb" => Some(1_000),
        "mb" => Some(1_000_000),
        "gb" => Some(1_000_000_000),
        "tb" => Some(1_000_000_000_000),
        "kib" => Some(1 << 10),
        "mib" => Some(1 << 20),
        "gib" => Some(1 << 30),
        "tib" => Some(1 << 40),
        _ => None,
    };
    let bytes = number.trim().parse::<f64>().ok().zip(unit).map(|(number, unit)| number * unit as f64);
    bytes.filter(|bytes| (0.0..u64::MAX as f64).contains(bytes)).map(|bytes| bytes as u64).ok_or_else(|| {
        Error::invalid(format!("`{text}` is not a size"))
            .with_help("write a number with B, KiB, MiB, GiB, TiB, KB, MB, GB or TB, such as \"512MiB\"")
    })
}

/// Parses a size in memory. More than the machine can address is no limit at all.
pub(super) fn memory(text: &str) -> Result<usize> {
    size(text).map(|bytes| bytes.try_into().unwrap_or(usize::MAX))
}

/// Parses a duration, such as `30s` or `1m 30s`.
pub(super) fn duration(text: &str) -> Result<Duration> {
    const LONGEST: Duration = Duration::from_secs(365 * 24 * 60 * 60);
    humantime::parse_duration(text.trim()).ok().filter(|duration| *duration <= LONGEST).ok_or_else(|| {
        Error::invalid(format!("`{text}` is not a duration of up to a year"))
            .with_help("write a number with ms, s, m, h or d, such as \"30s\"")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_take_binary_and_decimal_units() {
        let sizes = ["1GiB", "1.5 mib", "2KB", "77"].map(|text| size(text).unwrap());
        assert_eq!(sizes, [1 << 30, 3 << 19, 2000, 77]);
        assert!(["", "MiB", "-1MB", "1 lot", "1e99", "99999999999TiB"].iter().all(|text| size(text).is_err()));
    }
}
