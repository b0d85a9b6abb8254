//! Where windows and panes start and end, in microseconds since 1970.

use std::fmt;
use std::time::Duration;

use fanfold::{Error, Result};

/// Each window of a row costs a timer, and a merge when it closes.
const MOST_OVERLAP: i64 = 10_000;
/// A thousand years, which keeps every bound far from overflow.
const LONGEST: i64 = 1000 * 366 * 86_400_000_000;

/// Windows start at every multiple of `slide`.
#[derive(Debug, Clone, Copy)]
pub(super) struct Grid {
    pub(super) size: i64,
    pub(super) slide: i64,
}

impl Grid {
    pub(super) fn new(size: Duration, slide: Duration) -> Result<Self> {
        let micros = |length: Duration, setting: &str| {
            let micros = i64::try_from(length.as_micros()).ok().filter(|micros| (1..=LONGEST).contains(micros));
            micros.filter(|_| length.subsec_nanos().is_multiple_of(1000)).ok_or_else(|| {
                Error::invalid(format!("a window's {setting} cannot be {length:?}"))
                    .with_help("give whole microseconds, above zero and up to a thousand years")
                    .with_setting(setting)
            })
        };
        let (size, slide) = (micros(size, "size")?, micros(slide, "slide")?);
        let mistake = |message: String, help| Err(Error::invalid(message).with_help(help).with_setting("slide"));
        if slide > size {
            let message = "`slide` is longer than `size`, so some rows would be in no window";
            return mistake(message.to_owned(), "swap them, or leave `slide` out for tumbling windows");
        }
        if size / slide > MOST_OVERLAP {
            let message = format!("each row would be in {} windows, and the most is {MOST_OVERLAP}", size / slide);
            return mistake(message, "make `slide` longer");
        }
        Ok(Self { size, slide })
    }

    /// The start of a time's pane.
    pub(super) fn pane(self, time: i64) -> i64 {
        self.last_start(time).max(self.last_end(time))
    }

    /// The ends of the windows that hold a time.
    pub(super) fn ends(self, time: i64) -> impl Iterator<Item = i64> {
        let ends = std::iter::successors(Some(self.last_end(time) + self.slide), move |end| Some(end + self.slide));
        ends.take_while(move |end| end - self.size <= time)
    }

    /// The earliest time that is in no closed window.
    pub(super) fn first_open_time(self, watermark: i64) -> i64 {
        // A huge lateness puts the watermark where this would overflow.
        self.last_end(watermark.max(i64::MIN / 2))
    }

    fn last_start(self, time: i64) -> i64 {
        time - time.rem_euclid(self.slide)
    }

    fn last_end(self, time: i64) -> i64 {
        self.last_start(time - self.size) + self.size
    }
}

/// Part of the stored definition, so it may never change.
impl fmt::Display for Grid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let length = |micros: i64| {
            let units = [(3_600_000_000, "h"), (60_000_000, "m"), (1_000_000, "s"), (1000, "ms")];
            let (unit, name) = units.into_iter().find(|(unit, _)| micros % unit == 0).unwrap_or((1, "us"));
            format!("{}{name}", micros / unit)
        };
        write!(f, "size {}, slide {}", length(self.size), length(self.slide))
    }
}
