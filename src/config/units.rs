//! Sizes and durations, as a job file writes them.

use std::time::Duration;

use crate::{Error, Result};

pub(super) fn parse_size(text: &str) -> Result<u64> {
    let text = text.trim();
    parse_size::parse_size(text).map_err(|_| {
        Error::invalid(format!("`{text}` is not a size"))
            .with_help("write a number with B, KiB, MiB, GiB, TiB, KB, MB, GB or TB, such as \"512MiB\"")
    })
}

/// Parses a duration, such as `30s` or `1m 30s`.
pub fn parse_duration(text: &str) -> Result<Duration> {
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
        let sizes = ["1GiB", "1.5 mib", "2KB", "77"].map(|text| parse_size(text).unwrap());
        assert_eq!(sizes, [1 << 30, 3 << 19, 2000, 77]);
        assert!(["", "MiB", "-1MB", "1 lot", "1e99", "99999999999TiB"].iter().all(|text| parse_size(text).is_err()));
    }
}
